package metadata

import (
	"context"
	"errors"
	"log"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"

	"github.com/l2agent/l2agent/extensions/nova"
	"github.com/l2agent/l2agent/extensions/ovn"
)

// One guest cannot use up its network's connections, nor one network the process's. A guest may send from any
// number of addresses, so those that belong to no port count as one port.
const (
	maxConnections        = 1024
	maxConnectionsPerPort = 64
)

// server holds one network's listeners and connections.
type server struct {
	proxy   *proxy
	network string
	http    *http.Server
	// pins holds the namespace's fixed neighbour entries.
	pins atomic.Pointer[pins]
	// listeners belongs to the callbacks.
	listeners map[netip.Addr]*listener

	mu sync.Mutex
	// open holds the port that each connection counts for, which is empty for a stranger.
	open   map[net.Conn]ovn.UUID
	byPort map[ovn.UUID]int
}

func newServer(p *proxy, network string) *server {
	s := &server{proxy: p, network: network, listeners: map[netip.Addr]*listener{}, open: map[net.Conn]ovn.UUID{}, byPort: map[ovn.UUID]int{}}
	s.pins.Store(&pins{})
	s.http = &http.Server{
		Handler: p, MaxHeaderBytes: nova.MaxHeaderBytes, DisableGeneralOptionsHandler: true,
		ReadTimeout: p.timeouts.request, WriteTimeout: p.timeouts.request + p.timeouts.client, IdleTimeout: p.timeouts.keepAlive,
		ErrorLog: log.New(serverLog{p.log.WithField("network", network), &p.logLimit}, "", 0),
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			address := peer(c)
			return context.WithValue(ctx, originKey{}, origin{network: network, address: address, pinned: (*s.pins.Load())[address]})
		},
		ConnState: func(c net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				s.leave(c)
			}
		},
	}
	return s
}

func peer(c net.Conn) netip.Addr {
	return c.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap().WithZone("")
}

// listensOn reports whether a listener for the address is at work.
func (s *server) listensOn(address netip.Addr) bool {
	l := s.listeners[address]
	return l != nil && !l.ended.Load()
}

// serve accepts from a listener until it is closed.
func (s *server) serve(address netip.Addr, socket net.Listener) {
	l := &listener{Listener: socket, server: s}
	s.listeners[address] = l
	go func() {
		defer l.ended.Store(true)
		if err := s.http.Serve(l); !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
			s.http.ErrorLog.Print(err)
		}
	}()
}

func (s *server) stopListening(address netip.Addr) {
	if l := s.listeners[address]; l != nil {
		_ = l.Close() // It may have ended by itself.
		delete(s.listeners, address)
	}
}

// close also ends the open connections, which would keep the namespace alive.
func (s *server) close() {
	for address := range s.listeners {
		s.stopListening(address)
	}
	_ = s.http.Close()
}

func (s *server) enter(c net.Conn) bool {
	who, _ := s.proxy.identify(s.network, peer(c)) // A stranger is told why when it asks.
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.open) >= maxConnections || s.byPort[who.port] >= maxConnectionsPerPort {
		return false
	}
	s.open[c] = who.port
	s.byPort[who.port]++
	return true
}

func (s *server) leave(c net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	port := s.open[c]
	delete(s.open, c)
	s.byPort[port]--
	if s.byPort[port] == 0 {
		delete(s.byPort, port)
	}
}

// listener closes the connections that are over a limit.
type listener struct {
	net.Listener
	server *server
	ended  atomic.Bool
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		c, err := l.Listener.Accept()
		if err != nil || l.server.enter(c) {
			return c, err
		}
		l.server.proxy.connsRefused.Add(1)
		_ = c.Close()
	}
}

// serverLog takes net/http's complaints.
type serverLog struct {
	log  *logrus.Entry
	pace *rate.Sometimes
}

func (l serverLog) Write(line []byte) (int, error) {
	l.pace.Do(func() {
		l.log.WithField("problem", strings.TrimSpace(string(line))).Warn("the metadata server has a problem")
	})
	return len(line), nil
}
