//! Version 1 of the policy file. The comments here are the descriptions in its JSON Schema.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU64};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use super::entry::{Entry, Table};
use crate::jsonc::Format;
pub use crate::jsonc::Located;

pub const VERSION: u64 = 1;

impl Format for Document {
    const NAME: &str = "policy";
    const VERSION: u64 = VERSION;
    const LEAST: &str = r#"{"version": 1, "extends": ["default"]}"#;
}

/// What a command run by safe-cli may do. Whatever is absent or empty is denied.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a policy, as an object")]
#[schemars(title = "safe-cli policy")]
pub struct Document {
    /// For editors. safe-cli does not read it.
    #[serde(rename = "$schema")]
    pub schema: Option<String>,
    /// The version of this format.
    #[schemars(extend("const" = VERSION))]
    pub version: u64,
    /// Policies that this one adds to: built-in names, or paths from this file's directory.
    #[serde(default)]
    pub extends: Vec<Entry<Name>>,
    pub description: Option<String>,
    /// The only command that this policy may be used with.
    pub command: Option<Located<Command>>,
    #[serde(default)]
    pub filesystem: Filesystem,
    #[serde(default)]
    pub network: Network,
    #[serde(default)]
    pub syscalls: Syscalls,
    #[serde(default)]
    pub env: Env,
    #[serde(default)]
    pub git: Git,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub requires: Requires,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with a \"path\"")]
