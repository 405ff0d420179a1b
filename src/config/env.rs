//! The container's environment. Values are secrets: nothing here can print or serialize one.

use std::collections::HashMap;
use std::ffi::{CStr, CString};

use anyhow::{Context, Error, Result, anyhow, ensure};
use serde::Deserialize;

const MAX_VARIABLES: usize = 100_000;
/// The kernel's limit on one string of a program's environment, less its NUL.
const MAX_VARIABLE_BYTES: usize = (128 << 10) - 1;

/// `NAME=value`, with a name and no NUL.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct EnvVar {
    entry: CString,
    name_length: usize,
}

impl EnvVar {
    pub fn parse(entry: impl Into<Vec<u8>>) -> Result<Self> {
        // A NUL would split into further arguments of bwrap.
        let entry = CString::new(entry).map_err(|_| anyhow!("holds a NUL byte"))?;
        let bytes = entry.as_bytes();
        ensure!(bytes.len() <= MAX_VARIABLE_BYTES, "longer than the kernel's limit of 128 KiB");
        let name_length = bytes.iter().position(|&byte| byte == b'=').context("has no \"=\"")?;
        ensure!(name_length > 0, "has an empty name");
        Ok(Self { entry, name_length })
    }

    pub fn new(name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<Self> {
        Self::parse([name.as_ref(), b"=", value.as_ref()].concat())
    }

    pub fn name(&self) -> &[u8] {
        &self.entry.as_bytes()[..self.name_length]
    }

    pub fn value(&self) -> &[u8] {
        &self.entry.as_bytes()[self.name_length + 1..]
    }

    pub fn entry(&self) -> &CStr {
        &self.entry
    }
}

impl TryFrom<String> for EnvVar {
    type Error = Error;

    fn try_from(entry: String) -> Result<Self> {
        Self::parse(entry)
    }
}

/// Variables in order. Of several with one name, the last counts.
#[derive(Clone, Default, PartialEq, Deserialize)]
pub struct Env(Vec<EnvVar>);

impl Env {
    pub fn extend(&mut self, variables: impl IntoIterator<Item = EnvVar>) {
        self.0.extend(variables);
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<[u8]>) -> Result<()> {
        self.0.retain(|variable| variable.name() != name.as_bytes());
        self.0.push(EnvVar::new(name, value)?);
        Ok(())
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.iter().rev().find(|variable| variable.name() == name.as_bytes()).map(EnvVar::value)
    }

    pub fn iter(&self) -> std::slice::Iter<'_, EnvVar> {
        self.0.iter()
    }

    /// Drops every variable that a later one overrides.
    pub fn settle(&mut self) -> Result<()> {
        ensure!(self.0.len() <= MAX_VARIABLES, "process.env: more than {MAX_VARIABLES} variables");
        let last: HashMap<_, _> = self.0.iter().map(EnvVar::name).zip(0..).collect();
        let counts: Vec<bool> = self.0.iter().zip(0..).map(|(v, i)| last[v.name()] == i).collect();
        let mut counts = counts.into_iter();
        self.0.retain(|_| counts.next() == Some(true));
        Ok(())
    }

    /// Each entry followed by a NUL, as the kernel keeps an environment.
    pub fn to_block(&self) -> Vec<u8> {
        self.0
            .iter()
            .map(|variable| variable.entry.as_bytes_with_nul())
            .collect::<Vec<_>>()
            .concat()
    }

    pub fn from_block(block: &[u8]) -> Result<Self> {
        let entries = block.split(|&byte| byte == 0).filter(|entry| !entry.is_empty());
        entries.map(EnvVar::parse).collect()
    }
}

impl FromIterator<EnvVar> for Env {
    fn from_iter<I: IntoIterator<Item = EnvVar>>(variables: I) -> Self {
        Self(variables.into_iter().collect())
    }
}
