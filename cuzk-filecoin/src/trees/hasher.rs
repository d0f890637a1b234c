//! Hashing on a device, of which the CPU checks a sample.

use std::mem::take;
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use blstrs::Scalar;
use cuzk_core::backend::{Grouping, Node, Poseidon};
use cuzk_core::{Error, Prover, Result};
use ff::PrimeField;
use filecoin_hashers::{POSEIDON_CONSTANTS_2, POSEIDON_CONSTANTS_8, POSEIDON_CONSTANTS_11};
use futures::executor::block_on;
use neptune::poseidon::{Arity, PoseidonConstants};
use rayon::prelude::*;

use super::layout::ARITY;
use crate::gadgets::poseidon::Poseidon as HostPoseidon;

/// So many hashes of each row of each chunk are computed again.
const SAMPLE: usize = 64;
/// A failure costs a miner one of a sector's few tries, so a full card is waited for this long.
const ROOM_PATIENCE: Duration = Duration::from_secs(30 * 60);
const RETRY: Duration = Duration::from_secs(1);

/// [`Prover::hash`], which is all that trees need of a prover.
type Device =
    dyn Fn(Arc<Poseidon>, Grouping, Arc<Vec<Node>>, Vec<Node>) -> Result<Vec<Node>> + Send + Sync;

pub(super) struct Hasher(pub Box<Device>);

impl Hasher {
    pub fn on(prover: Arc<dyn Prover>) -> Self {
        Self(Box::new(move |poseidon, grouping, nodes, digests| {
            block_on(prover.hash(poseidon, grouping, nodes, digests))
        }))
    }

    /// The row above `children`, in TreeC or TreeR. The top of a tree may have just two.
    pub fn parents(&self, children: &mut Vec<Node>) -> Result<Vec<Node>> {
        let arity = children.len().min(ARITY);
        self.hash(Grouping::Siblings, children, blank(children.len() / arity))
    }

    /// Sets `leaves` to the hashes of the columns of `labels`, which is whole layers.
    pub fn columns(&self, labels: &mut Vec<Node>, leaves: &mut Vec<Node>) -> Result<()> {
        *leaves = self.hash(Grouping::Columns, labels, take(leaves))?;
        Ok(())
    }

    /// `nodes` is lent to the prover's thread, and comes back unchanged.
    fn hash(
        &self,
        grouping: Grouping,
        nodes: &mut Vec<Node>,
        mut digests: Vec<Node>,
    ) -> Result<Vec<Node>> {
        let count = digests.len();
        let poseidon = constants(nodes.len() / count)?;
        let lent = Arc::new(take(nodes));
        let digests = wait_for_room(|| {
            digests.resize(count, Node::default());
            self.0(poseidon.clone(), grouping, lent.clone(), take(&mut digests))
        })?;
        *nodes = Arc::unwrap_or_clone(lent);
        check_sample(grouping, nodes, &digests).map(|()| digests)
    }
}

/// Nodes for a device to read or write. Their pages are huge and already mapped, or the thread
/// that feeds the device would spend its time on them.
pub(super) fn blank(count: usize) -> Vec<Node> {
    let mut nodes = Vec::new();
    cuzk_core::reserve_huge(&mut nodes, count);
    nodes.resize(count, Node::default());
    nodes
}

/// Tries `work` again while other programs leave its card no room.
pub fn wait_for_room<T>(mut work: impl FnMut() -> Result<T>) -> Result<T> {
    let mut full_since = None;
    loop {
        let shortage = match work() {
            Err(shortage @ Error::OutOfDeviceMemory { .. }) => shortage,
            outcome => return outcome,
        };
        let since = full_since.get_or_insert_with(|| {
            tracing::warn!("waiting for room on the card: {shortage}");
            Instant::now()
        });
        if since.elapsed() > ROOM_PATIENCE {
            return Err(shortage);
        }
        thread::sleep(RETRY);
    }
}

/// The host's Poseidon is that of the witnesses, which shares no code or table with a backend's.
fn check_sample(grouping: Grouping, nodes: &[Node], digests: &[Node]) -> Result<()> {
    let count = digests.len();
    let arity = nodes.len() / count;
    let [between, within] = grouping.strides(arity, count);
    let sample = rand::seq::index::sample(&mut rand::thread_rng(), count, count.min(SAMPLE));
    sample.into_vec().into_par_iter().try_for_each(|index| {
        let element = |j| Scalar::from_repr_vartime(nodes[index * between + j * within]);
        let preimage: Vec<_> = (0..arity).map(element).collect::<Option<_>>().ok_or_else(|| {
            Error::Input("a file of the sector is damaged: it holds an impossible node".to_owned())
        })?;
        if HostPoseidon::of_arity(arity).hash(&preimage).to_repr() == digests[index] {
            return Ok(());
        }
        Err(Error::Device("it gave a wrong hash, so no tree was kept; try another".to_owned()))
    })
}

fn constants(arity: usize) -> Result<Arc<Poseidon>> {
    fn convert<A: Arity<Scalar>>(from: &PoseidonConstants<Scalar, A>) -> Result<Arc<Poseidon>> {
        let keys = from.round_constants.as_deref().unwrap_or_default();
        Poseidon::new(from.arity(), from.domain_tag, keys).map(Arc::new)
    }
    type Instance = LazyLock<Result<Arc<Poseidon>>>;
    static TWO: Instance = LazyLock::new(|| convert(&POSEIDON_CONSTANTS_2));
    static EIGHT: Instance = LazyLock::new(|| convert(&POSEIDON_CONSTANTS_8));
    static ELEVEN: Instance = LazyLock::new(|| convert(&POSEIDON_CONSTANTS_11));
    match arity {
        2 => TWO.clone(),
        8 => EIGHT.clone(),
        11 => ELEVEN.clone(),
        _ => Err(Error::Input(format!("no sector has {arity} layers"))),
    }
}
