//! `linux.devices`, and the devices that every container has.

use rustix::fs::{Dev, FileType, makedev};
use serde::{Deserialize, Serialize};

use super::text::ContainerPath;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Device {
    pub path: ContainerPath,
    #[serde(rename = "type")]
    pub kind: DeviceKind,
    pub major: Option<u32>,
    pub minor: Option<u32>,
    pub file_mode: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum DeviceKind {
    #[serde(rename = "c", alias = "u")]
    Character,
    #[serde(rename = "b")]
    Block,
    #[serde(rename = "p")]
    Fifo,
}

const NULL_DEVICE: (u32, u32) = (1, 3);

/// The character devices that every container has, with their major and minor numbers.
pub const DEFAULT_DEVICES: [(&str, (u32, u32)); 6] = [
    ("/dev/null", NULL_DEVICE),
    ("/dev/zero", (1, 5)),
    ("/dev/full", (1, 7)),
    ("/dev/random", (1, 8)),
    ("/dev/urandom", (1, 9)),
    ("/dev/tty", (5, 0)),
];

impl Device {
    pub fn defaults() -> impl Iterator<Item = Self> {
        DEFAULT_DEVICES.into_iter().map(|(path, (major, minor))| Self {
            path: ContainerPath::new(path),
            kind: DeviceKind::Character,
            major: Some(major),
            minor: Some(minor),
            file_mode: None,
            uid: None,
            gid: None,
        })
    }

    pub fn file_type(&self) -> FileType {
        match self.kind {
            DeviceKind::Character => FileType::CharacterDevice,
            DeviceKind::Block => FileType::BlockDevice,
            DeviceKind::Fifo => FileType::Fifo,
        }
    }

    pub fn number(&self) -> Dev {
        match self.kind {
            DeviceKind::Fifo => 0,
            _ => makedev(self.major.unwrap_or(0), self.minor.unwrap_or(0)),
        }
    }

    pub fn matches(&self, file: &rustix::fs::Stat) -> bool {
        FileType::from_raw_mode(file.st_mode) == self.file_type() && file.st_rdev == self.number()
    }
}

pub fn is_null_device(file: &rustix::fs::Stat) -> bool {
    FileType::from_raw_mode(file.st_mode) == FileType::CharacterDevice
        && file.st_rdev == makedev(NULL_DEVICE.0, NULL_DEVICE.1)
}
