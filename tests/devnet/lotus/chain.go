package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/filecoin-project/go-address"
	"github.com/filecoin-project/go-state-types/abi"
	"github.com/filecoin-project/lotus/api"
	"github.com/filecoin-project/lotus/api/v2api"
	"github.com/filecoin-project/lotus/build/buildconstants"
	"github.com/filecoin-project/lotus/chain/gen"
	"github.com/filecoin-project/lotus/chain/messagepool"
	"github.com/filecoin-project/lotus/chain/types"
	"github.com/filecoin-project/lotus/cmd/lotus-seed/seed"
	"github.com/filecoin-project/lotus/genesis"
	"github.com/filecoin-project/lotus/lib/lotuslog"
	"github.com/filecoin-project/lotus/node"
	"github.com/filecoin-project/lotus/node/modules"
	"github.com/filecoin-project/lotus/node/modules/dtypes"
	"github.com/filecoin-project/lotus/node/modules/testing"
	"github.com/filecoin-project/lotus/node/repo"
	mocknet "github.com/libp2p/go-libp2p/p2p/net/mock"
	"github.com/multiformats/go-multiaddr"
)

const (
	minerID = 1000
	// Three partitions, which the chain puts in its first three deadlines.
	genesisSectors = 6
	// Every epoch of a run is then in the past, so the miner never waits for the clock.
	genesisAge = 30 * 24 * time.Hour
)

// runChain serves the chain on loopback until standard input ends.
func runChain(folder, port string) error {
	lotuslog.SetupLogLevels()
	api.RunningNodeType = api.NodeFull
	// The message pool tries each message on its own idea of the head. That is usually seconds old,
	// which here is many epochs.
	messagepool.HeadChangeCoalesceMinDelay = time.Microsecond
	messagepool.HeadChangeCoalesceMaxDelay = 2 * time.Microsecond
	messagepool.HeadChangeCoalesceMergeInterval = time.Microsecond
	ctx := context.Background()

	template, key, err := sealGenesis(filepath.Join(folder, "presealed"))
	if err != nil {
		return err
	}
	endpoint, err := multiaddr.NewMultiaddr("/ip4/127.0.0.1/tcp/" + port)
	if err != nil {
		return err
	}
	repository, err := repo.NewFS(filepath.Join(folder, "chain"))
	if err != nil {
		return err
	}
	if err := repository.Init(repo.FullNode); err != nil {
		return err
	}

	var chain pacedNode
	var secondAPI v2api.FullNode
	setEndpoint := func(locked repo.LockedRepo) error { return locked.SetAPIEndpoint(endpoint) }
	_, err = node.New(ctx,
		node.FullAPI(&chain.FullNode), node.FullAPIv2(&secondAPI), node.Base(), node.Repo(repository),
		node.MockHost(mocknet.New()), node.Test(),
		node.Override(new(dtypes.Bootstrapper), dtypes.Bootstrapper(true)),
		node.Override(new(modules.Genesis), testing.MakeGenesisMem(io.Discard, template)),
		node.Override(node.SetApiEndpointKey, setEndpoint))
	if err != nil {
		return err
	}
	owner, err := chain.WalletImport(ctx, key)
	if err != nil {
		return err
	}
	if err := chain.WalletSetDefault(ctx, owner); err != nil {
		return err
	}

	handler, err := node.FullNodeHandler(&chain, secondAPI, true)
	if err != nil {
		return err
	}
	if _, err := node.ServeRPC(handler, "chain", endpoint); err != nil {
		return err
	}
	fmt.Println("the chain is ready")
	return chain.follow(os.Stdin)
}

// sealGenesis seals the sectors that give the only miner its first power. It returns its owner's key.
func sealGenesis(folder string) (genesis.Template, *types.KeyInfo, error) {
	actor, err := address.NewIDAddress(minerID)
	if err != nil {
		return genesis.Template{}, nil, err
	}
	proof := abi.RegisteredSealProof_StackedDrg2KiBV1_1
	miner, key, err := seed.PreSeal(actor, proof, 0, genesisSectors, folder, []byte("ticket"), nil, false)
	if err != nil {
		return genesis.Template{}, nil, err
	}
	owner := genesis.Actor{
		Type:    genesis.TAccount,
		Balance: types.FromFil(50_000_000),
		Meta:    (&genesis.AccountMeta{Owner: miner.Owner}).ActorMeta(),
	}
	template := genesis.Template{
		NetworkVersion:   buildconstants.GenesisNetworkVersion,
		NetworkName:      "localnet-cuzk",
		Timestamp:        uint64(time.Now().Add(-genesisAge).Unix()),
		Miners:           []genesis.Miner{*miner},
		Accounts:         []genesis.Actor{owner},
		VerifregRootKey:  gen.DefaultVerifregRootkeyActor,
		RemainderAccount: gen.DefaultRemainderAccountActor,
	}
	return template, key, seed.WriteGenesisMiner(actor, folder, miner, key)
}
