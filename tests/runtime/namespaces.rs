//! Namespaces, and the settings that live in them.

use crate::prelude::*;

/// Each kind's name in a config and in /proc.
const KINDS: [(&str, &str); 6] = [
    ("pid", "pid"),
    ("network", "net"),
    ("ipc", "ipc"),
    ("uts", "uts"),
    ("cgroup", "cgroup"),
    ("time", "time"),
];

#[test]
fn listed_namespaces_exist_when_create_returns() {
    test(BOTH, |host| {
        let pid = host.bundle("c").namespace("cgroup").namespace("time").create().pid();
        for (_, kind) in KINDS.into_iter().chain([("mount", "mnt")]) {
            assert_ne!(namespace_of(pid, kind), namespace_of("self", kind));
        }
    });
}

#[test]
fn namespaces_not_listed_are_the_callers() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle
            .without_pid_namespace()
            .without_namespace("network")
            .without_namespace("ipc")
            .without_namespace("uts");
        let pid = bundle.start().pid();
        for (_, kind) in KINDS {
            assert_eq!(namespace_of(pid, kind), namespace_of("self", kind));
        }
        assert_eq!(namespace_of(pid, "user") == namespace_of("self", "user"), host.is_root());
    });
}

#[test]
fn namespaces_are_joined_by_path() {
    test(BOTH, |host| {
        let pod = host.bundle("pod").namespace("cgroup").namespace("time").start().pid();
        let mut bundle = host.bundle("c");
        let user = (!host.is_root()).then_some(("user", "user"));
        let kinds: Vec<_> = KINDS.into_iter().chain(user).collect();
        for (kind, name) in &kinds {
            bundle.join_namespace(kind, &format!("/proc/{pod}/ns/{name}"));
        }
        let container = bundle.without_id_maps().start();
        for (_, kind) in kinds {
            assert_eq!(namespace_of(container.pid(), kind), namespace_of(pod, kind));
        }
        container.destroy();
        assert!(is_alive(pod));
    });
}

#[test]
fn hosts_network_namespace_is_joined_beside_a_new_user_namespace() {
    test(ROOT, |host| {
        host.admin("ip netns add pod; ip -n pod link add marker type bridge");
        let mut bundle = host.bundle("c");
        bundle.map_ids(json!([{"containerID": 0, "hostID": 100_000, "size": 65536}]));
        assert_has(
            &bundle.join_namespace("network", "/run/netns/pod").sh("ip link").run().ok(),
            "marker",
        );
    });
}

#[test]
fn path_to_another_kind_of_namespace_is_refused() {
    test(ROOT, |host| {
        let mut bundle = host.bundle("c");
        for path in ["/proc/self/ns/ipc", "/etc/passwd", "/absent"] {
            assert_refused(host, bundle.join_namespace("network", path), path);
        }
    });
}

#[test]
fn new_network_has_its_loopback_up() {
    test(BOTH, |host| {
        assert_has(&host.bundle("c").sh("ip -o addr").run().ok(), "127.0.0.1");
    });
}

#[test]
fn joined_network_is_left_as_it_is() {
    test(ROOT, |host| {
        host.admin("ip netns add pod");
        assert_eq!(
            host.bundle("c")
                .join_namespace("network", "/run/netns/pod")
                .sh("ip -o addr")
                .run()
                .ok(),
            ""
        );
    });
}

#[test]
fn cgroup_namespace_starts_at_the_containers_cgroup() {
    test(ROOT, |host| {
        let mut bundle = host.bundle("c");
        bundle.sh("cut -d: -f3 /proc/self/cgroup | sort -u");
        assert_has(&bundle.run().ok(), &format!("{}/c", host.cgroup));
        assert_eq!(bundle.namespace("cgroup").run().ok(), "/");
    });
}

