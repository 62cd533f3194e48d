//! Files and folders that only their owner can read.

use std::fs::{DirBuilder, File, OpenOptions, Permissions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};

/// Makes the folder and its missing parents with mode 0700, and tightens the folder if it was
/// there.
pub fn private_dir(path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    let create = || {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        if path.metadata()?.permissions().mode() & 0o777 != 0o700 {
            std::fs::set_permissions(path, Permissions::from_mode(0o700))?;
        }
        std::io::Result::Ok(())
    };
    create().with_context(|| format!("cannot make the private folder {}", path.display()))
}

/// Replaces the file in one step, with mode 0600. The bytes are on disk before they get the name.
pub fn write_private(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> Result<()> {
    let path = path.as_ref();
    let write = || {
        let mut staged = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        staged.write_all(bytes.as_ref())?;
        staged.as_file().sync_data()?;
        staged.persist(path)?;
        std::io::Result::Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Opens the file for reading and writing, keeping its content. A new one gets mode 0600.
pub fn private_file(path: &Path) -> Result<File> {
    let file = OpenOptions::new()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .open(path);
    file.with_context(|| format!("cannot open {}", path.display()))
}

/// Waits for an exclusive lock on the file, which lasts until the result is dropped.
pub fn lock_file(path: &Path) -> Result<File> {
    let file = private_file(path)?;
    file.lock().with_context(|| format!("cannot lock {}", path.display()))?;
    Ok(file)
}
