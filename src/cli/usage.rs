//! What is printed in place of running a verb: help, the version, or what is wrong.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::error::ErrorKind;

use crate::log;

/// After the program's name. Engines parse all three lines.
pub const VERSION: &str = concat!(
    "version ",
    env!("CARGO_PKG_VERSION"),
    "\ncommit: ",
    env!("RUNBW_COMMIT"),
    "\nspec: 1.3.0"
);

pub const EXAMPLES: &str = r#"Examples:
  runbw image run -it debian:12 bash                      try an image
  runbw run --bundle DIR -e TOKEN job1                    run a bundle, with a secret of yours
  podman --runtime "$(command -v runbw)" run debian:12    as an engine's runtime"#;

/// Returns the exit code.
pub fn report(error: &clap::Error, command: clap::Command, arguments: &[OsString]) -> u8 {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        let _ = error.print();
        return error.use_stderr().into();
    }
    open_log(command, arguments);
    // The first paragraph says what is wrong, and any tips follow it. The usage is left out.
    let text = error.to_string();
    let text = text.split("\n\nUsage:").next().and_then(|text| text.split("\n\nFor more").next());
    let words: Vec<_> = text.unwrap_or_default().split_whitespace().skip(1).collect();
    log::error(&anyhow!("{} (see --help)", without_values(&words.join(" "), arguments)));
    // docker's code for its own failure.
    if arguments.windows(2).any(|words| words == ["image", "run"]) { 125 } else { 1 }
}

/// containerd looks for an error in the log alone, so whatever came before the mistake counts.
fn open_log(command: clap::Command, arguments: &[OsString]) {
    if let Ok(given) = command.ignore_errors(true).try_get_matches_from(arguments) {
        let format = given.get_one("log_format").copied().unwrap_or_default();
        // The mistake is the error to report.
        let _ = log::open(given.get_one("log").map(PathBuf::as_path), format, false);
    }
}

/// A misplaced `KEY=VALUE` may be a secret.
fn without_values(message: &str, arguments: &[OsString]) -> String {
    let entries = arguments.iter().map(|argument| argument.to_string_lossy());
    entries.fold(message.to_owned(), |message, entry| {
        let entry = entry.split_whitespace().collect::<Vec<_>>().join(" ");
        match entry.split_once('=') {
            Some((name, _)) => message.replace(&entry, &format!("{name}=...")),
            None => message,
        }
    })
}

pub fn interval(text: &str) -> Result<Duration> {
    let interval = humantime::parse_duration(text)?;
    ensure!(!interval.is_zero(), "must be more than 0");
    Ok(interval)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_version_names_the_spec_that_is_implemented() {
        assert!(super::VERSION.ends_with(crate::config::OCI_VERSION));
    }
}
