//! What runbw remembers of a container between two verbs.
//!
//! ```text
//! ROOT/ID/             0700, and locked by each verb that changes the container
//! ROOT/ID/state.json   the Record, with the format's version
//! ROOT/ID/exec.json    the Template, and a spare copy of the Record
//! ROOT/ID/gate         the FIFO at which a created container waits
//! ROOT/ID/covered      mounts that other containers left to this one; see lifecycle/unmount.rs
//! ROOT/ID/notify/      the socket that stands in for systemd's, if there is one
//! ```
//!
//! A thing is recorded before it is made, so `delete` can undo a `create` that was killed at any
//! point. No file holds the status, which is read off the process, and none holds `process.env`.

mod container;
mod directory;
pub mod gate;
mod id;
mod identity;
mod record;
mod store;

pub use container::{Container, Status};
pub use directory::{Directory, Lock, Unreadable};
pub use id::ContainerId;
pub use identity::Identity;
pub use record::{AttachedRoot, Brand, Handle, Listener, Record, Tag, Template, UserNamespace};
pub use store::Store;
