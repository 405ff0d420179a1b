//! The options of `update`.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::config::json;
use crate::config::resources::{BlockIo, Cpu, Memory, Pids, Resources};

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct UpdateOptions {
    /// Read the limits, as JSON in the form of linux.resources, from FILE (- for standard input)
    #[arg(short, long, value_name = "FILE", conflicts_with = "Limits")]
    resources: Option<PathBuf>,
    #[command(flatten)]
    limits: Limits,
}

#[derive(clap::Args)]
struct Limits {
    /// Share of block I/O, from 10 to 1000
    #[arg(long, value_name = "WEIGHT")]
    blkio_weight: Option<u16>,
    /// Length of the period for --cpu-quota
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_period: Option<u64>,
    /// CPU time in each period, or -1 for no limit
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_quota: Option<i64>,
    /// Unused quota that may be saved for later periods
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_burst: Option<u64>,
    /// Share of CPU time, where 1024 is the default
    #[arg(long, value_name = "SHARES")]
    cpu_share: Option<u64>,
    /// Length of the period for --cpu-rt-runtime
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_rt_period: Option<u64>,
    /// Realtime CPU time in each period
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_rt_runtime: Option<i64>,
    /// 1 to run only when the CPUs have nothing else to do, 0 to run as usual
    #[arg(long, value_name = "0|1")]
    cpu_idle: Option<i64>,
    /// CPUs to run on, such as 0-3,8
    #[arg(long, value_name = "LIST")]
    cpuset_cpus: Option<String>,
    /// Memory nodes to allocate from
    #[arg(long, value_name = "LIST")]
    cpuset_mems: Option<String>,
    /// Memory limit, such as 512m, or -1 for none
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<i64>,
    /// Memory that is reclaimed last
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory_reservation: Option<i64>,
    /// Limit on memory and swap together, or -1 for none
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory_swap: Option<i64>,
    #[arg(long, hide = true, value_parser = parse_size)]
    kernel_memory: Option<i64>,
    #[arg(long, hide = true, value_parser = parse_size)]
    kernel_memory_tcp: Option<i64>,
    /// Most processes and threads, or -1 for no limit
    #[arg(long, value_name = "COUNT")]
    pids_limit: Option<i64>,
    #[arg(long, hide = true, alias = "mem-bw-schema")]
    l3_cache_schema: Option<String>,
}

impl UpdateOptions {
    pub fn resources(self) -> Result<Resources> {
        match self.resources {
            Some(path) if path == Path::new("-") => {
                json::read(io::stdin()).context("standard input")
            }
            Some(path) => json::load(&path),
            None => self.limits.resources(),
        }
    }
}

impl Limits {
    fn resources(self) -> Result<Resources> {
        ensure!(
            self.l3_cache_schema.is_none(),
            "--l3-cache-schema, --mem-bw-schema: Intel RDT is not supported"
        );
        let memory = Memory {
            limit: self.memory.unwrap_or(0),
            reservation: self.memory_reservation.unwrap_or(0),
            swap: self.memory_swap.unwrap_or(0),
            kernel: self.kernel_memory.unwrap_or(0),
            kernel_tcp: self.kernel_memory_tcp.unwrap_or(0),
            ..Memory::default()
        };
        let cpu = Cpu {
            shares: self.cpu_share.unwrap_or(0),
            quota: self.cpu_quota.unwrap_or(0),
            burst: self.cpu_burst,
            period: self.cpu_period.unwrap_or(0),
            realtime_runtime: self.cpu_rt_runtime.unwrap_or(0),
            realtime_period: self.cpu_rt_period.unwrap_or(0),
            cpus: self.cpuset_cpus.unwrap_or_default(),
            mems: self.cpuset_mems.unwrap_or_default(),
            idle: self.cpu_idle,
        };
        // A 0 that was typed is meant. A limit of 1 forbids every fork just as well.
        let pids =
            Pids { limit: self.pids_limit.map_or(0, |limit| if limit == 0 { 1 } else { limit }) };
        let block_io = BlockIo { weight: self.blkio_weight.unwrap_or(0), ..BlockIo::default() };
        Ok(Resources { memory, cpu, pids, block_io, ..Resources::default() })
    }
}

/// Bytes, with units in powers of 1024 however they are spelled: `1.5g`, `512MB`, `64KiB`.
fn parse_size(text: &str) -> Result<i64> {
    if text == "-1" {
        return Ok(-1);
    }
    let text = text.to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(unit);
    let power = ["", "k", "m", "g", "t", "p"].iter().position(|known| *known == unit);
    let bytes = number.trim().parse::<f64>().ok().zip(power);
    let bytes = bytes.map(|(number, power)| number * (1u64 << (10 * power)) as f64);
    let bytes = bytes.filter(|bytes| (0.0..=i64::MAX as f64).contains(bytes));
    Ok(bytes.context("expected a size such as 512m or 1.5g, or -1")? as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        let sizes =
            ["4096", "64KiB", "512MB", "512 m", "1.5g", "-1"].map(|s| parse_size(s).unwrap());
        assert_eq!(sizes, [4096, 64 << 10, 512 << 20, 512 << 20, 3 << 29, -1]);
        for bad in ["", "m", "-2", "1x", "1,5g", "nan", "9999999p"] {
            assert!(parse_size(bad).is_err(), "{bad}");
        }
    }
}
