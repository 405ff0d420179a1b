//! Which mounts travel between the host and a running container.

use crate::prelude::*;

/// Binds a shared directory. Tells whether a later mount travels in, and whether one travels out.
fn travels(host: &Host, id: &str, root: Option<&str>, option: &str) -> (bool, bool) {
    let data = format!("{id}-data");
    host.admin(&format!("mkdir {data}; mount -t tmpfs data {data}; mkdir {data}/in {data}/out"));
    let mut bundle = host.bundle(id);
    bundle.capabilities(&["CAP_SYS_ADMIN"]).set("/linux/rootfsPropagation", root);
    let container = bundle.bind(&format!("../{data}"), "/m", &["rbind", option]).start();
    host.admin(&format!("mount -t tmpfs in {data}/in; touch {data}/in/file"));
    let seen = container.exec(&[], "mount -t tmpfs out /m/out; touch /m/out/file; ls /m/in").ok();
    (seen == "file", exists(format!("{data}/out/file")))
}

#[test]
fn private_bind_lets_nothing_through() {
    test(BOTH, |host| {
        assert_eq!(travels(host, "c", None, "rprivate"), (false, false));
    });
}

#[test]
fn slave_bind_lets_the_hosts_mounts_in() {
    test(BOTH, |host| {
        assert_eq!(travels(host, "c", Some("rslave"), "rslave"), (true, false));
    });
}

#[test]
fn bind_is_a_slave_by_default() {
    test(BOTH, |host| {
        assert_eq!(travels(host, "c", None, "rw"), (true, false));
    });
}

#[test]
fn shared_bind_under_a_shared_root_works_both_ways() {
    test(ROOT, |host| {
        assert_eq!(travels(host, "a", Some("rshared"), "rshared"), (true, true));
        assert_eq!(travels(host, "b", Some("shared"), "rshared"), (true, true));
    });
}

#[test]
fn private_root_cuts_every_bind_off() {
    test(BOTH, |host| {
        assert_eq!(travels(host, "c", Some("rprivate"), "rw"), (false, false));
    });
}

#[test]
fn root_has_the_propagation_asked_for() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        for (propagation, tags) in
            [("shared", "shared"), ("private", "-"), ("unbindable", "unbindable")]
        {
            let words = mount_at(bundle.set("/linux/rootfsPropagation", propagation), "/");
            let first_tag = words
                .iter()
                .find(|word| word.contains(':') || ["-", "unbindable"].contains(&word.as_str()));
            assert!(first_tag.unwrap().starts_with(tags), "{propagation}: {words:?}");
        }
    });
}

#[test]
fn shared_root_leaks_none_of_the_containers_mounts() {
    test(ROOT, |host| {
        let mut bundle = host.bundle("c");
        bundle.set("/linux/rootfsPropagation", "rshared").tmpfs("/m", &["shared"]);
        let container = bundle.start();
        assert_lacks(&read("/proc/self/mountinfo"), "rootfs/m");
        container.destroy();
        host.assert_nothing_left();
    });
}

#[test]
fn new_file_system_takes_a_propagation() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        assert_mount(bundle.tmpfs("/m", &["unbindable"]), "/m", &["unbindable"]);
    });
}
