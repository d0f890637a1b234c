package devnet

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/filecoin-project/go-address"
	"github.com/filecoin-project/go-state-types/abi"
	"github.com/filecoin-project/lotus/api"
	"github.com/filecoin-project/lotus/api/client"
	"github.com/stretchr/testify/require"
)

const minerID = 1000

var (
	actor = must(address.NewIDAddress(minerID))
	ctx   = context.Background()
)

// network is a chain, its one miner and that miner's cuzk worker, all in one folder.
type network struct {
	// The scenario that is running.
	t           *testing.T
	began       time.Time
	folder      string
	environment []string
	processes   []*process

	chain api.FullNode
	// Takes the epoch of the next block.
	pace io.Writer
	// How many of the refusals in the miner's log have been answered with a block.
	refusedPoSts int

	miner        api.StorageMiner
	minerProcess *process
	minerPort    int
	settings     minerSettings

	worker     *process
	workerPort int

	// The sectors that the miner has sealed or is sealing, and those that a scenario has damaged.
	pledged []abi.SectorNumber
	damaged []abi.SectorNumber
}

// minerSettings are those that scenarios change.
type minerSettings struct {
	storageAddress    string
	synthetic         bool
	provesWinningPoSt bool
	buildsNoTrees     bool
}

func startNetwork(t *testing.T) *network {
	n := &network{t: t, began: time.Now(), minerPort: freePort(), workerPort: freePort()}
	n.folder = must(filepath.EvalSymlinks(must(os.MkdirTemp("", "cuzk-devnet-"))))
	t.Logf("the logs are in %s, which is kept if a scenario fails", n.folder)
	t.Cleanup(func() {
		for _, p := range slices.Backward(n.processes) {
			p.kill()
		}
		n.killDaemon()
		if !t.Failed() {
			require.NoError(t, os.RemoveAll(n.folder))
		}
	})
	n.prepareFolder()
	n.startChain()
	n.createMiner()
	n.startMiner()
	n.startWorker()
	return n
}

func (n *network) path(parts ...string) string {
	return filepath.Join(n.folder, filepath.Join(parts...))
}

func (n *network) prepareFolder() {
	require.NoError(n.t, os.Mkdir(n.path("bin"), 0o755))
	programs := map[string]string{
		"cuzk":         filepath.Join(os.Getenv("CUZK_PROGRAMS"), "cuzk"),
		"sh":           "/bin/sh",
		"lotus":        os.Getenv("DEVNET_LOTUS"),
		"lotus-miner":  os.Getenv("DEVNET_LOTUS"),
		"lotus-worker": os.Getenv("DEVNET_LOTUS"),
	}
	for name, program := range programs {
		require.FileExists(n.t, program, "`cargo xtask devnet` builds the programs and runs this test")
		require.NoError(n.t, os.Symlink(program, n.path("bin", name)))
	}
	// With a key folder of its own, the worker shares its daemon with nothing else on this host.
	require.NoError(n.t, os.Symlink(os.Getenv("FIL_PROOFS_PARAMETER_CACHE"), n.path("keys")))
	n.environment = []string{
		"FIL_PROOFS_PARAMETER_CACHE=" + n.path("keys"),
		"PATH=" + n.path("bin") + ":" + os.Getenv("PATH"),
		"XDG_CACHE_HOME=" + n.path("cache"),
		"XDG_STATE_HOME=" + n.path("state"),
		"FIL_PROOFS_PARENT_CACHE=" + n.path("parents"),
		"LOTUS_PATH=" + n.path("chain"),
		"LOTUS_MINER_PATH=" + n.path("miner"),
		// The filecoin-ffi that Lotus's module names ends at network version 27.
		"LOTUS_FIREHORSE_HEIGHT=99999999",
		"LOTUS_F3_ENABLED=0",
		"LOTUS_DISABLE_WATCHDOG=1",
		"GOLOG_LOG_FMT=nocolor",
	}
}

