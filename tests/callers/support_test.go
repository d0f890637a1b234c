// Package callers drives the real cuzk binary as Lotus, Curio and Damocles do, on really sealed
// 2 KiB sectors. Filecoin's own library judges every proof. `cargo xtask callers` runs it.
package callers

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/filecoin-project/go-state-types/abi"
	"github.com/stretchr/testify/require"
)

const (
	minerID     = abi.ActorID(1000)
	sealProof   = abi.RegisteredSealProof_StackedDrg2KiBV1_1
	windowPoSt  = abi.RegisteredPoStProof_StackedDrgWindow2KiBV1_1
	winningPoSt = abi.RegisteredPoStProof_StackedDrgWinning2KiBV1
	// Only a test that has failed waits so long.
	patience = 10 * time.Minute
)

var randomness = abi.PoStRandomness(bytes.Repeat([]byte{7}, 32))

// program is one of the workspace's. It finds the keys in FIL_PROOFS_PARAMETER_CACHE.
func program(name string, arguments ...string) *exec.Cmd {
	return exec.Command(filepath.Join(os.Getenv("CUZK_PROGRAMS"), name), arguments...)
}

type object = map[string]any

// library has Filecoin's Rust library do what filecoin-ffi does for Lotus.
func library(result any, call string, arguments object, environment ...string) error {
	command := program("cuzk-ffi")
	input, err := json.Marshal(object{call: arguments})
	if err != nil {
		return err
	}
	var complaint bytes.Buffer
	command.Stdin, command.Stderr = bytes.NewReader(input), &complaint
	command.Env = append(os.Environ(), environment...)
	output, err := command.Output()
	if err != nil {
		return fmt.Errorf("%w: %s", err, &complaint)
	}
	return json.Unmarshal(output, result)
}

type sector struct {
	Number abi.SectorNumber `json:"number"`
	CommR  [32]byte         `json:"comm_r"`
	Folder string           `json:"folder"`
	// For a made-up sector, which has no files.
	vanilla []byte
}

func seal(t *testing.T, numbers ...abi.SectorNumber) []sector {
	sectors, folder := make([]sector, len(numbers)), "TMPDIR="+t.TempDir()
	for i, number := range numbers {
		require.NoError(t, library(&sectors[i], "seal", object{"number": number}, folder))
	}
	return sectors
}

func (s sector) replica() string { return filepath.Join(s.Folder, "replica") }

func (s sector) lose(t *testing.T) { require.NoError(t, os.Remove(s.replica())) }

func (s sector) corrupt(t *testing.T) {
	require.NoError(t, os.WriteFile(s.replica(), make([]byte, 2048), 0o644))
}

func challenges(t *testing.T, proof abi.RegisteredPoStProof, sectors []sector) (leaves map[abi.SectorNumber][]uint64) {
	arguments := object{"proof": proof, "randomness": [32]byte(randomness), "sectors": sectors}
	require.NoError(t, library(&leaves, "challenges", arguments))
	return leaves
}

func vanillaProof(proof abi.RegisteredPoStProof, s sector, leaves []uint64) (vanilla []byte, err error) {
	if s.vanilla != nil {
		return s.vanilla, nil
	}
	err = library(&vanilla, "vanilla", object{"proof": proof, "sector": s, "leaves": leaves})
	return vanilla, err
}

func requireValidPoSt(t *testing.T, proof abi.RegisteredPoStProof, sectors []sector, proofBytes []byte) {
	t.Helper()
	var isValid bool
	arguments := object{"proof": proof, "randomness": [32]byte(randomness), "sectors": sectors, "bytes": proofBytes}
	require.NoError(t, library(&isValid, "verify_post", arguments))
	require.True(t, isValid, "Filecoin's verifier rejects the PoSt")
}

// sealing is what comes before a sector's SNARK: commit phase 1, or SnapDeals' vanilla proofs.
type sealing struct {
	file          []byte
	Phase1Out     []byte
	VanillaProofs [][]byte `json:"vanilla_proofs"`
	CommROld      []byte   `json:"comm_r_old"`
	CommRNew      []byte   `json:"comm_r_new"`
	CommDNew      []byte   `json:"comm_d_new"`
}

// sealedSector is the number of each sector that sealingOf seals.
const sealedSector = 9

func sealingOf(t *testing.T, call string) (s sealing) {
	require.NoError(t, library(&s.file, call, object{"number": sealedSector}))
	require.NoError(t, json.Unmarshal(s.file, &s))
	return s
}

func (s sealing) requireValid(t *testing.T, proof []byte) {
	t.Helper()
	var isValid bool
	require.NoError(t, library(&isValid, "verify_file", object{"file": s.file, "bytes": proof}))
	require.True(t, isValid, "Filecoin's verifier rejects the proof")
}

// process is a child that does not outlive its test.
type process struct {
	*exec.Cmd
	lock  sync.Mutex
	said  bytes.Buffer
	ended chan struct{}
}

func start(t testing.TB, command *exec.Cmd) *process {
	p := &process{Cmd: command, ended: make(chan struct{})}
	command.Stderr = p
	// A shared daemon that outlives its starter keeps the starter's log open.
	command.WaitDelay = 2 * time.Second
	require.NoError(t, command.Start())
	go func() {
		_ = command.Wait()
		close(p.ended)
	}()
	t.Cleanup(func() {
		p.kill()
		if t.Failed() {
			t.Log(p.log())
		}
	})
	return p
}

func (p *process) Write(text []byte) (int, error) {
	p.lock.Lock()
	defer p.lock.Unlock()
	return p.said.Write(text)
}

func (p *process) log() string {
	p.lock.Lock()
	defer p.lock.Unlock()
	return p.said.String()
}

// until waits for the log to match, and gives the last group of the match.
func (p *process) until(t *testing.T, pattern string) string {
	t.Helper()
	for began := time.Now(); time.Since(began) < patience; {
		hasEnded := false
		select {
		case <-p.ended:
			hasEnded = true
		case <-time.After(20 * time.Millisecond):
		}
		if found := regexp.MustCompile(pattern).FindStringSubmatch(p.log()); found != nil {
			return found[len(found)-1]
		}
		require.False(t, hasEnded, "it ended before logging %q", pattern)
	}
	t.Fatalf("still waiting for %q", pattern)
	return ""
}

func (p *process) kill() {
	_ = p.Process.Kill()
	<-p.ended
}

func (p *process) exitCode(t *testing.T) int {
	receive(t, p.ended)
	return p.ProcessState.ExitCode()
}

func receive[T any](t testing.TB, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatal("still waiting")
	}
	return value
}

func daemon(t *testing.T, listen string) (*process, string) {
	settings := filepath.Join(t.TempDir(), "cuzk.toml")
	require.NoError(t, os.WriteFile(settings, []byte("memory.safety_margin = 0"), 0o644))
	p := start(t, program("cuzk", "serve", "--config", settings, "--listen", listen, "--backend", "cpu", "--allow-dev-params"))
	return p, p.until(t, `ready on (\S+)\n`)
}
