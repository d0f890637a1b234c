package callers

import (
	"slices"
	"testing"

	"github.com/filecoin-project/go-state-types/abi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// Curio's module cannot be imported, so its messages are written here by their field numbers.
const (
	kindField, proofField, vanillaField, vanillasField = 2, 4, 10, 11
	sectorField, minerField, randomnessField           = 20, 21, 22
	partitionField, oldField, newField, dataField      = 23, 30, 31, 32

	statusField, bytesField, errorField = 2, 3, 4

	porepKind, snapKind, windowKind, winningKind = 1, 2, 3, 4
	completed                                    = 1
)

type message []byte

func (m message) number(field protowire.Number, value uint64) message {
	return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), value)
}

func (m message) bytes(field protowire.Number, values ...[]byte) message {
	for _, value := range values {
		m = protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), value)
	}
	return m
}

func submission(kind uint64, proof int64) message {
	return message{}.number(kindField, kind).number(proofField, uint64(proof)).number(minerField, uint64(minerID))
}

// prove gives the proof, or else the error. ProveRequest and ProveResponse each hold one message
// in field 1, as a BytesValue holds its bytes.
func prove(t *testing.T, connection *grpc.ClientConn, request message) (proof []byte, failure string) {
	var reply wrapperspb.BytesValue
	require.NoError(t, connection.Invoke(t.Context(), "/cuzk.v1.ProvingEngine/Prove", wrapperspb.Bytes(request), &reply))
	status := uint64(0)
	for rest := reply.Value; len(rest) > 0; {
		field, kind, head := protowire.ConsumeTag(rest)
		switch value := rest[head:]; field {
		case statusField:
			status, _ = protowire.ConsumeVarint(value)
		case bytesField:
			proof, _ = protowire.ConsumeBytes(value)
		case errorField:
			failure, _ = protowire.ConsumeString(value)
		}
		rest = rest[head+protowire.ConsumeFieldValue(field, kind, rest[head:]):]
	}
	require.Equal(t, failure == "", status == completed)
	return proof, failure
}

func TestCurioGetsEveryKindOfProof(t *testing.T) {
	_, at := daemon(t, "127.0.0.1:0")
	connection := must(grpc.NewClient("dns:///"+at, grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer connection.Close()
	proves := func(request message) []byte {
		proof, failure := prove(t, connection, request)
		require.Empty(t, failure)
		return proof
	}

	commit, snap := sealingOf(t, "commit"), sealingOf(t, "update")
	commit.requireValid(t, proves(submission(porepKind, int64(sealProof)).number(sectorField, sealedSector).bytes(vanillaField, commit.file)))
	snap.requireValid(t, proves(submission(snapKind, 0).bytes(vanillasField, snap.VanillaProofs...).
		bytes(oldField, snap.CommROld).bytes(newField, snap.CommRNew).bytes(dataField, snap.CommDNew)))

	sectors := seal(t, 1, 2, 3)
	vanillas := func(kind abi.RegisteredPoStProof, sectors []sector) (all [][]byte) {
		leaves := challenges(t, kind, sectors)
		for _, s := range sectors {
			all = append(all, must(vanillaProof(kind, s, leaves[s.Number])))
		}
		return all
	}
	post := func(kind uint64, proof abi.RegisteredPoStProof, partition int, vanillas [][]byte) message {
		return submission(kind, int64(proof)).bytes(randomnessField, randomness).number(partitionField, uint64(partition)).bytes(vanillasField, vanillas...)
	}
	requireValidPoSt(t, winningPoSt, sectors[:1], proves(post(winningKind, winningPoSt, 0, vanillas(winningPoSt, sectors[:1]))))
	all := vanillas(windowPoSt, sectors)
	requireValidPoSt(t, windowPoSt, sectors, slices.Concat(proves(post(windowKind, windowPoSt, 0, all[:2])), proves(post(windowKind, windowPoSt, 1, all[2:]))))

	all[1][200] ^= 1
	_, failure := prove(t, connection, post(windowKind, windowPoSt, 0, all[:2]))
	require.Contains(t, failure, "bad input: sector 2")
}
