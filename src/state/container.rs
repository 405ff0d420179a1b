//! A stored container, and its status.

use std::fmt;

use anyhow::{Context, Result};
use serde::Serialize;

use super::gate::{self, Position};
use super::{Directory, Record};
use crate::cgroup::Cgroup;
use crate::host::pidfd::PidFd;

pub struct Container {
    pub dir: Directory,
    pub record: Record,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Creating,
    Created,
    Running,
    Paused,
    Stopped,
}

impl Container {
    /// Engines match on these words.
    pub const MISSING: &str = "container does not exist";
    pub const NOT_RUNNING: &str = "container not running";

    pub(super) fn read(dir: Option<Directory>) -> Result<Self> {
        Self::read_if_present(dir)?.context(Self::MISSING)
    }

    pub(super) fn read_if_present(dir: Option<Directory>) -> Result<Option<Self>> {
        let Some(dir) = dir else { return Ok(None) };
        Ok(dir.record()?.map(|record| Self { dir, record }))
    }

    /// `None` unless it lives.
    pub fn first_process(&self) -> Result<Option<PidFd>> {
        self.record.first_process.map_or(Ok(None), |first| first.open())
    }

    pub fn status(&self) -> Result<Status> {
        self.status_given(self.first_process()?.as_ref())
    }

    pub fn status_given(&self, first_process: Option<&PidFd>) -> Result<Status> {
        if first_process.is_none() {
            let unborn = self.record.first_process.is_none() && self.dir.is_busy();
            return Ok(if unborn { Status::Creating } else { Status::Stopped });
        }
        if self.record.cgroup.as_ref().map_or(Ok(false), Cgroup::is_frozen)? {
            return Ok(Status::Paused);
        }
        Ok(match gate::position(&self.dir)? {
            Position::Before => Status::Creating,
            Position::At => Status::Created,
            Position::Past => Status::Running,
        })
    }

    pub fn cgroup(&self) -> Result<&Cgroup> {
        self.record.cgroup.as_ref().context("the container has no cgroup")
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
