//! The shares and their chats, as the daemon holds them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;

use super::offer::{ShareOffer, ShareStatus, SharedChat};
use crate::engine::Lease;
use crate::refusal::Refusal;
use crate::scope::{Id, Scope};
use crate::tools::clip;
use crate::tunnel::TunnelHold;

const NAME_BYTES: usize = 80;

#[derive(Default)]
pub struct ShareTable {
    /// By root.
    pub shares: BTreeMap<PathBuf, ShareEntry>,
    /// By `thread_id`.
    pub chats: HashMap<Id, ChatEntry>,
    /// The claims that are held, by `env_id`, which is also their owner's id.
    pub leases: HashMap<Id, Lease>,
}

pub struct ShareEntry {
    pub name: String,
    pub env_id: Id,
    pub offer: ShareOffer,
    pub tunnel: Option<Arc<TunnelHold>>,
}

#[derive(Clone)]
pub struct ChatEntry {
    /// The root of its share.
    pub project: PathBuf,
    pub turn_id: Id,
    pub shown: SharedChat,
    /// The time of use that the database has.
    pub stored_use: Timestamp,
}

impl ChatEntry {
    pub fn new(project: PathBuf, turn_id: Id, shown: SharedChat) -> Self {
        Self { project, turn_id, stored_use: shown.used_at, shown }
    }

    pub fn scope(&self) -> Scope {
        Scope {
            env_id: self.shown.env_id.clone(),
            thread_id: self.shown.thread_id.clone(),
            turn_id: self.turn_id.clone(),
        }
    }
}

impl ShareTable {
    /// Only a name is looked up, never a path. Without one, it is the only project that is shared.
    pub fn find(&self, name: Option<&str>) -> Result<&ShareEntry, Refusal> {
        let name = name.map(str::trim).filter(|name| !name.is_empty());
        let found = match name {
            Some(name) => self.shares.values().find(|share| is_same_name(&share.name, name)),
            None => self.shares.values().next().filter(|_| self.shares.len() == 1),
        };
        found.ok_or_else(|| {
            let names: Vec<_> = self.shares.values().map(|it| format!("{:?}", it.name)).collect();
            let names = names.join(", ");
            Refusal::Unknown(match name {
                _ if names.is_empty() => "No project is shared. If the user gave you ids, pass \
                                          those. If not, ask them to run `notioncode share` in \
                                          the project's folder."
                    .to_owned(),
                Some(name) => format!(
                    "No shared project is called {:?}. These are shared: {names}.",
                    clip(name, NAME_BYTES)
                ),
                None => format!("Call again with one of these as `project`: {names}."),
            })
        })
    }

    pub fn free_name(&self, root: &Path) -> String {
        let taken: Vec<_> = self.shares.values().map(|share| share.name.as_str()).collect();
        free_name(root, &taken)
    }

    pub fn status(&self, share: &ShareEntry) -> ShareStatus {
        let root = share.offer.root.clone();
        let chats = self.chats.values().filter(|chat| chat.project == root);
        let mut chats: Vec<_> = chats.map(|chat| chat.shown.clone()).collect();
        chats.sort_by_key(|chat| Reverse(chat.used_at));
        let ShareEntry { name, env_id, offer, .. } = share;
        ShareStatus { name: name.clone(), root, env_id: env_id.clone(), keep: offer.keep, chats }
    }
}

/// The folder's name, with a number if another project has that.
fn free_name(root: &Path, taken: &[&str]) -> String {
    let folder = root.file_name().unwrap_or_default().to_string_lossy();
    let folder = folder.replace(char::is_control, " ");
    let folder = Some(folder.trim()).filter(|folder| !folder.is_empty()).unwrap_or("project");
    let mut name = folder.to_owned();
    let mut number = 1;
    while taken.iter().any(|other| is_same_name(other, &name)) {
        number += 1;
        name = format!("{folder}-{number}");
    }
    name
}

fn is_same_name(one: &str, other: &str) -> bool {
    one.to_lowercase() == other.to_lowercase()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::thread::Terms;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn each_name_opens_its_own_project(
            folders in prop::collection::vec("[aAéÉ \n]{1,2}(-2)?", 1..12),
        ) {
            let mut table = ShareTable::default();
            for (index, folder) in folders.iter().enumerate() {
                let root = PathBuf::from(format!("/{index}/{folder}"));
                let name = table.free_name(&root);
                let terms = Terms::default();
                let offer = ShareOffer { root: root.clone(), keep: false, tunnel: None, terms };
                let env_id = Id::fixed("env");
                table.shares.insert(root, ShareEntry { name, env_id, offer, tunnel: None });
            }
            for (root, share) in &table.shares {
                let found = table.find(Some(&share.name.to_uppercase())).unwrap();
                prop_assert_eq!(&found.offer.root, root);
                prop_assert!(table.find(root.to_str()).is_err());
            }
        }
    }
}
