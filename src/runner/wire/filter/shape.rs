//! Describes the JSON that a request may hold, and checks a request against that.

use serde_json::{Map, Value};

use crate::runner::facts::word;

/// Pairs a shape with the names that have it, which are separated by spaces.
pub type Table = &'static [(&'static str, Shape)];

/// Null fits every shape.
#[derive(Clone, Copy)]
pub enum Shape {
    /// A string, number or boolean that the vendor neither fetches nor looks up.
    Scalar,
    /// One of these strings, which are separated by spaces.
    OneOf(&'static str),
    /// A `data:` URL.
    DataUrl,
    /// Bytes in base64. Some servers would also take a URL there.
    Base64,
    False,
    /// Any JSON. The vendor gives its names no meaning, as with a tool's arguments.
    Opaque,
    /// A JSON Schema that refers to no other document.
    Schema,
    /// An object with only these members.
    Object(Table),
    /// An object whose `type` selects its shape. [`UNTYPED`] selects that of one with no `type`.
    Tagged(Table),
    List(&'static Shape),
    /// A string, or else this shape.
    TextOr(&'static Shape),
    /// A tool that the vendor runs. A CLI may offer one unasked, so it is taken out of its list.
    Hosted,
}

pub const UNTYPED: &str = "(none)";

/// What was not allowed, as in `messages[].content[].type=container_upload`.
pub struct Unknown(pub String);

#[derive(PartialEq)]
enum Verdict {
    Keep,
    Remove,
}

pub struct Checker<'a> {
    /// What the adapter allows besides, spelled as in [`Unknown`].
    extra: &'a [String],
    /// Google's parser takes `inline_data` for `inlineData`.
    snake_case_too: bool,
    path: String,
}

impl<'a> Checker<'a> {
    pub fn new(extra: &'a [String], snake_case_too: bool) -> Self {
        Self { extra, snake_case_too, path: String::new() }
    }

    /// Removes the hosted tools from `value`, and fails on anything else that `shape` lacks.
    pub fn check(&mut self, value: &mut Value, shape: Shape) -> Result<(), Unknown> {
        match self.visit(value, shape)? {
            Verdict::Keep => Ok(()),
            Verdict::Remove => self.unknown("").map(drop),
        }
    }

    fn visit(&mut self, value: &mut Value, shape: Shape) -> Result<Verdict, Unknown> {
        match (shape, value) {
            (Shape::Hosted, _) => Ok(Verdict::Remove),
            (_, Value::Null)
            | (Shape::Opaque, _)
            | (Shape::Scalar, Value::String(_) | Value::Number(_) | Value::Bool(_))
            | (Shape::False, Value::Bool(false))
            | (Shape::TextOr(_), Value::String(_)) => Ok(Verdict::Keep),
            (Shape::DataUrl, Value::String(url)) if url.starts_with("data:") => Ok(Verdict::Keep),
            (Shape::Base64, Value::String(data)) if !data.contains([':', '.']) => Ok(Verdict::Keep),
            (Shape::Schema, schema) if !has_remote_reference(schema) => Ok(Verdict::Keep),
            (Shape::Schema, _) => self.unknown(".$ref"),
            (Shape::OneOf(names), Value::String(name)) if is_among(name, names) => {
                Ok(Verdict::Keep)
            }
            (Shape::OneOf(_), Value::String(name)) => self.unknown(&format!("={}", shown(name))),
            (Shape::TextOr(shape), value) => self.visit(value, *shape),
            (Shape::List(shape), Value::Array(items)) => self.list(items, *shape),
            (Shape::Object(table), Value::Object(members)) => self.object(members, table, false),
            (Shape::Tagged(table), Value::Object(members)) => self.tagged(members, table),
            _ => self.unknown(""),
        }
    }

    fn list(&mut self, items: &mut Vec<Value>, shape: Shape) -> Result<Verdict, Unknown> {
        let parent = self.path.len();
        self.path.push_str("[]");
        for mut item in std::mem::take(items) {
            if self.visit(&mut item, shape)? == Verdict::Keep {
                items.push(item);
            }
        }
        self.path.truncate(parent);
        Ok(Verdict::Keep)
    }

    fn tagged(&mut self, members: &mut Members, table: Table) -> Result<Verdict, Unknown> {
        let tag = members.get("type").filter(|tag| !tag.is_null()).map_or(UNTYPED, word);
        match find(table, tag) {
            Some(Shape::Object(table)) => self.object(members, table, true),
            Some(Shape::Hosted) => Ok(Verdict::Remove),
            _ => self.unknown(&format!(".type={}", shown(tag))),
        }
    }

    fn object(
        &mut self,
        members: &mut Members,
        table: Table,
        is_tagged: bool,
    ) -> Result<Verdict, Unknown> {
        let mut hosted = Vec::new();
        for (name, member) in members.iter_mut() {
            let mut shape = find(table, name);
            if shape.is_none() && self.snake_case_too {
                shape = find(table, &camel_case(name));
            }
            let parent = self.path.len();
            self.path.push('.');
            self.path.push_str(shown(name));
            match shape {
                Some(Shape::Hosted) => hosted.push(name.clone()),
                Some(shape) => self.check(member, shape)?,
                None if is_tagged && name == "type" => {}
                None => _ = self.unknown("")?,
            }
            self.path.truncate(parent);
        }
        // Google's hosted tools are members, beside the declarations of the CLI's own.
        members.retain(|name, _| !hosted.contains(name));
        let is_emptied = members.is_empty() && !hosted.is_empty();
        Ok(if is_emptied { Verdict::Remove } else { Verdict::Keep })
    }

    fn unknown(&self, detail: &str) -> Result<Verdict, Unknown> {
        let name = format!("{}{detail}", self.path);
        allow_if_listed(name.trim_start_matches('.'), self.extra)?;
        Ok(Verdict::Keep)
    }
}

type Members = Map<String, Value>;

pub fn allow_if_listed(name: &str, extra: &[String]) -> Result<(), Unknown> {
    if extra.iter().any(|allowed| allowed == name) && !name.contains(NOT_SHOWN) {
        return Ok(());
    }
    Err(Unknown(name.into()))
}

pub fn is_among(name: &str, names: &str) -> bool {
    names.split_ascii_whitespace().any(|known| known == name)
}

fn find(table: Table, name: &str) -> Option<Shape> {
    table.iter().find(|(names, _)| is_among(name, names)).map(|&(_, shape)| shape)
}

const NOT_SHOWN: &str = "(unprintable)";

/// The sandbox chooses the name and the user reads it, so only an identifier is repeated.
pub fn shown(name: &str) -> &str {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-$".contains(&byte);
    let is_identifier = (1..=64).contains(&name.len()) && name.bytes().all(is_plain);
    if is_identifier || name == UNTYPED { name } else { NOT_SHOWN }
}

fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let mut camel = words.next().unwrap_or("").to_owned();
    for word in words {
        let mut letters = word.chars();
        camel.push(letters.next().map_or('_', |first| first.to_ascii_uppercase()));
        camel.extend(letters);
    }
    camel
}

fn has_remote_reference(schema: &Value) -> bool {
    match schema {
        Value::Array(items) => items.iter().any(has_remote_reference),
        Value::Object(members) => members.iter().any(|(name, member)| match member.as_str() {
            Some(target) => name == "$ref" && !target.starts_with('#'),
            None => has_remote_reference(member),
        }),
        _ => false,
    }
}