pub struct Command {
    pub path: String,
    /// The digest that `safe-cli pin` prints.
    pub sha256: Option<String>,
    pub why: Option<String>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
pub struct Filesystem {
    /// Visible and read-only, also beneath a writable directory.
    pub read: Vec<Entry<Path>>,
    /// Visible and writable.
    pub write: Vec<Entry<Path>>,
    /// Unix sockets of the host that may be connected to.
    pub connect: Vec<Entry<Path>>,
    /// Paths, or patterns as in .gitignore, that cannot be opened, whatever grants them.
    pub deny: Vec<Entry<Path>>,
    /// Empty, writable directories that vanish with the sandbox. "~" gives a home at a path of its own.
    pub private: Vec<Entry<Path>>,
    /// A directory that serves as home and lasts between runs. It is made if it is absent.
    pub home: Option<Entry<Path>>,
    /// Programs to look up on PATH. Each that is found is granted with what it needs to start.
    pub programs: Vec<Entry<Name>>,
    /// What may be executed. A limit in any layer wins over "granted".
    pub execute: Option<Execute>,
}

#[derive(Debug, JsonSchema)]
#[schemars(untagged)]
pub enum Execute {
    Scope(Scope),
    /// The command, and these programs or directories.
    Only(Vec<Entry<Path>>),
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// Whatever is visible.
    Granted,
    /// The command alone.
    Command,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
pub struct Network {
    /// A loopback of the sandbox's own, which does not reach the host's.
    pub loopback: bool,
    /// Hosts that may be reached through the proxy: NAME, *.NAME or an address, on port 443 unless
    /// ":PORT" follows.
    pub allow: Vec<Entry<Host>>,
    /// The address to use for a name, which may then be a private one.
    #[schemars(with = "BTreeMap<String, Entry<Value>>")]
    pub resolve: Table<Entry<Value>>,
    /// Ports of the host's 127.0.0.1 that appear at the same address inside.
    pub forward: Vec<Located<PortEntry>>,
    /// PEM files of CA certificates to trust besides the system's.
    pub ca: Vec<Entry<Path>>,
    /// The routes whose keys the broker adds: "anthropic", "openai", "gemini", or one of "routes".
    pub broker: Vec<Entry<Brokered>>,
    /// Routes that "broker" can name.
    #[schemars(with = "BTreeMap<String, Route>")]
    pub routes: Table<Located<Route>>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a route, as an object")]
pub struct Route {
    /// Where requests go: https://HOST[:PORT][/PREFIX], or http:// on the loopback.
    pub origin: String,
    /// The variable that has the key outside, and a placeholder inside.
    pub key_env: String,
    /// The header that carries the key.
    pub header: String,
    /// A word before the key in that header, such as "Bearer".
    #[serde(default)]
    pub scheme: String,
    /// The variable that tells clients inside where the broker is.
    pub base_url_env: String,
    /// What those clients expect at the end of their base URL, such as "/v1".
    #[serde(default)]
    pub base_path: String,
    /// "METHOD /PATH". "*" stands for part of a segment, and a final "/**" for any segments.
    pub requests: Vec<String>,
    pub why: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Brokered {
    pub name: String,
    /// In place of the route's own.
    pub origin: Option<String>,
    pub why: Option<String>,
}

impl From<String> for Brokered {
    fn from(name: String) -> Self {
        Self { name, origin: None, why: None }
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Port {
    pub port: NonZeroU16,
    pub why: Option<String>,
}

#[derive(Debug, JsonSchema)]
#[schemars(untagged)]
pub enum PortEntry {
    Number(NonZeroU16),
    Object(Port),
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
pub struct Syscalls {
    /// System calls, and groups of them such as "@process".
    pub allow: Vec<Entry<Name>>,
    /// Refused, whatever allows them.
    pub deny: Vec<Entry<Name>>,
    /// OCI seccomp profiles, as Docker and Podman have. Each allows what it lists and denies the rest.
    pub oci: Vec<Entry<Path>>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
pub struct Env {
    /// Variables to copy from the caller. A final "*" matches any ending.
    pub pass: Vec<Entry<Name>>,
    /// Variables to set.
    #[schemars(with = "BTreeMap<String, Entry<Value>>")]
    pub set: Table<Entry<Value>>,
}

#[derive(Debug, Default, Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
pub struct Git {
    /// Carry over git's settings that decide what is committed, checked out or merged. Never credentials.
    pub settings: bool,
    /// When a granted directory is a linked worktree, grant the repository that lists it.
    pub worktrees: bool,
    /// In the copy that `--repo` makes, hide untracked secrets and the credentials in git's own files.
    pub hide_secrets: bool,
}

/// For each limit, the last layer that sets it wins.
#[derive(Debug, Default, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
pub struct Limits {
    /// Seconds until every process is killed.
    pub timeout_s: Option<Seconds>,
    pub max_stdout_bytes: Option<u64>,
    pub max_stderr_bytes: Option<u64>,
    /// Seconds of CPU time for each process.
    pub cpu_time_s: Option<NonZeroU64>,
    /// The largest file that can be written.
    pub max_file_bytes: Option<u64>,
    /// For each process.
    pub max_open_files: Option<NonZeroU64>,
    /// Processes and threads alive at once.
    pub max_processes: Option<NonZeroU64>,
    /// Memory of all processes together, with the private directories. It needs a delegated cgroup.
    pub max_memory_bytes: Option<NonZeroU64>,
    /// Cores that all processes together can keep busy. It needs a delegated cgroup.
    pub max_cpus: Option<Cpus>,
    /// The size of each private directory.
    pub max_private_bytes: Option<NonZeroU64>,
    /// HTTP requests, tunnels and forwarded connections in the whole run.
    pub max_requests: Option<u64>,
    /// Connections to the proxy, the broker and forwarded ports that are open at once.
    pub max_connections: Option<NonZeroU64>,
    /// The body of each brokered or plain HTTP request.
    pub max_body_bytes: Option<u64>,
    /// Bytes sent and received in the whole run.
    pub max_network_bytes: Option<u64>,
}

impl Limits {
    pub const PRIVATE_BYTES: u64 = 1 << 30;
    pub const REQUESTS: u64 = 100_000;
    pub const CONNECTIONS: u64 = 1024;
    pub const BODY_BYTES: u64 = 256 << 20;
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
#[schemars(inline, extend("exclusiveMinimum" = 0))]
pub struct Seconds(pub f64);

impl TryFrom<f64> for Seconds {
    type Error = &'static str;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        let valid = (1e-6..=1e9).contains(&seconds);
        valid.then_some(Self(seconds)).ok_or("a timeout is a number of seconds above 0, up to 1e9")
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
#[schemars(inline, extend("minimum" = 0.01))]
pub struct Cpus(pub f64);

impl TryFrom<f64> for Cpus {
    type Error = &'static str;

    fn try_from(cpus: f64) -> Result<Self, Self::Error> {
        (0.01..=1e4)
            .contains(&cpus)
            .then_some(Self(cpus))
            .ok_or("a number of cores is from 0.01 to 10,000")
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
pub struct Requires {
    /// Refuse to run on a kernel whose Landlock is older than this.
    pub landlock_abi: Option<Located<u8>>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Path {
    /// Absolute, or starting with "~" or a variable such as "${CWD}".
    pub path: String,
    pub why: Option<String>,
    /// Go on if nothing is there.
    #[serde(default)]
    pub optional: bool,
}

impl From<String> for Path {
    fn from(path: String) -> Self {
        Self { path, why: None, optional: false }
    }
}

macro_rules! with_reason {
    ($($type:ident.$field:ident),*) => {$(
        #[derive(Debug, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $type {
            pub $field: String,
            pub why: Option<String>,
        }

        impl From<String> for $type {
            fn from($field: String) -> Self {
                Self { $field, why: None }
            }
        }
    )*};
}

with_reason!(Name.name, Host.host, Value.value);
