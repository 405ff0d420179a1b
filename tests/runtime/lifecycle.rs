//! The verbs: their states, output and exit codes, as engines rely on them.

use std::io::Read;
use std::process::Stdio;

use crate::prelude::*;

#[test]
fn run_returns_the_output_and_exit_code_and_cleans_up() {
    test(BOTH, |host| {
        let outcome = host.bundle("c").sh("echo out; echo err >&2; exit 42").run().outcome();
        assert_eq!((outcome.code, &*outcome.stdout, &*outcome.stderr), (42, "out\n", "err\n"));
        host.assert_nothing_left();
    });
}

#[test]
fn output_and_errors_keep_their_order_in_one_file() {
    test(BOTH, |host| {
        host.bundle("c").sh("for n in $(seq 500); do echo out; echo err >&2; done").save();
        assert!(host.sh("$RUNTIME run -b c c 2>&1").ok() + "\n" == "out\nerr\n".repeat(500));
    });
}

#[test]
fn run_passes_standard_input_on() {
    test(BOTH, |host| {
        assert_eq!(host.bundle("c").args(&["cat"]).run().stdin("one\ntwo").ok(), "one\ntwo");
    });
}

#[test]
fn program_waits_for_start() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        let container = bundle.sh("touch /ran; exec sleep 1000").create();
        assert_eq!(container.status(), "created");
        assert!(!exists(bundle.rootfs.join("ran")));
        container.call("start", &[]).ok();
        assert_eq!(container.status(), "running");
        eventually("the program runs", || exists(bundle.rootfs.join("ran")));
    });
}

#[test]
fn verbs_print_nothing_on_success() {
    test(BOTH, |host| {
        let container = host.bundle("c").create();
        let silent = |outcome: Outcome| assert_eq!(outcome.ok() + &outcome.stderr, "");
        silent(container.call("start", &[]).outcome());
        silent(container.call("kill", &[]).arg("KILL").outcome());
        container.wait_until_stopped();
        silent(container.call("delete", &[]).outcome());
        assert_eq!(container.output.stdout() + &container.output.stderr(), "");
        host.assert_nothing_left();
    });
}

#[test]
fn state_describes_the_container() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        let container = bundle.set("/annotations", json!({"a": "b\n\"c\""})).create();
        let state = container.state();
        assert_eq!(state["id"], "c");
        assert_eq!(state["bundle"], json!(bundle.dir));
        assert_eq!(state["rootfs"], json!(bundle.rootfs));
        assert_eq!(state["annotations"], bundle.config["annotations"]);
        assert!(state["ociVersion"].as_str().unwrap().starts_with("1."));
        assert!(state["owner"].is_string());
        humantime::parse_rfc3339(state["created"].as_str().unwrap()).unwrap();
    });
}

#[test]
fn stopped_container_has_pid_0() {
    test(BOTH, |host| {
        let container = host.bundle("c").sh("true").start();
        container.wait_until_stopped();
        assert_eq!(container.pid(), 0);
    });
}

#[test]
fn container_that_nobody_reaped_is_stopped() {
    test(BOTH, |host| {
        become_subreaper();
        let container = host.bundle("c").sh("true").start();
        container.wait_until_stopped();
        container.call("delete", &[]).ok();
        host.assert_nothing_left();
    });
}

#[test]
fn pid_file_holds_the_first_process_and_nothing_else_runs() {
    test(BOTH, |host| {
        let container = host.bundle("c").create_with(&["--pid-file", "pid"]);
        assert_eq!(read("pid"), container.pid().to_string());
        assert_has(
            &read(format!("/proc/{}/status", read("pid"))),
            &format!("NSpid:\t{}\t1\n", read("pid")),
        );
        eventually("it is alone", || host.processes().len() == 1);
    });
}

#[test]
fn first_process_becomes_the_callers_child() {
    test(BOTH, |host| {
        become_subreaper();
        let container = host.bundle("c").sh("exit 7").create_with(&["--pid-file", "pid"]);
        container.call("start", &[]).ok();
        assert_eq!(reap("pid"), Some(7));
    });
}

