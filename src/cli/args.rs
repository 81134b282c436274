//! The command line, and the policy layer that its flags make.

use std::ffi::{OsStr, OsString};
use std::num::{NonZeroU16, NonZeroU64};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::{Args, Parser, Subcommand};

use super::{pin, review, run, schema, smoke, workspace};
use crate::binary::Digest;
use crate::headless::{self, Format};
use crate::host::Caller;
use crate::planner::Isolation;
use crate::policy::format::{Cpus, Limits, Seconds};
use crate::policy::network::Network;
use crate::policy::{self, Composer, Origin, Place, Policy, Variable};
use crate::settings::Source;

/// Run commands in a small, fast, unprivileged Linux sandbox
#[derive(Parser)]
#[command(name = "safe-cli", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a command under a policy
    #[command(after_help = EXEC_HELP)]
    Exec(Box<Exec>),
    /// Ask a model through an agent CLI, with no tools and one turn
    #[command(after_help = run::HELP)]
    Run(Box<run::Run>),
    /// List, read, apply, undo and remove what runs have done in copies of repositories
    Workspace(workspace::Tool),
    /// Vet a command and print the digest that pins it; an agent CLI's is stored for `run`
    Pin(pin::PinArgs),
    /// Try each layer of the sandbox on this host
    Doctor {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Check safe-cli against a real vendor
    #[command(subcommand)]
    Smoke(smoke::Smoke),
    /// Print the JSON Schema of what safe-cli reads or prints
    Schema {
        #[arg(value_enum)]
        of: schema::Of,
    },
    /// Read, compare and prove policies
    Policy(review::Tool),
}

const EXEC_HELP: &str = "\
BYTES is a whole number, with K, M or G for powers of 1024.

Exit status: the command's own; 128+N for signal N; 123 output cap; 137 out of memory; 124 deadline;
125 refused or set-up failed; 126 not executable; 127 not found.

Example: safe-cli exec --policy rust --write . -- cargo build";

#[derive(Args)]
pub struct Exec {
    /// A policy file, or a built-in name such as default, strict, git, python, node or rust; several add up
    #[arg(long, value_name = "NAME|FILE")]
    policy: Vec<PathBuf>,
    /// Make a path visible, read-only
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Make a path visible and writable
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Keep a path from being opened, whatever grants it; a quoted pattern works as in .gitignore
    #[arg(long, value_name = "PATH|PATTERN")]
    deny: Vec<PathBuf>,
    /// Grant a program on your PATH, with what it needs to start
    #[arg(long, value_name = "NAME")]
    program: Vec<String>,
    /// Use this directory as home, and keep it between runs
    #[arg(long, value_name = "DIR")]
    home: Option<PathBuf>,
    /// Pass a variable of yours, or set one
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Allow a system call or an @group
    #[arg(long, value_name = "NAME")]
    allow_syscall: Vec<String>,
    /// Refuse the command unless it has this digest, as `safe-cli pin` prints it
    #[arg(long, value_name = "HEX")]
    sha256: Option<Digest>,
    /// Start in this directory; that does not grant it
    #[arg(long, value_name = "DIR")]
    pub cwd: Option<PathBuf>,
    /// Let the command inherit this descriptor
    #[arg(long, value_name = "N")]
    pub keep_fd: Vec<RawFd>,
    #[arg(long, value_enum, default_value_t)]
    pub isolation: Isolation,
    /// Afterwards, list the paths and system calls that the command lacked
    #[arg(long)]
    pub explain_denials: bool,
    /// Write the outcome and what was enforced, as JSON
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// As JSON, the output is in base 64, and the report follows it
    #[arg(long, value_enum, value_name = "FORMAT", default_value_t)]
    pub output_format: Format,
    #[command(flatten)]
    pub source: Source,

    /// Show the command a copy of this repository, and keep its changes in a workspace
    #[arg(short, long, value_name = "DIR", group = "copy", help_heading = "Workspace")]
    pub repo: Option<PathBuf>,
    /// Run again in this kept workspace, in place of --repo
    #[arg(long, value_name = "ID", group = "copy", help_heading = "Workspace")]
    pub workspace: Option<String>,
    /// Write the changes there, as a git patch
    #[arg(long, value_name = "FILE", requires = "copy", help_heading = "Workspace")]
    pub patch: Option<PathBuf>,
    /// If the command exits 0, bring its changes to the repository, whole or not at all
    #[arg(long, requires = "copy", help_heading = "Workspace")]
    #[arg(default_value_if("apply_autorun", "true", "true"))]
    pub apply: bool,
    /// As --apply, and also bring files that tools run on their own, such as .envrc
    #[arg(long, requires = "copy", help_heading = "Workspace")]
    pub apply_autorun: bool,

