//! The brief's one way into a project: it shows nothing that `read` would refuse or ask about.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::fcntl::OFlag;

use crate::config::ReadRules;
use crate::fs::ConfinedPath;
use crate::secrets::{Mask, Secrets};

/// Far more than is shown, so that no secret is split before it is masked.
const MOST_READ_BYTES: u64 = 256 << 10;
const MOST_ENTRIES: usize = 2000;

pub struct ProjectFiles {
    pub(super) root: PathBuf,
    pub(super) mask: Arc<Mask>,
    secrets: Arc<Secrets>,
    rules: ReadRules,
}

pub struct FolderEntry {
    pub name: OsString,
    /// A link to a folder is not one.
    pub is_folder: bool,
}

impl ProjectFiles {
    pub async fn open(root: &Path, secrets: &Arc<Secrets>, rules: ReadRules) -> Self {
        let mask = secrets.current_mask().await;
        Self { root: root.to_owned(), mask, secrets: secrets.clone(), rules }
    }

    /// Where the name really leads, if that is in the project and may be shown.
    pub(super) fn locate(&self, name: impl AsRef<Path>) -> Option<PathBuf> {
        let real = self.root.join(&name).canonicalize().ok()?;
        let inside = real.strip_prefix(&self.root).ok()?;
        let is_gits = inside.iter().any(|part| part == ".git");
        let is_shown = !is_gits && self.may_name(inside) && self.may_name(name.as_ref());
        is_shown.then_some(real)
    }

    /// `path` is relative to the root.
    pub(super) fn may_name(&self, path: &Path) -> bool {
        self.rules.allow(&path.to_string_lossy())
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.locate(name).is_some()
    }

    pub(super) fn read(&self, name: &str) -> Option<String> {
        self.read_real(&self.locate(name)?)
    }

    /// The start of a text file, masked, with no BOM or CR. `real` has no link in it.
    pub(super) fn read_real(&self, real: &Path) -> Option<String> {
        let path = ConfinedPath::beneath([&PathBuf::from("/")], real).ok()?;
        path.metadata().ok()?.filter(|metadata| metadata.is_file())?;
        if self.secrets.is_secret_file(real) {
            return None;
        }
        let mut bytes = Vec::new();
        path.open(OFlag::O_RDONLY).ok()?.take(MOST_READ_BYTES).read_to_end(&mut bytes).ok()?;
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        let text = self.mask.text(&text).replace("\r\n", "\n").replace('\r', "\n");
        Some(text).filter(|text| !text.contains('\0') && !text.trim().is_empty())
    }

    pub(super) fn list(&self, folder: impl AsRef<Path>) -> Vec<FolderEntry> {
        let folder = folder.as_ref();
        let mut entries = self.locate(folder).map(|real| entries(&real)).unwrap_or_default();
        entries.retain(|entry| self.may_name(&folder.join(&entry.name)));
        entries
    }
}

/// By name. Of a huge folder, only some.
pub fn entries(folder: &Path) -> Vec<FolderEntry> {
    let found = std::fs::read_dir(folder).into_iter().flatten().flatten().take(MOST_ENTRIES);
    let entry = |found: std::fs::DirEntry| FolderEntry {
        name: found.file_name(),
        is_folder: found.file_type().is_ok_and(|kind| kind.is_dir()),
    };
    let mut entries: Vec<_> = found.map(entry).collect();
    entries.sort_by(|one, other| one.name.cmp(&other.name));
    entries
}