#[test]
fn hostname_and_domain_name_are_set() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle.set("/hostname", "box").set("/domainname", "example.test");
        assert_eq!(
            bundle.sh("cd /proc/sys/kernel; cat hostname domainname").run().ok(),
            "box\nexample.test"
        );
    });
}

#[test]
fn sysctls_are_set_even_where_proc_sys_is_read_only() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        let sysctls = json!({"net.ipv4.ip_default_ttl": "77", "net/ipv4/tcp_syn_retries": "3", "kernel.shmmni": "123", "fs.mqueue.msg_max": "12"});
        bundle.set("/linux/sysctl", sysctls).set("/linux/readonlyPaths", ["/proc/sys"]);
        bundle.sh("sysctl -n net.ipv4.ip_default_ttl net.ipv4.tcp_syn_retries kernel.shmmni fs.mqueue.msg_max");
        assert_eq!(bundle.run().ok(), "77\n3\n123\n12");
        assert_ne!(read("/proc/sys/net/ipv4/ip_default_ttl"), "77\n");
    });
}

#[test]
fn setting_that_would_change_the_host_is_refused() {
    test(ROOT, |host| {
        // The test's host has network, ipc and uts namespaces of its own, so a failure harms nothing.
        let bundle = host.bundle("c");
        let ttl = json!({"net.ipv4.ip_default_ttl": "77"});
        assert_refused(
            host,
            bundle.clone().without_namespace("uts").set("/hostname", "box"),
            "hostname",
        );
        assert_refused(
            host,
            bundle.clone().without_namespace("network").set("/linux/sysctl", &ttl),
            "ip_default_ttl",
        );
        assert_refused(
            host,
            bundle.clone().join_namespace("network", "/proc/1/ns/net").set("/linux/sysctl", &ttl),
            "ip_default_ttl",
        );
        assert_refused(
            host,
            bundle.clone().without_namespace("ipc").set("/linux/sysctl/kernel.shmmni", "123"),
            "shmmni",
        );
    });
}

#[test]
fn sysctl_outside_any_namespace_is_refused() {
    test(ROOT, |host| {
        // With the value it has, so that a failure changes nothing.
        let value = read("/proc/sys/vm/swappiness");
        assert_refused(
            host,
            host.bundle("c").set("/linux/sysctl/vm.swappiness", value.trim()),
            "vm.swappiness",
        );
    });
}

#[test]
fn unknown_sysctl_is_refused() {
    test(BOTH, |host| {
        assert_refused(host, host.bundle("c").set("/linux/sysctl/net.ipv4.absent", "1"), "absent");
    });
}

#[test]
fn time_offsets_shift_the_clocks() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        let offsets =
            json!({"boottime": {"secs": 900_000_000}, "monotonic": {"secs": 7, "nanosecs": 8}});
        bundle.namespace("time").set("/linux/timeOffsets", offsets);
        bundle.sh(
            "echo $(cat /proc/self/timens_offsets); test $(cut -d. -f1 /proc/uptime) -ge 900000000",
        );
        assert_eq!(bundle.run().ok(), "monotonic 7 8 boottime 900000000 0");
    });
}

#[test]
fn network_device_moves_in_under_its_new_name_with_its_address() {
    test(ROOT, |host| {
        host.admin(
            "ip link add outer type veth peer name peer; ip addr add 192.0.2.7/24 dev outer",
        );
        let mut bundle = host.bundle("c");
        bundle.set("/linux/netDevices", json!({"outer": {"name": "inner"}, "peer": {}}));
        let container = bundle.start();
        assert_has(&container.exec(&[], "ip addr show inner").ok(), "192.0.2.7/24");
        assert_has(&container.exec(&[], "ip link show peer").ok(), ",UP");
        assert_lacks(&host.admin("ip link"), "outer");
    });
}

#[test]
fn missing_network_device_is_refused() {
    test(ROOT, |host| {
        assert_refused(
            host,
            host.bundle("c").set("/linux/netDevices/absent0", json!({})),
            "absent0",
        );
    });
}
