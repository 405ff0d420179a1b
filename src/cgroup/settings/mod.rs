//! Translates `linux.resources` to the values of cgroup files. Pure.

mod block_io;
mod cpu;
mod memory;

use std::fmt::Display;

use anyhow::{Result, ensure};

use super::files;
use super::hierarchy::Version;
use crate::config::resources::Resources;

/// One write to one file.
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    /// The config's field that asks for it.
    pub field: String,
    pub file: String,
    pub value: String,
    pub if_missing: IfMissing,
}

/// What to do on a kernel that lacks the file.
#[derive(Clone, Debug, PartialEq)]
pub enum IfMissing {
    Fail,
    Skip,
    Write { file: &'static str, value: String },
}

impl Setting {
    pub fn controller(&self) -> &str {
        files::controller_of(&self.file)
    }

    /// False for a setting that says "no limit", which holds without a cgroup too.
    pub fn restricts(&self) -> bool {
        self.if_missing != IfMissing::Skip
    }

    /// Lets a kernel that lacks the file pass, if the container loses nothing by that.
    fn optional_if(&mut self, is_optional: bool) {
        if is_optional {
            self.if_missing = IfMissing::Skip;
        }
    }
}

/// The settings in the order to write them. Device rules are not among them.
pub fn translate(resources: &Resources, version: Version) -> Result<Vec<Setting>> {
    let mut list = List { version, settings: Vec::new() };
    if resources.pids.limit != 0 {
        list.add("pids.limit", "pids.max", or_max(resources.pids.limit.max(-1)));
    }
    list.cpu(&resources.cpu)?;
    list.block_io(&resources.block_io)?;
    list.hugepages(resources)?;
    list.network(resources)?;
    list.rdma(resources);
    // These two come late, since undoing them does not bring back a process that the kernel
    // killed for memory, nor the weight that `cpu.idle` overwrote.
    list.memory(&resources.memory)?;
    if let Some(idle) = resources.cpu.idle {
        list.add("cpu.idle", "cpu.idle", idle).optional_if(idle == 0);
    }
    list.unified(resources)?;
    Ok(list.settings)
}

struct List {
    version: Version,
    settings: Vec<Setting>,
}

impl List {
    fn add(&mut self, field: &str, file: &str, value: impl Display) -> &mut Setting {
        let (field, value) = (format!("linux.resources.{field}"), value.to_string());
        let if_missing = IfMissing::Fail;
        let setting =
            self.settings.push_mut(Setting { field, file: file.into(), value, if_missing });
        setting.optional_if(matches!(setting.value.as_str(), "max" | "-1"));
        setting
    }

    fn add_nonzero<T: Display + Default + PartialEq>(&mut self, field: &str, file: &str, value: T) {
        if let Some(value) = nonzero(value) {
            self.add(field, file, value);
        }
    }

    /// For a field that only v1 has.
    fn add_v1<T: Display>(&mut self, field: &str, file: &str, value: Option<T>) -> Result<()> {
        if let Some(value) = value {
            ensure!(self.version == Version::V1, "linux.resources.{field}: not in cgroup v2");
            self.add(field, file, value);
        }
        Ok(())
    }

    fn hugepages(&mut self, resources: &Resources) -> Result<()> {
        let suffix = if self.version == Version::V1 { "limit_in_bytes" } else { "max" };
        for (index, entry) in resources.hugepage_limits.iter().enumerate() {
            let (field, size) = (format!("hugepageLimits[{index}]"), &entry.page_size);
            ensure!(
                size.ends_with('B') && size.bytes().all(|byte| byte.is_ascii_alphanumeric()),
                "linux.resources.{field}.pageSize: expected a size such as 2MB"
            );
            self.add(&field, &format!("hugetlb.{size}.{suffix}"), entry.limit);
            self.add(&field, &format!("hugetlb.{size}.rsvd.{suffix}"), entry.limit)
                .optional_if(true);
        }
        Ok(())
    }

    fn network(&mut self, resources: &Resources) -> Result<()> {
        self.add_v1("network.classID", "net_cls.classid", nonzero(resources.network.class_id))?;
        for (index, entry) in resources.network.priorities.iter().enumerate() {
            let row = format!("{} {}", entry.name, entry.priority);
            self.add_v1(&format!("network.priorities[{index}]"), "net_prio.ifpriomap", Some(row))?;
        }
        Ok(())
    }

    fn rdma(&mut self, resources: &Resources) {
        for (device, limits) in &resources.rdma {
            let limits = [("hca_handle", limits.hca_handles), ("hca_object", limits.hca_objects)];
            for (key, limit) in limits.into_iter().filter_map(|(key, limit)| Some((key, limit?))) {
                self.add(&format!("rdma.{device}"), "rdma.max", format!("{device} {key}={limit}"));
            }
        }
    }

