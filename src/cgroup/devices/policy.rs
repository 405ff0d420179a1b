//! Reduces a list of device rules, in which the last match wins, to the form that the kernel's
//! v1 controller has: a default and its exceptions. Pure.

use std::fmt;

use anyhow::{Result, ensure};

use super::FIELD;
use crate::config::devices::DEFAULT_DEVICES;
use crate::config::resources::{Access, DeviceKind, DeviceNumber, DeviceRule};

/// Far above what engines send, and low enough for the kernel's eBPF verifier.
const MAX_RULES: usize = 4096;

#[derive(Debug, PartialEq)]
pub struct Policy {
    pub allows_by_default: bool,
    pub exceptions: Vec<(Devices, Access)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Devices {
    pub class: Class,
    pub major: DeviceNumber,
    pub minor: DeviceNumber,
}

/// With the values of the kernel's `BPF_DEVCG_DEV_*`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    Block = 1,
    Char = 2,
}

impl Policy {
    /// Starts from nothing allowed, and ends with the devices that every container may use.
    pub fn of(rules: &[DeviceRule]) -> Result<Self> {
        ensure!(rules.len() <= MAX_RULES, "{FIELD}: more than {MAX_RULES} rules");
        let mut policy = Self { allows_by_default: false, exceptions: Vec::new() };
        for rule in rules.iter().copied().chain(default_rules()) {
            let DeviceRule { allow, kind, major, minor, access } = rule;
            let classes: &[Class] = match kind {
                DeviceKind::All if (major.0, minor.0, access) == (None, None, Access::ALL) => {
                    policy = Self { allows_by_default: allow, exceptions: Vec::new() };
                    continue;
                }
                DeviceKind::All => &[Class::Char, Class::Block],
                DeviceKind::Block => &[Class::Block],
                DeviceKind::Char => &[Class::Char],
            };
            for &class in classes {
                let devices = Devices { class, major, minor };
                if allow == policy.allows_by_default {
                    policy.restore_default(devices, access)?;
                } else {
                    policy.except(devices, access);
                }
            }
        }
        Ok(policy)
    }

    pub fn allows_all(&self) -> bool {
        self.allows_by_default && self.exceptions.is_empty()
    }

    fn except(&mut self, devices: Devices, access: Access) {
        match self.exceptions.iter_mut().find(|(known, _)| *known == devices) {
            Some((_, known)) => known.0 |= access.0,
            None => self.exceptions.push((devices, access)),
        }
    }

    fn restore_default(&mut self, devices: Devices, access: Access) -> Result<()> {
        for (excepted, excepted_access) in &mut self.exceptions {
            if devices.meets(*excepted) && excepted_access.0 & access.0 != 0 {
                ensure!(
                    devices.covers(*excepted),
                    "{FIELD}: the rule for \"{devices}\" cannot take back a part of that for \"{excepted}\""
                );
                excepted_access.0 &= !access.0;
            }
        }
        self.exceptions.retain(|(_, access)| access.0 != 0);
        Ok(())
    }
}

/// What every container may do, as under runc.
fn default_rules() -> impl Iterator<Item = DeviceRule> {
    const PTMX: (u32, u32) = (5, 2);
    const TUN: (u32, u32) = (10, 200);
    const PSEUDO_TERMINALS: u32 = 136;
    let rule = |kind, major, minor, access| {
        let (major, minor) = (DeviceNumber(major), DeviceNumber(minor));
        DeviceRule { allow: true, kind, major, minor, access }
    };
    let numbers = DEFAULT_DEVICES.into_iter().map(|(_, numbers)| numbers).chain([PTMX, TUN]);
    let nodes = numbers
        .map(move |(major, minor)| rule(DeviceKind::Char, Some(major), Some(minor), Access::ALL));
    nodes.chain([
        rule(DeviceKind::Char, Some(PSEUDO_TERMINALS), None, Access::ALL),
        // Making a node is harmless while it cannot be opened.
        rule(DeviceKind::All, None, None, Access::MKNOD),
    ])
}

impl Devices {
    fn covers(self, other: Self) -> bool {
        self.compare(other, |own, other| own.is_none() || own == other)
    }

    fn meets(self, other: Self) -> bool {
        self.compare(other, |own, other| own.is_none() || other.is_none() || own == other)
    }

    fn compare(self, other: Self, holds: fn(Option<u32>, Option<u32>) -> bool) -> bool {
        self.class == other.class
            && holds(self.major.0, other.major.0)
            && holds(self.minor.0, other.minor.0)
    }
}

impl fmt::Display for Devices {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let letter = if self.class == Class::Block { 'b' } else { 'c' };
        write!(f, "{letter} {}:{}", self.major, self.minor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_matching_rule_decides() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..2000 {
            let mut rule = || DeviceRule {
                allow: random.bool(),
                kind: [DeviceKind::All, DeviceKind::Block, DeviceKind::Char][random.usize(..3)],
                major: DeviceNumber(random.bool().then(|| random.u32(..2))),
                minor: DeviceNumber(random.bool().then(|| random.u32(2..4))),
                access: Access(random.u8(1..12).min(7)),
            };
            let rules = [rule(), rule(), rule(), rule()];
            let Ok(policy) = Policy::of(&rules) else { continue };
            accepted += 1;
            for _ in 0..20 {
                let kinds = [(Class::Block, DeviceKind::Block), (Class::Char, DeviceKind::Char)];
                let ((class, kind), bit) = (kinds[random.usize(..2)], 1 << random.u8(..3));
                let [major, minor] =
                    [0..3, 2..5].map(|range| DeviceNumber(Some(random.u32(range))));
                let matches = |rule: &DeviceRule| {
                    [DeviceKind::All, kind].contains(&rule.kind)
                        && [DeviceNumber(None), major].contains(&rule.major)
                        && [DeviceNumber(None), minor].contains(&rule.minor)
                        && rule.access.0 & bit != 0
                };
                let last = rules.into_iter().chain(default_rules()).filter(matches).last();
                let is_excepted = policy.exceptions.iter().any(|(devices, access)| {
                    devices.covers(Devices { class, major, minor }) && access.0 & bit != 0
                });
                let is_allowed = policy.allows_by_default != is_excepted;
                assert_eq!(is_allowed, last.is_some_and(|rule| rule.allow), "{rules:?}");
            }
        }
        assert!(accepted > 1000, "{accepted}");
    }
}
