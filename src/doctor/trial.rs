//! Throw-away containers. Their program is `runbw --version`, so they need no image.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::config::ids::IdMaps;
use crate::host::caller::Caller;

/// A bundle and a state directory, which go when this does.
pub struct Trials {
    dir: PathBuf,
    id: String,
    runbw: PathBuf,
    caller: Caller,
}

impl Trials {
    pub fn new(caller: Caller) -> Result<Self> {
        let runbw = std::env::current_exe().context("find runbw's own file")?;
        let id = format!("runbw-doctor-{}", std::process::id());
        let dir = std::path::absolute(std::env::temp_dir().join(&id))?;
        DirBuilder::new().mode(0o700).create(&dir).with_context(|| format!("create {dir:?}"))?;
        let trials = Self { dir, id, runbw, caller };
        fs::create_dir(trials.dir.join("rootfs"))?;
        Ok(trials)
    }

    pub fn plain(&self) -> Result<()> {
        self.run_bundle(&[], self.config(None))
    }

    pub fn with_ids(&self, maps: &IdMaps) -> Result<()> {
        self.run_bundle(&[], self.config(Some(maps)))
    }

    pub fn with_limit(&self, through_systemd: bool) -> Result<()> {
        let mut config = self.config(None);
        config["linux"]["resources"] = json!({"pids": {"limit": 64}});
        if through_systemd {
            config["linux"]["cgroupsPath"].take();
        }
        self.run_bundle(if through_systemd { &["--systemd-cgroup"] } else { &[] }, config)
    }

    pub fn on_overlay(&self) -> Result<()> {
        let mut volume = self.runbw.clone().into_os_string();
        volume.push(":/runbw:ro");
        let mut command = self.command();
        command.args(["--cgroup-manager=disabled", "image", "run", "-v"]).arg(volume);
        finish(command.args(["--rootfs", "rootfs", "/runbw", "--version"]))
    }

    fn config(&self, maps: Option<&IdMaps>) -> Value {
        let single = IdMaps::caller_as(0, 0);
        let maps = maps.or((!self.caller.is_privileged()).then_some(&single));
        let kinds = ["pid", "mount", "ipc", "uts"].into_iter().chain(maps.map(|_| "user"));
        json!({
            "root": {"path": "rootfs"},
            "process": {"args": ["/runbw", "--version"], "cwd": "/", "user": {"uid": 0, "gid": 0}},
            "mounts": [
                {"destination": "/proc", "type": "proc", "source": "proc"},
                {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
                {"destination": "/runbw", "source": self.runbw.to_str(), "options": ["bind", "ro"]},
            ],
            "linux": {
                "namespaces": kinds.map(|kind| json!({"type": kind})).collect::<Value>(),
                "uidMappings": maps.map(|maps| &maps.uid),
                "gidMappings": maps.map(|maps| &maps.gid),
                "cgroupsPath": self.caller.real_root.then(|| format!("/{}", self.id)),
                "seccomp": {"defaultAction": "SCMP_ACT_ALLOW"},
            },
        })
    }

    fn run_bundle(&self, options: &[&str], config: Value) -> Result<()> {
        fs::write(self.dir.join("config.json"), config.to_string()).context("write a config")?;
        finish(self.command().args(options).args(["run", &self.id]))
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.runbw);
        command.current_dir(&self.dir).stdin(Stdio::null());
        command.arg("--root").arg(self.dir.join("state"));
        command
    }
}

fn finish(command: &mut Command) -> Result<()> {
    let output = command.output().context("run runbw")?;
    let said = String::from_utf8_lossy(&output.stderr);
    let cause = said.lines().last().map(|line| line.trim_start_matches("runbw: error: "));
    ensure!(output.status.success(), cause.map_or(output.status.to_string(), str::to_owned));
    Ok(())
}

impl Drop for Trials {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.dir);
    }
}
