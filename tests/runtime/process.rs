//! The program, its user, capabilities, limits and descriptors.

use std::process::Stdio;

use crate::prelude::*;

const CAPABILITY_SETS: &str = "CapInh|CapPrm|CapEff|CapBnd|CapAmb";

/// The inheritable, permitted, effective, bounding and ambient sets.
fn capability_sets(bundle: &mut Bundle) -> Vec<u64> {
    let sets = bundle.sh(&status_of(CAPABILITY_SETS)).run().ok();
    sets.lines().map(|set| u64::from_str_radix(set, 16).unwrap()).collect()
}

#[test]
fn arguments_arrive_unchanged() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle.args(&["printf", "[%s]", "", "a b", "--bind", "ü\n", "$x"]);
        assert_eq!(bundle.run().ok(), "[][a b][--bind][ü\n][$x]");
    });
}

#[test]
fn program_is_pid_1_and_leads_its_own_session() {
    test(BOTH, |host| {
        assert_eq!(host.bundle("c").sh("cut -d' ' -f1,5,6 /proc/$$/stat").run().ok(), "1 1 1");
    });
}

#[test]
fn relative_program_is_found_from_cwd() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        host.write_program("c/rootfs/work/tool", "#!/bin/sh\necho $0 in $(pwd)");
        assert_eq!(
            bundle.set("/process/cwd", "/work").args(&["./tool"]).run().ok(),
            "./tool in /work"
        );
    });
}

#[test]
fn path_search_passes_over_what_cannot_be_run() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        host.mkdir("c/rootfs/a/tool");
        host.write("c/rootfs/b/tool", "#!/bin/sh\necho b");
        host.write_program("c/rootfs/c/tool", "#!/bin/sh\necho c");
        assert_eq!(bundle.env("PATH=/absent:/a:/b:/c").args(&["tool"]).run().ok(), "c");
    });
}

#[test]
fn path_search_is_done_as_the_containers_user() {
    test(MANY_IDS, |host| {
        let mut bundle = host.bundle("c");
        host.write_program("c/rootfs/a/tool", "#!/bin/sh\necho a");
        host.write_program("c/rootfs/b/tool", "#!/bin/sh\necho b");
        host.sh("chmod 700 c/rootfs/a/tool").ok();
        bundle.env("PATH=/a:/b").args(&["tool"]);
        assert_eq!(bundle.run().ok(), "a");
        assert_eq!(bundle.set("/process/user", json!({"uid": 1000, "gid": 1000})).run().ok(), "b");
    });
}

#[test]
fn program_may_lie_on_a_mount() {
    test(BOTH, |host| {
        host.write_program("tools/tool", "#!/bin/sh\necho mounted");
        let mut bundle = host.bundle("c");
        bundle.bind(&host.mkdir("tools"), "/opt", &["bind"]).env("PATH=/opt");
        assert_eq!(bundle.args(&["tool"]).run().ok(), "mounted");
    });
}

#[test]
fn missing_cwd_is_created_on_a_read_only_root_too() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        assert_eq!(bundle.set("/process/cwd", "/a/b").args(&["pwd"]).run().ok(), "/a/b");
        assert_eq!(
            bundle.set("/process/cwd", "/c/d").set("/root/readonly", true).run().ok(),
            "/c/d"
        );
    });
}

#[test]
fn cwd_may_be_closed_to_the_user_or_to_all_but_the_user() {
    test(MANY_IDS, |host| {
        let mut bundle = host.bundle("c");
        let owner = if host.is_root() { 1000 } else { SUBORDINATE_IDS + 999 };
        host.admin(&format!("cd c/rootfs; chmod 700 root; install -d -m 700 -o {owner} mine"));
        bundle.set("/process/user", json!({"uid": 1000, "gid": 1000})).args(&["pwd"]);
        for cwd in ["/root", "/mine"] {
            assert_eq!(bundle.set("/process/cwd", cwd).run().ok(), cwd);
        }
    });
}

#[test]
fn user_and_group_are_set() {
    test(MANY_IDS, |host| {
        let mut bundle = host.bundle("c");
        bundle.set("/process/user", json!({"uid": 1000, "gid": 100})).sh(&status_of("Uid|Gid"));
        assert_eq!(bundle.run().ok(), "1000 1000 1000 1000\n100 100 100 100");
    });
}

#[test]
fn additional_groups_are_set() {
    test(ROOT, |host| {
        let mut bundle = host.bundle("c");
        assert_eq!(
            bundle.set("/process/user/additionalGids", [5, 77]).sh(&status_of("Groups")).run().ok(),
            "5 77"
        );
    });
}

#[test]
fn callers_groups_are_dropped() {
    test(ROOT, |host| {
        host.bundle("c").sh(&status_of("Groups")).save();
        assert_eq!(host.sh("setpriv --groups 11,12 $RUNTIME run -b c c").ok(), "");
    });
}

