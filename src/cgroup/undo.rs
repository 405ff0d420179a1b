//! Takes back the writes of an `update` that failed half-way.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::files;
use super::settings::Setting;
use crate::log;

/// For each setting that was written, its directory and the setting that undoes it.
#[derive(Default)]
pub struct Undo(Vec<(PathBuf, Setting)>);

impl Undo {
    /// Writes a setting, and notes what it replaced.
    pub fn write(&mut self, dir: &Path, setting: &Setting) -> Result<()> {
        let Setting { file, value, .. } = setting;
        let mut before = files::read_if_present(dir, file)?;
        // A v2 cpuset starts empty, to follow its parent's, but cannot be emptied while in use.
        if before.is_empty() && setting.controller() == "cpuset" {
            before = files::read_if_present(dir, &format!("{file}.effective"))?;
        }
        files::write(dir, file, value)?;
        let value = inverse(file, value, &before);
        self.0.push((dir.to_owned(), Setting { value, ..setting.clone() }));
        Ok(())
    }

    /// In reverse, which passes only through states that the kernel took before.
    pub fn take_back(&self) {
        for (dir, Setting { field, file, value, .. }) in self.0.iter().rev() {
            if let Err(error) = files::write(dir, file, value) {
                log::warn(format_args!("undo {field}: {}", log::describe(&error)));
            }
        }
    }
}

/// What undoes the write of `value` to a file that held `before`. Most files hold one value. Some
/// are tables, in which a write changes the row that starts with the same word, such as a device.
fn inverse(file: &str, value: &str, before: &str) -> String {
    let is_table =
        matches!(files::controller_of(file), "io" | "blkio" | "net_prio" | "rdma" | "misc");
    let Some((key, rest)) = value.split_once(' ').filter(|_| is_table) else {
        let line = before.lines().next().unwrap_or_default();
        return line.trim_start_matches("oom_kill_disable ").to_owned();
    };
    if let Some(row) = before.lines().find(|row| row.split(' ').next() == Some(key)) {
        return row.to_owned();
    }
    // The row is new, and goes again when all its values say "no limit".
    let cleared = rest.split_whitespace().map(|word| match word.split_once('=') {
        Some((name, _)) => format!(" {name}=max"),
        None if file.contains("weight") && file != "blkio.weight_device" => " default".to_owned(),
        None => " 0".to_owned(),
    });
    key.to_owned() + &cleared.collect::<String>()
}

#[cfg(test)]
mod tests {
    #[test]
    fn undoing_restores_one_value_or_one_row() {
        for (file, value, before, undo) in [
            ("cpu.max", "5 10", "max 100000", "max 100000"),
            ("cpuset.cpus", "0", "", ""),
            ("memory.oom_control", "1", "oom_kill_disable 0\nunder_oom 0", "0"),
            ("io.weight", "50", "default 100\n8:0 20", "default 100"),
            ("io.weight", "8:1 50", "default 100\n8:16 20", "8:1 default"),
            ("io.max", "8:0 rbps=5", "8:1 rbps=1\n8:0 rbps=2 wbps=max", "8:0 rbps=2 wbps=max"),
            ("io.max", "8:0 rbps=5 wbps=6", "", "8:0 rbps=max wbps=max"),
            ("blkio.throttle.read_bps_device", "8:0 5", "", "8:0 0"),
        ] {
            assert_eq!(super::inverse(file, value, before), undo);
        }
    }
}
