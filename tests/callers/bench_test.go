package callers

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	commcid "github.com/filecoin-project/go-fil-commcid"
	"github.com/filecoin-project/go-state-types/abi"
	"github.com/filecoin-project/lotus/storage/sealer/sealtasks"
	"github.com/filecoin-project/lotus/storage/sealer/storiface"
	"github.com/stretchr/testify/require"
)

type fixture struct {
	Phase1Out     []byte
	SectorSize    abi.SectorSize
	Proof         abi.RegisteredPoStProof `json:"registered_proof"`
	Randomness    []byte
	VanillaProofs [][]byte `json:"vanilla_proofs"`
}

func fixtureOf(b testing.TB, circuit string, number int) (f fixture) {
	file := filepath.Join(b.TempDir(), "request")
	require.NoError(b, program("cuzk", "fixture", circuit, "--sector", strconv.Itoa(number), "--out", file).Run())
	require.NoError(b, json.Unmarshal(must(os.ReadFile(file)), &f))
	return f
}

// BenchmarkLotus sends the worker -benchtime=Nx distinct sectors, as many at once as it asks for,
// and a WinningPoSt every two seconds meanwhile. CUZK_SIZE is the circuits' size, such as 32g.
func BenchmarkLotus(b *testing.B) {
	size := cmp.Or(os.Getenv("CUZK_SIZE"), "2k")
	sectors, winning := make([]fixture, b.N), fixtureOf(b, "winning-"+size, 1)
	for i := range sectors {
		sectors[i] = fixtureOf(b, "porep-"+size, i)
	}
	vanilla, m := winning.VanillaProofs[0], newMiner(b)
	challenge := []storiface.PostSectorChallenge{{
		SectorNumber: abi.SectorNumber(binary.LittleEndian.Uint64(vanilla)), Challenge: []uint64{},
		SealedCID: must(commcid.ReplicaCommitmentV1ToCID(vanilla[8:40])),
	}}
	challenge[0].Update = isUpdated(challenge[0].SectorNumber)
	m.sectorSize = sectors[0].SectorSize
	m.store([]sector{{Number: challenge[0].SectorNumber, vanilla: vanilla}}, nil)
	command := program("cuzk", "lotus-worker", "--listen", "127.0.0.1:0", "--state", b.TempDir(), "--commit", "--winningpost", "--allow-dev-params")
	command.Env = append(os.Environ(), m.apiInfo(workerToken))
	start(b, command)
	workers := m.workers(b, 2)
	sealer, kind := workers[sealtasks.TTCommit2], abi.RegisteredSealProof(winning.Proof)+sealProof
	atOnce := must(sealer.Info(b.Context())).Resources.ResourceSpec(kind, sealtasks.TTCommit2).MaxConcurrent

	b.ResetTimer()
	slowest, pace := time.Duration(0), time.Tick(2*time.Second)
	for sent, done := 0, 0; done < b.N; {
		for ; sent < min(b.N, done+atOnce); sent++ {
			ref := storiface.SectorRef{ID: abi.SectorID{Miner: minerID, Number: abi.SectorNumber(sent)}, ProofType: kind}
			must(sealer.SealCommit2(b.Context(), ref, sectors[sent].Phase1Out))
		}
		select {
		case result := <-m.results:
			require.Nil(b, result.err)
			done++
		case <-pace:
			began := time.Now()
			must(workers[sealtasks.TTGenerateWinningPoSt].GenerateWinningPoSt(b.Context(), winning.Proof, minerID, challenge, winning.Randomness))
			slowest = max(slowest, time.Since(began))
		}
	}
	b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s/sector")
	b.ReportMetric(slowest.Seconds(), "s/slowest-WinningPoSt")
}
