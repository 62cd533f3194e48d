//! Runs real programs behind the gate, for tests.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{io, thread};

use super::handshake::enter;
use super::screening::Screening;
use super::serve::{Gate, Judge};
use super::stop::Way;

/// A shell that stops at the first error, with stderr joined to stdout and no git settings.
pub fn shell(folder: &Path, script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", r#"exec 2>&1; sh -ec "$0"; echo "status $?""#, script]);
    command.current_dir(folder).stdin(Stdio::piped()).stdout(Stdio::piped());
    command.env("PYTHONDONTWRITEBYTECODE", "1").env("LC_ALL", "C");
    command.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
    command
}

pub fn spawn_entering(way: Way, mut command: Command, channel: UnixStream) -> io::Result<Child> {
    // SAFETY: It takes no lock but the allocator's, which `fork` leaves usable.
    unsafe { command.pre_exec(move || enter(way, Screening::default(), &channel)) };
    command.spawn()
}

pub fn start<J: Judge>(way: Way, command: Command, judge: J) -> (Gate<J>, Child) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let gate = thread::spawn(move || Gate::serve(way, &ours, judge));
    let child = spawn_entering(way, command, theirs).unwrap();
    (gate.join().unwrap().unwrap(), child)
}

/// The rest of the output. A tracer may have taken the status, so [`shell`] prints it.
pub fn finish(mut child: Child) -> String {
    let mut output = String::new();
    drop(child.stdin.take());
    child.stdout.take().unwrap().read_to_string(&mut output).unwrap();
    let _ = child.wait();
    output
}

/// Runs `task` on the judge, and waits for its result.
pub fn ask<J: Judge, T: Send + 'static>(
    gate: &Gate<J>,
    task: impl FnOnce(&mut J) -> T + Send + 'static,
) -> T {
    let (sender, result) = std::sync::mpsc::channel();
    gate.run(move |judge| sender.send(task(judge)).unwrap());
    result.recv().unwrap()
}

pub fn has_user_namespaces() -> bool {
    let trial = Command::new("unshare").args(["-Urm", "true"]).stderr(Stdio::null()).status();
    trial.is_ok_and(|status| status.success())
}
