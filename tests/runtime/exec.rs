//! Further processes in a running container.

use crate::prelude::*;

/// Writes the bundle's process, with this script, to process.json.
fn process_file(host: &Host, bundle: &mut Bundle, script: &str) {
    host.write("process.json", bundle.sh(script).config["process"].to_string());
}

#[test]
fn exec_returns_the_output_and_exit_code() {
    test(BOTH, |host| {
        let container = host.bundle("c").start();
        let outcome = container.exec(&[], "cat; echo err >&2; exit 42").stdin("in").outcome();
        assert_eq!((outcome.code, &*outcome.stdout, &*outcome.stderr), (42, "in", "err\n"));
        assert_eq!(container.exec(&[], "kill -9 $$").outcome().code, 137);
        assert_eq!(container.status(), "running");
    });
}

#[test]
fn options_after_the_id_belong_to_the_program() {
    test(BOTH, |host| {
        let container = host.bundle("c").start();
        assert_eq!(
            container.call("exec", &[]).args(["echo", "--cwd", "-d", "--", "--help"]).ok(),
            "--cwd -d -- --help"
        );
    });
}

#[test]
fn exec_is_confined_exactly_as_the_first_process() {
    test(MANY_IDS, |host| {
        let show = format!(
            "{}; cd /proc/self; for n in ns/*; do readlink $n; done; cat cgroup limits oom_score_adj mountinfo; umask",
            status_of("Uid|Gid|Groups|Cap...|NoNewPrivs|Seccomp|Seccomp_filters")
        );
        let mut bundle = host.bundle("c");
        bundle
            .namespace("cgroup")
            .namespace("time")
            .capabilities(&["CAP_KILL"])
            .set("/process/oomScoreAdj", 500);
        bundle.set("/process/user", json!({"uid": 1000, "gid": 100, "umask": 0o27}));
        bundle.set("/process/user/additionalGids", host.is_root().then_some([7]));
        bundle.push("/process/rlimits", json!({"type": "RLIMIT_NOFILE", "soft": 100, "hard": 200}));
        bundle.set("/linux/seccomp", json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["acct"], "action": "SCMP_ACT_ERRNO"}]}));
        let container = bundle.sh(&format!("{show}; echo end; exec sleep 1000")).start();
        container.output.wait_for("end\n");
        assert_eq!(container.exec(&[], &show).ok() + "\nend\n", container.output.stdout());
    });
}

#[test]
fn exec_inherits_the_environment_and_directory_unless_told_otherwise() {
    test(BOTH, |host| {
        let container = host.bundle("c").env("A=1").env("B=1").set("/process/cwd", "/etc").start();
        assert_eq!(container.exec(&[], "echo $A $B $(pwd)").ok(), "1 1 /etc");
        assert_eq!(
            container
                .exec(&["-e", "B=2,3", "-e", "C=4", "--cwd", "/tmp"], "echo $A $B $C $(pwd)")
                .ok(),
            "1 2,3 4 /tmp"
        );
    });
}

#[test]
fn exec_takes_a_user_and_groups() {
    test(ROOT, |host| {
        let container = host.bundle("c").start();
        assert_eq!(
            container.exec(&["--user", "1000:100"], "echo $(id -u) $(id -g) $HOME").ok(),
            "1000 100 /home/user"
        );
        assert_eq!(container.exec(&["-u", "1000"], "id -g").ok(), "0");
        assert_eq!(container.exec(&["-g", "5", "-g", "6"], &status_of("Groups")).ok(), "5 6");
    });
}

#[test]
fn exec_adds_capabilities_and_makes_none_inheritable() {
    test(BOTH, |host| {
        let container = host.bundle("c").capabilities(&["CAP_CHOWN"]).start();
        let show = status_of("CapInh|CapEff|CapAmb");
        assert_eq!(container.exec(&[], &show).ok(), format!("{0:016x}\n{1:016x}\n{0:016x}", 0, 1));
        assert_eq!(
            container.exec(&["--cap", "CAP_KILL"], &show).ok(),
            format!("{0:016x}\n{1:016x}\n{0:016x}", 0, 0x21)
        );
    });
}

