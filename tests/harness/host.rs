//! The machine as one test sees it.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::os::unix::{fs::lchown, process::CommandExt};
use std::path::{Path, PathBuf};
use std::{env, fs, process::Command, rc::Rc};

use rustix::mount::{self, MountFlags, MountPropagationFlags};

use super::isolation::cgroups_under;
use super::{Bundle, Call, comes_true, eventually, optional_fixture, read};

/// The first of the 65,536 subordinate uids and gids of [`Caller::Subordinate`].
pub const SUBORDINATE_IDS: u32 = 700_000;

/// Who calls the runtime.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caller {
    Root,
    /// An ordinary user with one uid and no cgroup.
    User,
    /// An ordinary user with subordinate ids.
    Subordinate,
}

impl Caller {
    /// Both the uid and the gid.
    pub fn id(self) -> u32 {
        match self {
            Self::Root => 0,
            Self::User => 4242,
            Self::Subordinate => 4243,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Root => "root",
            Self::User => "tester",
            Self::Subordinate => "mapper",
        }
    }
}

#[derive(Clone)]
pub struct Host {
    pub caller: Caller,
    /// A directory on disk that belongs to the caller and goes with the test. It is the working
    /// directory of the test and of every call.
    pub dir: PathBuf,
    /// The absolute path of a cgroup that nobody else uses. It goes with the test.
    pub cgroup: String,
    /// The runtime under test, where the caller can run it.
    pub binary: PathBuf,
    mounts: Rc<RefCell<Vec<String>>>,
}

impl Host {
    /// The machine itself, with nothing hidden or cleaned up: only for the throw-away guest.
    pub fn bare(caller: Caller, dir: PathBuf, binary: PathBuf) -> Self {
        let cgroup = format!("/{}", dir.file_name().unwrap().display());
        Self { caller, dir, cgroup, binary, mounts: Rc::default() }
    }

    /// Furnishes the test's new namespaces. `None` if the test had to be skipped.
    pub(super) fn enter(caller: Caller, dir: PathBuf) -> Option<Self> {
        let binary = match env::var("RUNBW_TEST_RUNTIME").as_deref() {
            Ok("runc") => optional_fixture("peers/bin/runc")?,
            Ok("runbw") | Err(_) => install(env!("CARGO_BIN_EXE_runbw").as_ref(), &dir),
            Ok(path) => install(path.as_ref(), &dir),
        };
        let host = Self::bare(caller, dir, binary);
        env::set_current_dir(&host.dir).unwrap();
        protect_own_memory_cgroup();
        mount::mount("run", "/run", "tmpfs", MountFlags::empty(), c"mode=755").unwrap();
        host.add_accounts();
        if env::var("RUNBW_TEST_BWRAP").is_ok_and(|version| version == "0.8") {
            host.use_old_bwrap()?;
        }
        // As under systemd, so that a mount that leaks from a container shows.
        let shared = MountPropagationFlags::SHARED | MountPropagationFlags::REC;
        mount::mount_change("/", shared).unwrap();
        host.admin("ip link set lo up");
        Some(host)
    }

    fn add_accounts(&self) {
        let (mut passwd, mut group) = (read("/etc/passwd"), read("/etc/group"));
        for user in [Caller::User, Caller::Subordinate] {
            let (name, id, home) = (user.name(), user.id(), self.dir.display());
            passwd = format!("{name}:x:{id}:{id}::{home}/home:/bin/sh\n{passwd}");
            group = format!("{name}:x:{id}:\n{group}");
        }
        let ids = format!("{}:{SUBORDINATE_IDS}:65536\n", Caller::Subordinate.name());
        let files = [("passwd", &passwd), ("group", &group), ("subuid", &ids), ("subgid", &ids)];
        fs::create_dir("/run/accounts").unwrap();
        for (name, text) in files {
            let file = format!("/run/accounts/{name}");
            fs::write(&file, text).unwrap();
            mount::mount_bind(file, format!("/etc/{name}")).unwrap();
        }
        for dir in [self.dir.clone(), self.dir.join("home"), self.runtime_dir()] {
            fs::create_dir_all(&dir).unwrap();
            self.give(dir);
        }
        rustix::fs::chmod(self.runtime_dir(), 0o700.into()).unwrap();
    }

