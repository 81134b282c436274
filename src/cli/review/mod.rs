//! `safe-cli policy`.

mod learn;
mod words;

use std::io::{IsTerminal, Write, stdout};
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use serde::Serialize;
use serde_json::json;

use super::print::{Patient, out, say};
use super::schema;
use crate::headless::Lines;
use crate::host::{self, Caller};
use crate::planner::Isolation;
use crate::policy::syscalls::{self, Arch, Table};
use crate::policy::{BUILT_IN, Policy};
use crate::review::explain::Explanation;
use crate::review::lint::{self, CHECKS, Severity};
use crate::review::why::Verb;
use crate::review::{self, Options, Survey, diff, disassemble, show, verify};
use crate::settings::Source;

pub const ERROR: u8 = 2;

#[derive(Args)]
#[command(
    after_help = "Exit status: 0; 1 for a denial, a finding, a gain or a false claim; 2 for an error."
)]
pub struct Tool {
    #[command(subcommand)]
    which: Which,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Args)]
struct Subject {
    /// A built-in name, or a file
    policy: PathBuf,
    /// As on a kernel with this Landlock ABI
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    landlock_abi: Option<u8>,
    /// With what this command needs to start
    #[arg(long, value_name = "NAME|PATH")]
    command: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Which {
    /// List the built-in policies
    List,
    /// Print a policy with all that it extends, as one file
    Show { policy: PathBuf },
    /// Print the JSON Schema of a policy file
    Schema,
    /// Say what a policy lets a command do, and why
    Explain {
        #[command(flatten)]
        subject: Subject,
        /// Write one page that needs no other file; to standard output if no file is named
        #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-", conflicts_with = "json")]
        html: Option<PathBuf>,
        #[arg(long, value_enum, default_value_t)]
        isolation: Isolation,
    },
    /// Say whether one thing is allowed, and by which rule
    Why {
        #[command(flatten)]
        subject: Subject,
        verb: Verb,
        #[arg(value_name = "PATH|HOST:PORT|NAME")]
        object: PathBuf,
        /// A system call's arguments
        #[arg(value_parser = number, num_args = 0..=6, allow_negative_numbers = true)]
        args: Vec<u64>,
    },
    /// Find what is unwise or useless in a policy
    Lint {
        #[command(flatten)]
        subject: Subject,
        /// Print SARIF
        #[arg(long, conflicts_with = "json")]
        sarif: bool,
        /// Leave out the findings with this id
        #[arg(long, value_name = "ID", value_parser = CHECKS.iter().map(|check| check.id).collect::<Vec<_>>(), hide_possible_values = true)]
        ignore: Vec<String>,
        /// The least severity that makes the exit status 1
        #[arg(long, value_name = "SEVERITY", default_value = "error")]
        fail_on: Severity,
    },
    /// Say what NEW allows that OLD does not
    Diff {
        old: PathBuf,
        new: PathBuf,
        /// OLD is in another checkout: take what it grants by ${POLICY_DIR} as beside NEW
        #[arg(long)]
        old_is_copy: bool,
    },
    /// Start the sandbox, and check each claim from inside
    Verify {
        policy: PathBuf,
        /// With what this command needs to start. It is not run
        #[arg(long, value_name = "NAME|PATH")]
        command: Option<PathBuf>,
    },
    /// Print the seccomp filter
    Seccomp {
        #[command(flatten)]
        subject: Subject,
        /// In place of this machine's
        #[arg(long)]
        arch: Option<Arch>,
        /// Write the filter as the kernel takes it; to standard output if no file is named
        #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-", conflicts_with = "json")]
        raw: Option<PathBuf>,
    },
    /// Run a command that you trust, with all your files, and print a policy of what it used
    Learn(learn::Learn),
}

type Failure = Box<dyn std::error::Error>;

pub fn run(tool: Tool) -> u8 {
    let json = tool.json;
    tool.run().unwrap_or_else(|problem| {
        if json {
            out(&(Lines::text(&json!({"schema_version": 1, "error": problem.to_string()})) + "\n"));
        }
        say(problem);
        ERROR
    })
}

impl Tool {
    fn run(self) -> Result<u8, Failure> {
        let caller = &mut Caller::current();
        Source::default().open(caller)?;
        let (caller, json) = (&*caller, self.json);
        let load = |name: &Path| review::load(caller, name);
        match self.which {
            Which::Schema => Ok(schema::run(schema::Of::Policy)),
            Which::List => {
                let described = BUILT_IN.iter().map(|&(name, _)| {
                    Ok((name, load(name.as_ref())?.description.unwrap_or_default()))
                });
                let all = described.collect::<Result<Vec<_>, Failure>>()?;
                let policies: Vec<_> = all
                    .iter()
                    .map(|(name, description)| json!({"name": name, "description": description}))
                    .collect();
                print(
                    json,
                    &json!({"policies": policies}),
                    || {
                        all.iter()
                            .map(|(name, description)| format!("{name:<12} {description}\n"))
                            .collect()
                    },
                    true,
                )
            }
            Which::Show { policy } => {
                write(Path::new("-"), show::compose(&load(&policy)?)?.text(!json).as_bytes())
            }
            Which::Explain { subject, html, isolation } => {
                let explanation = Explanation::new(
                    &subject.survey(caller, &load(&subject.policy)?, isolation)?,
                    &subject.policy,
                )?;
                match html {
                    Some(file) => write(&file, explanation.html().as_bytes()),
                    None => print(json, &explanation, || explanation.text(), true),
                }
            }
            Which::Why { subject, verb, object, args } => {
                let policy = load(&subject.policy)?;
                let survey = subject.survey(caller, &policy, Isolation::Full)?;
                let answer = survey.why(verb, &object, &args)?;
                print(json, &answer, || words::answer(&answer), answer.allowed)
            }
            Which::Lint { subject, sarif, ignore, fail_on } => {
                let mut findings = lint::lint(&subject.survey(
                    caller,
                    &load(&subject.policy)?,
                    Isolation::Full,
                )?);
                findings.retain(|finding| !ignore.iter().any(|id| id == finding.id));
                let passes = findings.iter().all(|finding| finding.severity > fail_on);
                let text = || {
                    if sarif {
                        Lines::text(&lint::sarif(&findings, &subject.policy)) + "\n"
                    } else {
                        words::findings(&findings)
                    }
                };
                print(
                    json,
                    &std::collections::BTreeMap::from([("findings", &findings)]),
                    text,
                    passes,
                )
            }
            Which::Diff { old, new, old_is_copy } => {
                let directory =
                    |file: &Path| Some(caller.existing(file)?.path.parent()?.to_owned());
                let moved =
                    directory(&old).zip(directory(&new)).filter(|_| old_is_copy).map(Into::into);
                let diff = diff::compare(caller, [load(&old)?, load(&new)?], moved)?;
                print(json, &diff, || words::diff(&diff), diff.gained.is_empty())
            }
            Which::Verify { policy, command } => {
                let verification = verify::verify(caller, &policy, load(&policy)?, command)?;
                print(json, &verification, || words::verification(&verification), verification.ok)
            }
            Which::Seccomp { subject, arch, raw } => {
                let (policy, arch) = (load(&subject.policy)?, arch.unwrap_or(Arch::NATIVE));
                let filter = syscalls::compile(&Table::new(
                    &policy.syscalls,
                    subject.survey(caller, &policy, Isolation::Full)?.prepared.conditions,
                    arch,
                ));
                let lines = disassemble::lines(&filter, arch);
                match raw {
                    Some(file) if file == Path::new("-") && stdout().is_terminal() => {
                        Err("the filter is binary; name a file, or redirect it".into())
                    }
                    Some(file) => write(&file, &disassemble::raw(&filter)),
                    None => print(
                        json,
                        &json!({"instructions": lines}),
                        || {
                            lines
                                .iter()
                                .enumerate()
                                .map(|(index, line)| format!("{index:>4}  {}\n", line.text))
                                .collect()
                        },
                        true,
                    ),
                }
            }
            Which::Learn(args) => learn::run(caller, &args),
        }
    }
}

impl Subject {
    fn survey<'a>(
        &self,
        caller: &'a Caller,
        policy: &'a Policy,
        isolation: Isolation,
    ) -> Result<Survey<'a>, Failure> {
        Ok(Survey::new(
            caller,
            policy,
            &Options { landlock_abi: self.landlock_abi, command: self.command.clone(), isolation },
        )?)
    }
}

