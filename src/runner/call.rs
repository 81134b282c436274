//! What one call asks.

use std::fmt;

use super::adapters::{Adapter, CLAUDE_CODE};
use super::transcript::{self, Message, Transcript};
use super::{Agent, Code, Error};

/// Of the prompt, and of the system prompt. No model takes a quarter of it.
pub const MAX_PROMPT_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub enum Prompt {
    /// Reaches the model as it is.
    Text(String),
    /// Is flattened into one text.
    Messages(Vec<Message>),
}

#[derive(Clone)]
pub struct Call {
    prompt: Prompt,
    system_prompt: String,
    pub(super) adapter: Adapter,
    pub(super) model: Option<String>,
    pub(super) agent: Option<Agent>,
}

impl Call {
    /// For Claude Code, with its default model and no system prompt.
    pub fn new(prompt: impl Into<Prompt>) -> Self {
        let (prompt, adapter) = (prompt.into(), CLAUDE_CODE.clone());
        Self { prompt, system_prompt: String::new(), adapter, model: None, agent: None }
    }

    pub fn adapter(self, adapter: &Adapter) -> Self {
        Self { adapter: adapter.clone(), ..self }
    }

    pub fn model(self, model: impl Into<String>) -> Self {
        Self { model: Some(model.into()), ..self }
    }

    pub fn system_prompt(self, text: impl Into<String>) -> Self {
        Self { system_prompt: text.into(), ..self }
    }

    /// Turns the CLI's tools on. Most tasks need a longer `RunnerConfig::timeout`.
    pub fn agent(self, agent: Agent) -> Self {
        Self { agent: Some(agent), ..self }
    }

    /// The two texts for the model.
    pub(super) fn into_texts(self) -> Result<Transcript, Error> {
        let size = match &self.prompt {
            Prompt::Text(text) => text.len(),
            Prompt::Messages(all) => all.iter().map(|message| message.content.len() + 1).sum(),
        };
        if size.max(self.system_prompt.len()) > MAX_PROMPT_BYTES {
            let most = MAX_PROMPT_BYTES >> 20;
            return Err(
                Code::InvalidInput.because(format!("the prompt is over {most} MiB; shorten it"))
            );
        } else if self.model.as_deref().is_some_and(|model| !is_model_name(model)) {
            return Err(Code::InvalidInput.because(
                "a model's name starts with a letter or digit, and has only those and ._-:/@+[]",
            ));
        }
        let Transcript { system, prompt } = match self.prompt {
            Prompt::Text(prompt) => Transcript { system: String::new(), prompt },
            Prompt::Messages(all) => {
                transcript::flatten(&all).map_err(|error| Code::InvalidInput.because(error))?
            }
        };
        if prompt.trim().is_empty() {
            return Err(Code::InvalidInput.because("the prompt is empty; give some text"));
        }
        let gap = if system.is_empty() || self.system_prompt.is_empty() { "" } else { "\n\n" };
        Ok(Transcript { system: self.system_prompt + gap + &system, prompt })
    }
}

/// Such a name is inert in an argument, a URL and a CLI's settings.
pub(super) fn is_model_name(name: &str) -> bool {
    name.len() <= 256
        && name.starts_with(|letter: char| letter.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:/@+[]".contains(&byte))
}

impl From<&str> for Prompt {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Prompt {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<Vec<Message>> for Prompt {
    fn from(messages: Vec<Message>) -> Self {
        Self::Messages(messages)
    }
}

impl<P: Into<Prompt>> From<P> for Call {
    fn from(prompt: P) -> Self {
        Self::new(prompt)
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut out = out.debug_struct("Call");
        out.field("adapter", &self.adapter).field("model", &self.model).finish_non_exhaustive()
    }
}
