package callers

import (
	"bufio"
	"encoding/json"
	"path/filepath"
	"slices"
	"testing"

	"github.com/filecoin-project/go-state-types/abi"
	"github.com/stretchr/testify/require"
)

// processor starts one, and gives a function that sends it a task and reads the output.
func processor(t *testing.T, stage string, flags ...string) func(task object, output any) (failure string) {
	command := program("cuzk", slices.Concat([]string{"processor", stage}, flags)...)
	tasks, replies := json.NewEncoder(must(command.StdinPipe())), bufio.NewReader(must(command.StdoutPipe()))
	start(t, command)
	require.Equal(t, stage+" processor ready\n", must(replies.ReadString('\n')))
	id := uint64(0)
	return func(task object, output any) string {
		id++
		require.NoError(t, tasks.Encode(object{"id": id, "task": task}))
		reply := struct {
			ID      uint64
			Failure string `json:"err_msg"`
			Output  any
		}{Output: output}
		require.NoError(t, json.Unmarshal(must(replies.ReadBytes('\n')), &reply))
		require.Equal(t, id, reply.ID)
		return reply.Failure
	}
}

func postTask(proofType string, sectors []sector) object {
	var replicas []object
	for _, s := range sectors {
		replicas = append(replicas, object{"sector_id": s.Number, "comm_r": s.CommR, "cache_dir": filepath.Join(s.Folder, "cache"), "sealed_file": s.replica()})
	}
	return object{"miner_id": minerID, "proof_type": proofType, "replicas": replicas, "seed": [32]byte(randomness)}
}

// This is damocles-manager's side. tests/damocles has damocles-worker's, with the sealing stages.
func TestDamoclesGetsBothPoSts(t *testing.T) {
	_, at := daemon(t, "127.0.0.1:0")
	sectors := seal(t, 1, 2, 3, 4, 5, 6, 7)
	sectors[1].lose(t)
	sectors[4].corrupt(t)
	good := slices.Concat(sectors[:1], sectors[2:4], sectors[5:])
	for _, flags := range [][]string{inProcess, {"--daemon", at}} {
		var output struct {
			Proofs [][]byte
			Faults []abi.SectorNumber
		}
		window := processor(t, "window_post", flags...)
		require.Empty(t, window(postTask("StackedDrgWindow2KiBV1_2", sectors), &output))
		require.Equal(t, []abi.SectorNumber{2, 5}, output.Faults)
		require.Empty(t, output.Proofs)
		// The manager puts a good sector in place of each that it skips.
		require.Empty(t, window(postTask("StackedDrgWindow2KiBV1_2", slices.Concat(good, good[:1], good[:1])), &output))
		require.Empty(t, output.Faults)
		requireValidPoSt(t, windowPoSt, good, output.Proofs[0])

		winning := processor(t, "winning_post", flags...)
		require.Empty(t, winning(postTask("StackedDrgWinning2KiBV1", good[1:2]), &output))
		requireValidPoSt(t, winningPoSt, good[1:2], output.Proofs[0])
		require.Contains(t, winning(postTask("StackedDrgWinning2KiBV1", sectors[4:5]), nil), "sector 5 is faulty")
	}
}
