package callers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"testing"

	"github.com/filecoin-project/go-address"
	"github.com/filecoin-project/go-jsonrpc"
	"github.com/filecoin-project/go-jsonrpc/auth"
	"github.com/filecoin-project/go-state-types/abi"
	"github.com/filecoin-project/lotus/api"
	"github.com/filecoin-project/lotus/api/client"
	"github.com/filecoin-project/lotus/storage/sealer/sealtasks"
	"github.com/filecoin-project/lotus/storage/sealer/storiface"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
)

const (
	workerToken = "the.workers.secret"
	minerToken  = "the.miners.secret"
	readerToken = "a.readers.secret"
)

type returned struct {
	call  storiface.CallID
	proof []byte
	err   *storiface.CallError
}

// miner serves Lotus's own API type behind Lotus's own permissions, and calls workers with Lotus's
// own client. Lotus's sealing manager needs filecoin-ffi, so the tests take its place.
type miner struct {
	t          testing.TB
	sectorSize abi.SectorSize
	address    string
	server     *http.Server
	joined     chan joinedWorker
	results    chan returned

	lock    sync.Mutex
	sectors map[abi.SectorNumber]sector
	// Changes what the storage server sends for a sector.
	tamper func(ctx context.Context, number abi.SectorNumber, vanilla []byte) []byte
}

type joinedWorker struct {
	api.Worker
	url string
}

func newMiner(t testing.TB) *miner {
	m := &miner{t: t, sectorSize: 2048, address: "127.0.0.1:0", joined: make(chan joinedWorker, 16), results: make(chan returned, 16)}
	m.start()
	t.Cleanup(m.stop)
	return m
}

func (m *miner) apiInfo(token string) string {
	_, port, _ := net.SplitHostPort(m.address)
	return fmt.Sprintf("MINER_API_INFO=%s:/ip4/127.0.0.1/tcp/%s/http", token, port)
}

func rights(_ context.Context, token string) ([]auth.Permission, error) {
	switch token {
	case workerToken, minerToken:
		return api.AllPermissions, nil
	case readerToken:
		return api.DefaultPerms, nil
	}
	return nil, fmt.Errorf("JWT verification of %s failed", token)
}

func dialWorker(t testing.TB, url, token string) api.Worker {
	header := http.Header{"Authorization": {"Bearer " + token}}
	worker, closer, err := client.NewWorkerRPCV0(context.Background(), url, header)
	require.NoError(t, err)
	t.Cleanup(closer)
	return worker
}

// start serves with a new session, as a miner does that has been restarted.
func (m *miner) start() {
	listener, err := net.Listen("tcp", m.address)
	require.NoError(m.t, err)
	m.address = listener.Addr().String()

	var node api.StorageMinerStruct
	session, calls := uuid.New(), &node.Internal
	node.CommonStruct.Internal.AuthVerify = rights
	node.CommonStruct.Internal.Session = func(context.Context) (uuid.UUID, error) { return session, nil }
	calls.ActorAddress = func(context.Context) (address.Address, error) { return address.NewIDAddress(uint64(minerID)) }
	calls.ActorSectorSize = func(context.Context, address.Address) (abi.SectorSize, error) { return m.sectorSize, nil }
	calls.WorkerConnect, calls.StorageFindSector = m.workerConnect, m.findSector
	calls.ReturnSealCommit2 = func(_ context.Context, call storiface.CallID, proof storiface.Proof, err *storiface.CallError) error {
		m.results <- returned{call, proof, err}
		return nil
	}
	calls.ReturnProveReplicaUpdate2 = func(_ context.Context, call storiface.CallID, proof storiface.ReplicaUpdateProof, err *storiface.CallError) error {
		m.results <- returned{call, proof, err}
		return nil
	}

	rpc, routes := jsonrpc.NewServer(jsonrpc.WithServerErrors(api.RPCErrors)), http.NewServeMux()
	rpc.Register("Filecoin", api.PermissionedStorMinerAPI(&node))
	routes.Handle("/rpc/v0", rpc)
	routes.HandleFunc("POST /remote/vanilla/single", m.readSector)
	server := &http.Server{Handler: &auth.Handler{Verify: rights, Next: routes.ServeHTTP}}
	m.server = server
	go func() { _ = server.Serve(listener) }()
}

func (m *miner) stop() { _ = m.server.Close() }

func (m *miner) workerConnect(ctx context.Context, url string) error {
	worker := dialWorker(m.t, url, minerToken)
	version, err := worker.Version(ctx)
	if err != nil || !version.EqMajorMinor(api.WorkerAPIVersion0) {
		return errors.Join(err, fmt.Errorf("the worker's version is %s", version))
	}
	m.joined <- joinedWorker{worker, url}
	return nil
}

// workers waits for so many to join, and gives them by the tasks that they take.
func (m *miner) workers(t testing.TB, count int) map[sealtasks.TaskType]joinedWorker {
	byTask := map[sealtasks.TaskType]joinedWorker{}
	for range count {
		worker := receive(t, m.joined)
		tasks, err := worker.TaskTypes(t.Context())
		require.NoError(t, err)
		roles := map[string]bool{}
		for task := range tasks {
			byTask[task], roles[task.WorkerType()] = worker, true
		}
		require.Len(t, roles, 1, "a miner gives each worker one role")
	}
	return byTask
}

func (m *miner) store(sectors []sector, tamper func(context.Context, abi.SectorNumber, []byte) []byte) {
	m.lock.Lock()
	defer m.lock.Unlock()
	m.sectors, m.tamper = map[abi.SectorNumber]sector{}, tamper
	for _, s := range sectors {
		m.sectors[s.Number] = s
	}
}

// findSector names a server that lacks the sector before the one that has it.
func (m *miner) findSector(_ context.Context, id abi.SectorID, files storiface.SectorFileType, _ abi.SectorSize, _ bool) ([]storiface.SectorStorageInfo, error) {
	m.lock.Lock()
	defer m.lock.Unlock()
	wanted := storiface.FTSealed | storiface.FTCache
	if isUpdated(id.Number) {
		wanted = storiface.FTUpdate | storiface.FTUpdateCache
	}
	if _, isStored := m.sectors[id.Number]; !isStored || id.Miner != minerID || files != wanted {
		return nil, nil
	}
	base := "http://" + m.address
	return []storiface.SectorStorageInfo{{}, {BaseURLs: []string{base + "/elsewhere", base + "/remote"}}}, nil
}

// isUpdated says which sectors are filed as SnapDeals left them.
func isUpdated(number abi.SectorNumber) bool { return number%2 == 0 }

func (m *miner) readSector(reply http.ResponseWriter, request *http.Request) {
	var call struct {
		Miner     abi.ActorID
		Sector    storiface.PostSectorChallenge
		ProofType abi.RegisteredPoStProof
	}
	err := json.NewDecoder(request.Body).Decode(&call)
	if err != nil || call.Miner != minerID || !auth.HasPerm(request.Context(), nil, api.PermAdmin) {
		http.Error(reply, "refused", http.StatusUnauthorized)
		return
	}
	m.lock.Lock()
	stored, tamper := m.sectors[call.Sector.SectorNumber], m.tamper
	m.lock.Unlock()
	vanilla, err := vanillaProof(call.ProofType, stored, call.Sector.Challenge)
	if err != nil {
		http.Error(reply, fmt.Sprint(err, request.Header), http.StatusInternalServerError)
		return
	}
	if tamper != nil {
		vanilla = tamper(request.Context(), stored.Number, vanilla)
	}
	_, _ = reply.Write(vanilla)
}
