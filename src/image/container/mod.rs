//! From an image's defaults and docker's options to an OCI config.

mod mounts;
mod options;
mod profile;
mod user;

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::thread::CapabilitySet;
use serde_json::{Value, json};

pub use self::mounts::Mount;
pub use self::options::ContainerOptions;
use self::options::Network;
use self::user::User;
use super::manifest::Defaults;
use super::owners::Owners;
use crate::config::capabilities::Set;
use crate::config::ids::{IdMaps, maps_container_id};
use crate::host::caller::Caller;
use crate::log;
use crate::plan::SCOPE_ABSTRACT_SOCKETS;
use crate::process::root::Root;

const PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const MASKED: &str = "/proc/acpi /proc/asound /proc/interrupts /proc/kcore /proc/keys \
    /proc/latency_stats /proc/sched_debug /proc/scsi /proc/timer_list /proc/timer_stats \
    /sys/devices/virtual/powercap /sys/firmware";
const READ_ONLY: &str = "/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger";

pub struct Container<'a> {
    pub options: &'a ContainerOptions,
    pub command: &'a [String],
    pub defaults: &'a Defaults,
    pub owners: &'a Owners,
    /// The image's files.
    pub rootfs: &'a Path,
    /// The bundle's directory, which gets the files that the config mounts in /etc.
    pub dir: &'a Path,
    /// The host name, unless the options give one.
    pub name: &'a str,
    pub lifetime: Lifetime,
}

/// How long the config must hold good.
#[derive(Clone, Copy, PartialEq)]
pub enum Lifetime {
    /// For one run by this process.
    Run,
    /// On disk, for any runtime.
    Bundle,
}

impl Container<'_> {
    /// The config of a bundle whose root is `rootfs` in its directory.
    pub fn config(&self) -> Result<Value> {
        let root = File::open(self.rootfs).with_context(|| format!("open {:?}", self.rootfs))?;
        let root = Root::new(root.into());
        let user = User::find(self.options.user.as_ref().unwrap_or(&self.defaults.user), &root)?;
        let emulates_root = !self.owners.are_many() && user.uid == 0;
        let capabilities = self.options.capabilities(match self.owners {
            Owners::Host => Caller::current().capabilities,
            _ => CapabilitySet::all(),
        });

        let mut config = json!({
            "ociVersion": "1.0.2",
            "root": {"path": "rootfs", "readonly": self.options.read_only},
            "hostname": self.hostname(),
            "annotations": {SCOPE_ABSTRACT_SOCKETS: "true"},
            "linux": {
                "maskedPaths": MASKED.split(' ').collect::<Vec<_>>(),
                "readonlyPaths": READ_ONLY.split(' ').collect::<Vec<_>>(),
            },
        });
        config["process"] = self.process(&user, capabilities)?;
        config["mounts"] = json!(self.mounts(&root, emulates_root)?);
        config["linux"]["seccomp"] = profile::profile(capabilities, emulates_root);
        self.add_namespaces(&mut config["linux"], &user)?;
        Ok(config)
    }

    fn hostname(&self) -> &str {
        self.options.hostname.as_deref().unwrap_or(self.name)
    }

    fn process(&self, user: &User, capabilities: CapabilitySet) -> Result<Value> {
        let bounding = Set(capabilities);
        let held = if user.uid == 0 { bounding } else { Set::default() };
        let directory = self.options.workdir.as_ref().unwrap_or(&self.defaults.working_dir);
        Ok(json!({
            "terminal": self.options.tty,
            "args": self.arguments()?,
            "env": self.environment(),
            "cwd": Path::new("/").join(directory),
            "user": {"uid": user.uid, "gid": user.gid, "additionalGids": self.groups(user)},
            "capabilities": {"bounding": bounding, "effective": held, "permitted": held},
        }))
    }

    fn groups<'u>(&self, user: &'u User) -> &'u [u32] {
        match (self.owners, self.lifetime) {
            (Owners::Single, _) => &[],
            // Without root, runc refuses a bundle that has any.
            (Owners::Subordinate { .. }, Lifetime::Bundle) => {
                if let [_, others @ ..] = &user.groups[..]
                    && !others.is_empty()
                {
                    log::warn(format_args!("the bundle's user is not in its groups {others:?}"));
                }
                &[]
            }
            _ => &user.groups,
        }
    }

    fn arguments(&self) -> Result<Vec<String>> {
        let (entrypoint, default) = match &self.options.entrypoint {
            Some(program) => (std::slice::from_ref(program), &[][..]),
            None => (&self.defaults.entrypoint[..], &self.defaults.cmd[..]),
        };
        let entrypoint = if entrypoint == [""] { &[] } else { entrypoint };
        let command = if self.command.is_empty() { default } else { self.command };
        let arguments = [entrypoint, command].concat();
        ensure!(!arguments.is_empty(), "the image names no command: give one after it");
        Ok(arguments)
    }

    fn environment(&self) -> Vec<String> {
        let mut environment = vec![PATH.to_owned(), format!("HOSTNAME={}", self.hostname())];
        environment.extend(self.options.tty.then(|| "TERM=xterm".to_owned()));
        let given = self.defaults.env.iter().filter_map(|entry| entry.split_once('='));
        environment
            .retain(|own| !given.clone().any(|(name, _)| own.split('=').next() == Some(name)));
        environment.extend(given.map(|(name, value)| format!("{name}={value}")));
        environment
    }

    fn add_namespaces(&self, linux: &mut Value, user: &User) -> Result<()> {
        let mut kinds = vec!["pid", "mount", "ipc", "uts"];
        kinds.extend((self.options.network == Network::None).then_some("network"));
        let single = IdMaps::caller_as(user.uid, user.gid);
        let maps = match self.owners {
            Owners::Host => None,
            Owners::Subordinate { maps, .. } => Some(maps),
            Owners::Single => Some(&single),
        };
        if let Some(IdMaps { uid, gid }) = maps {
            ensure!(
                maps_container_id(uid, user.uid) && maps_container_id(gid, user.gid),
                "user {}:{} needs larger ranges in /etc/subuid and /etc/subgid",
                user.uid,
                user.gid
            );
            linux["uidMappings"] = json!(uid);
            linux["gidMappings"] = json!(gid);
            kinds.insert(0, "user");
        } else {
            // Root may make device nodes, so it must not be able to open them.
            linux["resources"] = json!({"devices": [{"allow": false, "access": "rwm"}]});
        }
        linux["namespaces"] = kinds.iter().map(|kind| json!({"type": kind})).collect();
        if let (Owners::Subordinate { namespace, .. }, Lifetime::Run) = (self.owners, self.lifetime)
        {
            let made = format!("/proc/{}/fd/{}", std::process::id(), namespace.as_raw_fd());
            linux["namespaces"][0]["path"] = made.into();
        }
        Ok(())
    }
}

/// A path as a config holds it.
pub fn text(path: &Path) -> Result<&str> {
    path.to_str().with_context(|| format!("{path:?} is not UTF-8, which an OCI config needs"))
}
