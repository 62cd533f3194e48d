//! Finds all that one call would do to protected paths.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::aliases::Aliases;
use super::content::{added_commands, changed_settings, potent_settings, read_final};
use super::git_directory::{MARKERS, POTENT_ENTRIES, exists_now, pointer_target, read_small};
use super::names::{self, fold};
use super::project::{Kind, Protected};
use super::tree::files_beneath;
use crate::fs::resolve;
use crate::linux::FileCall;

/// A link can lead to a folder of any size. Its top levels are searched first.
const MAX_LINKED_ENTRIES: usize = 1000;

pub(super) struct Finding {
    pub path: PathBuf,
    pub kind: Kind,
    pub act: Act,
}

pub(super) enum Act {
    /// What will be written is not known.
    Write,
    /// Another file takes its place.
    Replace(PathBuf),
    /// These settings or to-do lines come or go.
    Edit(String),
    Remove,
    /// Anything else, in words for the person.
    Other(String),
}

pub(super) fn inspect(protected: &Protected, aliases: &Aliases, call: &FileCall) -> Vec<Finding> {
    let mut inspection = Inspection { protected, aliases, coming: None, findings: Vec::new() };
    inspection.call(call);
    inspection.findings
}

struct Inspection<'a> {
    protected: &'a Protected,
    aliases: &'a Aliases,
    /// The name that the call makes, and where the things beneath it are now.
    coming: Option<(&'a Path, PathBuf)>,
    findings: Vec<Finding>,
}

impl<'a> Inspection<'a> {
    fn call(&mut self, call: &'a FileCall) {
        match call {
            FileCall::Write { path } | FileCall::MakeNode { path } => {
                self.make(path, path);
                self.report(path, || Act::Write);
            }
            FileCall::MakeFolder { path } => self.make(path, path),
            FileCall::Symlink { path, target } => {
                self.make(path, path);
                self.symlink(path, target);
            }
            FileCall::Link { from, to } => {
                self.make(to, to);
                let link = from.as_ref().and_then(|from| from.read_link().ok());
                match link {
                    Some(target) => self.symlink(to, &target),
                    None => self.report(to, || Act::Other("It becomes a hard link.".into())),
                }
                if let Some(from) = from {
                    self.report(from, || Act::Other(format!("It is linked as {}.", to.display())));
                }
            }
            FileCall::Remove { path } => self.leave(path),
            FileCall::Rename { from, to, exchange } => {
                self.rename(from, to);
                if *exchange {
                    self.rename(to, from);
                }
            }
            FileCall::Chmod { path, mode, .. } => self.chmod(path, *mode),
        }
    }

    fn exists(&self, path: &Path) -> bool {
        let beneath = |(name, source): &(&Path, PathBuf)| {
            Some(path == *name || exists_now(&source.join(path.strip_prefix(name).ok()?)))
        };
        self.coming.as_ref().and_then(beneath).unwrap_or_else(|| exists_now(path))
    }

    fn classify(&self, path: &Path) -> Option<Kind> {
        self.protected.classify(path, self.aliases, &|path| self.exists(path))
    }

    fn report(&mut self, path: &Path, act: impl FnOnce() -> Act) {
        if let Some(kind) = self.classify(path) {
            self.findings.push(Finding { path: path.to_owned(), kind, act: act() });
        }
    }

    fn report_as(&mut self, path: &Path, why: &'static str, words: String) {
        let kind = Kind::Listed { top: path.to_owned(), why };
        self.findings.push(Finding { path: path.to_owned(), kind, act: Act::Other(words) });
    }

    /// A new name can turn its folder into a git directory, and so wake the files that are there.
    fn make(&mut self, path: &'a Path, source: &Path) {
        self.coming = Some((path, source.to_owned()));
        let Some((folder, name)) = path.parent().zip(path.file_name()) else { return };
        if !MARKERS.contains(&fold(Path::new(name)).as_str())
            || !self.protected.holds(folder)
            || !self.protected.is_git_directory(folder, &|path| self.exists(path))
            || self.protected.is_git_directory(folder, &exists_now)
        {
            return;
        }
        if folder == self.protected.root {
            let words = "The project's root becomes a bare repository.".into();
            self.report_as(path, "git would take the root for its own directory", words);
        }
        for entry in POTENT_ENTRIES.map(|name| folder.join(name)) {
            self.bring(&entry, &entry);
        }
    }

    fn rename(&mut self, from: &Path, to: &'a Path) {
        if self.protected.holds(to) || self.protected.holds(from) {
            self.make(to, from);
            for source in self.bring(from, to) {
                self.leave(&source);
            }
        }
    }

