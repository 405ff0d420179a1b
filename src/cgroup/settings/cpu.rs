//! `linux.resources.cpu`: a share of the processors' time, a quota of it, and which to run on.

use anyhow::{Result, ensure};

use super::{List, nonzero, or_max};
use crate::cgroup::hierarchy::Version;
use crate::config::resources::Cpu;

impl List {
    pub(super) fn cpu(&mut self, cpu: &Cpu) -> Result<()> {
        let burst_file = match self.version {
            Version::V1 => {
                // The kernel would clamp it in silence.
                ensure!(
                    matches!(cpu.shares, 0 | 2..=262_144),
                    "linux.resources.cpu.shares: must be from 2 to 262144"
                );
                self.add_nonzero("cpu.shares", "cpu.shares", cpu.shares);
                self.add_nonzero("cpu.period", "cpu.cfs_period_us", cpu.period);
                self.add_nonzero("cpu.quota", "cpu.cfs_quota_us", cpu.quota.max(-1));
                "cpu.cfs_burst_us"
            }
            Version::V2 => {
                self.add_nonzero("cpu.shares", "cpu.weight", cpu_weight(cpu.shares));
                let quota = or_max(if cpu.quota > 0 { cpu.quota } else { -1 });
                let field = if cpu.quota == 0 { "cpu.period" } else { "cpu.quota" };
                if cpu.period != 0 {
                    self.add(field, "cpu.max", format!("{quota} {}", cpu.period));
                } else if cpu.quota != 0 {
                    self.add(field, "cpu.max", quota);
                }
                "cpu.max.burst"
            }
        };
        if let Some(burst) = cpu.burst {
            self.add("cpu.burst", burst_file, burst).optional_if(burst == 0);
        }
        self.add_v1("cpu.realtimePeriod", "cpu.rt_period_us", nonzero(cpu.realtime_period))?;
        self.add_v1("cpu.realtimeRuntime", "cpu.rt_runtime_us", nonzero(cpu.realtime_runtime))?;
        self.add_nonzero("cpu.cpus", "cpuset.cpus", cpu.cpus.trim());
        self.add_nonzero("cpu.mems", "cpuset.mems", cpu.mems.trim());
        Ok(())
    }
}

/// The curve that runc 1.4 and crun use. On logarithmic scales it is the parabola through both
/// ranges' minimum (2, 1), default (1024, 100) and maximum (262144, 10000).
fn cpu_weight(shares: u64) -> u64 {
    if shares == 0 {
        return 0;
    }
    let bits = (shares.clamp(2, 262_144) as f64).log2();
    10f64.powf((bits - 1.0) * (bits + 126.0) / 612.0).ceil() as u64
}

#[cfg(test)]
mod tests {
    #[test]
    fn shares_become_weights_in_the_range_of_v2() {
        let weights = [1, 2, 3, 512, 1024, 2048, 262_144, u64::MAX].map(super::cpu_weight);
        assert_eq!(weights, [1, 1, 2, 59, 100, 174, 10_000, 10_000]);
    }
}
