//! Version 1 of the adapter file. The comments here are the descriptions in its JSON Schema.

use std::collections::BTreeMap;

use regex::bytes::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::recipe::Values;
use crate::jsonc::Format;
use crate::runner::call::is_model_name;

/// How `safe-cli run` calls one CLI.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an adapter, as an object")]
#[schemars(title = "safe-cli adapter")]
pub struct Description {
    /// For editors. safe-cli does not read it.
    #[serde(rename = "$schema")]
    schema: Option<String>,
    /// The version of this format.
    #[schemars(extend("const" = Self::VERSION))]
    version: u64,
    /// Names its pin, and its calls in results and audit events.
    pub name: String,
    /// What the CLI is called on PATH.
    pub command: String,
    /// Where the real program is, if npm's command is only a launcher.
    pub npm: Option<Npm>,
    #[serde(default)]
    pub lockdown: Lockdown,
    /// A built-in name, or a path from this file's directory. "model-call" unless given.
    pub policy: Option<String>,
    /// What the CLI prints.
    #[serde(default)]
    pub output: Output,
    pub default_model: Option<String>,
    /// Starts of names for which the CLI would first ask one model which other to use.
    #[serde(default)]
    pub routed_models: Vec<String>,
    #[serde(default)]
    pub models: Models,
    /// What the broker lets through besides what it knows to be harmless, each spelled as in its
    /// refusal. "NAME:" keeps a header, which would be removed.
    #[serde(default)]
    pub allow_in_requests: Vec<String>,
    /// For every call. The next three are added to it.
    pub always: Recipe,
    #[serde(default)]
    pub api_key: Recipe,
    #[serde(default)]
    pub own_login: Recipe,
    /// For a CLI whose models are named PROVIDER/MODEL.
    #[serde(default)]
    pub providers: BTreeMap<String, Recipe>,
    /// Without this, the CLI needs an API key.
    pub login: Option<Login>,
    /// Without this, the CLI cannot be run with its tools on.
    pub agent: Option<Tools>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct Tools {
    /// In place of "always" and "api_key". ${SYSTEM_PROMPT} should add to the CLI's own.
    pub recipe: Recipe,
    /// In place of the adapter's. "agent" unless given.
    pub policy: Option<String>,
    /// Programs that the CLI starts, by their paths from its directory.
    #[serde(default)]
    pub helpers: Vec<String>,
    /// The user's own instruction files, by their paths from home.
    #[serde(default)]
    pub instructions: Vec<String>,
}

/// How the model in the CLI's request may differ from the one that was asked for.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
pub struct Models {
    /// Names that leave the choice of a model to the CLI.
    pub aliases: Vec<String>,
    /// Endings that the CLI takes off a name, and turns into options of the request.
    pub suffixes: Vec<String>,
    /// Starts of the names that an agent may use outside its main conversation.
    pub side: Vec<String>,
}

impl Format for Description {
    const NAME: &str = "adapter";
    const VERSION: u64 = 1;
    const LEAST: &str =
        r#"{"version": 1, "name": "x", "command": "x", "always": {"route": "openai"}}"#;
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Lockdown {
    /// The CLI's own switches leave it no tool and one turn, so it may run with no sandbox.
    Full,
    /// It needs a sandbox.
    #[default]
    Partial,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Output {
    /// Anything. The answer is taken from the broker.
    #[default]
    Ignored,
    ClaudeCode,
    Codex,
    Gemini,
    Opencode,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct Npm {
    pub package: String,
    /// For "x86_64" and "aarch64", paths under a node_modules. The first that exists is taken.
    pub programs: BTreeMap<String, Vec<String>>,
}

/// Texts can hold ${MODEL}, ${PROVIDER}, ${BASE_URL} and ${HOME}; outside "args" also ${KEY}; and in
/// "files" and "stdin" also ${PROMPT} and ${SYSTEM_PROMPT}. An argument, variable, member or file
/// whose text needs a value that the call lacks is left out.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
pub struct Recipe {
    /// The broker's route: "anthropic", "openai", "gemini", or one that the policy declares.
    pub route: Option<String>,
    /// What the CLI may reach with its own login.
    pub hosts: Vec<String>,
    /// The same, but only when no base URL takes their place.
    pub model_hosts: Vec<String>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// By their paths from home. A string is the text; anything else is written as JSON.
    pub files: BTreeMap<String, Value>,
    /// A string is the text; anything else is written as a line of JSON. "${PROMPT}" unless given.
    pub stdin: Option<Value>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct Login {
    /// The JSON file that holds the login, by its path from home.
    pub file: String,
    /// A variable that moves the start of that path, and that start.
    pub moved_by: Option<Moved>,
    /// The one member that the CLI gets. All of the file, unless given.
    pub member: Option<String>,
    /// JSON pointers to what a refresh changes. Nothing else is saved back.
    pub tokens: Vec<String>,
    /// The one of those that buys new tokens. The CLI has it only when it is due for a refresh.
    pub refresh_token: Option<String>,
    /// A JSON pointer to when the login expires: milliseconds since 1970, or a JWT.
    pub expires: String,
    /// What the CLI would change, or act on. The call is refused.
    #[serde(default)]
    pub expands: Vec<Expansion>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct Moved {
    pub variable: String,
    pub directory: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct Expansion {
    /// A regular expression, matched against bytes.
    pub pattern: String,
    /// It concerns the system prompt, and not the prompt.
    #[serde(default)]
    pub system: bool,
    /// Ends "the CLI would ...".
    pub effect: String,
}

impl Expansion {
    pub fn regex(&self) -> Result<Regex, String> {
        let built = RegexBuilder::new(&self.pattern).unicode(false).build();
        built.map_err(|_| format!("\"{}\" is not a regular expression", self.pattern))
    }
}

impl Description {
    pub(in crate::runner) fn recipes(&self) -> impl Iterator<Item = &Recipe> {
        [&self.always, &self.api_key, &self.own_login]
            .into_iter()
            .chain(self.providers.values())
            .chain(self.agent.iter().map(|agent| &agent.recipe))
    }

    pub(in crate::runner) fn check(&self) -> Result<(), String> {
        if !is_model_name(&self.name) || self.name.contains(['/', '.']) {
            return Err("a \"name\" is letters, digits and dashes".into());
        } else if self.command.is_empty() || self.command.contains('/') {
            return Err(
                "a \"command\" is a name with no slash; `safe-cli pin` stores its path".into()
            );
        } else if self.default_model.as_deref().is_some_and(|model| !is_model_name(model)) {
            return Err("\"default_model\" is not a model's name".into());
        } else if self.login.is_some() && self.output == Output::Ignored {
            return Err("with its own login only the CLI's output is checked, so \"login\" needs an \"output\"".into());
        }
        self.recipes().try_for_each(|recipe| recipe.fill(&Values::default()).map(drop))?;
        self.login
            .iter()
            .flat_map(|login| &login.expands)
            .try_for_each(|rule| rule.regex().map(drop))
    }
}
