//! Whatever state the caller is in, the container is the same.

use crate::prelude::*;

/// Demands the same container from a script that ends in `run`'s arguments as from a plain call.
#[track_caller]
fn assert_same_container(host: &Host, prefix: &str, suffix: &str) {
    let mut bundle = host.bundle("c");
    let show = format!(
        "umask; {}; stat -c %a /new /new/dir /dev/null; {LIST_DESCRIPTORS}",
        status_of("SigBlk|SigIgn")
    );
    bundle.tmpfs("/new/dir", &[]).sh(&format!("exec >/seen; {show}; exit 3")).save();
    let seen = |script: &str| {
        let outcome = host.sh(script).outcome();
        assert_eq!(outcome.code, 3, "{outcome:#?}");
        let seen = read("c/rootfs/seen");
        host.sh("rm -r c/rootfs/seen c/rootfs/new").ok();
        seen
    };
    assert_eq!(
        seen(&format!("{prefix} $RUNTIME run -b c c {suffix}")),
        seen("$RUNTIME run -b c c")
    );
    host.assert_nothing_left();
}

#[test]
fn odd_umask_changes_nothing() {
    test(BOTH, |host| {
        assert_same_container(host, "umask 077;", "");
    });
}

#[test]
fn ignored_signals_change_nothing() {
    test(BOTH, |host| {
        assert_same_container(host, "env --ignore-signal", "");
    });
}

#[test]
fn blocked_signals_change_nothing() {
    test(BOTH, |host| {
        assert_same_container(host, "env --block-signal", "");
    });
}

#[test]
fn closed_standard_streams_change_nothing() {
    test(BOTH, |host| {
        assert_same_container(host, "", "<&- >&- 2>&-");
    });
}

#[test]
fn extra_descriptors_change_nothing() {
    test(BOTH, |host| {
        assert_same_container(host, "", "3</ 4</ 9</");
    });
}

#[test]
fn empty_environment_changes_nothing() {
    test(BOTH, |host| {
        assert_same_container(host, "env -i XDG_RUNTIME_DIR=$XDG_RUNTIME_DIR", "");
    });
}

#[test]
fn kill_and_delete_need_no_path_or_home() {
    test(BOTH, |host| {
        let container = host.bundle("c").start();
        let bare = |call: Call| {
            let call = call.env_remove("PATH").env_remove("HOME").env_remove("USER");
            if host.is_root() { call.env("XDG_RUNTIME_DIR", "") } else { call }
        };
        bare(container.call("kill", &[]).arg("9")).ok();
        bare(container.call("delete", &["--force"])).ok();
        host.assert_nothing_left();
    });
}

#[test]
fn long_relative_and_symlinked_paths_work() {
    test(BOTH, |host| {
        let deep = vec!["d".repeat(200); 6].join("/");
        host.bundle("c").set("/root/path", "link").save();
        host.sh(&format!(
            "mkdir -p {deep}; mv c {deep}/c; ln -s {deep} short; ln -s rootfs short/c/link"
        ))
        .ok();
        for dir in ["short", &deep, &host.mkdir(&deep)] {
            let runtime = format!("$RUNTIME --root {dir}/state");
            let script = format!(
                "{runtime} run -d -b {dir}/c/ c; {runtime} exec c echo in; {runtime} delete -f c"
            );
            assert_eq!(host.sh(&script).ok(), "in");
        }
        host.assert_nothing_left();
    });
}

#[test]
fn bundles_path_may_hold_odd_characters() {
    test(BOTH, |host| {
        host.bundle("c").sh("echo ran").save();
        let name = "--a b,c:d\n\"ü\\040";
        std::fs::rename("c", name).unwrap();
        assert_eq!(host.runtime(&["run", &format!("--bundle={name}"), "c"]).ok(), "ran");
    });
}

#[test]
fn run_ends_when_its_reader_leaves() {
    test(BOTH, |host| {
        host.bundle("c").sh("yes || exit 9").save();
        assert_eq!(host.sh("$RUNTIME run -b c c | head -n1").ok(), "y");
        host.assert_nothing_left();
    });
}

#[test]
fn user_without_a_runtime_directory_gets_a_private_one_in_tmp() {
    test(USER, |host| {
        host.admin("mount -t tmpfs tmp /tmp");
        host.bundle("c").call("create", &[]).env_remove("XDG_RUNTIME_DIR").ok();
        assert_eq!(host.sh("stat -c '%a %u' /tmp/*4242*").ok(), "700 4242");
        assert_eq!(host.runtime(&["list", "-q"]).env_remove("XDG_RUNTIME_DIR").ok(), "c");
    });
}

