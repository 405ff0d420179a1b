//! SIGKILL at a random moment leaves nothing that `delete --force` does not remove.
//!
//! Each test takes a few seeded rounds for each kind of container; scripts/soak takes many.

use std::fs;
use std::os::unix::process::CommandExt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open, pidfd_send_signal};

use crate::harness::*;
use crate::stand_in::ran_or_refused;

/// Repeats `round` until so many of its kills have hit, with and without a pid namespace, as root
/// and as an ordinary user.
fn rounds(round: impl Fn(&Host, &Bundle, &mut Killer)) {
    let wanted = crate::setting("RUNBW_TEST_KILLS", 40).div_ceil(4);
    isolated_for(90 + wanted as u32 * 2, &[Root, User], |host| {
        let shared = host.bundle("shared-pids").without_pid_namespace().clone();
        for mut bundle in [host.bundle("own-pids"), shared] {
            bundle.sh("touch /started; (setsid sleep 777 &); exec sleep 1000");
            let mut killer = Killer { random: crate::random(), span: None, hits: 0 };
            let mut count = 0;
            while killer.hits < wanted {
                count += 1;
                assert!(count < 100 + wanted * 20, "the kills keep coming too late");
                round(host, &bundle, &mut killer);
                host.runtime(&["delete", "--force", &bundle.id]).ok();
                host.assert_nothing_left();
                fs::remove_file(bundle.rootfs.join("started")).ok();
            }
            println!("{:?}, {}: {wanted} kills in {count} rounds", host.caller, bundle.id);
        }
    });
}

struct Killer {
    random: Rng,
    /// How long the work takes. The first round measures it.
    span: Option<Duration>,
    hits: u64,
}

impl Killer {
    /// Runs `call`, and kills it or its process group at some moment before it would have ended.
    fn interrupt(&mut self, mut call: Call) {
        call.command.process_group(0);
        let (mut job, start) = (call.spawn(), Instant::now());
        let Some(span) = self.span else {
            job.wait().ok();
            self.span = Some(start.elapsed());
            return;
        };
        sleep(span.mul_f64(self.random.f64()));
        match self.random.bool() {
            true => kill_process_group(Pid::from_child(&job.child), Signal::KILL).unwrap(),
            false => job.signal(Signal::KILL),
        }
        let outcome = job.wait();
        self.count(outcome.code == -9);
        assert!(outcome.code == -9 || outcome.code == 0, "{outcome:?}");
    }

    /// Keeps the span a little longer than the work, so that its last moments are hit too.
    fn count(&mut self, hit: bool) {
        self.hits += u64::from(hit);
        self.span = self.span.map(|span| span.mul_f64(if hit { 1.03 } else { 0.85 }));
    }
}

fn has_started(bundle: &Bundle) -> bool {
    bundle.rootfs.join("started").exists()
}

#[test]
fn a_killed_create_never_starts_the_program() {
    rounds(|host, bundle, killer| {
        killer.interrupt(bundle.call("create", &[]));
        host.runtime(&["list"]).ok();
        // Half of the time, whatever was orphaned gets a moment to do harm.
        if killer.random.bool() {
            sleep(killer.span.unwrap());
        }
        host.runtime(&["delete", "--force", &bundle.id]).ok();
        host.assert_nothing_left();
        assert!(!has_started(bundle));
    });
}

#[test]
fn a_killed_create_takes_its_hook_along() {
    isolated(&[Root, User], |host| {
        let hook = json!({"path": "/bin/sleep", "args": ["sleep", "777"]});
        let mut create = host.bundle("c").push("/hooks/prestart", hook).call("create", &[]).spawn();
        host.wait_for_process("sleep 777");
        create.signal(Signal::KILL);
        create.wait();
        host.runtime(&["delete", "--force", "c"]).ok();
        host.assert_nothing_left();
    });
}

#[test]
fn a_killed_start_leaves_the_container_created_or_running() {
    rounds(|_, bundle, killer| {
        let container = bundle.create();
        killer.interrupt(container.call("start", &[]));
        // This fails if the first got far enough. Either way the program must come to run.
        ran_or_refused(&container.call("start", &[]).outcome());
        eventually("the program starts", || has_started(bundle));
        assert_eq!(container.status(), "running");
    });
}

#[test]
fn a_killed_exec_leaves_the_container_running() {
    rounds(|_, bundle, killer| {
        let container = bundle.start();
        killer.interrupt(container.exec(&[], "(setsid sleep 778 &)"));
        assert_eq!(container.status(), "running");
    });
}

#[test]
fn a_killed_run_leaves_nothing() {
    rounds(|_, bundle, killer| {
        killer.interrupt(bundle.clone().sh("(setsid sleep 777 &)").run());
    });
}

#[test]
fn a_killed_delete_can_be_repeated() {
    rounds(|_, bundle, killer| {
        let container = bundle.start();
        eventually("the program starts", || has_started(bundle));
        killer.interrupt(container.call("delete", &["--force"]));
    });
}

#[test]
fn a_killed_bwrap_fails_create_cleanly_or_does_no_harm() {
    rounds(|host, bundle, killer| {
        let mut create = bundle.call("create", &[]).spawn();
        let hit = kill_bwrap(&mut create, killer);
        killer.count(hit);
        if ran_or_refused(&create.wait()) {
            host.runtime(&["start", &bundle.id]).ok();
            eventually("the program starts", || has_started(bundle));
        } else {
            host.assert_nothing_left();
            assert!(!has_started(bundle));
        }
    });
}

/// Kills bwrap's monitor or its child, some time after the first appears. Says whether it hit.
fn kill_bwrap(create: &mut Job, killer: &mut Killer) -> bool {
    // Nothing else makes processes in the test's pid namespace, so they follow runbw's pid.
    let candidates = create.pid() + 1..create.pid() + 10;
    let named = |names: &[&str]| -> Vec<i32> {
        let name = |pid| fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
        candidates.clone().filter(|&pid| names.contains(&name(pid).trim_end())).collect()
    };
    while named(&["bwrap"]).is_empty() {
        if create.child.try_wait().unwrap().is_some() {
            return false;
        }
        sleep(Duration::from_micros(50));
    }
    sleep(killer.span.get_or_insert(Duration::from_millis(3)).mul_f64(killer.random.f64()));
    let Some(pid) = killer.random.choice(named(&["bwrap"])) else { return false };
    let victim = pidfd_open(Pid::from_raw(pid).unwrap(), PidfdFlags::empty());
    is_alive(pid) && victim.and_then(|victim| pidfd_send_signal(victim, Signal::KILL)).is_ok()
}
