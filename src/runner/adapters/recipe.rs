//! Adds an adapter's recipes up, and fills them in for one call.

use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use serde::Serialize;
use serde_json::Value;
use serde_json::ser::{Formatter, Serializer};

use super::format::{Description, Recipe};
use crate::jsonc::unknown;
use crate::policy;

/// What is visible from outside the CLI comes first, and may have only the first few.
const NAMES: [&str; 7] =
    ["MODEL", "PROVIDER", "BASE_URL", "HOME", "KEY", "PROMPT", "SYSTEM_PROMPT"];
const IN_ARGS: usize = 4;
const IN_ENV: usize = 5;

#[derive(Default)]
pub struct Values<'a> {
    pub model: Option<&'a str>,
    pub provider: Option<&'a str>,
    pub base_url: Option<&'a str>,
    pub home: &'a str,
    pub key: Option<&'a str>,
    pub prompt: &'a str,
    pub system_prompt: &'a str,
}

pub struct Invocation {
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    /// By their paths from home.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    pub stdin: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Key,
    Login,
    Agent,
}

/// The recipe of one call.
pub struct Choice<'a> {
    pub recipe: Recipe,
    pub provider: Option<&'a str>,
    pub model: Option<&'a str>,
}

impl Description {
    pub fn choose<'a>(&'a self, model: Option<&'a str>, mode: Mode) -> Result<Choice<'a>, String> {
        let mut choice = Choice {
            recipe: Recipe::default(),
            provider: None,
            model: model.or(self.default_model.as_deref()),
        };
        if self
            .routed_models
            .iter()
            .any(|start| mode != Mode::Agent && model.is_some_and(|model| model.starts_with(start)))
        {
            return Err(format!(
                "{} takes two requests for that model; name a real one",
                self.name
            ));
        }
        let recipes: &[_] = match (mode, &self.agent) {
            (Mode::Key, _) => &[&self.always, &self.api_key],
            (Mode::Login, _) => &[&self.always, &self.own_login],
            (Mode::Agent, Some(agent)) => &[&agent.recipe],
            (Mode::Agent, None) => {
                return Err(format!("the adapter {} has no \"agent\"; add one", self.name));
            }
        };
        recipes.iter().for_each(|recipe| choice.recipe.add(recipe));
        if !self.providers.is_empty() {
            let split = choice
                .model
                .and_then(|model| model.split_once('/'))
                .filter(|(_, model)| !model.is_empty());
            let Some((recipe, (provider, model))) =
                split.and_then(|(name, _)| self.providers.get(name)).zip(split)
            else {
                let known: Vec<_> = self.providers.keys().map(String::as_str).collect();
                return Err(format!(
                    "{} takes a model as PROVIDER/MODEL; the providers are {}",
                    self.name,
                    known.join(", ")
                ));
            };
            choice.recipe.add(recipe);
            (choice.provider, choice.model) = (Some(provider), Some(model));
        }
        Ok(choice)
    }

    /// The model that a call asks for, without its provider.
    pub fn model_name<'a>(&'a self, model: Option<&'a str>) -> Option<&'a str> {
        let model = model.or(self.default_model.as_deref())?;
        match model.split_once('/') {
            Some((_, name)) if !self.providers.is_empty() => Some(name),
            _ => Some(model),
        }
    }
}

impl Recipe {
    fn add(&mut self, more: &Self) {
        self.route = more.route.clone().or(self.route.take());
        self.stdin = more.stdin.clone().or(self.stdin.take());
        self.hosts.extend_from_slice(&more.hosts);
        self.model_hosts.extend_from_slice(&more.model_hosts);
        self.args.extend_from_slice(&more.args);
        self.env.extend(more.env.clone());
        for (name, file) in &more.files {
            merge(self.files.entry(name.clone()).or_default(), file);
        }
    }

    pub fn fill(&self, values: &Values) -> Result<Invocation, String> {
        let args = self.args.iter().filter_map(|arg| values.text(arg, IN_ARGS).transpose());
        let env = self.env.iter().filter_map(|(name, value)| {
            Some(values.text(value, IN_ENV).transpose()?.map(|value| (name.clone(), value)))
        });
        let files = self.files.iter().filter_map(|(name, file)| {
            Some(values.bytes(file).transpose()?.and_then(|bytes| Ok((under_home(name)?, bytes))))
        });
        Ok(Invocation {
            args: args.collect::<Result<_, _>>()?,
            env: env.collect::<Result<_, _>>()?,
            files: files.collect::<Result<_, _>>()?,
            stdin: values
                .bytes(self.stdin.as_ref().unwrap_or(&"${PROMPT}".into()))?
                .unwrap_or_default(),
        })
    }
}

pub fn under_home(name: &str) -> Result<PathBuf, String> {
    let parts = Path::new(name).components();
    match !name.is_empty()
        && !name.starts_with('~')
        && parts.clone().all(|part| matches!(part, Component::Normal(_)))
    {
        true => Ok(parts.collect()),
        false => Err(format!("\"{name}\" is not a path from home, as \".config/x\" is")),
    }
}

fn merge(base: &mut Value, more: &Value) {
    match (base, more) {
        (Value::Object(base), Value::Object(more)) => more
            .iter()
            .for_each(|(name, member)| merge(base.entry(name).or_insert(Value::Null), member)),
        (base, more) => *base = more.clone(),
    }
}

impl Values<'_> {
    /// `None` if it needs a value that this call lacks.
    fn text(&self, template: &str, allowed: usize) -> Result<Option<String>, String> {
        let Self { model, provider, base_url, home, key, prompt, system_prompt } = *self;
        let values =
            [model, provider, base_url, Some(home), key, Some(prompt), Some(system_prompt)];
        let mut whole = true;
        let text =
            policy::expand(template, |name| match NAMES.iter().position(|known| *known == name) {
                Some(index) if index < allowed => {
                    whole &= values[index].is_some();
                    Ok(values[index].unwrap_or("").into())
                }
                Some(_) => Err(format!(
                    "other processes could read ${{{name}}} there; put it in \"files\" or \"stdin\""
                )),
                None => Err(unknown("variable", name, NAMES)),
            })?;
        Ok(text.into_string().ok().filter(|_| whole))
    }

    pub fn name(&self, template: &str) -> Result<String, String> {
        self.text(template, IN_ARGS).map(Option::unwrap_or_default)
    }

    fn json(&self, template: &Value) -> Result<Option<Value>, String> {
        Ok(Some(match template {
            Value::String(text) => return Ok(self.text(text, NAMES.len())?.map(Value::String)),
            Value::Array(list) => list
                .iter()
                .filter_map(|item| self.json(item).transpose())
                .collect::<Result<_, _>>()?,
            Value::Object(members) => {
                let mut filled = serde_json::Map::new();
                for (name, member) in members {
                    filled.extend(self.text(name, IN_ARGS)?.zip(self.json(member)?));
                }
                filled.into()
            }
            other => other.clone(),
        }))
    }

    fn bytes(&self, template: &Value) -> Result<Option<Vec<u8>>, String> {
        Ok(self.json(template)?.map(|filled| match filled {
            Value::String(text) => text.into_bytes(),
            json => {
                let mut bytes = Vec::new();
                json.serialize(&mut Serializer::with_formatter(&mut bytes, NoBraces))
                    .expect("it is JSON");
                bytes.push(b'\n');
                bytes
            }
        }))
    }
}

/// OpenCode expands `{env:NAME}` and `{file:PATH}` in a file's text, before it parses the JSON.
struct NoBraces;

impl Formatter for NoBraces {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        out.write_all(text.replace('{', r"\u007b").as_bytes())
    }
}
