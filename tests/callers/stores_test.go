package callers

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	commcid "github.com/filecoin-project/go-fil-commcid"
	"github.com/filecoin-project/go-state-types/abi"
	"github.com/filecoin-project/lotus/api"
	"github.com/filecoin-project/lotus/storage/sealer/sealtasks"
	"github.com/filecoin-project/lotus/storage/sealer/storiface"
	"github.com/stretchr/testify/require"
)

// The errors of Filecoin's library, as filecoin-ffi prints them.
var (
	errOpenFiles = errors.New("generate_single_vanilla_proof: merkle_tree failed: SectorId(1)\n\nCaused by:\n    Too many open files (os error 24)")
	errDisk      = errors.New("could not read file p_aux=\"/store/cache/p_aux\"\n\nCaused by:\n    Input/output error (os error 5)")
)

func (m *miner) windowWorker(t *testing.T, flags ...string) api.Worker {
	m.worker(append(append([]string{"--windowpost"}, inProcess...), flags...)...)
	return m.workers(t, 1)[sealtasks.TTGenerateWindowPoSt]
}

func requireProved(t *testing.T, w api.Worker, sectors []sector) {
	t.Helper()
	proof, skipped := proveWindow(t, w, windowPoSt, sectors)
	require.Empty(t, skipped)
	requireValidPoSt(t, windowPoSt, sectors, proof)
}

func requireSkipped(t *testing.T, w api.Worker, sectors []sector, numbers ...abi.SectorNumber) {
	t.Helper()
	_, skipped := proveWindow(t, w, windowPoSt, sectors)
	require.Equal(t, numbers, skipped)
}

// requireFailure expects an error, and so no skipped sector.
func requireFailure(t *testing.T, w api.Worker, sectors []sector, causes ...string) {
	t.Helper()
	_, err := w.GenerateWindowPoSt(t.Context(), windowPoSt, minerID, challenged(t, windowPoSt, sectors), 0, randomness)
	for _, cause := range causes {
		require.ErrorContains(t, err, cause)
	}
}

// failFor makes a store fail every read for a while, from its next read on.
func (s *storage) failFor(span time.Duration, err error) {
	end := sync.OnceValue(func() time.Time { return time.Now().Add(span) })
	s.set(func() {
		s.before = func(context.Context, abi.SectorNumber) error {
			if time.Now().Before(end()) {
				return err
			}
			return nil
		}
	})
}

func TestStoresPassingTroubleCostsNoSector(t *testing.T) {
	m, sectors := newMiner(t), seal(t, 1, 2)
	m.store(sectors, nil)
	w := m.windowWorker(t)

	m.failLookups(6)
	requireProved(t, w, sectors)
	for _, err := range []error{errOpenFiles, errDisk, errors.New("fsstat: path not found")} {
		m.own.failFor(4*time.Second, err)
		requireProved(t, w, sectors)
	}
}

func TestStoresLastingTroubleFailsTheCallWithItsCause(t *testing.T) {
	m, sectors := newMiner(t), seal(t, 1, 2)
	m.store(sectors, nil)
	w := m.windowWorker(t, "--read-timeout", "3")

	m.failLookups(math.MaxInt)
	requireFailure(t, w, sectors, "does not say where the sectors are", "503")
	m.failLookups(0)
	m.own.failFor(patience, errOpenFiles)
	requireFailure(t, w, sectors, "Too many open files")
	m.own.failFor(patience, errToken)
	requireFailure(t, w, sectors, "token in MINER_API_INFO is refused")
}

func TestStoresASoundCopyStandsInForABadOne(t *testing.T) {
	m, sectors, others := newMiner(t), seal(t, 1, 2, 3, 4), seal(t, 5)
	stale := sectors[0]
	stale.Folder = others[0].Folder
	var asked atomic.Int32
	// Whichever server is asked first for a sector has the bad copy.
	var seen sync.Map
	spoil := func(ctx context.Context, number abi.SectorNumber, vanilla []byte) []byte {
		if _, isSecond := seen.LoadOrStore(number, true); isSecond {
			return vanilla
		}
		asked.Add(1)
		switch number {
		case 1:
			return must(vanillaProof(windowPoSt, stale, challenges(t, windowPoSt, sectors)[1]))
		case 2:
			vanilla[200] ^= 1
		case 3:
			return []byte("<html>")
		case 4:
			<-ctx.Done()
		}
		return vanilla
	}
	m.store(sectors, spoil)
	m.addStorage("second", sectors, spoil)
	requireProved(t, m.windowWorker(t), sectors)
	require.EqualValues(t, 4, asked.Load())
}

func TestStoresAWinningPoStDoesNotWaitForAServerThatHangs(t *testing.T) {
	m, sectors := newMiner(t), seal(t, 1)
	var asked atomic.Bool
	m.store(sectors, func(ctx context.Context, _ abi.SectorNumber, _ []byte) []byte {
		<-ctx.Done()
		return nil
	})
	m.own.set(func() { m.own.before = func(context.Context, abi.SectorNumber) error { asked.Store(true); return nil } })
	m.addStorage("second", sectors, nil)
	// The reader allows a WinningPoSt 30 s, so it would fail if it waited for this limit.
	m.worker(append([]string{"--winningpost", "--read-timeout", "3600"}, inProcess...)...)
	w := m.workers(t, 1)[sealtasks.TTGenerateWinningPoSt]
	proofs, err := w.GenerateWinningPoSt(t.Context(), winningPoSt, minerID, challenged(t, winningPoSt, sectors), randomness)
	require.NoError(t, err)
	requireValidPoSt(t, winningPoSt, sectors, proofs[0].ProofBytes)
	require.True(t, asked.Load())
}

