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
)

// One guest cannot use up its network's connections, nor one network the process's.
const (
	maxConnections           = 1024
	maxConnectionsPerAddress = 64
)

// server holds one network's listeners and connections.
type server struct {
	proxy *proxy
	http  *http.Server
	// pins holds the namespace's fixed neighbour entries.
	pins atomic.Pointer[pins]
	// listeners belongs to the callbacks.
	listeners map[netip.Addr]*listener

	mu        sync.Mutex
	open      int
	byAddress map[netip.Addr]int
}

func newServer(p *proxy, network string) *server {
	s := &server{proxy: p, listeners: map[netip.Addr]*listener{}, byAddress: map[netip.Addr]int{}}
	s.pins.Store(&pins{})
	s.http = &http.Server{
		Handler: p, MaxHeaderBytes: maxHeaderBytes, DisableGeneralOptionsHandler: true,
		ReadTimeout: p.timeouts.request, WriteTimeout: p.timeouts.request + p.timeouts.client, IdleTimeout: p.timeouts.keepAlive,
		ErrorLog: log.New(serverLog{p.log.WithField("network", network)}, "", 0),
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			address := peer(c)
			return context.WithValue(ctx, originKey{}, origin{network: network, address: address, pinned: (*s.pins.Load())[address]})
		},
		ConnState: func(c net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				s.leave(peer(c))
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

func (s *server) enter(address netip.Addr) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open >= maxConnections || s.byAddress[address] >= maxConnectionsPerAddress {
		return false
	}
	s.open++
	s.byAddress[address]++
	return true
}

func (s *server) leave(address netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open--
	if s.byAddress[address]--; s.byAddress[address] == 0 {
		delete(s.byAddress, address)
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
		if err != nil || l.server.enter(peer(c)) {
			return c, err
		}
		l.server.proxy.turnedAway.Add(1)
		_ = c.Close()
	}
}

// serverLog takes net/http's complaints.
type serverLog struct{ log *logrus.Entry }

func (l serverLog) Write(line []byte) (int, error) {
	l.log.WithField("problem", strings.TrimSpace(string(line))).Warn("the metadata server has a problem")
	return len(line), nil
}
