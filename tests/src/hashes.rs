//! Filecoin's instances of Poseidon, as cuzk takes them and as neptune computes them.

use std::sync::{Arc, LazyLock};

use blstrs::Scalar;
use cuzk_core::backend::{Node, Poseidon};
use generic_array::typenum::{U2, U8, U11};
use neptune::poseidon::{Arity, PoseidonConstants};
use rayon::prelude::*;

type Hash = Box<dyn Fn(&[Scalar]) -> Scalar + Send + Sync>;

/// One arity's hash.
pub struct Instance {
    /// Its constants, for a backend.
    pub poseidon: Arc<Poseidon>,
    neptune: Hash,
}

impl Instance {
    fn new<A: Arity<Scalar> + Send + Sync + 'static>() -> Self {
        let constants = PoseidonConstants::<Scalar, A>::new();
        let keys = constants.round_constants.as_deref().expect("new constants have them");
        let poseidon = Poseidon::new(constants.arity(), constants.domain_tag, keys);
        let hash =
            move |preimage: &[_]| neptune::Poseidon::new_with_preimage(preimage, &constants).hash();
        Self { poseidon: Arc::new(poseidon.expect("they are whole")), neptune: Box::new(hash) }
    }

    /// The digest of each run of siblings in `values`.
    pub fn by_neptune(&self, values: &[Scalar]) -> Vec<Node> {
        let preimages = values.par_chunks(self.poseidon.arity());
        preimages.map(|preimage| (self.neptune)(preimage).to_bytes_le()).collect()
    }
}

/// The instance of arity 2 or 8, and otherwise that of 11.
pub fn instance(arity: usize) -> &'static Instance {
    static TWO: LazyLock<Instance> = LazyLock::new(Instance::new::<U2>);
    static EIGHT: LazyLock<Instance> = LazyLock::new(Instance::new::<U8>);
    static ELEVEN: LazyLock<Instance> = LazyLock::new(Instance::new::<U11>);
    match arity {
        2 => &TWO,
        8 => &EIGHT,
        _ => &ELEVEN,
    }
}
