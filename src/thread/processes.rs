//! The commands that outlive a call: those started as processes, and children that `bash` left.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::job::Job;
use crate::process::{Command, Exit, Output, Streams};
use crate::scope::Id;
use crate::secrets::{Mask, MaskedStream};
use crate::tasks::lock;

const MAX_RUNNING: usize = 16;
const MAX_NOTES: usize = 4;
const MAX_ENDED: usize = 16;
const TITLE_CHARACTERS: usize = 200;
/// How much of its output a person is shown.
const RECENT_BYTES: usize = 16 << 10;
/// The kernel drops the rest of a longer line that is typed into a terminal.
const TERMINAL_LINE_BYTES: usize = 4095;
/// Line feed, carriage return, Ctrl-C, Ctrl-D and Ctrl-U each send or discard the line.
const LINE_ENDS: [u8; 5] = [10, 13, 3, 4, 21];

#[derive(Default)]
pub struct ProcessTable {
    /// Oldest first.
    entries: Vec<Entry>,
    endings: JoinSet<()>,
}

struct Entry {
    process: Arc<Process>,
    /// One that has ended is listed until its last output has been read.
    is_listed: bool,
}

#[derive(Debug)]
pub struct Process {
    pub id: String,
    pub title: String,
    pub streams: Streams,
    pub command: Arc<Command>,
    /// The bytes typed into its terminal since the last line ended.
    typed: Mutex<usize>,
    /// The input that the next would continue. The judge bounds its length.
    pub unfinished_line: tokio::sync::Mutex<String>,
    shown: Mutex<MaskedStream>,
    /// How much of the unread output the last report had no room for.
    pub left_over: AtomicUsize,
    is_input_closed: AtomicBool,
    has_shown_output: AtomicBool,
    is_stopped_by_user: AtomicBool,
    gate: watch::Sender<GateNews>,
}

/// What the gate has to say of a process.
#[derive(Debug, Default)]
struct GateNews {
    /// The job in which a person is being asked about it.
    asking: Option<Arc<Job>>,
    notes: Vec<String>,
    /// Whether something was refused it since the last report.
    was_refused: bool,
    is_finished: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessSummary {
    pub process_id: String,
    pub command: String,
    pub running: bool,
    /// Its status, or the signal's name.
    #[serde(skip)]
    pub exit: Option<String>,
}

impl ProcessTable {
    pub fn require_room(&self) -> Result<()> {
        ensure!(
            self.running().count() < MAX_RUNNING,
            "This thread already has {MAX_RUNNING} processes. End one with opencode_process_stop."
        );
        Ok(())
    }

    pub fn add(
        &mut self,
        command: Arc<Command>,
        title: &str,
        streams: Streams,
    ) -> Result<Arc<Process>> {
        self.require_room()?;
        let id = Id::mint("proc").to_string();
        let title = title.chars().take(TITLE_CHARACTERS).collect();
        let process = Arc::new(Process {
            id,
            title,
            streams,
            command,
            typed: Mutex::new(0),
            unfinished_line: tokio::sync::Mutex::default(),
            shown: Mutex::default(),
            gate: watch::Sender::default(),
            left_over: 0.into(),
            is_input_closed: false.into(),
            has_shown_output: false.into(),
            is_stopped_by_user: false.into(),
        });
        let watched = process.clone();
        self.endings.spawn(async move { watched.command.gone().await });
        self.entries.push(Entry { process: process.clone(), is_listed: true });
        Ok(process)
    }

    pub fn find(&self, id: &str) -> Result<Arc<Process>> {
        let entry = self.entries.iter().find(|entry| entry.process.id == id);
        let advice =
            "This thread has no such process_id. opencode_job_list shows those that it has.";
        Ok(entry.context(advice)?.process.clone())
    }

    /// The end of this process has been reported.
    pub fn unlist(&mut self, id: &str) {
        if let Some(entry) = self.entries.iter_mut().find(|entry| entry.process.id == id) {
            entry.is_listed = false;
        }
    }

    /// Waits for a process to end. Cancel-safe.
    pub async fn step(&mut self) {
        if self.endings.join_next().await.is_none() {
            return std::future::pending().await;
        }
        let ended = self.entries.iter().enumerate();
        let ended: Vec<_> =
            ended.filter(|(_, entry)| !entry.process.command.is_running()).collect();
        let least_wanted = ended.iter().min_by_key(|(_, entry)| entry.is_listed);
        if let Some(&(index, _)) = least_wanted.filter(|_| ended.len() > MAX_ENDED) {
            self.entries.remove(index);
        }
    }

    pub fn running(&self) -> impl Iterator<Item = &Arc<Process>> {
        let all = self.entries.iter().map(|entry| &entry.process);
        all.filter(|process| process.command.is_running())
    }

    pub fn listed(&self) -> impl Iterator<Item = &Arc<Process>> {
        self.entries.iter().filter(|entry| entry.is_listed).map(|entry| &entry.process)
    }
}

impl Process {
    /// The next piece of its output, as it may be shown.
    pub fn mask_output(
        &self,
        mask: &Mask,
        piece: &[u8],
        follows_gap: bool,
        is_last: bool,
    ) -> String {
        let mut stream = lock(&self.shown);
        if follows_gap {
            *stream = MaskedStream::default();
        }
        stream.pass(mask, piece, is_last)
    }

    /// A copy of the state of masking, with which to look ahead.
    pub fn masked_so_far(&self) -> MaskedStream {
        lock(&self.shown).clone()
    }

