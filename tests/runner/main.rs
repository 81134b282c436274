//! The runner, with a scripted stand-in for the CLI and a mock for the vendor.

#[macro_use]
mod behaviour;
mod adapters;
mod batch;
mod cache;
mod endings;
mod headless;
mod library;
mod lockdown;
mod login;
mod pins;
mod run;
mod subject;
#[path = "../support/mod.rs"]
mod support;
mod warm;

use safe_cli_runner::runner::Sandbox;
use serde_json::Value;
use subject::{Bed, Subject, stand_in};
use support::World;

fn flags(w: &World) -> Subject {
    Subject { sandbox: Sandbox::Flags, ..stand_in(w) }
}

fn logged_in(w: &World) -> Subject {
    Subject { own_login: true, ..stand_in(w) }
}

/// As a CLI that a user has described.
fn described(
    protocol: &'static str,
    route: &'static str,
    script: &'static str,
) -> impl Fn(&World) -> Subject {
    move |w| {
        let adapter = serde_json::json!({"version": 1, "name": "other", "command": "other", "default_model": script, "always": {
            "route": route,
            "args": [format!("--protocol={protocol}"), "--model=${MODEL}"],
            "env": {"ANTHROPIC_BASE_URL": "${BASE_URL}", "ANTHROPIC_API_KEY": "${KEY}"},
            "files": {"system-prompt": "${SYSTEM_PROMPT}"},
            "stdin": {"message": {"content": "${PROMPT}"}},
        }});
        w.write("../other.json", format!("{adapter:#}"));
        Subject { adapter: w.name("../other.json"), ..stand_in(w) }
    }
}

/// What the stand-in could see and do.
fn look(bed: &Bed, flags: &str) -> Value {
    bed.vendor.reply(support::vendor::Reply::hello());
    support::Run::feed(&mut bed.command(&format!("--model look {flags}")), subject::PROMPT).ok();
    serde_json::from_str(bed.request().body["metadata"]["user_id"].as_str().unwrap()).unwrap()
}

behaviours! {
    os: stand_in;
    unconfined: flags;
    own_login: logged_in;
    responses: described("responses", "openai", "plain");
    chat: described("chat", "openai", "plain");
    gemini: described("gemini", "gemini", "plain");
}
