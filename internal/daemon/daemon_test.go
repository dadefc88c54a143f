package daemon

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/testlab"
)

// told is a service whose health the test sets.
type told struct{ atomic.Pointer[Health] }

func (*told) Run(ctx context.Context) error { <-ctx.Done(); return nil }
func (s *told) Health() Health              { return *s.Load() }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWatchdogStarvesOnlyWhileStuck(t *testing.T) {
	socket := filepath.Join(testlab.TempDir(t), "notify")
	manager, err := net.ListenPacket("unixgram", socket)
	must(t, err)
	defer func() { _ = manager.Close() }()
	t.Setenv("NOTIFY_SOCKET", socket)
	t.Setenv("WATCHDOG_USEC", "40000")
	t.Setenv("WATCHDOG_PID", "")
	next := func(status string) string {
		t.Helper()
		must(t, manager.SetReadDeadline(time.Now().Add(testlab.Patience)))
		for buf := make([]byte, 4096); ; {
			n, _, err := manager.ReadFrom(buf)
			must(t, err)
			if strings.Contains(string(buf[:n]), "STATUS="+status) {
				return string(buf[:n])
			}
		}
	}
	p, service := newProcess("test", &config.Config{}), &told{}
	p.service = service
	expect := func(status, message string, healthz, readyz int) {
		t.Helper()
		if got := next(status); !strings.HasSuffix(got, message) {
			t.Errorf("got %q, want %q at its end", got, message)
		}
		for path, want := range map[string]int{"/healthz": healthz, "/readyz": readyz} {
			w := httptest.NewRecorder()
			p.controlRoutes().ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
			if w.Code != want {
				t.Errorf("while %s, %s answers %d: %s", status, path, w.Code, w.Body)
			}
		}
	}

	service.Store(&Health{State: "syncing", Problems: []string{"port a\nb"}})
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { p.notify(ctx) })
	expect("syncing", "syncing: port a b\nEXTEND_TIMEOUT_USEC=90000000\nWATCHDOG=1", 200, 503)
	service.Store(&Health{State: "ready", Ready: true})
	expect("ready", "ready\nREADY=1\nWATCHDOG=1", 200, 200)
	service.Store(&Health{State: "degraded"})
	expect("degraded", "degraded\nWATCHDOG=1", 200, 503)

	p.Watchdog.kicked.Store(int64(uptime() - 2*stuckAfter))
	expect("stuck", "no progress for 2m0s", 503, 503)
	p.Watchdog.Pause()
	expect("degraded", "degraded\nWATCHDOG=1", 200, 503)
	stop()
	expect("stopping", "STOPPING=1\nSTATUS=stopping", 200, 503)
}

func TestConnectionsAreLimited(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- serveTCP(ctx, listener, http.NotFoundHandler()) }()
	ask := func() (net.Conn, bool) {
		conn, err := net.Dial("tcp", listener.Addr().String())
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		must(t, conn.SetDeadline(time.Now().Add(testlab.Patience)))
		_, _ = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n") // A failure shows in the read.
		_, err = conn.Read(make([]byte, 1))
		return conn, err == nil
	}
	var last net.Conn
	for i := range maxConnections + 1 {
		conn, answered := ask()
		if answered != (i < maxConnections) {
			t.Fatalf("connection %d answered: %t", i+1, answered)
		} else if answered {
			last = conn
		}
	}
	must(t, last.Close())
	testlab.Eventually(t, "room for another", func() bool { _, answered := ask(); return answered })
	stop()
	must(t, <-done)
}
