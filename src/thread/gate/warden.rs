//! The end of a command's gate that talks to people: it hears of holds, and passes on the answers.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::mpsc::{Sender, channel};

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::hold::{Hold, News, Ruling};
use super::overseer::{FileOverseer, OverseerState};
use crate::history::{CommandRecord, JobRef, Workspace};
use crate::process::{Command, Overseer};
use crate::protected::IsGranted;
use crate::sandbox::Confinement;

/// What the gate must know of a command.
pub struct GateTerms<'a> {
    pub workspace: &'a Workspace,
    pub confinement: &'a Confinement,
    pub is_granted: IsGranted,
    pub job: JobRef,
}

#[derive(Debug)]
pub struct Warden {
    news: UnboundedReceiver<News>,
    rulings: Sender<Ruling>,
    /// Oldest first. The first is the one that is being asked about.
    waiting: VecDeque<Hold>,
    notes: Vec<String>,
}

impl Warden {
    pub fn new(terms: GateTerms) -> (Self, Box<dyn Overseer>) {
        let GateTerms { workspace, confinement, is_granted, job } = terms;
        let outer = confinement.outer_git_directory();
        let bases = outer.into_iter().chain([&*confinement.root]).map(PathBuf::from).collect();
        let (tell, news) = unbounded_channel();
        let (rulings, heard) = channel();
        let overseer = FileOverseer {
            record: CommandRecord::new(workspace, job, bases),
            watch: confinement.watch().with_grants(is_granted),
            news: tell,
            rulings: heard,
            runtime: tokio::runtime::Handle::current(),
            state: OverseerState::default(),
        };
        (Self { news, rulings, waiting: VecDeque::new(), notes: Vec::new() }, Box::new(overseer))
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

    /// Waits until no caller is held any more, as when the held one is killed. Cancel-safe.
    pub async fn withdrawn(&mut self) {
        while !self.waiting.is_empty() {
            self.hear().await;
        }
    }

    pub fn rule(&mut self, hold: &Hold, is_allowed: bool, command: &Command) {
        let matter = hold.matter();
        // A no also answers those of its kind that wait behind it.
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
            News::NothingHeld => self.waiting.clear(),
            News::Note(note) => self.notes.push(note),
        }
    }
}
