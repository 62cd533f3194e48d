//! Which project's commands opened each socket that serves.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use crate::linux::sockets::{SocketId, serving_sockets};
use crate::tasks::lock;

/// Closed sockets are forgotten each time this many more have been noted.
const SWEEP_INTERVAL: usize = 4096;

#[derive(Debug, Default)]
pub struct OwnSockets(Mutex<Table>);

#[derive(Debug, Default)]
struct Table {
    roots: HashMap<SocketId, Arc<Path>>,
    kept_at_last_sweep: usize,
}

impl OwnSockets {
    pub fn note(&self, socket: SocketId, root: &Arc<Path>) {
        let mut table = lock(&self.0);
        if table.roots.len() >= table.kept_at_last_sweep + SWEEP_INTERVAL {
            let serving = serving_sockets();
            table.roots.retain(|socket, _| serving.contains(socket));
            table.kept_at_last_sweep = table.roots.len();
        }
        table.roots.insert(socket, root.clone());
    }

    pub fn are_all_of(&self, sockets: &[SocketId], root: &Path) -> bool {
        let table = lock(&self.0);
        sockets.iter().all(|socket| table.roots.get(socket).is_some_and(|its| **its == *root))
    }
}
