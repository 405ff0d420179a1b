//! What `process.env` becomes.

use crate::prelude::*;

#[track_caller]
fn assert_arrive(host: &Host, entries: &[impl AsRef<str>]) {
    let mut expected: Vec<_> = entries.iter().map(AsRef::as_ref).chain(["HOME=/h"]).collect();
    let seen = environment(host.bundle("c").set("/process/env", &expected), &[]);
    expected.sort();
    assert!(seen == expected, "{} entries came: {:.2000}", seen.len(), format!("{seen:?}"));
}

fn home(bundle: &mut Bundle) -> String {
    bundle.sh("echo $HOME").run().ok()
}

#[test]
fn odd_values_arrive_unchanged() {
    test(BOTH, |host| {
        let odd = [
            "A=b=c",
            "EMPTY=",
            "LINES=one\ntwo\r\n",
            "TEXT=grüße 世界",
            "FLAG=--bind",
            "SPACE= a ",
            "QUOTE=\"'$x\\",
        ];
        assert_arrive(host, &odd);
    });
}

#[test]
fn odd_names_arrive_unchanged() {
    test(BOTH, |host| {
        assert_arrive(host, &["--bind=x", "a b=x", "a.b-c=x", "ü=x", "1=x", "_=x", "a\nb=x"]);
    });
}

#[test]
fn name_given_twice_has_the_last_value_once() {
    test(BOTH, |host| {
        let seen = environment(host.bundle("c").set("/process/env", ["A=1", "HOME=/", "A=2"]), &[]);
        assert_eq!(seen, ["A=2", "HOME=/"]);
    });
}

#[test]
fn name_given_twice_far_apart_has_the_last_value_once() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle.env("A=1").env("PWD=/1");
        (0..2000).for_each(|n| _ = bundle.env(&format!("V{n}=")));
        let mut seen = environment(bundle.env("A=2").env("PWD=/2"), &[]);
        seen.retain(|entry| entry.starts_with("A=") || entry.starts_with("PWD="));
        assert_eq!(seen, ["A=2", "PWD=/2"]);
    });
}

#[test]
fn pwd_is_as_given() {
    test(BOTH, |host| {
        assert_arrive(host, &["PWD=/elsewhere", "OLDPWD=/before"]);
    });
}

#[test]
fn five_thousand_variables_arrive() {
    test(BOTH, |host| {
        assert_arrive(host, &(0..5000).map(|n| format!("V{n}={n:0100}")).collect::<Vec<_>>());
    });
}

#[test]
fn variables_that_steer_programs_reach_the_program_alone() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("noisy");
        let entries = [
            "LD_PRELOAD=/absent.so",
            "LD_DEBUG=all",
            "GLIBC_TUNABLES=glibc.malloc.perturb=1",
            "MALLOC_ARENA_MAX=1",
            "RUST_BACKTRACE=full",
            "RUST_MIN_STACK=1",
            "TMPDIR=/absent",
        ];
        entries.iter().for_each(|entry| _ = bundle.env(entry));
        let outcome = bundle.args(&["true"]).run().outcome();
        assert_eq!(outcome.ok() + &outcome.stderr, "");
        assert_arrive(host, &entries);
    });
}

#[test]
fn no_variables_at_all_leaves_only_home() {
    test(BOTH, |host| {
        assert_eq!(environment(host.bundle("c").unset("/process/env"), &[]), ["HOME=/root"]);
    });
}

#[test]
fn missing_or_empty_home_comes_from_passwd() {
    test(MANY_IDS, |host| {
        let mut bundle = host.bundle("c");
        assert_eq!(home(&mut bundle), "/root");
        assert_eq!(home(bundle.set("/process/user/uid", 1000)), "/home/user");
        assert_eq!(home(bundle.env("HOME=")), "/home/user");
        assert_eq!(home(bundle.env("HOME=/mine")), "/mine");
    });
}

#[test]
fn home_is_the_root_for_a_user_without_an_entry() {
    test(MANY_IDS, |host| {
        let mut bundle = host.bundle("c");
        assert_eq!(home(bundle.set("/process/user/uid", 77)), "/");
        std::fs::remove_file("c/rootfs/etc/passwd").unwrap();
        assert_eq!(home(bundle.set("/process/user/uid", 0)), "/");
    });
}

#[test]
fn home_is_found_among_lines_that_make_no_sense() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        host.write(
            "c/rootfs/etc/passwd",
            b"# comment\n\n\xff\xfe:x:5:5::/:\nroot:x:0:0:\xe9:/found:/bin/sh",
        );
        assert_eq!(home(&mut bundle), "/found");
    });
}

#[test]
fn passwd_that_is_a_fifo_or_endless_or_huge_gives_the_root_as_home() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        for make in
            ["mkfifo passwd", "ln -s /dev/zero passwd", "truncate -s 100G passwd", "mkdir passwd"]
        {
            host.sh(&format!("cd c/rootfs/etc; rm passwd; {make}")).ok();
            assert_eq!(home(&mut bundle), "/", "{make}");
        }
    });
}

#[test]
fn passwd_that_is_no_regular_file_is_not_read() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        let script = "cd c/rootfs/etc; rm passwd; mkfifo passwd; exec 3<>passwd
            echo root:x:0:0::/piped:/bin/sh >&3; exec sleep 777";
        host.sh(script).spawn();
        host.wait_for_process("sleep 777");
        assert_eq!(home(&mut bundle), "/");
    });
}

#[test]
fn home_comes_from_a_passwd_that_is_mounted_in() {
    test(BOTH, |host| {
        let passwd = host.write("passwd", "root:x:0:0::/mounted:/bin/sh\n");
        assert_eq!(home(host.bundle("c").bind(&passwd, "/etc/passwd", &["bind"])), "/mounted");
    });
}
