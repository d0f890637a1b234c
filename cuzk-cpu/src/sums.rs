//! Multi-scalar multiplication.

pub(crate) mod buckets;
pub(crate) mod digits;
pub(crate) mod msm;
mod query;

use std::marker::PhantomData;
use std::sync::Arc;

use blstrs::Scalar;
use cuzk_core::backend::{Curve, GroupId, Points, Selection, Sums};
use cuzk_core::{Placement, Result, Witness};

use self::query::Query;
use crate::Cpu;
use crate::algebra::affine::rename;
use crate::algebra::field::{Fp, Fp2};

/// Points of the group `G`, decoded.
pub struct Bases<G> {
    decoded: Decoded,
    bytes: u64,
    group: PhantomData<G>,
}

enum Decoded {
    G1(Query<Fp>),
    G2(Query<Fp2>),
}

impl Sums for Cpu {
    type Bases<G: Curve> = Bases<G>;

    fn load_bases<G: Curve>(&self, points: Points<G>, _: &dyn Fn() -> bool) -> Result<Bases<G>> {
        let decoded = match G::ID {
            GroupId::G1 => Decoded::G1(Query::decode(&points)?),
            GroupId::G2 => Decoded::G2(Query::decode(&points)?),
        };
        Ok(Bases { decoded, bytes: (points.count() * G::POINT_BYTES) as u64, group: PhantomData })
    }

    fn placement<G: Curve>(&self, bases: &Bases<G>) -> Placement {
        Placement { resident_bytes: bases.bytes, streamed_bytes: 0 }
    }

    /// Nothing is streamed, so witnesses gain nothing by waiting for each other.
    fn batch_size(&self, _: &[&Witness]) -> usize {
        1
    }

    fn msm<G: Curve>(&self, bases: &Bases<G>, scalars: Vec<Scalar>) -> Result<G> {
        match &bases.decoded {
            Decoded::G1(query) => query.msm(&scalars).map(rename),
            Decoded::G2(query) => query.msm(&scalars).map(rename),
        }
    }

    fn witness_msm<G: Curve>(
        &self,
        bases: &Bases<G>,
        selection: &Selection,
        witnesses: &[Arc<Witness>],
    ) -> Result<Vec<G>> {
        let sum = |witness: &Arc<Witness>| match &bases.decoded {
            Decoded::G1(query) => query.witness_msm(selection, witness).map(rename),
            Decoded::G2(query) => query.witness_msm(selection, witness).map(rename),
        };
        witnesses.iter().map(sum).collect()
    }
}
