//! The loop that takes stopped calls to a judge.

use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use nix::errno::Errno;
use nix::unistd::Pid;

use super::decode::decode;
use super::handshake::accept;
use super::naming::Namer;
use super::stop::{Bell, Event, Stop, Stopper, Way};
use crate::linux::file_call::FileCall;

/// The time without a call to judge before the first [`Judge::tick`].
const QUIET: Duration = Duration::from_millis(200);
/// A listener is not told when a held caller is killed, so it has to look.
const ROLL_CALL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Allow,
    /// The judge has put a copy at the path. A call by descriptor would miss that, and is refused.
    AllowByName,
    /// The call fails with this `errno`.
    Refuse(i32),
    /// The caller waits, and is judged again after [`Gate::run`] or [`Gate::wake`]. Others go on.
    Hold,
}

/// Runs on the gate's OS thread. While a method runs, every other stopped call waits.
pub trait Judge: Send + 'static {
    /// Not asked about a call that plainly changes nothing, such as a write to a device or a pipe,
    /// the making of a name that exists or the removal of one that does not.
    fn judge(&mut self, call: &FileCall) -> Verdict;

    /// Called once calls have paused. Returns how much further quiet should bring another tick.
    fn tick(&mut self) -> Option<Duration> {
        None
    }

    /// Told when the number of held calls changes, as when a held caller is killed.
    fn holding(&mut self, _count: usize) {}

    /// No call will come any more.
    fn ended(&mut self) {}
}

type Task<J> = Box<dyn FnOnce(&mut J) + Send>;

/// A handle on the gate of one runner. The judge lives until its processes and all handles are
/// gone, so it must not own one.
pub struct Gate<J> {
    tasks: mpsc::Sender<Task<J>>,
    bell: Bell,
    runner: Pid,
}

impl<J> Clone for Gate<J> {
    fn clone(&self) -> Self {
        Self { tasks: self.tasks.clone(), bell: Arc::clone(&self.bell), runner: self.runner }
    }
}

impl<J: Judge> Gate<J> {
    /// Blocks until the runner has entered. The channel is then free for other uses.
    ///
    /// Nothing else in this process may wait for the runner, or it would take the tracer's events.
    pub fn serve(way: Way, channel: &UnixStream, judge: J) -> io::Result<Self> {
        let channel = channel.try_clone()?;
        let (tasks, inbox) = mpsc::channel();
        let (report, started) = mpsc::channel();
        thread::Builder::new().name("gate".into()).spawn(move || {
            let accepted = accept(way, &channel);
            drop(channel);
            match accepted {
                Ok((stopper, runner)) => {
                    let _ = report.send(Ok((stopper.bell(), runner)));
                    Server::new(stopper, runner, judge, inbox).run();
                }
                Err(error) => drop(report.send(Err(error))),
            }
        })?;
        let (bell, runner) = started.recv().map_err(io::Error::other)??;
        Ok(Self { tasks, bell, runner })
    }

    /// Has the gate's OS thread run `task` before it judges any later call, and then judge the held
    /// calls again. Does not wait. If the gate has failed, the task is dropped.
    pub fn run(&self, task: impl FnOnce(&mut J) + Send + 'static) {
        let _ = self.tasks.send(Box::new(task));
        (self.bell)();
    }

    /// Has every held call judged again.
    pub fn wake(&self) {
        self.run(|_| {});
    }

    /// The runner's pid, as this process sees it.
    pub fn runner(&self) -> Pid {
        self.runner
    }
}

struct Server<J> {
    stopper: Box<dyn Stopper>,
    runner: Pid,
    judge: J,
    inbox: mpsc::Receiver<Task<J>>,
    namer: Namer,
    held: Vec<Stop>,
    tick_at: Option<Instant>,
}

impl<J: Judge> Server<J> {
    fn new(
        stopper: Box<dyn Stopper>,
        runner: Pid,
        judge: J,
        inbox: mpsc::Receiver<Task<J>>,
    ) -> Self {
        let namer = Namer::default();
        Self { stopper, runner, judge, inbox, namer, held: Vec::new(), tick_at: None }
    }

    fn run(mut self) {
        let outcome = self.serve();
        let Self { stopper, mut judge, inbox, held, .. } = self;
        drop(stopper);
        if !held.is_empty() {
            judge.holding(0);
        }
        judge.ended();
        match outcome {
            Ok(()) => inbox.into_iter().for_each(|task| task(&mut judge)),
            Err(error) => tracing::error!("the gate failed, so its command cannot go on: {error}"),
        }
    }

    fn serve(&mut self) -> io::Result<()> {
        loop {
            let held_before = self.held.len();
            let roll_call = (held_before > 0).then(|| Instant::now() + ROLL_CALL);
            let until = self.tick_at.into_iter().chain(roll_call).min();
            let stop = match self.stopper.next(until)? {
                Event::Stopped(stop) => Some(stop),
                Event::Woken => None,
                Event::Ended => return Ok(()),
            };
            self.held.retain(|stop| self.stopper.is_waiting(stop));
            self.run_tasks()?;
            if let Some(stop) = stop {
                self.decide(stop)?;
            }
            if self.held.len() != held_before {
                self.judge.holding(self.held.len());
            }
            if self.tick_at.is_some_and(|due| due <= Instant::now()) {
                self.tick_at = self.judge.tick().map(|quiet| Instant::now() + quiet);
            }
        }
    }

    fn run_tasks(&mut self) -> io::Result<()> {
        while let Ok(task) = self.inbox.try_recv() {
            task(&mut self.judge);
            // Each is decoded afresh, because its path may lead elsewhere by now.
            for stop in mem::take(&mut self.held) {
                if self.stopper.is_waiting(&stop) {
                    self.decide(stop)?;
                }
            }
        }
        Ok(())
    }

    fn decide(&mut self, stop: Stop) -> io::Result<()> {
        let verdict = match decode(&stop, &self.namer) {
            Ok(Some(call)) => {
                let verdict = self.judge.judge(&call);
                self.tick_at = Some(Instant::now() + QUIET);
                verdict
            }
            Ok(None) => Verdict::Allow,
            // The runner is our own code, and cannot be read because it is not dumpable.
            Err(Errno::EACCES) if stop.caller == self.runner => Verdict::Allow,
            Err(errno) => Verdict::Refuse(errno as i32),
        };
        match verdict {
            Verdict::Allow => self.stopper.answer(&stop, Ok(()))?,
            Verdict::Refuse(errno) => self.stopper.answer(&stop, Err(Errno::from_raw(errno)))?,
            Verdict::AllowByName => {
                let has_name = matches!(decode(&stop, &self.namer), Ok(Some(_)));
                self.stopper.answer(&stop, has_name.then_some(()).ok_or(Errno::EACCES))?;
            }
            Verdict::Hold => self.held.push(stop),
        }
        Ok(())
    }
}
