//! config.json, as checked types. Nothing past this module needs to check a value again.

pub mod capabilities;
pub mod devices;
pub mod env;
pub mod env_options;
pub mod example;
pub mod exec;
pub mod hooks;
pub mod ids;
pub mod json;
pub mod linux;
pub mod mount;
pub mod mount_options;
pub mod namespaces;
pub mod process;
pub mod resources;
pub mod scheduling;
pub mod seccomp;
pub mod sysctl;
pub mod text;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use self::text::Text;

/// The version of the OCI runtime specification that runbw implements.
pub const OCI_VERSION: &str = "1.3.0";
pub const MAX_MOUNTS: usize = 10_000;

pub type Annotations = BTreeMap<String, String>;

/// A config, and the directory that its relative paths start from.
pub struct Bundle {
    pub dir: PathBuf,
    pub config: Config,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    #[serde(default)]
    pub oci_version: String,
    pub root: Root,
    pub process: process::Process,
    #[serde(default)]
    pub mounts: Vec<mount::Mount>,
    #[serde(default)]
    pub hostname: Text,
    #[serde(default)]
    pub domainname: Text,
    #[serde(default)]
    pub hooks: hooks::Hooks,
    #[serde(default)]
    pub annotations: Annotations,
    #[serde(default)]
    pub linux: linux::Linux,
    vm: Option<IgnoredAny>,
}

#[derive(Deserialize)]
pub struct Root {
    pub path: Text,
    #[serde(default)]
    pub readonly: bool,
}

impl Bundle {
    pub fn load(dir: &Path) -> Result<Self> {
        let dir = std::path::absolute(dir).with_context(|| format!("bundle {dir:?}"))?;
        let file = dir.join("config.json");
        let config: Config = json::load(&file)?;
        config.check().with_context(|| format!("{file:?}"))?;
        Self::at(dir, config)
    }

    pub fn new(dir: &Path, config: &serde_json::Value) -> Result<Self> {
        let config: Config = json::from_value(config)?;
        config.check()?;
        Self::at(std::path::absolute(dir)?, config)
    }

    fn at(dir: PathBuf, config: Config) -> Result<Self> {
        ensure!(dir.to_str().is_some(), "bundle {dir:?}: the state is JSON, so this must be UTF-8");
        Ok(Self { dir: dir.components().collect(), config })
    }
}

impl Config {
    /// The rules that span fields. Those within one field are kept by its type.
    fn check(&self) -> Result<()> {
        let version = &self.oci_version;
        if !matches!(version.split('.').next(), Some("" | "0" | "1")) {
            bail!("ociVersion: {version:?} is not supported; runbw implements {OCI_VERSION}");
        }
        ensure!(self.vm.is_none(), "vm: not supported");
        ensure!(!self.root.path.is_empty(), "root.path: must not be empty");
        ensure!(self.mounts.len() <= MAX_MOUNTS, "mounts: more than {MAX_MOUNTS}");
        ensure!(!self.annotations.contains_key(""), "annotations: a key is empty");
        self.process.check()?;
        self.linux.check()
    }
}
