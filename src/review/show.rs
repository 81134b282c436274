//! Writes a composed policy as one file that means the same.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::survey::{Variables, name_of, set_limits};
use super::{Source, patterns};
use crate::headless::Lines;
use crate::policy::{self, BUILT_IN, PathRule, Policy, Rule, Variable};
use crate::text::inert;

/// A policy file in the making, in the order that people write one.
pub enum Part {
    /// With a remark for its line.
    Value(Value, Option<String>),
    List(Vec<Part>),
    Object(Vec<(String, Part)>),
}

impl Part {
    pub fn object<const N: usize>(members: [(&str, Part); N]) -> Self {
        let kept = members.into_iter().filter(|(_, part)| !part.is_empty());
        Self::Object(kept.map(|(key, part)| (key.into(), part)).collect())
    }

    fn is_empty(&self) -> bool {
        match self {
            Self::Value(value, _) => value.is_null() || *value == false,
            Self::List(items) => items.is_empty(),
            Self::Object(members) => members.is_empty(),
        }
    }

    /// One entry a line. Without `remarks` it is plain JSON.
    pub fn text(&self, remarks: bool) -> String {
        let mut out = String::new();
        self.write(0, "", remarks, &mut out);
        out
    }

    fn write(&self, depth: usize, comma: &str, remarks: bool, out: &mut String) {
        let (brackets, inner): (_, Vec<_>) = match self {
            Self::Value(value, remark) => {
                let remark = remark
                    .iter()
                    .filter(|_| remarks)
                    .map(|remark| format!(" // {}", inert(remark)));
                return *out +=
                    &format!("{}{comma}{}\n", spaced(value), remark.collect::<String>());
            }
            Self::List(items) => {
                (['[', ']'], items.iter().map(|item| (String::new(), item)).collect())
            }
            Self::Object(members) => (
                ['{', '}'],
                members.iter().map(|(key, part)| (Lines::text(key) + ": ", part)).collect(),
            ),
        };
        out.extend([brackets[0], '\n']);
        for (index, (label, part)) in inner.iter().enumerate() {
            *out += &format!("{}{label}", "  ".repeat(depth + 1));
            part.write(depth + 1, if index + 1 < inner.len() { "," } else { "" }, remarks, out);
        }
        *out += &format!("{}{}{comma}\n", "  ".repeat(depth), brackets[1]);
    }
}

/// On one line, with what an entry names before the rest.
fn spaced(value: &Value) -> String {
    let Value::Object(members) = value else { return Lines::text(value) };
    let mut members: Vec<_> =
        members.iter().filter(|(_, member)| !member.is_null() && **member != false).collect();
    members.sort_by_key(|(key, _)| ["optional", "why"].iter().position(|late| late == key));
    let members: Vec<_> = members
        .iter()
        .map(|(key, member)| format!("{}: {}", Lines::text(key), Lines::text(member)))
        .collect();
    format!("{{{}}}", members.join(", "))
}

impl<T: Into<Value>> From<T> for Part {
    fn from(value: T) -> Self {
        Self::Value(value.into(), None)
    }
}

fn entry<T>(rule: &Rule<T>, mut members: Value) -> Part {
    members["why"] = json!(rule.why);
    Part::Value(members, Source::from(rule).place())
}

fn list<'a, T: 'a>(
    rules: impl IntoIterator<Item = &'a Rule<T>>,
    members: impl Fn(&T) -> Value,
) -> Part {
    Part::List(rules.into_iter().map(|rule| entry(rule, members(&rule.value))).collect())
}

/// In one file an exception takes back every pattern before it, so the layer with exceptions comes
/// first.
fn denies(policy: &Policy) -> Result<Part, policy::Error> {
    let layers =
        policy.deny_patterns.chunk_by(|one, other| one.origin.is_same_layer(&other.origin));
    let (excepting, plain): (Vec<_>, Vec<_>) =
        layers.partition(|layer| layer.iter().any(|rule| rule.value.is_exception));
    if let [first, second, ..] = excepting[..] {
        return Err(second[0].origin.error(format!(
            "its deny patterns and those at {} both have exceptions, which one file cannot keep apart; put them in one layer, or use `policy explain`",
            first[0].origin
        )));
    }
    let (mut entries, mut spelled) = (Vec::new(), Vec::new());
    for rule in excepting.into_iter().chain(plain).flatten() {
        spelled.push(patterns::spell(&rule.value));
        entries.push(entry(rule, json!({"path": spelled.last()})));
    }
    for rule in &policy.deny {
        // A pattern also denies the file of exactly its name, and does so again when it is loaded.
        let path = policy::literal(&rule.value.path);
        if !spelled.contains(&path) {
            let path = patterns::spell_path(&path);
            entries.push(entry(rule, json!({"path": path, "optional": rule.value.optional})));
        }
    }
    Ok(Part::List(entries))
}

/// The built-in policies whose grants cannot be copied: a pattern with no base applies to every
/// grant but theirs, and `*.pem` would come to deny the system's certificates.
fn still_extended(policy: &Policy) -> Vec<&'static str> {
    if policy.deny_patterns.iter().all(|rule| rule.value.base.is_some()) {
        return Vec::new();
    }
    let grants = policy.read.iter().chain(&policy.write).map(Source::from);
    let files: Vec<_> = grants.filter(|rule| rule.is_built_in).flat_map(|rule| rule.file).collect();
    let is_used = |name: &&str| files.iter().any(|file| file.rsplit(' ').next() == Some(name));
    BUILT_IN.iter().map(|(name, _)| *name).filter(is_used).collect()
}

