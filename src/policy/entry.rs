//! The shapes that a policy's entries take, for serde and for the schema.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserializer, IntoDeserializer, MapAccess, SeqAccess, Visitor};

use super::format::{Execute, PortEntry, Scope};
use crate::jsonc::Located;

/// A string, or an object that can also give a reason.
pub type Entry<T> = Located<Short<T>>;

#[derive(Debug)]
pub struct Short<T>(pub T);

/// An object's members, in order.
#[derive(Debug)]
pub struct Table<T>(pub Vec<(String, T)>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

struct Expect<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de> + From<String>> Visitor<'de> for Expect<Short<T>> {
    type Value = Short<T>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a string in quotes, or an object")
    }

    fn visit_str<E>(self, text: &str) -> Result<Short<T>, E> {
        Ok(Short(text.to_owned().into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, object: A) -> Result<Short<T>, A::Error> {
        T::deserialize(MapAccessDeserializer::new(object)).map(Short)
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Expect<Table<T>> {
    type Value = Table<T>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Table<T>, A::Error> {
        std::iter::from_fn(|| object.next_entry().transpose()).collect::<Result<_, _>>().map(Table)
    }
}

impl<'de> Visitor<'de> for Expect<Execute> {
    type Value = Execute;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("\"granted\", \"command\" or a list of paths")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Execute, E> {
        Scope::deserialize(text.into_deserializer()).map(Execute::Scope)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Execute, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(Execute::Only)
    }
}

impl<'de> Visitor<'de> for Expect<PortEntry> {
    type Value = PortEntry;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a port number, or an object")
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<PortEntry, E> {
        Deserialize::deserialize(number.into_deserializer()).map(PortEntry::Number)
    }

    fn visit_map<A: MapAccess<'de>>(self, object: A) -> Result<PortEntry, A::Error> {
        Deserialize::deserialize(MapAccessDeserializer::new(object)).map(PortEntry::Object)
    }
}

macro_rules! deserialize_by_visitor {
    ($($type:ident $(<$parameter:ident>)?),*) => {$(
        impl<'de $(, $parameter)?> Deserialize<'de> for $type $(<$parameter>)?
        where
            Expect<Self>: Visitor<'de, Value = Self>,
        {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                from.deserialize_any(Expect::<Self>(PhantomData))
            }
        }
    )*};
}

deserialize_by_visitor!(Short<T>, Table<T>, Execute, PortEntry);

impl<T: JsonSchema> JsonSchema for Located<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

impl<T: JsonSchema> JsonSchema for Short<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("{}Entry", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [{"type": "string"}, T::json_schema(generator)]})
    }
}