    /// Makes bubblewrap 0.8 the system's bwrap. `None` if the test has to be skipped.
    pub fn use_old_bwrap(&self) -> Option<()> {
        mount::mount_bind(optional_fixture("bwrap-0.8/bwrap")?, "/usr/bin/bwrap").unwrap();
        self.mounts.replace(mounts());
        Some(())
    }

    /// The same host with another runtime.
    pub fn with_runtime(&self, binary: PathBuf) -> Self {
        Self { binary, ..self.clone() }
    }

    /// The same host with root as the caller.
    pub fn as_root(&self) -> Self {
        Self { caller: Caller::Root, ..self.clone() }
    }

    pub fn is_runc(&self) -> bool {
        self.binary.ends_with("runc")
    }

    pub fn is_root(&self) -> bool {
        self.caller == Caller::Root
    }

    fn runtime_dir(&self) -> PathBuf {
        format!("/run/user/{}", self.caller.id()).into()
    }

    /// Where the runtime keeps its state when it is given no `--root`.
    pub fn state_root(&self) -> PathBuf {
        let parent = if self.is_root() { "/run".into() } else { self.runtime_dir() };
        parent.join(self.binary.file_name().unwrap())
    }

    /// A program to run as the caller, with nothing in its environment but `PATH`, `HOME`, `USER`
    /// and, for an ordinary user, `XDG_RUNTIME_DIR`. The runtime is on that `PATH`.
    pub fn call(&self, program: impl AsRef<OsStr>) -> Call {
        let mut command = Command::new(program);
        let bin = self.binary.parent().unwrap().display();
        command.env_clear().env("PATH", format!("/usr/sbin:/usr/bin:/sbin:/bin:{bin}"));
        command.env("HOME", self.dir.join("home")).env("USER", self.caller.name());
        if !self.is_root() {
            command.env("XDG_RUNTIME_DIR", self.runtime_dir());
            command.uid(self.caller.id()).gid(self.caller.id());
        }
        Call::new(command)
    }

    /// The runtime, to run as the caller.
    pub fn runtime(&self, args: &[&str]) -> Call {
        self.call(&self.binary).args(args)
    }

    /// A shell script to run as the caller. `$RUNTIME` is the runtime.
    pub fn sh(&self, script: &str) -> Call {
        self.call("sh").args(["-ec", script]).env("RUNTIME", &self.binary)
    }

    /// [`Self::sh`], as root of new user and mount namespaces, which is how rootless podman calls.
    pub fn sh_in_user_namespace(&self, script: &str) -> Call {
        self.call("unshare").args(["-Urm", "sh", "-ec", script]).env("RUNTIME", &self.binary)
    }

    /// Runs a script as root. The mounts that exist afterwards do not count as left behind.
    #[track_caller]
    pub fn admin(&self, script: &str) -> String {
        let output = self.as_root().sh(script).ok();
        self.mounts.replace(mounts());
        output
    }

    /// Writes a file of the caller's, relative to `dir`, with its parents. Gives its absolute path.
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> String {
        let path = self.dir.join(path);
        self.mkdir(path.parent().unwrap());
        fs::write(&path, contents).unwrap();
        self.give(&path);
        path.display().to_string()
    }

