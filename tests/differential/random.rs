//! Random configs that are valid for the caller.

use fastrand::Rng;

use crate::harness::{Bundle, Host, User, json};

/// Directories to bind: a plain one, one with a mount below it, and one on a restricted mount.
const SOURCES: [&str; 3] = ["plain", "nested", "restricted"];

pub fn make_sources(host: &Host) {
    host.write("plain/file", "");
    host.admin(&format!(
        "mkdir -p nested/below restricted
         mount -t tmpfs -o mode=755,uid={0},gid={0} below nested/below
         mount -t tmpfs -o mode=755,uid={0},gid={0},nosuid,nodev restricted restricted
         chown {0}:{0} nested",
        host.caller.id()
    ));
}

pub fn fill(host: &Host, bundle: &mut Bundle, seed: u64) {
    let mut dice = Dice(Rng::with_seed(seed));
    namespaces(host, bundle, &mut dice);
    user(host, bundle, &mut dice);
    capabilities(bundle, &mut dice);
    process(bundle, &mut dice);
    mounts(host, bundle, &mut dice);
    devices(host, bundle, &mut dice);
}

struct Dice(Rng);

impl Dice {
    fn one_in(&mut self, chances: u32) -> bool {
        self.0.u32(..chances) == 0
    }

    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }

    fn some_of<T: Copy>(&mut self, choices: &[T]) -> Vec<T> {
        choices.iter().copied().filter(|_| self.0.bool()).collect()
    }

    /// At most one option of each group.
    fn options(&mut self, groups: &[&[&'static str]]) -> Vec<&'static str> {
        self.some_of(groups).into_iter().map(|group| self.one_of(group)).collect()
    }
}

fn namespaces(host: &Host, bundle: &mut Bundle, dice: &mut Dice) {
    if dice.one_in(4) {
        bundle.without_namespace("uts");
    } else if dice.one_in(2) {
        bundle.set("/hostname", "box").set("/domainname", "example.test");
    }
    if dice.one_in(4) {
        bundle.without_namespace("ipc");
    } else {
        bundle.set("/linux/sysctl/kernel.msgmax", dice.one_of(&["4096", "16384"]));
        bundle.mount("mqueue", "mqueue", "/dev/mqueue", &["nosuid", "noexec", "nodev"]);
    }
    if dice.one_in(4) {
        bundle.without_namespace("network");
    } else {
        bundle.set("/linux/sysctl/net.ipv4.ip_forward", dice.one_of(&["0", "1"]));
        bundle.mount("sysfs", "sysfs", "/sys", &dice.some_of(&["nosuid", "noexec", "nodev", "ro"]));
        if dice.one_in(2) {
            bundle.mount(
                "cgroup",
                "cgroup",
                "/sys/fs/cgroup",
                &["nosuid", "noexec", "nodev", "ro"],
            );
        }
    }
    if dice.one_in(2) {
        bundle.namespace("cgroup");
    }
    if host.is_root() && dice.one_in(4) {
        // The root's files stay the container's, and all other ids are shifted.
        bundle.map_ids(json!([
            {"containerID": 0, "hostID": 0, "size": 1},
            {"containerID": 1, "hostID": 100_000, "size": 65535},
        ]));
    }
}

fn user(host: &Host, bundle: &mut Bundle, dice: &mut Dice) {
    if host.caller != User {
        bundle.set("/process/user/uid", dice.one_of(&[0, 0, 1000, 1234]));
        bundle.set("/process/user/gid", dice.one_of(&[0, 5, 1000]));
    }
    if host.is_root() {
        bundle.set("/process/user/additionalGids", dice.some_of(&[0, 5, 44, 1000]));
    }
    if dice.one_in(2) {
        bundle.set("/process/user/umask", dice.one_of(&[0, 0o027, 0o077]));
    }
}

fn capabilities(bundle: &mut Bundle, dice: &mut Dice) {
    let bounding = dice.some_of(&[
        "CAP_CHOWN",
        "CAP_DAC_OVERRIDE",
        "CAP_KILL",
        "CAP_SETUID",
        "CAP_SETPCAP",
        "CAP_NET_RAW",
        "CAP_SYS_ADMIN",
        "CAP_MKNOD",
        "CAP_AUDIT_READ",
        "CAP_BPF",
    ]);
    let permitted = dice.some_of(&bounding);
    let inheritable = dice.some_of(&permitted);
    let sets = json!({
        "bounding": bounding,
        "permitted": permitted,
        "effective": dice.some_of(&permitted),
        "inheritable": inheritable,
        "ambient": dice.some_of(&inheritable),
    });
    bundle.set("/process/capabilities", sets).set("/process/noNewPrivileges", dice.one_in(2));
    if dice.one_in(3) {
        let rule = json!({"names": ["acct", "swapon"], "action": "SCMP_ACT_ERRNO"});
        bundle
            .set("/linux/seccomp", json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}));
    }
}

