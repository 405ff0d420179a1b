//! Processes that leave the process tree are found, and no others are.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

use rustix::fs::{CWD, FileType, Mode, OFlags, mknodat};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::harness::*;

const DAEMON: &str = "(setsid sleep 777 &)";

/// Takes a new pid, session and process group as fast as it can.
const HOPPER: &str = "#include <unistd.h>
    int main(void) { for (;;) { if (fork() > 0) _exit(0); setsid(); } }";

/// Looks like a zombie, and has no environment or mounts to read, but one thread lives.
const HEADLESS: &str = "#include <pthread.h>
    #include <unistd.h>
    void *rest(void *unused) { for (;;) pause(); }
    int main(void) { pthread_t t; pthread_create(&t, 0, rest, 0); pthread_exit(0); }";

const UNSHARER: &str = "#include <sched.h>
    #include <unistd.h>
    int main(void) { if (unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0) pause(); }";

/// Leaves no mount of the container in its mount table. What follows is the end of its `main`.
const HERMIT: &str = r#"#include <sched.h>
    #include <sys/mount.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    int main(void) {
        if (unshare(CLONE_NEWUSER | CLONE_NEWNS) || mount("/bin", "/bin", 0, MS_BIND, 0)
            || chdir("/bin") || syscall(SYS_pivot_root, ".", ".") || umount2(".", MNT_DETACH))
            return 1;"#;

/// Fills every place that a limit on processes leaves, each time in a new session.
const BREEDER: &str = "#include <unistd.h>
    int main(void) { for (;;) { int pid = fork(); if (!pid) setsid(); if (pid < 0) usleep(20000); } }";

const UNDUMPABLE: &str = "#include <sys/prctl.h>
    #include <unistd.h>
    int main(void) { prctl(PR_SET_DUMPABLE, 0); pause(); }";

/// A FIFO that the container's processes inherit. Unlike a look at /proc, it misses none of them.
struct Lifeline(File);

impl Lifeline {
    const HOLD: &str = "exec 9>/lifeline";

    fn new(bundle: &Bundle) -> Self {
        let path = bundle.rootfs.join("lifeline");
        mknodat(CWD, &path, FileType::Fifo, Mode::empty(), 0).unwrap();
        rustix::fs::chmod(&path, 0o666.into()).unwrap();
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Self(rustix::fs::open(path, flags, Mode::empty()).unwrap().into())
    }

