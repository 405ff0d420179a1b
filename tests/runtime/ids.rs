//! User namespaces and their mappings.

use std::os::unix::fs::MetadataExt;

use crate::prelude::*;

const SHOW_MAPS: &str = "echo $(cat /proc/self/uid_map); echo $(cat /proc/self/gid_map)";

fn range(container: u32, host: u32, size: u32) -> Value {
    json!({"containerID": container, "hostID": host, "size": size})
}

#[test]
fn one_id_makes_the_caller_root() {
    test(USER, |host| {
        let output = host.bundle("c").sh(&format!("id -u; touch /mine; {SHOW_MAPS}")).run().ok();
        assert_eq!(output, "0\n0 4242 1\n0 4242 1");
        assert_eq!(std::fs::metadata("c/rootfs/mine").unwrap().uid(), 4242);
    });
}

#[test]
fn one_id_need_not_be_root() {
    test(USER, |host| {
        let mut bundle = host.bundle("c");
        bundle
            .map_ids(json!([range(1000, 4242, 1)]))
            .set("/process/user", json!({"uid": 1000, "gid": 1000}));
        let container = bundle.tmpfs("/new", &[]).start();
        let script = format!("id -u; touch /new/file; {}", status_of("CapPrm|CapAmb"));
        assert_eq!(container.exec(&[], &script).ok(), "1000\n0000000000000000\n0000000000000000");
    });
}

#[test]
fn one_id_tolerates_the_tty_group_and_additional_groups() {
    test(USER, |host| {
        let mut bundle = host.bundle("c");
        bundle.push("/mounts/2/options", "gid=5").set("/process/user/additionalGids", [0, 5]);
        assert_eq!(bundle.sh("ls /dev/pts").run().ok(), "ptmx");
    });
}

#[test]
fn config_written_for_root_runs_for_an_ordinary_user() {
    test(USER, |host| {
        let mut bundle = host.bundle("c");
        host.runtime(&["spec", "-b", "c"]).ok();
        bundle.config = serde_json::from_str(&read("c/config.json")).unwrap();
        assert_eq!(bundle.set("/process/terminal", false).sh("id -u; echo $$").run().ok(), "0\n1");
        host.assert_nothing_left();
    });
}

#[test]
fn config_written_for_root_may_name_another_user() {
    test(USER, |host| {
        let mut bundle = host.bundle("c");
        bundle.without_namespace("user").without_id_maps();
        bundle.set("/process/user", json!({"uid": 1000, "gid": 100}));
        assert_eq!(bundle.sh("id -u; id -g").run().ok(), "1000\n100");
    });
}

#[test]
fn limit_that_an_ordinary_user_cannot_set_is_an_error() {
    test(USER, |host| {
        assert_refused(host, host.bundle("c").set("/linux/resources/pids/limit", 50), "cgroup");
    });
}

#[test]
fn ranges_map_files_and_processes() {
    test(MANY_IDS, |host| {
        let mut bundle = host.bundle("c");
        bundle.map_ids(json!([range(0, host.caller.id(), 1), range(1, SUBORDINATE_IDS, 2000)]));
        bundle
            .set("/process/user", json!({"uid": 1000, "gid": 1001}))
            .sh("touch /tmp/file")
            .run()
            .ok();
        let file = std::fs::metadata("c/rootfs/tmp/file").unwrap();
        assert_eq!((file.uid(), file.gid()), (SUBORDINATE_IDS + 999, SUBORDINATE_IDS + 1000));
    });
}

#[test]
fn uids_and_gids_are_mapped_separately() {
    test(MANY_IDS, |host| {
        let mut bundle = host.bundle("c");
        bundle.map_ids(json!([range(0, SUBORDINATE_IDS, 10)]));
        bundle.set("/linux/gidMappings", [range(0, SUBORDINATE_IDS + 50, 20)]);
        assert_eq!(bundle.sh(SHOW_MAPS).run().ok(), "0 700000 10\n0 700050 20");
    });
}

