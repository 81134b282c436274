//! The lines of a batch, and the call that each stands for.

use std::fs::File;
use std::io::stdin;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::cli::run::Run;
use crate::cli::run::args::read_text;
use crate::runner::{Adapter, Call, Code, Error, Message, Prompt};

const MAX_BYTES: usize = 1 << 30;

pub struct Input {
    text: String,
    pub adapter: Adapter,
    model: Option<String>,
    system_prompt: String,
    /// `None` for a pipe.
    file: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct Line {
    id: Option<Value>,
    prompt: Option<String>,
    messages: Option<Vec<Turn>>,
    system_prompt: Option<String>,
    model: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a role and a content")]
struct Turn {
    role: String,
    content: String,
}

impl Input {
    pub fn read(args: &Run, path: &Path) -> Result<Self, Error> {
        let (adapter, system_prompt) = (Adapter::find(&args.adapter)?, args.system_prompt()?);
        let (text, file) = match path == Path::new("-") {
            true => (read_text("standard input", Ok(stdin()), MAX_BYTES)?, None),
            false => (
                read_text(&path.to_string_lossy(), File::open(path), MAX_BYTES)?,
                path.canonicalize().ok().filter(|real| real.is_file()),
            ),
        };
        Ok(Self { text, adapter, model: args.model.clone(), system_prompt, file })
    }

    /// The same for each run of this file with the same model, system prompt and runner `settings`.
    pub fn journal_name(&self, settings: &[u8; 32]) -> String {
        let flags = format!("{:?}", (settings, &self.model, &self.system_prompt));
        // A pipe has no name but its contents.
        let source =
            self.file.as_ref().map_or(self.text.as_bytes(), |file| file.as_os_str().as_bytes());
        hex::encode(&Sha256::new_with_prefix(flags).chain_update(source).finalize()[..16])
    }

    /// With their numbers, and without the blank ones.
    pub fn lines(&self) -> impl Iterator<Item = (usize, &str)> {
        (1..).zip(self.text.lines()).filter(|(_, line)| !line.trim().is_empty())
    }

    /// The line's id, its call, and a text that is the same however the line is spelled.
    pub fn parse(&self, number: usize, line: &str) -> (Value, Result<(Call, String), Error>) {
        let refuse =
            |problem: &str| Code::InvalidInput.because(format!("line {number}: {problem}"));
        let asked = match serde_json::from_str::<Line>(line) {
            Ok(asked) => asked,
            Err(error) => {
                let id = serde_json::from_str::<Value>(line)
                    .ok()
                    .and_then(|line| line.get("id").cloned());
                let problem = error.to_string().replace(" at line 1 column", " at column");
                let wanted = r#"write each call on one line, as {"id": 1, "prompt": "..."}"#;
                return (id.unwrap_or_default(), Err(refuse(&format!("{problem}; {wanted}"))));
            }
        };
        let text = serde_json::to_string(&asked).expect("it came from JSON");
        let message = |Turn { role, content }| {
            role.parse()
                .map(|role| Message { role, content })
                .map_err(|error| refuse(&format!("{error}")))
        };
        let prompt = match (asked.prompt, asked.messages) {
            // It would come back rounded.
            _ if asked.id.as_ref().is_some_and(Value::is_f64) => {
                Err(refuse("that id is no 64-bit integer; put it in quotes"))
            }
            (Some(text), None) => Ok(Prompt::Text(text)),
            (None, Some(all)) => {
                all.into_iter().map(message).collect::<Result<_, _>>().map(Prompt::Messages)
            }
            _ => Err(refuse(r#"give either "prompt" or "messages""#)),
        };
        let call = prompt.map(|prompt| {
            let system_prompt = asked.system_prompt.unwrap_or_else(|| self.system_prompt.clone());
            let call = Call::new(prompt).adapter(&self.adapter).system_prompt(system_prompt);
            (asked.model.or_else(|| self.model.clone()).into_iter().fold(call, Call::model), text)
        });
        (asked.id.unwrap_or_default(), call)
    }
}
