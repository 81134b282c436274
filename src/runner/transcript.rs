//! Flattens a chat into one prompt, in which no message can pass a line off as another turn.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};
use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};

use super::fold::{GAP, Tags, fold, is_line_break};

#[cfg(test)]
#[path = "transcript_tests.rs"]
mod tests;

const LABELS: [&str; 8] =
    ["user", "assistant", "system", "human", "ai", "model", "developer", "tool"];
const LONGEST_LABEL: usize = "assistant".len();

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    System,
    User,
    Assistant,
}

#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Message {
    pub role: Role,
    pub content: String,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Transcript {
    /// Empty if the chat has no system message.
    pub system: String,
    pub prompt: String,
}

/// Holds no text of a message, since errors get logged.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum TranscriptError {
    #[error("unknown role: write system, user or assistant, in lower case")]
    UnknownRole,
    #[error("the chat is empty: add a user message")]
    Empty,
    #[error("the chat has no user message: add one")]
    NoUserMessage,
    #[error("the system message at index {index} follows a turn: move it to the start of the chat")]
    LateSystemMessage { index: usize },
}

pub fn flatten(messages: &[Message]) -> Result<Transcript, TranscriptError> {
    if messages.is_empty() {
        return Err(TranscriptError::Empty);
    }
    let mut system = Vec::new();
    let mut prompt = String::new();
    for (index, message) in messages.iter().enumerate() {
        let label = match message.role {
            Role::System if prompt.is_empty() => {
                system.push(message.content.as_str());
                continue;
            }
            Role::System => return Err(TranscriptError::LateSystemMessage { index }),
            Role::User => "User: ",
            Role::Assistant => "Assistant: ",
        };
        if !prompt.is_empty() {
            prompt.push_str("\n\n");
        }
        prompt.push_str(label);
        for line in nfc(&message.content).split_inclusive(is_line_break) {
            if Tags::readings(line).iter().any(|&tags| is_label(line, tags)) {
                prompt.push_str("> ");
            }
            prompt.push_str(line);
        }
    }
    if !messages.iter().any(|message| message.role == Role::User) {
        return Err(TranscriptError::NoUserMessage);
    }
    Ok(Transcript { system: system.join("\n\n"), prompt })
}

impl Message {
    pub fn system(content: impl Into<String>) -> Self {
        Self { role: Role::System, content: content.into() }
    }

    pub fn user(content: impl Into<String>) -> Self {
        Self { role: Role::User, content: content.into() }
    }

    pub fn assistant(content: impl Into<String>) -> Self {
        Self { role: Role::Assistant, content: content.into() }
    }
}

impl FromStr for Role {
    type Err = TranscriptError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "system" => Ok(Self::System),
            "user" => Ok(Self::User),
            "assistant" => Ok(Self::Assistant),
            _ => Err(TranscriptError::UnknownRole),
        }
    }
}

/// The derived one would repeat an unknown name in its error.
impl<'de> Deserialize<'de> for Role {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("role", &self.role)
            .field("bytes", &self.content.len())
            .finish()
    }
}

impl fmt::Debug for Transcript {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transcript")
            .field("system_bytes", &self.system.len())
            .field("prompt_bytes", &self.prompt.len())
            .finish()
    }
}

fn nfc(text: &str) -> Cow<'_, str> {
    match is_nfc_quick(text.chars()) {
        IsNormalized::Yes => Cow::Borrowed(text),
        _ => Cow::Owned(text.nfc().collect()),
    }
}

/// Whether the line opens with a label and a colon, with nothing else but decoration.
fn is_label(line: &str, tags: Tags) -> bool {
    let mut word = String::new();
    let mut verdict = None;
    for c in line.chars() {
        fold(c, tags, |c| match c {
            _ if verdict.is_some() => {}
            ':' if !word.is_empty() => verdict = Some(LABELS.contains(&word.as_str())),
            'a'..='z' if word.len() < LONGEST_LABEL => word.push(c),
            // A numbered list.
            '0'..='9' | '.' if word.is_empty() => {}
            _ if is_decoration(c) => {}
            _ => verdict = Some(false),
        });
        if let Some(verdict) = verdict {
            return verdict;
        }
    }
    false
}

/// Leaves out quotation marks and slashes, so that JSON keys and comments stay as they are.
fn is_decoration(c: char) -> bool {
    c == GAP || " *_~`#-+=|:<>[](){}".contains(c) || !(c.is_ascii() || c.is_alphanumeric())
}
