package metadatapath

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/extensions/nova"
)

const (
	// maxConnections is each guest's share.
	maxConnections = 32
	// resendLimit is for how long the kernel sends an answer again that is not acknowledged, even after the connection's end.
	resendLimit = 10 * time.Second
)

var errAliasInUse = errors.New("an answer to the last guest with its port number may still be on its way, so it gets its metadata in a few seconds")

// closure is when the last connection of an alias ended, and whose that was.
type closure struct {
	portID string
	at     time.Time
}

// guest is the owner of an alias.
type guest struct {
	portID string
	nova.Identity
	address netip.Addr
}

// proxy takes guests' requests to Nova. It is safe for concurrent use.
type proxy struct {
	nova              *nova.Client
	api               *extensions.API
	requests, refused extensions.Counter
	// standing is the problem that there is when Nova answers.
	standing error

	mu     sync.Mutex
	guests map[netip.Addr]guest
	// connections holds, by alias, those of its present owner.
	connections map[netip.Addr]map[net.Conn]bool
	closures    map[netip.Addr]closure
}

func newProxy(client *nova.Client) *proxy {
	return &proxy{nova: client, guests: map[netip.Addr]guest{}, connections: map[netip.Addr]map[net.Conn]bool{}, closures: map[netip.Addr]closure{}}
}

func (p *proxy) attach(api *extensions.API, hasSecret bool) {
	p.api = api
	p.requests = api.Counter("requests", "Requests from guests.")
	p.refused = api.Counter("refused", "Requests and connections that were over a limit, or that Nova did not answer.")
	if !hasSecret {
		p.standing = nova.ErrNoSecret
	}
	api.SetProblem(p.standing)
}

func (p *proxy) know(alias netip.Addr, g guest) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.guests[alias] == g {
		return nil
	}
	p.cutOff(alias)
	maps.DeleteFunc(p.closures, func(_ netip.Addr, c closure) bool { return time.Since(c.at) > resendLimit+time.Second })
	if last, recent := p.closures[alias]; recent && last.portID != g.portID {
		return errAliasInUse
	}
	p.guests[alias] = g
	return nil
}

func (p *proxy) forget(portID string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for alias, g := range p.guests {
		if g.portID == portID {
			p.cutOff(alias)
		}
	}
}

// cutOff discards what has yet to be sent, which would otherwise reach the alias's next owner. It is called with mu held.
func (p *proxy) cutOff(alias netip.Addr) {
	for conn := range p.connections[alias] {
		_ = conn.(*net.TCPConn).SetLinger(0) // It fails only for one that is closed already.
		_ = conn.Close()
	}
	delete(p.connections, alias)
	delete(p.guests, alias)
}

func aliasOf(conn net.Conn) netip.Addr {
	return conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
}

type guestKey struct{}

// admit ties a connection to the guest that has its alias now, or closes it.
func (p *proxy) admit(ctx context.Context, conn net.Conn) context.Context {
	p.mu.Lock()
	defer p.mu.Unlock()
	alias := aliasOf(conn)
	g, known := p.guests[alias]
	if !known || len(p.connections[alias]) >= maxConnections {
		p.refused.Add(1)
		_ = conn.Close()
		return ctx
	}
	if p.connections[alias] == nil {
		p.connections[alias] = map[net.Conn]bool{}
	}
	p.connections[alias][conn] = true
	return context.WithValue(ctx, guestKey{}, g)
}

func (p *proxy) noteState(conn net.Conn, state http.ConnState) {
	if state != http.StateClosed {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	alias := aliasOf(conn)
	if p.connections[alias][conn] {
		delete(p.connections[alias], conn)
		p.closures[alias] = closure{p.guests[alias].portID, time.Now()}
	}
}

func (p *proxy) serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler: p, ConnContext: p.admit, ConnState: p.noteState, MaxHeaderBytes: nova.MaxHeaderBytes,
		ReadTimeout: novaTimeout, WriteTimeout: 3 * novaTimeout, IdleTimeout: novaTimeout,
		ErrorLog: log.New(io.Discard, "", 0), // Guests choose what it would say, and how often.
	}
	defer p.nova.Transport.CloseIdleConnections()
	stop := context.AfterFunc(ctx, func() { _ = server.Close() })
	defer stop()
	return server.Serve(listener)
}

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.requests.Add(1)
	refuse := func(status int, reason string) {
		p.refused.Add(1)
		w.Header().Set("Connection", "close")
		http.Error(w, reason, status)
	}
	g, known := r.Context().Value(guestKey{}).(guest)
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, nova.MaxBodyBytes))
	if !known || err != nil || !strings.HasPrefix(r.URL.Path, "/") || r.Method == http.MethodConnect {
		refuse(http.StatusBadRequest, "the request names no path, or its body is incomplete or over 64 KiB")
		return
	}
	// A guest that has only finished sending looks like one that has left, and still wants its answer.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), 3*novaTimeout)
	defer cancel()
	answer, err := p.nova.Ask(ctx, r, body, g.address, g.Identity)
	p.noteNova(err)
	if err != nil {
		refuse(http.StatusServiceUnavailable, "the metadata service cannot be reached")
		return
	}
	defer func() { _ = answer.Body.Close() }()
	nova.Relay(w, answer)
}

// noteNova counts only a failure to connect, as a guest can shape its request to cause any other.
func (p *proxy) noteNova(err error) {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		p.api.SetProblem(fmt.Errorf("guests get no metadata: %w; check [metadata] nova_metadata_host", err))
	} else if err == nil {
		p.api.SetProblem(p.standing)
	}
}
