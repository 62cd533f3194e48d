//! One command's way out: what it may reach, and what a person has said about the rest.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::{SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::destination::Destination;
use super::own_sockets::OwnSockets;
use super::registries::{Registries, Surveys};
use crate::linux::sockets::listeners;
use crate::tasks::lock;

/// A command that tries host after host must not bury a person in questions.
const MOST_UNSETTLED: usize = 32;
const MOST_NOTES: usize = 8;

/// Speaks for the project's owner. Its methods may block briefly.
pub trait Grantor: Send + Sync {
    fn is_granted(&self, destination: &Destination) -> bool;

    /// The owner's variables for toolchains and proxies.
    fn variables(&self) -> BTreeMap<String, String>;
}

/// Where questions for a person, and notes for the model, are left.
pub trait Desk: Send + Sync {
    /// The answer comes through [`Egress::settle`].
    fn ask(&self, destination: Destination);
    fn note(&self, line: String);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Open,
    /// A loopback port on which nobody listens, so there is nothing to ask about.
    Vacant,
    /// A port of this server's, which no answer opens.
    Ours,
    NeedsPerson,
}

pub struct Egress {
    pub(super) root: Arc<Path>,
    /// The folders in which its programs can write.
    pub(super) writable: Vec<PathBuf>,
    pub(super) grantor: Arc<dyn Grantor>,
    /// Without one, what needs a person is refused.
    pub(super) desk: Option<Box<dyn Desk>>,
    pub(super) own_sockets: Arc<OwnSockets>,
    pub(super) surveys: Arc<Surveys>,
    pub(super) our_ports: Vec<u16>,
    pub(super) state: EgressState,
}

#[derive(Default)]
pub(super) struct EgressState {
    /// `None` while a person is being asked.
    answers: watch::Sender<HashMap<Destination, Option<bool>>>,
    notes: Mutex<HashSet<String>>,
    pub ended: CancellationToken,
}

impl Egress {
    /// Blocks.
    pub fn standing(&self, destination: &Destination) -> Standing {
        let addresses = destination.fixed_addresses().unwrap_or_default();
        if addresses.iter().any(|address| self.is_ours(*address)) {
            return Standing::Ours;
        }
        let mut is_vacant = false;
        if destination.is_loopback() {
            let servers = addresses.iter().flat_map(|address| listeners(*address, false));
            let servers: Vec<_> = servers.collect();
            is_vacant = servers.is_empty();
            if !is_vacant && self.own_sockets.are_all_of(&servers, &self.root) {
                return Standing::Open;
            }
        }
        let merged = destination.merged();
        if self.answer(&merged) == Some(true) || self.grantor.is_granted(&merged) {
            Standing::Open
        } else if is_vacant {
            Standing::Vacant
        } else if self.is_registry(&merged) {
            Standing::Open
        } else {
            Standing::NeedsPerson
        }
    }

    /// Holds for as long as the command runs.
    pub fn settle(&self, destination: &Destination, is_allowed: bool) {
        self.state.answers.send_modify(|answers| {
            answers.insert(destination.merged(), Some(is_allowed));
        });
    }

    /// Has a person asked, unless that has been done. `None` until there is an answer.
    pub(super) fn ask(&self, destination: &Destination) -> Option<bool> {
        let Some(desk) = &self.desk else { return Some(false) };
        let merged = destination.merged();
        let mut answer = None;
        self.state.answers.send_if_modified(|answers| {
            let unsettled = answers.values().filter(|answer| **answer != Some(true)).count();
            if let Some(known) = answers.get(&merged) {
                answer = *known;
            } else if unsettled >= MOST_UNSETTLED {
                self.note("Further hosts were refused unasked: it tried too many.".to_owned());
                answer = Some(false);
            } else {
                answers.insert(merged, None);
                desk.ask(destination.clone());
            }
            false
        });
        answer
    }

    pub(super) async fn await_person(&self, destination: &Destination) -> bool {
        let mut changes = self.state.answers.subscribe();
        loop {
            if let Some(answer) = self.ask(destination) {
                return answer;
            }
            // The sender is ours, so the channel cannot close.
            let _ = changes.changed().await;
        }
    }

    /// Each line is told once.
    pub(super) fn note(&self, line: String) {
        let mut notes = lock(&self.state.notes);
        if let Some(desk) = &self.desk
            && notes.len() < MOST_NOTES
            && notes.insert(line.clone())
        {
            desk.note(line);
        }
    }

    /// An address is this machine's if a socket can have it.
    pub(super) fn is_ours(&self, address: SocketAddr) -> bool {
        self.our_ports.contains(&address.port()) && UdpSocket::bind((address.ip(), 0)).is_ok()
    }

    /// Blocks.
    pub(super) fn is_registry(&self, destination: &Destination) -> bool {
        self.registries().hosts.contains(destination)
    }

    /// Blocks.
    pub(super) fn registries(&self) -> Arc<Registries> {
        self.surveys.result(self.grantor.variables(), &self.writable)
    }

    fn answer(&self, destination: &Destination) -> Option<bool> {
        self.state.answers.borrow().get(destination).copied().flatten()
    }
}

impl std::fmt::Debug for Egress {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "an egress of {}", self.root.display())
    }
}

impl Standing {
    /// Why the destination was not reached.
    pub fn refusal(self, destination: &Destination) -> String {
        match self {
            Self::Ours => {
                format!("{destination} is a port of notioncode itself, which is always refused.")
            }
            Self::Vacant => format!("Nothing listens on {destination}."),
            Self::Open | Self::NeedsPerson => format!(
                "{destination} is not an allowed host. The user can allow it with `notioncode \
                 allow host {destination}`."
            ),
        }
    }
}
