//! The six hooks: when and where they run, what they are told, and what their failure does.

use crate::prelude::*;

const DURING_CREATE: [&str; 3] = ["prestart", "createRuntime", "createContainer"];

/// Adds a hook whose script runs in the directory `/tmp` of the container's root.
fn hook<'a>(bundle: &'a mut Bundle, name: &str, script: &str) -> &'a mut Bundle {
    let dir = if name == "startContainer" { "/tmp".into() } else { bundle.rootfs.join("tmp") };
    let script = format!("cd {}; {script}", dir.display());
    let hook =
        json!({"path": "/bin/sh", "args": ["sh", "-ec", script], "env": ["PATH=/usr/bin:/bin"]});
    bundle.push(&format!("/hooks/{name}"), hook)
}

fn all_hooks(host: &Host, script: &str) -> Bundle {
    let mut bundle = host.bundle("c");
    for name in DURING_CREATE.into_iter().chain(["startContainer", "poststart", "poststop"]) {
        hook(&mut bundle, name, &script.replace("NAME", name));
    }
    bundle
}

fn note(name: &str) -> String {
    read(format!("c/rootfs/tmp/{name}")).trim().replace('\n', " ")
}

#[test]
fn each_hook_runs_during_its_verb_in_order() {
    test(BOTH, |host| {
        let mut bundle = all_hooks(host, "echo NAME >>order");
        bundle.unset("/hooks/poststart");
        let container = hook(&mut bundle, "createRuntime", "echo second >>order").create();
        assert_eq!(note("order"), "prestart createRuntime second createContainer");
        host.write("c/rootfs/tmp/order", "");
        container.call("start", &[]).ok();
        if host.is_runc() {
            // Its `start` does not wait for the hook.
            eventually("the hook has run", || !note("order").is_empty());
        }
        assert_eq!(note("order"), "startContainer");
        container.destroy();
        assert_eq!(note("order"), "startContainer poststop");
    });
}

#[test]
fn hook_reads_the_state_on_standard_input() {
    test(BOTH, |host| {
        let mut bundle = all_hooks(host, "cat >NAME");
        let container = bundle.set("/annotations/a", "b").start();
        let pid = container.pid();
        container.destroy();
        let state = |name| serde_json::from_str::<Value>(&note(name)).unwrap();
        for (name, status) in [
            ("prestart", "created"),
            ("createRuntime", "created"),
            ("createContainer", "created"),
            ("startContainer", "created"),
            ("poststop", "stopped"),
        ] {
            let expected = json!(["c", status, bundle.dir, {"a": "b"}]);
            assert_eq!(
                json!(
                    ["id", "status", "bundle", "annotations"].map(|key| state(name)[key].clone())
                ),
                expected,
                "{name}"
            );
        }
        for name in ["prestart", "createRuntime", "poststart"] {
            assert_eq!(state(name)["pid"], pid, "{name}");
        }
    });
}

#[test]
fn hook_runs_in_the_namespaces_that_the_spec_gives() {
    test(BOTH, |host| {
        let kinds = ["mnt", "net", "pid"];
        let container =
            all_hooks(host, "for n in mnt net pid; do readlink /proc/self/ns/$n; done >NAME")
                .start();
        let [outside, inside] = ["self".to_owned(), container.pid().to_string()]
            .map(|pid| kinds.map(|kind| namespace_of(&pid, kind)).join(" "));
        // runc's `start` does not wait for the hook.
        eventually("the program runs", || {
            read(format!("/proc/{}/comm", container.pid())) == "sleep\n"
        });
        container.destroy();
        for name in ["prestart", "createRuntime", "poststart", "poststop"] {
            assert_eq!(note(name), outside, "{name}");
        }
        for name in ["createContainer", "startContainer"] {
            assert_eq!(note(name), inside, "{name}");
        }
    });
}

#[test]
fn create_container_hook_finds_the_mounts_at_the_roots_host_path_and_can_add_one() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        host.write("driver/lib", "from the host");
        bundle.tmpfs("/m", &[]).set("/root/readonly", true);
        hook(
            &mut bundle,
            "createContainer",
            &format!("mkdir ../m/driver; mount --bind {} ../m/driver", host.mkdir("driver")),
        );
        assert_eq!(bundle.sh("cat /m/driver/lib").run().ok(), "from the host");
        assert!(!exists("c/rootfs/m/driver"));
        host.assert_nothing_left();
    });
}

#[test]
fn create_container_hook_starts_in_the_root() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle.push(
            "/hooks/createContainer",
            json!({"path": "/bin/sh", "args": ["sh", "-c", "echo hook >marker"]}),
        );
        assert_eq!(bundle.sh("cat /marker").run().ok(), "hook");
    });
}

#[test]
fn prestart_hook_can_enter_the_container_before_the_pivot() {
    test(ROOT, |host| {
        let mut bundle = host.bundle("c");
        let enter = r#"pid=$(sed -E 's/.*"pid": ?([0-9]+).*/\1/'); nsenter -t $pid -m touch $PWD/../m/hooked"#;
        hook(bundle.tmpfs("/m", &[]), "prestart", enter);
        assert_eq!(bundle.sh("ls /m").run().ok(), "hooked");
    });
}

#[test]
fn hook_has_its_own_arguments_and_environment() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        let script = format!(
            "cat /proc/$$/environ >{0}/environ; cat /proc/$$/cmdline >{0}/cmdline; true",
            host.dir.display()
        );
        bundle.push(
            "/hooks/prestart",
            json!({"path": "/bin/sh", "args": ["alias", "-c", script], "env": ["A=b=c"]}),
        );
        bundle.sh("true").run().ok();
        assert_eq!(read("environ"), "A=b=c\0");
        assert!(read("cmdline").starts_with("alias\0-c\0"));
    });
}

