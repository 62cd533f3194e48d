//! Gives each runner a cgroup, where the server's own has been delegated to it.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use nix::unistd::{Pid, geteuid};
use serde::{Deserialize, Serialize};

use super::bounds::{Bounds, Resource, figure};
use super::tree::descendants;

const MOUNT: &str = "/sys/fs/cgroup";
/// A runner's cgroup has this name, then the runner's process id.
const PREFIX: &str = "notioncode-";
const CONTROLLERS: [(Resource, &str); 2] =
    [(Resource::Memory, "memory"), (Resource::Processes, "pids")];

/// A cgroup beneath which we may bound one resource.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Controller {
    pub(super) resource: Resource,
    folder: PathBuf,
    is_version_2: bool,
}

/// Blocks the first time, when it may move this process into a cgroup beneath its own.
pub fn delegated_controllers() -> &'static [Controller] {
    static FOUND: OnceLock<Vec<Controller>> = OnceLock::new();
    FOUND.get_or_init(|| {
        let table = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let unified = own_cgroup(&table, "").filter(|folder| take_over(folder).is_ok());
        let find = |(resource, name): (Resource, &str)| {
            if let Some(folder) = unified.clone() {
                fs::write(folder.join("cgroup.subtree_control"), format!("+{name}")).ok()?;
                return Some(Controller { resource, folder, is_version_2: true });
            }
            let folder = own_cgroup(&table, name).filter(|folder| is_given_to_us(folder))?;
            Some(Controller { resource, folder, is_version_2: false })
        };
        CONTROLLERS.into_iter().filter_map(find).collect()
    })
}

impl Controller {
    /// Bounds `runner` and all that it will start. Blocks.
    pub fn enclose(&self, runner: u32, bounds: Bounds) -> io::Result<()> {
        self.remove_abandoned();
        let (file, limit) = match self.resource {
            Resource::Memory if self.is_version_2 => ("memory.max", bounds.memory_bytes()),
            Resource::Memory => ("memory.limit_in_bytes", bounds.memory_bytes()),
            Resource::Processes => ("pids.max", bounds.processes + 1),
        };
        let cgroup = self.cgroup_of(runner);
        fs_err::create_dir(&cgroup)?;
        fs_err::write(cgroup.join(file), limit.to_string())?;
        fs_err::write(cgroup.join("cgroup.procs"), runner.to_string())
    }

    /// For a runner: how often the kernel has enforced the bound on it.
    pub(super) fn enforcements(&self) -> u64 {
        let (file, name) = match self.resource {
            Resource::Memory if self.is_version_2 => ("memory.events", "oom_kill"),
            Resource::Memory => ("memory.oom_control", "oom_kill"),
            Resource::Processes => ("pids.events", "max"),
        };
        let table = fs::read_to_string(self.cgroup_of(std::process::id()).join(file));
        table.ok().and_then(|table| figure(&table, name)).unwrap_or(0)
    }

    fn cgroup_of(&self, runner: u32) -> PathBuf {
        self.folder.join(format!("{PREFIX}{runner}"))
    }

    /// The kernel refuses to remove one that still has a process.
    fn remove_abandoned(&self) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if let Some(runner) = entry.file_name().to_string_lossy().strip_prefix(PREFIX)
                && !Path::new("/proc").join(runner).exists()
            {
                let _ = fs::remove_dir(entry.path());
            }
        }
    }
}

/// From the text of `/proc/self/cgroup`. Version 2's line names no controller.
fn own_cgroup(table: &str, controller: &str) -> Option<PathBuf> {
    table.lines().find_map(|line| {
        let (_, rest) = line.split_once(':')?;
        let path = rest.strip_prefix(controller)?.strip_prefix(":/")?;
        let is_in_view = !path.starts_with("..");
        is_in_view.then(|| Path::new(MOUNT).join(controller).join(path))
    })
}

/// Root owns every cgroup, and has been given none by that.
fn is_given_to_us(folder: &Path) -> bool {
    let user = geteuid();
    !user.is_root() && folder.metadata().is_ok_and(|metadata| metadata.uid() == user.as_raw())
}

/// Version 2 gives controllers only to the children of a cgroup that has no process of its own.
/// Without systemd's mark, a kill for want of memory would make it stop the whole service.
fn take_over(folder: &Path) -> io::Result<()> {
    let has_mark = |name| xattr::get(folder, name).is_ok_and(|value| value.is_some());
    if !["user.delegate", "trusted.delegate"].into_iter().any(has_mark) {
        return Err(io::Error::other("it is not delegated"));
    }
    let members = fs::read_to_string(folder.join("cgroup.procs"))?;
    let family = descendants(Pid::this()).into_iter().chain([Pid::this()]);
    let family: Vec<_> = family.map(|pid| pid.to_string()).collect();
    if !members.lines().all(|member| family.iter().any(|pid| pid == member)) {
        return Err(io::Error::other("it holds other programs"));
    }
    let leaf = folder.join("server");
    fs::create_dir_all(&leaf)?;
    members.lines().try_for_each(|member| fs::write(leaf.join("cgroup.procs"), member))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_names_its_own_hierarchy() {
        let table = "9:name=systemd:/a\n8:pids:/../b\n4:memory:/c:d\n0::/e/f.service\n";
        let found = ["", "memory", "pids", "cpu"].map(|name| own_cgroup(table, name));
        let beneath = |path| Some(Path::new(MOUNT).join(path));
        assert_eq!(found, [beneath("e/f.service"), beneath("memory/c:d"), None, None]);
    }
}
