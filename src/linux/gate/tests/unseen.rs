//! Programs behave behind the gate as they do outside it.

use std::io::Write;
use std::sync::mpsc;
use std::{fs, thread};

use super::{Run, WAYS, check, python};
use crate::linux::gate::Way;

#[test]
fn statuses_signals_and_job_control_are_as_ever() {
    let program = "
def child(work):
    pid = os.fork()
    if pid == 0: work(); os._exit(7)
    return pid
code = lambda pid: os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
assert code(child(lambda: None)) == 7
for number in [signal.SIGTERM, signal.SIGKILL, signal.SIGRTMIN + 3]:
    assert code(child(lambda: os.kill(os.getpid(), number))) == -number
def trap():
    signal.signal(signal.SIGTRAP, lambda *_: os._exit(9))
    os.kill(os.getpid(), signal.SIGTRAP)
assert code(child(trap)) == 9
for number in [signal.SIGSTOP, signal.SIGTSTP]:
    read, write = os.pipe()
    pid = child(lambda: (os.setpgid(0, 0), os.kill(os.getpid(), number), os.read(read, 1)))
    assert os.WSTOPSIG(os.waitpid(pid, os.WUNTRACED)[1]) == number
    os.kill(pid, signal.SIGCONT)
    assert os.WIFCONTINUED(os.waitpid(pid, os.WCONTINUED)[1])
    os.write(write, b'x')
    assert code(pid) == 7
def exec_from_a_thread():
    threading.Thread(target=os.execvp, args=('sh', ['sh', '-c', 'mkdir a; exit 3'])).start()
    signal.pause()
assert code(child(exec_from_a_thread)) == 3";
    check("", &python(program), &["folder a"]);
}

#[test]
fn the_gate_outlives_the_runner_while_an_orphan_runs() {
    for way in WAYS {
        let run = Run::start(way, "exec 3<&0; (read line <&3 || mkdir orphan) &");
        assert_eq!(run.finish().1, ["folder orphan"]);
    }
}

#[test]
fn many_callers_at_once_are_all_seen() {
    let script = "for a in 1 2 3 4 5 6; do (for b in $(seq 50); do : > $a.$b; done) & done; wait";
    for way in WAYS {
        let (output, told, _) = Run::start(way, script).finish();
        assert_eq!((output.as_str(), told.len()), ("status 0\n", 300));
    }
}

#[test]
fn the_tracer_lets_no_signal_interrupt_a_call() {
    let program = "
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
for _ in range(500): os.mkdir('a'); os.rmdir('a')
signal.setitimer(signal.ITIMER_REAL, 0)";
    assert_eq!(Run::start(Way::Tracer, &python(program)).finish().0, "status 0\n");
}

#[test]
fn the_listener_takes_calls_while_the_judge_is_busy() {
    let mut run = Run::start(Way::Listener, r#"echo $$; read line; : > a"#);
    let status = format!("/proc/{}/status", run.read_line());
    let (release, released) = mpsc::channel::<()>();
    let (report, is_busy) = mpsc::channel();
    run.gate.run(move |_| {
        report.send(()).unwrap();
        let _ = released.recv();
    });
    is_busy.recv().unwrap();
    writeln!(run.child.stdin.as_ref().unwrap()).unwrap();
    // A signal sends a caller whose call has been taken into the sleep that only a kill ends.
    let caller = nix::unistd::Pid::from_raw(status.split('/').nth(2).unwrap().parse().unwrap());
    let is_taken = |_| {
        nix::sys::signal::kill(caller, nix::sys::signal::SIGCHLD).unwrap();
        thread::sleep(std::time::Duration::from_millis(10));
        fs::read_to_string(&status).unwrap().contains("State:\tD")
    };
    assert!((0..3000).any(is_taken));
    drop(release);
    assert_eq!(run.finish().1, ["node a"]);
}
