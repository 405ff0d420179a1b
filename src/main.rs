//! One binary with two roles: the command line, and `runbw init`, which runbw starts itself.
#![no_main]

use runbw::{cli, init, log, sys};

runbw::entry_point!(main);

fn main() -> u8 {
    sys::signal::never_dump_core();
    let arguments: Vec<_> = std::env::args_os().collect();
    let outcome = match &arguments[..] {
        [_, verb, task, channel] if verb == init::VERB => init::main(task, channel),
        _ => Ok(cli::main(arguments)),
    };
    outcome.inspect_err(log::error).unwrap_or(1)
}