#[test]
fn caller_inherits_no_other_child() {
    test(BOTH, |host| {
        become_subreaper();
        let container = host.bundle("c").create();
        let tasks = std::fs::read_dir("/proc/self/task").unwrap();
        let children: String =
            tasks.map(|task| read(task.unwrap().path().join("children"))).collect();
        assert_eq!(children.trim(), container.pid().to_string());
    });
}

#[test]
fn streams_close_when_the_program_ends() {
    test(BOTH, |host| {
        let mut create = host.bundle("c").sh("echo done").call("create", &[]).command;
        let mut create = create.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        assert!(create.wait().unwrap().success());
        host.runtime(&["start", "c"]).ok();
        let mut output = String::new();
        create.stdout.unwrap().chain(create.stderr.unwrap()).read_to_string(&mut output).unwrap();
        assert_eq!(output, "done\n");
    });
}

#[test]
fn options_may_follow_the_id() {
    test(BOTH, |host| {
        host.bundle("c").save();
        host.runtime(&["create", "c", "--bundle", "c", "--pid-file", "pid"]).ok();
        assert!(is_alive(read("pid").parse().unwrap()));
    });
}

#[test]
fn bundle_is_the_working_directory_by_default() {
    test(BOTH, |host| {
        host.bundle("c").sh("echo here").save();
        assert_eq!(host.sh("cd c; $RUNTIME run c").ok(), "here");
    });
}

#[test]
fn detached_run_leaves_the_container_running() {
    test(BOTH, |host| {
        become_subreaper();
        host.bundle("c").call("run", &["--detach", "--pid-file", "pid"]).ok();
        assert_eq!(host.runtime(&["state", "c"]).json()["status"], "running");
        eventually("it is alone", || host.processes().len() == 1);
        host.runtime(&["kill", "c", "KILL"]).ok();
        assert_eq!(reap("pid"), None);
    });
}

#[test]
fn run_keeps_the_state_when_asked() {
    test(BOTH, |host| {
        host.bundle("c").sh("true").call("run", &["--keep"]).ok();
        assert_eq!(host.runtime(&["state", "c"]).json()["status"], "stopped");
        host.runtime(&["delete", "c"]).ok();
        host.assert_nothing_left();
    });
}

#[test]
fn foreground_run_answers_to_other_verbs() {
    test(BOTH, |host| {
        let mut run = host.bundle("c").sh("echo up; exec sleep 1000").run().spawn();
        run.wait_for("up");
        eventually("it runs", || host.runtime(&["state", "c"]).json()["status"] == "running");
        assert_eq!(host.runtime(&["exec", "c", "echo", "in"]).ok(), "in");
        host.runtime(&["delete", "--force", "c"]).ok();
        assert_eq!(run.wait().code, 137);
        host.assert_nothing_left();
    });
}

#[test]
fn editing_the_config_after_create_changes_nothing() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        let container = bundle.sh("echo first").create();
        bundle.sh("echo second").save();
        container.call("start", &[]).ok();
        container.output.wait_for("first");
    });
}

#[test]
fn container_outlives_its_config_file() {
    test(BOTH, |host| {
        let container = host.bundle("c").create();
        std::fs::remove_file("c/config.json").unwrap();
        container.call("start", &[]).ok();
        assert_eq!(container.status(), "running");
        container.destroy();
        host.assert_nothing_left();
    });
}

#[test]
fn delete_ends_a_created_container_without_running_it() {
    test(BOTH, |host| {
        let container = host.bundle("c").sh("touch /ran").create();
        container.call("delete", &[]).ok();
        host.assert_nothing_left();
        assert!(!exists("c/rootfs/ran"));
    });
}

#[test]
fn delete_needs_force_for_a_running_container() {
    test(BOTH, |host| {
        let container = host.bundle("c").start();
        let pid = container.pid();
        assert_error(host, container.call("delete", &[]), "running");
        assert_eq!(container.status(), "running");
        container.destroy();
        assert!(!is_alive(pid));
        host.assert_nothing_left();
    });
}

#[test]
fn forced_delete_of_a_missing_container_succeeds() {
    test(BOTH, |host| {
        let outcome = host.runtime(&["delete", "--force", "absent"]).outcome();
        assert_eq!(outcome.ok() + &outcome.stderr, "");
    });
}

