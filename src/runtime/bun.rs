//! Runs Bun for setup and verification. Workers are started elsewhere.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::pin;

/// The name of Bun's executable in a runtime.
pub const BUN: &str = "bun";
/// Left alone, Bun downloads any package that it cannot resolve and reads settings from its working
/// directory.
pub const FLAGS: [&str; 3] = ["--no-install", "--no-env-file", "--config=/dev/null"];

/// Without it, a Bun that hangs would hold the setup lock forever.
const SETUP_TIMEOUT: Duration = Duration::from_secs(300);
const VERSION_TIMEOUT: Duration = Duration::from_secs(10);

/// A Bun that sees nothing of the user's environment but `PATH`, and has `home` for every folder of
/// its own.
pub fn command(bun: &Path, home: &Path) -> Command {
    let mut command = Command::new(bun);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("HOME", home).env("TMPDIR", home).env("DO_NOT_TRACK", "1").current_dir(home);
    command
}

/// Returns what the command printed.
pub fn run(command: Command) -> Result<String> {
    run_within(command, SETUP_TIMEOUT)
}

/// The absolute path of the operator's own Bun, if it has the pinned version.
pub fn check(bun: &Path) -> Result<PathBuf> {
    let remedy = || format!("point OPENCODE_MCP_BUN at Bun {}, or unset it", pin().bun);
    let bun = which::which(bun)
        .with_context(|| format!("{} is not an executable; {}", bun.display(), remedy()))?;
    let bun = std::path::absolute(bun)?;
    let mut version = command(&bun, Path::new("/"));
    version.arg("--version");
    let found = run_within(version, VERSION_TIMEOUT)
        .with_context(|| format!("Bun does not work; {}", remedy()))?;
    ensure!(
        found.trim() == pin().bun,
        "{} has version {:.40}; {}",
        bun.display(),
        found.trim(),
        remedy()
    );
    Ok(bun)
}

fn run_within(mut command: Command, timeout: Duration) -> Result<String> {
    let program = command.get_program().display().to_string();
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = command.spawn().with_context(|| format!("cannot run {program}"))?;
    let process = Pid::from_raw(child.id().try_into()?);
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || sender.send(child.wait_with_output()));
    let Ok(output) = receiver.recv_timeout(timeout) else {
        kill(process, Signal::SIGKILL)?;
        bail!("{program} did not finish in {} seconds", timeout.as_secs());
    };
    let output = output?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{program} failed ({}): {:.4000}",
        output.status,
        complaint.trim()
    );
    Ok(String::from_utf8(output.stdout)?)
}
