//! The environment is in no core dump from before the program runs, and in no word of a hook.

use std::os::unix::process::ExitStatusExt;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use crate::harness::*;

/// Says whether this machine lets it.
fn allow_dumps() -> bool {
    // sudo may have lowered the hard limit. Raising it takes CAP_SYS_RESOURCE.
    let _ = setrlimit(Resource::Core, Rlimit { current: None, maximum: None });
    let most = getrlimit(Resource::Core).maximum;
    setrlimit(Resource::Core, Rlimit { current: most, maximum: most }).unwrap();
    if most == Some(0) {
        skip("the hard limit on core dumps is 0");
    }
    most != Some(0)
}

#[test]
fn runbw_dies_without_a_core_dump() {
    isolated(&[Root, User], |host| {
        if !allow_dumps() {
            return;
        }
        let mut bundle = host.bundle("c");
        let hook = json!({"path": "/bin/sleep", "args": ["sleep", "777"]});
        bundle.env("TOKEN=secret").push("/hooks/prestart", hook);
        // Ctrl-\, a panic, a fault, and a limit.
        for signal in [Signal::QUIT, Signal::ABORT, Signal::SEGV, Signal::XCPU] {
            let mut run = bundle.run().spawn();
            host.wait_for_process("sleep 777");
            run.signal(signal);
            let status = run.child.wait().unwrap();
            assert_eq!((status.signal(), status.core_dumped()), (Some(signal.as_raw()), false));
            host.assert_nothing_left();
        }
    });
}

#[test]
fn bwrap_may_dump_no_core_but_the_program_may() {
    isolated(&[Root, User], |host| {
        if !allow_dumps() {
            return;
        }
        let log = host.dir.join("limit");
        let script = format!("#!/bin/sh\nulimit -c >{log:?}\nexec /usr/bin/bwrap \"$@\"");
        let run = host.bundle("c").sh("ulimit -c").run();
        assert_ne!(run.env("RUNBW_BWRAP", host.write_program("wrapper", script)).ok(), "0");
        assert_eq!(read(log), "0\n");
    });
}

#[test]
fn a_hook_neither_gets_nor_tells_a_secret() {
    isolated(&[Root, User], |host| {
        let telling = json!({"path": "/bin/sh", "args": ["sh", "-c", "env | tee told; exit 1"]});
        for kind in ["prestart", "createRuntime", "createContainer", "startContainer", "poststart"]
        {
            let mut bundle = host.bundle(kind);
            let run =
                bundle.push(&format!("/hooks/{kind}"), &telling).call("run", &["-e", "TOKEN"]);
            let error = run.env("TOKEN", "swordfish").fails(kind);
            assert!(!error.contains("swordfish"), "{error}");
        }
        assert!(read("startContainer/rootfs/told").contains("swordfish"));
    });
}
