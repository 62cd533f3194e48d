//! One run of a tunnel program, which cannot outlive the daemon.

use std::collections::VecDeque;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe::Receiver;
use tokio::process::{Child, Command};
use tokio::time::timeout;
use url::Url;

use super::program::{Announcement, TunnelProgram};
use super::request::TunnelRequest;
use crate::tools::clip;

/// It leads the program's process group, and ends that group when its input closes, as it does
/// however the daemon ends. A parent-death signal would miss the real program behind a wrapper,
/// such as npm's or snap's.
const WATCHDOG: &str = "trap '' TERM; read -r _; kill -TERM 0; sleep 2; kill -KILL 0";
const STOP_GRACE: Duration = Duration::from_secs(1);
/// A child that is left over can hold the output open for good.
const LAST_WORDS: Duration = Duration::from_millis(100);
const LINE_BYTES: u64 = 16 << 10;
const REMARKS: usize = 8;
const REMARK_BYTES: usize = 400;

pub struct RunningTunnel {
    program: TunnelProgram,
    child: Child,
    watchdog: Child,
    group: Pid,
    /// Both of its streams.
    output: BufReader<Receiver>,
    /// What has been read of the next line.
    line: Vec<u8>,
    /// Its latest, which may explain a failure.
    remarks: VecDeque<String>,
}

impl RunningTunnel {
    pub fn start(
        program: TunnelProgram,
        path: &Path,
        request: &TunnelRequest,
        target: &str,
    ) -> Result<Self> {
        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", WATCHDOG]).env_clear().env("PATH", "/usr/bin:/bin").process_group(0);
        watchdog.current_dir("/").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let watchdog = watchdog.spawn().context("cannot start /bin/sh")?;
        let group = Pid::from_raw(watchdog.id().context("the watchdog has ended")?.try_into()?);

        let (reader, writer) = std::io::pipe()?;
        let mut command = Command::new(path);
        command.args(program.arguments(target)).env_clear().envs(request.variables());
        command.current_dir("/").process_group(group.as_raw());
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        let child = command.spawn().with_context(|| format!("cannot start {}", path.display()))?;
        Ok(Self {
            program,
            child,
            watchdog,
            group,
            output: BufReader::new(Receiver::from_owned_fd(reader.into())?),
            line: Vec::new(),
            remarks: VecDeque::new(),
        })
    }

    /// Waits until it says that it serves an address.
    pub async fn address(&mut self, patience: Duration) -> Result<Url> {
        let mut reserved = None;
        let announced = async {
            loop {
                match (self.next().await?, &reserved) {
                    (Announcement::Serving(url), _) => return Ok(url),
                    (Announcement::Reserved(url), _) => reserved = Some(url),
                    (Announcement::Connected, Some(url)) => return Ok(url.clone()),
                    (Announcement::NeedsConsent(page), _) => {
                        bail!("Funnel is off for this machine; turn it on at {page}")
                    }
                    _ => {}
                }
            }
        };
        match timeout(patience, announced).await {
            Ok(outcome) => outcome,
            Err(_) => Err(self.failure(&format!("gave no address in {} s", patience.as_secs()))),
        }
    }

    /// Reads its output, so that it never blocks, until it ends. Returns why it did.
    pub async fn ending(&mut self) -> anyhow::Error {
        loop {
            if let Err(ending) = self.next().await {
                return ending;
            }
        }
    }

    pub async fn stop(mut self) {
        // The watchdog has not been reaped, so the group's number is still ours.
        let _ = killpg(self.group, Signal::SIGTERM);
        let _ = timeout(STOP_GRACE, self.child.wait()).await;
        let _ = killpg(self.group, Signal::SIGKILL);
        let _ = self.watchdog.wait().await;
    }

    /// Fails once the program has ended. It may be dropped at any point.
    async fn next(&mut self) -> Result<Announcement> {
        let status = tokio::select! {
            biased;
            Some(line) = read_line(&mut self.output, &mut self.line) => return Ok(self.note(&line)),
            status = self.child.wait() => status?,
        };
        let last_words = async {
            while let Some(line) = read_line(&mut self.output, &mut self.line).await {
                self.note(&line);
            }
        };
        let _ = timeout(LAST_WORDS, last_words).await;
        Err(self.failure(&format!("ended ({status})")))
    }

    fn note(&mut self, line: &str) -> Announcement {
        let announcement = self.program.read(line);
        match &announcement {
            Announcement::Remark(remark) => {
                let remark = clip(remark, REMARK_BYTES);
                if !self.remarks.iter().any(|earlier| earlier.contains(&remark)) {
                    self.remarks.push_back(remark);
                }
                if self.remarks.len() > REMARKS {
                    self.remarks.pop_front();
                }
            }
            Announcement::Serving(_) | Announcement::Connected => self.remarks.clear(),
            _ => {}
        }
        announcement
    }

    fn failure(&mut self, what: &str) -> anyhow::Error {
        match self.remarks.make_contiguous().join(" ") {
            said if said.is_empty() => anyhow!("it {what}"),
            said => anyhow!("it {what}, and said: {said}"),
        }
    }
}

/// `None` at the end of the output. A very long line comes in pieces.
async fn read_line(output: &mut BufReader<Receiver>, line: &mut Vec<u8>) -> Option<String> {
    output.take(LINE_BYTES - line.len() as u64).read_until(b'\n', line).await.ok()?;
    let bytes = Some(std::mem::take(line)).filter(|bytes| !bytes.is_empty())?;
    Some(String::from_utf8_lossy(&strip_ansi_escapes::strip(bytes)).into_owned())
}
