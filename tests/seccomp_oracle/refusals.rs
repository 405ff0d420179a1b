//! Flags, and profiles that cannot work.

use runbw::config::json;
use runbw::seccomp::{self, Filter, MAX_RULES};
use serde_json::{Value, json};

use crate::{condition, errno_rule, profile};

fn compile(profile: &Value) -> anyhow::Result<Filter> {
    seccomp::compile(&json::from_value(profile)?)
}

#[track_caller]
fn assert_refused(profile: Value, words: &str) {
    let message = format!("{:#}", compile(&profile).unwrap_err());
    assert!(message.contains(words), "{message}");
}

fn with(mut profile: Value, key: &str, value: impl Into<Value>) -> Value {
    profile[key] = value.into();
    profile
}

fn notifying(name: &str) -> Value {
    let rule = json!({"names": [name], "action": "SCMP_ACT_NOTIFY"});
    with(profile("ALLOW", [rule]), "listenerPath", "/agent")
}

#[test]
fn notification_that_would_hang_is_refused() {
    assert_refused(with(notifying("mkdir"), "listenerPath", ""), "needs a listenerPath");
    assert_refused(notifying("sendmsg"), "syscalls[0]: SCMP_ACT_NOTIFY cannot be used for sendmsg");
    assert_refused(notifying("write"), "cannot be used for write");
    assert_refused(profile("NOTIFY", json!([])), "defaultAction: cannot be SCMP_ACT_NOTIFY");
}

#[test]
fn senseless_fields_are_refused_by_name() {
    let allow = || profile("ALLOW", json!([]));
    let one = |rule: Value| profile("ALLOW", [rule]);
    assert_refused(with(allow(), "listenerMetadata", "x"), "listenerMetadata needs");
    assert_refused(with(allow(), "defaultErrnoRet", 1), "defaultAction: only SCMP_ACT_ERRNO");
    assert_refused(with(allow(), "architectures", ["SCMP_ARCH_VAX"]), "architectures[0]");
    assert_refused(with(allow(), "flags", ["FAST"]), "flags[0]");
    assert_refused(profile("PERMIT", json!([])), "SCMP_ACT_PERMIT");
    assert_refused(with(notifying("mkdir"), "defaultAction", ""), "defaultAction: missing");
    assert_refused(one(errno_rule("", 1, json!([]))), "a name is empty");
    assert_refused(one(errno_rule("kill", 4096, json!([]))), "above 4095");
    assert_refused(one(errno_rule("kill", 1, [condition(6, "EQ", 0)])), "args[0].index");
    assert_refused(one(errno_rule("kill", 1, [condition(0, "IS", 0)])), "args[0].op");
}

#[test]
fn profile_past_a_limit_is_refused() {
    let names = |count| [json!({"names": vec!["kill"; count], "action": "SCMP_ACT_LOG"})];
    compile(&profile("ALLOW", names(MAX_RULES))).unwrap();
    assert_refused(profile("ALLOW", names(MAX_RULES + 1)), "more than 10000 rules");
    let args: Vec<_> = (0..5000).map(|value| condition(0, "EQ", value)).collect();
    assert_refused(profile("ALLOW", [errno_rule("kill", 1, args)]), "the kernel takes 4096");
}

#[test]
fn flags_reach_the_kernel() {
    let flags = |profile: &Value, names: Value| {
        compile(&with(profile.clone(), "flags", names)).unwrap().flags
    };
    let all = || json!(seccomp::features().known_flags());
    let (plain, notifying) = (profile("ALLOW", json!([])), notifying("mkdir"));
    assert_eq!(flags(&plain, Value::Null), libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW as u32);
    assert_eq!(flags(&plain, json!([])), 0);
    assert_eq!(flags(&plain, all()), 0b110);
    assert_eq!(flags(&notifying, all()), 0b10_1110);
    assert_eq!(flags(&notifying, json!([])), libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32);
}

#[test]
fn empty_profile_allows_everything() {
    let allow = u64::from(libc::SECCOMP_RET_ALLOW) << 32 | u64::from(libc::BPF_RET);
    assert_eq!(compile(&json!({"defaultAction": ""})).unwrap().program, [allow]);
}
