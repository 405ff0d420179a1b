//! Bundles, and the containers made from them.

use std::path::PathBuf;

use super::{Call, Caller, Host, Job, SUBORDINATE_IDS, Value, eventually, fixture, json};

/// A root file system that belongs to the caller, and a config that is saved before each use.
#[derive(Clone)]
pub struct Bundle {
    pub id: String,
    pub dir: PathBuf,
    pub rootfs: PathBuf,
    pub config: Value,
    host: Host,
}

impl Bundle {
    pub(super) fn busybox(host: &Host, id: &str) -> Self {
        let bundle = Self::new(host, id);
        host.call("cp")
            .arg("-RT")
            .arg("--preserve=mode")
            .arg(fixture("busybox"))
            .arg(&bundle.rootfs)
            .ok();
        bundle
    }

    pub(super) fn debian(host: &Host, id: &str) -> Self {
        let (bundle, lower, owner) = (Self::new(host, id), fixture("debian"), host.caller.id());
        let options = format!("lowerdir={},upperdir=upper,workdir=work", lower.display());
        host.admin(&format!(
            "cd {id}; mkdir rootfs upper work
             mount -t overlay -o {options},metacopy=on debian rootfs
             [ {owner} = 0 ] || chown -hR {owner}:{owner} rootfs"
        ));
        bundle
    }

    fn new(host: &Host, id: &str) -> Self {
        let dir = PathBuf::from(host.mkdir(id));
        let (rootfs, config) = (dir.join("rootfs"), base_config());
        let mut bundle = Self { id: id.to_owned(), dir, rootfs, config, host: host.clone() };
        let mut ranges = vec![json!({"containerID": 0, "hostID": host.caller.id(), "size": 1})];
        if host.caller == Caller::Subordinate {
            ranges.push(json!({"containerID": 1, "hostID": SUBORDINATE_IDS, "size": 65536}));
        }
        if host.is_root() {
            bundle.set("/linux/cgroupsPath", format!("{}/{id}", host.cgroup));
        } else {
            bundle.map_ids(ranges.into());
        }
        bundle
    }

    /// The same bundle under another runtime; see [`Host::with_runtime`].
    pub fn on(&self, host: &Host) -> Self {
        Self { host: host.clone(), ..self.clone() }
    }

    /// The config's value at a path such as `/process/user/uid`, made if it is missing.
    pub fn field(&mut self, path: &str) -> &mut Value {
        path.split('/').skip(1).fold(&mut self.config, |value, key| match key.parse::<usize>() {
            Ok(index) => &mut value[index],
            Err(_) => &mut value[key],
        })
    }

    pub fn set(&mut self, path: &str, value: impl serde::Serialize) -> &mut Self {
        *self.field(path) = json!(value);
        self
    }

    /// Appends to a list, which may be missing.
    pub fn push(&mut self, path: &str, value: impl serde::Serialize) -> &mut Self {
        match self.field(path) {
            Value::Array(list) => list.push(json!(value)),
            field => *field = json!([value]),
        }
        self
    }

    pub fn unset(&mut self, path: &str) -> &mut Self {
        let (parent, key) = path.rsplit_once('/').unwrap();
        self.field(parent).as_object_mut().unwrap().remove(key);
        self
    }

    pub fn args(&mut self, args: &[&str]) -> &mut Self {
        self.set("/process/args", args)
    }

    /// Makes the program a shell script that stops at the first failure.
    pub fn sh(&mut self, script: &str) -> &mut Self {
        self.args(&["sh", "-ec", script])
    }

    pub fn env(&mut self, entry: &str) -> &mut Self {
        self.push("/process/env", entry)
    }

    /// Sets the bounding, effective and permitted capabilities.
    pub fn capabilities(&mut self, names: &[&str]) -> &mut Self {
        let sets = json!({"bounding": names, "effective": names, "permitted": names});
        self.set("/process/capabilities", sets)
    }

    pub fn mount(&mut self, kind: &str, source: &str, to: &str, options: &[&str]) -> &mut Self {
        self.push("/mounts", mount(kind, source, to, options))
    }

    pub fn bind(&mut self, source: &str, to: &str, options: &[&str]) -> &mut Self {
        self.mount("bind", source, to, options)
    }

    pub fn tmpfs(&mut self, to: &str, options: &[&str]) -> &mut Self {
        self.mount("tmpfs", "tmpfs", to, options)
    }

    pub fn without_mount(&mut self, destination: &str) -> &mut Self {
        self.field("/mounts").as_array_mut().unwrap().retain(|m| m["destination"] != destination);
        self
    }

    pub fn namespace(&mut self, kind: &str) -> &mut Self {
        self.without_namespace(kind).push("/linux/namespaces", json!({"type": kind}))
    }

    pub fn join_namespace(&mut self, kind: &str, path: &str) -> &mut Self {
        self.without_namespace(kind).push("/linux/namespaces", json!({"type": kind, "path": path}))
    }

