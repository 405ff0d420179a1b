//! `linux.resources.memory`. The config counts memory and swap together, as v1 does; v2 does not.

use anyhow::{Result, bail, ensure};

use super::{List, or_max};
use crate::cgroup::hierarchy::Version;
use crate::config::resources::Memory;

impl List {
    pub(super) fn memory(&mut self, memory: &Memory) -> Result<()> {
        let Memory { limit, reservation, kernel, kernel_tcp, .. } = *memory;
        // Lifting the limit lifts the one on memory and swap together, which cannot be lower.
        let swap = if (limit, memory.swap) == (-1, 0) { -1 } else { memory.swap };
        for (name, bytes) in [("limit", limit), ("reservation", reservation), ("swap", swap)] {
            ensure!(
                bytes >= -1,
                "linux.resources.memory.{name}: must be bytes, or -1 for no limit"
            );
        }
        ensure!(
            swap <= 0 || swap >= limit,
            "linux.resources.memory.swap: counts memory too, so it cannot be below memory.limit"
        );
        match self.version {
            Version::V1 => {
                self.add_nonzero("memory.swap", "memory.memsw.limit_in_bytes", swap);
                self.add_nonzero("memory.limit", "memory.limit_in_bytes", limit);
                self.add_nonzero("memory.reservation", "memory.soft_limit_in_bytes", reservation);
            }
            Version::V2 => {
                let swap_alone = match (swap, limit) {
                    (0, _) => None,
                    (-1, _) | (_, -1) => Some(swap),
                    (_, 0) => bail!("linux.resources.memory.swap: needs memory.limit as well"),
                    _ => Some(swap - limit),
                };
                if let Some(bytes) = swap_alone {
                    self.add("memory.swap", "memory.swap.max", or_max(bytes))
                        .optional_if(bytes == 0);
                }
                if limit != 0 {
                    self.add("memory.limit", "memory.max", or_max(limit));
                }
                if reservation != 0 {
                    self.add("memory.reservation", "memory.low", or_max(reservation));
                }
            }
        }
        let limited = |bytes: i64| (bytes > 0).then_some(bytes);
        self.add_v1("memory.kernel", "memory.kmem.limit_in_bytes", limited(kernel))?;
        self.add_v1("memory.kernelTCP", "memory.kmem.tcp.limit_in_bytes", limited(kernel_tcp))?;
        // docker's -1, for "inherit", arrives as an unsigned number.
        let swappiness = memory.swappiness.filter(|&swappiness| swappiness != u64::MAX);
        ensure!(swappiness <= Some(100), "linux.resources.memory.swappiness: must be 100 at most");
        self.add_v1("memory.swappiness", "memory.swappiness", swappiness)?;
        let spared = memory.disable_oom_killer.then_some(1);
        self.add_v1("memory.disableOOMKiller", "memory.oom_control", spared)?;
        ensure!(
            memory.use_hierarchy != Some(false),
            "linux.resources.memory.useHierarchy: Linux no longer lets it be turned off"
        );
        Ok(())
    }
}
