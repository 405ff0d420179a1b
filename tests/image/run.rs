//! `image run` gives docker's options docker's meaning.

use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;

use crate::build::*;
use crate::*;

#[test]
fn the_images_entrypoint_and_command_combine_as_in_docker() {
    isolated(&[User], |host| {
        let defaults = json!({"Entrypoint": ["echo", "entry"], "Cmd": ["default"]});
        Image::saying("").with(defaults).save(host, "app");
        for (words, output) in [
            ("--rm oci:app", "entry default"),
            ("oci:app -t --help given", "entry -t --help given"),
            ("--entrypoint echo oci:app", ""),
            ("--entrypoint echo oci:app given", "given"),
            ("--entrypoint= oci:app echo plain", "plain"),
        ] {
            assert_eq!(image(host, &format!("run {words}")).ok(), output);
        }
        refused(image(host, "run --entrypoint= oci:app"), "names no command");
    })
}

#[test]
fn the_images_user_directory_and_host_name_apply_unless_replaced() {
    isolated(ALL, |host| {
        Image::saying("").with(json!({"User": "user", "WorkingDir": "/new"})).save(host, "app");
        let script = "echo $(id -u):$(id -g) $HOME $(pwd)";
        assert_eq!(sh(host, "oci:app", script).ok(), "1000:1000 /home/user /new");
        assert_eq!(sh(host, "-u 7:tty -w /etc oci:app", script).ok(), "7:5 / /etc");
        assert_eq!(sh(host, "-u root oci:app", script).ok(), "0:0 /root /new");
        let script = "echo $(hostname) $HOSTNAME $(cat /etc/hostname) $(hostname -i)";
        assert_eq!(sh(host, "--hostname box oci:app", script).ok(), "box box box 127.0.1.1");
    })
}

#[test]
fn the_environment_is_the_images_and_what_is_given() {
    isolated(&[User], |host| {
        let defaults = json!({"Env": ["PATH=/bin", "A=image", "B=image", "C=image"]});
        Image::saying("").with(defaults).save(host, "app");
        host.write("vars", "B=file\nC=file\n");
        let call =
            image(host, "run --hostname h -e C=flag --env-file vars -e D -e UNSET oci:app env");
        let output = call.env("D", "caller").env("PRIVATE", "caller").ok();
        let mut lines: Vec<_> = output.lines().collect();
        lines.sort();
        assert_eq!(
            lines.join(" "),
            "A=image B=file C=flag D=caller HOME=/root HOSTNAME=h PATH=/bin"
        );
    })
}

#[test]
fn a_secret_is_in_no_file_and_on_no_command_line() {
    isolated(ALL, |host| {
        Image::saying("").save(host, "app");
        let call = sh(host, "--init -e TOKEN oci:app", "echo $TOKEN; sleep 600");
        let secret = format!("secret-{}", std::process::id() + 7000);
        let mut run = call.env("TOKEN", &secret).spawn();
        run.wait_for(&secret);
        assert!(host.processes().iter().all(|(_, line)| !line.contains(&secret)));
        assert_eq!(host.admin(&format!("grep -rlsD skip {secret} home /run || true")), "");
        // Root's cgroup would outlast the test's namespaces.
        run.signal(Signal::TERM);
        assert_eq!(run.wait().code, 143);
    })
}

#[test]
fn exit_codes_are_the_programs_or_dockers() {
    isolated(ROOTLESS, |host| {
        Image::saying("").save(host, "app");
        let code = |words: &str| image(host, &format!("run {words}")).outcome().code;
        for init in ["", "--init"] {
            assert_eq!(sh(host, &format!("{init} oci:app"), "exit 42").outcome().code, 42);
            let codes = ["/word", "/etc", "missing", "/missing"]
                .map(|p| code(&format!("{init} oci:app {p}")));
            assert_eq!(codes, [126, 126, 127, 127], "{init}");
        }
        for words in [
            "oci:missing",
            "--rootfs missing true",
            "-u eve oci:app",
            "--env-file missing oci:app",
            "--tmpfs /a --tmpfs /a/ oci:app",
            "--tmpfs /word/a oci:app",
            "-v name:/a oci:app",
            "--cap-add FLY oci:app",
            "--no-such-option oci:app",
        ] {
            assert_eq!(code(words), 125, "{words}");
        }
        host.assert_nothing_left();
        assert!(stored(host, "work").is_empty());
    })
}

