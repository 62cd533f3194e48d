//! Finds the paths that are protected because a link or one of git's settings leads to them.
//!
//! Nothing scans the tree. A folder is looked at when a change beneath it is first judged.

use std::collections::{HashSet, VecDeque};
use std::env;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use super::git_config::parse;
use super::git_directory::{POTENT_ENTRIES, exists_now, follow_pointer, read_small};
use super::names::{self, fold};
use crate::fs::{git_directory, work_tree_top};

/// Bounds each listing, and each search for links in a protected folder.
const MAX_ENTRIES: usize = 512;
/// The kernel's own limit for one path.
const MAX_LINKS: usize = 40;
/// Bounds the files that one repository's settings include.
const MAX_INCLUDES: usize = 64;

const LINKED: &str = "a protected link leads to it";
const HOOKS: &str = "git runs the hooks in the folder that core.hooksPath names";
const INCLUDED: &str = "git reads its settings from it";

/// Where the user's own settings are.
#[derive(Clone, Debug)]
pub(super) struct User {
    pub home: PathBuf,
    pub git_configs: Vec<PathBuf>,
}

impl User {
    pub fn from_environment() -> Self {
        let home = env::home_dir().unwrap_or_else(|| "/".into());
        let variable = |name| env::var_os(name).map(PathBuf::from);
        let settings = variable("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
        let mut git_configs =
            vec!["/etc/gitconfig".into(), home.join(".gitconfig"), settings.join("git/config")];
        git_configs
            .extend(["GIT_CONFIG_SYSTEM", "GIT_CONFIG_GLOBAL"].into_iter().flat_map(variable));
        Self { home, git_configs }
    }
}

pub(super) struct Alias {
    pub path: PathBuf,
    pub why: &'static str,
    folded: String,
}

pub(super) struct Aliases {
    root: PathBuf,
    user: User,
    found: Vec<Alias>,
    surveyed: HashSet<OsString>,
}

impl Aliases {
    pub fn new(root: &Path, user: &User) -> Self {
        let (found, surveyed) = (Vec::new(), HashSet::new());
        let mut aliases = Self { root: root.to_owned(), user: user.clone(), found, surveyed };
        aliases.survey_repository(work_tree_top(root).unwrap_or(root));
        aliases.survey_home();
        aliases.survey_above(&root.join("*"));
        aliases
    }

    /// The alias at or above this folded path.
    pub fn covering(&self, folded: &str) -> Option<&Alias> {
        self.found.iter().find(|alias| is_within(folded, &alias.folded))
    }

    /// An alias at or beneath this folded path.
    pub fn beneath(&self, folded: &str) -> Option<&Alias> {
        self.found.iter().find(|alias| is_within(&alias.folded, folded))
    }

    /// Looks at each folder from the root down to `path`, once.
    pub fn survey_above(&mut self, path: &Path) {
        for folder in path.ancestors().skip(1) {
            if self.surveyed.contains(folder.as_os_str()) {
                return;
            }
            let Ok(relative) = folder.strip_prefix(&self.root) else { return };
            self.surveyed.insert(folder.into());
            let folded = fold(relative);
            let parts: Vec<_> = folded.split('/').collect();
            if !names::is_in_packages(&parts) && !parts.contains(&".git") {
                self.survey(folder);
            }
        }
    }

    /// A project of dot-files is linked into the home.
    fn survey_home(&mut self) {
        let entries = self.user.home.read_dir().into_iter().flatten().flatten();
        let listed: HashSet<_> = entries.map(|entry| entry.file_name()).collect();
        for name in names::spelled_out().map(Path::new) {
            let is_listed = name.iter().next().is_some_and(|first| listed.contains(first));
            if is_listed && exists_now(&self.user.home.join(name)) {
                self.follow(&self.user.home.join(name), LINKED);
            }
        }
    }

    fn survey(&mut self, folder: &Path) {
        let entries = folder.read_dir().into_iter().flatten().flatten();
        let mut listed: Vec<_> = entries.take(MAX_ENTRIES).map(|entry| entry.file_name()).collect();
        if listed.len() == MAX_ENTRIES {
            listed.extend(names::spelled_out().chain([".git"]).map(OsString::from));
        }
        for name in listed {
            let folded = fold(Path::new(&name));
            let parts: Vec<_> = folded.split('/').collect();
            if folded == ".git" {
                // The root's repository came first.
                if folder != self.root && exists_now(&folder.join(name)) {
                    self.survey_repository(folder);
                }
            } else if names::find(&parts).is_some() {
                self.follow_all(&folder.join(name));
            } else if names::leads_in(&folded) {
                let inner = names::spelled_out().map(Path::new);
                for inner in inner.filter_map(|inner| inner.strip_prefix(&folded).ok()) {
                    self.follow_all(&folder.join(&name).join(inner));
                }
            }
        }
    }

