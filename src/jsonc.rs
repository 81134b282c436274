//! Reads the files that users type: policies, adapters and the config. Serde reads the parser's
//! syntax tree, so that every entry and every error has its line.

use std::collections::BTreeSet;
use std::fmt::Display;

use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};

/// A kind of file, with a `version` key.
pub trait Format: DeserializeOwned {
    const NAME: &str;
    const VERSION: u64;
    /// The shortest useful file.
    const LEAST: &str;
}

#[derive(Debug)]
pub struct Located<T> {
    pub line: usize,
    pub value: T,
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Deserialize::deserialize(from).map(|(line, value)| Self { line, value })
    }
}

/// JSON, with comments and trailing commas.
pub const SYNTAX: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
pub struct Problem {
    pub line: Option<usize>,
    pub problem: String,
}

pub fn parse<T: Format>(bytes: &[u8]) -> Result<T, Problem> {
    read(bytes, Some((T::NAME, T::VERSION)), || format!("the least {} is {}", T::NAME, T::LEAST))
}

/// For a format of someone else's, where a `version` is no concern of ours.
pub fn parse_foreign<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Problem> {
    read(bytes, None, || "it needs one JSON object".into())
}

fn read<T: DeserializeOwned>(
    bytes: &[u8],
    format: Option<(&str, u64)>,
    least: impl Fn() -> String,
) -> Result<T, Problem> {
    let text = str::from_utf8(bytes).map_err(|error| Problem {
        line: Some(1 + memchr::memchr_iter(b'\n', &bytes[..error.valid_up_to()]).count()),
        problem: "this is not UTF-8 text; save the file as UTF-8".into(),
    })?;
    let tree =
        parse_to_ast(text, &CollectOptions::default(), &SYNTAX).map_err(|error| Problem {
            line: Some(error.line_display()),
            problem: format!(
                "not valid JSON at column {}: {}",
                error.column_display(),
                error.kind()
            ),
        })?;
    let empty = || format!("the file is empty; {}", least());
    let value = tree.value.ok_or_else(|| <Problem as de::Error>::custom(empty()))?;
    let breaks: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
    let root = Node { value: &value, breaks: &breaks };

    // A later version's keys would otherwise be taken for typing errors.
    let version = value.as_object().and_then(|object| format.and(object.get("version")));
    let version =
        version.map(|version| Located::<u64>::deserialize(Item::Node(root.child(&version.value))));
    match version.transpose()?.zip(format) {
        Some((version, (name, ours))) if version.value != ours => Err(Problem {
            line: Some(version.line),
            problem: format!("this safe-cli reads {name} version {ours}, not {}", version.value),
        }),
        _ => T::deserialize(Item::Node(root)),
    }
}

/// Says that `name` is no valid `kind`, and which valid one is nearest.
pub fn unknown<'a>(kind: &str, name: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    let name: String = name.chars().take(80).collect();
    let typed = name.to_lowercase();
    let score = |candidate: &str| strsim::jaro_winkler(&typed, &candidate.to_lowercase());
    match valid.into_iter().max_by(|one, other| score(one).total_cmp(&score(other))) {
        Some(nearest) => {
            format!("unknown {kind} \"{name}\"; the nearest valid one is \"{nearest}\"")
        }
        None => format!("unknown {kind} \"{name}\""),
    }
}

impl de::Error for Problem {
    fn custom<T: Display>(problem: T) -> Self {
        Self { line: None, problem: problem.to_string() }
    }

    fn unknown_field(name: &str, valid: &'static [&'static str]) -> Self {
        Self::custom(unknown("key", name, valid.iter().copied()))
    }

    fn unknown_variant(name: &str, valid: &'static [&'static str]) -> Self {
        Self::custom(unknown("value", name, valid.iter().copied()))
    }

    fn missing_field(name: &'static str) -> Self {
        Self::custom(format!("the key \"{name}\" is missing; add it"))
    }

    fn invalid_type(found: de::Unexpected, expected: &dyn de::Expected) -> Self {
        let expected = match &*expected.to_string() {
            "u8" | "u64" => "a whole number, 0 or more".into(),
            "a nonzero u64" => "a whole number above 0".into(),
            "a nonzero u16" => "a port from 1 to 65535".into(),
            "f64" => "a number".into(),
            "a sequence" => "a list in [ ]".into(),
            other => other.to_owned(),
        };
        match found {
            de::Unexpected::Unit => Self::custom(format!("expected {expected}, found null")),
            found => Self::custom(format!("expected {expected}, found {found}")),
        }
    }

    fn invalid_value(found: de::Unexpected, expected: &dyn de::Expected) -> Self {
        Self::invalid_type(found, expected)
    }
}

