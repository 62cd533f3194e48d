//! The launcher: stays outside the sandbox, starts the worker inside it, and leaves no process behind.
//!
//! It is two nested subreapers, the launcher and the keeper, so that either sweeps when the other is killed.

use std::convert::Infallible;
use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{ForkResult, Pid, dup, dup2_stdin, dup2_stdout, fork, geteuid, setsid};

use super::plan::{Plan, Seed};
use super::{
    KEPT_PATHS_VARIABLE, Level, OWN_BINARY, Reaper, SUPERVISOR_VARIABLE, access, close_inherited,
    filter, mounts, own_command, start_session,
};

pub const LAUNCH_MODE: &str = "__launch";
/// The time between TERM and KILL when a worker's tree is swept.
pub const SWEEP_GRACE: Duration = Duration::from_millis(500);
const CHANNEL_DESCRIPTOR: i32 = 3;

/// The plan travels on standard input and the channel on standard output, so the daemon needs no code after its fork.
pub fn launcher_command(plan: &Plan, channel: OwnedFd) -> Result<Command> {
    let mut input = File::from(memfd_create(c"plan", MFdFlags::MFD_CLOEXEC)?);
    input.write_all(&serde_json::to_vec(plan).context("cannot describe the sandbox")?)?;
    input.rewind()?;
    let mut command = own_command(LAUNCH_MODE);
    command.stdin(input).stdout(channel).stderr(Stdio::piped());
    Ok(command)
}

pub fn launch() -> Result<()> {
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
    become_worker(plan, keeper).map(|never| match never {})
}

/// Returns only in the child, with its parent's id. The parent sweeps after the child, then ends as the child did.
fn fork_under_reaper(name: &CStr, parent: Pid, grace: Duration) -> Result<Pid> {
    let reaper = Reaper::new(name, grace)?;
    // Out of reach of the terminal and of a signal to the daemon's group.
    setsid()?;
    die_with(parent, Signal::SIGTERM)?;
    let this = Pid::this();
    // SAFETY: This process has one OS thread.
    let ForkResult::Parent { child } = unsafe { fork() }.context("cannot start a worker")? else {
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
    ensure!(Pid::parent() == parent, "the server ended before its worker started");
    Ok(())
}

fn become_worker(plan: Plan, keeper: Pid) -> Result<Infallible> {
    start_session()?;
    // `dup` takes the lowest free number, and leaves it open across exec.
    let channel = dup(io::stdout())?;
    ensure!(channel.as_raw_fd() == CHANNEL_DESCRIPTOR, "descriptor {CHANNEL_DESCRIPTOR} is taken");
    dup2_stdout(io::stderr())?;
    dup2_stdin(File::open("/dev/null")?)?;
    let binary = dup(File::open(OWN_BINARY)?)?;

    let mut command = Command::new(&plan.program);
    command.args(&plan.arguments).current_dir(&plan.directory).env_clear().envs(&plan.variables);
    command.env(SUPERVISOR_VARIABLE, format!("/proc/{}/fd/{}", Pid::this(), binary.as_raw_fd()));
    if let Level::On { abi, namespaces, network } = plan.level {
        let mut grants = plan.grants.clone();
        if namespaces {
            grants.write.extend(
                mounts::isolate(&plan, network).context("cannot set up the sandbox's mounts")?,
            );
        } else {
            command.env(
                KEPT_PATHS_VARIABLE,
                serde_json::to_string(&access::all_but_terminals(&grants))?,
            );
        }
        access::restrict(abi, &grants, &binary).context("cannot apply Landlock")?;
        drop_capabilities(plan.foreign_owner && geteuid().is_root())
            .context("cannot drop capabilities")?;
        filter::install(abi, namespaces, network).context("cannot apply seccomp")?;
    }
    for seed in &plan.seeds {
        // Only a command that wrecked its own home makes this fail, and the file tools should still work then.
        if let Err(error) = plant(seed) {
            eprintln!("cannot write {}: {error}", seed.path.display());
        }
    }
    die_with(keeper, Signal::SIGKILL)?;
    Err(command.exec()).with_context(|| format!("cannot run {}", plan.program.display()))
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
