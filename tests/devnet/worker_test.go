package devnet

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/filecoin-project/lotus/storage/sealer/sealtasks"
	"github.com/filecoin-project/lotus/storage/sealer/storiface"
	"github.com/stretchr/testify/require"
)

// The test has no card, and none of Filecoin's keys.
var onThisHost = []string{"--backend=cpu", "--allow-dev-params"}

var allTasks = []sealtasks.TaskType{
	sealtasks.TTCommit2,
	sealtasks.TTProveReplicaUpdate2,
	sealtasks.TTGenerateWindowPoSt,
	sealtasks.TTGenerateWinningPoSt,
}

// workerCommand lets the miner send one sector at a time, so that a second one waits at the miner.
func (n *network) workerCommand() *exec.Cmd {
	arguments := []string{
		"lotus-worker", "--listen", loopback(n.workerPort), "--sectors=1",
		"--commit", "--prove-replica-update2", "--windowpost", "--winningpost",
	}
	command := n.command("cuzk", append(arguments, onThisHost...)...)
	command.Env = append(command.Env, n.minerInfo())
	return command
}

func (n *network) minerInfo() string {
	return "MINER_API_INFO=" + apiInfo(n.token("miner"), n.minerPort)
}

func (n *network) startWorker() { n.join(n.workerCommand(), allTasks...) }

// join starts a worker, and waits until the miner would send it these tasks.
func (n *network) join(command *exec.Cmd, tasks ...sealtasks.TaskType) {
	before := must(n.miner.WorkerStats(ctx))
	n.worker = n.start("worker", command)
	// The miner goes on listing a worker that has ended, until its next heartbeat.
	n.untilRunning(n.worker, "the miner has the new worker", func() bool {
		workers := must(n.miner.WorkerStats(ctx))
		for session := range before {
			delete(workers, session)
		}
		return offerAll(workers, tasks)
	})
}

func (n *network) stopWorker() {
	require.Zero(n.t, n.end(n.worker, syscall.SIGTERM), "see %s", n.worker.log.path)
}

func offerAll[Session comparable](workers map[Session]storiface.WorkerStats, tasks []sealtasks.TaskType) bool {
	var offered []sealtasks.TaskType
	for _, worker := range workers {
		if worker.Enabled {
			offered = append(offered, worker.Tasks...)
		}
	}
	isMissing := func(task sealtasks.TaskType) bool { return !slices.Contains(offered, task) }
	return !slices.ContainsFunc(tasks, isMissing)
}

// isOffered says whether the miner would send these tasks to cuzk. It does none of them itself as a worker.
func (n *network) isOffered(tasks ...sealtasks.TaskType) bool {
	return offerAll(must(n.miner.WorkerStats(ctx)), tasks)
}

func (n *network) untilEveryTaskIsOffered() {
	n.t.Helper()
	n.untilRunning(n.worker, "every task is offered", func() bool { return n.isOffered(allTasks...) })
}

// daemon is the `cuzk serve` that a worker of this network has started, or 0 if none runs. It may
// outlive its parent, so it is known by the working folder that it inherited.
func (n *network) daemon() int {
	for _, entry := range must(os.ReadDir("/proc")) {
		folder, _ := os.Readlink(filepath.Join("/proc", entry.Name(), "cwd"))
		if folder != n.folder {
			continue
		}
		line, _ := os.ReadFile(filepath.Join("/proc", entry.Name(), "cmdline"))
		if slices.Contains(strings.Split(string(line), "\x00"), "serve") {
			return must(strconv.Atoi(entry.Name()))
		}
	}
	return 0
}

func (n *network) killDaemon() {
	if pid := n.daemon(); pid != 0 {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
}
