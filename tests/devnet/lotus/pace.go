package main

import (
	"bufio"
	"context"
	"errors"
	"io"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/filecoin-project/go-address"
	"github.com/filecoin-project/go-state-types/abi"
	"github.com/filecoin-project/lotus/api"
	"github.com/filecoin-project/lotus/build"
	"github.com/filecoin-project/lotus/chain/types"
)

const (
	// What Lotus puts in a block when it is told to skip WinningPoSt.
	skippedProof = "valid proof"
	// A miner cannot stop while one of its calls is held.
	longestHold = 3 * time.Second
)

// pacedNode lets the miner make a block only when the test asks for one, and leaves the epochs
// before it empty. So a slow machine misses no deadline, and a distant one is reached in seconds.
type pacedNode struct {
	api.FullNode
	nextBlock atomic.Int64
}

// follow reads the epoch of the next block from each line.
func (n *pacedNode) follow(input io.Reader) error {
	lines := bufio.NewScanner(input)
	for lines.Scan() {
		epoch, err := strconv.ParseInt(lines.Text(), 10, 64)
		if err != nil {
			return err
		}
		n.nextBlock.Store(epoch)
	}
	return lines.Err()
}

// MinerGetBaseInfo is the miner's first question in each round. No answer means that it may not mine.
func (n *pacedNode) MinerGetBaseInfo(ctx context.Context, miner address.Address, round abi.ChainEpoch, base types.TipSetKey) (*api.MiningBaseInfo, error) {
	parent, err := n.ChainGetTipSet(ctx, base)
	if err != nil {
		return nil, err
	}
	began := time.Now()
	for int64(parent.Height()) >= n.nextBlock.Load() {
		if time.Since(began) > longestHold {
			return nil, errors.New("the test holds the chain")
		}
		time.Sleep(20 * time.Millisecond)
	}
	if int64(round) < n.nextBlock.Load() {
		return nil, nil
	}
	return n.FullNode.MinerGetBaseInfo(ctx, miner, round, base)
}

// SyncSubmitBlock verifies the WinningPoSt of every block that has one.
func (n *pacedNode) SyncSubmitBlock(ctx context.Context, block *types.BlockMsg) error {
	proofs := block.Header.WinPoStProof
	build.InsecurePoStValidation = len(proofs) == 1 && string(proofs[0].ProofBytes) == skippedProof
	return n.FullNode.SyncSubmitBlock(ctx, block)
}