func (n *network) startChain() {
	port := freePort()
	command := n.command("lotus", n.folder, strconv.Itoa(port))
	n.pace = must(command.StdinPipe())
	chain := n.start("chain", command)
	n.untilRunning(chain, "the chain is ready", func() bool { return chain.log.has("the chain is ready") })
	token := n.token("chain")
	n.environment = append(n.environment, "FULLNODE_API_INFO="+apiInfo(token, port))
	var err error
	n.chain, _, err = client.NewFullNodeRPCV1(ctx, "http://"+loopback(port)+"/rpc/v1", bearer(token))
	require.NoError(n.t, err)
}

func (n *network) token(repository string) string {
	return string(must(os.ReadFile(n.path(repository, "token"))))
}

func bearer(token string) http.Header { return http.Header{"Authorization": {"Bearer " + token}} }

func apiInfo(token string, port int) string {
	return fmt.Sprintf("%s:/ip4/127.0.0.1/tcp/%d/http", token, port)
}

// createMiner runs `lotus-miner init`, which mines until its own first message has landed.
func (n *network) createMiner() {
	init := n.start("init", n.command("lotus-miner", "init", "--nosync", "--genesis-miner",
		"--actor", actor.String(), "--sector-size", "2KiB",
		"--pre-sealed-sectors", n.path("presealed"),
		"--pre-sealed-metadata", n.path("presealed", "pre-seal-t01000.json")))
	n.until("the miner is created", func() bool {
		if len(n.pendingMessages()) > 0 || n.height() > 0 {
			n.allowBlock(n.height() + 1)
		}
		return init.hasEnded()
	})
	require.Zero(n.t, init.ProcessState.ExitCode(), init.log.text())
	n.settings.storageAddress = loopback(n.minerPort)
}

// The miner keeps its own WindowPoSt prover, as a provider's would. Its checks before a PoSt are
// off, since they would hide a damaged sector from the worker.
const minerConfiguration = `
[API]
ListenAddress = "/ip4/127.0.0.1/tcp/%d/http"
RemoteListenAddress = %q

[Storage]
AllowPreCommit2 = %t
AllowCommit = false
AllowProveReplicaUpdate2 = false
ResourceFiltering = "disabled"

[Proving]
DisableBuiltinWinningPoSt = true
DisableWDPoStPreChecks = true

[Sealing]
PreCommitBatchWait = "1s"
CommitBatchWait = "1s"
MaxCommitBatch = 1
MakeNewSectorForDeals = false
UseSyntheticPoRep = %t
`

// configureMiner writes the settings. A running miner reads only [Sealing] again.
func (n *network) configureMiner() {
	settings := n.settings
	text := fmt.Sprintf(minerConfiguration, n.minerPort, settings.storageAddress, !settings.buildsNoTrees, settings.synthetic)
	draft := n.path("miner", "config.draft")
	require.NoError(n.t, os.WriteFile(draft, []byte(text), 0o644))
	require.NoError(n.t, os.Rename(draft, n.path("miner", "config.toml")))
}

func (n *network) startMiner() {
	n.configureMiner()
	command := n.command("lotus-miner", "run", "--nosync")
	if n.settings.provesWinningPoSt {
		command.Env = append(command.Env, "DEVNET_WINNING_POST=1")
	}
	n.minerProcess = n.start("miner", command)
	n.untilRunning(n.minerProcess, "the miner answers", func() bool {
		token, err := os.ReadFile(n.path("miner", "token"))
		if err != nil {
			return false
		}
		url := "http://" + loopback(n.minerPort) + "/rpc/v0"
		n.miner, _, err = client.NewStorageMinerRPCV0(ctx, url, bearer(string(token)))
		require.NoError(n.t, err)
		_, err = n.miner.SectorsList(ctx)
		return err == nil
	})
}

func (n *network) restartMiner(signal syscall.Signal) {
	n.end(n.minerProcess, signal)
	n.startMiner()
}

// startAfresh keeps what a failed scenario left behind from failing the next one too.
func (n *network) startAfresh() {
	n.worker.kill()
	n.minerProcess.kill()
	n.pledged = nil
	n.damaged = n.faults()
	n.settings = minerSettings{storageAddress: loopback(n.minerPort)}
	n.startMiner()
	n.startWorker()
}
