//! Keeps a request to the model that was asked for.

use serde_json::Value;

use super::Protocol;
use crate::runner::adapters::format::Models;
use crate::runner::call::is_model_name;
use crate::runner::facts::word;
use crate::runner::{Code, Error};

/// A model with one of these words in its name searches the web with no tool in the request.
const SEARCH_WORDS: [&str; 5] = ["search", "research", "online", "sonar", "compound"];

#[derive(Clone, Default)]
pub struct Wanted {
    /// `None` if the choice is the CLI's, as it is for an alias.
    name: Option<String>,
    models: Models,
}

impl Wanted {
    pub fn new(name: Option<&str>, models: &Models) -> Self {
        let is_alias = |name: &str| {
            spellings(name, models).any(|name| models.aliases.iter().any(|alias| alias == name))
        };
        Self { name: name.filter(|name| !is_alias(name)).map(String::from), models: models.clone() }
    }

    pub fn is_left_to_cli(&self) -> bool {
        self.name.is_none()
    }

    fn is(&self, sent: &str) -> bool {
        let Some(name) = &self.name else { return true };
        spellings(name, &self.models).any(|name| sent.strip_prefix(name).is_some_and(is_snapshot))
    }

    /// Puts the name back if the CLI has replaced it, and returns whether it had.
    pub fn restore(&self, path: &mut String, body: &mut Value) -> bool {
        let Some(name) = self.name.as_ref().filter(|_| !self.is(named_in(path, body))) else {
            return false;
        };
        match in_path(path) {
            Some(range) => path.replace_range(range, name),
            None => body["model"] = name.as_str().into(),
        }
        true
    }

    /// For a call with no broker. The name is from the CLI's output, and can be the vendor's own.
    pub fn check_reported(&self, reported: &str) -> Result<(), Error> {
        // The vendor itself resolves a name that ends in `-latest`.
        let Some(name) = self.name.as_ref().filter(|name| !name.ends_with("-latest")) else {
            return Ok(());
        };
        if spellings(reported, &self.models).any(|reported| self.is(reported)) {
            return Ok(());
        }
        Err(Code::WrongModel.because(format!(
            "the CLI chose the model {} in place of {name}; ask for that one, or use an API key",
            shown(reported)
        )))
    }

    /// For an agent's request outside its main conversation, such as a subagent's or a summary.
    pub fn check_side_request(&self, sent: &str) -> Result<(), Error> {
        let side = &self.models.side;
        let is_free = self.name.is_none() && side.is_empty();
        let is_wanted = self.name.is_some() && self.is(sent);
        if is_free || is_wanted || side.iter().any(|start| sent.starts_with(start)) {
            return Ok(());
        }
        Err(Code::WrongModel.because(format!(
            "a request is for the model {}, which was not asked for; name it with --model, or list it under \"side\" in the \
             \"models\" of an adapter file",
            shown(sent)
        )))
    }
}

/// Gemini's model is in the path, and the others' is in the body.
pub fn named_in<'a>(path: &'a str, body: &'a Value) -> &'a str {
    in_path(path).map_or(word(&body["model"]), |range| &path[range])
}

pub fn refuse_search_model(name: &str) -> Result<(), Error> {
    let mut words = name.split(|letter: char| !letter.is_ascii_alphabetic());
    // An escape in a path, or a list of models, could hide one of the words.
    if (name.is_empty() || is_model_name(name))
        && !words.any(|word| SEARCH_WORDS.iter().any(|known| word.eq_ignore_ascii_case(known)))
    {
        return Ok(());
    }
    Err(Code::RequestBlocked
        .because(format!("the model {} may reach the web; --web-tools allows it", shown(name))))
}

fn in_path(path: &str) -> Option<std::ops::Range<usize>> {
    if Protocol::of(path) != Some(Protocol::Gemini) {
        return None;
    }
    let start = path.rfind('/')? + 1;
    Some(start..start + path[start..].rfind(':')?)
}

/// The name, and what is left of it without a provider or one of the CLI's own suffixes.
fn spellings<'a>(name: &'a str, models: &'a Models) -> impl Iterator<Item = &'a str> {
    let bare = models.suffixes.iter().filter_map(|suffix| name.strip_suffix(suffix.as_str()));
    [name].into_iter().chain(name.split_once('/').map(|(_, model)| model)).chain(bare)
}

/// Whether `suffix` is empty, or only dates a model, as `-20250805`, `-2026-04-23` and `-001` do.
fn is_snapshot(suffix: &str) -> bool {
    let Some(date) = suffix.strip_prefix('-') else { return suffix.is_empty() };
    date.bytes().take_while(u8::is_ascii_digit).count() >= 3
        && date.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-')
}

fn shown(name: &str) -> &str {
    if is_model_name(name) { name } else { "with no valid name" }
}
