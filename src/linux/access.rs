//! Landlock: which files, sockets and processes a worker and its commands can reach.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Result, ensure};
use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetStatus, Scope,
};
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::stat::fstat;

use super::plan::Grants;
use super::terminal::Terminals;

/// The newest ABI whose rights the policy accounts for. A newer kernel enforces these just the
/// same.
const NEWEST_ABI: u8 = 9;
const DEVICES: [&str; 7] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx"];
const TERMINALS: &str = "/dev/pts";

/// Zero when the kernel has no Landlock.
pub fn landlock_abi() -> u8 {
    const ASK_VERSION: u32 = 1;
    // SAFETY: With this flag the kernel reads no memory.
    let version =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, ASK_VERSION) };
    u8::try_from(version).unwrap_or(0).min(NEWEST_ABI)
}

/// Confines this process, and all that it will start, to `grants`, the harmless devices and
/// `terminals`.
pub fn restrict(abi: u8, grants: &Grants, terminals: &Terminals) -> Result<()> {
    let abi = ABI::from(i32::from(abi));
    let (all, read) = (AccessFs::from_all(abi), AccessFs::from_read(abi));
    let mut ruleset = Ruleset::default().handle_access(all)?;
    if !Scope::from_all(abi).is_empty() {
        ruleset = ruleset.scope(Scope::from_all(abi))?;
    }
    let mut rules = ruleset.create()?;
    allow(&mut rules, &grants.list, AccessFs::ReadDir.into())?;
    allow(&mut rules, &grants.read, read)?;
    allow(&mut rules, &grants.write, all & !(AccessFs::MakeBlock | AccessFs::MakeChar))?;
    let device = AccessFs::ReadDir | AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::IoctlDev;
    allow(&mut rules, DEVICES, all & device)?;
    match terminals {
        Terminals::OnDemand => allow(&mut rules, [TERMINALS], all & device)?,
        Terminals::Reserved(reserved) => {
            for terminal in reserved {
                allow_open(&mut rules, &terminal.slave, all & device)?;
            }
        }
    }
    enforce(rules)
}

/// Does `work` on an OS thread that can reach only `grants`, if the kernel has Landlock. Blocks.
pub fn do_confined<T: Send>(grants: &Grants, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    // The first ABI forbids every rename between folders.
    let abi = Some(landlock_abi()).filter(|abi| *abi > 1);
    let confined = || {
        if let Some(abi) = abi {
            restrict(abi, grants, &Terminals::Reserved(Vec::new()))?;
        }
        work()
    };
    let outcome = std::thread::scope(|scope| scope.spawn(confined).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Opens a path that was canonical when it was granted. A symlink in it now could be a command's,
/// so that fails.
pub fn open_exactly(path: &Path) -> nix::Result<OwnedFd> {
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    openat2(AT_FDCWD, path, how)
}

fn allow(
    rules: &mut RulesetCreated,
    paths: impl IntoIterator<Item = impl AsRef<Path>>,
    rights: BitFlags<AccessFs>,
) -> Result<()> {
    let mut handles = paths.into_iter().filter_map(|path| open_exactly(path.as_ref()).ok());
    handles.try_for_each(|handle| allow_open(rules, &handle, rights))
}

fn allow_open(
    rules: &mut RulesetCreated,
    handle: &OwnedFd,
    mut rights: BitFlags<AccessFs>,
) -> Result<()> {
    if fstat(handle)?.st_mode & libc::S_IFMT != libc::S_IFDIR {
        rights &= AccessFs::from_file(ABI::from(i32::from(NEWEST_ABI)));
    }
    if !rights.is_empty() {
        rules.add_rule(PathBeneath::new(handle.as_fd(), rights))?;
    }
    Ok(())
}

fn enforce(rules: RulesetCreated) -> Result<()> {
    ensure!(
        rules.restrict_self()?.ruleset == RulesetStatus::FullyEnforced,
        "the kernel enforced only part of it"
    );
    Ok(())
}
