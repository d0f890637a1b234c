//! The kinds of value in a configuration file.

use std::fmt::{self, Display};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use cuzk::Device;
use ipnet::IpNet;
use serde::de::{self, Deserialize, Deserializer};

/// A value parsed from a string, or from a bare number's digits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Text<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        text_of(deserializer)?.parse().map(Text).map_err(de::Error::custom)
    }
}

fn text_of<'de, D: Deserializer<'de>>(value: D) -> Result<String, D::Error> {
    match toml::Value::deserialize(value)? {
        toml::Value::String(text) => Ok(text.trim().to_owned()),
        other => Ok(other.to_string()),
    }
}

/// Where a daemon listens: `unix://PATH` or `HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// A Unix socket.
    Unix(PathBuf),
    /// A TCP port.
    Tcp(SocketAddr),
    /// The named socket of a daemon that its callers have started, and that ends with the last.
    Shared(String),
}

impl Address {
    /// What the text of [`Address::Shared`] starts with, as gRPC writes such an address.
    pub(crate) const SHARED: &str = "unix-abstract:";
}

impl Default for Address {
    fn default() -> Self {
        Self::Unix("/run/curio/cuzk.sock".into())
    }
}

/// `HOST:PORT`, with or without a scheme. Callers of a name such as `localhost` mostly use IPv4.
fn resolve(text: &str) -> Option<SocketAddr> {
    let text =
        ["tcp://", "http://"].iter().find_map(|scheme| text.strip_prefix(scheme)).unwrap_or(text);
    text.trim_end_matches('/').to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6)
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(name) = text.strip_prefix(Self::SHARED) {
            return Ok(Self::Shared(name.to_owned()));
        }
        let address = match text.strip_prefix("unix://").or_else(|| text.strip_prefix("unix:")) {
            Some(path) => (!path.is_empty()).then(|| Self::Unix(path.into())),
            None => resolve(text).map(Self::Tcp),
        };
        address.ok_or_else(|| {
            format!("{text:?} is not an address; use unix://PATH, or HOST:PORT as in 0.0.0.0:9820")
        })
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
            Self::Tcp(address) => address.fmt(f),
            Self::Shared(name) => write!(f, "{}{name}", Self::SHARED),
        }
    }
}

/// An empty text means no status port.
pub fn status_address<'de, D: Deserializer<'de>>(value: D) -> Result<Option<SocketAddr>, D::Error> {
    let text = text_of(value)?;
    let wrong = || de::Error::custom(format!("{text:?} is not HOST:PORT, such as 127.0.0.1:9821"));
    (!text.is_empty()).then(|| resolve(&text).ok_or_else(wrong)).transpose()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Network(pub IpNet);

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network.map(Self).map_err(|_| format!("{text:?} is not a network, such as 10.0.0.0/8"))
    }
}

fn bytes_in(text: &str) -> Result<u64, String> {
    let bytes = text.parse().map(|ByteSize(bytes)| bytes);
    bytes.map_err(|_| format!("{text:?} is not a size, such as \"64GiB\" or \"500MB\""))
}

/// Reads a `u64` of bytes, or an `Option` of one.
pub fn size<'de, D: Deserializer<'de>, T: From<u64>>(value: D) -> Result<T, D::Error> {
    bytes_in(&text_of(value)?).map(T::from).map_err(de::Error::custom)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Budget {
    Auto,
    Bytes(u64),
}

impl FromStr for Budget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("auto") {
            return Ok(Self::Auto);
        }
        bytes_in(text).map(Self::Bytes).map_err(|why| why + ", nor \"auto\"")
    }
}

/// Reads a `Duration`, or an `Option` of one.
pub fn time<'de, D: Deserializer<'de>, T: From<Duration>>(value: D) -> Result<T, D::Error> {
    let text = text_of(value)?;
    let units = [("h", 3600), ("m", 60), ("s", 1), ("", 1)];
    let seconds = units.into_iter().find_map(|(unit, seconds): (_, u64)| {
        Some(u64::from(text.strip_suffix(unit)?.trim_end().parse::<u32>().ok()?) * seconds)
    });
    let wrong = || format!("{text:?} is not a duration, such as \"90s\", \"5m\" or \"1h\"");
    seconds.map(Duration::from_secs).map(T::from).ok_or_else(|| de::Error::custom(wrong()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DeviceName {
    Index(usize),
    Uuid(u128),
}

impl DeviceName {
    pub fn matches(self, device: &Device) -> bool {
        match self {
            Self::Index(index) => device.index == index,
            Self::Uuid(uuid) => device.uuid == Some(uuid.to_be_bytes()),
        }
    }
}

impl FromStr for DeviceName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.trim_start_matches("GPU-").trim_start_matches("MIG-").replace('-', "");
        let name = match digits.len() {
            32 => u128::from_str_radix(&digits, 16).map(Self::Uuid),
            _ => text.parse().map(Self::Index),
        };
        name.map_err(|_| {
            format!("{text:?} is not a device's index, nor its UUID in `nvidia-smi -L`")
        })
    }
}

impl Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => index.fmt(f),
            Self::Uuid(uuid) => {
                let hex = format!("{uuid:032x}");
                let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|digits| &hex[digits]);
                write!(f, "GPU-{}", groups.join("-"))
            }
        }
    }
}
