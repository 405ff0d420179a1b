//! Images whose symlinks lead out of the root, at rest or swapped in during set-up.

use std::fs;
use std::os::unix::{fs::symlink, net::UnixListener};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::harness::*;
use crate::stand_in::{SECRET, StandIn, ran_or_refused};

/// The paths that runbw mounts on, creates or opens for [`busy_bundle`], and what in the stand-in
/// directory a link at each may lead to.
const PATHS: [(&str, &[&str]); 13] = [
    ("proc", &[""]),
    ("sys", &[""]),
    ("dev", &[""]),
    ("dev/pts", &["", "pts"]),
    ("dev/null", &["secret", "new"]),
    ("dev/console", &["secret", "new"]),
    ("dev/ptmx", &["secret"]),
    ("dev/extra", &["", "new"]),
    ("data", &["", "new"]),
    ("etc/hosts", &["secret", "new"]),
    ("copied", &[""]),
    ("copied/file", &["secret"]),
    ("work", &["", "new"]),
];

/// A container that makes runbw do everything it can do to a root, and whose program reads and
/// writes wherever a link could have exposed the host. Its `/dev` is the image's own.
fn busy_bundle(host: &Host) -> Bundle {
    let mut bundle = host.bundle("c");
    bundle.without_mount("/dev").mount("sysfs", "sysfs", "/sys", &["ro"]);
    bundle.tmpfs("/data/inner", &[]);
    bundle.tmpfs("/copied", &["tmpcopyup"]);
    bundle.bind(&host.write("hosts", ""), "/etc/hosts", &["bind"]);
    let device = json!({"path": "/dev/extra/zero", "type": "c", "major": 1, "minor": 5, "uid": 7});
    bundle.push("/linux/devices", device).set("/process/cwd", "/work/inner");
    bundle.set("/linux/maskedPaths", ["/masked"]).set("/process/terminal", true);
    // With such a hook the host's files are in reach during set-up: only the resolver guards them.
    bundle.push("/hooks/createContainer", json!({"path": "/bin/true"}));
    let places = PATHS.map(|(path, _)| format!("/{path} /{path}/secret")).join(" ");
    let script = format!(
        "for f in {places} /masked ../secret; do [ -f $f ] && cat $f && echo changed >$f; done
         echo finished"
    );
    bundle.args(&["sh", "-c", &format!("exec >/report 2>&1; {script}")]);
    bundle
}

/// Puts back what earlier runs and links changed.
fn reset(bundle: &Bundle) {
    for name in ["proc", "sys", "dev", "data", "etc", "copied", "work", "report", "swap"] {
        remove(&bundle.rootfs.join(name));
    }
    for dir in ["proc", "sys", "dev/pts", "dev/extra", "data", "etc", "copied", "work"] {
        fs::create_dir_all(bundle.rootfs.join(dir)).unwrap();
    }
    for file in ["masked", "etc/hosts", "copied/file"] {
        fs::write(bundle.rootfs.join(file), "").unwrap();
    }
}

fn remove(path: &Path) {
    fs::remove_dir_all(path).or_else(|_| fs::remove_file(path)).ok();
}

/// Creates a [`busy_bundle`]. Its terminal stays open for as long as it waits in the socket's queue.
fn create(host: &Host, bundle: &Bundle) -> (Outcome, UnixListener) {
    let socket = host.dir.join("console");
    remove(&socket);
    let console = UnixListener::bind(&socket).unwrap();
    (bundle.call("create", &["--console-socket", socket.to_str().unwrap()]).outcome(), console)
}

/// Runs what [`create`] made to its end. Says whether it ran; if not, it was refused.
#[track_caller]
fn assert_contained(
    host: &Host,
    bundle: &Bundle,
    (outcome, _console): (Outcome, UnixListener),
    outside: &StandIn,
    case: &str,
) -> bool {
    let ran = ran_or_refused(&outcome);
    if ran {
        host.runtime(&["start", "c"]).ok();
        let report = || fs::read_to_string(bundle.rootfs.join("report")).unwrap_or_default();
        eventually(&format!("the program ends, with {case}"), || report().contains("finished"));
        assert!(!report().contains(SECRET), "{case}: the container read the host's file");
        host.runtime(&["delete", "--force", "c"]).ok();
    }
    outside.assert_unchanged(case);
    host.assert_nothing_left();
    ran
}

#[test]
fn symlinks_in_the_image_do_not_reach_the_host() {
    isolated_for(180, &[Root], |host| {
        let (bundle, outside) = (busy_bundle(host), StandIn::new(host, "outside"));
        reset(&bundle);
        assert!(assert_contained(host, &bundle, create(host, &bundle), &outside, "no link"));
        for (path, targets) in PATHS {
            // Absolute, relative, and through a magic link of the set-up process.
            for prefix in ["", "../../../../../../../..", "/proc/self/root"] {
                for target in targets {
                    let target = format!("{prefix}{}/{target}", outside.path());
                    reset(&bundle);
                    remove(&bundle.rootfs.join(path));
                    symlink(&target, bundle.rootfs.join(path)).unwrap();
                    let case = format!("/{path} -> {target}");
                    assert_contained(host, &bundle, create(host, &bundle), &outside, &case);
                }
            }
        }
    });
}

/// Keeps exchanging two files while `work` runs, as another container with the same volume could.
fn while_swapping<T>(one: &Path, other: &Path, work: impl FnOnce() -> T) -> T {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let stopped = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !stopped.load(Relaxed) {
                renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE).ok();
                std::thread::sleep(Duration::from_micros(1));
            }
        });
        let _stop = Stop(&stopped);
        work()
    })
}

