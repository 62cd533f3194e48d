//! The launcher: stays outside a sandbox, starts its first process, and leaves none behind.
//!
//! It is two nested subreapers, the launcher and the keeper, so that either sweeps when the other
//! is killed.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{ForkResult, Pid, dup, dup2_stdin, dup2_stdout, fork, geteuid, setsid};

use super::level::Level;
use super::plan::{Occupant, Plan, Seed};
use super::terminal::Terminals;
use super::this_process::{close_inherited, own_command};
use super::tree::{Reaper, start_session};
use super::{access, filter, gate, mounts};

pub const LAUNCH_MODE: &str = "__launch";
/// The time between TERM and KILL when a worker's tree is swept.
pub const SWEEP_GRACE: Duration = Duration::from_millis(500);
const CHANNEL_DESCRIPTOR: i32 = 3;

/// What a supervisor has, once it is inside its sandbox.
pub struct Confined {
    pub channel: OwnedFd,
    pub variables: BTreeMap<String, String>,
    pub terminals: Terminals,
    pub screening: gate::Screening,
}

/// The plan travels on standard input and the channel on standard output, so the daemon needs no
/// code after its fork.
pub fn launcher_command(plan: &Plan, channel: OwnedFd) -> Result<Command> {
    let mut input = File::from(memfd_create(c"plan", MFdFlags::MFD_CLOEXEC)?);
    input.write_all(&serde_json::to_vec(plan).context("cannot describe the sandbox")?)?;
    input.rewind()?;
    let mut command = own_command(LAUNCH_MODE);
    command.stdin(input).stdout(channel).stderr(Stdio::piped());
    Ok(command)
}

/// Returns only in a supervisor.
pub fn launch() -> Result<Confined> {
    close_inherited();
    let plan: Plan = serde_json::from_str(&io::read_to_string(io::stdin())?)
        .context("cannot read the launch plan")?;
    // The keeper gets time to finish its own sweep, and so to report how the worker ended.
    let launcher = fork_under_reaper(
        c"nc-launcher",
        Pid::from_raw(plan.daemon.cast_signed()),
        2 * SWEEP_GRACE,
    )?;
    let keeper = fork_under_reaper(c"nc-keeper", launcher, SWEEP_GRACE)?;
    occupy(plan, keeper)
}

/// Returns only in the child, with its parent's id. The parent sweeps after the child, then ends as
/// the child did.
fn fork_under_reaper(name: &CStr, parent: Pid, grace: Duration) -> Result<Pid> {
    let reaper = Reaper::new(name, grace)?;
    // Out of reach of the terminal and of a signal to the daemon's group.
    setsid()?;
    die_with(parent, Signal::SIGTERM)?;
    let this = Pid::this();
    // SAFETY: This process has one OS thread.
    let ForkResult::Parent { child } = unsafe { fork() }.context("cannot fork")? else {
        return Ok(this);
    };
    // Lets go of the channel, so that the daemon sees it close when the worker does.
    dup2_stdout(io::stderr())?;
    let status = reaper.outlive(child);
    if let Some(signal) = status.signal() {
        // No second core dump.
        prctl::set_dumpable(false)?;
        // SAFETY: The default action runs no code of ours.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
        SigSet::empty().thread_set_mask()?;
    }
    std::process::exit(status.code().unwrap_or(1))
}

fn die_with(parent: Pid, signal: Signal) -> Result<()> {
    prctl::set_pdeathsig(signal)?;
    ensure!(Pid::parent() == parent, "the server ended before the sandbox was ready");
    Ok(())
}

fn occupy(plan: Plan, keeper: Pid) -> Result<Confined> {
    start_session()?;
    // `dup` takes the lowest free number, and leaves it open across exec.
    let channel = dup(io::stdout())?;
    ensure!(channel.as_raw_fd() == CHANNEL_DESCRIPTOR, "descriptor {CHANNEL_DESCRIPTOR} is taken");
    dup2_stdout(io::stderr())?;
    dup2_stdin(File::open("/dev/null")?)?;
    let terminals = confine(&plan)?;
    for seed in &plan.seeds {
        // Only a command that wrecked its own home makes this fail, and the file tools should still
        // work then.
        if let Err(error) = plant(seed) {
            eprintln!("cannot write {}: {error}", seed.path.display());
        }
    }
    die_with(keeper, Signal::SIGKILL)?;
    let Occupant::Program { path, arguments, gate } = &plan.occupant else {
        fcntl(&channel, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        return Ok(Confined {
            channel,
            variables: plan.variables,
            screening: plan.screening,
            terminals,
        });
    };
    let channel = UnixStream::from(channel);
    if let Some(way) = gate {
        gate::enter(*way, plan.screening, &channel).context("cannot enter the gate")?;
    }
    let mut command = Command::new(path);
    command.args(arguments).current_dir(&plan.directory).env_clear().envs(&plan.variables);
    Err(command.exec()).with_context(|| format!("cannot run {}", path.display()))
}

fn confine(plan: &Plan) -> Result<Terminals> {
    let Level::On { abi, namespaces, network } = plan.level else { return Ok(Terminals::OnDemand) };
    let mut grants = plan.grants.clone();
    if namespaces {
        let private =
            mounts::isolate(plan, network).context("cannot set up the sandbox's mounts")?;
        grants.write.extend(private);
    }
    let terminals = match plan.occupant {
        _ if namespaces => Terminals::OnDemand,
        Occupant::Supervisor => Terminals::reserve(),
        Occupant::Program { .. } => Terminals::Reserved(Vec::new()),
    };
    access::restrict(abi, &grants, &terminals).context("cannot apply Landlock")?;
    let keeps_file_rights = plan.foreign_owner && geteuid().is_root();
    drop_capabilities(keeps_file_rights).context("cannot drop capabilities")?;
    filter::install(abi, namespaces, network, plan.screening).context("cannot apply seccomp")?;
    Ok(terminals)
}

fn plant(seed: &Seed) -> io::Result<()> {
    let Some(folder) = seed.path.parent().filter(|_| seed.replace || !seed.path.exists()) else {
        return Ok(());
    };
    fs::create_dir_all(folder)?;
    let mut staged = tempfile::NamedTempFile::new_in(folder)?;
    staged.write_all(seed.text.as_bytes())?;
    staged.persist(&seed.path)?;
    Ok(())
}

/// Landlock has set `no_new_privs`, so exec gives none of them back, even to root.
fn drop_capabilities(keep_file_rights: bool) -> nix::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    /// `CAP_CHOWN`, `CAP_DAC_OVERRIDE` and `CAP_FOWNER`.
    const FILE_RIGHTS: u32 = 0b1011;
    let mut header = [VERSION_3, 0];
    // Effective, permitted and inheritable, for the low and then the high 32 capabilities.
    let mut sets = [0_u32; 6];
    // SAFETY: Both arrays have the layout that version 3 asks for.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_capget, header.as_mut_ptr(), sets.as_mut_ptr())
    })?;
    let kept = if keep_file_rights { sets[1] & FILE_RIGHTS } else { 0 };
    let sets = [kept, kept, 0, 0, 0, 0];
    // SAFETY: As above.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), sets.as_ptr()) })
        .map(drop)
}
