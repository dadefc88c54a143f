package control

import (
	"io"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// pipes is a listener whose connections have no buffer, and keep a test's time.
type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	conn, open := <-p
	if !open {
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (p pipes) Close() error { close(p); return nil }
func (pipes) Addr() net.Addr { return &net.UnixAddr{} }

func (p pipes) get(route string) net.Conn {
	client, server := net.Pipe()
	p <- server
	_, _ = io.WriteString(client, "GET "+route+" HTTP/1.0\r\n\r\n")
	return client
}

// largeHost counts the lists of ports that it has made.
type largeHost struct {
	Agent
	lists *atomic.Int32
}

func (h largeHost) Status() Status { return Status{} }

func (h largeHost) Ports() []Port {
	h.lists.Add(1)
	return make([]Port, 2000)
}

func TestStalledClientsHoldFewRepliesAndNotForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener, host := make(pipes), largeHost{lists: new(atomic.Int32)}
		go func() { _ = Serve(t.Context(), listener, Routes(host)) }()
		expectAnswer := func(conn net.Conn, after time.Duration) {
			t.Helper()
			began := time.Now()
			reply, _ := io.ReadAll(conn)
			if len(reply) < 12 || string(reply[9:12]) != "200" || time.Since(began) != after {
				t.Errorf("got %.40q after %v, want 200 after %v", reply, time.Since(began), after)
			}
		}
		for range 2*maxLargeReplies - 1 {
			listener.get(routePorts)
		}
		synctest.Wait()
		if host.lists.Load() != maxLargeReplies {
			t.Errorf("%d replies are held, want %d", host.lists.Load(), maxLargeReplies)
		}
		expectAnswer(listener.get(routeStatus), 0)
		expectAnswer(listener.get(routePorts), replyTimeout)
	})
}