#[test]
fn capability_added_by_exec_reaches_another_user_if_it_is_inheritable() {
    test(MANY_IDS, |host| {
        let mut bundle = host.bundle("c");
        bundle.capabilities(&["CAP_KILL"]).set("/process/capabilities/inheritable", ["CAP_KILL"]);
        let container = bundle.set("/process/user/uid", 1000).start();
        let effective = |options| container.exec(options, &status_of("CapEff")).ok();
        assert_eq!(effective(&[]), "0000000000000000");
        assert_eq!(effective(&["--cap", "CAP_KILL"]), "0000000000000020");
    });
}

#[test]
fn exec_can_forbid_new_privileges() {
    test(BOTH, |host| {
        let container = host.bundle("c").set("/process/noNewPrivileges", false).start();
        assert_eq!(container.exec(&[], &status_of("NoNewPrivs")).ok(), "0");
        assert_eq!(container.exec(&["--no-new-privs"], &status_of("NoNewPrivs")).ok(), "1");
    });
}

#[test]
fn process_file_replaces_the_configs_process() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        let container = bundle.clone().env("FIRST=1").start();
        bundle.env("SECOND=2").set("/process/cwd", "/tmp").capabilities(&["CAP_KILL"]);
        process_file(
            host,
            &mut bundle,
            &format!("echo $FIRST $SECOND $(pwd) $({})", status_of("CapEff")),
        );
        assert_eq!(
            container.call("exec", &["--process", "process.json"]).ok(),
            "2 /tmp 0000000000000020"
        );
    });
}

#[test]
fn detached_process_becomes_the_callers_child() {
    test(BOTH, |host| {
        become_subreaper();
        let mut bundle = host.bundle("c");
        let container = bundle.start();
        process_file(host, &mut bundle, "until [ -e /go ]; do sleep 0.01; done; exit 9");
        container
            .call("exec", &["--process", "process.json", "--detach", "--pid-file", "pid"])
            .ok();
        assert_eq!(namespace_of(read("pid"), "pid"), namespace_of(container.pid(), "pid"));
        host.write("c/rootfs/go", "");
        assert_eq!(reap("pid"), Some(9));
    });
}

#[test]
fn exec_passes_signals_on() {
    test(BOTH, |host| {
        let container = host.bundle("c").start();
        let mut exec = container
            .exec(&[], "trap 'exit 5' TERM; echo up; sleep 1000 >/dev/null 2>&1 & wait")
            .spawn();
        exec.wait_for("up");
        exec.signal(Signal::TERM);
        assert_eq!(exec.wait().code, 5);
    });
}

#[test]
fn exec_preserves_descriptors() {
    test(BOTH, |host| {
        host.bundle("c").start();
        host.write("file", "kept\n");
        let exec = format!(
            "$RUNTIME exec --preserve-fds 2 c sh -c 'cat <&4; {LIST_DESCRIPTORS}' 3<file 4<file 5<file"
        );
        assert_eq!(host.sh(&exec).ok(), "kept\n0\n1\n2\n3\n4");
    });
}

#[test]
fn exec_works_in_a_created_container() {
    test(BOTH, |host| {
        let container = host.bundle("c").create();
        assert_eq!(container.exec(&[], "echo early").ok(), "early");
        assert_eq!(container.status(), "created");
    });
}

#[test]
fn exec_works_without_a_pid_namespace() {
    test(BOTH, |host| {
        let container = host.bundle("c").without_pid_namespace().start();
        assert_eq!(
            container.exec(&[], "readlink /proc/self/ns/mnt").ok(),
            namespace_of(container.pid(), "mnt")
        );
    });
}

#[test]
fn exec_in_a_stopped_container_is_refused() {
    test(BOTH, |host| {
        let container = host.bundle("c").sh("true").start();
        container.wait_until_stopped();
        assert_error(host, container.exec(&[], "true"), "stopped");
    });
}

