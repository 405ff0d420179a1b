//! Writes a cgroup's limits and device rules, and has systemd keep them.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use rustix::io::Errno;

use super::devices::Policy;
use super::settings::{self, IfMissing, Setting};
use super::systemd::properties;
use super::undo::Undo;
use super::{Cgroup, devices, files};
use crate::config::resources::Resources;

pub struct Writer<'a> {
    cgroup: &'a Cgroup,
    is_new: bool,
    undo: Option<&'a mut Undo>,
    written: Vec<Setting>,
}

impl<'a> Writer<'a> {
    pub fn for_create(cgroup: &'a Cgroup, is_new: bool) -> Self {
        Self { cgroup, is_new, undo: None, written: Vec::new() }
    }

    pub fn for_update(cgroup: &'a Cgroup, undo: &'a mut Undo) -> Self {
        Self { cgroup, is_new: false, undo: Some(undo), written: Vec::new() }
    }

    /// Without a `policy`, the device rules stay as they are.
    pub fn set(mut self, resources: &Resources, policy: Option<&Policy>) -> Result<()> {
        let Self { cgroup, is_new, .. } = self;
        self.write_all(settings::translate(resources, cgroup.version)?)?;
        let scope = cgroup.scope.as_ref();
        let properties = scope.map(|_| properties::of(&self.written, policy, cgroup.version));
        let to_keep = scope.zip(properties.transpose()?);
        let tell_systemd = || to_keep.map_or(Ok(()), |(scope, properties)| scope.keep(properties));
        match policy {
            Some(policy) => devices::enforce(cgroup, policy, is_new, tell_systemd),
            None => tell_systemd(),
        }
    }

    /// Some files bound each other (memory and swap; quota, period and burst), so that the order
    /// that works depends on the old values. What is refused is tried again after the rest.
    fn write_all(&mut self, mut settings: Vec<Setting>) -> Result<()> {
        loop {
            let (count, mut refused, mut first_error) = (settings.len(), Vec::new(), None);
            for setting in settings {
                // `unified` may name a file again, and the later value must win.
                let waits = refused.iter().any(|earlier: &Setting| earlier.file == setting.file);
                if waits {
                    refused.push(setting);
                } else if let Err(error) = self.write(&setting) {
                    let may_pass_later = files::errno(&error) == Some(Errno::INVAL)
                        && matches!(setting.controller(), "cpu" | "memory");
                    let error = error.context(setting.field.clone());
                    ensure!(may_pass_later, error);
                    first_error.get_or_insert(error);
                    refused.push(setting);
                }
            }
            match first_error {
                None => return Ok(()),
                Some(error) if refused.len() == count => return Err(error),
                Some(_) => settings = refused,
            }
        }
    }

    fn write(&mut self, setting: &Setting) -> Result<()> {
        let (file, controller) = (&setting.file, setting.controller());
        let lack = if let Some(dir) = self.cgroup.dir(controller) {
            if self.write_in(dir, setting)? || self.write_after_others(dir, setting)? {
                return Ok(());
            }
            anyhow!(
                "cgroup {dir:?} has no {file:?}: the kernel lacks it, or the {controller} controller is not delegated"
            )
        } else {
            anyhow!("the container has no cgroup with the {controller} controller")
        };
        match setting.if_missing.clone() {
            IfMissing::Fail => Err(lack),
            IfMissing::Skip => Ok(()),
            IfMissing::Write { file, value } => {
                let (field, file) = (setting.field.clone(), file.into());
                self.write(&Setting { field, file, value, if_missing: IfMissing::Fail })
            }
        }
    }

    /// Returns whether the file exists.
    fn write_in(&mut self, dir: &Path, setting: &Setting) -> Result<bool> {
        let written = match &mut self.undo {
            Some(undo) => undo.write(dir, setting),
            None => files::write(dir, &setting.file, &setting.value),
        };
        match written {
            Err(error) if files::errno(&error) == Some(Errno::NOENT) => return Ok(false),
            written => written?,
        }
        self.written.push(setting.clone());
        Ok(true)
    }

    /// While another `create` enables a v2 controller, the kernel lists it before it has made its
    /// files. A write to `cgroup.subtree_control`, even of nothing, waits until it has.
    fn write_after_others(&mut self, dir: &Path, setting: &Setting) -> Result<bool> {
        let has_waited = files::write(dir, "cgroup.subtree_control", "").is_ok();
        Ok(has_waited && self.write_in(dir, setting)?)
    }
}
