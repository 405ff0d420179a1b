//! Finding the container's program, and becoming it.

use std::ffi::CString;

use anyhow::{Context, Result, bail};
use rustix::fs::{Access, AtFlags, CWD, FileType, accessat, stat};
use rustix::io::Errno;

use crate::config::env::Env;
use crate::config::text::Text;
use crate::sys;

/// Where execvp(3) looks when `PATH` is unset.
const DEFAULT_PATH: &[u8] = b"/bin:/usr/bin";

pub struct Program {
    path: CString,
    args: Vec<CString>,
}

impl Program {
    /// Looks from the current directory, as the current user. Engines match on these errors' words.
    pub fn find(args: &[Text], env: &Env) -> Result<Self> {
        let name = &args[0];
        let path = search(name, env).with_context(|| format!("exec {name:?}"))?;
        Ok(Self { path, args: args.iter().map(Text::to_c_string).collect() })
    }

    /// Returns only on failure.
    pub fn exec(&self, env: &Env) -> anyhow::Error {
        let env = env.iter().map(|variable| variable.entry()).collect();
        let errno = sys::process::exec(&self.path, &self.args[..].into(), &env);
        // By its name, since its path holds a part of `PATH`.
        anyhow::Error::new(errno).context(format!("exec {:?}", self.args[0]))
    }
}

/// A shell's exit code for an error of this module's, which comes from init as text.
pub fn exit_code(error: &str) -> Option<u8> {
    let (_, why) = error.strip_prefix("exec \"")?.rsplit_once(": ")?;
    Some(if why.contains("not found") || why.contains("no such file") { 127 } else { 126 })
}

fn search(name: &Text, env: &Env) -> Result<CString> {
    if name.contains('/') {
        let path = name.to_c_string();
        return Ok(check_executable(&path).map(|()| path)?);
    }
    for dir in env.get("PATH").unwrap_or(DEFAULT_PATH).split(|&byte| byte == b':') {
        let dir = if dir.is_empty() { b"." } else { dir };
        let path = CString::new([dir, b"/", name.as_bytes()].concat())?;
        if check_executable(&path).is_ok() {
            return Ok(path);
        }
    }
    bail!("executable file not found in $PATH")
}

fn check_executable(path: &CString) -> rustix::io::Result<()> {
    if FileType::from_raw_mode(stat(path)?.st_mode) != FileType::RegularFile {
        return Err(Errno::ACCESS);
    }
    accessat(CWD, path, Access::EXEC_OK, AtFlags::EACCESS)
}