    /// Let the command reach this host, or *.SUFFIX, through the proxy; port 443 unless given
    #[arg(long, value_name = "HOST[:PORT]", help_heading = "Network")]
    allow_host: Vec<String>,
    /// Use this address for a name, even a private one; that does not allow the name
    #[arg(long, value_name = "HOST=ADDRESS", help_heading = "Network")]
    resolve: Vec<String>,
    /// Make this port of the host's 127.0.0.1 appear inside
    #[arg(long, value_name = "PORT", help_heading = "Network")]
    forward_port: Vec<NonZeroU16>,
    /// Add your key to requests for anthropic, openai, gemini or a policy's route; the command gets a placeholder
    #[arg(long, value_name = "ROUTE[=ORIGIN]", help_heading = "Network")]
    broker: Vec<String>,
    /// Also trust the CA certificates in this PEM file
    #[arg(long, value_name = "FILE", help_heading = "Network")]
    ca_cert: Vec<PathBuf>,
    /// Requests, tunnels and forwarded connections in all [default: 100000]
    #[arg(long, value_name = "N", help_heading = "Network")]
    max_requests: Option<u64>,
    /// Connections open at once [default: 1024]
    #[arg(long, value_name = "N", help_heading = "Network")]
    max_connections: Option<NonZeroU64>,
    /// The body of a brokered or plain HTTP request [default: 256M]
    #[arg(long, value_name = "BYTES", value_parser = bytes, help_heading = "Network")]
    max_body: Option<u64>,
    /// Bytes sent and received in all
    #[arg(long, value_name = "BYTES", value_parser = bytes, help_heading = "Network")]
    max_network_bytes: Option<u64>,

    /// Kill every process after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "Limits")]
    timeout: Option<Seconds>,
    /// Pass on this much of stdout, and kill every process if there is more
    #[arg(long, value_name = "BYTES", value_parser = bytes, help_heading = "Limits")]
    max_stdout: Option<u64>,
    /// The same for stderr
    #[arg(long, value_name = "BYTES", value_parser = bytes, help_heading = "Limits")]
    max_stderr: Option<u64>,
    /// CPU time of each process
    #[arg(long, value_name = "SECONDS", help_heading = "Limits")]
    cpu_time: Option<NonZeroU64>,
    /// The largest file that can be written
    #[arg(long, value_name = "BYTES", value_parser = bytes, help_heading = "Limits")]
    max_file_size: Option<u64>,
    /// Open files of each process
    #[arg(long, value_name = "N", help_heading = "Limits")]
    max_open_files: Option<NonZeroU64>,
    /// Processes and threads alive at once
    #[arg(long, value_name = "N", help_heading = "Limits")]
    max_processes: Option<NonZeroU64>,
    /// Memory of all processes together; this and the next need a delegated cgroup
    #[arg(long, value_name = "BYTES", value_parser = some_bytes, help_heading = "Limits")]
    max_memory: Option<NonZeroU64>,
    /// Cores that all processes together can keep busy, such as 0.5
    #[arg(long, value_name = "N", value_parser = cpus, help_heading = "Limits")]
    max_cpus: Option<Cpus>,
    /// A cgroup that is delegated to you and has no process [default: safe-cli's own]
    #[arg(long, value_name = "DIR", help_heading = "Limits")]
    pub cgroup: Option<PathBuf>,
    /// Size of each of the private /tmp, /var/tmp, /dev/shm and home [default: 1G]
    #[arg(long, value_name = "BYTES", value_parser = some_bytes, help_heading = "Limits")]
    max_private: Option<NonZeroU64>,

    /// The command and its arguments; a policy's own command if left out
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

impl Exec {
    /// From the words after `exec`. It knows no `--help`.
    pub fn parse_alone(
        words: impl IntoIterator<Item = impl Into<OsString> + Clone>,
    ) -> Result<Self, clap::Error> {
        let command = clap::Command::new("exec").no_binary_name(true).disable_help_flag(true);
        let mut command = std::mem::ManuallyDrop::new(Self::augment_args(command));
        clap::FromArgMatches::from_arg_matches_mut(&mut command.try_get_matches_from_mut(words)?)
    }