fn process(bundle: &mut Bundle, dice: &mut Dice) {
    let entries = [
        "A=b=c",
        "EMPTY=",
        "A=again",
        "HOME=/given",
        "PWD=/odd",
        "TEXT=é --bind\nnext",
        "LD_BIND_NOW=1",
    ];
    for entry in dice.some_of(&entries) {
        bundle.env(entry);
    }
    bundle.set("/process/cwd", dice.one_of(&["/", "/tmp", "/var/../tmp", "/not/yet/there"]));
    for (kind, hard) in dice.some_of(&[
        ("RLIMIT_NOFILE", 1000),
        ("RLIMIT_NPROC", 3000),
        ("RLIMIT_CORE", 0),
        ("RLIMIT_STACK", 1 << 22),
        ("RLIMIT_MSGQUEUE", 4096),
    ]) {
        let soft = hard / dice.one_of(&[1, 2]);
        bundle.push("/process/rlimits", json!({"type": kind, "soft": soft, "hard": hard}));
    }
    if dice.one_in(3) {
        bundle.set("/process/oomScoreAdj", dice.one_of(&[900, 1000]));
    }
    if dice.one_in(4) {
        bundle.set("/process/scheduler", json!({"policy": "SCHED_BATCH", "nice": 19}));
    }
}

fn mounts(host: &Host, bundle: &mut Bundle, dice: &mut Dice) {
    // runc 1.4 gets the other values wrong, and lets the root's overrule a mount's own.
    let root_propagation = dice.one_of(&["", "", "", "rprivate", "rshared"]);
    bundle.set("/linux/rootfsPropagation", root_propagation);
    let propagation: &[&str] = match root_propagation {
        "" => &["private", "rprivate", "slave", "rslave", "shared", "unbindable"],
        _ => &[""],
    };
    let mut places = vec!["/mnt/a", "/mnt/b", "/var", "/run/deep/er", "/dev/shm", "/root"];
    for _ in 0..dice.0.u32(..6) {
        let to = dice.one_of(&places);
        // Under a shared root, a mount on top of a bind would cover its source too.
        places.retain(|place| *place != to || root_propagation != "rshared");
        if dice.one_in(2) {
            let mut options = dice.options(&[
                &["ro", "rw"],
                &["nosuid", "suid"],
                &["nodev", "dev"],
                &["noexec", "exec"],
                &["noatime", "relatime", "strictatime"],
                &["nodiratime"],
                &["mode=755", "mode=1777"],
                &["size=1m"],
            ]);
            // With tmpcopyup, runc drops the propagation.
            options.extend(dice.options(&[&[propagation, &["tmpcopyup"; 4]].concat()]));
            // runc applies `ro` at the end, to whatever is on top by then.
            places.retain(|place| *place != to || !options.contains(&"ro"));
            bundle.tmpfs(to, &options);
            continue;
        }
        let source = dice.one_of(&SOURCES);
        let mut options =
            dice.options(&[&["ro", "rw", "rro"], &["noexec", "rnoexec"], propagation]);
        // In a user namespace, mounts below a source and its restrictions cannot be dropped.
        let locked = bundle.config["linux"].get("uidMappings").is_some();
        options.push(if locked { "rbind" } else { dice.one_of(&["bind", "rbind"]) });
        options.extend(match source {
            "restricted" if locked => vec!["nosuid", "nodev"],
            _ => dice.options(&[&["nosuid", "suid", "rnosuid"], &["nodev", "dev"]]),
        });
        bundle.bind(&host.mkdir(source), to, &options);
    }
    if dice.one_in(2) {
        bundle.bind(&host.write("plain/file", ""), "/etc/new/file", &["bind", "ro"]);
    }
    let paths = ["/proc/irq", "/proc/keys", "/proc/missing", "/sys/firmware", "/etc/group"];
    bundle.set("/linux/maskedPaths", dice.some_of(&paths));
    // Under a shared root, runc's mask would show twice below a read-only path.
    let dir = if root_propagation == "rshared" { "/bin" } else { "/etc" };
    bundle.set("/linux/readonlyPaths", dice.some_of(&["/proc/sys", "/proc/bus", dir, "/missing"]));
    bundle.set("/root/readonly", dice.one_in(2));
}

fn devices(host: &Host, bundle: &mut Bundle, dice: &mut Dice) {
    for (path, major, minor) in dice.some_of(&[("/dev/kmsg", 1, 11), ("/dev/full", 1, 7)]) {
        let mut device = json!({"path": path, "type": "c", "major": major, "minor": minor});
        if host.is_root() {
            device["fileMode"] = json!(dice.one_of(&[0o600, 0o666]));
            device["uid"] = json!(dice.one_of(&[0, 1000]));
        }
        // A user namespace can only bind those that this machine has.
        if std::path::Path::new(path).exists() {
            bundle.push("/linux/devices", device);
        }
    }
}
