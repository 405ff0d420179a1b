//! The floor: a C program that starts bubblewrap and has the kernel make what a config names.
//!
//! It is no runtime. It parses nothing, keeps no state and checks no path. It sets no mount option,
//! limit, capability or filter, makes no device, and does not keep its own file from the container.

use std::{
    fs,
    path::Path,
    sync::atomic::{AtomicUsize, Ordering},
};

use rustix::process::{getegid, geteuid};
use serde_json::Value;

use crate::{
    driver::Driver,
    harness::SUBORDINATE_IDS,
    measure::{Side, Trial},
    site::Site,
};

pub const SOURCE: &str = include_str!("floor.c");
pub const COURIER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/courier"));

const CGROUPS: &str = "/sys/fs/cgroup";

#[derive(Default)]
pub struct Floor {
    flags: i32,
    steps: Vec<String>,
    binds: Vec<String>,
}

impl Floor {
    pub fn of(config: &Value) -> Self {
        let mut floor = Self::bare(config);
        if floor.flags & libc::CLONE_NEWUSER != 0 {
            floor.step("map", "deny", "setgroups");
            floor.step("map", &format!("0 {} 1", geteuid().as_raw()), "uid_map");
            floor.step("map", &format!("0 {} 1", getegid().as_raw()), "gid_map");
        }
        floor.add_mounts(config);
        floor
    }

    /// As `of`, with subordinate ids, and an overlay on the root whose upper half is in `dir`.
    pub fn of_image(config: &Value, dir: &Path) -> Self {
        let mut floor = Self::bare(config);
        for (helper, own) in [("newuidmap", geteuid().as_raw()), ("newgidmap", getegid().as_raw())]
        {
            floor.step(
                "helper",
                &format!("/usr/bin/{helper}"),
                &format!("{own} {SUBORDINATE_IDS}"),
            );
        }
        floor.step("option", "lowerdir", text(&config["root"]["path"]));
        for half in ["upperdir", "workdir"] {
            let path = format!("{}/{half}", dir.display());
            floor.step("scratch", "", &path);
            floor.step("option", half, &path);
        }
        floor.step("new", "overlay", "/root");
        // An image's /sys need not go through bwrap.
        floor.step("host", "/sys", "/root/sys");
        let mut config = config.clone();
        config["mounts"].as_array_mut().unwrap().retain(|mount| mount["destination"] != "/sys");
        floor.add_mounts(&config);
        floor
    }

    pub fn arguments(&self, site: &Site) -> Vec<String> {
        let [courier, bwrap] = [&site.path("courier"), site.program(Side::Bwrap)]
            .map(|path| path.to_str().unwrap().to_owned());
        let user = if self.flags & libc::CLONE_NEWUSER != 0 { "--userns 3 " } else { "" };
        let rest = format!("{user}--perms 0555 --file 5 /courier --args 4 /courier");
        let rest: Vec<_> = rest.split(' ').map(String::from).collect();
        [
            &[self.flags.to_string(), courier],
            &*self.steps,
            &["--".into(), bwrap],
            &self.binds,
            &rest,
        ]
        .concat()
    }

    pub fn trial<'a>(&self, site: &Site) -> Option<Trial<'a>> {
        let arguments = self.arguments(site);
        Driver::new(site.program(Side::Floor)).runs(move |floor| floor.command(&arguments))
    }

    fn bare(config: &Value) -> Self {
        let flag = |space: &Value| match text(&space["type"]) {
            "pid" => libc::CLONE_NEWPID,
            "network" => libc::CLONE_NEWNET,
            "ipc" => libc::CLONE_NEWIPC,
            "uts" => libc::CLONE_NEWUTS,
            "user" => libc::CLONE_NEWUSER,
            _ => 0,
        };
        let flags = list(&config["linux"]["namespaces"]).map(flag).sum();
        let mut floor = Self { flags, ..Self::default() };
        floor.stage(text(&config["root"]["path"]), "/root");
        floor
    }

    fn add_mounts(&mut self, config: &Value) {
        let linux = &config["linux"];
        for mount in list(&config["mounts"]) {
            let target = &format!("/root{}", text(&mount["destination"]));
            match (text(&mount["type"]), text(&mount["source"])) {
                ("cgroup", _) => {
                    let parent = linux["cgroupsPath"].as_str();
                    parent.into_iter().for_each(|parent| self.add_cgroup(parent, target));
                }
                ("bind" | "none", source) => {
                    let staged = format!("/host{source}");
                    self.stage(source, &staged);
                    self.step("bind", &staged, target);
                }
                (fs_type, _) => self.step("new", fs_type, target),
            }
        }
        for path in list(&linux["readonlyPaths"]).chain(list(&linux["maskedPaths"])) {
            let path = format!("/root{}", text(path));
            self.step("bind", &path, &path);
        }
    }

    /// On v2 it stays empty, since the quick way in is by a fork.
    fn add_cgroup(&mut self, parent: &str, target: &str) {
        static SERIAL: AtomicUsize = AtomicUsize::new(0);
        let own = format!("{parent}/floor{}", SERIAL.fetch_add(1, Ordering::Relaxed));
        if Path::new(CGROUPS).join("cgroup.procs").exists() {
            self.step("cgroup", "", &format!("{CGROUPS}{own}"));
            return self.step("host", &format!("{CGROUPS}{own}"), target);
        }
        self.step("new", "tmpfs", target);
        for entry in fs::read_dir(CGROUPS).unwrap().flatten() {
            let (top, name) = (entry.path(), entry.file_name().into_string().unwrap());
            if top.is_symlink() || !top.join("tasks").exists() {
                continue;
            }
            let dir = format!("{CGROUPS}/{name}{own}");
            self.step("cgroup", "", &dir);
            for file in ["cpuset.cpus", "cpuset.mems"] {
                if let Ok(all) = fs::read_to_string(top.join(file)) {
                    self.step("write", &all, &format!("{dir}/{file}"));
                }
            }
            self.step("enter", "", &format!("{dir}/tasks"));
            self.step("host", &dir, &format!("{target}/{name}"));
        }
    }

    fn stage(&mut self, source: &str, target: &str) {
        if !self.binds.iter().any(|word| word == target) {
            self.binds.extend(["--dev-bind", source, target].map(String::from));
        }
    }

    fn step(&mut self, kind: &str, source: &str, target: &str) {
        self.steps.extend([kind, source, target].map(String::from));
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