    /// What is at `from` now is about to count as `to`. Returns the files at or beneath `from`.
    fn bring(&mut self, from: &Path, to: &Path) -> Vec<PathBuf> {
        let tree = files_beneath(from, to, usize::MAX);
        if !tree.is_whole && self.protected.holds(to) {
            let words = format!("It comes from {}.", from.display());
            self.report_as(to, "it cannot be searched for protected files", words);
        }
        for (source, path) in &tree.files {
            match source.read_link() {
                Ok(target) => self.symlink(path, &target),
                Err(_) => self.arrive(source, path),
            }
        }
        tree.files.into_iter().map(|(source, _)| source).collect()
    }

    fn arrive(&mut self, source: &Path, path: &Path) {
        let Some(kind) = self.classify(path) else { return };
        let root = &self.protected.root;
        let old = || read_small(path).filter(|_| source != path).unwrap_or_default();
        let new = match kind {
            Kind::Listed { .. } | Kind::Hook { .. } => None,
            _ => read_final(source),
        };
        let changes = match (&kind, new) {
            (Kind::Settings, Some(new)) => changed_settings(root, path, &old(), &new),
            (Kind::Todo, Some(new)) => Some(added_commands(&old(), &new)),
            (Kind::Pointer, Some(new)) => pointer_target(path, &new)
                .filter(|target| self.protected.holds(target))
                .map(|_| Vec::new()),
            _ => None,
        };
        let act = match changes {
            Some(lines) if lines.is_empty() => return,
            Some(lines) => Act::Edit(lines.join("\n")),
            None => Act::Replace(source.to_owned()),
        };
        self.findings.push(Finding { path: path.to_owned(), kind, act });
    }

    fn leave(&mut self, path: &Path) {
        let kind = self.protected.classify_worktree_data(path).or_else(|| self.classify(path));
        let Some(kind) = kind else { return };
        let Ok(metadata) = path.symlink_metadata() else { return };
        let matters = match kind {
            _ if metadata.is_dir() => false,
            Kind::Listed { .. } | Kind::Hook { .. } | Kind::WorktreeData { .. } => true,
            Kind::Settings => {
                let root = &self.protected.root;
                let settings =
                    read_small(path).and_then(|bytes| potent_settings(root, path, &bytes));
                settings.is_none_or(|settings| !settings.is_empty())
            }
            Kind::Pointer => path.parent() == Some(&self.protected.root),
            Kind::Todo => false,
        };
        if matters {
            self.findings.push(Finding { path: path.to_owned(), kind, act: Act::Remove });
        }
    }

    fn symlink(&mut self, path: &Path, target: &Path) {
        let Some(relative) = self.protected.relative(path) else { return };
        let words = || format!("It becomes a link to {}.", target.display());
        if self.classify(path).is_some() {
            return self.report(path, || Act::Other(words()));
        }
        let folded = fold(relative);
        let parts: Vec<_> = folded.split('/').collect();
        let is_in_git = parts.contains(&".git") || !path.starts_with(&self.protected.root);
        if names::is_in_packages(&parts) && !is_in_git {
            return;
        }
        let end = resolve(&path.with_file_name(target));
        let leads_in = parts.last().is_some_and(|name| names::leads_in(name));
        let leaves_git = is_in_git && !self.protected.holds(&end);
        if leads_in || leaves_git || self.aliases.beneath(&fold(path)).is_some() {
            self.report_as(path, "protected files would be looked for through it", words());
        } else if self.is_unwatched(&end) && end.is_dir() {
            let coming = Some((path, end.clone()));
            let mut beyond = Inspection { coming, findings: Vec::new(), ..*self };
            // What is out there can change unseen, so its content is not judged.
            for (_, destination) in files_beneath(&end, path, MAX_LINKED_ENTRIES).files {
                beyond.report(&destination, || Act::Other(words()));
            }
            self.findings.extend(beyond.findings);
        }
    }

    fn is_unwatched(&self, folder: &Path) -> bool {
        self.protected.relative(folder).is_none_or(|relative| {
            names::is_in_packages(&fold(relative).split('/').collect::<Vec<_>>())
        })
    }

    /// Only a mode that switches a script on or off, or lets anyone write it, matters.
    fn chmod(&mut self, path: &Path, mode: u32) {
        let Some(kind) = self.classify(path) else { return };
        let Some(old) = path.metadata().ok().filter(|old| old.is_file()) else { return };
        let can_run = matches!(kind, Kind::Listed { .. } | Kind::Hook { .. });
        let switches = can_run && (old.mode() ^ mode) & libc::S_IXUSR != 0;
        if switches || mode & !old.mode() & libc::S_IWOTH != 0 {
            let act = Act::Other(format!("Its mode becomes {mode:o}."));
            self.findings.push(Finding { path: path.to_owned(), kind, act });
        }
    }
}
