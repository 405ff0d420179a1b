//! Compiles the courier, and links runbw statically, however it is installed.

use std::path::{Path, PathBuf};
use std::{env, fs, io, process::Command};

fn main() -> io::Result<()> {
    let dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    compile_courier(&dir)?;
    link_statically(&dir)?;
    let is_release = env::var("PROFILE").is_ok_and(|profile| profile == "release");
    if is_release {
        order_code()?;
    }
    // Not for a debug build, which each commit would make stale.
    let commit = is_release.then(commit).flatten();
    println!("cargo::rustc-env=RUNBW_COMMIT={}", commit.as_deref().unwrap_or("unknown"));
    Ok(())
}

/// cargo cannot give one binary of a package to another to include.
fn compile_courier(dir: &Path) -> io::Result<()> {
    const SOURCE: &str = "src/sys/courier.rs";
    println!("cargo::rerun-if-changed={SOURCE}");
    // The wrapper is clippy, when that runs.
    let mut words = ["RUSTC_WORKSPACE_WRAPPER", "RUSTC"].into_iter().filter_map(env::var_os);
    let mut rustc = Command::new(words.next().expect("cargo sets RUSTC"));
    rustc.args(words).args([SOURCE, "--edition=2024", "--out-dir"]).arg(dir);
    rustc.arg("--target").args(env::var_os("TARGET"));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(["-Copt-level=s", "-Clto", "-Cpanic=abort", "-Cstrip=symbols"]);
    rustc.args(["-Crelocation-model=static", "-Clink-args=-static -nostdlib"]);
    assert!(rustc.status()?.success(), "{SOURCE} does not compile");
    Ok(())
}

/// `cargo install` ignores `.cargo/config.toml`, so `crt-static` cannot be set there. Instead,
/// linker scripts that shadow the shared C libraries send the linker to their archives.
fn link_statically(dir: &Path) -> io::Result<()> {
    for name in ["c", "gcc_s"] {
        let script = "GROUP(-l:libc.a -l:libgcc.a -l:libgcc_eh.a)";
        fs::write(dir.join(format!("lib{name}.so")), script)?;
    }
    for name in ["m", "dl", "pthread", "rt", "util"] {
        let script = format!("INPUT(-l:lib{name}.a)");
        fs::write(dir.join(format!("lib{name}.so")), script)?;
    }
    println!("cargo::rustc-link-arg-bins=-L{}", dir.display());
    // At a fixed address, which spares each of a container's two starts its relocations.
    println!("cargo::rustc-link-arg-bins=-static");
    println!("cargo::rustc-link-arg-bins=-no-pie");
    Ok(())
}

fn order_code() -> io::Result<()> {
    println!("cargo::rerun-if-changed=layout.ld");
    // Not every linker reads such a script, so one of the user's own choice goes without.
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    if !flags.contains("-fuse-ld") && env::var_os("RUSTC_LINKER").is_none() {
        println!("cargo::rustc-link-arg-bins=-T{}", std::path::absolute("layout.ld")?.display());
    }
    Ok(())
}

/// For `--version`.
fn commit() -> Option<String> {
    let git = |arguments: &[&str]| {
        let output =
            Command::new("git").args(["--git-dir=.git", "rev-parse"]).args(arguments).output();
        String::from_utf8(output.ok().filter(|output| output.status.success())?.stdout).ok()
    };
    println!("cargo::rerun-if-changed={}", git(&["--git-path", "logs/HEAD"])?.trim());
    Some(git(&["--short=12", "HEAD"])?.trim().to_owned())
}
