//! The plain path: a request read by Filecoin's types, checked by its vanilla verifier, and
//! given to its gadgets.

use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::Scalar;
use cuzk_core::{Error, Result};
use filecoin_hashers::poseidon::{PoseidonDomain, PoseidonHasher};
use filecoin_proofs::parameters::public_params;
use filecoin_proofs::{
    DefaultPieceHasher, FallbackPoStSectorProof, MerkleTreeTrait, SECTOR_SIZE_32_GIB,
    SECTOR_SIZE_64_GIB, SectorShapeBase, SectorShapeSub8, SectorShapeTop2, VanillaSealProof,
};
use filecoin_proofs_api::seal::SealCommitPhase1Output;
use storage_proofs_core::compound_proof::CompoundProof;
use storage_proofs_core::proof::ProofScheme;
use storage_proofs_porep::stacked::{self, StackedCircuit, StackedCompound, StackedDrg, Tau};
use storage_proofs_post::fallback::{
    self, FallbackPoStCircuit, FallbackPoStCompound, PublicSector,
};
use storage_proofs_update::constants::h_default;
use storage_proofs_update::{
    EmptySectorUpdate, EmptySectorUpdateCircuit, EmptySectorUpdateCompound,
};

use super::Fallible;
use crate::file::Outline;
use crate::registry::POST_PROOFS;
use crate::{CircuitId, Kind, Request, Submission, input};

const REJECTED: &str = "its vanilla verifier rejects the proof";

/// Filecoin's own circuit for one partition, with its values. It is a bellperson `Circuit`.
pub struct StockCircuit(AnySize);

enum AnySize {
    Base(AnyKind<SectorShapeBase>),
    Sub8(AnyKind<SectorShapeSub8>),
    Top2(AnyKind<SectorShapeTop2>),
}

pub(crate) trait ReplicaTree: MerkleTreeTrait<Hasher = PoseidonHasher> + 'static {}
impl<T: MerkleTreeTrait<Hasher = PoseidonHasher> + 'static> ReplicaTree for T {}

enum AnyKind<T: ReplicaTree> {
    Porep(Box<StackedCircuit<T, DefaultPieceHasher>>),
    Post(FallbackPoStCircuit<T>),
    Snap(Box<EmptySectorUpdateCircuit<T>>),
}

impl Circuit<Scalar> for StockCircuit {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        match self.0 {
            AnySize::Base(circuit) => circuit.synthesize(cs),
            AnySize::Sub8(circuit) => circuit.synthesize(cs),
            AnySize::Top2(circuit) => circuit.synthesize(cs),
        }
    }
}

impl<T: ReplicaTree> Circuit<Scalar> for AnyKind<T> {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        match self {
            Self::Porep(circuit) => Circuit::synthesize(*circuit, cs),
            Self::Post(circuit) => circuit.synthesize(cs),
            Self::Snap(circuit) => circuit.synthesize(cs),
        }
    }
}

/// Filecoin's own circuit for one partition of a request, for bellperson's prover or for
/// `Witness::synthesize`.
pub fn circuit(submission: &Submission, partition: usize) -> Result<StockCircuit> {
    // Filecoin's types panic on much that this refuses.
    let request = Request::from_submission(submission)?;
    request.check_partition(partition)?;
    let id = request.circuit();
    let circuit = match id.sector_size() {
        SECTOR_SIZE_64_GIB => any_kind(id, submission, partition).map(AnySize::Top2),
        SECTOR_SIZE_32_GIB => any_kind(id, submission, partition).map(AnySize::Sub8),
        _ => any_kind(id, submission, partition).map(AnySize::Base),
    };
    circuit.map(StockCircuit).map_err(|cause| {
        Error::Input(format!("Filecoin's library refuses the request: {}", input::quote(cause)))
    })
}