#[test]
fn hook_holds_only_the_standard_descriptors_and_blocks_no_signal() {
    test(BOTH, |host| {
        let script = "(ls /proc/self/fd >NAME); (grep SigBlk /proc/self/status >>NAME); true";
        all_hooks(host, script).sh("true").save();
        host.sh("$RUNTIME run -b c c 7</").ok();
        for name in ["prestart", "createContainer", "startContainer", "poststart", "poststop"] {
            // The last is the directory that ls reads.
            assert_eq!(note(name), "0 1 2 3 SigBlk:\t0000000000000000", "{name}");
        }
    });
}

#[test]
fn failing_hook_fails_create_and_shows_what_it_said() {
    test(BOTH, |host| {
        let bundle = host.bundle("c");
        for name in DURING_CREATE {
            let mut bundle = bundle.clone();
            hook(hook(&mut bundle, name, "echo no$((1+1))way >&2; exit 3"), name, "touch later");
            assert_has(&assert_refused(host, &bundle, name), "no2way");
            assert!(!exists("c/rootfs/tmp/later"));
        }
    });
}

#[test]
fn poststop_hook_runs_after_a_failed_create() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        hook(hook(&mut bundle, "createRuntime", "false"), "poststop", "touch cleaned");
        assert_refused(host, &bundle, "createRuntime");
        assert!(exists("c/rootfs/tmp/cleaned"));
    });
}

#[test]
fn poststop_hook_does_not_run_for_a_container_that_never_had_a_process() {
    test(ROOT, |host| {
        let mut bundle = host.bundle("c");
        hook(&mut bundle, "poststop", "touch cleaned").set("/linux/resources/cpu/cpus", "9999");
        assert_refused(host, &bundle, "cpu.cpus");
        assert!(!exists("c/rootfs/tmp/cleaned"));
    });
}

#[test]
fn failing_start_container_hook_keeps_the_program_from_running() {
    test(BOTH, |host| {
        hook(&mut host.bundle("c"), "startContainer", "false")
            .sh("touch /ran")
            .run()
            .fails("startContainer");
        assert!(!exists("c/rootfs/ran"));
        host.assert_nothing_left();
    });
}

#[test]
fn failing_poststart_hook_stops_the_container() {
    test(BOTH, |host| {
        hook(&mut host.bundle("c"), "poststart", "false").run().fails("poststart");
        host.assert_nothing_left();
    });
}

#[test]
fn failing_poststop_hook_is_a_warning_and_the_next_one_runs() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        let container =
            hook(hook(&mut bundle, "poststop", "false"), "poststop", "touch later").start();
        let outcome = container.call("delete", &["--force"]).outcome();
        assert_has(&(outcome.ok() + &outcome.stderr), "poststop");
        assert!(exists("c/rootfs/tmp/later"));
        host.assert_nothing_left();
    });
}

#[test]
fn failing_poststop_hook_is_named_by_its_position() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        hook(hook(&mut bundle, "poststop", "true"), "poststop", "false");
        let outcome = bundle.start().call("delete", &["--force"]).outcome();
        assert_has(&(outcome.ok() + &outcome.stderr), "poststop hook #1");
    });
}

#[test]
fn missing_hook_program_is_refused() {
    test(BOTH, |host| {
        assert_refused(
            host,
            host.bundle("c").push("/hooks/createRuntime", json!({"path": "/absent"})),
            "/absent",
        );
    });
}

#[test]
fn slow_hook_is_ended_at_its_timeout() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        hook(&mut bundle, "createRuntime", "exec sleep 1000")
            .set("/hooks/createRuntime/0/timeout", 1);
        assert_refused(host, &bundle, "createRuntime");
    });
}

#[test]
fn slow_hook_is_ended_with_its_children() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        hook(&mut bundle, "createRuntime", "sleep 1000; true")
            .set("/hooks/createRuntime/0/timeout", 1);
        assert_refused(host, &bundle, "createRuntime");
    });
}

#[test]
fn hook_may_ignore_a_large_state_and_write_much() {
    test(BOTH, |host| {
        let mut bundle = all_hooks(host, "head -c 300000 /dev/zero; head -c 300000 /dev/zero >&2");
        let outcome =
            bundle.set("/annotations/large", "x".repeat(200_000)).sh("echo own").run().outcome();
        assert_eq!(outcome.ok() + &outcome.stderr, "own");
    });
}

#[test]
fn hook_may_leave_a_daemon_that_holds_its_streams() {
    test(BOTH, |host| {
        assert_eq!(
            hook(&mut host.bundle("c"), "prestart", "sleep 1000 &").sh("echo ran").run().ok(),
            "ran"
        );
    });
}

#[test]
fn poststart_hook_is_told_that_the_container_runs() {
    test(BOTH, |host| {
        let container = hook(&mut host.bundle("c"), "poststart", "cat >state").create();
        assert!(!exists("c/rootfs/tmp/state"));
        container.call("start", &[]).ok();
        assert_eq!(serde_json::from_str::<Value>(&note("state")).unwrap()["status"], "running");
    });
}

#[test]
fn poststart_hook_has_its_place_in_a_run() {
    test(BOTH, |host| {
        all_hooks(host, "echo NAME >>order").sh("true").run().ok();
        assert_eq!(
            note("order"),
            "prestart createRuntime createContainer startContainer poststart poststop"
        );
    });
}
