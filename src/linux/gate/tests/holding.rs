//! Refusing, holding, and what happens when either side goes.

use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Run, WAYS, python};
use crate::linux::gate::probe::{TRIAL_FOLDER, choose, try_way};
use crate::linux::gate::testing::{ask, finish, spawn_entering};
use crate::linux::gate::{Way, filter, open_for_writing};
use crate::linux::has_writer;

#[test]
fn a_refused_call_fails_with_the_judges_error() {
    for way in WAYS {
        let (output, _, folder) = Run::start(way, "mkdir refused").finish();
        assert!(output.ends_with("Read-only file system\nstatus 1\n"), "{way}: {output}");
        assert!(!folder.path().join("refused").exists());
    }
}

#[test]
fn a_held_call_holds_up_no_other_and_goes_on_when_released() {
    for way in WAYS {
        let mut run = Run::start(way, "mkdir held & read line; mkdir other; echo made; wait $!");
        run.expect("holding 1");
        writeln!(run.child.stdin.as_ref().unwrap()).unwrap();
        assert_eq!(run.read_line(), "made");
        run.gate.wake();
        run.expect("folder held");
        assert!(!run.folder.path().join("held").exists());
        run.release("folder held");
        run.expect("holding 0");
        let (output, _, folder) = run.finish();
        assert_eq!(output, "status 0\n");
        assert!(folder.path().join("held").exists());
    }
}

#[test]
fn a_held_caller_that_is_killed_is_forgotten() {
    for way in WAYS {
        let mut run = Run::start(way, "mkdir held & echo $!; read line || true");
        let caller = Pid::from_raw(run.read_line().parse().unwrap());
        run.expect("holding 1");
        kill(caller, Signal::SIGKILL).unwrap();
        run.expect("holding 0");
        run.release("folder held");
        let (_, told, folder) = run.finish();
        assert_eq!(told, [""; 0]);
        assert!(!folder.path().join("held").exists());
    }
}

#[test]
fn a_signal_does_not_interrupt_a_held_call() {
    let program = "
signal.signal(signal.SIGUSR1, lambda *_: print('handled'))
print(os.getpid(), flush=True)
os.mkdir('held')";
    for way in WAYS {
        let mut run = Run::start(way, &python(program));
        let caller = Pid::from_raw(run.read_line().parse().unwrap());
        run.expect("holding 1");
        kill(caller, Signal::SIGUSR1).unwrap();
        run.release("folder held");
        assert_eq!(run.finish().0, "handled\nstatus 0\n");
    }
}

#[test]
fn quiet_brings_ticks() {
    for way in WAYS {
        let run = Run::start(way, "read line; mkdir a; read line || true");
        ask(&run.gate, |teller| teller.ticks = true);
        writeln!(run.child.stdin.as_ref().unwrap()).unwrap();
        for line in ["folder a", "tick", "tick"] {
            run.expect(line);
        }
        assert_eq!(run.finish().0, "status 0\n");
    }
}

#[test]
fn no_call_goes_on_once_the_gate_has_failed() {
    for way in WAYS {
        let run = Run::start(way, "mkdir panic || mkdir later");
        assert_ne!(finish(run.child), "status 0\n");
        assert_eq!(run.folder.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn a_command_gets_no_listener_no_ring_and_no_second_tracer() {
    let program = format!(
        "print(call({}, 1, 8, None), call({}, 0, None), call({}, 2, os.getpid(), 0, 0))",
        libc::SYS_seccomp,
        libc::SYS_io_uring_setup,
        libc::SYS_ptrace
    );
    for (way, tracing) in [(Way::Listener, "ESRCH"), (Way::Tracer, "EPERM")] {
        let (output, ..) = Run::start(way, &python(&program)).finish();
        assert_eq!(output, format!("EBUSY ENOSYS {tracing}\nstatus 0\n"));
    }
}

fn put_under_a_listener(command: &mut Command) {
    let listen = || {
        let allow = [filter::finish(libc::SECCOMP_RET_ALLOW)];
        filter::install(&allow, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER).map(drop)
    };
    // SAFETY: It makes only system calls.
    unsafe { command.pre_exec(listen) };
}

#[test]
fn the_tracer_is_chosen_under_another_listener() {
    let chosen = |wanted, adjust: fn(&mut Command)| {
        choose(wanted, |way| {
            let mut command = Command::new("mkdir");
            command.arg(TRIAL_FOLDER).stderr(Stdio::piped());
            adjust(&mut command);
            // A child that failed to enter has said why to the server.
            let fallback = |_| Command::new("true").spawn();
            try_way(way, |channel| spawn_entering(way, command, channel).or_else(fallback))
                .map_err(|error| error.to_string())
        })
    };
    assert_eq!(chosen(None, |_| {}), Ok(Way::Listener));
    assert_eq!(chosen(Some(Way::Tracer), |_| {}), Ok(Way::Tracer));
    assert_eq!(chosen(None, put_under_a_listener), Ok(Way::Tracer));
    let reason = chosen(Some(Way::Listener), put_under_a_listener).unwrap_err();
    assert!(reason.contains("busy"), "{reason}");
}

#[test]
fn writers_are_found_by_descriptor_and_by_mapping() {
    let program = "
libc.mmap(None, ctypes.c_size_t(1), 3, 1, file := os.open('mapped', os.O_RDWR), ctypes.c_long(0))
os.close(file)
os.open('read', 0)
os.open('written', os.O_WRONLY)
os.mkdir('held')";
    let setup = "echo x | tee mapped read > written";
    let run = Run::start_with(Way::Listener, setup, &python(program), |_| {});
    run.expect("holding 1");
    let written = open_for_writing(run.gate.runner());
    for (name, expected) in [("mapped", true), ("read", false), ("written", true)] {
        let path = run.folder.path().canonicalize().unwrap().join(name);
        assert_eq!(written.contains(&path), expected, "{name}");
        assert_eq!(has_writer(&File::open(path).unwrap()), Some(expected), "{name}");
    }
    run.release("folder held");
    assert_eq!(run.finish().0, "status 0\n");
}
