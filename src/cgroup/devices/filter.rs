//! The v2 device filter: an eBPF program that decides as the v1 controller does.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result};

use super::Policy;
use crate::cgroup::files;
use crate::sys::bpf::{DeviceFilter, Instruction, Name};

/// Tells runbw's filter from one that an administrator or systemd attached, which stays.
const NAME: Name = *b"runbw_devices\0\0\0";

/// A change of filter. While it lasts, the old and the new one both hold.
pub struct Swap {
    cgroup: OwnedFd,
    old: Vec<DeviceFilter>,
    new: Vec<DeviceFilter>,
}

impl Swap {
    pub fn begin(dir: &Path, policy: &Policy, is_new: bool) -> Result<Self> {
        let mut swap = Self { cgroup: files::open_dir(dir)?, old: Vec::new(), new: Vec::new() };
        if !is_new {
            swap.old =
                DeviceFilter::attached_to(swap.cgroup.as_fd()).context("list eBPF filters")?;
            swap.old.retain(|filter| filter.name().is_ok_and(|name| name == NAME));
        }
        if !policy.allows_all() {
            let filter = DeviceFilter::load(NAME, &compile(policy)).context("load eBPF filter")?;
            filter.attach(swap.cgroup.as_fd()).context("attach eBPF filter")?;
            swap.new.push(filter);
        }
        Ok(swap)
    }

    pub fn end(self, keep_new: bool) -> Result<()> {
        let unwanted = if keep_new { self.old } else { self.new };
        let detach = |filter: &DeviceFilter| filter.detach(self.cgroup.as_fd());
        unwanted.iter().try_for_each(detach).context("detach eBPF filter")
    }
}

const LOAD_WORD: u8 = 0x61;
const SET: u8 = 0xb4;
const AND: u8 = 0x54;
const XOR: u8 = 0xa4;
const OR_REGISTER: u8 = 0x4c;
const SKIP_IF_EQUAL: u8 = 0x15;
const SKIP_IF_UNEQUAL: u8 = 0x55;
const EXIT: u8 = 0x95;

/// The registers, besides 0, which takes each field in turn, and the verdict.
const CONTEXT: u8 = 1;
const MISMATCH: u8 = 2;

/// The fields of `struct bpf_cgroup_dev_ctx`. The first is `access << 16 | type`.
const ACCESS_AND_TYPE: i16 = 0;
const MAJOR: i16 = 4;
const MINOR: i16 = 8;

/// One block for each exception, which returns its verdict or skips to the next block. The fields
/// share one jump, since the verifier gives up at 8,192 branches that it has yet to follow.
fn compile(policy: &Policy) -> Vec<Instruction> {
    let on = |registers, code, immediate| Instruction { code, registers, offset: 0, immediate };
    let op = |code, immediate| on(0, code, immediate);
    let load = |offset| Instruction { offset, ..on(CONTEXT << 4, LOAD_WORD, 0) };
    let compare = |field, mask, value| {
        [load(field), op(AND, mask), op(XOR, value), on(MISMATCH, OR_REGISTER, 0)]
    };
    let verdict = |allow: bool| [op(SET, allow.into()), op(EXIT, 0)];

    let mut program = Vec::new();
    for (devices, access) in &policy.exceptions {
        let (kind, access) = (devices.class as i32, i32::from(access.0) << 16);
        let mut block = vec![on(MISMATCH, SET, 0)];
        if policy.allows_by_default {
            // Denied if it asks for any of this access.
            block.extend([load(ACCESS_AND_TYPE), op(AND, access), op(SKIP_IF_EQUAL, 0)]);
            block.extend(compare(ACCESS_AND_TYPE, 0xffff, kind));
        } else {
            // Allowed if it asks for nothing beyond this access.
            block.extend(compare(ACCESS_AND_TYPE, !access, kind));
        }
        for (field, number) in [(MAJOR, devices.major), (MINOR, devices.minor)] {
            block.extend(number.0.into_iter().flat_map(|number| compare(field, !0, number as i32)));
        }
        block.push(on(MISMATCH, SKIP_IF_UNEQUAL, 0));
        block.extend(verdict(!policy.allows_by_default));
        for (to_end, instruction) in block.iter_mut().rev().enumerate() {
            if matches!(instruction.code, SKIP_IF_EQUAL | SKIP_IF_UNEQUAL) {
                instruction.offset = to_end as i16;
            }
        }
        program.extend(block);
    }
    program.extend(verdict(policy.allows_by_default));
    program
}
