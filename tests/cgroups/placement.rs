//! Where a cgroup goes, who shares it, and that it goes away.

use crate::*;

#[test]
fn the_container_is_in_its_cgroup_in_every_hierarchy() {
    isolated(&[Root], |host| {
        let path = format!("/../..{}/a/../b//c/", host.cgroup);
        let container = host.bundle("c").set("/linux/cgroupsPath", path).create();
        let membership = read(format!("/proc/{}/cgroup", container.pid()));
        let expected = format!(":{}/b/c", host.cgroup);
        let is_unused = |line: &str| is_v2() && !line.starts_with("0:");
        assert!(membership.lines().all(|l| l.ends_with(&expected) || is_unused(l)), "{membership}");
        container.destroy();
        assert!(host.cgroups().iter().all(|dir| dir.ends_with("b")), "only the parent stays");
    })
}

#[test]
fn deleting_one_of_two_containers_in_a_cgroup_leaves_the_other() {
    isolated(&[Root], |host| {
        if host.is_runc() {
            return skip("runc no longer supports a shared cgroup");
        }
        let path = format!("{}/shared", host.cgroup);
        let [first, second] =
            ["a", "b"].map(|id| host.bundle(id).set("/linux/cgroupsPath", &path).start());
        first.destroy();
        assert_eq!(second.status(), "running");
        assert_eq!(cgroup_of(second.pid(), "pids"), path);
        second.exec(&[], "cat /dev/null").ok();
        second.destroy();
        host.assert_nothing_left();
    })
}

#[test]
fn a_frozen_cgroup_is_refused_and_stays_frozen() {
    isolated(&[Root], |host| {
        let first = host.bundle("a").start();
        first.call("pause", &[]).ok();
        let mut second = host.bundle("b");
        second.set("/linux/cgroupsPath", format!("{}/a", host.cgroup));
        second.call("create", &[]).fails(if host.is_runc() { "cgroup" } else { "is frozen" });
        assert_eq!(first.status(), "paused");
        first.destroy();
        host.assert_nothing_left();
    })
}

#[test]
fn containers_come_and_go_in_parallel_under_a_new_parent() {
    isolated(&[Root], |host| {
        let mut bundles: Vec<_> = (0..6).map(|index| host.bundle(&format!("c{index}"))).collect();
        for round in 0..20 {
            let calls = bundles.iter_mut().map(|bundle| {
                let path = format!("{}/parent{round}/parent/{}", host.cgroup, bundle.id);
                bundle.set("/linux/cgroupsPath", path).set("/linux/resources/pids/limit", 50);
                bundle.args(&["true"]).run().spawn()
            });
            for mut job in calls.collect::<Vec<_>>() {
                job.wait().ok();
            }
        }
        let is_parent =
            |dir: &std::path::PathBuf| dir.file_name().unwrap().as_encoded_bytes()[0] == b'p';
        assert!(host.cgroups().iter().all(is_parent), "{:?}", host.cgroups());
    })
}

#[test]
fn a_half_made_cgroup_is_finished_and_removed() {
    isolated(&[Root], |host| {
        // On v1 this cpuset and its parent have no CPUs yet.
        host.admin(&format!(
            "mkdir -p /sys/fs/cgroup/{}{}/c",
            by_version("cpuset", ""),
            host.cgroup
        ));
        host.bundle("c").args(&["true"]).run().ok();
        host.assert_nothing_left();
    })
}

#[test]
fn a_user_gets_limits_in_a_delegated_cgroup() {
    isolated(&[User], |host| {
        let top = format!("/sys/fs/cgroup/{}{}", by_version("pids", ""), host.cgroup);
        host.admin(&format!(
            "mkdir -p {top}/shell; chown -R {} {top}; echo {} >{top}/shell/cgroup.procs",
            host.caller.id(),
            std::process::id()
        ));
        if host.is_runc() && !is_v2() {
            return skip("given a path, runc needs every v1 hierarchy");
        }
        let mut bundle = host.bundle("c");
        bundle.set("/linux/cgroupsPath", format!("{}/c", host.cgroup));
        let container = bundle.set("/linux/resources/pids/limit", 50).start();
        assert_eq!(cgroup_file(container.pid(), "pids.max"), "50");
        assert_eq!(
            container.exec(&[], "cat /proc/self/cgroup").ok(),
            read(format!("/proc/{}/cgroup", container.pid())).trim_end()
        );
        container.destroy();
        assert!(host.cgroups().iter().all(|dir| dir.ends_with("shell")), "{:?}", host.cgroups());
    })
}

#[test]
fn the_disabled_manager_makes_no_cgroup_and_refuses_limits() {
    isolated(&[Root], |host| {
        if host.is_runc() {
            return skip("runc has no --cgroup-manager");
        }
        let mut bundle = host.bundle("c");
        let run = || host.runtime(&["--cgroup-manager", "disabled", "run", "--bundle", "c", "c"]);
        bundle.args(&["cat", "/proc/self/cgroup"]).save();
        assert_eq!(run().ok(), read("/proc/self/cgroup").trim_end());
        bundle.set("/linux/resources/pids/limit", 50).save();
        run().fails("linux.resources.pids.limit");
        host.assert_nothing_left();
    })
}
