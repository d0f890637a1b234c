//! The chain's numbers for registered proofs, which follow Filecoin's order of declaration.

use filecoin_proofs_api::{RegisteredPoStProof, RegisteredSealProof, RegisteredUpdateProof};

use crate::input::Checked;
use crate::{CircuitId, Kind};

pub(crate) const SEAL_PROOFS: [RegisteredSealProof; 20] = {
    use RegisteredSealProof::*;
    [
        StackedDrg2KiBV1,
        StackedDrg8MiBV1,
        StackedDrg512MiBV1,
        StackedDrg32GiBV1,
        StackedDrg64GiBV1,
        StackedDrg2KiBV1_1,
        StackedDrg8MiBV1_1,
        StackedDrg512MiBV1_1,
        StackedDrg32GiBV1_1,
        StackedDrg64GiBV1_1,
        StackedDrg2KiBV1_1_Feat_SyntheticPoRep,
        StackedDrg8MiBV1_1_Feat_SyntheticPoRep,
        StackedDrg512MiBV1_1_Feat_SyntheticPoRep,
        StackedDrg32GiBV1_1_Feat_SyntheticPoRep,
        StackedDrg64GiBV1_1_Feat_SyntheticPoRep,
        StackedDrg2KiBV1_2_Feat_NonInteractivePoRep,
        StackedDrg8MiBV1_2_Feat_NonInteractivePoRep,
        StackedDrg512MiBV1_2_Feat_NonInteractivePoRep,
        StackedDrg32GiBV1_2_Feat_NonInteractivePoRep,
        StackedDrg64GiBV1_2_Feat_NonInteractivePoRep,
    ]
};

pub(crate) const POST_PROOFS: [RegisteredPoStProof; 15] = {
    use RegisteredPoStProof::*;
    [
        StackedDrgWinning2KiBV1,
        StackedDrgWinning8MiBV1,
        StackedDrgWinning512MiBV1,
        StackedDrgWinning32GiBV1,
        StackedDrgWinning64GiBV1,
        StackedDrgWindow2KiBV1,
        StackedDrgWindow8MiBV1,
        StackedDrgWindow512MiBV1,
        StackedDrgWindow32GiBV1,
        StackedDrgWindow64GiBV1,
        StackedDrgWindow2KiBV1_2,
        StackedDrgWindow8MiBV1_2,
        StackedDrgWindow512MiBV1_2,
        StackedDrgWindow32GiBV1_2,
        StackedDrgWindow64GiBV1_2,
    ]
};

pub(crate) const UPDATE_PROOFS: [RegisteredUpdateProof; 5] = {
    use RegisteredUpdateProof::*;
    [StackedDrg2KiBV1, StackedDrg8MiBV1, StackedDrg512MiBV1, StackedDrg32GiBV1, StackedDrg64GiBV1]
};

/// `number` as a position in its kind's table.
pub(crate) fn position(kind: Kind, number: u64) -> Checked<usize> {
    let (first, last) = match kind {
        Kind::Porep => (0, 19),
        Kind::WindowPost => (5, 14),
        Kind::WinningPost | Kind::Snap => (0, 4),
    };
    if (first..=last).contains(&number) {
        return Ok(number as usize);
    }
    Err(format!("registered_proof {number} is not a {kind} proof; those are {first} to {last}"))
}

impl CircuitId {
    /// Interactive PoRep V1_1 at this size.
    pub(crate) fn seal_proof(self) -> RegisteredSealProof {
        SEAL_PROOFS[self.number_from(5)]
    }

    pub(crate) fn non_interactive_proof(self) -> RegisteredSealProof {
        SEAL_PROOFS[self.number_from(15)]
    }

    /// WinningPoSt, or else WindowPoSt V1_2, at this size.
    #[doc(hidden)]
    pub fn post_proof(self) -> RegisteredPoStProof {
        POST_PROOFS[self.number_from(if self.kind() == Kind::WinningPost { 0 } else { 10 })]
    }

    /// SnapDeals at this size.
    #[doc(hidden)]
    pub fn update_proof(self) -> RegisteredUpdateProof {
        UPDATE_PROOFS[self.number_from(0)]
    }
}

/// The miner's actor id as unsigned LEB128, padded with zeros.
pub(crate) fn prover_id(miner: u64) -> [u8; 32] {
    let mut id = [0; 32];
    for (byte, shift) in id.iter_mut().zip((0..u64::BITS).step_by(7)) {
        let rest = miner >> shift;
        *byte = (rest & 0x7f) as u8 | u8::from(rest > 0x7f) << 7;
    }
    id
}

/// The miner whose prover id this is, if it is one's.
pub(crate) fn miner_of(id: [u8; 32]) -> Option<u64> {
    let digits = id.iter().zip((0..u64::BITS).step_by(7));
    let miner = digits.fold(0, |miner, (byte, shift)| miner | u64::from(byte & 0x7f) << shift);
    (prover_id(miner) == id).then_some(miner)
}

/// The PoSt of this `kind` that has the chain's `number`.
pub fn post_proof(kind: Kind, number: u64) -> Checked<RegisteredPoStProof> {
    let proof = POST_PROOFS.get(position(kind, number)?).copied();
    proof
        .filter(|_| matches!(kind, Kind::WindowPost | Kind::WinningPost))
        .ok_or_else(|| format!("{kind} is not a PoSt"))
}

/// Refuses a proof number for `id` when every one of the `paths` is that of another size of sector.
pub(crate) fn check_size_of_paths(
    id: CircuitId,
    number: u64,
    mut paths: impl Iterator<Item = u32>,
) -> Checked<()> {
    let first = paths.next().filter(|&bits| bits != id.replica_tree().node_bits);
    let is_theirs = |other: &CircuitId| {
        other.kind() == id.kind() && Some(other.replica_tree().node_bits) == first
    };
    match CircuitId::all().find(is_theirs).filter(|_| paths.all(|bits| Some(bits) == first)) {
        Some(other) => Err(format!(
            "registered_proof {number} is for {id}, but the vanilla proofs are for {other}; give \
             the proof number of their size, which is {}",
            other.number_from(number as usize - id.number_from(0))
        )),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_are_in_the_order_of_declaration() {
        assert!(SEAL_PROOFS.map(|proof| proof as usize).into_iter().eq(0..20));
        assert!(POST_PROOFS.map(|proof| proof as usize).into_iter().eq(0..15));
        assert!(UPDATE_PROOFS.map(|proof| proof as usize).into_iter().eq(0..5));
    }

    #[test]
    fn prover_ids_are_leb128() {
        let largest = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1];
        let cases: [(u64, &[u8]); 5] =
            [(0, &[]), (127, &[0x7f]), (128, &[0x80, 1]), (1000, &[0xe8, 7]), (u64::MAX, &largest)];
        for (miner, bytes) in cases {
            let mut expected = [0; 32];
            expected[..bytes.len()].copy_from_slice(bytes);
            assert_eq!(prover_id(miner), expected);
            assert_eq!(miner_of(expected), Some(miner));
        }
        assert_eq!(miner_of([1; 32]), None);
    }
}
