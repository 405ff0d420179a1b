//! A cgroup's statistics, in the JSON of `runc events`. What the kernel lacks reads as zero.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Map, Value, json};

use super::Cgroup;
use super::files::{self, counter};
use super::hierarchy::Version;

impl Cgroup {
    pub fn stats(&self) -> Result<Value> {
        ensure!(self.main_dir().exists(), "container not running: its cgroup is gone");
        let stats = Stats(self);
        let (cpu, memory, blkio) = match self.version {
            Version::V1 => (stats.cpu_v1(), stats.memory_v1(), stats.blkio_v1()),
            Version::V2 => (stats.cpu_v2(), stats.memory_v2(), stats.blkio_v2()),
        };
        let current = match stats.number("pids.current") {
            0 => self.pids()?.len() as u64,
            current => current,
        };
        let limit = stats.text("pids.max").parse().unwrap_or(0u64);
        let pids = sparse(json!({"current": current, "limit": limit}), &[]);
        Ok(json!({
            "cpu": cpu, "cpuset": stats.cpuset(), "memory": memory, "pids": pids, "blkio": blkio,
            "hugetlb": stats.hugetlb(), "intel_rdt": {}, "network_interfaces": null,
        }))
    }
}

struct Stats<'a>(&'a Cgroup);

impl Stats<'_> {
    fn text(&self, file: &str) -> String {
        let dir = self.0.dir(files::controller_of(file));
        dir.and_then(|dir| files::read(dir, file).ok()).unwrap_or_default()
    }

    fn number(&self, file: &str) -> u64 {
        let text = self.text(file);
        if text == "max" { u64::MAX } else { text.parse().unwrap_or(0) }
    }

    fn cpu_v1(&self) -> Value {
        let per_cpu = |file| -> Vec<u64> {
            self.text(file).split_whitespace().filter_map(|word| word.parse().ok()).collect()
        };
        let ticks = self.text("cpuacct.stat");
        let tick = 1_000_000_000 / rustix::param::clock_ticks_per_second();
        let usage = json!({
            "total": self.number("cpuacct.usage"),
            "percpu": per_cpu("cpuacct.usage_percpu"),
            "percpu_kernel": per_cpu("cpuacct.usage_percpu_sys"),
            "percpu_user": per_cpu("cpuacct.usage_percpu_user"),
            "kernel": counter(&ticks, "system") * tick,
            "user": counter(&ticks, "user") * tick,
        });
        let stat = self.text("cpu.stat");
        cpu(usage, &stat, counter(&stat, "throttled_time"), Value::Null)
    }

    fn cpu_v2(&self) -> Value {
        let stat = self.text("cpu.stat");
        let [total, kernel, user, throttled] = ["usage", "system", "user", "throttled"]
            .map(|name| counter(&stat, &format!("{name}_usec")) * 1000);
        let usage = json!({"total": total, "kernel": kernel, "user": user});
        cpu(usage, &stat, throttled, self.pressure("cpu.pressure"))
    }

    fn cpuset(&self) -> Value {
        let members = |file| files::members(&self.text(file));
        let lists = json!({"cpus": members("cpuset.cpus"), "mems": members("cpuset.mems")});
        let mut cpuset = sparse(lists, &[]);
        let flags = "cpu_exclusive mem_hardwall mem_exclusive memory_migrate memory_spread_page \
                     memory_spread_slab memory_pressure sched_load_balance sched_relax_domain_level";
        for flag in flags.split(' ') {
            cpuset[flag] = self.text(&format!("cpuset.{flag}")).parse().unwrap_or(0i64).into();
        }
        cpuset
    }

    fn memory_v1(&self) -> Value {
        let entries = ["", "memsw.", "kmem.", "kmem.tcp."].map(|kind| {
            ["limit_in_bytes", "usage_in_bytes", "max_usage_in_bytes", "failcnt"]
                .map(|name| self.number(&format!("memory.{kind}{name}")))
        });
        self.memory("cache", entries, Value::Null)
    }

    fn memory_v2(&self) -> Value {
        let [limit, usage, peak, swap_limit, swap] =
            ["max", "current", "peak", "swap.max", "swap.current"]
                .map(|name| self.number(&format!("memory.{name}")));
        // As on v1, "swap" is memory and swap together.
        let both = [limit.saturating_add(swap_limit), usage + swap, 0, 0];
        let entries = [[limit, usage, peak, 0], both, [0; 4], [0; 4]];
        self.memory("file", entries, self.pressure("memory.pressure"))
    }

    /// `entries` are memory, memory with swap, the kernel's and TCP's; each holds a limit, the usage,
    /// its peak and a count of failures.
    fn memory(&self, cache_key: &str, entries: [[u64; 4]; 4], psi: Value) -> Value {
        let stat = self.text("memory.stat");
        let raw: BTreeMap<_, _> = files::counters(&stat).collect();
        let [usage, swap, kernel, tcp] = entries.map(|numbers| {
            let [limit, usage, max, failcnt] = numbers;
            let entry = json!({"limit": limit, "usage": usage, "max": max, "failcnt": failcnt});
            (numbers != [0; 4]).then(|| sparse(entry, &["limit", "failcnt"]))
        });
        let memory = json!({
            "cache": counter(&stat, cache_key), "usage": usage, "swap": swap, "kernel": kernel,
            "kernelTCP": tcp, "raw": raw, "psi": psi,
        });
        sparse(memory, &[])
    }

    fn blkio_v1(&self) -> Value {
        let table = |name: &str| -> Vec<Value> {
            let texts = ["bfq.", "", "throttle."]
                .map(|by| self.text(&format!("blkio.{by}{name}_recursive")));
            let text = texts.iter().find(|text| text.contains(':'));
            let row = |row: &str| {
                let (device, rest) = row.split_once(' ')?;
                let (op, value) = rest.split_once(' ').unwrap_or(("", rest));
                io_entry(device, op, value)
            };
            text.iter().flat_map(|text| text.lines()).filter_map(row).collect()
        };
        let tables = json!({
            "ioServiceBytesRecursive": table("io_service_bytes"),
            "ioServicedRecursive": table("io_serviced"),
            "ioQueueRecursive": table("io_queued"),
            "ioServiceTimeRecursive": table("io_service_time"),
            "ioWaitTimeRecursive": table("io_wait_time"),
            "ioMergedRecursive": table("io_merged"),
            "ioTimeRecursive": table("time"),
            "sectorsRecursive": table("sectors"),
        });
        sparse(tables, &[])
    }

    fn blkio_v2(&self) -> Value {
        let stat = self.text("io.stat");
        let table = |read, write| -> Vec<Value> {
            let entry = |row: &str, op, key| {
                let value = row.split(' ').find_map(|word| word.strip_prefix(key))?;
                io_entry(row.split(' ').next()?, op, value)
            };
            let rows =
                stat.lines().map(|row| [entry(row, "Read", read), entry(row, "Write", write)]);
            rows.flatten().flatten().collect()
        };
        let tables = json!({
            "ioServiceBytesRecursive": table("rbytes=", "wbytes="),
            "ioServicedRecursive": table("rios=", "wios="),
            "psi": self.pressure("io.pressure"),
        });
        sparse(tables, &[])
    }

    fn hugetlb(&self) -> Map<String, Value> {
        let files = self.0.dir("hugetlb").and_then(|dir| fs::read_dir(dir).ok());
        let names = files.into_iter().flatten().flatten().map(|entry| entry.file_name());
        let entry = |name: std::ffi::OsString| {
            let size = name.to_str()?.strip_prefix("hugetlb.")?.split_once(".rsvd.")?.0;
            let number = |name| self.number(&format!("hugetlb.{size}.rsvd.{name}"));
            let [usage, max, failcnt] = match self.0.version {
                Version::V1 => ["usage_in_bytes", "max_usage_in_bytes", "failcnt"].map(number),
                Version::V2 => {
                    let events = self.text(&format!("hugetlb.{size}.events"));
                    [number("current"), 0, counter(&events, "max")]
                }
            };
            let entry = json!({"usage": usage, "max": max, "failcnt": failcnt});
            Some((size.to_owned(), sparse(entry, &["failcnt"])))
        };
        names.filter_map(entry).collect()
    }

    /// From lines such as `some avg10=0.00 avg60=0.00 avg300=0.00 total=0`.
    fn pressure(&self, file: &str) -> Value {
        let pair = |word: &str| {
            let (key, number) = word.split_once('=')?;
            Some((key.to_owned(), number.parse::<Value>().ok()?))
        };
        let line = |line: &str| {
            let (kind, rest) = line.split_once(' ')?;
            Some((kind.to_owned(), Value::Object(rest.split(' ').filter_map(pair).collect())))
        };
        Value::Object(self.text(file).lines().filter_map(line).collect())
    }
}

fn cpu(usage: Value, stat: &str, throttled_time: u64, psi: Value) -> Value {
    let throttling = json!({
        "periods": counter(stat, "nr_periods"),
        "throttledPeriods": counter(stat, "nr_throttled"),
        "throttledTime": throttled_time,
    });
    let (usage, throttling) = (sparse(usage, &["kernel", "user"]), sparse(throttling, &[]));
    sparse(json!({"usage": usage, "throttling": throttling, "psi": psi}), &["throttling"])
}

fn io_entry(device: &str, op: &str, value: &str) -> Option<Value> {
    let (major, minor) = device.split_once(':')?;
    let [major, minor, value] = [major, minor, value].map(|number| number.parse::<u64>().ok());
    Some(sparse(json!({"major": major?, "minor": minor?, "op": op, "value": value?}), &[]))
}

/// Drops an object's zero and empty members, as runc does, except those named.
fn sparse(mut object: Value, always: &[&str]) -> Value {
    let empty = [Value::Null, json!(0), json!(""), json!([]), json!({})];
    if let Some(members) = object.as_object_mut() {
        members.retain(|key, value| always.contains(&key.as_str()) || !empty.contains(value));
    }
    object
}