    /// [`Self::write`], for an executable.
    pub fn write_program(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> String {
        let path = self.write(path, contents);
        rustix::fs::chmod(&path, 0o755.into()).unwrap();
        path
    }

    /// Makes a directory of the caller's, relative to `dir`. Gives its absolute path.
    pub fn mkdir(&self, path: impl AsRef<Path>) -> String {
        let path = self.dir.join(path);
        if !path.exists() {
            self.mkdir(path.parent().unwrap());
            fs::create_dir(&path).unwrap();
            self.give(&path);
        }
        path.display().to_string()
    }

    /// Makes the caller the owner of a file.
    pub fn give(&self, path: impl AsRef<Path>) {
        lchown(path, Some(self.caller.id()), Some(self.caller.id())).unwrap();
    }

    /// A bundle in `dir/<id>` with a busybox root of its own.
    pub fn bundle(&self, id: &str) -> Bundle {
        Bundle::busybox(self, id)
    }

    /// A bundle in `dir/<id>` with a throw-away view of a Debian root.
    pub fn debian_bundle(&self, id: &str) -> Bundle {
        Bundle::debian(self, id)
    }

    /// The pid and command line of every living process but the test's own.
    pub fn processes(&self) -> Vec<(i32, String)> {
        let pids = names_in("/proc".as_ref()).into_iter().filter_map(|name| name.parse().ok());
        let others = pids.filter(|&pid| pid != 1 && pid != std::process::id() as i32);
        let command_line = |pid| fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let described = |pid| (pid, String::from_utf8_lossy(&command_line(pid)).replace('\0', " "));
        others.filter(|&pid| is_alive(pid)).map(described).collect()
    }

    /// The living processes with exactly this command line.
    pub fn pids_of(&self, command: &str) -> Vec<i32> {
        let matching = self.processes().into_iter().filter(|(_, line)| line.trim_end() == command);
        matching.map(|(pid, _)| pid).collect()
    }

    /// Waits until there is one of [`Self::pids_of`], and gives it.
    #[track_caller]
    pub fn wait_for_process(&self, command: &str) -> i32 {
        eventually(&format!("{command:?} runs"), || !self.pids_of(command).is_empty());
        self.pids_of(command)[0]
    }

    /// The directories of the cgroups below `cgroup`, in every hierarchy.
    pub fn cgroups(&self) -> Vec<PathBuf> {
        let name = self.dir.file_name().unwrap();
        cgroups_under(name).into_iter().filter(|dir| !dir.ends_with(name)).collect()
    }

    /// Every process, mount, cgroup and piece of state that the test's host did not start with.
    pub fn leftovers(&self) -> Vec<String> {
        let mut left = Vec::new();
        left.extend(self.processes().iter().map(|process| format!("process {process:?}")));
        let new_mounts = mounts().into_iter().filter(|line| !self.mounts.borrow().contains(line));
        left.extend(new_mounts.map(|line| format!("mount {line}")));
        left.extend(self.cgroups().iter().map(|dir| format!("cgroup {dir:?}")));
        left.extend(names_in(&self.state_root()).iter().map(|name| format!("state {name:?}")));
        left
    }

    /// Gives dying processes a moment, then demands that there are no [`Self::leftovers`].
    #[track_caller]
    pub fn assert_nothing_left(&self) {
        assert!(comes_true(|| self.leftovers().is_empty()), "left: {:#?}", self.leftovers());
    }
}

/// Whether a process exists and is not a zombie.
pub fn is_alive(pid: i32) -> bool {
    let stat = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
    let stat = String::from_utf8_lossy(&stat);
    stat.rsplit_once(") ").is_some_and(|(_, fields)| !fields.starts_with(['Z', 'X']))
}

/// The checkout may lie where an ordinary user cannot go.
fn install(binary: &Path, dir: &Path) -> PathBuf {
    let installed = dir.join("bin").join(binary.file_name().unwrap());
    fs::create_dir(dir.join("bin")).unwrap();
    if fs::hard_link(binary, &installed).is_err() {
        fs::copy(binary, &installed).unwrap();
    }
    installed
}

/// Given no absolute `cgroupsPath`, runtimes nest under the caller's cgroup, which is not ours.
fn protect_own_memory_cgroup() {
    let cgroups = read("/proc/self/cgroup");
    let own = cgroups.lines().find_map(|line| line.split_once(":memory:"));
    if let Some((_, path)) = own.filter(|(_, path)| *path != "/") {
        let dir = format!("/sys/fs/cgroup/memory{path}");
        mount::mount_bind(&dir, &dir).unwrap();
        mount::mount_remount(&dir, MountFlags::BIND | MountFlags::RDONLY, "").unwrap();
    }
}

fn mounts() -> Vec<String> {
    read("/proc/self/mountinfo").lines().map(str::to_owned).collect()
}

fn names_in(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().display().to_string()).collect()
}
