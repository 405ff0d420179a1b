//! The verbs, one to a file, and what they share.

mod claim;
mod create;
mod delete;
mod events;
mod exec;
mod handover;
mod kill;
mod launch;
mod notify;
mod order;
mod pause;
mod prepare;
mod run;
mod start;
mod unmount;

pub use self::create::create;
pub use self::delete::delete;
pub use self::events::{events, stats};
pub use self::exec::{Visitor, exec};
pub use self::handover::Handover;
pub use self::kill::kill;
pub use self::order::{Activation, Options};
pub use self::pause::{pause, resume, update};
pub use self::run::{clean_up_orphan, run, run_detached};
pub use self::start::start;
use crate::cgroup::Driver;
use crate::host::caller::Caller;
use crate::state::Store;

/// What every verb works with.
pub struct Runtime {
    pub caller: Caller,
    pub store: Store,
    pub cgroup_driver: Driver,
}
