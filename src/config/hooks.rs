//! `hooks`: programs to run at fixed points of a container's life, here in their order.

use std::num::NonZeroU32;

use anyhow::{Error, Result, ensure};
use serde::{Deserialize, Serialize};

use super::text::Text;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Hooks {
    /// The old name for `create_runtime`.
    pub prestart: Vec<Hook>,
    /// On the host, once the mounts are made and before the pivot.
    pub create_runtime: Vec<Hook>,
    /// Next, in the container's namespaces.
    pub create_container: Vec<Hook>,
    /// In the finished container, just before its program.
    pub start_container: Vec<Hook>,
    /// On the host, once the program runs.
    pub poststart: Vec<Hook>,
    /// On the host, once the container is deleted.
    pub poststop: Vec<Hook>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Hook {
    pub path: HookPath,
    #[serde(default)]
    pub args: Vec<Text>,
    #[serde(default)]
    pub env: Vec<Text>,
    /// In seconds.
    pub timeout: Option<NonZeroU32>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Text")]
pub struct HookPath(pub Text);

impl TryFrom<Text> for HookPath {
    type Error = Error;

    fn try_from(path: Text) -> Result<Self> {
        ensure!(path.starts_with('/'), "must be an absolute path");
        Ok(Self(path))
    }
}

impl Hooks {
    pub fn any_before_start(&self) -> bool {
        self.any_before_pivot() || !self.start_container.is_empty()
    }

    /// Whether any hook runs while the container is being made, and so expects the host's files.
    pub fn any_before_pivot(&self) -> bool {
        [&self.prestart, &self.create_runtime, &self.create_container]
            .iter()
            .any(|hooks| !hooks.is_empty())
    }
}
