//! Input that is too large, is saved oddly or holds awkward text.

mod harness;

use std::time::{Duration, Instant};

use harness::*;

/// Runs the runtime with 256 MiB of address space and 5 s of processor time, which a debug build
/// needs to parse a large file. Demands one short line of error, and nothing left.
#[track_caller]
fn assert_refused_under_caps(host: &Host, args: &str, words: &str) {
    let call = host.sh(&format!("ulimit -v 262144; ulimit -t 5; exec $RUNTIME {args}"));
    let error = call.fails(words);
    assert!(error.lines().count() == 1 && error.len() < 400, "{error}");
    host.assert_nothing_left();
}

fn variables(count: usize) -> Vec<String> {
    (0..count).map(|n| format!("V{n}={n}")).collect()
}

fn add_mounts(bundle: &mut Bundle, count: usize) {
    bundle.tmpfs("/mnt", &[]);
    for n in 0..count {
        bundle.tmpfs(&format!("/mnt/{n}"), &[]);
    }
}

fn add_seccomp_rules(bundle: &mut Bundle, count: usize) {
    let names = ["acct", "kexec_load", "swapon", "swapoff", "no_such_call"].into_iter().cycle();
    let rules = names.take(count).map(|name| json!({"names": [name], "action": "SCMP_ACT_ERRNO"}));
    bundle.set("/linux/seccomp/defaultAction", "SCMP_ACT_ALLOW");
    bundle.set("/linux/seccomp/syscalls", rules.collect::<Value>());
}

#[test]
fn endless_file_is_refused() {
    isolated(&[User], |host| {
        let bundle = host.bundle("c");
        let container = bundle.start();
        host.sh("ulimit -v 262144; $RUNTIME exec --process /dev/zero c").fails("larger than 8 MiB");
        container.destroy();
        assert_refused_under_caps(host, "run -b c --env-file /dev/zero c", "larger than 8 MiB");
        host.sh("ln -sf /dev/zero c/config.json").ok();
        assert_refused_under_caps(host, "run -b c c", "larger than 8 MiB");
    });
}

#[test]
fn deep_nesting_is_refused() {
    isolated(&[User], |host| {
        for opening in ["[", r#"{"a":"#] {
            host.write("c/config.json", opening.repeat(50_000));
            assert_refused_under_caps(host, "run -b c c", "recursion limit exceeded at line 1");
        }
    });
}

#[test]
fn file_that_swells_when_parsed_is_refused() {
    isolated(&[User], |host| {
        let brackets = format!("A=\"{}", "[{".repeat(60_000));
        host.bundle("c").env(&brackets).args(&["true"]).run().ok();
        let filled = |item: &str| format!("[{}0]", item.repeat((8 << 20) / item.len() - 2));
        for item in [r#"{"":0},"#, "[0],"] {
            host.write("c/config.json", filled(item));
            assert_refused_under_caps(host, "run -b c c", "more than 100000 objects and lists");
        }
        host.write("c/config.json", filled("0,"));
        assert_refused_under_caps(host, "run -b c c", "expected an object");
    });
}

#[test]
fn too_many_mounts_are_refused() {
    isolated(&[User], |host| {
        let mut bundle = host.bundle("c");
        add_mounts(&mut bundle, 10_001);
        bundle.save();
        assert_refused_under_caps(host, "run -b c c", "mounts: more than 10000");
    });
}

#[test]
fn too_many_variables_are_refused_wherever_they_come_from() {
    isolated(&[User], |host| {
        let (mut bundle, many) = (host.bundle("c"), variables(100_001));
        bundle.set("/process/env", &many).save();
        assert_refused_under_caps(host, "run -b c c", "more than 100000");
        host.write("env", many[50_000..].join("\n"));
        bundle.set("/process/env", &many[..50_000]).save();
        assert_refused_under_caps(host, "run -b c --env-file env c", "more than 100000");
    });
}

