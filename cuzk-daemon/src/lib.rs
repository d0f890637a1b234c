//! The one proving service. Curio calls it over gRPC, and so do the Lotus worker and the Damocles
//! processor, through a [`Service`].
//!
//! | Module | Its job |
//! |---|---|
//! | `config` | The configuration file |
//! | `engine` | Devices and keys behind a scheduler |
//! | `jobs` | Jobs' ids, results and records |
//! | `net` | Who may connect, and memory for their messages |
//! | `observe` | Health, status, metrics and the page |
//! | `grpc`, `serve` | The methods, and the daemon's life |
//! | `client` | Calling a daemon, and starting one where there is none |
//!
//! Each imports only those above it. Only this crate knows protobuf. It is a part of the `cuzk`
//! command, and offers no Rust API of its own.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod client;
mod config;
mod doctor;
mod engine;
mod error;
mod grpc;
mod jobs;
mod net;
mod observe;
mod serve;
mod signals;
mod wire;

pub use client::{Answer, Client, Launcher, MemorySample, SEALING_PATIENCE, Service};
pub use config::{
    Address, CONFIG_HELP, Config, LogFormat, Overrides, PARAMS_HELP, default_file,
    ignored_variables,
};
pub use doctor::{Finding, examine};
pub use engine::devices::{open_first, open_unless_hung, taken_by_others, unless_hung, uuid};
pub use engine::failure::shorten;
pub use error::{Error, Result};
pub use net::connections::{Limited, Peer, Tally};
pub use serve::serve;
pub use signals::StopSignals;