#[test]
fn symlinks_swapped_in_during_set_up_do_not_reach_the_host() {
    let rounds = crate::setting("RUNBW_TEST_RACES", 40).div_ceil(8);
    isolated_for(120 + rounds as u32 * 4, &[Root], |host| {
        let (bundle, outside) = (busy_bundle(host), StandIn::new(host, "outside"));
        let mut ran = 0;
        for (path, targets) in PATHS {
            for target in targets.iter().cycle().take(rounds as usize) {
                reset(&bundle);
                let (link, case) = (bundle.rootfs.join("swap"), format!("/{path} swapped"));
                symlink(outside.dir.join(target), &link).unwrap();
                // Not while the program runs, which might take the terminal for a file and read it.
                let made =
                    while_swapping(&bundle.rootfs.join(path), &link, || create(host, &bundle));
                ran += u32::from(assert_contained(host, &bundle, made, &outside, &case));
            }
        }
        assert!(ran > 0, "every run was refused, so none got far");
    });
}

/// runc masked a file by binding the image's `/dev/null` over it, wherever that led.
#[test]
fn masks_and_read_only_paths_hold_when_dev_null_is_a_symlink() {
    isolated(&[Root], |host| {
        let (guarded, hidden) = (StandIn::new(host, "guarded"), StandIn::new(host, "hidden"));
        let mut bundle = host.bundle("c");
        bundle.without_mount("/dev").bind(guarded.path(), "/guarded", &["bind"]);
        bundle.bind(hidden.path(), "/hidden", &["bind"]);
        bundle.set("/linux/readonlyPaths", ["/guarded"]);
        bundle.set("/linux/maskedPaths", ["/hidden/secret", "/hidden/pts"]);
        bundle.args(&[
            "sh",
            "-c",
            "cat /hidden/secret /hidden/pts/0
            for f in /hidden/secret /dev/null /guarded/secret; do echo changed >$f; done; true",
        ]);
        let check = |case: &str| {
            let outcome = bundle.run().outcome();
            assert!(!outcome.stdout.contains(SECRET), "{case}: the mask is off");
            guarded.assert_unchanged(case);
            hidden.assert_unchanged(case);
            ran_or_refused(&outcome)
        };
        assert!(check("no link"));
        let (null, link) = (bundle.rootfs.join("dev/null"), bundle.rootfs.join("swap"));
        for target in ["/guarded/secret", "/hidden/secret", "/missing"] {
            remove(&null);
            symlink(target, &null).unwrap();
            check(target);
            for _ in 0..10 {
                host.admin("cd c/rootfs; rm -f swap dev/null; mknod dev/null c 1 3");
                symlink(target, &link).unwrap();
                while_swapping(&null, &link, || _ = check(target));
            }
        }
    });
}

#[test]
fn proc_and_sys_may_not_be_symlinks() {
    isolated(&[Root], |host| {
        for name in ["proc", "sys"] {
            let mut bundle = host.bundle(name);
            bundle.mount("sysfs", "sysfs", "/sys", &["ro"]).args(&["true"]);
            host.admin(&format!("cd {name}/rootfs; mv {name} elsewhere; ln -s elsewhere {name}"));
            bundle.run().fails(&format!("/{name}"));
            host.assert_nothing_left();
        }
    });
}

#[test]
fn a_mount_over_part_of_proc_is_refused() {
    isolated(&[Root], |host| {
        let mut plain = host.bundle("c");
        plain.args(&["true"]);
        symlink("/proc/sys", plain.rootfs.join("link")).unwrap();
        let fake = host.mkdir("fake");
        for place in ["/proc", "/proc/sys", "/proc/1/attr", "/proc/self/attr", "/link", "/link/net"]
        {
            plain.clone().tmpfs(place, &[]).run().fails("proc");
            plain.clone().bind(&fake, place, &["bind"]).run().fails("proc");
            host.assert_nothing_left();
        }
        // lxcfs replaces files like this one, to which no runtime writes.
        plain.bind(&host.write("meminfo", "small"), "/proc/meminfo", &["bind"]);
        assert_eq!(plain.sh("cat /proc/meminfo").run().ok(), "small");
    });
}

#[test]
fn an_images_own_proc_does_not_swallow_a_sysctl() {
    isolated(&[Root], |host| {
        const FILE: &str = "/proc/sys/net/ipv4/ip_default_ttl";
        let mut bundle = host.bundle("c");
        let fake = host.write(format!("c/rootfs{FILE}"), "fake");
        bundle.without_mount("/proc").set("/linux/sysctl/net.ipv4.ip_default_ttl", "99");
        let pid = bundle.start().pid();
        assert_eq!(host.admin(&format!("nsenter --net --target {pid} cat {FILE}")), "99");
        assert_eq!(read(fake), "fake");
    });
}

#[test]
fn a_passwd_that_never_ends_neither_hangs_nor_fills_memory() {
    isolated(&[Root], |host| {
        let container = host.bundle("c").start();
        let mut second = host.bundle("second");
        second.set("/root/path", host.dir.join("c/rootfs")).sh("echo $HOME").save();
        for make in ["mkfifo $f", "mknod $f c 1 5", "ln -s /dev/zero $f", "truncate -s 64G $f"] {
            host.admin(&format!(
                "for f in c/rootfs/etc/passwd c/rootfs/etc/group; do
                rm $f; {make}; done"
            ));
            for verb in ["run --bundle second second", "exec c sh -c 'echo $HOME'"] {
                let capped = format!("ulimit -v 262144; ulimit -t 5; exec $RUNTIME {verb}");
                assert_eq!(host.sh(&capped).ok(), "/", "{make}");
            }
        }
        container.destroy();
    });
}