#[test]
fn input_and_a_terminal_are_there_only_when_asked_for() {
    isolated(&[User], |host| {
        Image::saying("").save(host, "app");
        assert_eq!(image(host, "run oci:app cat").stdin("typed").ok(), "");
        assert_eq!(image(host, "run -i oci:app cat").stdin("typed").ok(), "typed");
        assert_eq!(sh(host, "-t oci:app", "echo $TERM $(tty)").ok().trim(), "xterm /dev/pts/0");
    })
}

#[test]
fn volumes_and_tmpfs_are_mounted_parents_first() {
    isolated(ALL, |host| {
        Image::saying("").save(host, "app");
        host.write("data/file", "given");
        let mounts = "-v ./data:/out/in:ro -v ./new:/out --tmpfs /fast:size=1m,exec oci:app";
        let script =
            "cp /out/in/file /out/copy; touch /out/in/x || grep ' /fast tmpfs' /proc/mounts";
        let line = sh(host, mounts, script).ok();
        assert!(line.contains("size=1024k") && !line.contains("noexec"), "{line}");
        assert_eq!(read("new/copy"), "given");
        assert_eq!(host.admin("stat -c %u new/copy"), host.caller.id().to_string());
        assert_eq!(
            image(host, "run -v ./data/file:/etc/hosts oci:app cat /etc/hosts").ok(),
            "given"
        );
    })
}

#[test]
fn a_read_only_root_leaves_only_volumes_writable() {
    isolated(ALL, |host| {
        Image::saying("").with(json!({"Volumes": {"/etc": {}}})).save(host, "app");
        let script =
            "for d in / /tmp /etc /var; do touch $d/x 2>&- && echo $d; done; ls /etc/group";
        let writable = sh(host, "--read-only --tmpfs /var oci:app", script).ok();
        assert_eq!(writable, "/etc\n/var\n/etc/group");
    })
}

#[test]
fn list_exec_and_kill_work_on_the_container() {
    isolated(ALL, |host| {
        Image::saying("hello").with(json!({"Env": ["A=image"]})).save(host, "app");
        let mut run =
            sh(host, "--name web oci:app", "echo new >/file; echo ready; sleep 600").spawn();
        run.wait_for("ready");
        assert_eq!(host.runtime(&["list", "-q"]).ok(), "web");
        let script = "echo $(cat /file) $A $(id -u)";
        assert_eq!(host.runtime(&["exec", "web", "sh", "-c", script]).ok(), "new image 0");
        assert_eq!(image(host, "run --name web oci:app true").outcome().code, 125);
        host.runtime(&["kill", "web", "KILL"]).ok();
        assert_eq!(run.wait().code, 137);
        host.assert_nothing_left();
        assert!(stored(host, "work").is_empty());
    })
}

#[test]
fn an_interrupt_ends_it_unless_the_program_handles_that() {
    isolated(ROOTLESS, |host| {
        Image::saying("").save(host, "app");
        let handled = "trap 'exit 7' INT; sleep 600 & wait";
        for (call, code) in [
            (image(host, "run oci:app sleep 600"), 130),
            (image(host, "run --init oci:app sleep 600"), 130),
            (sh(host, "oci:app", handled), 7),
            (sh(host, "--init oci:app", handled), 7),
            (sh(host, "-v /usr/bin/catatonit:/tini --entrypoint /tini oci:app --", handled), 7),
        ] {
            let mut run = call.spawn();
            host.wait_for_process("sleep 600");
            run.signal(Signal::INT);
            let outcome = run.wait();
            assert_eq!(outcome.code, code, "{outcome:?}");
            host.assert_nothing_left();
        }
    })
}