#[test]
fn exec_in_a_paused_container_is_refused_or_waits_when_told_to() {
    test(ROOT, |host| {
        let container = host.bundle("c").start();
        container.call("pause", &[]).ok();
        assert_error(host, container.exec(&[], "true"), "paused");
        let mut exec = container.exec(&["--ignore-paused"], "echo resumed").spawn();
        container.call("resume", &[]).ok();
        assert_eq!(exec.wait().ok(), "resumed");
    });
}

#[test]
fn exec_joins_a_sub_cgroup_that_exists_inside_the_containers() {
    test(ROOT, |host| {
        let container = host.bundle("c").start();
        let dirs = host.cgroups();
        let is_v1 = dirs.len() > 1;
        std::fs::create_dir(
            dirs.iter()
                .find(|dir| !is_v1 || dir.starts_with("/sys/fs/cgroup/pids"))
                .unwrap()
                .join("sub"),
        )
        .unwrap();
        let option = if is_v1 { "pids:sub" } else { "sub" };
        assert_has(&container.exec(&["--cgroup", option], "cat /proc/self/cgroup").ok(), "/c/sub");
        assert_error(host, container.exec(&["--cgroup", "absent"], "true"), "absent");
        assert_error(host, container.exec(&["--cgroup", ".."], "true"), "..");
    });
}

#[test]
fn failed_exec_gives_255_and_leaves_the_container_as_it_was() {
    test(BOTH, |host| {
        let container = host.bundle("c").start();
        let outcome = container.call("exec", &["--detach"]).arg("absent").outcome();
        outcome.fails("executable file not found in");
        assert_eq!(outcome.code, 255);
        container.call("exec", &[]).arg("/etc/passwd").fails("permission denied");
        container.exec(&["--cwd", "/absent"], "true").fails("no such file or directory");
        assert_error(host, container.call("exec", &["-p", "absent.json"]), "absent.json");
        container.call("exec", &[]).fails("");
        assert_eq!(container.status(), "running");
        eventually("it is alone", || host.processes().len() == 1);
    });
}

#[test]
fn exec_ignores_later_edits_to_the_config() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        let container = bundle.start();
        bundle.capabilities(&["CAP_SYS_ADMIN"]).save();
        assert_eq!(container.exec(&[], &status_of("CapEff")).ok(), "0000000000000000");
    });
}

#[test]
fn process_file_without_capabilities_has_the_containers() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        let container = bundle.capabilities(&["CAP_KILL"]).start();
        process_file(host, bundle.unset("/process/capabilities"), &status_of("CapEff"));
        assert_eq!(container.call("exec", &["-p", "process.json"]).ok(), "0000000000000020");
    });
}

#[test]
fn process_file_without_limits_or_priorities_has_the_containers() {
    test(BOTH, |host| {
        let mut plain = bundle_with_probe(host);
        let mut limited = plain.clone();
        limited.push("/process/rlimits", json!({"type": "RLIMIT_NOFILE", "soft": 99, "hard": 99}));
        limited.set("/process/scheduler", json!({"policy": "SCHED_BATCH", "nice": 19}));
        limited.set("/process/ioPriority", json!({"class": "IOPRIO_CLASS_BE", "priority": 6}));
        let container = limited.set("/process/oomScoreAdj", 987).start();
        let script = "ulimit -n; probe scheduler; ionice; cat /proc/self/oom_score_adj";
        process_file(host, &mut plain, script);
        let seen = container.call("exec", &["-p", "process.json"]).ok();
        assert_eq!(seen, "99\npolicy 3 nice 19\nbest-effort: prio 6\n987");
    });
}

#[test]
fn exec_finds_the_root_without_a_mount_namespace() {
    test(ROOT, |host| {
        let container = host.bundle("c").without_namespace("mount").start();
        assert_eq!(container.exec(&[], "ls /etc").ok(), "group\npasswd");
    });
}
