//! The four real agent CLIs, against the mock. `scripts/programs` installs them.

#[macro_use]
#[path = "runner/behaviour.rs"]
mod behaviour;
#[path = "runner/subject.rs"]
mod subject;
mod support;

use safe_cli_runner::runner::{Adapter, Runner, RunnerConfig, Sandbox};
use subject::{KEY, Subject};
use support::{Run, World, tools};

/// By npm's link, whose install scripts have not run.
fn real(adapter: &'static str) -> impl Fn(&World) -> Subject {
    move |_| {
        Subject::new(
            adapter,
            tools("agents/node_modules/.bin").join(adapter.trim_end_matches("-code")),
        )
    }
}

fn opencode(model: &'static str) -> impl Fn(&World) -> Subject {
    move |w| Subject { model: Some(model.into()), ..real("opencode")(w) }
}

fn login(subject: impl Fn(&World) -> Subject) -> impl Fn(&World) -> Subject {
    move |w| Subject { own_login: true, ..subject(w) }
}

behaviours! {
    claude_code: real("claude-code");
    claude_code_flags: |w| Subject { sandbox: Sandbox::Flags, ..real("claude-code")(w) };
    claude_code_login: login(real("claude-code"));
    codex: real("codex");
    codex_login: login(real("codex"));
    gemini: real("gemini");
    gemini_login: login(real("gemini"));
    opencode: real("opencode");
    opencode_login: login(opencode("openai/gpt-5.5"));
}

mod refresh {
    use super::*;

    macro_rules! each {
        ($($name:ident: $subject:expr),*) => {$(
            #[test]
            fn $name() {
                subject::with(login($subject), behaviour::two_calls_at_once_share_one_refresh_which_is_saved);
            }
        )*};
    }

    each!(claude_code: real("claude-code"), codex: real("codex"), gemini: real("gemini"), opencode: super::opencode("openai/gpt-5.5"));
}

#[test]
fn opencode_reaches_each_provider_with_its_own_key() {
    subject::with(real("opencode"), |bed| {
        let providers = [
            ("openai/gpt-5.5", "POST /v1/responses"),
            ("openai-compatible/org/small", "POST /v1/chat/completions"),
            ("google/gemini-2.5-pro", "POST /v1beta/models/gemini-2.5-pro:stream"),
        ];
        for (model, line) in providers {
            bed.vendor.reply(support::vendor::Reply::hello());
            let other =
                if model.starts_with("google") { "OPENAI_API_KEY" } else { "GEMINI_API_KEY" };
            let mut command = bed.command(&format!("-p Hi --model {model}"));
            command.env_remove("ANTHROPIC_API_KEY").env_remove(other);
            assert_eq!(command.run().ok(), "Hello from mock.");
            let head = bed.request().head;
            assert!(head.starts_with(line) && head.contains(KEY), "{head}");
        }
    });
}

#[test]
fn the_model_on_the_wire_is_the_one_asked_for_cold_and_warm() {
    let cases = [
        ("claude-code", "claude-opus-4-1", "claude-opus-4-1"),
        ("claude-code", "claude-sonnet-4-5[1m]", "claude-sonnet-4-5"),
        ("claude-code", "haiku", "claude-haiku-5-5"),
        ("codex", "gpt-4.1", "gpt-4.1"),
        ("gemini", "gemini-3.5-flash", "gemini-3.5-flash"),
        ("gemini", "flash", "gemini-3.8-flash"),
        ("opencode", "anthropic/claude-opus-4-1", "claude-opus-4-1"),
    ];
    subject::with(real("codex"), |bed| {
        for (adapter, asked, sent) in cases {
            let binary_path = Some(real(adapter)(bed.w).binary);
            let call = bed.call().adapter(&Adapter::find(adapter).unwrap()).model(asked);
            subject::block_on(async {
                for warm in [0, 1] {
                    let config =
                        RunnerConfig { binary_path: binary_path.clone(), warm, ..bed.config() };
                    let runner = Runner::new(config).unwrap();
                    runner.warm_up(call.clone()).await.unwrap();
                    bed.vendor.reply(support::vendor::Reply::hello());
                    let result = runner.run(call.clone()).await.unwrap();
                    assert_eq!((bed.request().model(), &*result.model), (sent, sent));
                    assert_eq!(result.audit.warm, warm == 1);
                }
            });
        }
    });
}

#[test]
fn with_a_login_claude_code_sends_the_model_asked_for() {
    subject::with(login(real("claude-code")), |bed| {
        bed.run("--model claude-opus-4-1").ok();
        assert_eq!(bed.request().model(), "claude-opus-4-1");
    });
}

#[test]
fn with_a_login_gemini_fails_if_it_sends_another_model() {
    subject::with(login(real("gemini")), |bed| {
        bed.failed(bed.run("--model gemini-3.5-flash"), "wrong_model");
        assert_ne!(bed.request().model(), "gemini-3.5-flash");
    });
}

#[test]
fn each_pinned_cli_runs_with_no_binary_flag_and_no_path() {
    subject::with(real("codex"), |bed| {
        let path = format!("{}:/usr/bin", tools("agents/node_modules/.bin").display());
        for adapter in ["claude-code", "codex", "gemini", "opencode"] {
            bed.w
                .cli(&format!("pin {}", adapter.trim_end_matches("-code")))
                .env("PATH", &path)
                .run()
                .ok();
            let mut run = bed
                .w
                .cli(&format!("run -p Hi --adapter {adapter} --base-url http://127.0.0.1:8080"));
            run.envs(subject::KEYS);
            assert_eq!(run.env("PATH", "/absent").run().ok(), "Hello from mock.");
        }
    });
}
