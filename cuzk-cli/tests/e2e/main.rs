//! The `cuzk` binary, used as its users use it. All but the slow tests share one real key,
//! that of 2 KiB WindowPoSt, which takes a second to make.

mod bad_input;
mod commands;
mod daemon;
mod deployment;
mod fetch;
mod grpc;
mod operations;
mod processor;
mod server;
mod support;
