//! The root and what is mounted in it.

use crate::prelude::*;

/// A directory `data` that holds `file`, and a tmpfs `sub` that holds `inner`.
fn tree_with_submount(host: &Host) -> String {
    host.write("data/file", "outer");
    host.admin("mkdir data/sub; mount -t tmpfs sub data/sub; echo inner >data/sub/inner");
    host.mkdir("data")
}

fn writable(bundle: &mut Bundle, dirs: &str) -> String {
    let script = format!("for d in {dirs}; do ! touch $d/new 2>/dev/null || echo $d; done");
    bundle.sh(&script).run().ok().replace('\n', " ")
}

#[test]
fn root_is_writable_unless_it_is_read_only() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle.tmpfs("/scratch", &[]);
        assert_eq!(writable(&mut bundle, "/ /scratch"), "/ /scratch");
        assert!(exists("c/rootfs/new"));
        assert_eq!(writable(bundle.set("/root/readonly", true), "/ /scratch"), "/scratch");
    });
}

#[test]
fn container_sees_only_the_mounts_of_its_config() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        let points = bundle.sh("cut -d' ' -f5 /proc/self/mountinfo | grep -Ev '^/dev/(null|zero|full|u?random|tty)$' | sort; ls -A /..").run().ok();
        assert_eq!(
            points.replace('\n', " "),
            "/ /dev /dev/pts /proc bin dev etc proc root run sys tmp var"
        );
    });
}

#[test]
fn mounts_below_the_root_come_along() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        host.admin("mount -t tmpfs below c/rootfs/var; echo below >c/rootfs/var/file");
        assert_eq!(bundle.sh("cat /var/file").run().ok(), "below");
    });
}

#[test]
fn root_keeps_the_flags_of_the_hosts_mount() {
    test(BOTH, |host| {
        host.admin("mkdir c; mount -t tmpfs -o mode=777 plain c");
        let mut bundle = host.bundle("c");
        assert_mount(&mut bundle, "/", &["!nosuid", "!nodev"]);
        host.admin("mount -o remount,bind,nosuid,nodev c");
        assert_mount(bundle.set("/root/readonly", true), "/", &["ro", "nosuid", "nodev"]);
    });
}

#[test]
fn bind_shares_a_directory_unless_it_is_read_only() {
    test(BOTH, |host| {
        let (mut bundle, data) = (host.bundle("c"), host.mkdir("data"));
        bundle.bind(&data, "/rw", &["bind"]).mount("none", &data, "/ro", &["bind", "ro"]);
        assert_eq!(writable(&mut bundle, "/ro /rw"), "/rw");
        assert!(exists("data/new"));
    });
}

#[test]
fn relative_source_is_in_the_bundle_and_a_symlinked_one_is_followed() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        host.write("c/near/file", "near");
        host.sh("ln -s $PWD/c/near link").ok();
        bundle.bind("near", "/a", &["bind"]).bind("../link", "/b", &["rbind"]);
        assert_eq!(bundle.sh("cat /a/file /b/file").run().ok(), "nearnear");
    });
}

#[test]
fn sources_of_every_file_type_are_bound() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        host.sh("touch file; mkfifo fifo; mkdir dir").ok();
        let _socket = listen(host, "socket");
        for name in ["file", "fifo", "dir", "socket"] {
            bundle.bind(&format!("../{name}"), &format!("/new/{name}"), &["bind"]);
        }
        bundle
            .bind("/dev/zero", "/new/zero", &["bind"])
            .sh("stat -c %A /new/* | cut -c1; head -c3 /new/zero");
        assert_eq!(bundle.run().ok(), "d\np\n-\ns\nc\n\0\0\0");
    });
}

#[test]
fn only_rbind_brings_submounts_along() {
    test(ROOT, |host| {
        let (mut bundle, data) = (host.bundle("c"), tree_with_submount(host));
        bundle.bind(&data, "/m/bind", &["bind"]).bind(&data, "/m/rbind", &["rbind"]);
        assert_eq!(bundle.sh("find /m -name inner").run().ok(), "/m/rbind/sub/inner");
    });
}

