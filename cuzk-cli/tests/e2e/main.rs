//! The `cuzk` binary, used as its users use it. Most tests share one real key, that of 2 KiB
//! WindowPoSt, which takes a second to make.

mod bad_input;
mod browser;
mod cards;
mod commands;
mod daemon;
mod deployment;
#[path = "../../../tests/tests/fakes/mod.rs"]
mod fakes;
mod fetch;
mod front;
mod grpc;
mod health;
mod keys;
mod lotus_bench;
mod miner;
mod operations;
mod page;
mod prepared;
mod processor;
mod promises;
mod restarts;
mod sector_files;
mod sectors;
mod server;
mod soak;
mod support;
mod traffic;
mod trees;
mod upload;
