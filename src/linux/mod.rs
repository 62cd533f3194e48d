//! All that is particular to Linux: Landlock, seccomp, namespaces, subreapers and `/proc`.

mod access;
mod arrivals;
mod bounds;
mod cgroup;
mod changes;
mod copy;
mod covers;
mod descriptors;
mod file_call;
pub mod files;
mod filter;
pub mod gate;
mod launcher;
mod lease;
mod level;
mod listening;
mod meter;
mod mount_tree;
mod mounts;
mod paths;
pub mod plan;
mod range_lock;
pub mod sockets;
mod terminal;
mod this_process;
mod tree;

pub use access::{do_confined, landlock_abi, open_exactly};
pub use arrivals::{Arrival, Arrivals};
pub use bounds::Bounds;
pub use cgroup::{Controller, delegated_controllers};
pub use changes::{ChangeNotice, Changes, FolderWatch};
pub use copy::{copy_content, next_data};
pub use descriptors::{Interest, is_quiet, receive_descriptor, send_descriptor, wait_for};
pub use file_call::FileCall;
pub use launcher::{Confined, LAUNCH_MODE, SWEEP_GRACE, launch, launcher_command};
pub use lease::has_writer;
pub use level::{Level, Network};
pub use meter::Meter;
pub use mounts::{PROBE_MODE, has_namespaces, probe};
pub use paths::{SYSTEM_FOLDERS, widen_pipe};
pub use range_lock::RangeLock;
pub use terminal::{Terminal, take_terminal};
pub use this_process::{forbid_inspection, keep_child_statuses, lower_priority, tune_allocator};
pub use tree::{
    Reaper, command_lines, own_memory, signal_descendants, signal_name, start_session, tree_memory,
};
