//! Device rules: one policy, enforced by v1's lists or by an eBPF filter on v2.

mod filter;
mod lists;
mod policy;

use anyhow::{Context, Result, ensure};

use super::Cgroup;
use super::hierarchy::Version;

pub use policy::{Class, Devices, Policy};

const FIELD: &str = "linux.resources.devices";

/// Puts `policy` in force, and takes it back if `then` fails.
pub fn enforce(
    cgroup: &Cgroup,
    policy: &Policy,
    is_new: bool,
    then: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let Some(dir) = cgroup.dir("devices") else {
        ensure!(policy.allows_all(), "{FIELD}: the devices controller is not mounted");
        return then();
    };
    match cgroup.version {
        Version::V1 => {
            let old = (!is_new).then(|| lists::read(dir)).transpose().context(FIELD)?;
            let changed = lists::write(dir, old.as_ref(), policy).context(FIELD);
            changed.and_then(|()| then()).inspect_err(|_| {
                if let (Some(old), Ok(now)) = (&old, lists::read(dir)) {
                    // The first error is the one to report.
                    let _ = lists::write(dir, Some(&now), old);
                }
            })
        }
        Version::V2 => {
            let swap = filter::Swap::begin(dir, policy, is_new).context(FIELD)?;
            let outcome = then();
            swap.end(outcome.is_ok()).context(FIELD).and(outcome)
        }
    }
}