    /// The named policies, or `default`, and then the flags as one more layer.
    pub fn policy(&self, caller: &Caller) -> Result<Policy, policy::Error> {
        let mut composer = Composer::new(caller);
        for name in self
            .policy
            .iter()
            .map(PathBuf::as_path)
            .chain(self.policy.is_empty().then_some(Path::new("default")))
        {
            composer.add(name, &Origin::Flag("--policy"))?;
        }
        let mut policy = composer.finish();

        let lists = [
            ("--read", &self.read, &mut policy.read),
            ("--write", &self.write, &mut policy.write),
            ("--ca-cert", &self.ca_cert, &mut policy.network.certificates),
        ];
        let place = |path: &PathBuf| Place {
            path: path.clone(),
            optional: false,
            relative: path.is_relative(),
        };
        for (flag, paths, rules) in lists {
            rules.extend(paths.iter().map(|path| Origin::Flag(flag).rule(place(path))));
        }
        for text in &self.deny {
            policy.add_deny(caller, Origin::Flag("--deny").rule(text.clone()))?;
        }
        policy
            .programs
            .extend(self.program.iter().map(|name| Origin::Flag("--program").rule(name.clone())));
        if let Some(home) = &self.home {
            policy.home = Some(Origin::Flag("--home").rule(place(home)));
        }
        for text in &self.env {
            let mut parts = text
                .as_bytes()
                .splitn(2, |&byte| byte == b'=')
                .map(|part| OsStr::from_bytes(part).into());
            let name = parts.next().unwrap_or_default();
            let variable = match parts.next() {
                Some(value) => Variable::Set(name, value),
                None => Variable::Pass(name),
            };
            policy.add_variable(Origin::Flag("--env").rule(variable))?;
        }
        for name in &self.allow_syscall {
            policy.syscalls.allow(Origin::Flag("--allow-syscall").rule(name.clone()))?;
        }
        self.add_network(&mut policy.network)?;
        policy.digests.extend(self.sha256.map(|digest| Origin::Flag("--sha256").rule(digest)));
        policy.set_limits(Limits {
            timeout_s: self.timeout,
            max_stdout_bytes: self.max_stdout,
            max_stderr_bytes: self.max_stderr,
            cpu_time_s: self.cpu_time,
            max_file_bytes: self.max_file_size,
            max_open_files: self.max_open_files,
            max_processes: self.max_processes,
            max_memory_bytes: self.max_memory,
            max_cpus: self.max_cpus,
            max_private_bytes: self.max_private,
            max_requests: self.max_requests,
            max_connections: self.max_connections,
            max_body_bytes: self.max_body,
            max_network_bytes: self.max_network_bytes,
        });
        if self.output_format == Format::Json {
            for cap in [&mut policy.limits.max_stdout_bytes, &mut policy.limits.max_stderr_bytes] {
                cap.get_or_insert(headless::exec::HELD_BYTES);
            }
        }
        policy.files.extend(self.source.config.clone());
        Ok(policy)
    }

    /// Whether it has an option that a program cannot use over its socket.
    pub fn is_for_a_shell(&self) -> bool {
        self.report.is_some() || self.output_format != Format::Text || !self.keep_fd.is_empty()
    }

    fn add_network(&self, network: &mut Network) -> Result<(), policy::Error> {
        for host in &self.allow_host {
            network.allow_host(Origin::Flag("--allow-host").rule(host.clone()))?;
        }
        for (name, address) in
            self.resolve.iter().map(|pair| pair.split_once('=').unwrap_or((pair, "")))
        {
            network.pin_address(name, Origin::Flag("--resolve").rule(address.into()))?;
        }
        for text in &self.broker {
            let (name, origin) = text
                .split_once('=')
                .map_or((&**text, None), |(name, origin)| (name, Some(origin.into())));
            network.use_route(name.into(), Origin::Flag("--broker").rule(origin))?;
        }
        network.forward.extend(
            self.forward_port.iter().map(|&port| Origin::Flag("--forward-port").rule(port)),
        );
        Ok(())
    }
}

pub fn seconds(text: &str) -> Result<Seconds, &'static str> {
    text.parse().unwrap_or(f64::NAN).try_into()
}

fn cpus(text: &str) -> Result<Cpus, &'static str> {
    text.parse().unwrap_or(f64::NAN).try_into()
}

pub fn bytes(text: &str) -> Result<u64, &'static str> {
    let (number, unit) =
        text.split_at(text.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit {
        "" => Some(0),
        "K" | "k" | "KiB" => Some(10),
        "M" | "MiB" => Some(20),
        "G" | "GiB" => Some(30),
        _ => None,
    };
    let size = number
        .parse::<u64>()
        .ok()
        .zip(shift)
        .and_then(|(number, shift)| number.checked_mul(1 << shift));
    size.ok_or("a size is a whole number of bytes, or of K, M or G (powers of 1024)")
}

fn some_bytes(text: &str) -> Result<NonZeroU64, &'static str> {
    NonZeroU64::new(bytes(text)?).ok_or("the size must be above 0")
}
