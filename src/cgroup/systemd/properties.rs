//! The unit properties that make systemd write to a cgroup what runbw wrote. Pure.

use anyhow::{Context, Result, bail};

use super::{Property, property};
use crate::cgroup::devices::{Class, Policy};
use crate::cgroup::files;
use crate::cgroup::hierarchy::Version;
use crate::cgroup::settings::Setting;

const INFINITY: u64 = u64::MAX;
const UNSET: u64 = u64::MAX;
const DEFAULT_PERIOD: &str = "100000";

pub fn of(
    written: &[Setting],
    devices: Option<&Policy>,
    version: Version,
) -> Result<Vec<Property>> {
    let v1_period = written.iter().find(|setting| setting.file == "cpu.cfs_period_us");
    let v1_period = v1_period.map_or(DEFAULT_PERIOD, |setting| &setting.value);
    let mut properties = Vec::new();
    for Setting { field, file, value, .. } in written {
        let known = of_file(file, value, v1_period);
        properties
            .extend(known.with_context(|| format!("{field}: systemd cannot keep {value:?}"))?);
    }
    // To systemd, idle is a weight of 0. The last property wins, so that of not idle goes first.
    let idle = written.iter().rfind(|setting| setting.file == "cpu.idle");
    match (version, idle.map(|setting| &*setting.value), devices) {
        (Version::V2, Some("0"), _) => properties.insert(0, property("CPUWeight", UNSET)),
        (Version::V2, Some(_), _) => properties.push(property("CPUWeight", 0u64)),
        // On v2, systemd leaves runbw's device filter alone.
        (Version::V1, _, Some(policy)) => properties.extend(of_devices(policy)?),
        _ => {}
    }
    Ok(properties)
}

/// Empty for a file that systemd leaves alone; `None` for a value that it has no way to say.
fn of_file(file: &str, value: &str, v1_period: &str) -> Option<Vec<Property>> {
    let one = |name| Some(vec![property(name, number(value)?)]);
    match file {
        "pids.max" => Some(vec![property("TasksMax", number(value)?.max(1))]),
        "memory.min" => one("MemoryMin"),
        "memory.low" => one("MemoryLow"),
        "memory.high" => one("MemoryHigh"),
        "memory.max" => one("MemoryMax"),
        "memory.swap.max" => one("MemorySwapMax"),
        "memory.zswap.max" => one("MemoryZSwapMax"),
        "memory.limit_in_bytes" => one("MemoryLimit"),
        "cpu.shares" => one("CPUShares"),
        "cpu.weight" => one("CPUWeight"),
        "cpu.cfs_quota_us" => cpu_quota(value, v1_period),
        "cpu.max" => {
            let (quota, period) = value.split_once(' ').unwrap_or((value, DEFAULT_PERIOD));
            cpu_quota(quota, period.trim())
        }
        "cpuset.cpus" => Some(vec![property("AllowedCPUs", bit_mask(value)?)]),
        "cpuset.mems" => Some(vec![property("AllowedMemoryNodes", bit_mask(value)?)]),
        "io.weight" => io_weight("IO", value, Some),
        "io.bfq.weight" => io_weight("IO", value, |bfq| Some(from_bfq(bfq))),
        "blkio.weight" | "blkio.weight_device" => io_weight("BlockIO", value, Some),
        "blkio.bfq.weight" | "blkio.bfq.weight_device" => io_weight("BlockIO", value, |bfq| {
            Some(from_bfq(bfq)).filter(|weight| (10..=1000).contains(weight))
        }),
        "blkio.throttle.read_bps_device" => v1_rate("BlockIOReadBandwidth", value),
        "blkio.throttle.write_bps_device" => v1_rate("BlockIOWriteBandwidth", value),
        "io.max" => io_max(value),
        _ => Some(Vec::new()),
    }
}

/// As the kernel reads one: `max`, or digits with perhaps a binary unit.
fn number(text: &str) -> Option<u64> {
    if matches!(text, "max" | "-1") {
        return Some(INFINITY);
    }
    match "KMGTPE".find(text.chars().last()?.to_ascii_uppercase()) {
        Some(unit) => text[..text.len() - 1].parse::<u64>().ok()?.checked_mul(1024 << (10 * unit)),
        None => text.parse().ok(),
    }
}

fn cpu_quota(quota: &str, period: &str) -> Option<Vec<Property>> {
    let period = number(period).filter(|&period| period != 0)?;
    let per_second = match number(quota)? {
        INFINITY => INFINITY,
        // systemd stores whole percents of a CPU.
        quota => quota.checked_mul(100)?.div_ceil(period).checked_mul(10_000)?,
    };
    Some(vec![property("CPUQuotaPeriodUSec", period), property("CPUQuotaPerSecUSec", per_second)])
}

