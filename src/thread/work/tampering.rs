//! What the AI has changed that a command outside the sandbox may run.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::fs::Stamp;
use crate::history::changed_paths;
use crate::protected::{Protected, is_git_config};
use crate::tasks::blocking;
use crate::thread::claim::Claim;

const MOST_NAMED: usize = 20;
/// A name that starts so tells a build tool, a hook manager or git what to run.
const RECIPES: &str = "makefile gnumakefile justfile taskfile rakefile dockerfile containerfile \
    compose. docker-compose package.json .npmrc .yarnrc pyproject.toml setup.py tox.ini noxfile \
    build.rs build.gradle pom.xml .pre-commit-config lefthook .lintstagedrc .gitattributes \
    .gitmodules .lfsconfig";

#[derive(PartialEq)]
pub struct Tampering {
    /// The most telling come first.
    files: Vec<(Role, PathBuf, Stamp)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Named,
    Obeyed,
    Recipe,
    Script,
}

impl Tampering {
    /// From the record of all changes that have not been undone.
    pub async fn find(claim: &Arc<Claim>, command: &str) -> Result<Self> {
        let claim = claim.clone();
        let command = command.to_owned();
        blocking(move || {
            let changed = changed_paths(&claim.workspace, "opencode_unsandboxed");
            let mut changed =
                changed.context("It was not run, because the record cannot be read")?;
            // An approved `git push -u` changes git's settings, and must not mark every later push.
            changed.retain(|it| !(it.is_approved && is_git_config(&it.path)));
            let changed: Vec<_> = changed.into_iter().map(|it| it.path).collect();
            let posting = claim.last_posting();
            let protected = Protected::new(claim.root(), posting.confinement.outer_git_directory());
            let obeyed = protected.obeyed_among(&changed);
            let judge = |path: &PathBuf| {
                let metadata = path.metadata().ok().filter(|metadata| metadata.is_file())?;
                let role = role_of(path, metadata.mode(), &command, obeyed.contains(&**path))?;
                let name = path.strip_prefix(claim.root()).unwrap_or(path);
                Some((role, name.to_owned(), Stamp::of(&metadata)))
            };
            let mut files: Vec<_> = changed.iter().filter_map(judge).collect();
            files.sort_by_key(|(role, name, _)| (*role, name.components().count()));
            Ok(Self { files })
        })
        .await
    }

    pub fn describe(&self) -> String {
        let shown = |(_, name, _): &(Role, PathBuf, Stamp)| {
            name.to_string_lossy().escape_debug().to_string()
        };
        let names: Vec<_> = self.files.iter().take(MOST_NAMED).map(shown).collect();
        let rest = match self.files.len() - names.len() {
            _ if names.is_empty() => {
                return "The record shows no hook, git setting or script that the AI changed."
                    .to_owned();
            }
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        format!(
            "The AI has changed hooks, settings or scripts that it may run: {}{rest}. \
             `notioncode diff` shows how.",
            names.join(", ")
        )
    }
}

fn role_of(path: &Path, mode: u32, command: &str, is_obeyed: bool) -> Option<Role> {
    let name = path.file_name()?.to_string_lossy();
    let mut words = command.split(|letter: char| " \t\n/'\";&|<>()=`".contains(letter));
    let lowercase = name.to_lowercase();
    if is_obeyed {
        Some(Role::Obeyed)
    } else if path.components().any(|part| part.as_os_str() == ".git") {
        None
    } else if words.any(|word| word == name) {
        Some(Role::Named)
    } else if RECIPES.split_whitespace().any(|start| lowercase.starts_with(start)) {
        Some(Role::Recipe)
    } else {
        (mode & 0o111 != 0 || name.ends_with(".sh")).then_some(Role::Script)
    }
}
