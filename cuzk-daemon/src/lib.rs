//! A proving daemon that speaks Curio's protocol, and a client for it.
//!
//! A call passes through `listen` (who may connect), `connections` (how many), `intake` (memory
//! for its bytes), `service` (gRPC) and `jobs` (ids, sharing and results) to `engine`, which holds
//! the devices and keys behind a scheduler. `monitor` tells how all that is going. Only this crate knows protobuf.
//!
//! This crate is a part of the `cuzk` command, and offers no Rust API of its own.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod client;
mod config;
mod connections;
mod devices;
mod doctor;
mod engine;
mod error;
mod failure;
mod health;
mod history;
mod intake;
mod jobs;
mod keys;
mod listen;
mod metrics;
mod monitor;
mod page;
mod report;
mod serve;
mod service;
mod shares;
mod status;
mod wire;

pub use client::{Answer, Client, DaemonMemory};
pub use config::{Address, Config, DEFAULT_FILE, LogFormat, Overrides};
pub use devices::{taken_by_others, uuid};
pub use doctor::{Finding, examine};
pub use error::{Error, Result};
pub use failure::shorten;
pub use serve::serve;
