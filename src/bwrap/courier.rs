//! The program that bwrap runs in the scaffold. Its source is `sys/courier.rs`.
//!
//! bwrap always sets `no_new_privs`, and its child has the wrong parent, so that child cannot be
//! the container's process. It hands over what bwrap made, the mount namespace and the
//! environment, and exits.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::host::channel::{Channel, Received};

/// Where the courier looks for its channel, and for the host's /proc.
pub const CHANNEL_FD: RawFd = 0;
pub const PROCFS_FD: RawFd = 6;

/// For bwrap to copy into the scaffold. A bind would have it read the mount table once more.
pub fn program() -> std::io::Result<OwnedFd> {
    let file = File::from(memfd_create("courier", MemfdFlags::CLOEXEC)?);
    file.write_all_at(include_bytes!(concat!(env!("OUT_DIR"), "/courier")), 0)?;
    Ok(file.into())
}

pub struct Delivery {
    pub mount_namespace: OwnedFd,
    /// Not that of the namespace, if the caller is in a chroot.
    pub root: OwnedFd,
    /// As bwrap set it, for `env::restore`.
    pub environment: Vec<u8>,
}

impl Delivery {
    pub fn receive(courier: &Channel) -> Result<Self> {
        let Received { message: environment, mut fds, .. } =
            courier.receive_bytes()?.context("bwrap ended without making the container")?;
        Ok(Self { mount_namespace: fds.take_one()?, root: fds.take_one()?, environment })
    }

    pub fn send(&self, to: &Channel) -> Result<()> {
        to.send_bytes(&self.environment, &[self.mount_namespace.as_fd(), self.root.as_fd()])
    }
}
