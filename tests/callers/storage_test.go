package callers

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"github.com/filecoin-project/go-jsonrpc/auth"
	"github.com/filecoin-project/go-state-types/abi"
	"github.com/filecoin-project/lotus/api"
	"github.com/filecoin-project/lotus/storage/sealer/fsutil"
	"github.com/filecoin-project/lotus/storage/sealer/storiface"
)

// tamper changes what a storage server sends for a sector.
type tamper = func(ctx context.Context, number abi.SectorNumber, vanilla []byte) []byte

var errToken = errors.New("the server does not take this token")

// storage is one store and its server, with the routes and statuses of Lotus's FetchHandler,
// which needs filecoin-ffi.
type storage struct {
	id storiface.ID

	lock    sync.Mutex
	urls    []string
	sectors map[abi.SectorNumber]sector
	tamper  tamper
	// Runs before each read, which fails with its error.
	before func(ctx context.Context, number abi.SectorNumber) error
	// Whether the miner cannot reach it.
	isDead bool
}

// addStorage starts a storage worker that has these sectors.
func (m *miner) addStorage(id storiface.ID, sectors []sector, tamper tamper) *storage {
	s := &storage{id: id}
	s.hold(sectors, tamper)
	server := httptest.NewServer(&auth.Handler{Verify: rights, Next: s.routes().ServeHTTP})
	m.t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	s.urls = []string{server.URL + "/remote"}
	m.lock.Lock()
	defer m.lock.Unlock()
	m.storages = append(m.storages, s)
	return s
}

func (s *storage) set(change func()) {
	s.lock.Lock()
	defer s.lock.Unlock()
	change()
}

func (s *storage) hold(sectors []sector, tamper tamper) {
	s.set(func() {
		s.sectors, s.tamper = map[abi.SectorNumber]sector{}, tamper
		for _, each := range sectors {
			s.sectors[each.Number] = each
		}
	})
}

// moveOutOfReach gives the store an address at which nothing listens, and gives that address.
func (s *storage) moveOutOfReach(t testing.TB, isDead bool) string {
	// The near end of a connection holds a port that no other test can take, and accepts nothing.
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	connection := must(net.Dial("tcp", listener.Addr().String()))
	t.Cleanup(func() { _, _ = connection.Close(), listener.Close() })
	address := connection.LocalAddr().String()
	s.set(func() { s.urls, s.isDead = []string{"http://" + address + "/remote"}, isDead })
	return address
}

func (s *storage) routes() http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("POST /remote/vanilla/single", s.readSector)
	routes.HandleFunc("GET /remote/stat/{id}", func(reply http.ResponseWriter, request *http.Request) {
		if request.PathValue("id") != string(s.id) {
			reply.WriteHeader(http.StatusNotFound)
			return
		}
		_ = json.NewEncoder(reply).Encode(fsutil.FsStat{})
	})
	return routes
}

func (s *storage) readSector(reply http.ResponseWriter, request *http.Request) {
	var call struct {
		Miner     abi.ActorID
		Sector    storiface.PostSectorChallenge
		ProofType abi.RegisteredPoStProof
	}
	body, _ := io.ReadAll(request.Body)
	if json.Unmarshal(body, &call) != nil || call.Miner != minerID || !auth.HasPerm(request.Context(), nil, api.PermAdmin) {
		http.Error(reply, "refused", http.StatusUnauthorized)
		return
	}
	s.lock.Lock()
	stored, isStored := s.sectors[call.Sector.SectorNumber]
	tamper, before := s.tamper, s.before
	s.lock.Unlock()
	var vanilla []byte
	var err error
	if !isStored {
		err = errors.New("fsstat: path not found")
	} else if before != nil {
		err = before(request.Context(), stored.Number)
	}
	if err == nil {
		vanilla, err = vanillaProof(call.ProofType, stored, call.Sector.Challenge)
	}
	if errors.Is(err, errToken) {
		reply.WriteHeader(http.StatusUnauthorized)
		return
	}
	if err != nil {
		http.Error(reply, fmt.Sprint(err, request.Header), http.StatusInternalServerError)
		return
	}
	if tamper != nil {
		vanilla = tamper(request.Context(), stored.Number, slices.Clone(vanilla))
	}
	_, _ = reply.Write(vanilla)
}

// isUpdated says which sectors are filed as SnapDeals left them.
func isUpdated(number abi.SectorNumber) bool { return number%2 == 0 }

func filesOf(number abi.SectorNumber) storiface.SectorFileType {
	if isUpdated(number) {
		return storiface.FTUpdate | storiface.FTUpdateCache
	}
	return storiface.FTSealed | storiface.FTCache
}

func (m *miner) eachStorage(visit func(*storage)) {
	m.lock.Lock()
	defer m.lock.Unlock()
	for _, s := range m.storages {
		s.set(func() { visit(s) })
	}
}

func (m *miner) findSector(_ context.Context, id abi.SectorID, files storiface.SectorFileType, _ abi.SectorSize, _ bool) (found []storiface.SectorStorageInfo, _ error) {
	m.eachStorage(func(s *storage) {
		if _, isStored := s.sectors[id.Number]; isStored && id.Miner == minerID && files == filesOf(id.Number) {
			found = append(found, storiface.SectorStorageInfo{ID: s.id, BaseURLs: s.urls, CanStore: true})
		}
	})
	return found, nil
}

func (m *miner) listStorage(context.Context) (map[storiface.ID][]storiface.Decl, error) {
	list := map[storiface.ID][]storiface.Decl{}
	m.eachStorage(func(s *storage) {
		list[s.id] = []storiface.Decl{}
		for number := range s.sectors {
			list[s.id] = append(list[s.id], storiface.Decl{SectorID: abi.SectorID{Miner: minerID, Number: number}, SectorFileType: filesOf(number)})
		}
	})
	return list, nil
}

func (m *miner) storageInfo(_ context.Context, id storiface.ID) (info storiface.StorageInfo, err error) {
	err = errors.New("sector store not found")
	m.eachStorage(func(s *storage) {
		if s.id == id {
			info, err = storiface.StorageInfo{ID: id, URLs: s.urls, CanStore: true}, nil
		}
	})
	return info, err
}

func (m *miner) statStorage(_ context.Context, id storiface.ID) (stat fsutil.FsStat, err error) {
	err = fmt.Errorf("all endpoints failed for remote storage %s", id)
	m.eachStorage(func(s *storage) {
		if s.id == id && !s.isDead {
			err = nil
		}
	})
	return stat, err
}

// behindIndexOutage answers StorageFindSector as a proxy does whose miner is away.
func (m *miner) behindIndexOutage(rpc http.Handler) http.HandlerFunc {
	return func(reply http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		request.Body = io.NopCloser(bytes.NewReader(body))
		m.lock.Lock()
		isRefused := m.failingLookups > 0 && bytes.Contains(body, []byte("StorageFindSector"))
		if isRefused {
			m.failingLookups--
		}
		m.lock.Unlock()
		if isRefused {
			http.Error(reply, "try later", http.StatusServiceUnavailable)
			return
		}
		rpc.ServeHTTP(reply, request)
	}
}

func (m *miner) failLookups(count int) {
	m.lock.Lock()
	defer m.lock.Unlock()
	m.failingLookups = count
}