#[test]
fn only_rro_reaches_submounts() {
    test(BOTH, |host| {
        let (mut bundle, data) = (host.bundle("c"), tree_with_submount(host));
        bundle.bind(&data, "/ro", &["rbind", "ro"]).bind(&data, "/rro", &["rbind", "rro"]);
        assert_eq!(writable(&mut bundle, "/ro /ro/sub /rro /rro/sub"), "/ro/sub");
    });
}

#[test]
fn recursive_attributes_are_set_on_submounts() {
    test(BOTH, |host| {
        let (mut bundle, data) = (host.bundle("c"), tree_with_submount(host));
        bundle.bind(&data, "/plain", &["rbind"]);
        bundle.bind(&data, "/m", &["rbind", "rnosuid", "rnodev", "rnoexec", "rnosymfollow"]);
        assert_mount(&mut bundle, "/m/sub", &["nosuid", "nodev", "noexec", "nosymfollow"]);
        assert_mount(&mut bundle, "/plain/sub", &["!nosuid", "!nodev", "!noexec", "!nosymfollow"]);
    });
}

#[test]
fn recursive_attributes_are_cleared_on_submounts() {
    test(ROOT, |host| {
        let (mut bundle, data) = (host.bundle("c"), tree_with_submount(host));
        host.admin("mount -o remount,bind,ro,nosuid,nodev,noexec data/sub");
        bundle.bind(&data, "/kept", &["rbind"]);
        bundle.bind(&data, "/m", &["rbind", "rrw", "rsuid", "rdev", "rexec", "rnoatime"]);
        assert_mount(&mut bundle, "/kept/sub", &["ro", "nosuid", "nodev", "noexec"]);
        assert_mount(&mut bundle, "/m/sub", &["!ro", "!nosuid", "!nodev", "!noexec", "noatime"]);
    });
}

#[test]
fn bind_has_the_flags_asked_for_and_the_last_word_counts() {
    test(BOTH, |host| {
        host.admin("mkdir data; mount -t tmpfs data data");
        let mut bundle = host.bundle("c");
        bundle.bind("../data", "/plain", &["bind"]);
        bundle.bind("../data", "/m", &["bind", "ro", "nosuid", "noexec", "nodev", "exec", "rw"]);
        assert_mount(&mut bundle, "/plain", &["!ro", "!nosuid", "!nodev", "!noexec"]);
        assert_mount(&mut bundle, "/m", &["!ro", "nosuid", "nodev", "!noexec"]);
    });
}

#[test]
fn bind_without_flags_keeps_those_of_its_source() {
    test(BOTH, |host| {
        host.admin("mkdir data; mount -t tmpfs -o ro,nosuid,nodev,noexec data data");
        let mut bundle = host.bundle("c");
        assert_mount(
            bundle.bind("../data", "/m", &["bind"]),
            "/m",
            &["ro", "nosuid", "nodev", "noexec"],
        );
    });
}

#[test]
fn read_only_bind_keeps_locked_flags() {
    test(USER, |host| {
        host.admin("mkdir data; mount -t tmpfs -o nosuid,nodev,noexec,noatime data data");
        let mut bundle = host.bundle("c");
        bundle.bind("../data", "/m", &["bind", "ro"]);
        assert_mount(&mut bundle, "/m", &["ro", "nosuid", "nodev", "noexec", "noatime"]);
    });
}

#[test]
fn clearing_a_locked_flag_is_refused() {
    test(USER, |host| {
        host.admin("mkdir data; mount -t tmpfs data data; mount -o remount,bind,ro data");
        assert_refused(host, host.bundle("c").bind("../data", "/m", &["bind", "rw"]), "/m");
    });
}

#[test]
fn hundreds_of_binds_each_show_their_own_source() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        for n in 100..400 {
            let source = host.write(format!("many/{}/{n}", n % 7), format!("{n} "));
            bundle.bind(&source, &format!("/m/{n}"), &["bind", ["rw", "ro"][n % 2]]);
        }
        let expected: String = (100..400).map(|n| format!("{n} ")).collect();
        assert_eq!(bundle.sh("cat /m/*; echo >/m/398; ! echo >/m/399").run().ok(), expected);
    });
}

