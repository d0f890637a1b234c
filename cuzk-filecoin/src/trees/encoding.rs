//! A replica's node is its key's node, plus the data's times a factor.

use blst::blst_fr;
use blstrs::Scalar;
use cuzk_core::backend::Node;
use cuzk_core::{Error, Result};
use rayon::prelude::*;

use super::files::NodeFile;
use crate::gadgets::linear::MODULUS;

/// `key + scale(data)`, unless a node is outside the field. `scale` must be linear.
///
/// The plain integers are taken to be in Montgomery form. That multiplies all three by one
/// factor, and saves converting them.
pub(super) fn encode(key: &Node, data: &Node, scale: impl Fn(Scalar) -> Scalar) -> Option<Node> {
    let stored = |node: &Node| {
        let l = bytemuck::cast::<_, [u64; 4]>(*node).map(u64::from_le);
        l.iter().rev().lt(MODULUS.iter().rev()).then(|| Scalar::from(blst_fr { l }))
    };
    let sum = stored(key)? + scale(stored(data)?);
    Some(bytemuck::cast(blst_fr::from(sum).l.map(u64::to_le)))
}

/// Replaces `data` by its replica. `scale` is told the place of each node.
pub(super) fn encode_all(
    key_file: &NodeFile,
    key: &[Node],
    data: &mut [Node],
    scale: impl Fn(usize, Scalar) -> Scalar + Sync,
) -> Result<()> {
    let encoded = data.par_iter_mut().zip(key).enumerate().try_for_each(|(place, (node, key))| {
        *node = encode(key, node, |data| scale(place, data))?;
        Some(())
    });
    let path = &key_file.path;
    encoded.ok_or_else(|| Error::Input(format!("{path:?} or the data holds an impossible node")))
}
