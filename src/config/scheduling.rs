//! Where and how a process runs: its scheduler, I/O priority, CPUs, memory nodes and personality.
//!
//! Variants are named as in config.json and in C, and have the kernel's values.
#![allow(non_camel_case_types, clippy::upper_case_acronyms)]

use std::collections::BTreeSet;

use anyhow::{Context, Error, Result, ensure};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Scheduler {
    pub policy: Policy,
    #[serde(default)]
    pub nice: i32,
    #[serde(default)]
    pub priority: u32,
    #[serde(default)]
    pub flags: Vec<SchedulerFlag>,
    #[serde(default)]
    pub runtime: u64,
    #[serde(default)]
    pub deadline: u64,
    #[serde(default)]
    pub period: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Policy {
    SCHED_OTHER = 0,
    SCHED_FIFO = 1,
    SCHED_RR = 2,
    SCHED_BATCH = 3,
    SCHED_ISO = 4,
    SCHED_IDLE = 5,
    SCHED_DEADLINE = 6,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum SchedulerFlag {
    SCHED_FLAG_RESET_ON_FORK = 0x01,
    SCHED_FLAG_RECLAIM = 0x02,
    SCHED_FLAG_DL_OVERRUN = 0x04,
    SCHED_FLAG_KEEP_POLICY = 0x08,
    SCHED_FLAG_KEEP_PARAMS = 0x10,
    SCHED_FLAG_UTIL_CLAMP_MIN = 0x20,
    SCHED_FLAG_UTIL_CLAMP_MAX = 0x40,
}

impl Scheduler {
    pub(super) fn check(&self) -> Result<()> {
        ensure!((-20..=19).contains(&self.nice), "scheduler.nice: not from -20 to 19");
        ensure!(
            self.priority == 0 || matches!(self.policy, Policy::SCHED_FIFO | Policy::SCHED_RR),
            "scheduler.priority: only for SCHED_FIFO and SCHED_RR"
        );
        ensure!(
            self.runtime | self.deadline | self.period == 0
                || self.policy == Policy::SCHED_DEADLINE,
            "scheduler: runtime, deadline and period are only for SCHED_DEADLINE"
        );
        Ok(())
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct IoPriority {
    pub class: IoClass,
    #[serde(default)]
    pub priority: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum IoClass {
    IOPRIO_CLASS_RT = 1,
    IOPRIO_CLASS_BE = 2,
    IOPRIO_CLASS_IDLE = 3,
}

impl IoPriority {
    pub(super) fn check(&self) -> Result<()> {
        ensure!(self.priority <= 7, "ioPriority.priority: not from 0 to 7");
        Ok(())
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CpuAffinity {
    pub initial: NumberList,
    pub r#final: NumberList,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct MemoryPolicy {
    pub mode: MemoryMode,
    #[serde(default)]
    pub nodes: NumberList,
    #[serde(default)]
    pub flags: Vec<MemoryFlag>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum MemoryMode {
    MPOL_DEFAULT = 0,
    MPOL_PREFERRED = 1,
    MPOL_BIND = 2,
    MPOL_INTERLEAVE = 3,
    MPOL_LOCAL = 4,
    MPOL_PREFERRED_MANY = 5,
    MPOL_WEIGHTED_INTERLEAVE = 6,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum MemoryFlag {
    MPOL_F_NUMA_BALANCING = 1 << 13,
    MPOL_F_RELATIVE_NODES = 1 << 14,
    MPOL_F_STATIC_NODES = 1 << 15,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Personality {
    pub domain: Domain,
    #[serde(default)]
    pub flags: Vec<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Domain {
    LINUX = 0,
    LINUX32 = 8,
}

/// CPUs or memory nodes, written as in `0-3,7`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct NumberList(pub BTreeSet<usize>);

impl NumberList {
    /// The size of libc's CPU set, and the most nodes that a kernel can have.
    pub const LIMIT: usize = 1024;

    /// Every number must be below `limit`.
    pub fn parse(text: &str, limit: usize) -> Result<Self> {
        let number = |text: &str| text.trim().parse().ok().filter(|&n: &usize| n < limit);
        let mut list = Self::default();
        for range in text.split(',').filter(|range| !range.trim().is_empty()) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let ends = number(first).zip(number(last)).filter(|(first, last)| first <= last);
            let (first, last) =
                ends.with_context(|| format!("{range:?} is not a number or range below {limit}"))?;
            list.0.extend(first..=last);
        }
        Ok(list)
    }
}

impl TryFrom<String> for NumberList {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Self::parse(&text, Self::LIMIT)
    }
}

impl From<NumberList> for String {
    fn from(list: NumberList) -> Self {
        list.0.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
    }
}
