//! Hosts, variables and system calls that a sandbox should not have.

use super::{
    BROAD_HOST, CONSTANT, FORWARD, Linter, PRIVATE_HOST, SECRET_VARIABLE, SOCKET, SYSCALL, WILDCARD,
};
use crate::planner;
use crate::policy::Variable;
use crate::review::Source;
use crate::review::survey::name_of;
use egress::address::Host;

/// Anyone can get a name under these, and receive what is sent there.
const OPEN_TO_ALL: &str = "amazonaws.com appspot.com azurewebsites.net cloudfront.net cloudfunctions.net fly.dev github.io \
    githubusercontent.com gitlab.io googleapis.com googleusercontent.com herokuapp.com netlify.app ngrok.io ngrok-free.app \
    nip.io onrender.com pages.dev run.app sslip.io trycloudflare.com vercel.app web.app windows.net workers.dev";
const SECRET_WORDS: [&str; 12] = [
    "PAT",
    "APIKEY",
    "AUTH",
    "COOKIE",
    "CREDENTIAL",
    "CREDENTIALS",
    "KEY",
    "PASS",
    "PASSWD",
    "PASSWORD",
    "SECRET",
    "TOKEN",
];
const SECRET_NAMES: &str = "ANTHROPIC_API_KEY AWS_SECRET_ACCESS_KEY AZURE_CLIENT_SECRET CARGO_REGISTRY_TOKEN CI_JOB_TOKEN DATABASE_URL \
    GEMINI_API_KEY GH_TOKEN GITHUB_TOKEN GITLAB_TOKEN GOOGLE_API_KEY HF_TOKEN MYSQL_PWD NPM_TOKEN OPENAI_API_KEY PGPASSWORD VAULT_TOKEN";
const DANGERS: [(&str, &str); 6] = [
    (
        "ptrace process_vm_readv process_vm_writev pidfd_getfd",
        "lets any process of the sandbox take over another",
    ),
    ("add_key keyctl request_key", "reaches the user's kernel keyring, which no namespace hides"),
    (
        "bpf perf_event_open userfaultfd modify_ldt fanotify_init",
        "opens a part of the kernel that exploits often use",
    ),
    (
        "mount umount2 pivot_root chroot fsopen fsmount move_mount open_tree mount_setattr setns open_by_handle_at",
        "leaves only the lack of a capability to protect the mounts",
    ),
    (
        "init_module finit_module delete_module kexec_load kexec_file_load reboot iopl ioperm swapon",
        "is for the host's administrator alone",
    ),
    ("chmod:setid socket:unix", "outlives the sandbox, or opens host sockets on most kernels"),
];

impl Linter<'_> {
    pub(super) fn grants(&mut self) {
        let policy = self.survey.policy;
        for rule in &policy.network.allow {
            match &rule.value.target.host {
                Host::Name(name) if rule.value.wildcard && is_open_to_all(name) => {
                    self.add(&BROAD_HOST, format!("anyone can have a name under {name}"), rule)
                }
                Host::Name(name) if rule.value.wildcard => {
                    self.add(&WILDCARD, format!("every name under {name} is allowed"), rule)
                }
                Host::Address(address) if !egress::is_public(*address) => {
                    self.add(&PRIVATE_HOST, format!("{address} is not a public address"), rule)
                }
                _ => {}
            }
        }
        for (name, rule) in
            policy.network.resolve.iter().filter(|(_, rule)| !egress::is_public(rule.value))
        {
            self.add(
                &PRIVATE_HOST,
                format!("{name} leads to {}, which is not a public address", rule.value),
                rule,
            );
        }

        for rule in &policy.network.forward {
            match rule.value.get() {
                port @ (22 | 2375 | 2376 | 6443 | 10250) => self.add(
                    &SOCKET,
                    format!("port {port} is usually a way to run commands on the host"),
                    rule,
                ),
                port => self.add(&FORWARD, format!("the host's port {port} can be reached"), rule),
            }
        }

        let routes = self.survey.routes().unwrap_or_default();
        let is_placeholder = |name: &str| routes.iter().any(|route| route.value.1.key_env == name);
        for rule in &policy.env {
            let name = name_of(&rule.value).to_string_lossy();
            let prefix = name.strip_suffix('*').filter(|_| matches!(rule.value, Variable::Pass(_)));
            let known = SECRET_NAMES.split_whitespace().find(|known| {
                prefix.map_or(name == *known, |prefix| known.starts_with(prefix))
                    && !is_placeholder(known)
            });
            let sounds_secret =
                name.to_uppercase().split(['_', '*']).any(|word| SECRET_WORDS.contains(&word))
                    && !is_placeholder(&name);
            if let Some(secret) = known.or(sounds_secret.then_some(&name)) {
                match &rule.value {
                    Variable::Pass(_) => {
                        self.add(&SECRET_VARIABLE, format!("the command gets your {secret}"), rule)
                    }
                    Variable::Set(_, value)
                        if value.is_empty()
                            || value.to_string_lossy().starts_with(&planner::placeholder("")) => {}
                    Variable::Set(..) => {
                        self.add(&CONSTANT, format!("{secret} sounds like a secret"), rule)
                    }
                }
            }
        }

        let selection = &policy.syscalls;
        for (names, danger) in DANGERS {
            let allowed: Vec<_> = names.split(' ').filter(|name| selection.allows(name)).collect();
            let Some(first) = allowed.first() else { continue };
            let source = selection
                .grant_of(first)
                .map(Source::from)
                .or(selection.profiles.first().map(|(rule, _)| rule.into()));
            self.add(
                &SYSCALL,
                format!("allowing {} {danger}", allowed.join(", ")),
                source.unwrap_or_default(),
            );
        }
    }
}

fn is_open_to_all(name: &str) -> bool {
    let is_registry =
        |label| ["ac", "co", "com", "edu", "gov", "ne", "net", "or", "org"].contains(&label);
    match name.split('.').collect::<Vec<_>>()[..] {
        [_] => true,
        [second, country] if country.len() == 2 && is_registry(second) => true,
        _ => OPEN_TO_ALL
            .split_whitespace()
            .any(|open| name == open || name.ends_with(&format!(".{open}"))),
    }
}
