//! What runbw holds while it sets a process up does not pass to that process.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};

use runbw::sys::mount::{self, Change, Depth};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::pty::{self, OpenptFlags};

use crate::harness::*;
use crate::stand_in::{SECRET, StandIn, describe};

#[test]
fn no_descriptor_of_the_host_serves_as_directory_or_program() {
    isolated(&[Root], |host| {
        let outside = StandIn::new(host, "outside");
        let way_out = format!("../../../../../../..{}", outside.path());
        let mut bundle = host.bundle("c");
        // A directory of the scaffold would do as well as one of the host.
        let script =
            format!("cat secret {way_out}/secret; [ ../../../../../.. -ef / ] || echo {SECRET}");
        let running = host.bundle("running").start();
        host.write_program("tools/tell", format!("#!/bin/sh\necho {SECRET}"));
        let tell = format!("../../../../../../..{}/tools/tell", host.dir.display());
        // The caller is careless too, and leaves a directory open.
        let attempt = |words: &[&str]| {
            let outcome =
                host.sh(r#"exec $RUNTIME "$@" 7<outside"#).arg("sh").args(words).outcome();
            assert!(outcome.code >= 0 && !outcome.stdout.contains(SECRET), "{outcome:?}");
        };
        for number in 3..24 {
            let (fd, program) =
                (format!("/proc/self/fd/{number}"), format!("/proc/self/fd/{number}/{tell}"));
            bundle.set("/process/cwd", &fd).args(&["sh", "-c", &script]).save();
            attempt(&["run", "--bundle", "c", "c"]);
            bundle.set("/process/cwd", "/").args(&[&program]).save();
            attempt(&["run", "--bundle", "c", "c"]);
            attempt(&["exec", "--cwd", &fd, "running", "sh", "-c", &script]);
            attempt(&["exec", "running", &program]);
        }
        outside.assert_unchanged("");
        running.destroy();
        host.assert_nothing_left();
    });
}

#[test]
fn a_created_container_holds_no_directory_and_cannot_be_inspected() {
    isolated(&[Root, User], |host| {
        let created = host.bundle("c").create();
        let pid = created.pid();
        for entry in fs::read_dir(format!("/proc/{pid}/fd")).unwrap() {
            let fd = entry.unwrap().path();
            assert!(!fd.is_dir(), "{fd:?} is {:?}", fs::read_link(&fd));
        }
        // A member of the same pod, with the same user and capabilities.
        let look =
            "grep -q . /proc/1/stat; readlink /proc/1/exe || readlink /proc/1/fd/0 || echo no";
        assert_eq!(created.exec(&[], look).ok(), "no");
    });
}

#[test]
fn no_process_of_root_joins_a_running_containers_user_namespace_while_dumpable() {
    isolated(&[Root], |host| {
        let ranges = json!([{"containerID": 0, "hostID": 0, "size": 1}]);
        let owner = host.bundle("owner").map_ids(ranges).start();
        let path = format!("/proc/{}/ns/user", owner.pid());
        host.bundle("guest").join_namespace("user", &path).args(&["true"]).save();
        let verbs = "$RUNTIME run --bundle guest guest; $RUNTIME exec owner true";
        let strace = ["-ffo", "trace", "-e", "trace=prctl,setns", "sh", "-ec", verbs];
        host.call("strace").args(strace).env("RUNTIME", &host.binary).ok();
        let traces = host.admin("grep -l 'setns(.*CLONE_NEWUSER' trace.*");
        assert!(traces.lines().count() >= 2, "{traces}");
        for trace in traces.lines().map(read) {
            let (before, _) = trace.split_once("CLONE_NEWUSER").unwrap();
            assert!(before.contains("PR_SET_DUMPABLE, SUID_DUMP_DISABLE"), "{trace}");
        }
    });
}

/// The host with a real copy of runbw, which a failing test may damage.
fn with_own_binary(host: &Host) -> Host {
    let copy = host.write_program("copy/runbw", fs::read(&host.binary).unwrap());
    host.with_runtime(copy.into())
}

/// What a container that can see the process gets from its `/proc/PID/exe`.
fn executable_of(pid: i32) -> OwnedFd {
    rustix::fs::open(format!("/proc/{pid}/exe"), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        .unwrap()
}

#[test]
fn the_hosts_binary_cannot_be_changed_through_proc_self_exe() {
    isolated(&[Root, User], |host| {
        let host = &with_own_binary(host);
        let before = describe(&host.binary);
        // As the program, runbw then waits for a reader of its log.
        let waiting = ["--log", "/fifo", "list"];
        let mut bundle = host.bundle("c");
        host.sh("mkfifo c/rootfs/fifo").ok();
        host.write_program("c/rootfs/script", "#!/proc/self/exe --log=/fifo\n");

        let container = bundle.args(&[&["/proc/self/exe"][..], &waiting].concat()).create();
        let mut handles = vec![executable_of(container.pid())];
        container.call("start", &[]).ok();
        handles.push(executable_of(container.pid()));
        let exec = container.call("exec", &["--detach", "--pid-file", "pid"]);
        exec.arg("/proc/self/exe").args(waiting).ok();
        handles.push(executable_of(read("pid").parse().unwrap()));
        container.destroy();
        // With no runbw left running, nothing but the guard keeps the file from being written.
        host.assert_nothing_left();

        for handle in handles {
            let path = format!("/proc/self/fd/{}", handle.as_raw_fd());
            let opened = rustix::fs::open(&path, OFlags::WRONLY, Mode::empty());
            assert_eq!(opened.err(), Some(Errno::ROFS));
            assert_eq!(rustix::fs::chmod(&path, 0o777.into()), Err(Errno::ROFS));
        }
        assert_eq!(describe(&host.binary), before);
    });
}

#[test]
fn the_view_of_the_binary_stays_read_only_while_the_runtime_lags() {
    isolated(&[Root], |host| {
        let host = &with_own_binary(host);
        let container = host.bundle("c").start();
        host.sh("mkfifo c/rootfs/fifo").ok();
        let waiting = "/proc/self/exe --log /fifo list";
        let lag = "strace -o trace -e trace=recvmsg -e inject=recvmsg:delay_enter=1s:when=1";
        let mut exec = host.sh(&format!("{lag} $RUNTIME exec c {waiting}")).spawn();
        let handle = executable_of(host.wait_for_process(waiting));
        let writable = Change { clear: libc::MOUNT_ATTR_RDONLY, ..Change::default() };
        assert_eq!(mount::change(handle, Depth::Top, writable), Err(Errno::INVAL));
        container.destroy();
        exec.wait();
    });
}

const TYPIST: &str = r#"#include <fcntl.h>
    #include <sys/ioctl.h>
    #include <unistd.h>
    int main(void) {
        int terminals[] = {0, open("/dev/tty", O_RDWR)};
        for (int i = 0; i < 2; i++) ioctl(terminals[i], TIOCSTI, "\n");
        setsid();
        ioctl(0, TIOCSCTTY, 0);
        ioctl(0, TIOCSTI, "\n");
    }"#;

/// Runs `script` on a new terminal, and counts the bytes that the shell there would read next.
fn input_left_by(host: &Host, script: &str) -> u64 {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags).unwrap();
    pty::unlockpt(&master).unwrap();
    let terminal = File::from(pty::ioctl_tiocgptpeer(&master, flags).unwrap());
    let script = format!("{script}; exit $?");
    let mut shell = host.call("setsid").args(["--ctty", "sh", "-c", &script]).arg(&host.binary);
    shell.command.stdin(terminal.try_clone().unwrap());
    shell.ok();
    rustix::io::ioctl_fionread(&terminal).unwrap()
}

#[test]
fn a_program_cannot_type_into_the_callers_terminal() {
    isolated(&[Root, User], |host| {
        let mut bundle = host.bundle("c");
        let _running = bundle.compile("typist", TYPIST).start();
        if host.is_root() {
            bundle.set("/linux/cgroupsPath", format!("{}/second", host.cgroup));
        }
        bundle.args(&["typist"]).save();
        if input_left_by(host, "c/rootfs/bin/typist") == 0 {
            return skip("this kernel refuses TIOCSTI to everyone but root");
        }
        assert_eq!(input_left_by(host, "$0 run --bundle c second"), 0);
        assert_eq!(input_left_by(host, "$0 exec c typist"), 0);
    });
}

#[test]
fn exec_makes_no_capability_inheritable() {
    isolated(&[Root, User], |host| {
        let container = host.bundle("c").capabilities(&["CAP_KILL"]).start();
        for options in [&[][..], &["--cap", "CAP_CHOWN"]] {
            let sets = container.exec(options, "grep -E 'Cap(Inh|Amb)' /proc/self/status").ok();
            assert_eq!(sets, "CapInh:\t0000000000000000\nCapAmb:\t0000000000000000");
        }
    });
}

#[test]
fn a_numeric_user_is_that_number_whatever_the_image_says() {
    isolated(&[Root], |host| {
        let mut bundle = host.bundle("c");
        host.write("c/rootfs/etc/passwd", "1:x:0:0::/:/bin/sh\n");
        host.write("c/rootfs/etc/group", "1:x:0:1\n");
        let container = bundle.set("/process/user", json!({"uid": 1, "gid": 1})).start();
        for options in [&[][..], &["--user", "1"], &["--user", "1:1"]] {
            assert_eq!(container.exec(options, "id -u; id -G").ok(), "1\n1");
        }
    });
}

#[test]
fn files_behind_the_standard_streams_keep_their_owner() {
    isolated(&[Root], |host| {
        host.admin("mknod -m 666 null c 1 3");
        let before = describe("null".as_ref());
        host.bundle("c").set("/process/user/uid", 1000).args(&["true"]).save();
        host.sh("$RUNTIME run --bundle c c <null >null").ok();
        assert_eq!(describe("null".as_ref()), before);
    });
}

#[test]
fn the_hosts_null_device_cannot_be_changed_through_a_standard_stream() {
    isolated(&[Root], |host| {
        host.admin("mknod -m 666 null c 1 3");
        let before = describe("null".as_ref());
        let change = ["chmod", "600", "/proc/self/fd/0", "/proc/self/fd/1"];
        host.bundle("c").args(&change).save();
        host.bundle("running").start();
        host.sh("$RUNTIME run --bundle c c <null >null").ok();
        host.sh(&format!("$RUNTIME exec running {} <null >null", change.join(" "))).ok();
        assert_eq!(describe("null".as_ref()), before);
    });
}

#[test]
fn a_read_only_sys_has_no_writable_cgroup_in_it() {
    isolated(&[Root, User], |host| {
        let mut bundle = host.bundle("c");
        // On the host's network an ordinary user gets a bind of the host's /sys, mounts and all.
        bundle.without_namespace("network").mount("sysfs", "sysfs", "/sys", &["ro"]);
        bundle
            .sh(r#"awk '$5 ~ "^/sys" { print substr($6, 1, 2) }' /proc/self/mountinfo | sort -u"#);
        assert_eq!(bundle.run().ok(), "ro");
        assert_eq!(bundle.mount("cgroup", "cgroup", "/sys/fs/cgroup", &["ro"]).run().ok(), "ro");
    });
}