#[test]
fn callers_groups_are_kept_when_an_annotation_asks() {
    test(ROOT, |host| {
        host.bundle("c")
            .set("/annotations/run.oci.keep_original_groups", "1")
            .sh(&status_of("Groups"))
            .save();
        assert_eq!(host.sh("setpriv --groups 11,12 $RUNTIME run -b c c").ok(), "11 12");
    });
}

#[test]
fn umask_is_022_unless_given() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        assert_eq!(bundle.sh("umask").run().ok(), "0022");
        assert_eq!(bundle.set("/process/user/umask", 0o27).run().ok(), "0027");
        assert_eq!(bundle.set("/process/user/umask", 0).run().ok(), "0000");
    });
}

#[test]
fn root_has_exactly_the_capabilities_listed() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        assert_eq!(capability_sets(&mut bundle), [0; 5]);
        let bits = 1 << 5 | 1 << 39;
        assert_eq!(
            capability_sets(bundle.capabilities(&["CAP_KILL", "CAP_BPF"])),
            [0, bits, bits, bits, 0]
        );
    });
}

#[test]
fn other_user_keeps_only_ambient_capabilities() {
    test(MANY_IDS, |host| {
        let mut bundle = host.bundle("c");
        bundle.set("/process/user/uid", 1000).capabilities(&[
            "CAP_CHOWN",
            "CAP_KILL",
            "CAP_SETUID",
        ]);
        assert_eq!(capability_sets(&mut bundle), [0, 0, 0, 0xa1, 0]);
        bundle.set("/process/capabilities/inheritable", ["CAP_CHOWN", "CAP_KILL"]);
        bundle.set("/process/capabilities/ambient", ["CAP_KILL"]);
        assert_eq!(capability_sets(&mut bundle), [0x21, 0x20, 0x20, 0xa1, 0x20]);
    });
}

#[test]
fn inheritable_capability_is_not_ambient_unless_listed() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle.capabilities(&["CAP_KILL"]).set("/process/capabilities/inheritable", ["CAP_KILL"]);
        assert_eq!(capability_sets(&mut bundle), [0x20, 0x20, 0x20, 0x20, 0]);
    });
}

#[test]
fn capability_set_left_out_is_empty() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle.set("/process/capabilities", json!({"bounding": ["CAP_KILL"]}));
        assert_eq!(capability_sets(&mut bundle), [0, 0, 0, 0x20, 0]);
    });
}

#[test]
fn no_capabilities_at_all_means_none() {
    test(BOTH, |host| {
        assert_eq!(capability_sets(host.bundle("c").unset("/process/capabilities")), [0; 5]);
    });
}

#[test]
fn unknown_capability_earns_a_warning() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        let outcome = bundle
            .capabilities(&["CAP_FUTURE", "CAP_KILL"])
            .sh(&status_of("CapEff"))
            .run()
            .outcome();
        assert_eq!(outcome.ok(), "0000000000000020");
        assert_has(&outcome.stderr, "CAP_FUTURE");
    });
}

#[test]
fn ambient_capability_that_is_not_inheritable_earns_a_warning() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle.capabilities(&["CAP_KILL"]).set("/process/capabilities/ambient", ["CAP_KILL"]);
        let outcome = bundle.sh(&status_of("CapAmb")).run().outcome();
        assert_eq!(outcome.ok(), "0000000000000000");
        assert_has(&outcome.stderr, "ambient");
    });
}

#[test]
fn setuid_program_works_unless_no_new_privileges_is_set() {
    test(MANY_IDS, |host| {
        let mut bundle = bundle_with_probe(host);
        host.sh("chmod 4755 c/rootfs/bin/probe").ok();
        bundle.set("/process/user/uid", 1000).args(&["probe", "ids"]);
        assert_eq!(bundle.run().ok(), "1000 1000");
        assert_eq!(bundle.set("/process/noNewPrivileges", false).run().ok(), "1000 0");
    });
}

#[test]
fn no_new_privileges_is_off_unless_set() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        assert_eq!(bundle.sh(&status_of("NoNewPrivs")).run().ok(), "1");
        assert_eq!(bundle.unset("/process/noNewPrivileges").run().ok(), "0");
    });
}

#[test]
fn rlimits_are_set() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle.push("/process/rlimits", json!({"type": "RLIMIT_NOFILE", "soft": 100, "hard": 200}));
        bundle
            .push("/process/rlimits", json!({"type": "RLIMIT_CPU", "soft": 60, "hard": u64::MAX}));
        assert_eq!(
            bundle.sh("ulimit -Sn; ulimit -Hn; ulimit -St; ulimit -Ht").run().ok(),
            "100\n200\n60\nunlimited"
        );
    });
}

