// Package devnet runs cuzk under Lotus's own lotus-miner, on a 2 KiB chain on loopback. The miner
// and the chain judge every proof. `cargo xtask devnet` builds the programs and runs it.
package devnet

import (
	"flag"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/filecoin-project/go-state-types/abi"
	"github.com/filecoin-project/lotus/storage/sealer/sealtasks"
	"github.com/filecoin-project/lotus/storage/sealer/storiface"
	"github.com/stretchr/testify/require"
)

const (
	// The size of a Groth16 proof, which the block's stand-in for one does not have.
	proofBytes = 192
	// The miner logs this when no worker offers WindowPoSt.
	provedByMiner = "GenerateWindowPoSt run at lotus-miner"
)

type scenario struct {
	name string
	run  func(*network)
}

// The scenarios share one chain, and each can run without the others. Each leaves every process
// running and every setting as it was.
var scenarios = []scenario{
	{"porep", sealsASector},
	{"synthetic", sealsASyntheticSector},
	{"winning-post", minesBlocks},
	{"damaged-sector", faultsOnlyTheDamagedSector},
	{"unreachable-storage", leavesPoStToTheMiner},
	{"snap-deals", updatesASector},
	{"restarts", losesNoSectorInARestart},
	{"trees", buildsTrees},
	{"switching", followsTheManual},
}

func TestDevnet(t *testing.T) {
	chosen := chosenScenarios(t)
	n := startNetwork(t)
	passed := true
	for _, scenario := range chosen {
		passed = t.Run(scenario.name, func(t *testing.T) {
			n.t = t
			if !passed {
				n.startAfresh()
			}
			scenario.run(n)
			require.Subset(t, n.damaged, n.faults(), "a sound sector is faulty")
		})
	}
}

// chosenScenarios are those on the command line, in that order, or else all.
func chosenScenarios(t *testing.T) (chosen []scenario) {
	if flag.NArg() == 0 {
		return scenarios
	}
	for _, name := range flag.Args() {
		index := slices.IndexFunc(scenarios, func(known scenario) bool { return known.name == name })
		require.NotEqual(t, -1, index, "there is no scenario %q; docs/testing.md lists them", name)
		chosen = append(chosen, scenarios[index])
	}
	return chosen
}

func sealsASector(n *network) {
	number := n.pledge()
	n.untilAllAreProving()
	require.Equal(n.t, abi.RegisteredSealProof_StackedDrg2KiBV1_1, n.onChain(number).SealProof)
}

func sealsASyntheticSector(n *network) {
	n.settings.synthetic = true
	n.configureMiner()
	number := n.pledge()
	n.untilAllAreProving()
	require.Equal(n.t, abi.RegisteredSealProof_StackedDrg2KiBV1_1_Feat_SyntheticPoRep, n.onChain(number).SealProof)
	n.settings.synthetic = false
	n.configureMiner()
}

func minesBlocks(n *network) {
	n.settings.provesWinningPoSt = true
	n.restartMiner(syscall.SIGTERM)
	n.untilEveryTaskIsOffered()
	for range 3 {
		n.advance(1)
		block := must(n.chain.ChainHead(ctx)).Blocks()[0]
		require.Len(n.t, block.WinPoStProof[0].ProofBytes, proofBytes)
	}
	n.settings.provesWinningPoSt = false
	n.restartMiner(syscall.SIGTERM)
	n.untilEveryTaskIsOffered()
}

func faultsOnlyTheDamagedSector(n *network) {
	deadline := n.nextDeadline()
	sectors := numbers(n.partitions(deadline)[0].LiveSectors)
	require.Len(n.t, sectors, 2, "the damaged sector needs a sound one in its partition")
	replica := n.replica(sectors[0])
	sound := must(os.ReadFile(replica))
	require.NoError(n.t, os.WriteFile(replica, make([]byte, sectorSize), 0o644))
	n.damaged = append(n.damaged, sectors[0])

	minerLog := n.logFromNow("miner")
	n.passDeadline(deadline)
	require.Equal(n.t, sectors[:1], n.faults())
	require.False(n.t, minerLog.has(provedByMiner))
	require.NoError(n.t, os.WriteFile(replica, sound, 0o644))
}

// From a second host, the miner's default RemoteListenAddress is out of reach in just this way.
func leavesPoStToTheMiner(n *network) {
	workerLog := n.logFromNow("worker")
	n.settings.storageAddress = n.refusingAddress()
	n.restartMiner(syscall.SIGTERM)
	n.untilRunning(n.worker, "the worker names the setting, and offers only sealing", func() bool {
		isNamed := workerLog.has("RemoteListenAddress") && workerLog.has(n.settings.storageAddress)
		return isNamed && n.isOffered(sealtasks.TTCommit2)
	})
	require.False(n.t, n.isOffered(sealtasks.TTGenerateWindowPoSt))
	require.False(n.t, n.isOffered(sealtasks.TTGenerateWinningPoSt))

	n.passDeadline(n.nextDeadline())
	require.True(n.t, n.minerProcess.log.has(provedByMiner))

	n.settings.storageAddress = loopback(n.minerPort)
	n.restartMiner(syscall.SIGTERM)
	n.untilEveryTaskIsOffered()
}

