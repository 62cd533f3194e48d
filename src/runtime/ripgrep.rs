//! Provides `rg`, which upstream would otherwise download unverified on first use.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::pin::LOCK;
use super::progress::progress;

const SYSTEM_PACKAGE: &str =
    "install your system's `ripgrep` package, for example with `apt install ripgrep`";

fn root(store: &Path) -> PathBuf {
    store.join("ripgrep")
}

fn installed(store: &Path) -> PathBuf {
    root(store).join("bin/rg")
}

pub fn find(store: &Path) -> Option<PathBuf> {
    on_path().or_else(|| which::which(installed(store)).ok())
}

/// A relative entry of `PATH` would let a project supply the program.
fn on_path() -> Option<PathBuf> {
    which::which_all_global("rg").ok()?.find(|path| path.is_absolute())
}

pub fn provide(store: &Path) -> Result<()> {
    if which::which(installed(store)).is_ok() {
        return Ok(());
    }
    if let Some(found) = on_path() {
        // A server that a client or systemd starts often has a shorter PATH than the terminal that
        // ran setup.
        fs_err::create_dir_all(root(store).join("bin"))?;
        let _ = fs_err::remove_file(installed(store));
        fs_err::os::unix::fs::symlink(fs_err::canonicalize(found)?, installed(store))?;
        return Ok(());
    }
    let _ = fs_err::remove_file(installed(store));
    progress(&format!("`rg` is not on PATH; building ripgrep {} with cargo", LOCK.ripgrep));
    let status = Command::new("cargo")
        .args(["install", "ripgrep", "--locked", "--force", "--version", &LOCK.ripgrep, "--root"])
        .arg(root(store))
        .current_dir(store)
        .stdin(Stdio::null())
        .stdout(std::io::stderr())
        .status()
        .with_context(|| format!("neither `rg` nor `cargo` is on PATH; {SYSTEM_PACKAGE}"))?;
    ensure!(status.success(), "`cargo install ripgrep` failed; {SYSTEM_PACKAGE}");
    Ok(())
}