#[test]
fn verbs_on_a_missing_container_say_that_it_does_not_exist() {
    test(BOTH, |host| {
        for verb in ["start", "state", "kill", "delete", "pause", "resume", "ps", "events"] {
            host.runtime(&[verb, "absent"]).fails("container does not exist");
        }
        host.runtime(&["exec", "absent", "true"]).fails("container does not exist");
        host.assert_nothing_left();
    });
}

#[test]
fn start_works_only_once() {
    test(BOTH, |host| {
        let container = host.bundle("c").start();
        assert_error(host, container.call("start", &[]), "running");
        container.call("kill", &[]).arg("KILL").ok();
        container.wait_until_stopped();
        assert_error(host, container.call("start", &[]), "stopped");
    });
}

#[test]
fn duplicate_id_is_refused_and_the_first_container_lives_on() {
    test(BOTH, |host| {
        let bundle = host.bundle("c");
        let container = bundle.start();
        for verb in ["create", "run"] {
            assert_error(host, bundle.call(verb, &[]), "exists");
        }
        assert_eq!(container.status(), "running");
        container.destroy();
        host.assert_nothing_left();
    });
}

#[test]
fn id_is_free_again_after_delete() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle.start().destroy();
        assert_eq!(bundle.sh("echo again").run().ok(), "again");
    });
}

#[test]
fn list_shows_containers_as_a_table_as_json_and_by_id() {
    test(BOTH, |host| {
        let (b, a) = (host.bundle("b").start(), host.bundle("a").create());
        assert_eq!(host.runtime(&["list", "--quiet"]).ok(), "a\nb");
        let list = host.runtime(&["list", "--format", "json"]).json();
        assert_eq!((&list[0]["status"], &list[0]["pid"]), (&json!("created"), &json!(a.pid())));
        assert_eq!(list[1]["owner"], host.caller.name());
        let table = host.runtime(&["list"]).ok();
        let rows: Vec<Vec<_>> = table.lines().map(|row| row.split_whitespace().collect()).collect();
        assert_eq!(rows[0], ["ID", "PID", "STATUS", "BUNDLE", "CREATED", "OWNER"]);
        assert_eq!(rows[2][..4], ["b", &b.pid().to_string(), "running", &host.mkdir("b")]);
    });
}

#[test]
fn list_of_nothing_is_empty() {
    test(BOTH, |host| {
        host.mkdir(host.state_root());
        assert_eq!(host.runtime(&["list", "-q"]).ok(), "");
        assert_eq!(host.runtime(&["list"]).ok().lines().count(), 1);
        assert_eq!(host.runtime(&["list", "-f", "json"]).ok(), "null");
    });
}

#[test]
fn roots_keep_their_containers_apart() {
    test(BOTH, |host| {
        host.bundle("c").save();
        host.runtime(&["--root", "state/one", "create", "-b", "c", "c"]).ok();
        assert_eq!(host.runtime(&["--root", "state/one", "list", "-q"]).ok(), "c");
        host.runtime(&["state", "c"]).fails("container does not exist");
    });
}

#[test]
fn ps_lists_the_hosts_pids() {
    test(ROOT, |host| {
        let container = host.bundle("c").sh("sleep 1001 & echo up; wait").start();
        container.output.wait_for("up");
        let pids: Vec<_> = host.processes().iter().map(|(pid, _)| *pid).collect();
        let listed = container.call("ps", &["--format", "json"]).json();
        let mut listed: Vec<i32> = serde_json::from_value(listed).unwrap();
        listed.sort();
        assert_eq!((listed.len(), listed), (2, pids));
        eventually("the table shows it", || container.call("ps", &[]).ok().contains("sleep 1001"));
        assert_eq!(
            container.call("ps", &[]).args(["-o", "pid,comm"]).ok().split_whitespace().nth(1),
            Some("COMMAND")
        );
    });
}

#[test]
fn ps_works_without_a_cgroup() {
    test(USER, |host| {
        let container = host.bundle("c").start();
        let _neighbour = host.bundle("neighbour").start();
        assert_eq!(container.call("ps", &["-f", "json"]).json(), json!([container.pid()]));
    });
}