#[test]
fn ctrl_c_on_a_terminal_ends_it() {
    isolated(&[User], |host| {
        Image::saying("").save(host, "app");
        // The shell catches the signal, and goes on waiting for its command.
        let commands = ["sleep 600", "sh -c 'trap \"exit 130\" INT; sleep 600; true'"];
        let options = ["", "--init", "-t", "-it", "-it --init"];
        for (options, command) in options.iter().flat_map(|o| commands.map(|c| (o, c))) {
            let line = format!("exec runbw image run {options} oci:app {command}");
            let mut call = host.call("script").args(["-qec", &line, "/dev/null"]);
            call.command.stdin(Stdio::piped());
            let mut run = call.spawn();
            host.wait_for_process("sleep 600");
            let mut keyboard = run.child.stdin.take().unwrap();
            keyboard.write_all(b"\x03").unwrap();
            assert_eq!(run.wait().code, 130, "{line}");
            host.assert_nothing_left();
        }
    })
}

#[test]
fn init_reaps_orphans() {
    isolated(ALL, |host| {
        Image::saying("").save(host, "app");
        let script = "orphan=$(sh -c 'sleep 0.05 & echo $!')
            while [ -e /proc/$orphan ]; do sleep 0.02; done; echo $PPID";
        assert_eq!(sh(host, "--init -u user oci:app", script).ok(), "1");
        assert_eq!(sh(host, "oci:app", "echo $$").ok(), "1");
    })
}

#[test]
fn with_many_ids_owners_are_kept_and_real() {
    isolated(&[Root, Subordinate], |host| {
        let owned = Layer::default().pax(&[("uid", b"1000"), ("gid", b"5")]).file("own", 0o600, "");
        Image::new([Layer::busybox(), owned]).save(host, "app");
        let script = "touch /new; chown 7:8 /new; stat -c %u:%g /own /new; su user -c 'id -u'";
        assert_eq!(sh(host, "oci:app", script).ok(), "1000:5\n7:8\n1000");
        image(host, "run -u 7 oci:app cat /own").fails("Permission denied");
    })
}

#[test]
fn without_newuidmap_an_account_with_ranges_runs_with_one_id() {
    isolated(&[Subordinate], |host| {
        Image::saying("").save(host, "app");
        assert_eq!(sh(host, "oci:app", "wc -l </proc/self/uid_map").ok(), "2");
        // One that fails is worth a warning; one that is missing is not.
        for (stand_in, warns) in [("/bin/false", true), ("/dev/null", false)] {
            host.admin(&format!("mount --bind {stand_in} /usr/bin/newuidmap"));
            let outcome = sh(host, "oci:app", "wc -l </proc/self/uid_map").outcome();
            assert_eq!((&*outcome.ok(), outcome.stderr.contains("using one id")), ("1", warns));
        }
    })
}

#[test]
fn bubblewrap_0_8_is_enough() {
    isolated(ALL, |host| {
        let Some(()) = host.use_old_bwrap() else { return };
        Image::saying("hello").save(host, "app");
        let script = "chown 5:5 /word && cp /word /out && cat /word";
        assert_eq!(sh(host, "--init -v ./out:/out oci:app", script).ok(), "hello");
        assert_eq!(read("out/word"), "hello");
    })
}

#[test]
fn with_one_id_apt_installs_openssh_client() {
    isolated_for(400, &[User], |host| {
        save_debian(host);
        let packages = fixture("openssh-client");
        let mut mirror = host.call("busybox").args(["httpd", "-fp", "127.0.0.1:8000", "-h"]);
        mirror = mirror.arg(packages);
        let _mirror = mirror.spawn();
        let script = "echo 'deb [trusted=yes] http://localhost:8000 ./' >/etc/apt/sources.list
            apt-get update >&2 && apt-get install -y openssh-client >&2 && ssh -V 2>&1";
        assert!(sh(host, "oci:debian", script).ok().starts_with("OpenSSH_"));
    })
}
