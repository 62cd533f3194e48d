//! A thread's private folders.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// A Unix socket's path holds 107 bytes, and tools add long names of their own to `TMPDIR`.
const LONGEST_TEMP_PARENT: usize = 32;
/// Beside each home, a symlink of this name records its temp folder for [`clean_up`].
const TEMP_LINK: &str = "tmp";

/// Removed in the background once it is dropped.
#[derive(Debug)]
pub struct Home {
    pub home: PathBuf,
    pub tmp: PathBuf,
    /// The worker's working directory. No command can write it, so Bun finds no `bunfig.toml` or
    /// `.env` there.
    pub(super) start: PathBuf,
    /// Commands run what is here before what is on the user's `PATH`, and cannot write it.
    pub(super) programs: PathBuf,
    /// With namespaces, commands see it as `/tmp`.
    pub shared_tmp: PathBuf,
    _removal: Removal,
}

#[derive(Debug)]
struct Removal(PathBuf);

impl Home {
    pub fn create(parent: &Path) -> Result<Self> {
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(parent)
            .with_context(|| format!("cannot create {}", parent.display()))?;
        let folder = private_folder(parent, "")?;
        let removal = Removal(folder.clone());
        let shared =
            Some(std::env::temp_dir()).filter(|path| path.as_os_str().len() <= LONGEST_TEMP_PARENT);
        let tmp = private_folder(
            &shared.filter(|path| path.is_dir()).unwrap_or_else(|| "/tmp".into()),
            "nc-",
        )?;
        symlink(&tmp, folder.join(TEMP_LINK))
            .with_context(|| format!("cannot write in {}", folder.display()))?;
        let [home, start, programs, shared_tmp] =
            ["home", "start", "bin", "shared-tmp"].map(|name| folder.join(name));
        for path in [&home, &start, &programs, &shared_tmp, &tmp.join("opencode")] {
            fs_err::create_dir(path)?;
        }
        Ok(Self { home, tmp, start, programs, shared_tmp, _removal: removal })
    }

    /// Puts it where commands can run it, but cannot change or remove it.
    pub fn install_program(&self, name: &str, text: &str) -> Result<()> {
        let path = self.programs.join(name);
        if !fs::read_to_string(&path).is_ok_and(|present| present == text) {
            let mut staged = tempfile::NamedTempFile::new_in(&self.programs)?;
            staged.write_all(text.as_bytes())?;
            staged.as_file().set_permissions(Permissions::from_mode(0o700))?;
            staged.into_temp_path().persist(&path)?;
        }
        Ok(())
    }
}

impl Drop for Removal {
    fn drop(&mut self) {
        let folder = std::mem::take(&mut self.0);
        // If no OS thread can start, `clean_up` gets it later.
        let _ = std::thread::Builder::new().spawn(move || remove_home(&folder));
    }
}

/// Removes `parent` with every home made in it and their temp folders. Blocks.
pub fn clean_up(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        remove_home(&entry.path());
    }
    remove_tree(parent);
}

fn private_folder(parent: &Path, prefix: &str) -> Result<PathBuf> {
    let folder = tempfile::Builder::new()
        .prefix(prefix)
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(parent);
    Ok(fs_err::canonicalize(
        folder.with_context(|| format!("cannot create a folder in {}", parent.display()))?.keep(),
    )?)
}

fn remove_home(folder: &Path) {
    if let Ok(tmp) = fs::read_link(folder.join(TEMP_LINK)) {
        remove_tree(&tmp);
    }
    remove_tree(folder);
}

/// Removes read-only folders too, such as Go's module cache.
pub fn remove_tree(root: &Path) {
    if fs::remove_dir_all(root).is_ok() {
        return;
    }
    let mut pending = vec![root.to_owned()];
    while let Some(path) = pending.pop() {
        if path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            let _ = fs::set_permissions(&path, Permissions::from_mode(0o700));
            pending.extend(
                fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()),
            );
        }
    }
    if let Err(error) = fs::remove_dir_all(root)
        && root.exists()
    {
        tracing::warn!("cannot remove {}: {error}", root.display());
    }
}