#[derive(Clone, Copy)]
struct Node<'a> {
    value: &'a Value<'a>,
    breaks: &'a [usize],
}

/// What a node hands to serde besides its children.
enum Item<'a> {
    Node(Node<'a>),
    Key(&'a str, usize),
    Line(usize),
}

impl<'a> Node<'a> {
    fn child(self, value: &'a Value<'a>) -> Self {
        Self { value, ..self }
    }

    fn line_of(self, part: &impl Ranged) -> usize {
        1 + self.breaks.partition_point(|&at| at < part.start())
    }

    fn visit<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.value {
            Value::StringLit(text) => visitor.visit_str(&text.value),
            Value::BooleanLit(flag) => visitor.visit_bool(flag.value),
            Value::NullKeyword(_) => visitor.visit_unit(),
            Value::NumberLit(number) => match (number.value.parse(), number.value.parse::<f64>()) {
                (Ok(whole), _) => visitor.visit_u64(whole),
                (_, Ok(real)) if real.fract() == 0.0 && (0.0..9e15).contains(&real) => {
                    visitor.visit_u64(real as u64)
                }
                (_, real) => visitor.visit_f64(real.map_err(<Problem as de::Error>::custom)?),
            },
            Value::Array(list) => {
                let items = list.elements.iter().map(|value| Item::Node(self.child(value)));
                visitor.visit_seq(SeqDeserializer::new(items))
            }
            Value::Object(object) => {
                let mut seen = BTreeSet::new();
                if let Some(again) =
                    object.properties.iter().find(|key| !seen.insert(key.name.as_str()))
                {
                    let problem =
                        format!("the key \"{}\" is repeated; merge the two", again.name.as_str());
                    return Err(Problem { line: Some(self.line_of(&again.name)), problem });
                }
                visitor.visit_map(MapDeserializer::new(object.properties.iter().map(|property| {
                    let key = Item::Key(property.name.as_str(), self.line_of(&property.name));
                    (key, Item::Node(self.child(&property.value)))
                })))
            }
        }
    }
}

fn at<T>(line: usize, result: Result<T, Problem>) -> Result<T, Problem> {
    result.map_err(|problem| Problem { line: problem.line.or(Some(line)), ..problem })
}

impl<'de> Deserializer<'de> for Item<'_> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self {
            Self::Node(node) => at(node.line_of(node.value), node.visit(visitor)),
            Self::Key(key, line) => at(line, visitor.visit_str(key)),
            Self::Line(line) => visitor.visit_u64(line as u64),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self {
            Self::Node(Node { value: Value::NullKeyword(_), .. }) => visitor.visit_none(),
            Self::Node(node) => at(node.line_of(node.value), visitor.visit_some(self)),
            _ => visitor.visit_some(self),
        }
    }

    /// Serde would otherwise fill a struct from a list, by position.
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        match self {
            Self::Node(node @ Node { value: Value::Array(_), .. }) => {
                let error = de::Error::invalid_type(de::Unexpected::Other("a list"), &visitor);
                at(node.line_of(node.value), Err(error))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        match self {
            Self::Node(node @ Node { value: Value::StringLit(text), .. }) => {
                at(node.line_of(text), visitor.visit_enum((*text.value).into_deserializer()))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    /// No format has a tuple, so `Located` asks for one to get a line and a value.
    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Problem> {
        let Self::Node(node) = self else { return self.deserialize_any(visitor) };
        visitor.visit_seq(SeqDeserializer::new(
            [Self::Line(node.line_of(node.value)), self].into_iter(),
        ))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple_struct map identifier ignored_any
    }
}

impl IntoDeserializer<'_, Problem> for Item<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
