//! Reaches files and folders whose own modes shut their owner out, as after `chmod -R 000`.

use std::collections::{BTreeMap, HashSet};
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;

use super::step::{Step, Version};
use crate::fs::ConfinedPath;
use crate::linux::files::{HANDLE_ONLY, set_mode};

pub(super) const OWNER_ALL: u32 = 0o700;
const OWNER_READ_WRITE: u32 = 0o600;

/// Folders that have been given all of their owner's permissions. On drop they get their own back.
#[derive(Default)]
pub(super) struct OpenedFolders(BTreeMap<PathBuf, (ConfinedPath, Version)>);

impl OpenedFolders {
    /// Opens each of these places that is a folder, and each folder on the way to one.
    /// A folder that cannot be opened is left for the work beneath it to fail on.
    pub fn around<'a>(places: impl IntoIterator<Item = (&'a ConfinedPath, bool)>) -> Self {
        let mut opened = Self::default();
        let mut visited = HashSet::new();
        for (place, is_folder) in places {
            let own = is_folder.then(|| place.clone());
            let base = ConfinedPath::in_parent(&place.base);
            let upwards = own.into_iter().chain(place.parents()).chain(base);
            let new: Vec<_> =
                upwards.take_while(|folder| !visited.contains(&folder.path)).collect();
            for folder in new.into_iter().rev() {
                visited.insert(folder.path.clone());
                if let Ok(Some(version)) = open_folder(&folder) {
                    opened.0.insert(folder.path.clone(), (folder, version));
                }
            }
        }
        opened
    }

    pub fn for_steps(steps: &[Step]) -> Self {
        Self::around(steps.iter().map(|step| (&step.place, step.is_folder())))
    }

    /// The folder as it was before it was opened, if it was.
    pub fn original(&self, path: &Path) -> Option<Version> {
        self.0.get(path).map(|(_, version)| *version)
    }

    /// Adds a step for each opened folder that has none, so that writing the steps closes it again.
    pub fn add_closing_steps(&self, steps: &mut Vec<Step>) {
        let folders = steps.iter().filter(|step| step.is_folder());
        let covered: HashSet<_> = folders.map(|step| step.place.path.clone()).collect();
        for (place, version) in self.0.values() {
            if !covered.contains(&place.path) {
                steps.push(Step::new(place.clone(), Some(*version), Some(*version)));
            }
        }
    }

    /// The steps have been written, and with them the folders' modes.
    pub fn forget(mut self) {
        self.0.clear();
    }
}

impl Drop for OpenedFolders {
    fn drop(&mut self) {
        for (place, version) in self.0.values().rev() {
            // It may be gone.
            let _ = change_mode(place, *version);
        }
    }
}

/// Returns the folder's version if it had to be opened.
fn open_folder(place: &ConfinedPath) -> io::Result<Option<Version>> {
    let (handle, metadata) = handle(place)?;
    if !metadata.is_dir() || metadata.mode() & OWNER_ALL == OWNER_ALL {
        return Ok(None);
    }
    let version = Version::folder(metadata.mode() & 0o7777);
    set_mode(handle, version.permissions() | OWNER_ALL)?;
    Ok(Some(version))
}

/// Opens a file, also one whose mode forbids it if the user owns it. The mode stays.
pub(super) fn open_as_owner(place: &ConfinedPath, flags: OFlag) -> io::Result<File> {
    let denial = match place.open(flags) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => error,
        opened => return opened,
    };
    let (handle, metadata) = handle(place)?;
    let permissions = metadata.mode() & 0o7777;
    if !metadata.is_file() || set_mode(&handle, permissions | OWNER_READ_WRITE).is_err() {
        return Err(denial);
    }
    let opened = place.open(flags);
    set_mode(&handle, permissions)?;
    opened
}

/// Gives the file or folder the permissions of `version`, if it is of that kind.
pub(super) fn change_mode(place: &ConfinedPath, version: Version) -> io::Result<()> {
    let (handle, metadata) = handle(place)?;
    let is_same_kind = metadata.mode() & libc::S_IFMT == version.kind();
    if !is_same_kind || metadata.is_symlink() || metadata.mode() == version.mode {
        return Ok(());
    }
    set_mode(handle, version.permissions())
}

fn handle(place: &ConfinedPath) -> io::Result<(File, Metadata)> {
    let handle = place.open(HANDLE_ONLY | OFlag::O_NOFOLLOW)?;
    let metadata = handle.metadata()?;
    Ok((handle, metadata))
}
