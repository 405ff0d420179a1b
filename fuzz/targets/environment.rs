//! Any environment comes back whole from bwrap, and any text may be read as one.
#![no_main]

use runbw::bwrap::env::{restore, to_arguments};
use runbw::config::env::{Env, EnvVar};
use runbw::config::env_options::parse_file;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(text) = str::from_utf8(bytes) {
        let _ = parse_file(text);
    }
    let mut env: Env = bytes.split(|&byte| byte == b'\n').flat_map(EnvVar::parse).collect();
    let _ = restore(bytes);

    env.settle().unwrap();
    let stream = to_arguments(&env);
    let words: Vec<_> = stream.split(|&byte| byte == 0).collect();
    let (options, rest) = words.as_chunks();
    assert_eq!(rest, [b""]);
    let mut delivered = Env::default();
    for &[option, name, value] in options {
        assert_eq!(option, b"--setenv");
        delivered.extend([EnvVar::new(name, value).unwrap()]);
    }
    // As bwrap does.
    delivered.set("PWD", "/").unwrap();
    assert!(restore(&delivered.to_block()).unwrap() == env);
});
