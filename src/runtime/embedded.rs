//! The sources that are built into the binary, and the digest that names a runtime made from them.

use std::path::Path;

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};
use sha2::{Digest, Sha256};

use super::{Linking, packages, pin};

pub static WORKER: Dir = include_dir!("$CARGO_MANIFEST_DIR/adapter/worker");
pub static LINK: Dir = include_dir!("$CARGO_MANIFEST_DIR/adapter/link");
/// Here only to be hashed: another linker makes another runtime.
static LINKER: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/runtime/link");

pub fn extract(sources: &Dir, folder: &Path) -> Result<()> {
    fs_err::create_dir_all(folder)?;
    sources
        .extract(folder)
        .with_context(|| format!("cannot write the adapter to {}", folder.display()))
}

pub fn digest(link: Linking) -> String {
    let mut hasher = Sha256::new();
    hasher.update(format!("{link:?} {} {}", packages::variant(), pin::SOURCE));
    let mut folders = vec![&WORKER, &LINK, &LINKER];
    while let Some(folder) = folders.pop() {
        folders.extend(folder.dirs());
        for file in folder.files() {
            hasher.update(format!("\0{} {}\0", file.path().display(), file.contents().len()));
            hasher.update(file.contents());
        }
    }
    hex::encode(&hasher.finalize()[..8])
}
