//! The daemon's side of a worker: the one place that starts one, and the handle that ends it.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::process::{Child, ChildStderr, Command};
use tokio::sync::watch;
use tokio::time::timeout;

use super::shield::Mounts;
use super::{Home, Project};
use crate::linux;
use crate::linux::Level;
use crate::linux::plan::Plan;

/// The launcher sweeps in about a second at most. Past this it is stuck, and the daemon sweeps for it.
const LAUNCHER_GRACE: Duration = Duration::from_secs(3);
/// A process that cannot be killed would hold the pipe open for ever.
const DRAIN: Duration = Duration::from_millis(200);
const TAIL_BYTES: usize = 2048;

/// A running worker and all that it has started. Dropping it stops them.
#[derive(Debug)]
pub struct Worker {
    pid: u32,
    cause: watch::Receiver<Option<String>>,
    /// Closing this asks for the stop.
    keep_running: watch::Sender<()>,
}

/// Starts `program` confined to the project, its home and `readable`. The stream's other end is its descriptor 3.
///
/// Call this from an OS thread that lasts as long as the daemon: the worker ends when that thread does.
pub fn spawn(
    program: &Path,
    arguments: &[OsString],
    readable: &[PathBuf],
    project: &Project,
    home: &Home,
) -> Result<(Worker, UnixStream)> {
    let program = fs_err::canonicalize(program)?;
    let mut grants = project.grants.clone();
    grants.read.extend(readable.iter().filter_map(|path| path.canonicalize().ok()));
    grants.read.extend([program.clone(), home.start.clone()]);
    grants.write.extend([home.home.clone(), home.tmp.clone()]);
    let level = project.sandbox.check()?;
    let mounts = Mounts::register(project, matches!(level, Level::On { namespaces: true, .. }));
    let plan = Plan {
        daemon: std::process::id(),
        program,
        arguments: arguments.to_vec(),
        directory: home.start.clone(),
        variables: project.environment(home),
        seeds: project.seeds(home),
        level,
        grants,
        pinned: mounts.pinned.clone(),
        frozen: mounts.frozen.clone(),
        foreign_owner: project.foreign_owner,
    };
    let (ours, theirs) =
        std::os::unix::net::UnixStream::pair().context("cannot open a channel to a worker")?;
    ours.set_nonblocking(true)?;
    let channel = UnixStream::from_std(ours)?;
    let mut child = Command::from(linux::launcher_command(&plan, OwnedFd::from(theirs))?)
        .spawn()
        .context("cannot start a worker's launcher")?;
    let pid = child.id().context("the launcher has no process id")?;
    let output = child.stderr.take().context("the launcher has no output pipe")?;
    let (report, cause) = watch::channel(None);
    let (keep_running, stop) = watch::channel(());
    let removal = home.removal.clone();
    tokio::spawn(async move {
        let cause = attend(child, output, stop).await;
        drop((removal, mounts));
        report.send_replace(Some(cause));
    });
    Ok((Worker { pid, cause, keep_running }, channel))
}

impl Worker {
    /// The launcher's process id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Waits until the worker and its descendants are gone, and says why. Cancel-safe, and may be repeated.
    pub async fn exited(&mut self) -> String {
        wait_for_cause(&mut self.cause).await
    }

    /// Ends the worker and its descendants, and answers as [`Self::exited`] does.
    pub async fn stop(self) -> String {
        let Self { mut cause, keep_running, .. } = self;
        drop(keep_running);
        wait_for_cause(&mut cause).await
    }
}

async fn wait_for_cause(cause: &mut watch::Receiver<Option<String>>) -> String {
    let cause = cause.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
    cause.unwrap_or_else(|| "the server is shutting down".to_owned())
}

async fn attend(
    mut launcher: Child,
    mut output: ChildStderr,
    mut stop: watch::Receiver<()>,
) -> String {
    let mut tail = Vec::new();
    let status = {
        let mut reading = std::pin::pin!(keep_tail(&mut output, &mut tail));
        let mut ending = std::pin::pin!(async {
            tokio::select! {
                status = launcher.wait() => status,
                _ = stop.changed() => terminate(&mut launcher).await,
            }
        });
        tokio::select! {
            () = &mut reading => ending.await,
            status = &mut ending => {
                // If the launcher alone was killed, the keeper holds the pipe until its sweep is done.
                let killed = status.as_ref().is_ok_and(|status| status.signal() == Some(libc::SIGKILL));
                let _ = timeout(DRAIN + if killed { linux::SWEEP_GRACE } else { Duration::ZERO }, reading).await;
                status
            }
        }
    };
    let ending = match status.map(|status| (status.code(), status.signal())) {
        Ok((_, Some(signal))) => format!("the worker was killed by {}", linux::signal_name(signal)),
        Ok((code, None)) => format!("the worker exited with status {}", code.unwrap_or_default()),
        Err(error) => format!("the worker was lost ({error})"),
    };
    match strip_ansi_escapes::strip_str(String::from_utf8_lossy(&tail)).trim() {
        "" => ending,
        words => format!("{ending}: {words}"),
    }
}

async fn keep_tail(output: &mut ChildStderr, tail: &mut Vec<u8>) {
    let mut chunk = vec![0; 4 * TAIL_BYTES];
    while let Ok(length @ 1..) = output.read(&mut chunk).await {
        tail.extend_from_slice(&chunk[..length]);
        tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
    }
}

async fn terminate(launcher: &mut Child) -> std::io::Result<ExitStatus> {
    if let Some(pid) = launcher.id().map(|pid| Pid::from_raw(pid.cast_signed())) {
        let _ = kill(pid, Signal::SIGTERM);
        let _ = kill(pid, Signal::SIGCONT);
        if timeout(LAUNCHER_GRACE, launcher.wait()).await.is_err() {
            linux::signal_descendants(pid, Signal::SIGKILL);
            launcher.start_kill()?;
        }
    }
    launcher.wait().await
}