fn any_kind<T: ReplicaTree>(id: CircuitId, fields: &Submission, k: usize) -> Fallible<AnyKind<T>> {
    Ok(match id.kind() {
        Kind::Porep => AnyKind::Porep(Box::new(porep(fields, k)?)),
        Kind::WinningPost | Kind::WindowPost => AnyKind::Post(post(fields)?.0),
        Kind::Snap => AnyKind::Snap(Box::new(snap(id, fields, k)?)),
    })
}

fn domain<D: From<[u8; 32]>>(bytes: &[u8]) -> Fallible<D> {
    Ok(<[u8; 32]>::try_from(bytes)?.into())
}

fn porep<T: ReplicaTree>(
    fields: &Submission,
    k: usize,
) -> Fallible<StackedCircuit<T, DefaultPieceHasher>> {
    let json = Outline::read("vanilla_proof", &fields.vanilla_proof)?.commit_output()?;
    let output: SealCommitPhase1Output = input::json("vanilla_proof", &json)?;
    let proofs: Vec<Vec<VanillaSealProof<T>>> = output.vanilla_proofs.try_into()?;
    let params = public_params::<T>(&output.registered_proof.as_v1_config())?;
    let inputs = stacked::PublicInputs {
        replica_id: output.replica_id,
        seed: Some(output.seed),
        tau: Some(Tau { comm_d: output.comm_d.into(), comm_r: output.comm_r.into() }),
        k: None,
    };
    if !StackedDrg::verify_all_partitions(&params, &inputs, &proofs)? {
        return Err(REJECTED.into());
    }
    Ok(StackedCompound::circuit(&inputs, (), &proofs[k], &params, None)?)
}

/// Also gives the public inputs that the verifier derives if this is the first partition.
pub(crate) fn post<T: ReplicaTree>(
    fields: &Submission,
) -> Fallible<(FallbackPoStCircuit<T>, Vec<Scalar>)> {
    let registered = POST_PROOFS[fields.registered_proof as usize];
    let config = registered.as_v1_config();
    let params = crate::post::params(registered);
    let proofs: Vec<FallbackPoStSectorProof<T>> =
        input::each("vanilla_proofs", &fields.vanilla_proofs, |bytes| input::bincode(bytes))?;
    let mut sectors: Vec<_> = proofs
        .iter()
        .map(|proof| PublicSector { id: proof.sector_id, comm_r: proof.comm_r })
        .collect();
    let mut k = fields.partition_index as usize;
    if fields.kind == Kind::WinningPost {
        sectors = vec![sectors[0].clone(); params.sector_count];
        k = 0;
    }
    let randomness = domain(&fields.randomness)?;
    let prover_id = PoseidonDomain::default();
    let inputs = fallback::PublicInputs { randomness, prover_id, sectors, k: Some(k) };
    // This pads the partition and runs the vanilla verifier.
    let proof =
        filecoin_proofs::single_partition_vanilla_proofs(&config, &params, &inputs, &proofs)?;
    Ok((
        FallbackPoStCompound::circuit(&inputs, Default::default(), &proof, &params, None)?,
        FallbackPoStCompound::<T>::generate_public_inputs(&inputs, &params, None)?,
    ))
}

fn snap<T: ReplicaTree>(
    id: CircuitId,
    fields: &Submission,
    k: usize,
) -> Fallible<EmptySectorUpdateCircuit<T>> {
    let params = storage_proofs_update::PublicParams::from_sector_size(id.sector_size());
    let inputs = storage_proofs_update::PublicInputs {
        k,
        comm_r_old: domain(&fields.comm_r_old)?,
        comm_d_new: domain(&fields.comm_d_new)?,
        comm_r_new: domain(&fields.comm_r_new)?,
        h: h_default(params.sector_nodes),
    };
    let proof = input::bincode(&fields.vanilla_proofs[k])?;
    if !EmptySectorUpdate::<T>::verify(&params, &inputs, &proof)? {
        return Err(REJECTED.into());
    }
    Ok(EmptySectorUpdateCompound::circuit(&inputs, (), &proof, &params, None)?)
}
