//! The state directory, which several servers share: one SQLite database, and who is running.

mod columns;
mod database;
mod files;
mod instance;
mod pool;

pub use columns::read_time;
pub use database::Store;
pub use files::{lock_file, private_dir, private_file, write_private};
pub use instance::{Instance, is_alive, live_instances, reap_instances};
