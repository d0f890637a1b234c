//! A remote worker for `lotus-miner`, which takes commit phase 2, SnapDeals and both PoSts.
//!
//! A call passes through `server` (HTTP and tokens) to `api` (JSON-RPC), and on to `sealing` or
//! `post`, which have a daemon prove. `miner` makes the calls in the other direction, `offers`
//! decides which tasks the miner hears of, and `life` starts and stops it all.
//!
//! This crate is a part of the `cuzk` command, and offers no Rust API of its own.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod api;
mod blocking;
mod check;
mod journal;
mod life;
mod miner;
mod offers;
mod post;
mod sealing;
mod server;
mod storage;
mod wire;
mod worker;

pub use self::check::check;
pub use self::life::run;
pub use self::miner::Miner;
pub use self::wire::commitment;
pub use self::worker::Settings;
