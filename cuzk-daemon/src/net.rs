//! From a socket to a whole message: who may connect, how many may, and memory for what they send.

pub mod connections;
pub mod intake;
pub mod listen;
