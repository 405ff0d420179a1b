//! The environment on its way through bwrap: `--setenv` arguments out, and variables back.
//!
//! Some variables cannot go as they are. bwrap overwrites `PWD`, and takes time quadratic in their
//! number. Those travel packed, as `POSITION:LENGTH:NAME=value` records, under reserved names.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use crate::config::env::{Env, EnvVar};

const PACKED: &str = "RUNBW_PACKED_";
const MAX_PLAIN: usize = 256;
/// Below the kernel's limit for one variable.
const CHUNK_BYTES: usize = 120 << 10;

fn must_be_packed(name: &[u8]) -> bool {
    name == b"PWD" || name.starts_with(PACKED.as_bytes())
}

/// What bwrap reads on fd 4. Names must be distinct.
pub fn to_arguments(env: &Env) -> Vec<u8> {
    let (mut stream, mut packed) = (Vec::new(), Vec::new());
    let mut set = |name: &[u8], value: &[u8]| {
        for argument in [b"--setenv", name, value] {
            stream.extend(argument);
            stream.push(0);
        }
    };
    for (position, variable) in env.iter().enumerate() {
        if position < MAX_PLAIN && !must_be_packed(variable.name()) {
            set(variable.name(), variable.value());
        } else {
            let entry = variable.entry().to_bytes();
            packed.extend(format!("{position}:{}:", entry.len()).bytes());
            packed.extend(entry);
        }
    }
    for (number, chunk) in packed.chunks(CHUNK_BYTES).enumerate() {
        set(format!("{PACKED}{number}").as_bytes(), chunk);
    }
    stream
}

/// The variables that were sent, in their order, from the environment that bwrap made of them.
pub fn restore(delivered: &[u8]) -> Result<Env> {
    let delivered = Env::from_block(delivered)?;
    let (chunks, plain): (Vec<_>, Vec<_>) = delivered
        .iter()
        .filter(|variable| variable.name() != b"PWD")
        .partition(|variable| variable.name().starts_with(PACKED.as_bytes()));
    let packed = chunks.iter().map(|chunk| chunk.value()).collect::<Vec<_>>().concat();
    let mut packed = unpack(&packed).context("the packed environment is damaged")?;
    let count = plain.len() + packed.len();
    let mut plain = plain.into_iter().cloned();
    let variables = (0..count).map(|position| packed.remove(&position).or_else(|| plain.next()));
    variables.collect::<Option<Env>>().context("the packed environment has a gap")
}

fn unpack(mut bytes: &[u8]) -> Option<BTreeMap<usize, EnvVar>> {
    let mut variables = BTreeMap::new();
    while !bytes.is_empty() {
        let mut fields = bytes.splitn(3, |&byte| byte == b':');
        let mut number = || str::from_utf8(fields.next()?).ok()?.parse::<usize>().ok();
        let (position, length) = (number()?, number()?);
        let (entry, rest) = fields.next()?.split_at_checked(length)?;
        variables.insert(position, EnvVar::parse(entry).ok()?);
        bytes = rest;
    }
    Some(variables)
}
