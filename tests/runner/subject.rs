//! A CLI under test, with a mock vendor on port 8080 and, under the vendors' own names, on 443.
#![allow(dead_code, reason = "each test crate uses its own part")]

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use safe_cli_runner::runner::{Adapter, ApiKey, Call, OwnLogin, RunnerConfig, Sandbox};
use serde_json::Value;

use crate::support::vendor::{self, HOSTS, Vendor};
use crate::support::{Ran, Run, World, binary, net};

pub const KEY: &str = "sk-made-up-9d41c7";
pub const KEYS: [(&str, &str); 3] =
    [("ANTHROPIC_API_KEY", KEY), ("OPENAI_API_KEY", KEY), ("GEMINI_API_KEY", KEY)];
pub const PROMPT: &str = "prompt-canary-51be";
const BASE_URL: &str = "http://127.0.0.1:8080";

#[derive(Clone)]
pub struct Subject {
    /// A name, or the path of a file.
    pub adapter: String,
    pub binary: PathBuf,
    pub model: Option<String>,
    pub sandbox: Sandbox,
    pub own_login: bool,
}

pub struct Bed<'a> {
    pub w: &'a World,
    pub subject: Subject,
    pub vendor: Vendor,
}

/// Runs the test in a network of its own.
pub fn with(subject: impl FnOnce(&World) -> Subject, test: impl FnOnce(&Bed)) {
    net::isolated(|w| {
        let subject = subject(w);
        // With no sandbox there is no proxy to find the vendors' names.
        let by_name = subject.own_login && subject.sandbox != Sandbox::Flags;
        let authority = net::authority(w);
        let vendor =
            if by_name { Vendor::start(443, Some(&authority)) } else { Vendor::start(8080, None) };
        w.write("../config.json", r#"{"version": 1}"#);
        let bed = Bed { w, subject, vendor };
        if bed.subject.own_login {
            bed.log_in(false);
        }
        test(&bed);
    });
}

/// As Claude Code.
pub fn stand_in(w: &World) -> Subject {
    Subject::new("claude-code", w.script("../bin/claude", include_str!("stand_in.py")))
}

impl Subject {
    pub fn new(adapter: &str, binary: PathBuf) -> Self {
        Self {
            adapter: adapter.into(),
            binary,
            model: None,
            sandbox: Sandbox::Os,
            own_login: false,
        }
    }
}

impl Bed<'_> {
    pub fn login_file(&self) -> String {
        format!("~/{}", vendor::login(&self.subject.adapter, false).0)
    }

    pub fn log_in(&self, expired: bool) {
        self.w
            .write(&self.login_file(), vendor::login(&self.subject.adapter, expired).1.to_string());
        self.w.chmod(&self.login_file(), 0o600);
    }

    fn by_name(&self) -> bool {
        self.subject.own_login && self.subject.sandbox != Sandbox::Flags
    }

    /// `safe-cli run`, with an audit log. A flag that is given takes the place of the usual one.
    pub fn command(&self, flags: &str) -> Command {
        let Subject { adapter, binary, model, sandbox, own_login } = &self.subject;
        let mut usual =
            vec![format!("--adapter={adapter}"), format!("--binary={}", binary.display())];
        usual.push(format!("--sandbox={}", format!("{sandbox:?}").to_lowercase()));
        usual.push("--audit-log=../audit.jsonl".into());
        usual.extend(model.iter().map(|model| format!("--model={model}")));
        usual.extend(own_login.then(|| "--own-login".into()));
        if self.by_name() {
            usual.extend(HOSTS.iter().map(|host| format!("--resolve={host}=127.0.0.1")));
            usual.push("--ca-cert=../ca.pem".into());
        } else {
            usual.push(format!("--base-url={BASE_URL}"));
        }
        let given = |flag: &String| {
            flags.split([' ', '=']).any(|word| flag.starts_with(&format!("{word}=")))
        };
        let mut command = self.w.cli(&format!("run {flags}"));
        command.args(usual.into_iter().filter(|flag| !given(flag)));
        command.envs(KEYS);
        command
    }

    pub fn run(&self, flags: &str) -> Ran {
        self.command(flags).feed(PROMPT)
    }

    pub fn config(&self) -> RunnerConfig {
        let login = || OwnLogin { file: Some(self.w.path(&self.login_file())) }.into();
        let names = HOSTS.iter().filter(|_| self.by_name());
        RunnerConfig {
            binary_path: Some(self.subject.binary.clone()),
            credential: Some(if self.subject.own_login {
                login()
            } else {
                ApiKey::new(KEY).into()
            }),
            sandbox: self.subject.sandbox,
            base_url: (!self.by_name()).then(|| BASE_URL.into()),
            resolve: names.map(|&name| (name.into(), [127, 0, 0, 1].into())).collect(),
            ca_certs: self.by_name().then(|| self.w.path("../ca.pem")).into_iter().collect(),
            config_file: Some(self.w.path("../config.json")),
            launcher: Some(binary()),
            timeout: Duration::from_secs(60),
            ..RunnerConfig::default()
        }
    }

    pub fn call(&self) -> Call {
        let call = Call::new(PROMPT).adapter(&Adapter::find(&self.subject.adapter).unwrap());
        self.subject.model.iter().fold(call, Call::model)
    }

    pub fn last_audit(&self) -> Value {
        serde_json::from_str(self.w.read("../audit.jsonl").lines().last().unwrap()).unwrap()
    }

    /// The one request that the vendor got.
    #[track_caller]
    pub fn request(&self) -> vendor::Call {
        let mut calls = self.vendor.calls();
        assert_eq!(calls.len(), 1, "{calls:?}");
        calls.remove(0)
    }

    /// Asserts this failure, in the message and the log, and that neither has any text or key.
    #[track_caller]
    pub fn failed(&self, ran: Ran, code: &str) -> String {
        let said = format!("{}{}", ran.err, self.w.read("../audit.jsonl"));
        let leaks = [PROMPT, KEY, "access-1", "Hello", "Before", crate::support::SECRET];
        assert!(!leaks.iter().any(|text| said.contains(text)), "{said}");
        assert!(
            ran.code == 1
                && ran.out.is_empty()
                && ran.err.starts_with(&format!("safe-cli: {code}: ")),
            "wanted {code}: {ran:?}"
        );
        assert_eq!(self.last_audit()["error"], code);
        ran.err
    }
}

/// Every string in `value`, and every member's name.
pub fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(list) => list.iter().flat_map(strings).collect(),
        Value::Object(all) => {
            all.iter().flat_map(|(name, value)| [vec![&**name], strings(value)].concat()).collect()
        }
        _ => Vec::new(),
    }
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}
