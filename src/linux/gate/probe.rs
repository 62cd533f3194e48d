//! Finds out which way of stopping calls works on this machine.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::{OnceLock, mpsc};
use std::{env, fs, io, thread};

use super::handshake::enter;
use super::screening::Screening;
use super::serve::{Gate, Judge, Verdict};
use super::stop::Way;
use crate::linux::file_call::FileCall;
use crate::linux::this_process::own_command;

pub const TRIAL_MODE: &str = "__gate";
/// The folder that a trial asks for. Nobody can make it, should the gate let the call through.
pub(super) const TRIAL_FOLDER: &str = "/proc/gate-trial";

/// The way that works here, or why none does. With `wanted`, no other is tried. Blocks.
pub fn probe(wanted: Option<Way>) -> Result<Way, String> {
    static OUTCOMES: [OnceLock<Result<(), String>>; 2] = [const { OnceLock::new() }; 2];
    choose(wanted, |way| {
        let start = |channel: UnixStream| {
            let mut command = own_command(TRIAL_MODE);
            command.arg(way.to_string()).stdin(OwnedFd::from(channel));
            command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()
        };
        let try_once = || try_way(way, start).map_err(|error| error.to_string());
        OUTCOMES[way as usize].get_or_init(try_once).clone()
    })
}

/// The hidden mode that [`probe`] runs.
pub fn trial() -> anyhow::Result<()> {
    let way = serde_json::from_value(env::args().nth(2).into())?;
    let channel = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    enter(way, Screening::default(), &channel)?;
    Ok(fs::create_dir(TRIAL_FOLDER)?)
}

pub(super) fn choose(
    wanted: Option<Way>,
    check: impl Fn(Way) -> Result<(), String>,
) -> Result<Way, String> {
    let mut reasons = Vec::new();
    for way in wanted.map_or(vec![Way::Listener, Way::Tracer], |way| vec![way]) {
        match check(way) {
            Ok(()) => return Ok(way),
            Err(reason) => reasons.push(format!("the {way} does not work: {reason}")),
        }
    }
    Err(reasons.join("; "))
}

/// `start` gives a child that enters the gate and asks for [`TRIAL_FOLDER`], with stderr piped.
pub(super) fn try_way(
    way: Way,
    start: impl FnOnce(UnixStream) -> io::Result<Child> + Send,
) -> io::Result<()> {
    let (ours, theirs) = UnixStream::pair()?;
    let (witness, seen) = mpsc::channel();
    let (gate, child) = thread::scope(|scope| {
        let gate = scope.spawn(move || Gate::serve(way, &ours, Witness(witness)));
        let child = start(theirs);
        (gate.join(), child)
    });
    // This reads to the end before it waits, so it takes no stop from a tracer. A tracer may take
    // the status, which is not needed.
    let _ = child?.wait_with_output();
    gate.map_err(|_| io::Error::other("its OS thread failed"))??;
    seen.try_recv().map_err(|_| {
        io::Error::other("a command's memory cannot be read; see kernel.yama.ptrace_scope")
    })
}

struct Witness(mpsc::Sender<()>);

impl Judge for Witness {
    fn judge(&mut self, call: &FileCall) -> Verdict {
        if matches!(call, FileCall::MakeFolder { path } if path == Path::new(TRIAL_FOLDER)) {
            let _ = self.0.send(());
        }
        Verdict::Refuse(libc::EPERM)
    }
}
