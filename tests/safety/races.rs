//! Verbs that run at the same time.

use crate::harness::*;
use crate::stand_in::ran_or_refused;

/// Starts every call, then waits for them all.
fn at_once(calls: impl IntoIterator<Item = Call>) -> Vec<Outcome> {
    let calls: Vec<_> = calls.into_iter().collect();
    let mut jobs: Vec<_> = calls.into_iter().map(Call::spawn).collect();
    jobs.iter_mut().map(Job::wait).collect()
}

fn winners(outcomes: &[Outcome]) -> usize {
    outcomes.iter().filter(|outcome| ran_or_refused(outcome)).count()
}

#[test]
fn one_of_ten_creates_with_one_id_wins() {
    isolated(&[Root, User], |host| {
        let bundle = host.bundle("c");
        for _ in 0..5 {
            let outcomes = at_once((0..10).map(|_| bundle.call("create", &[])));
            assert_eq!(winners(&outcomes), 1, "{outcomes:#?}");
            eventually("one process is left", || host.processes().len() == 1);
            host.runtime(&["start", "c"]).ok();
            assert_eq!(host.runtime(&["state", "c"]).json()["status"], "running");
            host.runtime(&["delete", "--force", "c"]).ok();
            host.assert_nothing_left();
        }
    });
}

#[test]
fn one_of_ten_starts_wins() {
    isolated(&[Root, User], |host| {
        let container = host.bundle("c").create();
        let outcomes = at_once((0..10).map(|_| container.call("start", &[])));
        assert_eq!(winners(&outcomes), 1, "{outcomes:#?}");
        assert_eq!(container.status(), "running");
    });
}

#[test]
fn deletes_of_containers_whose_roots_are_stacked_leave_no_mount() {
    isolated(&[Root], |host| {
        let mut bundle = host.bundle("c");
        bundle.without_namespace("mount");
        for _ in 0..10 {
            let stack = ["a", "b", "c", "d"].map(|id| {
                bundle.id = id.into();
                bundle.set("/linux/cgroupsPath", format!("{}/{id}", host.cgroup)).start()
            });
            assert_eq!(winners(&at_once(stack.iter().map(|it| it.call("delete", &["-f"])))), 4);
            host.assert_nothing_left();
        }
    });
}

#[test]
fn racing_verbs_end_in_a_valid_state() {
    const VERBS: [&str; 14] = [
        "create --bundle c c",
        "run --detach --bundle c c",
        "start c",
        "state c",
        "list",
        "ps --format json c",
        "exec --detach c sleep 1000",
        "pause c",
        "resume c",
        "update --pids-limit 100 c",
        "kill c KILL",
        "kill --all c KILL",
        "delete c",
        "delete --force c",
    ];
    let rounds = crate::setting("RUNBW_TEST_RACES", 40);
    isolated_for(90 + rounds as u32, &[Root, User], |host| {
        let (mut random, own_pids) = (crate::random(), host.bundle("c"));
        let bundles = [own_pids.clone().without_pid_namespace().clone(), own_pids];
        for _ in 0..rounds {
            let bundle = random.choice(&bundles).unwrap();
            let container = if random.bool() { bundle.create() } else { bundle.start() };
            let verbs: Vec<_> = (0..5).map(|_| random.choice(VERBS).unwrap()).collect();
            // If they hang, this is the last line of the test's output.
            eprintln!("{verbs:?}");
            winners(&at_once(verbs.iter().map(|verb| host.runtime(&[]).args(verb.split(' ')))));

            let state = container.call("state", &[]).outcome();
            if state.code == 0 {
                eventually("the status fits the process", || {
                    let state = container.state();
                    let pid = state["pid"].as_i64().unwrap() as i32;
                    match state["status"].as_str().unwrap() {
                        "created" | "running" | "paused" => is_alive(pid),
                        status => status == "stopped" && pid == 0,
                    }
                });
                container.destroy();
            } else {
                state.fails("container does not exist");
            }
            host.assert_nothing_left();
        }
    });
}

#[test]
fn two_hundred_containers_start_and_stop_at_once() {
    isolated_for(240, &[Root, User], |host| {
        let rootfs = host.bundle("shared").rootfs;
        let mut template = host.bundle("template");
        template.set("/root/path", rootfs).sh("echo up; exec sleep 1000");
        let bundles = (0..200).map(|number| {
            let mut bundle = template.clone();
            bundle.id = format!("c{number}");
            bundle.dir = host.mkdir(&bundle.id).into();
            if host.is_root() {
                bundle.set("/linux/cgroupsPath", format!("{}/c{number}", host.cgroup));
            }
            bundle
        });
        let bundles: Vec<_> = bundles.collect();
        // An ordinary user's quota is 200 keyrings, and the tests that run beside this one share it.
        let options: &[&str] = if host.is_root() { &[] } else { &["--no-new-keyring"] };
        let mut runs: Vec<_> = bundles.iter().map(|it| it.call("run", options).spawn()).collect();
        runs.iter().for_each(|run| run.wait_for("up"));
        assert_eq!(host.runtime(&["list"]).ok().matches("running").count(), 200);

        let kills = at_once(bundles.iter().map(|b| host.runtime(&["kill", &b.id, "KILL"])));
        assert_eq!(winners(&kills), 200);
        runs.iter_mut().for_each(|run| assert_eq!(run.wait().code, 137));
        host.assert_nothing_left();
    });
}
