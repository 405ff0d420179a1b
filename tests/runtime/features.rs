//! What `features` reports, works.

use crate::prelude::*;

fn listed(host: &Host, path: &str) -> Vec<String> {
    serde_json::from_value(host.runtime(&["features"]).json().pointer(path).expect(path).clone())
        .unwrap()
}

#[test]
fn features_has_what_engines_read() {
    test(BOTH, |host| {
        let features = host.runtime(&["features"]).json();
        assert_eq!(
            (&features["ociVersionMin"], &features["ociVersionMax"]),
            (&json!("1.0.0"), &json!("1.3.0"))
        );
        for path in [
            "mountExtensions/idmap/enabled",
            "seccomp/enabled",
            "netDevices/enabled",
            "cgroup/v2",
            "cgroup/systemd",
        ] {
            assert_eq!(features.pointer(&format!("/linux/{path}")), Some(&json!(true)), "{path}");
        }
        assert!(listed(host, "/mountOptions").contains(&"rro".into()));
        assert_eq!(listed(host, "/hooks").len(), 6);
    });
}

#[test]
fn intel_rdt_is_not_offered() {
    test(ROOT, |host| {
        assert_ne!(host.runtime(&["features"]).json()["linux"]["intelRdt"]["enabled"], true);
    });
}

#[test]
fn every_listed_mount_option_is_accepted() {
    test(ROOT, |host| {
        let mut bundle = host.bundle("c");
        let map = json!([{"containerID": 0, "hostID": 1000, "size": 1}]);
        for option in listed(host, "/mountOptions") {
            let mut mount = json!({"destination": format!("/m/{option}"), "type": "tmpfs", "source": host.dir, "options": [option]});
            if option == "remount" {
                bundle.tmpfs("/m/remount", &[]);
            } else if option.ends_with("idmap") {
                mount = json!({"destination": "/m/idmap", "source": "rootfs/etc", "options": ["bind", option], "uidMappings": map, "gidMappings": map});
            }
            bundle.push("/mounts", mount);
        }
        assert_has(&bundle.sh("ls /m").run().ok(), "nosymfollow");
    });
}

#[test]
fn every_listed_namespace_is_made() {
    test(USER, |host| {
        let mut bundle = host.bundle("c");
        listed(host, "/linux/namespaces").iter().for_each(|kind| _ = bundle.namespace(kind));
        let pid = bundle.start().pid();
        for kind in ["cgroup", "ipc", "mnt", "net", "pid", "time", "user", "uts"] {
            assert_ne!(namespace_of(pid, kind), namespace_of("self", kind));
        }
    });
}

#[test]
fn every_listed_capability_is_granted_as_its_own_bit() {
    test(USER, |host| {
        let mut bundle = host.bundle("c");
        let names = listed(host, "/linux/capabilities");
        let expected = format!("{:016x}", (1u64 << names.len()) - 1);
        bundle.capabilities(&names.iter().map(String::as_str).collect::<Vec<_>>());
        assert_eq!(bundle.sh(&status_of("CapEff")).run().ok(), expected);
    });
}
