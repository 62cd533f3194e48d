//! The loop that takes stopped calls to a judge.

use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use nix::errno::Errno;
use nix::unistd::Pid;

use super::decode::decode;
use super::errand::{Errand, Work};
use super::handshake::accept;
use super::naming::Namer;
use super::stop::{Bell, Event, Stop, Stopper, Way};
use super::{process_calls, socket_calls};
use crate::linux::file_call::FileCall;
use crate::linux::sockets::{Socket, SocketCall};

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

    /// Asked only where sockets are screened.
    fn judge_socket(&mut self, _socket: &Socket, _call: &SocketCall) -> Verdict {
        Verdict::Refuse(libc::EACCES)
    }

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

/// A socket call that is being made on an OS thread of its own, because it may take long.
struct SlowCall {
    stop: Stop,
    errand: Arc<Errand>,
    result: mpsc::Receiver<nix::Result<u64>>,
}

struct Server<J> {
    stopper: Box<dyn Stopper>,
    runner: Pid,
    judge: J,
    inbox: mpsc::Receiver<Task<J>>,
    namer: Namer,
    held: Vec<Stop>,
    slow: Vec<SlowCall>,
    /// The process that the whole sandbox is beneath.
    root: Pid,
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
        let root = process_calls::parent(runner).unwrap_or(runner);
        let (held, slow) = Default::default();
        Self { stopper, runner, judge, inbox, namer, held, slow, root, tick_at: None }
    }

    fn run(mut self) {
        let outcome = self.serve();
        let Self { stopper, mut judge, inbox, held, slow, .. } = self;
        slow.into_iter().for_each(|call| call.errand.abandon());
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
            let is_anyone_waiting = held_before > 0 || !self.slow.is_empty();
            let roll_call = is_anyone_waiting.then(|| Instant::now() + ROLL_CALL);
            let until = self.tick_at.into_iter().chain(roll_call).min();
            let stop = match self.stopper.next(until)? {
                Event::Stopped(stop) => Some(stop),
                Event::Woken => None,
                Event::Ended => return Ok(()),
            };
            self.held.retain(|stop| self.stopper.is_waiting(stop));
            self.finish_slow_calls()?;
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

    fn finish_slow_calls(&mut self) -> io::Result<()> {
        for call in mem::take(&mut self.slow) {
            match (call.result.try_recv(), self.stopper.is_waiting(&call.stop)) {
                (Ok(result), true) => self.conclude(&call.stop, result)?,
                (Ok(_), false) => {}
                (Err(_), true) => self.slow.push(call),
                (Err(_), false) => call.errand.abandon(),
            }
        }
        Ok(())
    }

    fn decide_socket(&mut self, stop: Stop) -> io::Result<()> {
        let (call, errand) = match socket_calls::copy(&stop, &self.namer) {
            Ok(copied) => copied,
            Err(errno) => return self.stopper.answer(&stop, Err(errno)),
        };
        // A killed caller's pid may have gone to another process, whose socket this would be.
        if !self.stopper.is_waiting(&stop) {
            return Ok(());
        }
        let judge = |call| self.judge.judge_socket(&errand.socket, &call);
        match call.map_or(Verdict::Allow, judge) {
            Verdict::Allow | Verdict::AllowByName => self.run_errand(stop, errand)?,
            Verdict::Refuse(errno) => self.stopper.answer(&stop, Err(Errno::from_raw(errno)))?,
            Verdict::Hold => self.held.push(stop),
        }
        Ok(())
    }

    /// Our copy of the socket is closed before the caller goes on, so that its own close counts.
    fn run_errand(&mut self, stop: Stop, errand: Errand) -> io::Result<()> {
        if let Work::LeaveToCaller = errand.work {
            drop(errand);
            return self.stopper.answer(&stop, Ok(()));
        }
        if !errand.may_block() {
            let result = errand.run();
            drop(errand);
            return self.conclude(&stop, result);
        }
        let (report, result) = mpsc::channel();
        let call = SlowCall { stop, errand: Arc::new(errand), result };
        let errand = Arc::clone(&call.errand);
        let bell = self.stopper.bell();
        let started = thread::Builder::new().name("gate-errand".into()).spawn(move || {
            let result = errand.run();
            drop(errand);
            let _ = report.send(result);
            bell();
        });
        match started {
            Ok(_) => self.slow.push(call),
            Err(_) => self.stopper.answer(&call.stop, Err(Errno::EAGAIN))?,
        }
        Ok(())
    }

    fn conclude(&mut self, stop: &Stop, result: nix::Result<u64>) -> io::Result<()> {
        match result {
            Ok(value) => self.stopper.complete(stop, value),
            Err(errno) => self.stopper.answer(stop, Err(errno)),
        }
    }

    fn decide(&mut self, stop: Stop) -> io::Result<()> {
        if socket_calls::is_socket_call(stop.number) {
            return self.decide_socket(stop);
        }
        if let Some(answer) = process_calls::check(&stop, self.root) {
            return self.stopper.answer(&stop, answer);
        }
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