    fn is_held(&self) -> bool {
        (&self.0).read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

/// With an ordinary user as the caller, it has no cgroup either.
fn without_pid_namespace(host: &Host, id: &str) -> Bundle {
    host.bundle(id).without_pid_namespace().clone()
}

/// Runs `script` to its end, waits until `settled`, and demands that `delete` ends what it left.
#[track_caller]
fn assert_delete_ends(host: &Host, mut bundle: Bundle, script: &str, settled: impl Fn()) {
    let lifeline = Lifeline::new(&bundle);
    let container = bundle.sh(&format!("{}; {script}", Lifeline::HOLD)).start();
    container.wait_until_stopped();
    assert!(lifeline.is_held(), "nothing was left to find: {}", container.output.stderr());
    settled();
    container.call("delete", &[]).ok();
    assert!(!lifeline.is_held(), "still running: {:?}", host.processes());
    host.assert_nothing_left();
}

fn assert_delete_ends_daemon(script: &str) {
    isolated(&[User], |host| {
        assert_delete_ends(host, without_pid_namespace(host, "c"), script, || {
            host.wait_for_process("sleep 777");
        });
    });
}

fn assert_delete_ends_program(source: &str) {
    isolated(&[User, Root], |host| {
        let bundle = without_pid_namespace(host, "c").compile("daemon", source).clone();
        let settle = || std::thread::sleep(Duration::from_millis(100));
        assert_delete_ends(host, bundle, "(setsid env -i /bin/daemon &)", settle);
    });
}

#[test]
fn delete_ends_a_double_forked_daemon() {
    assert_delete_ends_daemon(DAEMON);
}

#[test]
fn delete_ends_a_daemon_with_no_environment() {
    assert_delete_ends_daemon("(setsid env -i sleep 777 &)");
}

#[test]
fn delete_ends_a_daemon_in_namespaces_of_its_own() {
    assert_delete_ends_program(UNSHARER);
}

#[test]
fn delete_ends_a_daemon_that_has_left_every_mount_behind() {
    assert_delete_ends_program(&format!("{HERMIT} pause(); }}"));
}

#[test]
fn delete_ends_a_daemon_that_has_left_every_mount_behind_and_keeps_forking() {
    assert_delete_ends_program(&format!(
        "{HERMIT} for (;;) {{ if (fork() > 0) _exit(0); setsid(); }} }}"
    ));
}

#[test]
fn ps_and_delete_find_a_daemon_that_has_changed_its_root() {
    isolated(&[User, Subordinate], |host| {
        let mut bundle = without_pid_namespace(host, "c");
        host.sh("mkdir c/rootfs/cell; cp -L c/rootfs/bin/sleep c/rootfs/cell").ok();
        bundle.capabilities(&["CAP_SYS_CHROOT"]);
        let script = "(setsid env -i /bin/busybox chroot /cell /sleep 777 &)";
        assert_delete_ends(host, bundle, script, || {
            let pid = host.wait_for_process("/sleep 777");
            assert_eq!(read(format!("/proc/{pid}/mountinfo")), "");
            assert_eq!(host.runtime(&["ps", "--format", "json", "c"]).json(), json!([pid]));
        });
    });
}

#[test]
fn delete_ends_a_daemon_whose_program_its_user_may_not_read() {
    isolated(&[User], |host| {
        let bundle = without_pid_namespace(host, "c");
        host.admin("install -m 711 c/rootfs/bin/sleep c/rootfs/sleep");
        assert_delete_ends(host, bundle, "(setsid /sleep 777 &)", || {
            let link = format!("/proc/{}/ns/user", host.wait_for_process("/sleep 777"));
            host.call("readlink").args(["-v", &link]).fails("Permission denied");
        });
    });
}

#[test]
fn delete_ends_daemons_that_refill_the_limit_on_processes() {
    isolated(&[User], |host| {
        let mut bundle = without_pid_namespace(host, "c");
        // The kernel counts this limit within the container's user namespace.
        let limit = json!({"type": "RLIMIT_NPROC", "soft": 400, "hard": 400});
        bundle.push("/process/rlimits", limit).compile("daemon", BREEDER);
        assert_delete_ends(host, bundle, "(setsid /bin/daemon &)", || {
            eventually("they have bred", || host.processes().len() >= 390);
        });
    });
}

#[test]
fn delete_ends_a_stopped_daemon() {
    isolated(&[User], |host| {
        assert_delete_ends(host, without_pid_namespace(host, "c"), DAEMON, || {
            let pid = host.wait_for_process("sleep 777");
            host.sh(&format!("kill -STOP {pid}")).ok();
            eventually("it stops", || read(format!("/proc/{pid}/status")).contains("T (stopped)"));
        });
    });
}

#[test]
fn delete_ends_a_daemon_that_keeps_forking_and_exiting() {
    assert_delete_ends_program(HOPPER);
}

#[test]
fn delete_ends_a_daemon_whose_first_thread_has_exited() {
    assert_delete_ends_program(HEADLESS);
}

#[test]
fn delete_ends_a_daemon_that_is_not_dumpable() {
    assert_delete_ends_program(UNDUMPABLE);
}

#[test]
fn delete_ends_a_daemon_started_by_exec() {
    isolated(&[User, Root], |host| {
        let container = without_pid_namespace(host, "c").start();
        container.exec(&[], DAEMON).ok();
        container.exec(&[], "(setsid env -i sleep 777 &)").ok();
        eventually("both daemons run", || host.pids_of("sleep 777").len() == 2);
        container.destroy();
        assert_eq!(host.processes(), []);
    });
}

#[test]
fn delete_ends_a_daemon_inside_a_nested_runbw() {
    isolated(&[User], |host| {
        for (outer, mut inner) in
            [("outer1", without_pid_namespace(host, "inner1")), ("outer2", host.bundle("inner2"))]
        {
            inner.map_ids(json!([{"containerID": 0, "hostID": 1000, "size": 1}]));
            inner.sh("(setsid env -i sleep 777 &); exec env -i sleep 1000").save();
            let mut outer = without_pid_namespace(host, outer);
            outer.map_ids(json!([{"containerID": 1000, "hostID": User.id(), "size": 1}]));
            outer.set("/process/user", json!({"uid": 1000, "gid": 1000}));
            outer.bind(inner.dir.to_str().unwrap(), "/inner", &["rbind"]);
            outer.bind(host.binary.to_str().unwrap(), "/runbw", &["bind", "ro"]);
            for dir in ["/usr", "/lib", "/lib64"].into_iter().filter(|d| fs::exists(d).unwrap()) {
                outer.bind(dir, dir, &["rbind", "ro"]);
            }
            // runbw closes other descriptors, so the lifeline goes in as standard output.
            let script = "/runbw --root /tmp/state run --detach --bundle /inner inner >&9";
            assert_delete_ends(host, outer, script, || {
                host.wait_for_process("sleep 777");
            });
        }
    });
}

#[test]
fn ps_and_kill_all_find_the_daemons_too() {
    isolated(&[User, Root], |host| {
        let script = "(setsid env -i sleep 777 &); exec sleep 1000";
        let container = without_pid_namespace(host, "c").sh(script).start();
        let mut expected = [container.pid(), host.wait_for_process("sleep 777")];
        let listed = container.call("ps", &["--format", "json"]).json();
        let mut listed: Vec<i32> = serde_json::from_value(listed).unwrap();
        expected.sort();
        listed.sort();
        assert_eq!(listed, expected);
        container.call("kill", &["--all"]).arg("TERM").ok();
        eventually("both are gone", || host.processes().is_empty());
    });
}

#[test]
fn the_end_of_run_ends_the_daemons() {
    isolated(&[User, Root], |host| {
        let mut bundle = without_pid_namespace(host, "c");
        let lifeline = Lifeline::new(&bundle);
        bundle.sh(&format!("{}; (setsid env -i sleep 777 &)", Lifeline::HOLD)).run().ok();
        assert!(!lifeline.is_held());
        host.assert_nothing_left();
    });
}

#[test]
fn a_killed_run_takes_its_container_and_daemons_along() {
    isolated(&[User, Root], |host| {
        for mut bundle in [host.bundle("own-pids"), without_pid_namespace(host, "shared-pids")] {
            bundle.sh("(setsid env -i sleep 777 &); exec sleep 1000");
            // A CI server may kill the one process, or its whole group.
            for whole_group in [false, true] {
                let mut run = bundle.run();
                run.command.process_group(0);
                let mut run = run.spawn();
                host.wait_for_process("sleep 777");
                let start = Instant::now();
                match whole_group {
                    true => kill_process_group(Pid::from_child(&run.child), Signal::KILL).unwrap(),
                    false => run.signal(Signal::KILL),
                }
                run.wait();
                host.assert_nothing_left();
                let time = start.elapsed();
                println!("{:?}, {}: gone in {time:.1?}", host.caller, bundle.id);
                assert!(time < Duration::from_secs(1));
            }
        }
    });
}

#[test]
fn only_a_container_with_no_other_handle_is_tagged() {
    isolated(&[User, Root], |host| {
        let is_tagged = |bundle: &mut Bundle| bundle.sh("env").run().ok().contains("RUNBW_TAG_");
        assert!(!is_tagged(&mut host.bundle("own-pids")));
        assert_eq!(is_tagged(&mut without_pid_namespace(host, "shared-pids")), !host.is_root());
    });
}

#[test]
fn the_users_other_processes_and_containers_are_left_alone() {
    isolated(&[User], |host| {
        let container = without_pid_namespace(host, "c").start();
        let tag = container.exec(&[], "env | grep -o '^RUNBW_TAG_[^=]*'").ok();
        let neighbour = without_pid_namespace(host, "neighbour").start();
        let sleep = || host.call("sleep").arg("1000");
        // Near misses: the name as a value, inside longer names, and as a mount's path.
        let mount = format!("mkdir {tag}; mount -t tmpfs other {tag}; echo up; exec sleep 1000");
        let others = [
            sleep().spawn(),
            sleep().env("NOTE", format!("{tag}=1")).spawn(),
            sleep().env(format!("{tag}0"), "1").env(format!("MY_{tag}"), "1").spawn(),
            host.sh_in_user_namespace(&mount).spawn(),
        ];
        others[3].wait_for("up");
        assert_eq!(container.call("ps", &["--format", "json"]).json(), json!([container.pid()]));
        container.call("kill", &["--all"]).arg("KILL").ok();
        container.destroy();
        assert!(others.iter().all(|job| is_alive(job.pid())));
        assert_eq!(neighbour.status(), "running");
    });
}

#[test]
fn a_user_namespace_that_took_over_the_recorded_number_is_left_alone() {
    isolated(&[User], |host| {
        let container = without_pid_namespace(host, "c").start();
        let neighbour = without_pid_namespace(host, "neighbour").start();
        let stranger = host.call("unshare").args(["-U", "sh", "-c", "echo up; exec sleep 1000"]);
        let stranger = stranger.spawn();
        stranger.wait_for("up");
        // The whole machine draws on those numbers, so the record is changed instead.
        let file = host.state_root().join("c/state.json");
        for heir in [neighbour.pid(), stranger.pid()] {
            let mut state: Value = serde_json::from_str(&read(&file)).unwrap();
            let inode = rustix::fs::stat(format!("/proc/{heir}/ns/user")).unwrap().st_ino;
            *state.pointer_mut("/userNamespace/branded/inode").unwrap() = inode.into();
            fs::write(&file, state.to_string()).unwrap();
            container.call("kill", &["--all"]).arg("KILL").ok();
            assert!(is_alive(heir));
        }
    });
}

#[test]
fn a_container_that_joined_the_user_namespace_is_left_alone() {
    isolated(&[User], |host| {
        let container = without_pid_namespace(host, "c").start();
        let path = format!("/proc/{}/ns/user", container.pid());
        let guests = [host.bundle("own-pids"), without_pid_namespace(host, "shared-pids")];
        let guests = guests.map(|mut guest| {
            guest.without_id_maps();
            guest.join_namespace("user", &path).start()
        });
        assert_eq!(container.call("ps", &["--format", "json"]).json(), json!([container.pid()]));
        container.destroy();
        assert_eq!(guests.map(|guest| guest.status()), ["running", "running"]);
    });
}

#[test]
fn a_container_that_took_over_the_emptied_cgroup_is_left_alone() {
    isolated(&[Root], |host| {
        let mut first = without_pid_namespace(host, "first");
        let stopped = first.args(&["true"]).start();
        stopped.wait_until_stopped();
        let mut second = without_pid_namespace(host, "second");
        second.set("/linux/cgroupsPath", first.field("/linux/cgroupsPath"));
        let heir = second.sh(&format!("{DAEMON}; exec sleep 1000")).start();
        let daemon = host.wait_for_process("sleep 777");
        stopped.call("delete", &[]).ok();
        assert!(heir.status() == "running" && is_alive(daemon));
        heir.destroy();
        host.assert_nothing_left();
    });
}

#[test]
fn a_process_in_a_members_process_group_is_left_alone() {
    isolated(&[User], |host| {
        let container = without_pid_namespace(host, "c").start();
        let tag = container.exec(&[], "env | grep '^RUNBW_TAG_'").ok();
        let script = format!("sleep 777 & exec env {tag} sleep 778");
        host.call("setsid").args(["sh", "-c", &script]).spawn();
        let stranger = host.wait_for_process("sleep 777");
        host.wait_for_process("sleep 778");
        container.destroy();
        assert_eq!(host.processes(), [(stranger, "sleep 777 ".into())]);
    });
}

#[test]
fn a_container_that_shares_the_callers_mounts_does_not_mark_the_caller() {
    isolated(&[User], |host| {
        let mut bundle = without_pid_namespace(host, "c");
        bundle.without_namespace("mount").without_namespace("user");
        bundle.without_id_maps().sh(DAEMON).save();
        // Root of a user namespace, as under rootless podman, may mount in its own namespace.
        let script = "sleep 1000 & $RUNTIME run --bundle c c; kill $! && echo survived";
        assert_eq!(host.sh_in_user_namespace(script).ok(), "survived");
        host.assert_nothing_left();
    });
}

#[test]
fn a_process_that_took_over_the_recorded_pid_is_left_alone() {
    isolated(&[User, Root], |host| {
        for bundle in [host.bundle("own-pids"), without_pid_namespace(host, "shared-pids")] {
            let container = bundle.start();
            let pid = container.pid();
            container.call("kill", &[]).arg("KILL").ok();
            eventually("it is reaped", || !fs::exists(format!("/proc/{pid}")).unwrap());
            // Start times count in hundredths of a second.
            std::thread::sleep(Duration::from_millis(20));
            // This counter belongs to the test's own pid namespace.
            fs::write("/proc/sys/kernel/ns_last_pid", (pid - 1).to_string()).unwrap();
            let heir = host.call("setsid").args(["sleep", "1000"]).spawn();
            assert_eq!(heir.pid(), pid);

            assert_eq!(container.status(), "stopped");
            container.call("kill", &[]).arg("KILL").fails("container not running");
            container.call("kill", &["--all"]).arg("KILL").ok();
            assert_ne!(container.exec(&[], "true").outcome().code, 0);
            container.destroy();
            assert!(is_alive(pid));
        }
    });
}

#[test]
fn processes_are_signalled_through_a_pidfd() {
    isolated(&[User, Root], |host| {
        let script = format!("{DAEMON}; exec sleep 1000");
        without_pid_namespace(host, "c").sh(&script).start();
        host.wait_for_process("sleep 777");
        let verbs = "$RUNTIME kill c CONT; $RUNTIME kill --all c CONT; $RUNTIME delete --force c";
        let calls = "trace=kill,tkill,tgkill,pidfd_send_signal";
        let strace = host.call("strace").args(["-fo", "trace", "-e", calls, "sh", "-ec", verbs]);
        strace.env("RUNTIME", &host.binary).ok();
        let trace = read("trace");
        assert!(trace.matches("pidfd_send_signal(").count() >= 4, "{trace}");
        assert!(!trace.contains("kill("), "{trace}");
    });
}

#[test]
fn a_daemon_with_only_the_variable_is_found_in_the_middle_of_an_exec() {
    const RESTLESS: &str = "#include <unistd.h>
        int main(int count, char **words) { execv(words[0], words); }";
    isolated(&[User], |host| {
        let mut bundle = without_pid_namespace(host, "c");
        bundle.without_namespace("mount").without_namespace("user").compile("daemon", RESTLESS);
        bundle.without_id_maps();
        bundle.sh("(setsid /bin/daemon &); sleep 0.01").save();
        let script = "for round in $(seq 30); do $RUNTIME run --bundle c c; done";
        host.sh_in_user_namespace(script).ok();
        assert_eq!(host.processes(), []);
    });
}