#[test]
fn tight_rlimits_bind_the_program_and_not_the_set_up() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle.push("/process/rlimits", json!({"type": "RLIMIT_NOFILE", "soft": 4, "hard": 4}));
        assert_eq!(bundle.sh("ulimit -n").run().ok(), "4");
    });
}

#[test]
fn rlimit_that_may_not_be_raised_is_refused_by_name() {
    test(USER, |host| {
        let mut bundle = host.bundle("c");
        bundle
            .push("/process/rlimits", json!({"type": "RLIMIT_NOFILE", "soft": 600, "hard": 600}))
            .save();
        assert_error(host, host.sh("ulimit -n 500; $RUNTIME create -b c c"), "RLIMIT_NOFILE");
        host.assert_nothing_left();
    });
}

#[test]
fn root_raises_an_rlimit_above_its_own_in_a_user_namespace_too() {
    test(ROOT, |host| {
        if host.sh("ulimit -n 500; ulimit -n 600").outcome().code != 0 {
            return skip("root lacks CAP_SYS_RESOURCE");
        }
        let mut bundle = host.bundle("c");
        bundle.map_ids(json!([{"containerID": 0, "hostID": 100_000, "size": 1}])).sh("ulimit -Hn");
        bundle
            .push("/process/rlimits", json!({"type": "RLIMIT_NOFILE", "soft": 600, "hard": 600}))
            .save();
        assert_eq!(host.sh("ulimit -n 500; $RUNTIME run -b c c").ok(), "600");
    });
}

#[test]
fn oom_score_is_the_callers_unless_given() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        std::fs::write("/proc/self/oom_score_adj", "300").unwrap();
        assert_eq!(bundle.sh("cat /proc/self/oom_score_adj").run().ok(), "300");
        assert_eq!(bundle.set("/process/oomScoreAdj", 567).run().ok(), "567");
    });
}

#[test]
fn other_user_can_reopen_a_standard_stream_that_is_a_pipe() {
    test(MANY_IDS, |host| {
        let mut bundle = host.bundle("c");
        bundle
            .set("/process/user/uid", 1000)
            .sh("echo out >/dev/stdout; echo err >/dev/stderr")
            .save();
        assert_eq!(host.sh("$RUNTIME run -b c c 2>&1 | sort").ok(), "err\nout");
    });
}

#[test]
fn null_device_as_a_stream_keeps_its_owner() {
    test(ROOT, |host| {
        // A node of the test's own stands in for the machine's.
        host.admin("mknod -m 666 null c 1 3; mount --bind null /dev/null");
        let mut run = host.bundle("c").set("/process/user/uid", 1000).sh("true").run().command;
        assert!(run.stdout(Stdio::null()).status().unwrap().success());
        assert_eq!(host.admin("stat -c %u null"), "0");
    });
}

#[test]
fn preserved_descriptors_keep_their_numbers() {
    test(BOTH, |host| {
        host.bundle("c").sh(&format!("cat <&3; cat <&4; cat <&5; {LIST_DESCRIPTORS}")).save();
        let script = "for n in a b d; do echo $n >$n; done; $RUNTIME run -b c --preserve-fds 3 c 3<a 4<b 5<d 6<a";
        assert_eq!(host.sh(script).ok(), "a\nb\nd\n0\n1\n2\n3\n4\n5");
    });
}

#[test]
fn preserving_a_descriptor_that_is_not_open_hands_over_nothing_else() {
    test(BOTH, |host| {
        host.bundle("c").sh(LIST_DESCRIPTORS).save();
        let outcome =
            host.runtime(&["--log", "log", "run", "-b", "c", "--preserve-fds", "8", "c"]).outcome();
        assert!(outcome.code > 0 || outcome.stdout == "0\n1\n2\n", "{outcome:#?}");
        host.assert_nothing_left();
    });
}

#[test]
fn session_keyring_is_new_unless_the_caller_declines() {
    test(BOTH, |host| {
        let mut bundle = bundle_with_probe(host);
        let keyctl = libc::SYS_keyctl;
        // KEYCTL_GET_KEYRING_ID of the session keyring.
        bundle.sh(&format!("probe syscall {keyctl} 0 -3")).save();
        let script = format!(
            "c/rootfs/bin/probe syscall {keyctl} 0 -3; $RUNTIME run -b c c; $RUNTIME run -b c --no-new-keyring c"
        );
        let output = host
            .call("c/rootfs/bin/probe")
            .args(["in-session", "sh", "-ec", &script])
            .env("RUNTIME", &host.binary)
            .ok();
        let ids: Vec<u32> = output.lines().map(|id| id.parse().expect(&output)).collect();
        assert!(ids[0] != ids[1] && ids[0] == ids[2], "{ids:?}");
    });
}