#[test]
fn masked_proc_of_an_outer_container_is_named_as_the_cause() {
    test(USER, |host| {
        host.admin("mount --bind /dev/null /proc/version");
        assert_refused(host, &host.bundle("c"), "/proc");
    });
}

#[test]
fn root_in_a_chroot_gets_the_same_container() {
    test(ROOT, |host| {
        host.bundle("c").save();
        host.admin("mount --make-rprivate /; mkdir /run/jail; mount --rbind / /run/jail");
        let jailed = "chroot /run/jail $RUNTIME";
        let script = format!("{jailed} run -d -b $PWD/c c; {jailed} exec c ls /etc");
        assert_eq!(host.sh(&script).ok(), "group\npasswd");
    });
}

#[test]
fn bwrap_is_taken_from_the_variable_then_from_the_path() {
    test(BOTH, |host| {
        let wrapper = |name| {
            host.write_program(
                format!("{name}/bwrap"),
                format!(
                    "#!/bin/sh\n: >{}/{name}/used\nexec /usr/bin/bwrap \"$@\"",
                    host.dir.display()
                ),
            )
        };
        let (named, _) = (wrapper("named"), wrapper("path"));
        let mut bundle = host.bundle("c");
        bundle.sh("true").run().env("RUNBW_BWRAP", named).env("PATH", host.mkdir("path")).ok();
        assert!(exists("named/used") && !exists("path/used"));
        bundle.run().env("PATH", host.mkdir("path")).ok();
        assert!(exists("path/used"));
    });
}

#[test]
fn bwrap_that_is_missing_or_too_old_is_named_with_what_to_install() {
    test(BOTH, |host| {
        let old = host.write_program("old", "#!/bin/sh\n[ $1 != --version ] || exec echo bubblewrap 0.4.1\necho 'bwrap: Unknown option --clearenv' >&2; exit 1");
        let mut bundle = host.bundle("c");
        for bwrap in ["/absent", &old] {
            bundle.sh("true").run().env("RUNBW_BWRAP", bwrap).fails("bubblewrap 0.8");
            host.assert_nothing_left();
        }
    });
}

#[test]
fn bwrap_that_cannot_be_run_is_named_with_the_cause() {
    test(BOTH, |host| {
        let broken = host.write_program("broken", "not a program");
        let run = host.bundle("c").sh("true").run().env("RUNBW_BWRAP", &broken);
        run.fails(&format!("run {broken:?}: exec format error"));
        host.assert_nothing_left();
    });
}

/// Gives the bundle `c` to a user of the test's own, since a quota of keys belongs to a uid across
/// namespaces. Returns a way to call programs as that user.
fn user_with_own_quota(host: &Host, uid: u32) -> impl Fn() -> Call {
    let mut bundle = bundle_with_probe(host);
    bundle.map_ids(json!([{"containerID": 0, "hostID": uid, "size": 1}]));
    bundle.unset("/linux/cgroupsPath").sh("echo ran").save();
    host.admin(&format!("chown -hR {uid}:{uid} c"));
    let options = format!("--reuid={uid} --regid={uid} --clear-groups");
    move || host.call("setpriv").args(options.split(' '))
}

#[test]
fn used_up_keyring_quota_is_named_with_its_cure() {
    test(ROOT, |host| {
        let user = user_with_own_quota(host, 4244);
        let run = |options: &str| {
            let user = user().args(["c/rootfs/bin/probe", "out-of-keys"]).arg(&host.binary);
            user.args(format!("--root c/state run -b c {options} c").split_whitespace()).outcome()
        };
        let outcome = run("");
        assert!(
            outcome.stdout == "ran\n" || outcome.stderr.contains("--no-new-keyring"),
            "{outcome:#?}"
        );
        assert_eq!(run("--no-new-keyring").ok(), "ran");
    });
}

#[test]
fn used_up_keyring_quota_does_not_stop_a_caller_without_a_keyring() {
    test(ROOT, |host| {
        if read("/proc/keys").lines().any(|key| key.contains(" 0     0 keyring   _ses:")) {
            return skip("the test's caller has a session keyring");
        }
        let user = user_with_own_quota(host, 4245);
        let hoard = ["c/rootfs/bin/probe", "out-of-keys", "sh", "-c", "echo full; exec sleep 1000"];
        user().args(hoard).spawn().wait_for("full");
        let run = user().arg(&host.binary).args(["--root", "c/state", "run", "-b", "c", "c"]);
        assert_eq!(run.ok(), "ran");
    });
}