#[test]
fn mounts_apply_in_the_order_of_the_config() {
    test(BOTH, |host| {
        host.write("repo/.git/private/secret", "");
        host.write("work/file", "");
        let mut bundle = host.bundle("c");
        bundle.bind("../work", "/repo/hidden", &["bind"]).bind("../repo", "/repo", &["bind"]);
        bundle.bind("../repo/.git", "/repo/.git", &["bind", "ro"]);
        bundle.tmpfs("/repo/.git/private", &[]);
        bundle.bind("../work", "/repo/.git/private/work", &["bind"]);
        assert_eq!(bundle.sh("find /repo -type f").run().ok(), "/repo/.git/private/work/file");
        assert_eq!(
            writable(&mut bundle, "/repo /repo/.git /repo/.git/private/work"),
            "/repo /repo/.git/private/work"
        );
    });
}

#[test]
fn mount_table_is_in_the_order_of_the_config() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle.bind(&host.mkdir("data"), "/data", &["rbind"]);
        bundle.mount("sysfs", "sysfs", "/sys", &[]);
        bundle.mount("cgroup", "cgroup", "/sys/fs/cgroup", &["ro"]);
        let script = "cut -d' ' -f2 /proc/mounts | grep -v '^/dev/[^p]' | head -n 7 | xargs";
        assert_eq!(bundle.sh(script).run().ok(), "/ /proc /dev /dev/pts /data /sys /sys/fs/cgroup");
    });
}

#[test]
fn source_inside_the_root_shows_earlier_mounts() {
    test(ROOT, |host| {
        let mut bundle = host.bundle("c");
        host.write("data/file", "earlier");
        bundle.bind("../data", "/var", &["bind"]).bind("rootfs/var", "/again", &["bind"]);
        assert_eq!(bundle.sh("cat /again/file").run().ok(), "earlier");
    });
}

#[test]
fn destination_through_or_at_a_symlink_is_resolved_inside_the_root() {
    test(BOTH, |host| {
        let (mut bundle, outside) = (host.bundle("c"), host.mkdir("outside"));
        let file = host.write("file", "x");
        host.sh(&format!("cd c/rootfs; ln -s /run var/run; ln -s ../../../../tmp up; ln -s {outside} out; ln -s ../run/dns/conf etc/conf")).ok();
        for destination in ["/var/run/a", "/up/b", "/out/c", "/etc/conf", "/../../d"] {
            bundle.bind(&file, destination, &["bind"]);
        }
        assert_eq!(
            bundle.sh(&format!("cat /run/a /tmp/b {outside}/c /run/dns/conf /d")).run().ok(),
            "xxxxx"
        );
        assert_eq!(host.sh("ls outside").ok(), "");
    });
}

#[test]
fn odd_characters_in_paths_are_only_characters() {
    test(BOTH, |host| {
        let name = "-a b,c:d\n\"ü\\040";
        let file = host.write(name, "odd");
        let mut bundle = host.bundle("c");
        bundle.bind(&file, &format!("/{name}"), &["bind", "ro"]);
        assert_eq!(bundle.args(&["cat", &format!("/{name}")]).run().ok(), "odd");
    });
}

#[test]
fn tmpfs_takes_flags_and_options_and_ignores_an_empty_one() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle.mount(
            "tmpfs",
            "named",
            "/m",
            &["nosuid", "", "noexec", "noatime", "sync", "size=1m", "mode=710"],
        );
        assert_mount(
            &mut bundle,
            "/m",
            &[
                "tmpfs",
                "named",
                "nosuid",
                "noexec",
                "!nodev",
                "noatime",
                "sync",
                "size=1024k",
                "mode=710",
            ],
        );
    });
}

#[test]
fn tmpfs_takes_the_mode_of_the_directory_it_covers() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        host.sh("chmod 750 c/rootfs/var; touch c/rootfs/var/hidden").ok();
        bundle.tmpfs("/var", &[]).tmpfs("/new", &[]);
        bundle.tmpfs("/root", &["mode=711"]);
        assert_eq!(bundle.sh("stat -c %a /var /new /root; ls /var").run().ok(), "750\n1777\n711");
    });
}

