//! Reads JSON the way runc does, with errors that name the field and never show a value.
//!
//! As in Go, `null` is the same as absent, a key matches in any case, and unknown keys are
//! ignored. serde's own messages quote the offending value, which may be a secret, so the
//! document is parsed to a tree first and walked by the deserializer below.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Expected, Unexpected, Visitor};
use serde_json::Value;

/// The most that runbw reads of a config, process or env file.
pub const MAX_FILE_BYTES: u64 = 8 << 20;
/// Parsed, a small object takes a hundred times the room of its text.
const MAX_COLLECTIONS: usize = 100_000;

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let load = || read(File::open(path)?);
    load().with_context(|| format!("{path:?}"))
}

pub fn read<T: DeserializeOwned>(file: impl Read) -> Result<T> {
    parse(&read_text(file)?)
}

/// Reads a user's file, without the byte-order mark that some editors write.
pub fn read_text(file: impl Read) -> Result<String> {
    let mut bytes = Vec::with_capacity(32 << 10);
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "larger than {} MiB", MAX_FILE_BYTES >> 20);
    let mut text =
        String::from_utf8(bytes).map_err(|e| e.utf8_error()).context("not saved as UTF-8")?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    let is_modest = text.len() <= MAX_COLLECTIONS || count_collections(text) <= MAX_COLLECTIONS;
    ensure!(is_modest, "more than {MAX_COLLECTIONS} objects and lists");
    from_value(&serde_json::from_str(text).context("invalid JSON")?)
}

fn count_collections(text: &str) -> usize {
    let (mut bytes, mut in_string, mut count) = (text.bytes(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => count += 1,
            _ => {}
        }
    }
    count
}

pub fn from_value<T: DeserializeOwned>(value: &Value) -> Result<T> {
    Ok(T::deserialize(Node(value))?)
}

/// What is wrong, and where: `path` grows leftwards as the error leaves each level.
#[derive(Debug)]
struct Error {
    path: String,
    cause: String,
}

impl Error {
    fn under(mut self, step: impl Display) -> Self {
        self.path = format!("{step}{}", self.path);
        self
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.path.trim_start_matches('.') {
            "" => f.write_str(&self.cause),
            path => write!(f, "{path}: {}", self.cause),
        }
    }
}

impl std::error::Error for Error {}

impl de::Error for Error {
    fn custom<T: Display>(cause: T) -> Self {
        Error { path: String::new(), cause: format!("{cause:#}") }
    }

    fn invalid_type(_: Unexpected, expected: &dyn Expected) -> Self {
        // serde speaks of Rust's types.
        let expected = expected.to_string();
        let words = match expected.split_at_checked(1) {
            Some(("u", bits @ ("8" | "16" | "32" | "64"))) => {
                &format!("an unsigned {bits}-bit number")
            }
            Some(("i", bits @ ("8" | "16" | "32" | "64"))) => &format!("a {bits}-bit number"),
            _ if expected == "a sequence" => "a list",
            _ => &expected,
        };
        Self::custom(format_args!("expected {words}"))
    }

    fn invalid_value(found: Unexpected, expected: &dyn Expected) -> Self {
        Self::invalid_type(found, expected)
    }
}

struct Node<'a>(&'a Value);

impl<'de> de::Deserializer<'de> for Node<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Bool(flag) => visitor.visit_bool(*flag),
            Value::Number(number) => match (number.as_u64(), number.as_i64()) {
                (Some(unsigned), _) => visitor.visit_u64(unsigned),
                (_, Some(signed)) => visitor.visit_i64(signed),
                _ => Err(de::Error::custom("expected a whole number of 64 bits at most")),
            },
            Value::String(text) => visitor.visit_borrowed_str(text),
            Value::Array(items) => visitor.visit_seq(Items(items.iter().enumerate())),
            Value::Object(_) => self.deserialize_struct("", &[], visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.0 {
            Value::Object(map) => {
                visitor.visit_map(Entries { rest: map.iter(), current: None, fields })
            }
            _ => Err(de::Error::custom("expected an object")),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.0 {
            Value::String(name) => visitor.visit_enum(StrDeserializer::new(name)),
            _ => Err(de::Error::custom("expected a string")),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf
        unit unit_struct seq tuple tuple_struct map identifier
    }
}

struct Items<'a>(std::iter::Enumerate<std::slice::Iter<'a, Value>>);

impl<'de> de::SeqAccess<'de> for Items<'de> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let Some((index, item)) = self.0.next() else { return Ok(None) };
        seed.deserialize(Node(item)).map(Some).map_err(|e| e.under(format_args!("[{index}]")))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.0.len())
    }
}

struct Entries<'a> {
    rest: serde_json::map::Iter<'a>,
    current: Option<(&'a String, &'a Value)>,
    fields: &'static [&'static str],
}

impl<'de> de::MapAccess<'de> for Entries<'de> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        self.current = self.rest.find(|(_, value)| !value.is_null());
        let Some((key, _)) = self.current else { return Ok(None) };
        let field = self.fields.iter().copied().find(|field| field.eq_ignore_ascii_case(key));
        seed.deserialize(StrDeserializer::new(field.unwrap_or(key))).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        let (key, value) = self.current.expect("serde asks for the key first");
        seed.deserialize(Node(value)).map_err(|e| e.under(format_args!(".{}", key.escape_debug())))
    }
}
