package devnet

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/filecoin-project/lotus/storage/sealer/sealtasks"
	"github.com/stretchr/testify/require"
)

// Lotus's own worker hands pre-commit phase 2 to cuzk, and the miner does none itself.
func buildsTrees(n *network) {
	n.settings.buildsNoTrees = true
	n.restartMiner(syscall.SIGTERM)
	n.untilEveryTaskIsOffered()
	command := n.command("lotus-worker", "run", "--listen", loopback(freePort()), "--no-default", "--precommit2",
		"--external-pc2", n.path("bin", "cuzk")+" precommit2 --backend cpu")
	command.Env = append(command.Env, "LOTUS_WORKER_PATH="+n.path("sealer"), n.minerInfo())
	sealer := n.start("sealer", command)
	n.untilRunning(sealer, "Lotus's worker offers PC2", func() bool { return n.isOffered(sealtasks.TTPreCommit2) })

	sealsASector(n)
	sealsASyntheticSector(n)
	require.Equal(n.t, 2, strings.Count(sealer.log.text(), "\ncomm_r "), "see %s", sealer.log.path)

	n.end(sealer, syscall.SIGTERM)
	n.settings.buildsNoTrees = false
	n.restartMiner(syscall.SIGTERM)
	n.untilEveryTaskIsOffered()
	rebuildsLotussTree(n)
}

func rebuildsLotussTree(n *network) {
	const number = 0
	cache := n.path("presealed", "cache", fmt.Sprintf("s-t0%d-%d", minerID, number))
	tree := filepath.Join(cache, "sc-02-data-tree-r-last.dat")
	original := must(os.ReadFile(tree))
	require.NoError(n.t, os.Remove(tree))
	rebuild := n.command("cuzk", "rebuild-tree", "--sealed", n.replica(number), "--cache", cache, "--backend=cpu")
	printed, err := rebuild.CombinedOutput()
	require.NoError(n.t, err, "%s", printed)
	require.Equal(n.t, original, must(os.ReadFile(tree)))
}