func TestStoresADeadServerOrDiskCostsOnlyItsOwnSectors(t *testing.T) {
	m, sectors := newMiner(t), seal(t, 1, 2, 3, 4, 5, 6)
	m.store(sectors[:1], nil)
	// The second partition has only sectors of the dead server, and the third of the dead disk.
	m.addStorage("dead-server", sectors[1:4], nil).moveOutOfReach(t, true)
	m.addStorage("dead-disk", sectors[4:], nil).failFor(patience, errDisk)
	requireSkipped(t, m.windowWorker(t, "--read-timeout", "8"), sectors, 2, 3, 4, 5, 6)
}

func TestStoresOutOfThisWorkersReachCostNoSector(t *testing.T) {
	m, sectors := newMiner(t), seal(t, 1, 2)
	m.store(sectors[:1], nil)
	second := m.addStorage("second", sectors[1:], nil)
	w := m.windowWorker(t, "--read-timeout", "3")

	t.Log("the miner reaches a store that the worker does not")
	address := second.moveOutOfReach(t, false)
	requireFailure(t, w, sectors[1:], "RemoteListenAddress", address)

	t.Log("neither reaches any")
	second.moveOutOfReach(t, true)
	m.own.moveOutOfReach(t, true)
	requireFailure(t, w, sectors, "reaches none", "RemoteListenAddress")
}

func TestStoresOutOfReachKeepPoStWithTheMiner(t *testing.T) {
	for name, hasSecond := range map[string]bool{"the only store": false, "one of two": true} {
		t.Run(name, func(t *testing.T) {
			m, sectors := newMiner(t), seal(t, 1, 2)
			m.store(sectors, nil)
			if hasSecond {
				m.addStorage("second", sectors[1:], nil)
			}
			urls := m.own.urls
			address := m.own.moveOutOfReach(t, false)
			p := m.worker(append([]string{"--windowpost"}, inProcess...)...)
			p.until(t, address+".*RemoteListenAddress")
			// The miner schedules PoSt only on a worker whose heartbeat passes.
			var w api.Worker
			select {
			case w = <-m.joined:
				_, err := w.Session(t.Context())
				require.ErrorContains(t, err, "RemoteListenAddress")
			default:
			}

			m.own.set(func() { m.own.urls = urls })
			if w == nil {
				w = receive(t, m.joined)
			}
			require.Eventually(t, func() bool { _, err := w.Session(t.Context()); return err == nil }, patience, 100*time.Millisecond)
			requireProved(t, w, sectors)
		})
	}
}

func TestStoresOfAMinerThatIsDownAreNotBlamedOnItsSettings(t *testing.T) {
	m := newMiner(t)
	m.store(seal(t, 1), nil)
	p := m.worker(append([]string{"--windowpost"}, inProcess...)...)
	m.workers(t, 1)
	m.stop()
	require.Contains(t, p.until(t, "taking no .*"), "the miner does not answer")
}

func TestStoresASectorThatMovesDuringTheCallIsFollowed(t *testing.T) {
	m, sectors := newMiner(t), seal(t, 1, 2)
	m.store(sectors, nil)
	second := m.addStorage("second", nil, nil)
	m.own.before = func(_ context.Context, number abi.SectorNumber) error {
		if number != 2 {
			return nil
		}
		second.hold(sectors[1:], nil)
		m.own.hold(sectors[:1], nil)
		return errors.New("Sealed replica does not exist")
	}
	requireProved(t, m.windowWorker(t), sectors)
}

// A whole 32 GiB partition, on a store that must never be asked for more than 32 at once. The
// worker has no key of that size, so one sector is corrupt, and it alone must come back.
func TestStoresASlowStoreIsWaitedFor(t *testing.T) {
	const corrupt = 1000
	partition := fixtureOf(t, "wpost-32g", 1)
	var sectors []sector
	var asked []storiface.PostSectorChallenge
	for _, vanilla := range partition.VanillaProofs {
		number := abi.SectorNumber(binary.LittleEndian.Uint64(vanilla))
		sectors = append(sectors, sector{Number: number, vanilla: vanilla})
		asked = append(asked, storiface.PostSectorChallenge{
			SectorNumber: number, Challenge: []uint64{}, Update: isUpdated(number),
			SealedCID: must(commcid.ReplicaCommitmentV1ToCID(vanilla[8:40])),
		})
	}
	require.Len(t, sectors, 2349)

	var disk, count sync.Mutex
	var served, inFlight, peak int
	m := newMiner(t)
	m.store(sectors, func(_ context.Context, number abi.SectorNumber, vanilla []byte) []byte {
		count.Lock()
		inFlight++
		peak = max(peak, inFlight)
		count.Unlock()
		disk.Lock()
		// At four reads a second throughout, the test would take ten minutes.
		if served++; served <= 80 {
			time.Sleep(250 * time.Millisecond)
		}
		disk.Unlock()
		count.Lock()
		defer count.Unlock()
		inFlight--
		if number == corrupt {
			vanilla[200] ^= 1
		}
		return vanilla
	})
	result, err := m.windowWorker(t).GenerateWindowPoSt(t.Context(), partition.Proof, minerID, asked, 0, partition.Randomness)
	require.NoError(t, err)
	require.Equal(t, []abi.SectorID{{Miner: minerID, Number: corrupt}}, result.Skipped)
	count.Lock()
	defer count.Unlock()
	require.Equal(t, 32, peak)
}
