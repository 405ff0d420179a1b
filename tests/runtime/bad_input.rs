//! Configs and arguments that are wrong, or only unusual.

use crate::prelude::*;

/// Demands that each value, put at its path in a good config, is refused with the given words.
#[track_caller]
fn assert_each_refused(host: &Host, cases: Value) {
    let bundle = host.bundle("c");
    for case in cases.as_array().unwrap() {
        println!("{case}");
        assert_refused(
            host,
            bundle.clone().set(case[0].as_str().unwrap(), &case[1]),
            case[2].as_str().unwrap(),
        );
    }
}

fn run_text(host: &Host, config: impl AsRef<[u8]>) -> Call {
    host.write("c/config.json", config);
    host.runtime(&["run", "-b", "c", "c"])
}

#[test]
fn missing_bundle_or_config_is_named() {
    test(BOTH, |host| {
        assert_error(host, host.runtime(&["create", "-b", "absent", "c"]), "absent");
        assert_error(host, host.runtime(&["create", "c"]), "config.json");
        host.assert_nothing_left();
    });
}

#[test]
fn broken_json_is_refused_with_its_place() {
    test(BOTH, |host| {
        for text in ["", "{\"ociVersion\": \"1.0", "{\n// comment\n}", "{\"a\": [1,]}", "{'a': 1}"]
        {
            assert_error(host, run_text(host, text), "line");
        }
        host.assert_nothing_left();
    });
}

#[test]
fn crlf_nulls_and_unknown_keys_change_nothing() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        for path in [
            "/hooks",
            "/annotations",
            "/process/rlimits",
            "/process/user/additionalGids",
            "/process/capabilities/ambient",
            "/mounts/0/options",
            "/linux/devices",
            "/linux/seccomp",
            "/linux/resources",
            "/linux/sysctl",
            "/linux/maskedPaths",
        ] {
            bundle.set(path, Value::Null);
        }
        bundle.set("/future", json!({"a": [1]})).set("/process/future", 1).sh("echo ran");
        assert_eq!(
            run_text(host, format!("{:#}", bundle.config).replace('\n', "\r\n")).ok(),
            "ran"
        );
    });
}

#[test]
fn empty_strings_and_objects_mean_unset() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        for path in [
            "/hostname",
            "/process/apparmorProfile",
            "/process/selinuxLabel",
            "/linux/mountLabel",
            "/linux/rootfsPropagation",
            "/linux/namespaces/0/path",
        ] {
            bundle.set(path, "");
        }
        assert_eq!(
            bundle
                .set("/hooks", json!({}))
                .set("/linux/resources", json!({}))
                .sh("echo $$")
                .run()
                .ok(),
            "1"
        );
    });
}

#[test]
fn byte_order_mark_changes_nothing() {
    test(BOTH, |host| {
        let config = host.bundle("c").sh("echo ran").config.to_string();
        assert_eq!(run_text(host, format!("\u{feff}{config}")).ok(), "ran");
    });
}

#[test]
fn miscased_keys_still_count() {
    test(ROOT, |host| {
        let mut bundle = host.bundle("c");
        bundle.set("/process/user/uid", 1000).sh(&status_of("Uid|NoNewPrivs"));
        let config = bundle
            .config
            .to_string()
            .replace("\"uid\"", "\"UID\"")
            .replace("noNewPrivileges", "NoNewprivileges");
        assert_eq!(run_text(host, config).ok(), "1000 1000 1000 1000\n1");
    });
}

#[test]
fn wrong_process_fields_are_named() {
    test(BOTH, |host| {
        assert_each_refused(
            host,
            json!([
                ["/process/args", [], "process.args"],
                ["/process/args", "sh", "process.args"],
                ["/process/cwd", "relative", "process.cwd"],
                ["/process/cwd", "/etc/passwd", "/etc/passwd"],
                ["/process/user/uid", -1, "process.user.uid"],
                ["/process/user/uid", u32::MAX, "process.user.uid: 4294967295 is not a valid id"],
                ["/process/user/uid", "root", "process.user.uid"],
                ["/process/terminal", "yes", "process.terminal"],
                ["/process/rlimits", [{"type": "RLIMIT_NOTHING", "soft": 1, "hard": 1}], "rlimits[0]"],
                ["/process/rlimits", [{"type": "RLIMIT_NOFILE", "soft": 200, "hard": 100}], "RLIMIT_NOFILE"],
                ["/process/oomScoreAdj", 5000, "oom"],
                ["/process", null, "process"],
            ]),
        );
    });
}

#[test]
fn wrong_roots_and_mounts_are_named() {
    test(BOTH, |host| {
        assert_each_refused(
            host,
            json!([
                ["/root", null, "root"],
                ["/root/path", "absent", "absent"],
                ["/root/path", "config.json", "config.json"],
                ["/mounts/2", {"destination": "/m", "source": "/absent", "options": ["bind"]}, "/absent"],
                ["/mounts/2", {"destination": "/m", "source": "x", "type": "nofs"}, "nofs"],
                ["/mounts/2", {"destination": "/m", "type": "tmpfs", "options": ["nonsense=1"]}, "nonsense"],
                ["/mounts/2", {"destination": "/etc/passwd", "type": "tmpfs"}, "/etc/passwd"],
                ["/mounts/2", {"destination": "/etc", "source": "config.json", "options": ["bind"]}, "/etc"],
                ["/mounts/2", {"destination": "/proc/sys", "type": "tmpfs"}, "/proc/sys"],
                ["/mounts/2", {"destination": "/m", "source": "a\u{0}b", "options": ["bind"]}, "NUL"],
                ["/linux/rootfsPropagation", "sideways", "rootfsPropagation"],
            ]),
        );
    });
}

