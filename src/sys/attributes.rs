//! Attributes of the calling process that only a raw system call can set.

use std::ffi::CStr;
use std::ptr;

use rustix::io::Result;

use super::check;

pub fn set_scheduler(attributes: &libc::sched_attr) -> Result<()> {
    let attributes = libc::sched_attr { size: size_of_val(attributes) as u32, ..*attributes };
    // SAFETY: the kernel reads `size` bytes, which is the size of the structure.
    check(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &attributes, 0) }).map(drop)
}

/// The kernel narrows this to the cpuset. rustix's set would end at 1,024 processors.
pub fn allow_all_cpus() -> Result<()> {
    let all = [u64::MAX; 128];
    // SAFETY: the kernel reads at most the size that it is given.
    check(unsafe { libc::syscall(libc::SYS_sched_setaffinity, 0, size_of_val(&all), &all) })
        .map(drop)
}

pub fn set_io_priority(class: u32, level: u32) -> Result<()> {
    const WHO_PROCESS: u32 = 1;
    // SAFETY: takes integers only.
    check(unsafe { libc::syscall(libc::SYS_ioprio_set, WHO_PROCESS, 0, class << 13 | level) })
        .map(drop)
}

pub fn set_personality(domain: u64) -> Result<()> {
    // SAFETY: takes an integer only.
    check(unsafe { libc::personality(domain) }).map(drop)
}

pub fn set_memory_policy(mode: i32, node_mask: &[u64]) -> Result<()> {
    let bits = node_mask.len() * 64 + 1;
    // SAFETY: the kernel reads one bit fewer than it is told, which is the whole slice.
    check(unsafe { libc::syscall(libc::SYS_set_mempolicy, mode, node_mask.as_ptr(), bits) })
        .map(drop)
}

/// Joins the session keyring of this name, which is made if there is none, or one without a name.
pub fn join_session_keyring(name: Option<&CStr>, permissions: u32) -> Result<()> {
    let (join, name) = (libc::KEYCTL_JOIN_SESSION_KEYRING, name.map_or(ptr::null(), CStr::as_ptr));
    // SAFETY: the kernel reads the name, if there is one, up to its NUL.
    let keyring = check(unsafe { libc::syscall(libc::SYS_keyctl, join, name) })?;
    // SAFETY: takes integers only.
    check(unsafe { libc::syscall(libc::SYS_keyctl, libc::KEYCTL_SETPERM, keyring, permissions) })
        .map(drop)
}
