//! What `/dev` holds.

use crate::prelude::*;

#[test]
fn default_devices_and_links_are_there() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle.sh("cd /dev; echo *; stat -c '%t:%T %a' null zero full random urandom tty; for l in fd stdin stdout stderr ptmx; do readlink $l; done");
        let output = bundle.run().ok().replace("core ", "").replace('\n', ", ");
        assert_eq!(
            output,
            "fd full null ptmx pts random stderr stdin stdout tty urandom zero, \
            1:3 666, 1:5 666, 1:7 666, 1:8 666, 1:9 666, 5:0 666, \
            /proc/self/fd, /proc/self/fd/0, /proc/self/fd/1, /proc/self/fd/2, pts/ptmx"
        );
    });
}

#[test]
fn default_devices_work() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle.sh("echo >/dev/null; head -c2 /dev/zero; echo; head -c5 /dev/urandom | wc -c; exec 3<>/dev/ptmx; ls /dev/pts");
        assert_eq!(bundle.run().ok(), "\0\0\n5\n0\nptmx");
    });
}

#[test]
fn listed_devices_are_made_with_their_mode_and_owner() {
    test(ROOT, |host| {
        let mut bundle = host.bundle("c");
        bundle.set("/linux/devices", json!([
            {"path": "/dev/deep/char", "type": "c", "major": 1, "minor": 5, "fileMode": 0o640, "uid": 3, "gid": 4},
            {"path": "/dev/block", "type": "b", "major": 7, "minor": 300},
            {"path": "/elsewhere", "type": "p", "fileMode": 0o600},
        ]));
        bundle.sh("stat -c '%A %t:%T %u:%g' /dev/deep/char /dev/block /elsewhere");
        assert_eq!(
            bundle.run().ok(),
            "crw-r----- 1:5 3:4\nbrw-rw-rw- 7:12c 0:0\nprw------- 0:0 0:0"
        );
    });
}

#[test]
fn listed_device_replaces_a_default_one() {
    test(ROOT, |host| {
        let mut bundle = host.bundle("c");
        bundle.push(
            "/linux/devices",
            json!({"path": "/dev/random", "type": "c", "major": 1, "minor": 9}),
        );
        assert_eq!(bundle.sh("stat -c %t:%T /dev/random").run().ok(), "1:9");
    });
}

#[test]
fn listed_device_is_the_hosts_in_a_user_namespace() {
    test(USER, |host| {
        host.admin("mknod /run/node c 60 11");
        let mut bundle = host.bundle("c");
        bundle.push(
            "/linux/devices",
            json!({"path": "/run/node", "type": "c", "major": 60, "minor": 11}),
        );
        assert_eq!(bundle.sh("stat -c %t:%T /run/node").run().ok(), "3c:b");
    });
}

#[test]
fn devices_are_made_on_the_root_when_dev_is_no_mount() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle.without_mount("/dev").sh("head -c1 /dev/zero");
        for _again in 0..2 {
            assert_eq!(bundle.run().ok(), "\0");
        }
    });
}

#[test]
fn bound_dev_is_left_as_it_is() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        host.write("dev/mine", "");
        host.admin("mknod -m 666 dev/null c 1 3");
        bundle.without_mount("/dev").without_mount("/dev/pts").bind("../dev", "/dev", &["rbind"]);
        assert_eq!(bundle.sh("ls /dev").run().ok(), "mine\nnull");
    });
}
