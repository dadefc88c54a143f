package nova_test

import (
	"encoding/json"
	"net/http"
	"slices"
	"sync"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

const (
	// novaIP is on the lab's management segment.
	novaIP   = "192.0.2.3"
	novaAddr = novaIP + ":8774"

	serverSettings = `[DEFAULT]
notify_nova_on_port_status_changes = true
send_events_interval = 0
[nova]
auth_type = none
endpoint = http://` + novaAddr + "/v2.1\n"

	plugged   = "network-vif-plugged"
	unplugged = "network-vif-unplugged"
)

type event struct {
	Server string `json:"server_uuid"`
	Name   string `json:"name"`
	Status string `json:"status"`
	Port   string `json:"tag"`
	Code   int    `json:"code,omitzero"`
}

// events stands in for the one part of nova-api that Neutron calls.
type events struct {
	t testlab.T

	mu    sync.Mutex
	heard []event
}

func serveEvents(l *cloudlab.Lab) *events {
	e := &events{t: l.T()}
	l.Fabric.Run("ip", "address", "replace", novaIP+"/24", "dev", string(cloudlab.Management))
	routes := http.NewServeMux()
	routes.Handle("POST /v2.1/os-server-external-events", e)
	server := &http.Server{Handler: routes, ReadHeaderTimeout: testlab.Patience}
	listener := l.Fabric.Listen("tcp", novaAddr)
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // It ends at Close.
	e.t.Cleanup(func() {
		_ = server.Close()
		serving.Wait()
	})
	return e
}

func (e *events) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var body struct {
		Events []event `json:"events"`
	}
	err := json.NewDecoder(r.Body).Decode(&body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	e.mu.Lock()
	e.heard = append(e.heard, body.Events...)
	e.mu.Unlock()
	for i := range body.Events {
		body.Events[i].Code = http.StatusOK
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(body) // The server logs an answer that it does not get.
}

// expectation is Nova's wait for an event. Those that came before it began are lost.
type expectation struct {
	*events
	want  event
	since int
}

func (e *events) expect(name string, vm *instance) expectation {
	e.mu.Lock()
	defer e.mu.Unlock()
	return expectation{e, event{Server: vm.id, Name: name, Status: "completed", Port: vm.PortID}, len(e.heard)}
}

func (x expectation) met() bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Contains(x.heard[x.since:], x.want)
}

func (x expectation) await() {
	x.t.Helper()
	testlab.Within(x.t, 2*testlab.Patience, "Nova to get "+x.want.Name, x.met)
}