fn bit_mask(list: &str) -> Option<Vec<u8>> {
    let mut mask = Vec::new();
    for member in files::members(list)? {
        mask.resize(mask.len().max(member / 8 + 1), 0);
        mask[member / 8] |= 1 << (member % 8);
    }
    Some(mask)
}

/// The inverse of how systemd derives BFQ's weight, which maps 100..10000 to 100..1000.
fn from_bfq(weight: u64) -> u64 {
    weight + weight.saturating_sub(100) * 10
}

fn io_weight(prefix: &str, value: &str, scale: fn(u64) -> Option<u64>) -> Option<Vec<Property>> {
    Some(vec![match value.split_once(' ').unwrap_or(("default", value)) {
        ("default", weight) => property(&format!("{prefix}Weight"), scale(weight.parse().ok()?)?),
        (device, weight) => {
            per_device(&format!("{prefix}DeviceWeight"), device, scale(weight.parse().ok()?)?)
        }
    }])
}

fn v1_rate(name: &str, value: &str) -> Option<Vec<Property>> {
    let (device, rate) = value.split_once(' ')?;
    Some(vec![per_device(name, device, if rate == "0" { INFINITY } else { number(rate)? })])
}

fn io_max(value: &str) -> Option<Vec<Property>> {
    let (device, limits) = value.split_once(' ')?;
    let limit = |word: &str| {
        let (key, rate) = word.split_once('=')?;
        let name = match key {
            "rbps" => "IOReadBandwidthMax",
            "wbps" => "IOWriteBandwidthMax",
            "riops" => "IOReadIOPSMax",
            "wiops" => "IOWriteIOPSMax",
            _ => return None,
        };
        Some(per_device(name, device, number(rate)?))
    };
    limits.split_whitespace().map(limit).collect()
}

fn per_device(name: &str, device: &str, value: u64) -> Property {
    property(name, vec![(format!("/dev/block/{device}"), value)])
}

/// For cgroup v1, where systemd rewrites the device lists. It knows only lists of what is allowed.
fn of_devices(policy: &Policy) -> Result<Vec<Property>> {
    let mut allowed = Vec::new();
    for &(devices, access) in &policy.exceptions {
        let kind = if devices.class == Class::Block { "block" } else { "char" };
        let path = match (policy.allows_by_default, devices.major.0, devices.minor.0) {
            (false, Some(major), Some(minor)) => format!("/dev/{kind}/{major}:{minor}"),
            (false, _, None) => format!("{kind}-{}", devices.major),
            _ => bail!(
                "linux.resources.devices: on cgroup v1, systemd cannot keep the rule for \"{devices}\""
            ),
        };
        allowed.push((path, String::from(access)));
    }
    // Given no list, systemd would remove the container's devices cgroup.
    if policy.allows_by_default {
        allowed.extend(["char-*", "block-*"].map(|all| (all.to_owned(), "rwm".to_owned())));
    }
    Ok(vec![
        property("DevicePolicy", "strict"),
        // An empty list clears the old one; any other adds to it.
        property("DeviceAllow", Vec::<(String, String)>::new()),
        property("DeviceAllow", allowed),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cgroup::settings::translate;
    use crate::config::json;

    fn properties(resources: &str, version: Version) -> Vec<Property> {
        of(&translate(&json::parse(resources).unwrap(), version).unwrap(), None, version).unwrap()
    }

    #[test]
    fn a_quota_is_rounded_up_to_a_whole_percent() {
        for version in [Version::V1, Version::V2] {
            let expected = [("CPUQuotaPeriodUSec", 30_000u64), ("CPUQuotaPerSecUSec", 340_000)];
            assert_eq!(
                properties(r#"{"cpu": {"quota": 10000, "period": 30000}}"#, version),
                expected.map(|(name, value)| property(name, value))
            );
        }
    }

    #[test]
    fn a_weight_yields_to_idle_alone() {
        for (idle, weight) in [(0, 100u64), (1, 0)] {
            let resources = format!(r#"{{"cpu": {{"shares": 1024, "idle": {idle}}}}}"#);
            assert_eq!(
                properties(&resources, Version::V2).pop(),
                Some(property("CPUWeight", weight))
            );
        }
    }

    #[test]
    fn a_cpu_list_is_a_mask_with_the_lowest_byte_first() {
        let mask = property("AllowedCPUs", vec![0b1101u8, 0, 0b10]);
        assert_eq!(properties(r#"{"cpu": {"cpus": "0,2-3,17"}}"#, Version::V2), [mask]);
    }
}
