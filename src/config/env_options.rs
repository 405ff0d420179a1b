//! `--env` and `--env-file`: the ways to give a variable without writing it into config.json.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::env::EnvVar;
use super::json;
use crate::log;

#[derive(clap::Args, Default)]
pub struct EnvOptions {
    /// Pass on KEY from your environment, if it is set. KEY=VALUE works too, but shows in `ps`
    #[arg(short, long, value_name = "KEY[=VALUE]")]
    env: Vec<OsString>,
    /// Read KEY or KEY=VALUE lines from a file
    #[arg(long, value_name = "FILE")]
    env_file: Vec<PathBuf>,
}

impl EnvOptions {
    /// Files first, so that `-e` overrides them.
    pub fn resolve(&self) -> Result<Vec<EnvVar>> {
        let mut variables = Vec::new();
        for path in &self.env_file {
            variables.extend(read_file(path).with_context(|| format!("--env-file {path:?}"))?);
        }
        for (entry, position) in self.env.iter().zip(1..) {
            let variable = look_up(entry.as_bytes());
            variables.extend(variable.with_context(|| format!("--env number {position}"))?);
        }
        Ok(variables)
    }
}

fn read_file(path: &Path) -> Result<Vec<EnvVar>> {
    parse_file(&json::read_text(File::open(path)?)?)
}

/// docker's format: values are taken as they stand, quotes included.
pub fn parse_file(text: &str) -> Result<Vec<EnvVar>> {
    let parse = |line: &str, number| {
        ensure!(!line.contains('\r'), "holds a carriage return; end lines with LF or CRLF");
        let line = if line.contains('=') { line } else { line.trim_end() };
        let name = line.split('=').next().unwrap_or(line);
        ensure!(!name.contains(char::is_whitespace), "the name holds a space; write KEY=VALUE");
        if line.split_once('=').is_some_and(|(_, value)| looks_like_shell(value)) {
            log::warn(format_args!(
                "--env-file: line {number}: quotes and a # after the value are part of the value"
            ));
        }
        look_up(line.as_bytes())
    };
    // With old Mac line ends, a first comment would swallow the whole file.
    let lines = text.lines().map(|line| line.trim_end_matches('\r').trim_start()).zip(1..);
    lines
        .filter(|(line, _)| !line.is_empty() && (!line.starts_with('#') || line.contains('\r')))
        .filter_map(|(line, number)| {
            parse(line, number).context(format!("line {number}")).transpose()
        })
        .collect()
}

/// As written in the .env files that shells and compose read.
fn looks_like_shell(value: &str) -> bool {
    let is_inside = |quote| value.strip_prefix(quote).is_some_and(|rest| rest.ends_with(quote));
    is_inside('"') || is_inside('\'') || value.contains(" # ")
}

/// `KEY=VALUE` as it is; `KEY` with the caller's value, or `None` if the caller has none.
fn look_up(entry: &[u8]) -> Result<Option<EnvVar>> {
    if entry.contains(&b'=') {
        return EnvVar::parse(entry).map(Some);
    }
    // Checks the name, even if it is unset.
    EnvVar::new(entry, "")?;
    let value = std::env::var_os(OsStr::from_bytes(entry));
    value.map(|value| EnvVar::new(entry, value.as_bytes())).transpose()
}