#[test]
fn read_only_tmpfs_cannot_be_written() {
    test(BOTH, |host| {
        assert_eq!(writable(host.bundle("c").tmpfs("/tmp", &["ro"]), "/tmp /var"), "/var");
    });
}

#[test]
fn read_only_dev_still_gets_its_devices() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle.push("/mounts/1/options", "ro");
        assert_eq!(
            bundle.sh("echo >/dev/null; touch /dev/new || echo read-only").run().ok(),
            "read-only"
        );
    });
}

#[test]
fn tmpcopyup_starts_with_a_copy_of_what_it_covers() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        host.write("c/rootfs/var/dir/file", "old\n");
        host.sh("cd c/rootfs/var; chmod 640 dir/file; chmod 750 dir; ln -s /absent link").ok();
        bundle.tmpfs("/var", &["tmpcopyup"]);
        bundle.sh(
            "cd /var; cat dir/file; stat -c %a dir dir/file; readlink link; echo new >dir/file",
        );
        assert_eq!(bundle.run().ok(), "old\n750\n640\n/absent");
        assert_eq!(read("c/rootfs/var/dir/file"), "old\n");
    });
}

#[test]
fn tmpcopyup_keeps_owners() {
    test(ROOT, |host| {
        let mut bundle = host.bundle("c");
        host.admin("cd c/rootfs/var; touch file; chown 12:34 file");
        bundle.tmpfs("/var", &["tmpcopyup"]);
        assert_eq!(bundle.sh("stat -c %u:%g /var/file").run().ok(), "12:34");
    });
}

#[test]
fn tmpcopyup_may_be_read_only() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle.tmpfs("/etc", &["tmpcopyup", "ro"]);
        assert_eq!(bundle.sh("ls /etc; ! touch /etc/new").run().ok(), "group\npasswd");
    });
}

#[test]
fn kernel_file_systems_are_mounted() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle.mount("sysfs", "sysfs", "/sys", &["ro", "nosuid"]).mount(
            "mqueue",
            "mqueue",
            "/dev/mqueue",
            &["nodev"],
        );
        bundle.push("/mounts/0/options", "hidepid=2");
        assert_mount(&mut bundle, "/sys", &["sysfs", "ro", "nosuid"]);
        assert_mount(&mut bundle, "/dev/mqueue", &["mqueue", "nodev"]);
        assert_mount(&mut bundle, "/proc", &["proc", "noexec", "hidepid=invisible"]);
        assert_mount(&mut bundle, "/dev/pts", &["devpts", "ptmxmode=666"]);
    });
}

#[test]
fn sysfs_shows_the_containers_network() {
    test(BOTH, |host| {
        host.admin("ip link add hosts type bridge");
        assert_eq!(
            host.bundle("c")
                .mount("sysfs", "sysfs", "/sys", &[])
                .sh("ls /sys/class/net")
                .run()
                .ok(),
            "lo"
        );
    });
}

#[test]
fn sysfs_with_the_hosts_network_in_a_user_namespace_is_the_hosts_read_only() {
    test(USER, |host| {
        let mut bundle = host.bundle("c");
        bundle.without_namespace("network").mount(
            "sysfs",
            "sysfs",
            "/sys",
            &["nosuid", "noexec", "nodev"],
        );
        assert_mount(&mut bundle, "/sys", &["sysfs", "ro"]);
    });
}

#[test]
fn cgroup_mount_shows_the_containers_own_cgroup_read_only() {
    test(ROOT, |host| {
        let mut bundle = host.bundle("c");
        bundle.mount("sysfs", "sysfs", "/sys", &["ro"]).mount(
            "cgroup",
            "cgroup",
            "/sys/fs/cgroup",
            &["ro"],
        );
        bundle.set("/linux/resources/pids/limit", 77).namespace("cgroup");
        bundle.sh("cd /sys/fs/cgroup; cd pids 2>/dev/null || :; cat pids.max; ! mkdir child");
        assert_eq!(bundle.run().ok(), "77");
    });
}

