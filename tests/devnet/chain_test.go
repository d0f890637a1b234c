package devnet

import (
	"fmt"
	"slices"
	"strings"

	"github.com/filecoin-project/go-bitfield"
	"github.com/filecoin-project/go-state-types/abi"
	"github.com/filecoin-project/go-state-types/builtin"
	"github.com/filecoin-project/go-state-types/dline"
	"github.com/filecoin-project/lotus/api"
	"github.com/filecoin-project/lotus/chain/types"
	"github.com/stretchr/testify/require"
)

// Lotus sends a WindowPoSt this many epochs after its deadline opens.
const submitConfidence = 4

var head = types.EmptyTSK

func (n *network) height() abi.ChainEpoch { return must(n.chain.ChainHead(ctx)).Height() }

func (n *network) pendingMessages() []*types.SignedMessage {
	return must(n.chain.MpoolPending(ctx, head))
}

func (n *network) allowBlock(epoch abi.ChainEpoch) { must(fmt.Fprintln(n.pace, int64(epoch))) }

// mineAt has the miner make one block, in this epoch or else in the next that it wins.
func (n *network) mineAt(epoch abi.ChainEpoch) {
	n.t.Helper()
	n.allowBlock(epoch)
	n.quietlyUntil(fmt.Sprint("epoch ", epoch, " is mined"), func() bool { return n.height() >= epoch })
}

// deadline is the one that is open. After empty epochs the chain's own answer is a block behind.
func (n *network) deadline() *dline.Info {
	known := must(n.chain.StateMinerProvingDeadline(ctx, actor, head))
	period := known.WPoStProvingPeriod
	intoPeriod := ((known.CurrentEpoch-known.PeriodStart)%period + period) % period
	return dline.NewInfo(known.CurrentEpoch-intoPeriod, uint64(intoPeriod/known.WPoStChallengeWindow),
		known.CurrentEpoch, known.WPoStPeriodDeadlines, period, known.WPoStChallengeWindow,
		known.WPoStChallengeLookback, known.FaultDeclarationCutoff)
}

func (n *network) partitions(deadline uint64) []api.Partition {
	return must(n.chain.StateMinerPartitions(ctx, actor, deadline, head))
}

func (n *network) isProved(deadline uint64) bool {
	submitted := must(n.chain.StateMinerDeadlines(ctx, actor, head))[deadline].PostSubmissions
	return int(must(submitted.Count())) == len(n.partitions(deadline))
}

// advance moves the chain on by at most so many epochs, and never past a deadline that is unproved.
func (n *network) advance(epochs abi.ChainEpoch) {
	n.t.Helper()
	deadline := n.deadline()
	if deadline.CurrentEpoch >= deadline.Open+submitConfidence && !n.isProved(deadline.Index) {
		n.landWindowPoSt(deadline)
	}
	// The miner reads the state of the head's parent, so the last two blocks must be neighbours.
	if last := min(n.height()+epochs, n.nextStop()); last > n.height()+1 {
		n.mineAt(last - 1)
	}
	n.mineAt(n.height() + 1)
}

// nextStop is the first later epoch in which a WindowPoSt may be sent.
func (n *network) nextStop() abi.ChainEpoch {
	deadline := n.deadline()
	for ahead := uint64(0); ; ahead++ {
		stop := deadline.Open + abi.ChainEpoch(ahead)*deadline.WPoStChallengeWindow + submitConfidence
		index := (deadline.Index + ahead) % deadline.WPoStPeriodDeadlines
		if stop > deadline.CurrentEpoch && len(n.partitions(index)) > 0 {
			return stop
		}
	}
}

func (n *network) landWindowPoSt(deadline *dline.Info) {
	n.t.Helper()
	isWindowPoSt := func(signed *types.SignedMessage) bool {
		return signed.Message.Method == builtin.MethodsMiner.SubmitWindowedPoSt
	}
	failures := n.logFromNow("miner")
	n.until(fmt.Sprint("the miner sends the WindowPoSt of deadline ", deadline.Index), func() bool {
		require.False(n.t, failures.has("Aborted window post Proving"), "the PoSt failed; see %s", failures.path)
		if slices.ContainsFunc(n.pendingMessages(), isWindowPoSt) {
			return true
		}
		n.retryRefusedPoSt(deadline)
		return false
	})
	for !n.isProved(deadline.Index) {
		require.Less(n.t, n.height()+1, deadline.Close, "the chain did not take the WindowPoSt")
		n.mineAt(n.height() + 1)
	}
}

// The node's message pool may be a block behind the head, and then refuses a PoSt as too early.
// The miner sends it again only at a new block.
func (n *network) retryRefusedPoSt(deadline *dline.Info) {
	wholeLog := logReader{path: n.minerProcess.log.path}
	refusals := strings.Count(wholeLog.text(), "Aborted window post Submitting")
	if refusals > n.refusedPoSts {
		n.refusedPoSts = refusals
		require.Less(n.t, n.height()+1, deadline.Close, "the chain did not take the WindowPoSt")
		n.mineAt(n.height() + 1)
	}
}

// nextDeadline is the first that has sectors and whose challenge is still to come.
func (n *network) nextDeadline() uint64 {
	deadline := n.deadline()
	for ahead := uint64(1); ; ahead++ {
		challenge := deadline.Challenge + abi.ChainEpoch(ahead)*deadline.WPoStChallengeWindow
		index := (deadline.Index + ahead) % deadline.WPoStPeriodDeadlines
		if challenge > deadline.CurrentEpoch && len(n.partitions(index)) > 0 {
			return index
		}
	}
}

// passDeadline moves the chain on until that deadline has been proved and has closed.
func (n *network) passDeadline(index uint64) {
	n.t.Helper()
	for n.deadline().Index != index {
		n.advance(n.deadline().WPoStProvingPeriod)
	}
	closes := n.deadline().Close
	for n.height() < closes {
		n.advance(closes - n.height())
	}
	// A block's state is that of its parent, and the chain marks faults when a deadline closes.
	n.advance(1)
}

func numbers(sectors bitfield.BitField) (all []abi.SectorNumber) {
	for _, number := range must(sectors.All(1000)) {
		all = append(all, abi.SectorNumber(number))
	}
	return all
}

func (n *network) faults() []abi.SectorNumber {
	return numbers(must(n.chain.StateMinerFaults(ctx, actor, head)))
}