pub fn compose(policy: &Policy) -> Result<Part, policy::Error> {
    let place = |place: &policy::Place| json!({"path": policy::literal(&place.path), "optional": place.optional});
    let paths = |rules: &[PathRule]| list(rules, place);
    let extended = still_extended(policy);
    let grants = |rules: &[PathRule]| {
        list(rules.iter().filter(|rule| extended.is_empty() || !rule.origin.is_built_in()), place)
    };
    let home = policy.home.as_ref().map(|rule| entry(rule, place(&rule.value)));
    let calls = |allows| {
        list(
            policy.syscalls.rules.iter().filter(|rule| rule.1 == allows).map(|(rule, _)| rule),
            |name| json!({"name": name}),
        )
    };
    let execute = match &policy.execute {
        None => "granted".into(),
        Some(listed) if listed.is_empty() => "command".into(),
        Some(listed) => paths(listed),
    };
    let digest = policy.digests.first().map(|rule| rule.value.to_string());
    let command = policy
        .command
        .as_ref()
        .map(|rule| entry(rule, json!({"path": policy::literal(&rule.value), "sha256": digest})));

    // In one file every "set" outranks every "pass", so one that a later layer passes is left out.
    let (variables, mut set) = (Variables::new(policy), BTreeMap::new());
    for rule in &policy.env {
        let is_last = |name: &std::ffi::OsStr| {
            variables.rule_for(name.as_encoded_bytes()).is_some_and(|last| std::ptr::eq(last, rule))
        };
        if let Variable::Set(name, value) = &rule.value
            && is_last(name)
        {
            set.insert(
                name.to_string_lossy().into(),
                entry(rule, json!({"value": policy::literal(value.as_ref())})),
            );
        }
    }
    let passed = policy.env.iter().filter(|rule| matches!(rule.value, Variable::Pass(_)));

    let network = &policy.network;
    let route = |(name, rule): (&String, &Rule<_>)| {
        let route = network.route(name, &rule.origin)?;
        let requests =
            route.requests.iter().map(|(method, path)| format!("{method} {path}").into());
        Ok((
            name.clone(),
            Part::object([
                ("origin", route.origin.to_string().into()),
                ("key_env", route.key_env.clone().into()),
                ("header", route.header.as_str().into()),
                ("scheme", route.prefix.trim_end().into()),
                ("base_url_env", route.base_url_env.clone().into()),
                ("base_path", route.base_path.clone().into()),
                ("requests", json!(requests.collect::<Vec<Value>>()).into()),
            ]),
        ))
    };
    let brokered = network.broker.iter().map(|(name, rule)| {
        entry(rule, json!({"name": name, "origin": rule.value.as_ref().map(ToString::to_string)}))
    });
    let resolved = network
        .resolve
        .iter()
        .map(|(name, rule)| (name.clone(), entry(rule, json!({"value": rule.value}))));
    Ok(Part::object([
        ("version", policy::format::VERSION.into()),
        ("extends", Part::List(extended.iter().map(|&name| name.into()).collect())),
        ("description", policy.description.clone().into()),
        ("command", command.unwrap_or(Value::Null.into())),
        (
            "filesystem",
            Part::object([
                ("read", grants(&policy.read)),
                ("write", grants(&policy.write)),
                ("connect", paths(&policy.connect)),
                ("deny", denies(policy)?),
                ("private", paths(&policy.private)),
                ("home", home.unwrap_or(Value::Null.into())),
                ("programs", list(&policy.programs, |name| json!({"name": name}))),
                ("execute", execute),
            ]),
        ),
        (
            "network",
            Part::object([
                ("loopback", network.loopback.into()),
                ("allow", list(&network.allow, |host| json!({"host": host.to_string()}))),
                ("resolve", Part::Object(resolved.collect())),
                ("forward", list(&network.forward, |port| json!({"port": port}))),
                ("ca", list(&network.certificates, place)),
                ("broker", Part::List(brokered.collect())),
                (
                    "routes",
                    Part::Object(
                        network.broker.iter().map(route).collect::<Result<_, policy::Error>>()?,
                    ),
                ),
            ]),
        ),
        (
            "syscalls",
            Part::object([
                ("allow", calls(true)),
                ("deny", calls(false)),
                (
                    "oci",
                    list(
                        policy.syscalls.profiles.iter().map(|(rule, _)| rule),
                        |path| json!({"path": policy::literal(path)}),
                    ),
                ),
            ]),
        ),
        (
            "env",
            Part::object([
                (
                    "pass",
                    list(passed, |variable| json!({"name": name_of(variable).to_string_lossy()})),
                ),
                ("set", Part::Object(set.into_iter().collect())),
            ]),
        ),
        (
            "git",
            Part::object([
                ("settings", policy.git.settings.into()),
                ("worktrees", policy.git.worktrees.into()),
                ("hide_secrets", policy.git.hide_secrets.into()),
            ]),
        ),
        (
            "limits",
            Part::Object(
                set_limits(policy).into_iter().map(|(key, limit)| (key, limit.into())).collect(),
            ),
        ),
        (
            "requires",
            Part::object([(
                "landlock_abi",
                policy.landlock_abi.as_ref().map(|rule| rule.value).into(),
            )]),
        ),
    ]))
}