#[test]
fn too_long_a_variable_is_refused() {
    isolated(&[User], |host| {
        let (mut bundle, entry) = (host.bundle("c"), format!("LONG={}", "x".repeat(128 << 10)));
        host.write("env", &entry);
        bundle.save();
        assert_refused_under_caps(host, "run -b c --env-file env c", "line 1: longer than");
        bundle.env(&entry).save();
        assert_refused_under_caps(host, "run -b c c", "process.env[1]: longer than");
    });
}

#[test]
fn too_many_seccomp_rules_are_refused() {
    isolated(&[User], |host| {
        let mut bundle = host.bundle("c");
        add_seccomp_rules(&mut bundle, 10_001);
        bundle.save();
        assert_refused_under_caps(host, "run -b c c", "more than 10000 rules");
        // A small file, but 25 million rules if it were multiplied out.
        let args = vec![json!({"index": 0, "value": 1, "op": "SCMP_CMP_EQ"}); 5000];
        let rule = json!({"names": vec!["socket"; 5000], "action": "SCMP_ACT_LOG", "args": args});
        bundle.set("/linux/seccomp/syscalls", [rule]).save();
        assert_refused_under_caps(host, "run -b c c", "more than 10000 rules");
    });
}

#[test]
fn config_near_every_limit_runs() {
    isolated(&[User], |host| {
        let mut bundle = host.bundle("c");
        bundle.set("/process/env", variables(99_000)).env("PATH=/bin");
        add_mounts(&mut bundle, 9_900);
        add_seccomp_rules(&mut bundle, 10_000);
        let program = r#"BEGIN { print ENVIRON["V98999"] } $2 == "/mnt/9899" { print $3 }"#;
        assert_eq!(bundle.args(&["awk", program, "/proc/mounts"]).run().ok(), "98999\ntmpfs");
    });
}

/// The best time of five runs, and the largest resident size in KiB.
fn cost(host: &Host, bundle: &Bundle) -> (Duration, u32) {
    bundle.save();
    let costs = [(); 5].map(|()| {
        let (start, call) =
            (Instant::now(), host.sh("/usr/bin/time -f %M $RUNTIME run -b c c 2>&1"));
        let memory = call.ok().parse().unwrap();
        (start.elapsed(), memory)
    });
    costs.into_iter().min().unwrap()
}

#[test]
#[ignore = "timed: cargo test --release --test input -- --ignored --nocapture"]
fn cost_grows_linearly() {
    type Grow = fn(&mut Bundle, usize);
    let kinds: [(&str, [usize; 3], Grow); 5] = [
        ("variables", [100, 1000, 10_000], |bundle, count| {
            bundle.set("/process/env", variables(count));
        }),
        ("tmpfs mounts", [30, 300, 3000], add_mounts),
        ("bind mounts", [30, 300, 3000], |bundle, count| {
            for n in 0..count {
                let source = bundle.dir.join(format!("sources/{n}"));
                std::fs::create_dir_all(&source).unwrap();
                bundle.bind(source.to_str().unwrap(), &format!("/dev/{n}"), &["bind"]);
            }
        }),
        ("seccomp rules", [100, 1000, 10_000], add_seccomp_rules),
        ("annotations", [100, 1000, 10_000], |bundle, count| {
            (0..count).for_each(|n| _ = bundle.set(&format!("/annotations/key{n}"), "value"));
        }),
    ];
    isolated_for(600, &[User], |host| {
        let mut plain = host.bundle("c");
        plain.args(&["/bin/true"]);
        for (name, counts, grow) in kinds {
            let costs = counts.map(|count| {
                let mut bundle = plain.clone();
                grow(&mut bundle, count);
                cost(host, &bundle)
            });
            println!("{name} {counts:?}: time and KiB {costs:.1?}");
            let linear = |[small, large]: &[(Duration, u32); 2]| {
                large.0 < small.0 * 15 && large.1 < small.1 * 10
            };
            assert!(costs.array_windows().all(linear), "{name}");
        }
    });
}