    /// The end of its output, for a person. The model still gets what it has not read.
    pub fn recent_output(&self, mask: &Mask) -> String {
        let is_last = !self.command.is_running();
        let Output { skipped, bytes, .. } = self.command.recent(2 * RECENT_BYTES);
        // The rest of a value that a gap has cut could not be recognised.
        let line_end = bytes.iter().position(|byte| *byte == b'\n').filter(|_| skipped > 0);
        let whole_lines = &bytes[line_end.map_or(0, |end| end + 1)..];
        let mut text = MaskedStream::default().pass(mask, whole_lines, is_last);
        text.split_off(text.floor_char_boundary(text.len().saturating_sub(RECENT_BYTES)))
    }

    pub fn summary(&self) -> ProcessSummary {
        ProcessSummary {
            process_id: self.id.clone(),
            command: self.title.clone(),
            running: self.command.is_running(),
            exit: self.own_exit().and_then(|exit| exit.summary()),
        }
    }

    /// The exit of a `bash` call was in that call's result, and is not its children's.
    pub fn own_exit(&self) -> Option<Exit> {
        self.command.exit().filter(|_| self.streams != Streams::OutputOnly)
    }

    pub fn note_stop_by_user(&self) {
        self.is_stopped_by_user.store(true, Ordering::Relaxed);
        self.add_notes(["The user stopped this process.".to_owned()]);
    }

    pub fn is_stopped_by_user(&self) -> bool {
        self.is_stopped_by_user.load(Ordering::Relaxed)
    }

    pub fn asking(&self) -> Option<Arc<Job>> {
        self.gate.borrow().asking.clone()
    }

    /// Waits until a person is being asked about it.
    pub async fn held(&self) {
        let _ = self.gate.subscribe().wait_for(|gate| gate.asking.is_some()).await;
    }

    pub fn set_asking(&self, job: Option<Arc<Job>>) {
        self.gate.send_modify(|gate| gate.asking = job);
    }

    /// Only the newest few are kept until they are read.
    fn add_notes(&self, notes: impl IntoIterator<Item = String>) {
        self.gate.send_modify(|gate| {
            gate.notes.extend(notes);
            gate.notes.drain(..gate.notes.len().saturating_sub(MAX_NOTES));
        });
    }

    pub fn add_refusal(&self, note: String) {
        self.add_notes([note]);
        self.gate.send_modify(|gate| gate.was_refused = true);
    }

    /// Whether something was refused it since the last time that this was asked.
    pub fn take_refusal(&self) -> bool {
        let mut was_refused = false;
        self.gate.send_modify(|gate| was_refused = std::mem::take(&mut gate.was_refused));
        was_refused
    }

    /// It is gone, and these are the gate's last notes.
    pub fn finish(&self, notes: Vec<String>) {
        self.add_notes(notes);
        self.gate.send_modify(|gate| gate.is_finished = true);
    }

    /// For one that is gone, this waits for the last of them.
    pub async fn take_notes(&self) -> Vec<String> {
        if !self.command.is_running() {
            let _ = self.gate.subscribe().wait_for(|gate| gate.is_finished).await;
        }
        let mut notes = Vec::new();
        self.gate.send_modify(|gate| notes = std::mem::take(&mut gate.notes));
        notes
    }

    /// Returns how long the unfinished line on its terminal would be after `text`.
    pub fn check_input(&self, text: &str) -> Result<usize> {
        ensure!(
            self.command.is_running(),
            "The process has ended. Call again without input to read its last output."
        );
        ensure!(
            self.streams != Streams::OutputOnly,
            "A background child of bash takes no input. Use opencode_process_start."
        );
        ensure!(
            !self.is_input_closed.load(Ordering::Relaxed),
            "The process's input has been closed. Call again without input to read its output."
        );
        if self.streams != Streams::Terminal {
            return Ok(0);
        }
        let mut typed = *lock(&self.typed);
        for byte in text.bytes() {
            typed = if LINE_ENDS.contains(&byte) { 0 } else { typed + 1 };
            ensure!(
                typed <= TERMINAL_LINE_BYTES,
                "A terminal takes at most {TERMINAL_LINE_BYTES} bytes in one line, so nothing was \
                 sent. Use shorter lines, write the text to a file, or start the process without \
                 tty."
            );
        }
        Ok(typed)
    }

    pub async fn type_in(&self, text: &str) -> Result<()> {
        let typed = self.check_input(text)?;
        *lock(&self.typed) = typed;
        self.command.write(text).await
    }

    /// A terminal stays open, and gets Ctrl-D. After part of a line, the first only sends that
    /// part.
    pub async fn close_input(&self) -> Result<()> {
        if self.streams == Streams::Terminal && self.command.is_running() {
            let is_in_line = *lock(&self.typed) > 0;
            return self.type_in(if is_in_line { "\x04\x04" } else { "\x04" }).await;
        }
        self.is_input_closed.store(true, Ordering::Relaxed);
        self.command.close_input().await;
        Ok(())
    }

    /// Whether it runs without a terminal and has never had any output. Call it before each read.
    pub fn may_hold_output_back(&self) -> bool {
        let has_output = self.command.has_unread();
        let had_output = self.has_shown_output.fetch_or(has_output, Ordering::Relaxed);
        self.streams == Streams::Pipes && self.command.is_running() && !has_output && !had_output
    }
}
