//! Runs the Python package's tests, with the mock on port 8080 and its controls on 8081.

mod support;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};
use support::vendor::{Reply, Vendor};
use support::{Run, net, tools};

fn pytest(file: &str) {
    net::own_host("", |w| {
        let (vendor, released) = (Vendor::start(8080, None), Arc::new(AtomicBool::new(false)));
        net::http(8081, None, move |exchange| {
            let text = String::from_utf8_lossy(&exchange.body).into_owned();
            let reply = match &exchange.path()[1..] {
                "calls" => None,
                "release" => Some(released.store(true, SeqCst)).and(None),
                "held" => Some(released.store(false, SeqCst))
                    .and(Some(Reply::Held(Arc::clone(&released)))),
                "hello" => Some(Reply::hello()),
                "text" => Some(Reply::Text(vec![text])),
                "raw" => Some(Reply::Raw { content_type: "text/event-stream", body: text }),
                "shell" => Some(Reply::Tools(vec![support::vendor::shell("claude-code", &text)])),
                "hang" => Some(Reply::Hang),
                "tool" => Some(Reply::ToolCall),
                "limit" => Some(Reply::TokenLimit),
                "cut" => Some(Reply::Cut),
                "empty" => Some(Reply::Empty),
                status => Some(Reply::Status(status.parse().unwrap())),
            };
            reply.into_iter().for_each(|reply| vendor.reply(reply));
            let calls = vendor
                .calls()
                .into_iter()
                .map(|call| json!({"head": call.head, "body": call.body}));
            exchange.reply("200 OK", calls.collect::<Value>().to_string());
        });
        let mut pytest = w.command(tools("python/bin/pytest"));
        pytest.args([
            "-q",
            "-rs",
            "--tb=short",
            "-p",
            "no:cacheprovider",
            "-W",
            "error::ResourceWarning",
        ]);
        pytest
            .arg(format!("--basetemp={}", w.name("../scratch")))
            .arg(tools("checkout/python/tests").join(file));
        let ran = pytest.env("AGENTS", tools("agents/node_modules/.bin")).run();
        assert!(ran.code == 0 && !ran.out.contains("skipped"), "{}{}", ran.out, ran.err);
    });
}

#[test]
fn calls() {
    pytest("test_calls.py");
}

#[test]
fn api() {
    pytest("test_api.py");
}

#[test]
fn extras() {
    pytest("test_extras.py");
}

#[test]
fn workspace() {
    pytest("test_workspace.py");
}

#[test]
fn process() {
    pytest("test_process.py");
}
