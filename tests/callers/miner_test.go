package callers

import (
	"context"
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

	// The store in the miner's own process.
	own *storage

	lock     sync.Mutex
	storages []*storage
	// So many more calls of StorageFindSector get 503.
	failingLookups int
}

type joinedWorker struct {
	api.Worker
	url string
}

func newMiner(t testing.TB) *miner {
	m := &miner{t: t, sectorSize: 2048, address: "127.0.0.1:0", joined: make(chan joinedWorker, 16), results: make(chan returned, 16)}
	m.own = &storage{id: "own"}
	m.storages = []*storage{m.own}
	m.start()
	m.own.set(func() { m.own.urls = []string{"http://" + m.address + "/remote"} })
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
	calls.StorageList, calls.StorageInfo, calls.StorageStat = m.listStorage, m.storageInfo, m.statStorage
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
	routes.Handle("/rpc/v0", m.behindIndexOutage(rpc))
	routes.Handle("/remote/", m.own.routes())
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

// store puts these sectors, and no others, on the miner's own store.
func (m *miner) store(sectors []sector, tamper tamper) { m.own.hold(sectors, tamper) }