func updatesASector(n *network) {
	if len(n.pledged) == 0 {
		sealsASector(n)
	}
	number := n.pledged[0]
	place := must(n.chain.StateSectorPartition(ctx, actor, number, head))
	// A sector can be updated only after its first WindowPoSt, and not in or just before its deadline.
	n.passDeadline(place.Deadline)

	sealed := n.onChain(number).SealedCID
	require.NoError(n.t, n.miner.SectorMarkForUpgrade(ctx, number, true))
	n.until("the sector is open for data", func() bool { return n.status(number).State == "Available" })
	require.Equal(n.t, number, n.addPiece())
	n.mineUntil("the update has landed", func() bool { return n.status(number).State == "UpdateActivating" })
	require.Equal(n.t, &sealed, n.onChain(number).SectorKeyCID)
	require.NotEqual(n.t, sealed, n.onChain(number).SealedCID)

	// The miner now asks for the updated files, which it keeps in other folders.
	minerLog := n.logFromNow("miner")
	posts := must(n.miner.ComputeWindowPoSt(ctx, place.Deadline, head))
	require.Len(n.t, posts, 1)
	require.Empty(n.t, numbers(posts[0].Partitions[0].Skipped))
	require.False(n.t, minerLog.has(provedByMiner))
}

// The upsets that cut a proof short come first, so that they can all strike the same sector.
func losesNoSectorInARestart(n *network) {
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		n.keepSectorsWaiting(2, "the miner is "+signal.String(), n.waitsOnlyForProofs)
		n.restartMiner(signal)
		n.untilEveryTaskIsOffered()
	}

	n.keepSectorsWaiting(2, "the daemon is killed", n.isProvingASector)
	n.replaceDaemon(syscall.SIGKILL)

	n.keepSectorsWaiting(2, "the worker is killed", n.isProvingASector)
	n.end(n.worker, syscall.SIGKILL)
	n.worker = n.start("worker", n.workerCommand())
	n.untilRunning(n.worker, "the worker has resumed a sector", func() bool {
		return n.worker.log.has("resumed a sector") && n.worker.log.has("queued job")
	})

	n.keepSectorsWaiting(2, "the daemon is terminated", n.isProvingASector)
	n.replaceDaemon(syscall.SIGTERM)
	n.untilRunning(n.worker, "sealing is offered again", func() bool { return n.isOffered(sealtasks.TTCommit2) })

	// The restarted miner no longer counts the sectors that it sent before, so it takes one more.
	n.keepSectorsWaiting(3, "the worker is terminated", n.hasPreparedASector)
	n.stopWorker()
	n.startWorker()
	n.untilAllAreProving()

	minerLog := n.logFromNow("miner")
	n.passDeadline(n.nextDeadline())
	require.False(n.t, minerLog.has(provedByMiner))
}

// keepSectorsWaiting returns when so many need their proofs, and the miner is ready for an upset.
func (n *network) keepSectorsWaiting(count int, upset string, isReady func() bool) {
	n.t.Helper()
	n.mineUntil("sectors wait for their proofs, and "+upset, func() bool {
		// A quick machine may finish one proof before the next sector is ready.
		for n.countUnproved() < count {
			n.pledge()
		}
		return n.countIn("Committing") >= count && isReady()
	})
}

func (n *network) countUnproved() (count int) {
	for _, number := range n.pledged {
		if len(n.status(number).Proof) == 0 {
			count++
		}
	}
	return count
}

func (n *network) jobs(task sealtasks.TaskType) (all []storiface.WorkerJob) {
	for _, jobs := range must(n.miner.WorkerJobs(ctx)) {
		all = append(all, jobs...)
	}
	return slices.DeleteFunc(all, func(job storiface.WorkerJob) bool { return job.Task != task })
}

func (n *network) isProvingASector() bool {
	isSent := func(job storiface.WorkerJob) bool { return job.RunWait <= storiface.RWRunning }
	return slices.ContainsFunc(n.jobs(sealtasks.TTCommit2), isSent)
}

// The miner gives a sector that it has prepared for one worker to no other.
func (n *network) hasPreparedASector() bool {
	isPrepared := func(job storiface.WorkerJob) bool { return job.RunWait == storiface.RWPrepared }
	return slices.ContainsFunc(n.jobs(sealtasks.TTCommit2), isPrepared)
}

// The miner does commit phase 1 itself, again after each start. A restart then fails the sector,
// whatever the worker does.
func (n *network) waitsOnlyForProofs() bool {
	return len(n.jobs(sealtasks.TTCommit2)) >= 2 && len(n.jobs(sealtasks.TTCommit1)) == 0 && n.isProvingASector()
}

func (n *network) replaceDaemon(signal syscall.Signal) {
	old := n.daemon()
	require.NotZero(n.t, old, "the worker has started no daemon")
	require.NoError(n.t, syscall.Kill(old, signal))
	n.untilRunning(n.worker, "the worker has started another daemon", func() bool {
		daemon := n.daemon()
		return daemon != 0 && daemon != old
	})
}
