//! The end of a command's gate that talks to people: it hears of holds, and passes on the answers.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};

use anyhow::Result;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::hold::{Hold, News, Ruling};
use super::overseer::{FileOverseer, OverseerState};
use crate::history::{CommandRecord, JobRef, Workspace};
use crate::network::Egress;
use crate::process::{Command, Overseer};
use crate::protected::IsGranted;
use crate::sandbox::{Confinement, Home, ModeGuard};
use crate::search::SearchIndex;
use crate::thread::sponsor::Sponsor;

/// What the gate must know of a command.
pub struct GateTerms<'a> {
    pub workspace: &'a Workspace,
    pub index: Arc<SearchIndex>,
    pub confinement: &'a Confinement,
    pub home: &'a Home,
    pub sponsor: Arc<Sponsor>,
    pub has_gate: bool,
    pub modes: ModeGuard,
    pub is_granted: IsGranted,
    pub job: JobRef,
}

#[derive(Debug)]
pub struct Warden {
    news: UnboundedReceiver<News>,
    rulings: Sender<Ruling>,
    egress: Arc<Egress>,
    /// Oldest first. The first is the one that is being asked about.
    waiting: VecDeque<Hold>,
    notes: Vec<String>,
}

impl Warden {
    pub fn new(terms: GateTerms) -> Result<(Self, Box<dyn Overseer>)> {
        let GateTerms {
            workspace,
            index,
            confinement,
            home,
            sponsor,
            has_gate,
            modes,
            is_granted,
            job,
        } = terms;
        let outer = confinement.outer_git_directory();
        let bases = outer.into_iter().chain([&*confinement.root]).map(PathBuf::from).collect();
        let (tell, news) = unbounded_channel();
        let (rulings, heard) = channel();
        let screen = sponsor.screen(confinement, home, has_gate, Some(Box::new(tell.clone())))?;
        let egress = screen.egress.clone();
        let overseer = FileOverseer {
            screen,
            index,
            record: CommandRecord::new(workspace, job, bases),
            watch: confinement.watch().with_grants(is_granted),
            modes,
            news: tell,
            rulings: heard,
            runtime: tokio::runtime::Handle::current(),
            state: OverseerState::default(),
        };
        let warden = Self { news, rulings, egress, waiting: VecDeque::new(), notes: Vec::new() };
        Ok((warden, Box::new(overseer)))
    }

    /// Waits for a hold that has no answer yet. Cancel-safe.
    pub async fn held(&mut self) -> Hold {
        loop {
            self.catch_up();
            if let Some(hold) = self.waiting.front() {
                return hold.clone();
            }
            self.hear().await;
        }
    }

    /// Waits until `hold` needs no answer any more, as when its caller is killed. Cancel-safe.
    pub async fn withdrawn(&mut self, hold: &Hold) {
        while self.waiting.iter().any(|other| other.matter() == hold.matter()) {
            self.hear().await;
        }
    }

    pub fn rule(&mut self, hold: &Hold, is_allowed: bool, command: &Command) {
        let matter = hold.matter();
        if let Hold::Network(destination) = hold {
            self.waiting.retain(|other| other.matter() != matter);
            self.egress.settle(destination, is_allowed);
            if is_allowed {
                self.notes.push(format!(
                    "{destination} waited for the user's yes. If the program gave up meanwhile, \
                     run it again."
                ));
            }
            return command.wake_gate();
        }
        // A no about a file also answers those of its kind that wait behind it.
        self.waiting.retain(|other| {
            other.matter() != matter && (is_allowed || other.permission() != hold.permission())
        });
        // An overseer that has finished has nothing left to hold.
        let _ = self.rulings.send(Ruling { matter, is_allowed });
        command.wake_gate();
    }

    /// The lines for the model that have come so far.
    pub fn take_notes(&mut self) -> Vec<String> {
        self.catch_up();
        let hosts = self.waiting.iter().filter_map(|hold| match hold {
            Hold::Network(destination) => Some(destination.to_string()),
            _ => None,
        });
        let hosts: Vec<_> = hosts.collect();
        if let Some(first) = hosts.first() {
            self.notes.push(format!(
                "Nothing was sent to {}: no person had answered yet, and a client may give up \
                 while it waits. If you need a host, ask the user for `notioncode allow host \
                 {first}` or the like, then try again.",
                hosts.join(", ")
            ));
        }
        std::mem::take(&mut self.notes)
    }

    async fn hear(&mut self) {
        match self.news.recv().await {
            Some(news) => self.take_in(news),
            None => std::future::pending().await,
        }
    }

    fn catch_up(&mut self) {
        while let Ok(news) = self.news.try_recv() {
            self.take_in(news);
        }
    }

    fn take_in(&mut self, news: News) {
        match news {
            News::Held(hold) => self.waiting.push_back(hold),
            // A client that gives up often tries again, so a question about a host stands.
            News::NothingHeld => self.waiting.retain(|hold| matches!(hold, Hold::Network(_))),
            News::Note(note) => self.notes.push(note),
        }
    }
}