    fn unified(&mut self, resources: &Resources) -> Result<()> {
        for (file, text) in &resources.unified {
            let field = format!("unified.{}", file.escape_debug());
            ensure!(self.version == Version::V2, "linux.resources.{field}: needs cgroup v2");
            ensure!(
                file.find('.') > Some(0) && !file.contains('/'),
                "linux.resources.{field}: expected a file name of the form CONTROLLER.PARAMETER"
            );
            // These would take in a process of the host, or stop the container behind runbw's back.
            ensure!(
                !matches!(
                    &**file,
                    "cgroup.procs" | "cgroup.threads" | "cgroup.kill" | "cgroup.freeze"
                ),
                "linux.resources.{field}: not a limit"
            );
            for line in text.trim().split('\n') {
                self.add(&field, file, line.trim()).if_missing = IfMissing::Fail;
            }
        }
        Ok(())
    }
}

/// In a config, 0 means unset.
fn nonzero<T: Default + PartialEq>(number: T) -> Option<T> {
    (number != T::default()).then_some(number)
}

fn or_max(limit: i64) -> String {
    if limit == -1 { "max".into() } else { limit.to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::json;

    fn settings(resources: &str, version: Version) -> Result<Vec<Setting>> {
        translate(&json::parse(resources)?, version)
    }

    fn writes(resources: &str, version: Version) -> String {
        let settings = settings(resources, version).unwrap();
        let writes: Vec<_> = settings.iter().map(|s| format!("{}={}", s.file, s.value)).collect();
        writes.join("; ")
    }

    #[test]
    fn each_field_has_its_file_in_both_versions() {
        for (resources, v1, v2) in [
            (r#"{"pids": {"limit": 9}}"#, "pids.max=9", "pids.max=9"),
            (r#"{"pids": {"limit": -1}}"#, "pids.max=max", "pids.max=max"),
            (r#"{"cpu": {"shares": 1024}}"#, "cpu.shares=1024", "cpu.weight=100"),
            (r#"{"cpu": {"quota": -1}}"#, "cpu.cfs_quota_us=-1", "cpu.max=max"),
            (r#"{"cpu": {"period": 5000}}"#, "cpu.cfs_period_us=5000", "cpu.max=max 5000"),
            (
                r#"{"cpu": {"quota": 2000, "period": 5000, "burst": 7}}"#,
                "cpu.cfs_period_us=5000; cpu.cfs_quota_us=2000; cpu.cfs_burst_us=7",
                "cpu.max=2000 5000; cpu.max.burst=7",
            ),
            (
                r#"{"memory": {"limit": 30, "swap": 50, "reservation": 9}}"#,
                "memory.memsw.limit_in_bytes=50; memory.limit_in_bytes=30; memory.soft_limit_in_bytes=9",
                "memory.swap.max=20; memory.max=30; memory.low=9",
            ),
            (
                r#"{"memory": {"limit": -1}}"#,
                "memory.memsw.limit_in_bytes=-1; memory.limit_in_bytes=-1",
                "memory.swap.max=max; memory.max=max",
            ),
            (
                r#"{"blockIO": {"throttleWriteIOPSDevice": [{"major": 8, "minor": 0, "rate": 0}]}}"#,
                "blkio.throttle.write_iops_device=8:0 0",
                "io.max=8:0 wiops=max",
            ),
            (
                r#"{"blockIO": {"weightDevice": [{"major": 8, "minor": 0, "weight": 20}]}}"#,
                "blkio.bfq.weight_device=8:0 20",
                "io.bfq.weight=8:0 20",
            ),
            (
                r#"{"hugepageLimits": [{"pageSize": "2MB", "limit": 0}]}"#,
                "hugetlb.2MB.limit_in_bytes=0; hugetlb.2MB.rsvd.limit_in_bytes=0",
                "hugetlb.2MB.max=0; hugetlb.2MB.rsvd.max=0",
            ),
            (
                r#"{"rdma": {"mlx": {"hcaObjects": 3}}}"#,
                "rdma.max=mlx hca_object=3",
                "rdma.max=mlx hca_object=3",
            ),
            (
                r#"{"memory": {"limit": 0, "kernel": 0, "disableOOMKiller": false,
                               "swappiness": 18446744073709551615},
                    "cpu": {"shares": 0, "cpus": ""}, "pids": {"limit": 0}, "blockIO": {"weight": 0}}"#,
                "",
                "",
            ),
        ] {
            assert_eq!(writes(resources, Version::V1), v1);
            assert_eq!(writes(resources, Version::V2), v2);
        }
    }

    #[test]
    fn without_bfq_an_io_weight_is_scaled_to_the_range_of_v2() {
        let weight = &settings(r#"{"blockIO": {"weight": 500}}"#, Version::V2).unwrap()[0];
        assert_eq!(weight.if_missing, IfMissing::Write { file: "io.weight", value: "4950".into() });
    }

    #[test]
    fn what_cannot_be_set_is_refused_by_name() {
        for (version, resources, field) in [
            (Version::V1, r#"{"unified": {"pids.max": "1"}}"#, "unified.pids.max"),
            (Version::V1, r#"{"cpu": {"shares": 1}}"#, "cpu.shares"),
            (Version::V1, r#"{"memory": {"limit": -2}}"#, "memory.limit"),
            (Version::V1, r#"{"memory": {"limit": 9, "swap": 8}}"#, "memory.swap"),
            (Version::V2, r#"{"memory": {"swap": 8}}"#, "memory.swap"),
            (Version::V2, r#"{"memory": {"swappiness": 0}}"#, "memory.swappiness"),
            (Version::V2, r#"{"cpu": {"realtimeRuntime": 5}}"#, "cpu.realtimeRuntime"),
            (Version::V2, r#"{"network": {"classID": 5}}"#, "network.classID"),
            (Version::V2, r#"{"unified": {"a./../../pids.max": "1"}}"#, "unified.a./"),
            (Version::V2, r#"{"unified": {"cgroup.procs": "1"}}"#, "unified.cgroup.procs"),
            (Version::V2, r#"{"hugepageLimits": [{"pageSize": "/B", "limit": 1}]}"#, "huge"),
        ] {
            let error = settings(resources, version).unwrap_err().to_string();
            assert!(error.starts_with(&format!("linux.resources.{field}")), "{error}");
        }
    }
}
