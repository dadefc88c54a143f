package metadata

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/extensions/nova"
)

func TestOnlyRoutineRequestsChangeWhatIsSaidOfNova(t *testing.T) {
	const brokenOff, routine = 0, "/openstack/latest/meta_data.json"
	var status atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if status.Load() == brokenOff {
			panic(http.ErrAbortHandler)
		}
		w.WriteHeader(int(status.Load()))
	}))
	defer server.Close()
	at := netip.MustParseAddrPort(server.Listener.Addr().String())
	limits := timeouts{connect: time.Minute, server: time.Minute, client: time.Minute}
	n, _ := nova.New(nova.Settings{Protocol: "http", Host: at.Addr().String(), Port: int(at.Port())}, limits.connect, limits.server)
	p := &proxy{
		nova: n, timeouts: limits, rates: &rateSettings{}, log: logrus.NewEntry(logrus.New()),
		unreachable: problem{report: func(error) {}}, wrongSecret: problem{report: func(error) {}},
		identify: func(string, netip.Addr) (caller, *refusal) {
			return caller{Identity: nova.Identity{Instance: "vm", Project: "project"}}, nil
		},
	}
	for _, c := range []struct {
		method, target           string
		status                   int32
		wrongSecret, unreachable bool
	}{
		{http.MethodGet, "/server-status", http.StatusForbidden, false, false},
		{http.MethodTrace, routine, http.StatusForbidden, false, false},
		{http.MethodGet, routine + "?odd", http.StatusForbidden, false, false},
		{http.MethodGet, "/openstack%2flatest/meta_data.json", http.StatusForbidden, false, false},
		{http.MethodGet, "/odd", brokenOff, false, false},
		{http.MethodGet, "/openstack", http.StatusForbidden, true, false},
		{http.MethodGet, "/", http.StatusOK, true, false},
		{http.MethodGet, "/healthcheck", http.StatusOK, true, false},
		{http.MethodGet, "/2009-04-04/meta-data/instance-id", http.StatusOK, false, false},
		{http.MethodGet, routine, brokenOff, false, true},
	} {
		status.Store(c.status)
		_ = p.serve(httptest.NewRecorder(), httptest.NewRequest(c.method, c.target, nil), origin{address: netip.MustParseAddr("192.0.2.10")})
		if p.wrongSecret.failing != c.wrongSecret || p.unreachable.failing != c.unreachable {
			t.Errorf("after %d for %s %s: wrong secret %t, unreachable %t", c.status, c.method, c.target, p.wrongSecret.failing, p.unreachable.failing)
		}
	}
}