#[test]
fn caller_may_keep_its_id_between_two_ranges() {
    test(MANY_IDS, |host| {
        let mut bundle = host.bundle("c");
        bundle.map_ids(json!([
            range(0, SUBORDINATE_IDS, 1000),
            range(1000, host.caller.id(), 1),
            range(1001, SUBORDINATE_IDS + 1000, 1000)
        ]));
        let container = bundle.set("/process/user", json!({"uid": 1000, "gid": 1000})).start();
        assert_eq!(container.exec(&[], "id -u; stat -c %u /etc").ok(), "1000\n1000");
        assert_eq!(container.exec(&["--user", "0:0"], "id -u").ok(), "0");
    });
}

#[test]
fn bind_source_may_lie_where_the_containers_root_cannot_go() {
    test(ROOT, |host| {
        let mut bundle = host.bundle("c");
        host.write("closed/open/file", "reached");
        host.admin("chmod 700 closed");
        bundle.map_ids(json!([range(0, 100_000, 65536)])).bind("../closed/open", "/var", &["bind"]);
        assert_eq!(bundle.sh("cat /var/file").run().ok(), "reached");
    });
}

#[test]
fn root_may_lie_where_the_containers_root_cannot_go() {
    test(ROOT, |host| {
        let mut bundle = host.bundle("c");
        host.admin("chmod 700 c");
        assert_eq!(bundle.map_ids(json!([range(0, 100_000, 65536)])).sh("id -u").run().ok(), "0");
    });
}

#[test]
fn mounts_belong_to_the_containers_root() {
    test(MANY_IDS, |host| {
        let mut bundle = host.bundle("c");
        bundle
            .map_ids(json!([range(0, SUBORDINATE_IDS, 65536)]))
            .push("/mounts/2/options", "gid=5");
        bundle
            .tmpfs("/var", &["uid=7"])
            .sh("exec 3<>/dev/ptmx; stat -c %u:%g /dev /var /dev/pts/0");
        assert_eq!(bundle.run().ok(), "0:0\n7:0\n0:5");
    });
}

#[test]
fn user_that_is_not_mapped_is_refused() {
    test(USER, |host| {
        assert_refused(host, host.bundle("c").set("/process/user/uid", 1000), "1000");
    });
}

#[test]
fn range_that_the_caller_does_not_own_is_refused() {
    test(USER, |host| {
        let mut bundle = host.bundle("c");
        assert_refused(
            host,
            bundle.map_ids(json!([range(0, 4242, 1), range(1, 900_000, 10)])),
            "uid",
        );
    });
}

#[test]
fn overlapping_ranges_are_refused() {
    test(ROOT, |host| {
        let mut bundle = host.bundle("c");
        assert_refused(
            host,
            bundle.map_ids(json!([range(0, 1000, 10), range(5, 2000, 10)])),
            "uid",
        );
    });
}

#[test]
fn root_of_a_user_namespace_runs_a_config_without_one() {
    test(USER, |host| {
        let mut bundle = host.bundle("c");
        bundle.without_namespace("user").without_id_maps();
        bundle.set("/linux/resources/devices", json!([{"allow": false, "access": "rwm"}]));
        bundle.set("/process/noNewPrivileges", false).sh("readlink /proc/self/ns/user").save();
        let output =
            host.sh_in_user_namespace("readlink /proc/self/ns/user; $RUNTIME run -b c c").ok();
        let (callers, containers) = output.split_once('\n').unwrap();
        assert_eq!(callers, containers);
    });
}

#[test]
fn additional_groups_may_be_subordinate_ones() {
    test(&[Subordinate], |host| {
        let mut bundle = host.bundle("c");
        assert_eq!(
            bundle.set("/process/user/additionalGids", [5, 77]).sh(&status_of("Groups")).run().ok(),
            "5 77"
        );
    });
}

#[test]
fn many_sources_that_only_the_caller_can_reach_are_bound() {
    test(&[Subordinate], |host| {
        let mut bundle = host.bundle("c");
        bundle.map_ids(json!([range(0, SUBORDINATE_IDS, 1000), range(1000, host.caller.id(), 1)]));
        for name in ["a", "b", "c", "d", "e"] {
            let source = host.write(format!("private/{name}"), name);
            bundle.bind(&source, &format!("/dev/files/{name}"), &[]);
        }
        // Capabilities count for nothing on a directory whose group is not mapped.
        host.admin("chgrp 50 private; chmod 700 private; chmod 644 private/*");
        assert_eq!(bundle.sh("cat /dev/files/*").run().ok(), "abcde");
    });
}
