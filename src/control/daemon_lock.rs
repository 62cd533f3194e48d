//! The lock that allows one daemon for each state directory.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::Client;
use crate::store::{private_dir, private_file};

pub const ADDRESS_FILE: &str = "daemon.json";

const LOCK_FILE: &str = "daemon.lock";

/// How long another daemon may take to become ready or to finish leaving.
const HANDOVER: Duration = Duration::from_secs(25);

/// The kernel drops the lock when the daemon ends, however it ends.
pub async fn take_place(state: &Path) -> Result<File> {
    private_dir(state)?;
    let place = private_file(&state.join(LOCK_FILE))?;
    let started = Instant::now();
    while place.try_lock().is_err() {
        let running = Client::daemon(state)?;
        if running.is_some() || started.elapsed() > HANDOVER {
            let pid =
                running.map(|client| format!(" (pid {})", client.address.pid)).unwrap_or_default();
            bail!(
                "a daemon{pid} is already running for the state directory {}; see `notioncode \
                 status`, run `notioncode stop`, or set another OPENCODE_MCP_STATE_DIR and \
                 OPENCODE_MCP_PORT",
                state.display()
            );
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(place)
}

/// Whether a daemon exists, even one that is not ready yet or is going away.
pub fn daemon_holds_place(state_dir: &Path) -> bool {
    std::fs::File::open(state_dir.join(LOCK_FILE))
        .is_ok_and(|place| place.try_lock_shared().is_err())
}