    fn survey_repository(&mut self, top: &Path) {
        let own = git_directory(top);
        let common = follow_pointer(&own.join("commondir")).unwrap_or_else(|| own.clone());
        if exists_now(&top.join(".git")) {
            POTENT_ENTRIES.iter().for_each(|entry| self.follow_all(&common.join(entry)));
        }
        let mut files = vec![common.join("config"), own.join("config.worktree")];
        for file in self.user.git_configs.clone() {
            self.add(&file, INCLUDED);
            files.push(file);
        }
        for _ in 0..MAX_INCLUDES {
            let Some(file) = files.pop() else { return };
            files.extend(self.survey_settings(&file, top));
        }
    }

    /// Returns the files that it includes, under any condition.
    fn survey_settings(&mut self, file: &Path, top: &Path) -> Vec<PathBuf> {
        let mut included = Vec::new();
        for setting in read_small(file).and_then(|bytes| parse(&bytes)).unwrap_or_default() {
            let key = setting.key.as_str();
            let Some(value) = setting.value.filter(|value| !value.is_empty()) else { continue };
            let path =
                value.strip_prefix("~/").map_or((&value).into(), |rest| self.user.home.join(rest));
            if key == "core.hookspath" {
                self.add(&top.join(&path), HOOKS);
                self.follow_all(&top.join(&path));
            } else if key == "include.path" || key.starts_with("includeif.") {
                let path = file.parent().unwrap_or(top).join(path);
                self.add(&path, INCLUDED);
                included.push(path);
            }
        }
        included
    }

    /// Follows `path` if it is a link, and the links in it if it is a folder.
    fn follow_all(&mut self, path: &Path) {
        let mut folders = VecDeque::from([self.follow(path, LINKED)]);
        let mut budget = MAX_ENTRIES;
        while let Some(folder) = folders.pop_front() {
            for entry in folder.read_dir().into_iter().flatten().flatten().take(budget) {
                budget -= 1;
                match entry.file_type() {
                    Ok(kind) if kind.is_symlink() => {
                        folders.push_back(self.follow(&entry.path(), LINKED));
                    }
                    Ok(kind) if kind.is_dir() && entry.file_name() != "node_modules" => {
                        folders.push_back(entry.path());
                    }
                    _ => {}
                }
            }
        }
    }

    /// Protects where `path` leads, if it leads through a link. Returns that place.
    fn follow(&mut self, path: &Path, why: &'static str) -> PathBuf {
        let (links, end) = trace(path, &self.root);
        if !links.is_empty() {
            links.into_iter().chain([end.clone()]).for_each(|path| self.insert(path, why));
        }
        end
    }

    fn add(&mut self, path: &Path, why: &'static str) {
        let end = self.follow(path, why);
        self.insert(end, why);
    }

    fn insert(&mut self, path: PathBuf, why: &'static str) {
        // A link to the root or above it would otherwise protect every file of the project.
        let is_above = self.root.starts_with(&path) && (why == LINKED || self.root != path);
        let folded = fold(&path);
        if !is_above && self.covering(&folded).is_none() {
            self.found.push(Alias { path, why, folded });
        }
    }
}

fn is_within(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Each link on the way, since to replace any of them is to change the end; and that end.
/// `direct` is known to hold no link.
fn trace(path: &Path, direct: &Path) -> (Vec<PathBuf>, PathBuf) {
    let mut links = Vec::new();
    let mut reached = PathBuf::new();
    let mut ahead = path.to_owned();
    'path: loop {
        let mut parts = ahead.components();
        while let Some(part) = parts.next() {
            match part {
                Component::CurDir => continue,
                Component::ParentDir => drop(reached.pop()),
                _ => reached.push(part),
            }
            if links.len() < MAX_LINKS
                && !direct.starts_with(&reached)
                && let Ok(target) = reached.read_link()
            {
                links.push(reached.clone());
                reached.pop();
                ahead = target.join(parts.as_path());
                continue 'path;
            }
        }
        return (links, reached);
    }
}
