//! Running out of something gives an error that names it, and harms no other container.

use std::fs;
use std::path::Path;

use crate::harness::*;

/// Calls `attempt` with ever larger limits until it succeeds. Each failure must name one of
/// `causes`, and leave only the neighbour, unharmed.
#[track_caller]
fn raise_until_it_works(host: &Host, causes: &[&str], attempt: impl Fn(u64) -> Outcome) {
    let neighbour = host.bundle("neighbour").start();
    let before = host.leftovers();
    for limit in 0..100 {
        let outcome = attempt(limit);
        if outcome.code == 0 {
            assert!(limit > 0, "the limit never bit");
            assert_eq!(outcome.stdout, "ran\n");
            assert_eq!(neighbour.exec(&[], "echo well").ok(), "well");
            return;
        }
        let error = outcome.fails("runbw: error: ").to_lowercase();
        assert!(causes.iter().any(|cause| error.contains(cause)), "limit {limit}: {error}");
        eventually(&format!("nothing is left of: {error}"), || host.leftovers() == before);
    }
    panic!("it never worked");
}

fn echoing(host: &Host) -> Bundle {
    host.bundle("c").args(&["echo", "ran"]).save().clone()
}

fn small_state_directory(host: &Host) -> String {
    let (root, id) = (host.state_root().display().to_string(), host.caller.id());
    host.admin(&format!("mkdir {root}; mount -t tmpfs -o size=1m,mode=700,uid={id} small {root}"));
    root
}

#[test]
fn a_full_disk_is_named() {
    isolated(&[Root, User], |host| {
        let (root, bundle) = (small_state_directory(host), echoing(host));
        raise_until_it_works(host, &["no space left"], |pages| {
            let disk = rustix::fs::statvfs(&root).unwrap();
            let size = (disk.f_blocks - disk.f_bfree + pages) * disk.f_bsize;
            host.admin(&format!("mount -o remount,size={size} {root}"));
            bundle.run().outcome()
        });
    });
}

#[test]
fn a_disk_with_no_inodes_is_named() {
    isolated(&[Root, User], |host| {
        let (root, bundle) = (small_state_directory(host), echoing(host));
        raise_until_it_works(host, &["no space left"], |spare| {
            let disk = rustix::fs::statvfs(&root).unwrap();
            let inodes = disk.f_files - disk.f_ffree + spare;
            host.admin(&format!("mount -o remount,nr_inodes={inodes} {root}"));
            bundle.run().outcome()
        });
    });
}

#[test]
fn containers_can_be_stopped_and_deleted_on_a_full_disk() {
    isolated(&[Root, User], |host| {
        let root = small_state_directory(host);
        let container = host.bundle("c").start();
        fs::write(format!("{root}/filler"), vec![0; 1 << 20]).unwrap_err();
        assert_eq!(container.status(), "running");
        container.call("kill", &[]).arg("KILL").ok();
        container.wait_until_stopped();
        container.call("delete", &[]).ok();
        fs::remove_file(format!("{root}/filler")).unwrap();
        host.assert_nothing_left();
    });
}

#[test]
fn running_out_of_descriptors_is_named() {
    isolated(&[Root, User], |host| {
        echoing(host);
        raise_until_it_works(host, &["too many open files"], |spare| {
            let limit = format!("--nofile={}", 3 + spare);
            let prlimit = host.call("prlimit").arg(limit).arg(&host.binary);
            prlimit.args(["run", "--bundle", "c", "c"]).outcome()
        });
    });
}

#[test]
fn running_out_of_pids_is_named() {
    isolated(&[User], |host| {
        // Not RLIMIT_NPROC, which would count the same user's processes in other tests.
        let v1 = Path::new("/sys/fs/cgroup/pids").exists();
        let cgroup = format!("/sys/fs/cgroup{}{}", if v1 { "/pids" } else { "" }, host.cgroup);
        fs::create_dir(&cgroup).unwrap();
        fs::write(format!("{cgroup}/cgroup.procs"), std::process::id().to_string()).unwrap();
        let bundle = echoing(host);
        raise_until_it_works(host, &["resource temporarily unavailable"], |spare| {
            let used: u64 = read(format!("{cgroup}/pids.current")).trim().parse().unwrap();
            fs::write(format!("{cgroup}/pids.max"), (used + 1 + spare).to_string()).unwrap();
            let outcome = bundle.run().outcome();
            fs::write(format!("{cgroup}/pids.max"), "max").unwrap();
            outcome
        });
    });
}

#[test]
fn running_out_of_user_namespaces_is_named() {
    isolated(&[User], |host| {
        echoing(host).map_ids(json!([{"containerID": 0, "hostID": 0, "size": 1}])).save();
        raise_until_it_works(host, &["max_user_namespaces"], |limit| {
            // Each user namespace has a limit of its own, so the machine's is not touched.
            let script = format!(
                "echo {limit} >/proc/sys/user/max_user_namespaces; exec $RUNTIME run --bundle c c"
            );
            host.sh_in_user_namespace(&script).outcome()
        });
    });
}
