//! Adds to what a watcher sees the projects and chats that hold no place in the engine.

use super::shares::Shares;
use crate::engine::Scene;

impl Shares {
    pub fn scene(&self) -> Scene {
        let mut scene = self.engine.scene();
        for share in self.list() {
            for chat in share.chats {
                let root = chat.worktree.as_ref().map_or(&share.root, |worktree| &worktree.root);
                if let Some(worktree) = &chat.worktree {
                    let name = format!("{} on {}", share.name, worktree.branch);
                    scene.names.insert(root.clone(), name);
                    scene.roots.insert(root.clone());
                }
                scene.chats.insert((root.clone(), chat.thread_id));
            }
            scene.roots.insert(share.root.clone());
            scene.names.insert(share.root, share.name);
        }
        scene
    }
}
