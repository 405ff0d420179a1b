//! An entry of `mounts`.

use anyhow::{Context, Error, Result, ensure};
use serde::Deserialize;

use super::ids::{IdMaps, IdRange};
use super::mount_options::MountOptions;
use super::text::{ContainerPath, Text};
use crate::log;
use crate::sys::mount::Depth;

#[derive(Deserialize)]
#[serde(try_from = "Written")]
pub struct Mount {
    pub destination: ContainerPath,
    pub fs_type: Text,
    pub source: Text,
    pub options: MountOptions,
    pub id_maps: Option<IdMaps>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Written {
    destination: ContainerPath,
    #[serde(default)]
    r#type: Text,
    #[serde(default)]
    source: Text,
    #[serde(default)]
    options: Vec<Text>,
    #[serde(default)]
    uid_mappings: Vec<IdRange>,
    #[serde(default)]
    gid_mappings: Vec<IdRange>,
}

/// The files in /proc that lxcfs and its kin may replace. A mount over any other could swallow a
/// write that a program in the container relies on, such as that of a security label.
const REPLACEABLE_IN_PROC: [&str; 11] = [
    "/proc/cpuinfo",
    "/proc/diskstats",
    "/proc/loadavg",
    "/proc/meminfo",
    "/proc/net/dev",
    "/proc/slabinfo",
    "/proc/stat",
    "/proc/swaps",
    "/proc/uptime",
    "/proc/sys/kernel/ns_last_pid",
    "/proc/sys/crypto/fips_enabled",
];

pub fn may_cover_proc(destination: &ContainerPath) -> bool {
    destination.is("/proc") || REPLACEABLE_IN_PROC.iter().any(|path| destination.is(path))
}

impl TryFrom<Written> for Mount {
    type Error = Error;

    fn try_from(written: Written) -> Result<Self> {
        let Written { destination, r#type: fs_type, source, .. } = written;
        let mut options = MountOptions::parse(&written.options).context("options")?;
        if &*fs_type == "bind" {
            options.bind.get_or_insert(Depth::Top);
        }
        let id_maps = IdMaps::from_lists(&written.uid_mappings, &written.gid_mappings)?;
        if id_maps.is_some() {
            options.id_map.get_or_insert(Depth::Top);
        }
        let mount = Self { destination, fs_type, source, options, id_maps };
        mount.check().with_context(|| format!("{:?}", mount.destination))?;
        Ok(mount)
    }
}

impl Mount {
    fn check(&self) -> Result<()> {
        let Self { destination, fs_type, source, options, .. } = self;
        let is_bind = options.bind.is_some();
        if !options.remount {
            ensure!(is_bind || !fs_type.is_empty(), "has no type, and is no bind mount");
            ensure!(!is_bind || !source.is_empty(), "a bind mount needs a source");
            let is_proc = is_bind || &**fs_type == "proc";
            ensure!(is_proc || !destination.is("/proc"), "cannot be mounted: not of type proc");
        }
        ensure!(
            !destination.starts_with("/proc") || may_cover_proc(destination),
            "cannot be mounted because it is inside /proc"
        );
        ensure!(is_bind || options.id_map.is_none(), "only a bind mount can be id-mapped");
        ensure!(&**fs_type == "tmpfs" || !options.copy_up, "tmpcopyup is only for a tmpfs");
        if is_bind { self.check_bind_data() } else { Ok(()) }
    }

    /// The kernel ignores a bind's data. A bare word there is more likely a misspelt restriction.
    fn check_bind_data(&self) -> Result<()> {
        let destination = &self.destination;
        for option in &self.options.data {
            let harmless = option.contains('=') || MountOptions::names().contains(option);
            ensure!(harmless, "{option:?} is not an option of a bind mount");
            log::warn(format_args!("mount {destination:?}: {option:?} has no effect on a bind"));
        }
        Ok(())
    }
}
