//! The machine as any program sees it: the caller, processes, /proc, mounts and sockets.

pub mod caller;
pub mod channel;
pub mod child;
pub mod file;
pub mod mountinfo;
pub mod netlink;
pub mod pidfd;
pub mod procfs;
pub mod programs;
pub mod random;