    pub fn without_namespace(&mut self, kind: &str) -> &mut Self {
        self.field("/linux/namespaces").as_array_mut().unwrap().retain(|ns| ns["type"] != kind);
        self
    }

    /// Shares the host's pids. An ordinary user cannot mount a proc for them, and binds the host's.
    pub fn without_pid_namespace(&mut self) -> &mut Self {
        if !self.host.is_root() {
            self.without_mount("/proc").bind("/proc", "/proc", &["rbind"]);
        }
        self.without_namespace("pid")
    }

    /// Gives the container a user namespace with these ranges for both uids and gids.
    pub fn map_ids(&mut self, ranges: Value) -> &mut Self {
        self.namespace("user").set("/linux/uidMappings", &ranges).set("/linux/gidMappings", ranges)
    }

    pub fn without_id_maps(&mut self) -> &mut Self {
        self.unset("/linux/uidMappings").unset("/linux/gidMappings")
    }

    /// Compiles a C program into the root as `/bin/<name>`.
    pub fn compile(&mut self, name: &str, source: &str) -> &mut Self {
        let gcc = self.host.call("gcc").args(["-static", "-D_GNU_SOURCE", "-xc", "-", "-o"]);
        gcc.arg(self.rootfs.join("bin").join(name)).stdin(source).ok();
        self
    }

    /// Writes config.json.
    pub fn save(&self) -> &Self {
        self.host.write(self.dir.join("config.json"), self.config.to_string());
        self
    }

    /// Saves the config and gives `runtime VERB --bundle DIR OPTIONS ID`.
    pub fn call(&self, verb: &str, options: &[&str]) -> Call {
        let call = self.host.runtime(&[verb, "--bundle"]).arg(&self.save().dir);
        call.args(options).arg(&self.id)
    }

    /// Saves the config and gives a foreground `run`.
    pub fn run(&self) -> Call {
        self.call("run", &[])
    }

    #[track_caller]
    pub fn create(&self) -> Container {
        self.create_with(&[])
    }

    #[track_caller]
    pub fn create_with(&self, options: &[&str]) -> Container {
        let mut output = self.call("create", options).spawn();
        output.wait().ok();
        Container { id: self.id.clone(), output, host: self.host.clone() }
    }

    /// Creates and starts it.
    #[track_caller]
    pub fn start(&self) -> Container {
        let container = self.create();
        container.call("start", &[]).ok();
        container
    }
}

pub struct Container {
    pub id: String,
    /// The finished `create`, whose streams the container writes to.
    pub output: Job,
    host: Host,
}

impl Container {
    /// `runtime VERB OPTIONS ID`
    pub fn call(&self, verb: &str, options: &[&str]) -> Call {
        self.host.runtime(&[verb]).args(options).arg(&self.id)
    }

    /// `runtime exec OPTIONS ID sh -ec SCRIPT`
    pub fn exec(&self, options: &[&str], script: &str) -> Call {
        self.call("exec", options).args(["sh", "-ec", script])
    }

    #[track_caller]
    pub fn state(&self) -> Value {
        self.call("state", &[]).json()
    }

    #[track_caller]
    pub fn status(&self) -> String {
        self.state()["status"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn pid(&self) -> i32 {
        self.state()["pid"].as_i64().unwrap() as i32
    }

    #[track_caller]
    pub fn wait_until_stopped(&self) {
        eventually("the container stops", || self.status() == "stopped");
    }

    /// `delete --force`
    #[track_caller]
    pub fn destroy(&self) {
        self.call("delete", &["--force"]).ok();
    }
}

fn mount(kind: &str, source: &str, destination: &str, options: &[&str]) -> Value {
    json!({"type": kind, "source": source, "destination": destination, "options": options})
}

/// A container that sleeps, as root with no capabilities, on a writable root.
fn base_config() -> Value {
    let namespaces = ["pid", "network", "ipc", "uts", "mount"].map(|kind| json!({"type": kind}));
    json!({
        "ociVersion": "1.2.0",
        "root": {"path": "rootfs"},
        "process": {
            "args": ["sleep", "1000"],
            "cwd": "/",
            "env": ["PATH=/usr/sbin:/usr/bin:/sbin:/bin"],
            "user": {"uid": 0, "gid": 0},
            "capabilities": {"bounding": [], "effective": [], "permitted": []},
            "noNewPrivileges": true,
        },
        "mounts": [
            mount("proc", "proc", "/proc", &["nosuid", "noexec", "nodev"]),
            mount("tmpfs", "tmpfs", "/dev", &["nosuid", "strictatime", "mode=755", "size=65536k"]),
            mount("devpts", "devpts", "/dev/pts", &["nosuid", "noexec", "newinstance", "ptmxmode=0666"]),
        ],
        "linux": {"namespaces": namespaces},
    })
}
