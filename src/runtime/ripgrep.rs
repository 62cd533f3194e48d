//! Provides `rg`, which upstream would otherwise download unverified on first use.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::pin::LOCK;
use super::progress;

const SYSTEM_PACKAGE: &str = "install your system's `ripgrep` package, for example with `apt install ripgrep`";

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
    if find(store).is_some() {
        return Ok(());
    }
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
