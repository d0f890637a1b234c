//! The small checks that every reader of untrusted requests shares.

use std::fmt::Display;
use std::ops::Deref;

use blstrs::Scalar;
use ff::PrimeField;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};

/// The largest request that is read. Non-interactive PoRep at 64 GiB is about two thirds of it.
pub const MAX_REQUEST_BYTES: usize = 1 << 30;

/// A field element or a digest as Filecoin serialises it, least significant byte first.
pub(crate) type Node = [u8; 32];

/// A value, or what is wrong with the input. Callers put the field's place before the cause.
pub(crate) type Checked<T> = Result<T, String>;

/// A list inside another list. An empty one is wrong, and takes eight times its bytes in memory,
/// so it is refused before a million more are read.
#[derive(Serialize)]
#[serde(transparent)]
pub(crate) struct Filled<T>(pub Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Filled<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut items = Vec::deserialize(deserializer)?;
        items.shrink_to_fit();
        if items.is_empty() { Err(D::Error::custom("a list is empty")) } else { Ok(Self(items)) }
    }
}

impl<T> Deref for Filled<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> FromIterator<T> for Filled<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self(Vec::from_iter(items))
    }
}

pub(crate) fn check_size(bytes: usize) -> Checked<()> {
    if bytes <= MAX_REQUEST_BYTES {
        return Ok(());
    }
    Err(format!("the request has {bytes} bytes, and the limit is {MAX_REQUEST_BYTES}"))
}

pub(crate) fn check_count(field: &str, found: usize, things: &str, needed: usize) -> Checked<()> {
    if found == needed {
        return Ok(());
    }
    Err(format!("{field} has {found} {things} where the circuit needs {needed}"))
}

pub(crate) fn scalar(field: &str, node: &Node) -> Checked<Scalar> {
    Scalar::from_repr_vartime(*node)
        .ok_or_else(|| format!("{field} holds a value outside the scalar field"))
}

pub(crate) fn scalars(field: &str, nodes: &[Node]) -> Checked<Vec<Scalar>> {
    nodes.iter().map(|node| scalar(field, node)).collect()
}

/// A field that Curio sends as plain bytes.
pub(crate) fn scalar_from_bytes(field: &str, bytes: &[u8]) -> Checked<Scalar> {
    let node = bytes.try_into();
    scalar(field, node.map_err(|_| format!("{field} has {} bytes, not 32", bytes.len()))?)
}

/// Reads each of `items`, naming the place in `field` of the first bad one.
pub(crate) fn each<T, U>(
    field: &str,
    items: impl IntoIterator<Item = T>,
    mut read: impl FnMut(T) -> Checked<U>,
) -> Checked<Vec<U>> {
    let read = |(index, item)| read(item).map_err(|cause| format!("{field}[{index}]: {cause}"));
    items.into_iter().enumerate().map(read).collect()
}

/// Makes a cause from an error that may quote the input: one line, and short.
pub(crate) fn quote(error: impl Display) -> String {
    let text = format!("{error:#}");
    text.chars().take(300).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

pub(crate) fn json<'a, T: Deserialize<'a>>(what: &str, bytes: &'a [u8]) -> Checked<T> {
    if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
        return Err(format!("{what} is UTF-16; save it as UTF-8"));
    }
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
    serde_json::from_slice(bytes).map_err(|error| {
        let fault = match error.classify() {
            _ if bytes.trim_ascii().is_empty() => "is empty",
            serde_json::error::Category::Eof => "is truncated JSON",
            serde_json::error::Category::Data => "has a missing or wrong field",
            _ => "is malformed JSON",
        };
        format!("{what} {fault} ({}); make or copy it again", quote(error))
    })
}

/// Serde reserves at most 1 MiB on the word of a length field, so a false one costs little.
pub(crate) fn bincode<T: DeserializeOwned>(bytes: &[u8]) -> Checked<T> {
    bincode::deserialize(bytes).map_err(|error| match *error {
        bincode::ErrorKind::Io(_) => format!(
            "the bincode is truncated, or a length in it claims more than its {} bytes",
            bytes.len()
        ),
        _ => format!("the bincode is malformed ({})", quote(error)),
    })
}
