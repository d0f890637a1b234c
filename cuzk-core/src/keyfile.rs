//! Reading and writing keys: bellperson's `.params` and `.vk` files, and cuzk's prepared keys.

mod draft;
mod parameters;
mod points;
pub(crate) mod prepared;
mod stamp;
mod storage;

pub(crate) use self::draft::Draft;
pub(crate) use self::parameters::{
    FIXED_POINTS_BYTES, LENGTH_BYTES, LISTS, Queries, Source, list_lengths,
};
pub use self::parameters::{Parameters, VerifyingKey, read_verifying_key, write_verifying_key};
pub use self::points::Points;
pub(crate) use self::prepared::Prepared;
pub use self::stamp::FileStamp;
pub(crate) use self::storage::{Storage, read_at, write_at};
