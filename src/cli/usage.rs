//! A command line that cannot be parsed, reported in the format that it asks for.

use std::ffi::OsString;

use clap::ValueEnum;
use clap::error::{ContextKind, ErrorKind};

use super::{capture, review, run, workspace};
use crate::headless::Format;
use crate::report::REFUSED;
use crate::text::inert;

pub fn report(error: &clap::Error, command: &str) -> u8 {
    let format = [Format::Json, Format::StreamJson]
        .into_iter()
        .find(|format| all_asked("--output-format").contains(format))
        .unwrap_or_default();
    let command = std::env::args_os()
        .find_map(|word| ["run", "exec", "policy"].into_iter().find(|name| word == *name))
        .filter(|_| command.starts_with('-'))
        .unwrap_or(command);
    if !error.use_stderr() {
        return match format {
            Format::Text if error.print().is_err() => REFUSED,
            Format::Text => 0,
            _ => super::print::aside(&error.render().to_string()),
        };
    }
    let stray = error.get(ContextKind::InvalidArg).map(ToString::to_string);
    let is_flag = |word: &String| word.starts_with('-') && !word.contains(char::is_whitespace);
    let may_be_prompt =
        error.kind() == ErrorKind::UnknownArgument && !stray.is_some_and(|word| is_flag(&word));
    match (command, format) {
        ("run", _) if may_be_prompt => run::misused(
            format,
            asked("--output-profile").unwrap_or_default(),
            "an argument belongs to no flag; give the prompt with -p, in quotes",
        ),
        ("run", Format::Json | Format::StreamJson) => {
            run::misused(format, asked("--output-profile").unwrap_or_default(), &one_line(error))
        }
        ("exec", Format::Json | Format::StreamJson) => capture::misused(format, one_line(error)),
        ("workspace", _) if has_flag("--json") => workspace::misused(one_line(error)),
        // The usual status of a usage error, 2, could be that of `exec`'s command.
        _ => {
            let _ = error.print();
            match command {
                "run" => run::FAILED,
                "policy" => review::ERROR,
                "workspace" => workspace::FAILED,
                _ => REFUSED,
            }
        }
    }
}

/// Refuses words between the flags and `--`. The shell makes them of an unquoted pattern, and the
/// first would be run. `command` is what the parser took for the command.
pub fn check_separator(command: &[OsString]) -> Result<(), clap::Error> {
    let is_separator = |word: &OsString| word == "--";
    let before = || std::env::args_os().nth_back(command.len());
    if !command.iter().any(is_separator) || before().as_ref().is_some_and(is_separator) {
        return Ok(());
    }
    let problem = format!(
        "{} belongs to no flag; the command comes after --, and a pattern needs quotes, as in --deny '*.pem'\n",
        inert(&command[0].to_string_lossy())
    );
    Err(clap::Error::raw(ErrorKind::UnknownArgument, problem))
}

fn has_flag(flag: &str) -> bool {
    std::env::args_os().take_while(|word| word != "--").any(|word| word == flag)
}

/// The first value that the flag was given.
pub fn asked<T: ValueEnum>(flag: &str) -> Option<T> {
    all_asked(flag).into_iter().next()
}

fn all_asked<T: ValueEnum>(flag: &str) -> Vec<T> {
    let words: Vec<_> = std::env::args_os().take_while(|word| word != "--").collect();
    let word = |index: usize| words.get(index)?.to_str();
    (0..words.len())
        .filter_map(|index| match word(index)?.strip_prefix(flag)? {
            "" => T::from_str(word(index + 1)?, false).ok(),
            rest => T::from_str(rest.strip_prefix('=')?, false).ok(),
        })
        .collect()
}

pub fn one_line(error: &clap::Error) -> String {
    let text = error.render().to_string();
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let lines: Vec<_> = lines
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"))
        .collect();
    format!("{}; see --help", lines.join(" ").trim_start_matches("error: "))
}
