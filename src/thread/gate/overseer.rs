//! Judges each file call of one command: protected paths first, then keeping the old version.

use std::collections::HashSet;
use std::mem::{Discriminant, discriminant};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use tokio::runtime::Handle;
use tokio::sync::mpsc::UnboundedSender;

use super::hold::{Hold, Matter, News, Ruling};
use crate::history::{Changed, CommandRecord};
use crate::linux::FileCall;
use crate::linux::gate::{Verdict, open_for_writing};
use crate::linux::sockets::{Socket, SocketCall};
use crate::network::Screen;
use crate::process::Overseer;
use crate::protected::Watch;
use crate::sandbox::ModeGuard;
use crate::search::SearchIndex;

/// A call that was let go on this long ago has happened.
const SETTLED: Duration = Duration::from_millis(200);
/// How often the changes of a command are settled while it keeps a file open or never pauses.
const SETTLE_INTERVAL: Duration = Duration::from_secs(1);
const REFUSAL: Verdict = Verdict::Refuse(libc::EACCES);

pub struct FileOverseer {
    pub record: CommandRecord,
    pub watch: Watch,
    pub modes: ModeGuard,
    pub index: Arc<SearchIndex>,
    /// Judges its socket calls.
    pub screen: Screen,
    /// Holds at most a hold for each waiting caller, and a few notes.
    pub news: UnboundedSender<News>,
    pub rulings: Receiver<Ruling>,
    pub runtime: Handle,
    pub state: OverseerState,
}

#[derive(Default)]
pub struct OverseerState {
    runner: Option<Pid>,
    asked: HashSet<Matter>,
    rejected: HashSet<Matter>,
    /// After a no, a loop must not ask about each further file. This lasts until calls pause.
    discouraged: HashSet<Discriminant<Matter>>,
    may_lose: bool,
    pace: Pace,
}

struct Pace {
    last_settled: Instant,
    /// The paths of the calls that may not have happened by the next settling.
    recent: HashSet<PathBuf>,
}

impl Default for Pace {
    fn default() -> Self {
        Self { last_settled: Instant::now(), recent: HashSet::new() }
    }
}

impl Overseer for FileOverseer {
    fn begin(&mut self, runner: Pid) {
        self.state.runner = Some(runner);
    }

    fn judge(&mut self, call: &FileCall) -> Verdict {
        let verdict = self.judge_file(call);
        self.index.expect(call);
        verdict
    }

    fn judge_socket(&mut self, socket: &Socket, call: &SocketCall) -> Verdict {
        self.screen.judge(socket, call)
    }

    fn tick(&mut self) -> Option<Duration> {
        self.state.discouraged.clear();
        self.watch.pause();
        self.settle(&HashSet::new());
        self.record.is_unsettled().then_some(SETTLE_INTERVAL)
    }

    fn holding(&mut self, count: usize) {
        if count == 0 {
            self.state.asked.clear();
            self.tell(News::NothingHeld);
        }
    }

    fn outlive(&mut self) {
        let changed = self.record.changed_so_far();
        self.tell_changes(&changed);
    }

    fn finish(self: Box<Self>) {
        let Self { record, news, runtime, .. } = *self;
        let finished = record.finish();
        if let Some(line) = describe(finished.changed()) {
            let _ = news.send(News::Note(line));
        }
        if finished.has_news() {
            // If the server stops first, whoever next needs the history stores it.
            runtime.spawn_blocking(|| {
                if let Err(error) = finished.store() {
                    tracing::warn!("cannot store a command's changes yet: {error:#}");
                }
            });
        }
    }
}

impl FileOverseer {
    fn judge_file(&mut self, call: &FileCall) -> Verdict {
        self.take_rulings();
        self.keep_pace(call);
        if self.modes.forbids(call) {
            return REFUSAL;
        }
        if let Some(concern) = self.watch.judge(call) {
            return self.hold(Hold::Protected(concern));
        }
        if self.state.may_lose {
            self.record.give_up(call);
            return Verdict::Allow;
        }
        match self.record.before(call) {
            Ok(()) if self.record.has_replaced_file() => Verdict::AllowByName,
            Ok(()) => Verdict::Allow,
            Err(failure) => self.hold(Hold::Unkeepable(failure)),
        }
    }

    fn hold(&mut self, hold: Hold) -> Verdict {
        let matter = hold.matter();
        let state = &mut self.state;
        if state.rejected.contains(&matter) || state.discouraged.contains(&discriminant(&matter)) {
            return REFUSAL;
        }
        if state.asked.insert(matter) && self.news.send(News::Held(hold)).is_err() {
            return REFUSAL;
        }
        Verdict::Hold
    }

    fn take_rulings(&mut self) {
        while let Ok(Ruling { matter, is_allowed }) = self.rulings.try_recv() {
            self.state.asked.remove(&matter);
            match matter {
                Matter::Protected(group) if is_allowed => self.watch.allow(group),
                Matter::Unkeepable if is_allowed => self.state.may_lose = true,
                rejected => {
                    self.state.discouraged.insert(discriminant(&rejected));
                    self.state.rejected.insert(rejected);
                }
            }
        }
    }

    /// Settles a command that never pauses, so that the user's later edits are not counted as its.
    fn keep_pace(&mut self, call: &FileCall) {
        let pace = &mut self.state.pace;
        let elapsed = pace.last_settled.elapsed();
        if elapsed + SETTLED >= SETTLE_INTERVAL {
            pace.recent.extend(call.paths().map(Path::to_owned));
        }
        if elapsed >= SETTLE_INTERVAL {
            let recent = std::mem::take(&mut pace.recent);
            self.settle(&recent);
        }
    }

    fn settle(&mut self, recent: &HashSet<PathBuf>) {
        if self.record.is_unsettled() {
            let open = self.state.runner.map(open_for_writing).unwrap_or_default();
            let is_recent = |path: &Path| path.ancestors().any(|above| recent.contains(above));
            self.record.settle(&|path| open.contains(path) || is_recent(path));
        }
        self.state.pace = Pace::default();
    }

    fn tell_changes(&self, changed: &Changed) {
        if let Some(line) = describe(changed) {
            self.tell(News::Note(line));
        }
    }

    fn tell(&self, news: News) {
        // A job that has been dropped has stopped its command, and needs no news.
        let _ = self.news.send(news);
    }
}

/// One short line.
fn describe(changed: &Changed) -> Option<String> {
    const MOST_BYTES: usize = 160;
    let mut names = Vec::new();
    let mut bytes = 0;
    for name in &changed.names {
        let name = name.to_string_lossy().escape_debug().to_string();
        bytes += name.len();
        if bytes > MOST_BYTES && !names.is_empty() {
            break;
        }
        names.push(name);
    }
    let listed = names.join(", ");
    match changed.count - names.len() {
        _ if names.is_empty() => None,
        0 => Some(format!("Changed: {listed}")),
        more => Some(format!("Changed: {listed} and {more} more")),
    }
}