#[test]
fn pause_and_resume_change_the_status() {
    test(ROOT, |host| {
        let container = host.bundle("c").start();
        assert_error(host, container.call("resume", &[]), "not paused");
        container.call("pause", &[]).ok();
        assert_eq!(container.status(), "paused");
        container.call("resume", &[]).ok();
        assert_eq!(container.status(), "running");
    });
}

#[test]
fn paused_container_dies_by_kill_and_by_forced_delete() {
    test(ROOT, |host| {
        let (killed, deleted) = (host.bundle("killed").start(), host.bundle("deleted").start());
        killed.call("pause", &[]).ok();
        killed.call("kill", &[]).arg("KILL").ok();
        killed.wait_until_stopped();
        killed.call("delete", &[]).ok();
        deleted.call("pause", &[]).ok();
        deleted.destroy();
        host.assert_nothing_left();
    });
}

#[test]
fn deleting_one_of_two_containers_in_a_cgroup_spares_the_other() {
    test(ROOT, |host| {
        let shared = format!("{}/shared", host.cgroup);
        let [a, b] =
            ["a", "b"].map(|id| host.bundle(id).set("/linux/cgroupsPath", &shared).start());
        a.destroy();
        assert_eq!(b.status(), "running");
        b.destroy();
        host.assert_nothing_left();
    });
}

#[test]
fn process_that_took_over_the_pid_is_not_the_container() {
    test(BOTH, |host| {
        let container = host.bundle("c").start();
        let pid = container.pid();
        container.call("kill", &[]).arg("KILL").ok();
        // Start times count in hundredths of a second.
        host.sh(&format!("while [ -e /proc/{pid} ]; do sleep 0.02; done; sleep 0.02")).ok();
        std::fs::write("/proc/sys/kernel/ns_last_pid", (pid - 1).to_string()).unwrap();
        assert_eq!(host.call("sleep").arg("1000").spawn().pid(), pid);
        assert_eq!(container.status(), "stopped");
        container.call("kill", &[]).arg("KILL").fails("container not running");
        container.destroy();
        assert!(is_alive(pid));
    });
}

#[test]
fn spec_writes_a_config_that_runs() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        let cgroup = bundle.config["linux"]["cgroupsPath"].clone();
        host.runtime(&["spec", "--bundle", "c"])
            .args((!host.is_root()).then_some("--rootless"))
            .ok();
        bundle.config = serde_json::from_str(&read("c/config.json")).unwrap();
        assert_eq!(bundle.config["process"]["args"], json!(["sh"]));
        bundle.set("/linux/cgroupsPath", cgroup).set("/process/terminal", false);
        assert_eq!(
            bundle.run().stdin("id -u; touch /x 2>/dev/null || echo read-only").ok(),
            "0\nread-only"
        );
    });
}

#[test]
fn spec_keeps_an_existing_config() {
    test(BOTH, |host| {
        host.write("config.json", "mine");
        assert_error(host, host.runtime(&["spec"]), "exists");
        assert_eq!(read("config.json"), "mine");
    });
}

#[test]
fn version_has_the_lines_that_engines_parse() {
    test(ROOT, |host| {
        let version = host.runtime(&["--version"]).ok();
        let lines: Vec<_> = version.lines().collect();
        assert!(
            lines[0]
                .starts_with(&format!("{} version ", host.binary.file_name().unwrap().display()))
        );
        assert!(lines[1].starts_with("commit: ") && lines[2].starts_with("spec: 1."), "{version}");
    });
}

#[test]
fn debian_root_runs() {
    test(BOTH, |host| {
        let mut bundle = host.debian_bundle("c");
        bundle.args(&["bash", "-c", "dpkg-query -Wf '${Status}' bash; touch /etc/new"]);
        assert_eq!(bundle.run().ok(), "install ok installed");
        host.assert_nothing_left();
    });
}

#[test]
fn list_works_before_the_first_container() {
    test(BOTH, |host| {
        assert_eq!(host.runtime(&["list", "-q"]).ok(), "");
    });
}
