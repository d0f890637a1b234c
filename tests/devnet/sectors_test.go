package devnet

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/filecoin-project/go-state-types/abi"
	"github.com/filecoin-project/go-state-types/builtin"
	"github.com/filecoin-project/lotus/api"
	"github.com/filecoin-project/lotus/chain/actors/builtin/miner"
	"github.com/filecoin-project/lotus/storage/pipeline/piece"
	"github.com/stretchr/testify/require"
)

const sectorSize = 2048

// In these states a sector needs blocks, and no work from anyone.
var waitingForBlocks = []api.SectorState{
	"PreCommitWait", "PreCommitBatchWait", "WaitSeed", "CommitWait", "CommitAggregateWait",
	"WaitMutable", "ReplicaUpdateWait",
}

func (n *network) pledge() abi.SectorNumber {
	number := must(n.miner.PledgeSector(ctx)).Number
	n.pledged = append(n.pledged, number)
	return number
}

// status fails the scenario if the miner has ever recorded a failure of the sector, or repeated a stage.
func (n *network) status(number abi.SectorNumber) api.SectorInfo {
	n.t.Helper()
	sector := must(n.miner.SectorsStatus(ctx, number, false))
	for _, event := range sector.Log {
		isSetback := strings.Contains(event.Kind, "Failed") || strings.Contains(event.Kind, "Retry")
		require.False(n.t, isSetback, "sector %d: %s: %s", number, event.Kind, event.Trace)
	}
	return sector
}

func (n *network) countIn(state api.SectorState) (count int) {
	for _, number := range n.pledged {
		if n.status(number).State == state {
			count++
		}
	}
	return count
}

// mineUntil makes blocks whenever a sector needs them.
func (n *network) mineUntil(what string, isSo func() bool) {
	n.t.Helper()
	isAnyIn := func(state api.SectorState) bool { return n.countIn(state) > 0 }
	n.until(what, func() bool {
		if isSo() {
			return true
		}
		if slices.ContainsFunc(waitingForBlocks, isAnyIn) {
			n.advance(6)
		}
		return false
	})
}

func (n *network) untilAllAreProving() {
	n.t.Helper()
	isSealing := func(number abi.SectorNumber) bool {
		state := n.status(number).State
		return state != "Proving" && state != "UpdateActivating"
	}
	n.mineUntil(fmt.Sprint("sectors ", n.pledged, " are Proving"), func() bool {
		return !slices.ContainsFunc(n.pledged, isSealing)
	})
	for _, number := range n.pledged {
		require.NotNil(n.t, n.onChain(number), "sector %d is not on the chain", number)
	}
}

func (n *network) onChain(number abi.SectorNumber) *miner.SectorOnChainInfo {
	return must(n.chain.StateSectorGetInfo(ctx, actor, number, head))
}

// addPiece gives the miner a sector's worth of data, and says where it went.
func (n *network) addPiece() abi.SectorNumber {
	size := abi.PaddedPieceSize(sectorSize).Unpadded()
	data := make([]byte, size)
	must(rand.NewChaCha8([32]byte{}).Read(data))
	commitment := must(n.miner.ComputeDataCid(ctx, size, bytes.NewReader(data)))
	deal := piece.PieceDealInfo{
		DealSchedule: piece.DealSchedule{
			StartEpoch: n.height() + 2*builtin.EpochsInDay,
			EndEpoch:   n.height() + 200*builtin.EpochsInDay,
		},
		PieceActivationManifest: &miner.PieceActivationManifest{CID: commitment.PieceCID, Size: commitment.Size},
	}
	return must(n.miner.SectorAddPieceToAny(ctx, size, bytes.NewReader(data), deal)).Sector
}

// replica is the sealed file of a sector, wherever the miner keeps it.
func (n *network) replica(number abi.SectorNumber) string {
	store := "presealed"
	if slices.Contains(n.pledged, number) {
		store = "miner"
	}
	return n.path(store, "sealed", fmt.Sprintf("s-t0%d-%d", minerID, number))
}
