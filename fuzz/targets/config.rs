//! config.json to plan to bwrap's arguments: no panic, and no text of the config becomes an option.
#![no_main]

use std::path::Path;

use runbw::bwrap::command::{self, Sandbox};
use runbw::config::{Bundle, json, process::Process, resources::Resources};
use runbw::host::caller::Caller;
use runbw::plan::Plan;

libfuzzer_sys::fuzz_target!(|text: &str| {
    // The files of `exec --process` and `update --resources`.
    let _ = json::parse::<Process>(text).and_then(|process| process.check());
    let _ = json::parse::<Resources>(text);

    let Ok(mut config) = serde_json::from_str::<serde_json::Value>(text) else { return };
    // A plan only looks at the host, but it stops early unless the root exists.
    if let Some(path) = config.pointer_mut("/root/path") {
        *path = "/usr".into();
    }
    let Ok(bundle) = Bundle::new(Path::new("/"), &config) else { return };
    if let Some(profile) = &bundle.config.linux.seccomp {
        let _ = runbw::seccomp::compile(profile);
    }
    let current = Caller::current();
    for caller in [current, Caller { uid: 1000, gid: 1000, real_root: false, ..current }] {
        let Ok((plan, scaffold)) = Plan::new(&bundle, &caller) else { continue };
        // This is how init gets it.
        serde_json::from_slice::<Plan>(&serde_json::to_vec(&plan).unwrap()).unwrap();
        let id_maps = plan.namespaces.id_maps.as_ref();
        for argument in
            command::arguments(&Sandbox { scaffold: &scaffold, caller: &caller, id_maps })
        {
            let word = argument.to_str().unwrap_or("/");
            let is_literal =
                include_str!("../../src/bwrap/command.rs").contains(&format!("&{word:?}"));
            let is_own = is_literal || word.parse::<u32>().is_ok();
            assert!(is_own || (word.starts_with('/') && !word.contains('\0')), "{word:?}");
        }
    }
});