#[test]
fn wrong_linux_fields_are_named() {
    test(BOTH, |host| {
        assert_each_refused(
            host,
            json!([
                ["/linux/namespaces/1/type", "galaxy", "namespaces[1]"],
                ["/linux/namespaces/1/type", "pid", "namespaces"],
                ["/linux/timeOffsets", {"boottime": {"secs": 1}}, "timeOffsets"],
                ["/linux/devices", [{"path": "/dev/x", "type": "z", "major": 1, "minor": 3}], "devices[0]"],
                ["/linux/personality", {"domain": "VMS"}, "personality"],
                ["/linux/memoryPolicy", {"mode": "MPOL_BIND", "nodes": "x"}, "memoryPolicy"],
                ["/linux/seccomp", {"defaultAction": "SCMP_ACT_SHRUG"}, "defaultAction"],
                ["/hostname", "h".repeat(100), "hostname"],
            ]),
        );
    });
}

#[test]
fn mappings_without_a_user_namespace_are_refused() {
    test(ROOT, |host| {
        let mut bundle = host.bundle("c");
        bundle.map_ids(json!([{"containerID": 0, "hostID": 1000, "size": 1}]));
        assert_refused(host, bundle.without_namespace("user"), "uidMappings");
    });
}

#[test]
fn gap_that_would_mean_root_is_refused() {
    test(ROOT, |host| {
        let mut bundle = host.bundle("c");
        assert_refused(host, bundle.map_ids(json!([{"containerID": 0, "size": 1}])), "hostID");
    });
}

#[test]
fn restriction_that_a_mount_would_drop_is_refused() {
    test(BOTH, |host| {
        let bundle = host.bundle("c");
        for (option, words) in [("readonly", "not an option"), ("ro,size=1m", "item of its own")] {
            assert_refused(host, bundle.clone().bind("rootfs/etc", "/m", &["bind", option]), words);
        }
    });
}

#[test]
fn what_the_spec_forbids_is_refused() {
    test(BOTH, |host| {
        let limit = json!({"type": "RLIMIT_NOFILE", "soft": 100, "hard": 100});
        assert_each_refused(
            host,
            json!([
                ["/process/rlimits", [limit, limit], "RLIMIT_NOFILE"],
                ["/hooks/prestart", [{"path": "true"}], "hooks.prestart[0]"],
                ["/hooks/prestart", [{"path": "/bin/true", "timeout": 0}], "timeout"],
                ["/ociVersion", "2.0.0", "ociVersion"],
                ["/process/args/1", "a\u{0}b", "process.args"],
            ]),
        );
    });
}

#[test]
fn label_that_cannot_be_applied_is_refused() {
    test(BOTH, |host| {
        assert_refused(
            host,
            host.bundle("c").set("/process/apparmorProfile", "runbw-absent"),
            "runbw-absent",
        );
    });
}

#[test]
fn intel_rdt_checkpoint_and_restore_are_refused_by_name() {
    test(ROOT, |host| {
        host.runtime(&["checkpoint", "c"]).fails("not supported");
        host.runtime(&["restore", "c"]).fails("not supported");
        assert_refused(host, host.bundle("c").set("/linux/intelRdt/closID", "gold"), "intelRdt");
    });
}

#[test]
fn id_that_is_no_plain_name_is_refused() {
    test(BOTH, |host| {
        host.bundle("c").save();
        for id in ["../x", "a/b", ".", "..", "", "a b", "a\nb"] {
            assert_error(host, host.runtime(&["create", "-b", "c", id]), "id");
        }
        host.assert_nothing_left();
    });
}

#[test]
fn id_may_be_long_and_hold_punctuation() {
    test(BOTH, |host| {
        let id = format!("A_b+c-d.{}", "0".repeat(200));
        assert_eq!(host.bundle(&id).sh("echo ran").run().ok(), "ran");
    });
}

#[test]
fn pid_file_that_cannot_be_written_fails_create() {
    test(BOTH, |host| {
        assert_error(
            host,
            host.bundle("c").call("create", &["--pid-file", "absent/pid"]),
            "absent",
        );
        host.assert_nothing_left();
    });
}

#[test]
fn unknown_verb_or_option_or_wrong_count_of_arguments_fails() {
    test(BOTH, |host| {
        for args in [
            &["fly"][..],
            &["create"],
            &["state", "a", "b"],
            &["list", "--fly"],
            &["list", "-f", "xml"],
        ] {
            assert!(host.runtime(args).outcome().code > 0, "{args:?}");
        }
    });
}

#[test]
fn selinux_label_is_refused_where_selinux_is_off() {
    test(BOTH, |host| {
        if exists("/sys/fs/selinux/enforce") {
            return skip("SELinux is on");
        }
        let label = "system_u:system_r:container_t:s0";
        assert_refused(host, host.bundle("c").set("/process/selinuxLabel", label), "selinuxLabel");
    });
}

#[test]
fn a_failure_of_init_is_told_while_a_large_environment_is_on_its_way() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        for number in 0..10 {
            bundle.env(&format!("V{number}={}", "x".repeat(100_000)));
        }
        assert_refused(host, bundle.mount("proc", "proc", "/mnt", &["bogus=1"]), "bogus");
    });
}
