//! What the project and the user tell every AI: their instructions, and their skills.

use std::iter::once;
use std::path::{Path, PathBuf};

use super::files::{FolderEntry, ProjectFiles, entries};
use super::section::{Section, quoted};
use crate::config::{Paths, Settings};

const NAMES: [&str; 6] =
    ["AGENTS.md", "agents.md", "Agents.md", "CLAUDE.md", "claude.md", "Claude.md"];
const SKILL_FOLDERS: [&str; 4] =
    [".opencode/skills", ".opencode/skill", ".agents/skills", ".claude/skills"];
const SKILL_FILE: &str = "SKILL.md";

pub struct RootInstructions {
    /// With no link in it.
    pub path: PathBuf,
    pub(super) section: Section,
}

impl RootInstructions {
    /// Blocks.
    pub fn find(files: &ProjectFiles) -> Option<Self> {
        NAMES.into_iter().find_map(|name| {
            let path = files.locate(name)?;
            let text = files.read_real(&path)?.trim_end().to_owned();
            let heading = format!("The project's instructions ({name}):");
            let section = Section::list(&heading, once(text), &format!("Read {name}"))?;
            Some(Self { path, section })
        })
    }

    pub fn within(&self, budget: usize) -> String {
        self.section.within(budget)
    }
}

pub fn users_instructions(files: &ProjectFiles, paths: &Paths) -> Option<Section> {
    let places = [
        paths.config.join("AGENTS.md"),
        paths.config.with_file_name("opencode/AGENTS.md"),
        paths.home.join(".claude/CLAUDE.md"),
    ];
    let text = places.iter().find_map(|path| files.read_real(&users_own(path, files)?))?;
    Section::list("The user's instructions:", once(text.trim_end().to_owned()), "Ask the user")
}

/// Follows the user's links, as into a repository of dot-files. If that repository is the project,
/// a command could lead them on from there, so the file is then judged as the project's.
fn users_own(path: &Path, files: &ProjectFiles) -> Option<PathBuf> {
    let root = &files.root;
    let real = path.canonicalize().ok()?;
    let mut hop = path.to_owned();
    loop {
        let folder = hop.parent()?.to_owned();
        let is_in_project = |way: &Path| way.canonicalize().is_ok_and(|way| way.starts_with(root));
        if folder.ancestors().any(is_in_project) {
            return files.locate(real);
        }
        let Ok(target) = hop.read_link() else { return Some(real) };
        hop = folder.canonicalize().ok()?.join(target);
    }
}

/// The project's, and those of the user's that the model is allowed to read.
pub fn skills(files: &ProjectFiles, Settings { paths, access, .. }: &Settings) -> Option<Section> {
    let line = |folder: &Path, mut found: Vec<FolderEntry>, is_skill: &dyn Fn(&Path) -> bool| {
        found.retain(|entry| is_skill(&folder.join(&entry.name).join(SKILL_FILE)));
        let names: Vec<_> = found.iter().map(|entry| quoted(&entry.name)).collect();
        (!names.is_empty()).then(|| format!("{}/: {}", quoted(folder.as_ref()), names.join(" ")))
    };
    let own = SKILL_FOLDERS.iter().filter_map(|folder| {
        line(Path::new(folder), files.list(folder), &|path| files.locate(path).is_some())
    });
    let is_granted = |path: &Path| {
        let mut granted = access.read.iter().chain(&access.write);
        path.canonicalize().is_ok_and(|real| granted.any(|folder| real.starts_with(folder)))
    };
    let users = [
        paths.config.with_file_name("opencode/skills"),
        paths.home.join(".agents/skills"),
        paths.home.join(".claude/skills"),
    ];
    let users = users.iter().filter_map(|folder| line(folder, entries(folder), &is_granted));
    let heading = format!("Skills (read NAME/{SKILL_FILE} when one fits the task):");
    Section::list(&heading, own.chain(users), "Read the folder")
}