/// A text that ends in a newline, as editors also save it.
fn as_saved(text: &str) -> [String; 5] {
    [
        text.replace('\n', "\r\n"),
        format!("\u{feff}{text}"),
        format!("\n\n{}", text.replace('\n', "\n\n  \n")),
        text.trim_end().to_owned(),
        format!("\u{feff}{}", text.replace('\n', "\r\n\r\n")),
    ]
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn config_works_however_it_was_saved() {
    isolated(&[User], |host| {
        let text = format!("{:#}\n", host.bundle("c").args(&["echo", "é"]).config);
        let run = |contents: &[u8]| {
            host.write("c/config.json", contents);
            host.runtime(&["run", "-b", "c", "c"])
        };
        as_saved(&text).iter().for_each(|text| assert_eq!(run(text.as_bytes()).ok(), "é"));
        run(&utf16(&text)).fails("config.json\": not saved as UTF-8");
        run(b"{\n  \"root\": {},\n}").fails("trailing comma at line 3");
        run(b"{\n  // why\n}").fails("line 2");
        let uid_as_text = text.replace(r#""uid": 0"#, r#""uid": "0""#);
        run(uid_as_text.as_bytes()).fails("process.user.uid: expected an unsigned 32-bit number");
        run(b"").fails("config.json\": invalid JSON");
    });
}

#[test]
fn process_file_works_however_it_was_saved() {
    isolated(&[User], |host| {
        let mut bundle = host.bundle("c");
        let container = bundle.start();
        let text = format!("{:#}\n", bundle.args(&["echo", "é"]).config["process"]);
        let exec = |contents: &[u8]| container.call("exec", &["-p", &host.write("p", contents)]);
        as_saved(&text).iter().for_each(|text| assert_eq!(exec(text.as_bytes()).ok(), "é"));
        exec(&utf16(&text)).fails("/p\": not saved as UTF-8");
    });
}

#[test]
fn resources_file_works_however_it_was_saved() {
    isolated(&[Root], |host| {
        let container = host.bundle("c").start();
        let limit = || {
            let files = host.cgroups().into_iter().map(|dir| dir.join("pids.max"));
            files.filter(|file| file.exists()).map(read).collect::<String>()
        };
        let text = format!("{:#}\n", json!({"pids": {"limit": 77}}));
        for text in as_saved(&text) {
            for file in [&host.write("r", &text), "-"] {
                container.call("update", &["--pids-limit", "50"]).ok();
                container.call("update", &["--resources", file]).stdin(&text).ok();
                assert_eq!(limit(), "77\n", "{file} {text:?}");
            }
        }
        let update = container.call("update", &["--resources", "-"]);
        update.stdin(utf16(&text)).fails("standard input: not saved as UTF-8");
    });
}

#[test]
fn env_file_works_however_it_was_saved() {
    isolated(&[User], |host| {
        let mut bundle = host.bundle("c");
        bundle.sh(r#"echo "[$A][$B][$C]""#);
        let text = "A=é = 1\n# B=no\nB=\nC=last\n";
        let run =
            |contents: &[u8]| bundle.call("run", &["--env-file", &host.write("env", contents)]);
        for text in as_saved(text) {
            assert_eq!(run(text.as_bytes()).ok(), "[é = 1][][last]", "{text:?}");
        }
        for value in [r#""hush""#, "'hush'", "hush # why"] {
            let outcome = run(format!("A=1\nB={value}").as_bytes()).outcome();
            assert_eq!(outcome.ok(), format!("[1][{value}][]"));
            assert!(outcome.stderr.contains("line 2: quotes") && !outcome.stderr.contains("hush"));
        }
        run(&utf16(text)).fails("/env\": not saved as UTF-8");
        for mistake in ["A=1\nexport B=hush\n", "A=1\nB = hush\n", "A=1\n=hush\n"] {
            assert!(!run(mistake.as_bytes()).fails("line 2").contains("hush"));
        }
    });
}

const AWKWARD: [&str; 7] =
    ["--help", "-", "a,ro,b", "a\nb", r#"a"b'c\"#, "a b:c=d", "\u{1b}[31m$(a)%s\u{9b}"];

#[test]
fn awkward_paths_are_only_paths() {
    isolated(&[Root, User], |host| {
        let plain = host.bundle("c");
        for text in AWKWARD {
            let (mut bundle, to) = (plain.clone(), format!("/dev/{text}"));
            host.write(format!("{text}/{text}/file"), "found");
            bundle.dir = host.dir.join(text);
            bundle.set("/root/path", &plain.rootfs).set("/process/cwd", &to);
            bundle.bind(text, &to, &["bind"]);
            bundle.mount("tmpfs", text, &format!("{to}/{text}"), &[]);
            bundle.args(&["sh", "-ec", r#"cat file; touch new "./$0/new""#, text]).save();
            let (root, dir) = (format!("--root={text}/state"), format!("--bundle={text}"));
            assert_eq!(host.runtime(&[&root, "run", &dir, "c"]).ok(), "found", "{text:?}");
        }
        host.assert_nothing_left();
    });
}

#[test]
fn awkward_variables_and_host_names_arrive_whole() {
    isolated(&[User], |host| {
        let plain = host.bundle("c");
        for text in AWKWARD {
            let mut bundle = plain.clone();
            bundle.set("/hostname", text).env(&format!("--bind={text}"));
            bundle.args(&["cat", "/proc/sys/kernel/hostname", "/proc/self/environ"]);
            let output = bundle.run().ok();
            assert!(output.starts_with(&format!("{text}\n")), "{output:?}");
            assert!(output.contains(&format!("--bind={text}\0")), "{output:?}");
        }
    });
}

#[test]
fn nul_cannot_split_a_value_into_arguments() {
    isolated(&[User], |host| {
        let (plain, text) = (host.bundle("c"), "/tmp\0--version");
        let mut bundles = [(); 4].map(|()| plain.clone());
        bundles[0].env(&format!("A={text}"));
        bundles[1].bind(text, "/mnt", &["bind"]);
        bundles[2].set("/root/path", text);
        bundles[3].args(&["echo", text]);
        for bundle in &bundles {
            let outcome = bundle.call("create", &[]).outcome();
            assert!(
                outcome.fails("runbw: error").lines().count() == 1 && outcome.stdout.is_empty()
            );
        }
        host.assert_nothing_left();
    });
}

#[track_caller]
fn assert_plain_lines(text: &str, count: usize) {
    assert_eq!(text.lines().count(), count, "{text:?}");
    assert!(!text.contains(|c: char| c.is_control() && c != '\n' && c != '\t'), "{text:?}");
}

#[test]
fn awkward_text_is_one_line_of_the_log() {
    isolated(&[User], |host| {
        let (mut bundle, text) = (host.bundle("c"), AWKWARD.concat());
        bundle.bind(&format!("/missing{text}"), &text, &["bind"]).save();
        for format in ["text", "json"] {
            for id in ["c", &format!("c{text}")] {
                let log = host.write("log", "");
                let call = host.runtime(&["--log", &log, "--log-format", format, "run", "-b", "c"]);
                assert_plain_lines(&call.arg(id).fails("error"), 1);
                assert_eq!(read(&log).lines().count(), 1, "{format} {id:?}");
            }
        }
    });
}

#[test]
fn awkward_text_cannot_steer_a_terminal() {
    isolated(&[User], |host| {
        let (mut bundle, text) = (host.bundle("c"), AWKWARD.concat());
        bundle.dir = host.mkdir(format!("b{text}")).into();
        bundle.set("/root/path", bundle.rootfs.clone()).set("/annotations", json!({&text: &text}));
        let container = bundle.args(&["sh", "-c", "sleep 1000; :", &text]).start();
        assert_plain_lines(&host.runtime(&["list"]).ok(), 2);
        assert_eq!(container.state()["annotations"][&text], text);
        assert_eq!(host.runtime(&["list", "--format=json"]).json()[0]["bundle"], json!(bundle.dir));
        let explained = host.runtime(&["explain", "--bundle"]).arg(&bundle.dir).ok();
        assert!(!explained.contains(['\u{1b}', '\u{9b}']) && !explained.contains("a\nb"));
    });
}
