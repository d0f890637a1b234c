package devnet

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/filecoin-project/go-state-types/abi"
	"github.com/filecoin-project/lotus/storage/sealer/sealtasks"
	"github.com/stretchr/testify/require"
)

// manual runs the commands of a page, one after another.
type manual struct {
	*network
	lines     []string
	variables []string
}

func (n *network) readManual(page string) *manual {
	m := &manual{network: n}
	text := strings.ReplaceAll(string(must(os.ReadFile(page))), "\\\n", "")
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)\n```").FindAllStringSubmatch(text, -1) {
		m.lines = append(m.lines, strings.Split(block[1], "\n")...)
	}
	return m
}

func (m *manual) set(variable string, value any) {
	m.variables = append(m.variables, fmt.Sprint(variable, "=", value))
}

// next is the page's next command, for 2 KiB sectors and with the flags that this host needs.
func (m *manual) next(start string, flags ...string) *exec.Cmd {
	m.t.Helper()
	require.NotEmpty(m.t, m.lines, "the page lacks %q", start)
	line := strings.NewReplacer("32GiB", "2KiB", "-32g", "-2k").Replace(m.lines[0])
	m.lines = m.lines[1:]
	require.True(m.t, strings.HasPrefix(line, start), "the page has %q in place of %q", line, start)
	m.t.Log("$ ", line)
	command := m.command("sh", "-uc", "exec "+line+" "+strings.Join(flags, " "))
	command.Env = append(command.Env, m.variables...)
	return command
}

// run returns what the next command printed.
func (m *manual) run(start string, flags ...string) string {
	m.t.Helper()
	printed, err := m.next(start, flags...).CombinedOutput()
	require.NoError(m.t, err, "%s", printed)
	return string(printed)
}

func (m *manual) find(pattern, printed string) string {
	m.t.Helper()
	found := regexp.MustCompile(pattern).FindStringSubmatch(printed)
	require.NotNil(m.t, found, "%q is not in:\n%s", pattern, printed)
	return found[1]
}

func followsTheManual(n *network) {
	n.stopWorker()
	m := n.readManual("../../docs/switching.md")
	m.checkKeys()
	m.proveOffline()
	m.sealOnly()
	m.provePoSt()
	m.upgrade()
	m.goBack()
	require.Empty(n.t, m.lines, "these commands of the page were not run")
	n.startWorker()
}

func (m *manual) checkKeys() {
	printed, err := m.next("cuzk params check").CombinedOutput()
	require.Error(m.t, err, "development keys must not pass for Filecoin's")
	require.Contains(m.t, string(printed), "development")

	// doctor proves with every key that it finds, and other scenarios have proved with the large ones.
	small := m.t.TempDir()
	for _, key := range must(filepath.Glob(m.path("keys", "*-proof-of-spacetime-*"))) {
		require.NoError(m.t, os.Symlink(key, filepath.Join(small, filepath.Base(key))))
	}
	flags := slices.Concat(onThisHost, []string{"--params", small, "--listen", loopback(freePort())})
	require.Contains(m.t, m.run("cuzk doctor", flags...), "Filecoin's")
}

func (m *manual) proveOffline() {
	m.set("MINER", minerID)
	m.set("SECTOR", 1)
	m.set("COMM_R", m.find(`CIDcommR:\s+(\w+)`, m.run("lotus-miner sectors status")))
	m.set("STORE", m.find(`Local \((.+)\)`, m.run("lotus-miner storage find")))
	m.run("cuzk prove", onThisHost...)
	m.run("cuzk verify")
}

func (m *manual) sealOnly() {
	m.set("MINER_API_INFO", m.find(`MINER_API_INFO=(\S+)`, m.run("lotus-miner auth api-info")))
	m.set("LOTUS_WORKER_LISTEN", loopback(m.workerPort))
	m.run("cuzk doctor lotus-worker", onThisHost...)
	m.join(m.next("cuzk lotus-worker", onThisHost...), sealtasks.TTCommit2, sealtasks.TTProveReplicaUpdate2)
	require.False(m.t, m.isOffered(sealtasks.TTGenerateWindowPoSt))
	require.Contains(m.t, m.run("lotus-miner sealing workers"), "cuzk-1")

	number := m.find(`sector:\s+(\d+)`, m.run("lotus-miner sectors pledge"))
	m.pledged = append(m.pledged, abi.SectorNumber(must(strconv.Atoi(number))))
	m.mineUntil("cuzk has the sector", m.isProvingASector)
	require.Regexp(m.t, `cuzk-1\s+C2`, m.run("lotus-miner sealing jobs"))
	m.untilAllAreProving()
}

func (m *manual) provePoSt() {
	m.run("lotus-miner proving deadlines")
	m.stopWorker()
	m.run("cuzk doctor lotus-worker", onThisHost...)
	m.join(m.next("cuzk lotus-worker", onThisHost...), allTasks...)

	m.set("DEADLINE", must(m.chain.StateSectorPartition(ctx, actor, 1, head)).Deadline)
	minerLog := m.logFromNow("miner")
	m.rehearse()
	require.False(m.t, minerLog.has(provedByMiner))
	m.run("lotus-miner proving faults")
}

func (m *manual) rehearse() {
	printed := m.run("lotus-miner proving compute window-post")
	require.Contains(m.t, printed, "ProofBytes")
	require.Regexp(m.t, `"Skipped": (\[\]|null)`, printed)
}

// The restart that follows is the scenario `restarts`.
func (m *manual) upgrade() {
	m.run("cuzk --version")
	m.run("lotus-miner proving info")
}

func (m *manual) goBack() {
	m.stopWorker()
	require.NotContains(m.t, m.run("lotus-miner sealing jobs"), "cuzk-1")
	minerLog := m.logFromNow("miner")
	m.rehearse()
	require.True(m.t, minerLog.has(provedByMiner))
}