#[test]
fn overlay_takes_the_hosts_paths() {
    test(BOTH, |host| {
        host.write("lower/file", "lower");
        let [lower, upper, work] =
            ["lower", "upper", "work"].map(|dir| format!("{dir}dir={}", host.mkdir(dir)));
        let mut bundle = host.bundle("c");
        bundle.mount("overlay", "overlay", "/m", &[&lower, &upper, &work, "userxattr"]);
        assert_eq!(bundle.sh("cat /m/file; echo upper >/m/new").run().ok(), "lower");
        assert_eq!(read("upper/new"), "upper\n");
    });
}

#[test]
fn block_device_is_mounted_by_the_hosts_path() {
    test(ROOT, |host| {
        host.write("content/file", "on disk");
        if host
            .sh("mkfs.ext4 -q -d content image 2M; mkdir disk; mount -o loop image disk")
            .outcome()
            .code
            != 0
        {
            return skip("no loop device");
        }
        let device = host.admin("findmnt -no SOURCE disk");
        assert_eq!(
            host.bundle("c").mount("ext4", &device, "/m", &[]).sh("cat /m/file").run().ok(),
            "on disk"
        );
    });
}

#[test]
fn remount_changes_an_earlier_mount() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle.tmpfs("/m", &[]).tmpfs("/m/in", &[]);
        bundle.tmpfs("/m", &["remount", "ro"]);
        assert_eq!(writable(&mut bundle, "/m /m/in"), "/m/in");
    });
}

#[test]
fn masked_paths_are_empty_and_missing_ones_are_passed_over() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        host.write("c/rootfs/var/secret", "secret");
        host.write("c/rootfs/root/secret", "secret");
        bundle.set(
            "/linux/maskedPaths",
            ["/var", "/root", "/etc/group", "/proc/version", "/absent", "/proc/absent"],
        );
        bundle.sh("find /var /root -type f; cat /etc/group /proc/version; test ! -e /absent");
        assert_eq!(bundle.run().ok(), "");
        assert_eq!(writable(&mut bundle, "/var /root /tmp"), "/tmp");
    });
}

#[test]
fn read_only_paths_cannot_be_written_and_missing_ones_are_passed_over() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle.tmpfs("/m", &["nosuid", "nodev", "noexec"]);
        bundle.set("/linux/readonlyPaths", ["/var", "/m", "/proc/sys", "/absent"]);
        assert_eq!(writable(&mut bundle, "/var /m /tmp"), "/tmp");
        assert_mount(&mut bundle, "/m", &["ro", "nosuid", "nodev", "noexec"]);
        assert_mount(&mut bundle, "/proc/sys", &["ro"]);
    });
}

#[test]
fn file_that_lxcfs_provides_may_be_bound_in_proc() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle.bind(&host.write("meminfo", "mine"), "/proc/meminfo", &["bind"]);
        assert_eq!(bundle.sh("cat /proc/meminfo").run().ok(), "mine");
    });
}

#[test]
fn id_mapped_bind_shifts_owners() {
    test(ROOT, |host| {
        let mut bundle = host.bundle("c");
        host.write("data/file", "");
        let map = json!([{"containerID": 0, "hostID": 5000, "size": 10}]);
        bundle.bind("../data", "/m", &["bind", "idmap"]);
        bundle.set("/mounts/3/uidMappings", &map).set("/mounts/3/gidMappings", &map);
        assert_eq!(bundle.sh("stat -c %u:%g /m/file").run().ok(), "5000:5000");
    });
}

#[test]
fn id_mapped_bind_defaults_to_the_containers_mapping_and_only_ridmap_recurses() {
    test(ROOT, |host| {
        let mut bundle = host.bundle("c");
        host.admin("mkdir -p data/sub other c/rootfs/one c/rootfs/all c/rootfs/none; mount --bind other data/sub");
        bundle.map_ids(json!([{"containerID": 0, "hostID": 100_000, "size": 65536}]));
        bundle.bind("../data", "/none", &["rbind"]).bind("../data", "/one", &["rbind", "idmap"]);
        bundle.bind("../data", "/all", &["rbind", "ridmap"]);
        assert_eq!(
            bundle.sh("stat -c %u /none /one /one/sub /all/sub").run().ok(),
            "65534\n0\n65534\n0"
        );
    });
}

