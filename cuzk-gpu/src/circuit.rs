//! Shapes and witnesses on the device, and their products.

pub(crate) mod matrices;
pub(crate) mod witness;
