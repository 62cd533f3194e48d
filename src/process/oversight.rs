//! Joins a runner's gate, which outlasts commands, to the overseer of the command that it runs.

use nix::unistd::Pid;
use tokio::sync::oneshot;

use crate::linux::FileCall;
use crate::linux::gate::{Gate, Judge, Verdict};
use crate::linux::sockets::{Socket, SocketCall};

/// Judges one command's calls, on its gate's OS thread.
pub trait Overseer: Send + 'static {
    fn judge(&mut self, call: &FileCall) -> Verdict;

    fn judge_socket(&mut self, socket: &Socket, call: &SocketCall) -> Verdict;

    /// Calls have paused. Returns how much further quiet should bring another tick.
    fn tick(&mut self) -> Option<std::time::Duration>;

    /// The number of held calls has changed.
    fn holding(&mut self, count: usize);

    /// Comes first. The command's processes are those beneath `runner`.
    fn begin(&mut self, runner: Pid);

    /// The command's own program has ended, and children of it run on.
    fn outlive(&mut self);

    /// Nothing of the command is left.
    fn finish(self: Box<Self>);
}

#[derive(Default)]
pub struct Seat(Option<Box<dyn Overseer>>);

#[derive(Clone)]
pub struct Oversight(pub Gate<Seat>);

impl Judge for Seat {
    /// With no command, the caller is what a killed runner has left behind.
    fn judge(&mut self, call: &FileCall) -> Verdict {
        self.0.as_mut().map_or(Verdict::Refuse(libc::EACCES), |overseer| overseer.judge(call))
    }

    fn judge_socket(&mut self, socket: &Socket, call: &SocketCall) -> Verdict {
        let refusal = Verdict::Refuse(libc::EACCES);
        self.0.as_mut().map_or(refusal, |overseer| overseer.judge_socket(socket, call))
    }

    fn tick(&mut self) -> Option<std::time::Duration> {
        self.0.as_mut()?.tick()
    }

    fn holding(&mut self, count: usize) {
        if let Some(overseer) = &mut self.0 {
            overseer.holding(count);
        }
    }
}

impl Oversight {
    pub fn begin(&self, mut overseer: Box<dyn Overseer>) {
        overseer.begin(self.0.runner());
        self.0.run(|seat| seat.0 = Some(overseer));
    }

    /// Has the held calls judged again.
    pub fn wake(&self) {
        self.0.wake();
    }

    pub async fn outlive(&self) {
        self.run(|seat| seat.0.iter_mut().for_each(|overseer| overseer.outlive())).await;
    }

    /// Returns whether the gate still works.
    pub async fn finish(&self) -> bool {
        self.run(|seat| seat.0.take().into_iter().for_each(Overseer::finish)).await
    }

    async fn run(&self, task: impl FnOnce(&mut Seat) + Send + 'static) -> bool {
        let (done, ran) = oneshot::channel();
        self.0.run(move |seat| {
            task(seat);
            let _ = done.send(());
        });
        ran.await.is_ok()
    }
}

impl std::fmt::Debug for Oversight {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "the gate of runner {}", self.0.runner())
    }
}
