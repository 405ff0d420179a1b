//! The programs and files that rows work with.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use rustix::{
    fs::{Advice, fadvise},
    process::{Resource, Rlimit, getrlimit, setrlimit},
};
use tempfile::TempDir;

use crate::{
    driver::Driver,
    floor,
    harness::{self, fixture, read},
    measure::Side,
};

pub struct Site {
    /// On disk.
    dir: PathBuf,
    programs: [PathBuf; 5],
    /// The parent of every container's cgroup.
    pub cgroup: String,
    pub busybox: PathBuf,
    pub debian: PathBuf,
}

impl Site {
    pub fn new(host: &harness::Host, runbw: &Path) -> Self {
        // An ordinary user may be unable to reach the original.
        let copy = Path::new(&host.mkdir("measured")).join("runbw");
        fs::copy(runbw, &copy).unwrap_or_else(|error| panic!("copy {runbw:?}: {error}"));
        let [busybox, debian] = [host.bundle("busybox"), host.debian_bundle("debian")];
        // The engines' bind sources, a pod's namespaces, and mount points for containers that may
        // not write to their root.
        host.admin(
            "mkdir -m 1777 /run/scratch
             mkdir volume busybox/rootfs/data
             touch file pod-net pod-ipc pod-uts
             unshare --net=pod-net --ipc=pod-ipc --uts=pod-uts true
             cd busybox/rootfs
             touch etc/hosts etc/hostname run/.containerenv",
        );
        // crun holds a descriptor for each bind.
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
        let floor = compile(&host.dir.join("floor"), floor::SOURCE);
        fs::write(host.dir.join("courier"), floor::COURIER).unwrap();
        let peer = |name| fixture(&format!("peers/bin/{name}"));
        let programs = [copy, peer("crun"), peer("runc"), "/usr/bin/bwrap".into(), floor];
        let libraries =
            fs::read_dir(fixture("peers/lib")).unwrap().map(|file| file.unwrap().path());
        programs.iter().cloned().chain(libraries).filter(|path| path.is_file()).for_each(uncache);
        Self {
            dir: host.dir.clone(),
            programs,
            cgroup: host.cgroup.clone(),
            busybox: busybox.rootfs,
            debian: debian.rootfs,
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    pub fn program(&self, side: Side) -> &Path {
        &self.programs[side as usize]
    }

    /// The side's runtime, with an empty state directory. bwrap and the floor are none.
    pub fn runtime(&self, side: Side) -> Option<Arc<Driver>> {
        (!matches!(side, Side::Bwrap | Side::Floor))
            .then(|| Arc::new(Driver::new(self.program(side))))
    }

    /// A line on the machine and the versions.
    pub fn describe(&self) -> String {
        let cpuinfo = read("/proc/cpuinfo");
        let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name\t: "));
        let versions = [Side::Runbw, Side::Crun, Side::Runc, Side::Bwrap].map(|side| {
            let output = Command::new(self.program(side)).arg("--version").output().unwrap().stdout;
            String::from_utf8_lossy(&output).lines().next().unwrap().replace(" version", "")
        });
        let v2 = Path::new("/sys/fs/cgroup/cgroup.controllers").exists();
        format!(
            "Measured on {} CPUs ({}), Linux {}, cgroup {}: {}.",
            std::thread::available_parallelism().unwrap(),
            model.unwrap_or(std::env::consts::ARCH),
            read("/proc/sys/kernel/osrelease").split(['-', '\n']).next().unwrap(),
            if v2 { "v2" } else { "v1" },
            versions.join(", ")
        )
    }
}

/// Has the file read from disk anew. One that was just written is cached in larger pieces, which map
/// faster, and that would favour runbw by about 3%.
fn uncache(path: PathBuf) {
    let file = fs::File::open(path).unwrap();
    file.sync_all().unwrap();
    fadvise(file, 0, None, Advice::DontNeed).unwrap();
}

/// Makes a static `program` from C.
pub fn compile(program: &Path, source: &str) -> PathBuf {
    let file = program.with_extension("c");
    fs::write(&file, source).unwrap();
    let mut compile = Command::new("cc");
    assert!(
        compile.args(["-O2", "-static", "-o"]).arg(program).arg(file).status().unwrap().success()
    );
    program.to_owned()
}

/// A new directory on tmpfs that belongs to the calling thread's user.
pub fn scratch() -> TempDir {
    use std::os::unix::fs::PermissionsExt;
    let searchable = fs::Permissions::from_mode(0o755);
    tempfile::Builder::new().permissions(searchable).tempdir_in("/run/scratch").unwrap()
}

/// Runs a set-up script in `dir`, as the calling thread's user.
pub fn prepare(dir: &Path, script: &str) {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(dir);
    shell.env_clear().env("PATH", crate::driver::PATH).env("HOME", dir).env("XDG_RUNTIME_DIR", dir);
    harness::Call::new(shell).ok();
}

/// A script that makes the OCI layout `oci`, tagged `latest`, from a root among the fixtures.
pub fn image_script(root: &str) -> String {
    format!(
        "umoci init --layout oci
         umoci new --image oci:latest
         umoci raw add-layer --image oci:latest {}\n",
        fixture(&format!("{root}.tar")).display()
    )
}
