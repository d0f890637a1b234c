package callers

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	commcid "github.com/filecoin-project/go-fil-commcid"
	"github.com/filecoin-project/go-jsonrpc"
	"github.com/filecoin-project/go-state-types/abi"
	"github.com/filecoin-project/lotus/api"
	"github.com/filecoin-project/lotus/storage/sealer/sealtasks"
	"github.com/filecoin-project/lotus/storage/sealer/storiface"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
)

var (
	inProcess = []string{"--backend", "cpu", "--allow-dev-params"}
	sectorRef = storiface.SectorRef{ID: abi.SectorID{Miner: minerID, Number: sealedSector}, ProofType: sealProof}
)

// worker starts one that logs all it can, and checks at the end that no token is among that.
func worker(t testing.TB, apiInfo, state string, flags ...string) *process {
	command := program("cuzk", slices.Concat([]string{"lotus-worker", "--listen", "127.0.0.1:0", "--state", state}, flags)...)
	command.Env = append(os.Environ(), apiInfo, "RUST_LOG=debug,cuzk_lotus=trace,jsonrpsee=trace,reqwest=trace,hyper_util=trace")
	p := start(t, command)
	t.Cleanup(func() { require.NotContains(t, p.log(), ".secret") })
	return p
}

func (m *miner) worker(flags ...string) *process {
	return worker(m.t, m.apiInfo(workerToken), m.t.TempDir(), flags...)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func challenged(t *testing.T, proof abi.RegisteredPoStProof, sectors []sector) (all []storiface.PostSectorChallenge) {
	leaves := challenges(t, proof, sectors)
	for _, s := range sectors {
		all = append(all, storiface.PostSectorChallenge{
			SealProof: sealProof, SectorNumber: s.Number, Challenge: leaves[s.Number], Update: isUpdated(s.Number),
			SealedCID: must(commcid.ReplicaCommitmentV1ToCID(s.CommR[:])),
		})
	}
	return all
}

// proveWindow sends each partition as Lotus's manager does, and joins what comes back.
func proveWindow(t *testing.T, w api.Worker, kind abi.RegisteredPoStProof, sectors []sector) (proof []byte, skipped []abi.SectorNumber) {
	for index, partition := range slices.Collect(slices.Chunk(challenged(t, kind, sectors), 2)) {
		result, err := w.GenerateWindowPoSt(t.Context(), kind, minerID, partition, index, randomness)
		require.NoError(t, err)
		for _, id := range result.Skipped {
			require.Equal(t, minerID, id.Miner)
			skipped = append(skipped, id.Number)
		}
		if len(result.Skipped) == 0 {
			require.Equal(t, kind, result.PoStProofs.PoStProof)
			proof = append(proof, result.PoStProofs.ProofBytes...)
		}
	}
	return proof, skipped
}

func update(t *testing.T, w api.Worker, snap sealing) storiface.CallID {
	key, replica := must(commcid.ReplicaCommitmentV1ToCID(snap.CommROld)), must(commcid.ReplicaCommitmentV1ToCID(snap.CommRNew))
	call, err := w.ProveReplicaUpdate2(t.Context(), sectorRef, key, replica, must(commcid.DataCommitmentV1ToCID(snap.CommDNew)), snap.VanillaProofs)
	require.NoError(t, err)
	require.Equal(t, sectorRef.ID, call.Sector)
	return call
}

func (m *miner) requireProof(t *testing.T, call storiface.CallID, of sealing) {
	t.Helper()
	m.requireProofs(t, []storiface.CallID{call}, of)
}

// requireProofs takes them in any order.
func (m *miner) requireProofs(t *testing.T, calls []storiface.CallID, of sealing) {
	t.Helper()
	var answered []storiface.CallID
	for range calls {
		result := receive(t, m.results)
		require.Nil(t, result.err)
		of.requireValid(t, result.proof)
		answered = append(answered, result.call)
	}
	require.ElementsMatch(t, calls, answered)
}

func TestLotusGetsEveryKindOfProof(t *testing.T) {
	for name, flags := range map[string]func(*testing.T) []string{
		"on its own daemon":      func(*testing.T) []string { return inProcess },
		"through a named daemon": func(t *testing.T) []string { _, at := daemon(t, "127.0.0.1:0"); return []string{"--daemon", at} },
	} {
		t.Run(name, func(t *testing.T) {
			m, sectors := newMiner(t), seal(t, 1, 2, 3, 4, 5, 6, 7)
			m.worker(slices.Concat(flags(t), []string{"--commit", "--prove-replica-update2", "--windowpost", "--winningpost"})...)
			m.store(sectors, nil)
			workers := m.workers(t, 3)
			sealer, sessions := workers[sealtasks.TTCommit2], map[uuid.UUID]bool{}
			for task, w := range workers {
				info := must(w.Info(t.Context()))
				limits := map[sealtasks.TaskType]int{sealtasks.TTCommit2: 6, sealtasks.TTProveReplicaUpdate2: 6, sealtasks.TTGenerateWindowPoSt: 2}
				needs := info.Resources.ResourceSpec(abi.RegisteredSealProof_StackedDrg32GiBV1_1_Feat_SyntheticPoRep, task)
				require.Equal(t, storiface.Resources{MaxParallelism: 1, MaxConcurrent: limits[task]}, needs)
				require.True(t, info.IgnoreResources && info.Resources.CPUs > 0 && info.Resources.MemPhysical > 0)
				require.Empty(t, must(w.Paths(t.Context())))
				sessions[must(w.Session(t.Context()))] = true
			}
			require.Len(t, sessions, 3)

			commit := sealingOf(t, "commit")
			call := must(sealer.SealCommit2(t.Context(), sectorRef, commit.Phase1Out))
			proofs, err := workers[sealtasks.TTGenerateWinningPoSt].GenerateWinningPoSt(t.Context(), winningPoSt, minerID, challenged(t, winningPoSt, sectors[:1]), randomness)
			require.NoError(t, err)
			require.Equal(t, winningPoSt, proofs[0].PoStProof)
			requireValidPoSt(t, winningPoSt, sectors[:1], proofs[0].ProofBytes)
			m.requireProof(t, call, commit)

			snap := sealingOf(t, "update")
			m.requireProof(t, update(t, sealer, snap), snap)

			sectors[1].lose(t)
			sectors[4].corrupt(t)
			_, skipped := proveWindow(t, workers[sealtasks.TTGenerateWindowPoSt], windowPoSt, sectors)
			require.Equal(t, []abi.SectorNumber{2, 5}, skipped)
			good := slices.Concat(sectors[:1], sectors[2:4], sectors[5:])
			for _, kind := range []abi.RegisteredPoStProof{windowPoSt, abi.RegisteredPoStProof_StackedDrgWindow2KiBV1} {
				proof, _ := proveWindow(t, workers[sealtasks.TTGenerateWindowPoSt], kind, good)
				requireValidPoSt(t, kind, good, proof)
			}

			otherSector := storiface.SectorRef{ID: abi.SectorID{Miner: minerID, Number: 10}, ProofType: sealProof}
			must(sealer.SealCommit2(t.Context(), otherSector, commit.Phase1Out))
			require.Contains(t, receive(t, m.results).err.Message, "sector 10")
		})
	}
}

func TestLotusSkipsSectorsWhoseStorageHangsLiesOrIsUnknown(t *testing.T) {
	m, sectors := newMiner(t), seal(t, 1, 2, 3, 4, 5, 6)
	m.worker(append(inProcess, "--windowpost", "--read-timeout", "10")...)
	m.store(sectors[:5], func(ctx context.Context, number abi.SectorNumber, vanilla []byte) []byte {
		switch number {
		case 1:
			<-ctx.Done()
		case 2:
			vanilla[200] ^= 1
		case 3:
			vanilla[8] ^= 1
		}
		return vanilla
	})
	_, skipped := proveWindow(t, m.workers(t, 1)[sealtasks.TTGenerateWindowPoSt], windowPoSt, sectors)
	require.Equal(t, []abi.SectorNumber{1, 2, 3, 6}, skipped)
}

func TestLotusLosesNoSectorWhenEitherSideRestarts(t *testing.T) {
	m, state, snap := newMiner(t), t.TempDir(), sealingOf(t, "update")
	restart := func() (*process, api.Worker) {
		p := worker(t, m.apiInfo(workerToken), state, append(inProcess, "--prove-replica-update2")...)
		return p, m.workers(t, 1)[sealtasks.TTProveReplicaUpdate2]
	}
	p, w := restart()

	t.Log("the miner restarts during a proof")
	call := update(t, w, snap)
	m.stop()
	p.until(t, "the result is kept")
	m.start()
	m.requireProof(t, call, snap)
	w = m.workers(t, 1)[sealtasks.TTProveReplicaUpdate2]

	t.Log("the worker is killed with one result kept")
	call = update(t, w, snap)
	m.stop()
	p.until(t, "the result is kept.*call="+call.ID.String())
	p.kill()
	m.start()
	p, w = restart()
	m.requireProof(t, call, snap)

	t.Log("the worker is killed with two sectors open")
	calls := []storiface.CallID{update(t, w, snap), update(t, w, snap)}
	p.kill()
	p, w = restart()
	m.requireProofs(t, calls, snap)

	t.Log("the worker is asked to stop during a proof, and another is started")
	call = update(t, w, snap)
	require.NoError(t, p.Process.Signal(syscall.SIGTERM))
	p.until(t, "finishing")
	second := worker(t, m.apiInfo(workerToken), state, append(inProcess, "--prove-replica-update2")...)
	second.until(t, "waiting for the worker")
	require.Empty(t, must(w.TaskTypes(t.Context())))
	require.Equal(t, uuid.Nil, must(w.Session(t.Context())))
	// Lotus sends the sectors that it has prepared for a worker even after it has dropped it.
	m.requireProofs(t, []storiface.CallID{call, update(t, w, snap)}, snap)
	require.Equal(t, 0, p.exitCode(t))
	m.workers(t, 1)
	require.Empty(t, must(os.ReadDir(state+"/1000-0")))
	require.Empty(t, m.results)
}

func TestLotusGetsAnAnswerForEachDamagedJournalEntry(t *testing.T) {
	m, state, snap := newMiner(t), t.TempDir(), sealingOf(t, "update")
	flags := append(inProcess, "--prove-replica-update2")
	p := worker(t, m.apiInfo(workerToken), state, flags...)
	w := m.workers(t, 1)[sealtasks.TTProveReplicaUpdate2]
	flipped, cut := update(t, w, snap), update(t, w, snap)
	m.stop()
	p.until(t, "the result is kept.*call="+flipped.ID.String())
	p.kill()

	file := func(call storiface.CallID, ending string) string {
		return fmt.Sprintf("%s/1000-0/ProveReplicaUpdate2_1000_%d_%s.%s", state, sealedSector, call.ID, ending)
	}
	proof := must(os.ReadFile(file(flipped, "proof")))
	proof[len(proof)-1] ^= 1
	require.NoError(t, os.WriteFile(file(flipped, "proof"), proof, 0o600))
	require.NoError(t, os.RemoveAll(file(cut, "proof")))
	require.NoError(t, os.Truncate(file(cut, "request"), 100))
	m.start()
	worker(t, m.apiInfo(workerToken), state, flags...)
	result := receive(t, m.results)
	require.Equal(t, cut, result.call)
	require.Equal(t, storiface.ErrTempWorkerRestart, result.err.Code)
	m.requireProof(t, flipped, snap)
}

func TestLotusWaitsOutADaemonThatRestarts(t *testing.T) {
	m, snap := newMiner(t), sealingOf(t, "update")
	first, at := daemon(t, "127.0.0.1:0")
	p := m.worker("--daemon", at, "--prove-replica-update2")
	w := m.workers(t, 1)[sealtasks.TTProveReplicaUpdate2]
	call := update(t, w, snap)
	first.until(t, "queued")
	first.kill()
	p.until(t, "taking no snap work")
	_, err := w.Session(t.Context())
	require.ErrorContains(t, err, "cannot reach")

	daemon(t, at)
	m.requireProof(t, call, snap)
	p.until(t, "taking snap work again")
	require.NotEqual(t, uuid.Nil, must(w.Session(t.Context())))
}

// statusOf sends only the head of a call, which claims a body of so many bytes.
func statusOf(t *testing.T, address, header string, bytes int) int {
	target := must(url.Parse(address))
	connection := must(net.Dial("tcp", target.Host))
	defer connection.Close()
	must(fmt.Fprintf(connection, "POST %s HTTP/1.1\r\nHost: worker\r\n%sContent-Length: %d\r\n\r\n", target.Path, header, bytes))
	return must(http.ReadResponse(bufio.NewReader(connection), nil)).StatusCode
}

func TestLotusTokensAndLimits(t *testing.T) {
	m := newMiner(t)
	m.worker(append(inProcess, "--windowpost")...)
	w := m.workers(t, 1)[sealtasks.TTGenerateWindowPoSt]
	for _, token := range []string{"a.wrong.secret", readerToken} {
		_, err := dialWorker(t, w.url, token).Session(t.Context())
		require.ErrorContains(t, err, "401")
		require.NotContains(t, err.Error(), token)

		refused := worker(t, m.apiInfo(token), t.TempDir(), append(inProcess, "--windowpost")...)
		require.Equal(t, 1, refused.exitCode(t))
		require.Contains(t, refused.log(), "the token in MINER_API_INFO is refused")
	}
	require.Equal(t, http.StatusUnauthorized, statusOf(t, w.url, "", 100))
	require.Equal(t, http.StatusRequestEntityTooLarge, statusOf(t, w.url, "Authorization: Bearer "+minerToken+"\r\n", 17<<20))
	_, err := w.GenerateWindowPoSt(t.Context(), winningPoSt, minerID, []storiface.PostSectorChallenge{}, 0, randomness)
	require.ErrorContains(t, err, "is not a wpost proof")
}

// keyFolder gives a folder with links to the shared keys whose names have this word.
func keyFolder(t *testing.T, folder, word string) string {
	for _, key := range must(filepath.Glob(filepath.Join(os.Getenv("FIL_PROOFS_PARAMETER_CACHE"), "*"+word+"*"))) {
		require.NoError(t, os.Symlink(must(filepath.Abs(key)), filepath.Join(folder, filepath.Base(key))))
	}
	return folder
}

func TestLotusIsOfferedEachTaskOnlyWhileItsKeyWorks(t *testing.T) {
	m, sectors, snap := newMiner(t), seal(t, 1), sealingOf(t, "update")
	m.store(sectors, nil)
	keys := keyFolder(t, t.TempDir(), "proof-of-spacetime")
	p := m.worker(append(inProcess, "--params", keys, "--windowpost", "--prove-replica-update2")...)
	post := m.workers(t, 1)[sealtasks.TTGenerateWindowPoSt]
	p.until(t, "taking no snap work.*no key file")
	proof, _ := proveWindow(t, post, windowPoSt, sectors)
	requireValidPoSt(t, windowPoSt, sectors, proof)
	require.Empty(t, m.joined)

	t.Log("a sector that was assigned earlier waits for the key")
	call := update(t, dialWorker(t, strings.Replace(post.url, "window-post", "sealing", 1), minerToken), snap)
	p.until(t, "a sector waits for its key")
	keyFolder(t, keys, "empty-sector-update")
	require.Contains(t, m.workers(t, 1), sealtasks.TTProveReplicaUpdate2)
	m.requireProof(t, call, snap)
}

func TestLotusTakesAPoStElsewhereWhileTheWorkerCannotProveIt(t *testing.T) {
	m, sectors := newMiner(t), seal(t, 1)
	m.store(sectors, nil)
	prover, at := daemon(t, "127.0.0.1:0")
	p := m.worker("--daemon", at, "--windowpost")
	w := m.workers(t, 1)[sealtasks.TTGenerateWindowPoSt]
	prover.kill()
	p.until(t, "taking no wpost work")
	_, err := w.GenerateWindowPoSt(t.Context(), windowPoSt, minerID, challenged(t, windowPoSt, sectors), 0, randomness)
	// Lotus's PoSt scheduler tries its next worker after this error, and after no other.
	require.ErrorAs(t, err, new(*jsonrpc.RPCConnectionError))
}

func TestLotusHasTwoOfSixPartitionsWorkedOnAtOnce(t *testing.T) {
	m, sectors := newMiner(t), seal(t, 1, 2, 3, 4, 5, 6)
	var reading, most atomic.Int32
	m.store(sectors, func(_ context.Context, _ abi.SectorNumber, vanilla []byte) []byte {
		if now := reading.Add(1); now > most.Load() {
			most.Store(now)
		}
		defer reading.Add(-1)
		time.Sleep(time.Second)
		return vanilla
	})
	m.worker(append(inProcess, "--windowpost")...)
	w := m.workers(t, 1)[sealtasks.TTGenerateWindowPoSt]
	errs := make(chan error)
	for index, one := range challenged(t, windowPoSt, sectors) {
		go func() {
			_, err := w.GenerateWindowPoSt(t.Context(), windowPoSt, minerID, []storiface.PostSectorChallenge{one}, index, randomness)
			errs <- err
		}()
	}
	for range sectors {
		require.NoError(t, receive(t, errs))
	}
	require.LessOrEqual(t, most.Load(), int32(2))
}