#[test]
fn no_pivot_gives_the_same_root_and_mounts() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle.bind(&host.write("file", "bound\n"), "/tmp/file", &["bind"]);
        bundle.sh("cat /tmp/file; ls /..; cut -d' ' -f5 /proc/self/mountinfo");
        let pivoted = bundle.run().ok();
        assert_eq!(bundle.call("run", &["--no-pivot"]).ok(), pivoted);
        host.assert_nothing_left();
    });
}

#[test]
fn no_pivot_that_cannot_be_prepared_is_named() {
    test(ROOT, |host| {
        host.bundle("c").sh("true").save();
        // The kernel mounts on no directory that has been deleted.
        let script =
            "mkdir gone; mount --bind gone /tmp; rmdir gone; $RUNTIME run --no-pivot -b c c";
        host.sh(&format!("unshare -m sh -ec '{script}'")).fails("--no-pivot: ");
        host.assert_nothing_left();
    });
}

#[test]
fn exec_finds_the_root_of_a_container_that_did_not_pivot() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle.sh("echo inside >/marker; echo up; exec sleep 1000");
        let run = bundle.call("run", &["--no-pivot"]).spawn();
        run.wait_for("up");
        assert_eq!(host.runtime(&["exec", "c", "cat", "/marker"]).ok(), "inside");
    });
}

#[test]
fn container_without_a_mount_namespace_mounts_in_the_hosts_until_delete() {
    test(ROOT, |host| {
        let mut bundle = host.bundle("c");
        bundle.without_namespace("mount").tmpfs("/m", &[]);
        let container = bundle.start();
        assert_eq!(namespace_of(container.pid(), "mnt"), namespace_of("self", "mnt"));
        assert_has(&read("/proc/self/mountinfo"), "c/rootfs/m ");
        container.destroy();
        host.assert_nothing_left();
    });
}

/// Stacks three containers on one root in a mount namespace that outlives them, and deletes them in
/// every order. Each delete must spare the other containers, and the last must leave no mount.
fn assert_stacked_roots_go_in_any_order(host: &Host, bundle: &mut Bundle, mount_table: &str) {
    // The lowest mount is not runbw's, and must stay.
    host.admin("mount --bind c/rootfs c/rootfs");
    let before = read(mount_table);
    for order in ["abc", "acb", "bac", "bca", "cab", "cba"] {
        let mut left = Vec::from(["a", "b", "c"].map(|id| {
            bundle.id = id.into();
            bundle.set("/linux/cgroupsPath", format!("{}/{id}", host.cgroup)).start()
        }));
        for id in order.chars() {
            left.extract_if(.., |it| it.id.starts_with(id)).for_each(|it| it.destroy());
            left.iter().for_each(|it| _ = it.exec(&[], "test -c /dev/null -a -d /proc/1").ok());
        }
        assert_eq!(read(mount_table), before, "{order}");
    }
}

#[test]
fn containers_without_a_mount_namespace_may_share_a_root() {
    test(ROOT, |host| {
        let mut bundle = host.bundle("c");
        bundle.without_namespace("mount");
        assert_stacked_roots_go_in_any_order(host, &mut bundle, "/proc/self/mountinfo");
        host.assert_nothing_left();
    });
}

#[test]
fn containers_in_one_joined_mount_namespace_may_share_a_root() {
    test(ROOT, |host| {
        host.sh("exec unshare --mount --propagation slave sleep 777").spawn();
        let holder = format!("/proc/{}", host.wait_for_process("sleep 777"));
        let mut bundle = host.bundle("c");
        bundle.join_namespace("mount", &format!("{holder}/ns/mnt"));
        assert_stacked_roots_go_in_any_order(host, &mut bundle, &format!("{holder}/mountinfo"));
    });
}

#[test]
fn mount_namespace_is_joined_by_path() {
    test(ROOT, |host| {
        let holder = host.sh("exec unshare --mount sh -c 'echo up; exec sleep 1000'").spawn();
        holder.wait_for("up");
        let mut bundle = host.bundle("c");
        bundle.join_namespace("mount", &format!("/proc/{}/ns/mnt", holder.pid()));
        let expected = namespace_of(holder.pid(), "mnt") + "\ngroup\npasswd";
        assert_eq!(bundle.sh("readlink /proc/self/ns/mnt; ls /etc").run().ok(), expected);
    });
}
