//! Real programs behind the gate, under each way.

mod calls;
mod holding;
mod unseen;

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::mpsc;
use std::time::Duration;

use tempfile::TempDir;

use super::testing::{ask, finish, shell, start};
use super::{Gate, Judge, Verdict, Way};
use crate::linux::FileCall;

const WAYS: [Way; 2] = [Way::Listener, Way::Tracer];

/// Tells of each call in its folder, and judges it by the word in its last name.
struct Teller {
    folder: PathBuf,
    told: mpsc::Sender<String>,
    released: HashSet<String>,
    ticks: bool,
}

impl Teller {
    fn describe(&self, call: &FileCall) -> Option<String> {
        let short = |path: &Path| Some(path.strip_prefix(&self.folder).ok()?.display().to_string());
        Some(match call {
            FileCall::Write { path } => format!("write {}", short(path)?),
            FileCall::MakeFolder { path } => format!("folder {}", short(path)?),
            FileCall::MakeNode { path } => format!("node {}", short(path)?),
            FileCall::Symlink { path, target } => format!("symlink {} {target:?}", short(path)?),
            FileCall::Link { from: None, to } => format!("link - {}", short(to)?),
            FileCall::Link { from: Some(from), to } => {
                format!("link {} {}", short(from)?, short(to)?)
            }
            FileCall::Remove { path } => format!("remove {}", short(path)?),
            FileCall::Rename { from, to, exchange } => {
                let verb = if *exchange { "exchange" } else { "rename" };
                format!("{verb} {} {}", short(from)?, short(to)?)
            }
            FileCall::Chmod { path, mode, .. } => format!("chmod {} {mode:o}", short(path)?),
        })
    }
}

impl Judge for Teller {
    fn judge(&mut self, call: &FileCall) -> Verdict {
        let Some(line) = self.describe(call) else { return Verdict::Allow };
        let _ = self.told.send(line.clone());
        assert!(!line.contains("panic"), "the judge was told to fail");
        if line.contains("refused") {
            Verdict::Refuse(libc::EROFS)
        } else if line.contains("held") && !self.released.contains(&line) {
            Verdict::Hold
        } else {
            Verdict::Allow
        }
    }

    fn tick(&mut self) -> Option<Duration> {
        let _ = self.ticks.then(|| self.told.send("tick".into()));
        self.ticks.then_some(Duration::from_millis(1))
    }

    fn holding(&mut self, count: usize) {
        let _ = self.told.send(format!("holding {count}"));
    }

    fn ended(&mut self) {
        let _ = self.told.send("ended".into());
    }
}

struct Run {
    folder: TempDir,
    gate: Gate<Teller>,
    child: Child,
    told: mpsc::Receiver<String>,
}

impl Run {
    fn start(way: Way, script: &str) -> Self {
        Self::start_with(way, "", script, |_| {})
    }

    /// `setup` runs first, outside the gate.
    fn start_with(way: Way, setup: &str, script: &str, adjust: fn(&mut Command)) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().canonicalize().unwrap();
        assert_eq!(finish(shell(&path, setup).spawn().unwrap()), "status 0\n");
        let mut command = shell(&path, script);
        adjust(&mut command);
        let (sender, told) = mpsc::channel();
        let teller = Teller { folder: path, told: sender, released: HashSet::new(), ticks: false };
        let (gate, child) = start(way, command, teller);
        Self { folder, gate, child, told }
    }

    fn expect(&self, line: &str) {
        while self.told.recv_timeout(Duration::from_secs(60)).expect(line) != line {}
    }

    fn read_line(&mut self) -> String {
        let mut line = String::new();
        let output = self.child.stdout.as_mut().unwrap();
        BufReader::with_capacity(1, output.by_ref()).read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    fn release(&self, line: &'static str) {
        ask(&self.gate, |teller| teller.released.insert(line.into()));
    }

    /// The output, the calls not yet expected, and the folder.
    fn finish(self) -> (String, Vec<String>, TempDir) {
        let output = finish(self.child);
        (output, self.told.iter().take_while(|line| line != "ended").collect(), self.folder)
    }
}

/// A shell line that runs `program` with raw system calls at hand.
fn python(program: &str) -> String {
    format!(
        "python3 - <<'END'
import ctypes, errno, os, signal, struct, sys, threading
libc = ctypes.CDLL(None, use_errno=True)
def call(number, *arguments):
    wide = [ctypes.c_long(it) if isinstance(it, int) else it for it in (number, *arguments)]
    return libc.syscall(*wide) >= 0 or errno.errorcode[ctypes.get_errno()]
{program}
END
"
    )
}

/// Expects the script to succeed in silence, with exactly these calls.
#[track_caller]
fn check(setup: &str, script: &str, calls: &[&str]) {
    for way in WAYS {
        let (output, told, _) = Run::start_with(way, setup, script, |_| {}).finish();
        assert_eq!(output, "status 0\n", "{way}");
        assert_eq!(told, calls, "{way}");
    }
}