fn print(
    json: bool,
    value: &impl Serialize,
    text: impl FnOnce() -> String,
    is_good: bool,
) -> Result<u8, Failure> {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        schema_version: u32,
        #[serde(flatten)]
        value: &'a T,
    }
    let text =
        if json { Lines::text(&Versioned { schema_version: 1, value }) + "\n" } else { text() };
    write(Path::new("-"), text.as_bytes()).map(|_| (!is_good).into())
}

/// `-` is standard output.
fn write(file: &Path, bytes: &[u8]) -> Result<u8, Failure> {
    match if file == Path::new("-") {
        Patient(stdout()).write_all(bytes)
    } else {
        std::fs::write(file, bytes)
    } {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(format!("writing {} failed: {}", file.display(), host::describe(&error)).into())
        }
        _ => Ok(0),
    }
}

fn number(text: &str) -> Result<u64, &'static str> {
    let parsed = match (text.strip_prefix("0x"), text.strip_prefix("0o")) {
        (Some(hex), _) => u64::from_str_radix(hex, 16),
        (_, Some(octal)) => u64::from_str_radix(octal, 8),
        _ if text.len() > 1 && text.starts_with('0') => {
            return Err("write an octal number as 0o755");
        }
        _ => text.parse().or_else(|_| text.parse::<i64>().map(|negative| negative as u64)),
    };
    parsed.or(Err("an argument is a number, such as 16, 0x10 or 0o20"))
}
