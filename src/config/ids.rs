//! The id mappings of a user namespace or of a mount.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// All three fields are required: a missing `hostID` must not mean root.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct IdRange {
    #[serde(rename = "containerID")]
    pub container: u32,
    #[serde(rename = "hostID")]
    pub host: u32,
    pub size: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IdMaps {
    pub uid: Vec<IdRange>,
    pub gid: Vec<IdRange>,
}

impl IdRange {
    pub fn single(container: u32, host: u32) -> Self {
        Self { container, host, size: 1 }
    }

    /// Reads a `uid_map` or `gid_map` file.
    pub fn parse_map(text: &str) -> Vec<Self> {
        let parse = |line: &str| {
            let mut numbers = line.split_whitespace().map(|number| number.parse().ok());
            Some(Self {
                container: numbers.next()??,
                host: numbers.next()??,
                size: numbers.next()??,
            })
        };
        text.lines().filter_map(parse).collect()
    }
}

impl IdMaps {
    /// Maps the caller's one id to `uid` and `gid`.
    pub fn caller_as(uid: u32, gid: u32) -> Self {
        Self {
            uid: vec![IdRange::single(uid, rustix::process::geteuid().as_raw())],
            gid: vec![IdRange::single(gid, rustix::process::getegid().as_raw())],
        }
    }

    /// `None` if neither list is given.
    pub fn from_lists(uid: &[IdRange], gid: &[IdRange]) -> Result<Option<Self>> {
        ensure!(uid.is_empty() == gid.is_empty(), "uidMappings and gidMappings go together");
        Ok((!uid.is_empty()).then(|| Self { uid: uid.to_vec(), gid: gid.to_vec() }))
    }
}

/// What a container's id is outside.
pub fn host_id(map: &[IdRange], id: u32) -> Option<u32> {
    map.iter().find_map(|range| {
        let nth = id.checked_sub(range.container).filter(|&nth| nth < range.size)?;
        range.host.checked_add(nth)
    })
}

pub fn maps_container_id(map: &[IdRange], id: u32) -> bool {
    host_id(map, id).is_some()
}

pub fn maps_host_id(map: &[IdRange], id: u32) -> bool {
    map.iter().any(|range| id.checked_sub(range.host).is_some_and(|nth| nth < range.size))
}

/// The id that sets a container up: 0 if that is mapped, else the first that is.
pub fn set_up_id(map: &[IdRange]) -> u32 {
    map.iter().map(|range| range.container).min().unwrap_or(0)
}
