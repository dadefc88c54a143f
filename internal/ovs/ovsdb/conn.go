package ovsdb

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"
)

// maxEchoes bounds the probes, and answers to probes, that wait to be written.
const maxEchoes = 4

// ConnOptions describe a connection. Database, DialTimeout and WriteTimeout are needed.
type ConnOptions struct {
	Database string
	// TLS is needed for ssl:.
	TLS                       *tls.Config
	DialTimeout, WriteTimeout time.Duration
	// CallTimeout ends the connection if a request is not answered in full by then. Zero is never.
	CallTimeout time.Duration
	// Probe is the silence after which the server is asked for an echo, and ProbeTimeout the further silence
	// that ends the connection. A zero Probe is never.
	Probe, ProbeTimeout time.Duration
	// MaxMessage bounds a reply or an update, in bytes. Zero is no limit.
	MaxMessage int
}

// Conn is one JSON-RPC connection to a database. Results and notifications are decoded by one goroutine, in
// order, straight from the socket, so that a large database is never in memory as text.
type Conn struct {
	opts   ConnOptions
	socket net.Conn
	// ctx ends with the connection, and its cause says why.
	ctx   context.Context
	fail  context.CancelCauseFunc
	tasks sync.WaitGroup
	// requests has no buffer, so a request that is given up is either ahead of all later ones or never sent.
	requests chan []byte
	echoes   chan []byte

	mu       sync.Mutex
	lastID   uint64
	pending  map[string]*call
	monitors map[string]decode // by database
	onLock   func(held bool)
}

type call struct {
	result decode
	done   chan error
}

type request struct {
	ID     uint64 `json:"id"`
	Method string `json:"method"`
	Params []any  `json:"params"`
}

// Dial connects to unix:PATH, tcp:HOST:PORT or ssl:HOST:PORT. The connection ends with ctx at the latest.
func Dial(ctx context.Context, endpoint string, opts ConnOptions) (*Conn, error) {
	socket, err := dialSocket(ctx, endpoint, opts)
	if err != nil {
		return nil, err
	}
	c := newConn(ctx, socket, opts)
	c.tasks.Go(func() { c.fail(c.receiveAll()) })
	c.tasks.Go(func() { c.fail(c.sendAll()) })
	c.tasks.Go(func() {
		<-c.Done()
		_ = socket.Close()
	})
	return c, nil
}

func dialSocket(ctx context.Context, endpoint string, opts ConnOptions) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: opts.DialTimeout}
	switch scheme, address, _ := strings.Cut(endpoint, ":"); {
	case scheme == "unix" && !filepath.IsAbs(address):
		return dialer.DialContext(ctx, scheme, filepath.Join(cmp.Or(os.Getenv("OVS_RUNDIR"), "/var/run/openvswitch"), address))
	case scheme == "unix" || scheme == "tcp":
		return dialer.DialContext(ctx, scheme, address)
	case scheme == "ssl" && opts.TLS != nil:
		return (&tls.Dialer{NetDialer: dialer, Config: opts.TLS}).DialContext(ctx, "tcp", address)
	case scheme == "ssl":
		return nil, errors.New("ssl: needs a key, a certificate and a CA certificate")
	}
	return nil, errors.New("write unix:PATH, tcp:HOST:PORT or ssl:HOST:PORT")
}

func newConn(ctx context.Context, socket net.Conn, opts ConnOptions) *Conn {
	c := &Conn{
		opts: opts, socket: socket, requests: make(chan []byte), echoes: make(chan []byte, maxEchoes),
		pending: map[string]*call{}, monitors: map[string]decode{},
	}
	c.ctx, c.fail = context.WithCancelCause(ctx)
	return c
}

// Close ends the connection, which gives up its lock, and waits until nothing more is decoded.
func (c *Conn) Close() {
	c.fail(net.ErrClosed)
	c.tasks.Wait()
}

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.ctx.Done() }

// Err returns the first reason for which the connection ended, or nil.
func (c *Conn) Err() error { return context.Cause(c.ctx) }

// Lock queues for a lock, and does not wait for its turn. changed hears the server's answer, and then each time
// that the lock is granted or stolen, repeats included. The connection stands still meanwhile.
func (c *Conn) Lock(ctx context.Context, name string, changed func(held bool)) error {
	c.mu.Lock()
	c.onLock = changed
	c.mu.Unlock()
	return c.call(ctx, "lock", []any{name}, readLock(changed))
}

func readLock(changed func(held bool)) decode {
	return func(in *json.Decoder) error {
		var reply struct {
			Locked bool `json:"locked"`
		}
		if err := in.Decode(&reply); err != nil {
			return err
		}
		changed(reply.Locked)
		return nil
	}
}

// call makes a request. The reader runs result, even if the caller has given up; its error ends the connection.
func (c *Conn) call(ctx context.Context, method string, params []any, result decode) error {
	if limit := c.opts.CallTimeout; limit > 0 {
		late := time.AfterFunc(limit, func() { c.fail(fmt.Errorf("no answer to %s within %v", method, limit)) })
		defer late.Stop()
	}
	pending := &call{result: result, done: make(chan error, 1)}
	id := c.addCall(pending)
	if err := c.send(ctx, request{ID: id, Method: method, Params: params}); err != nil {
		c.takeCall(strconv.FormatUint(id, 10))
		return err
	}
	select {
	case refusal := <-pending.done:
		if refusal != nil {
			return fmt.Errorf("the server refused %s: %w", method, refusal)
		}
		return nil
	case <-c.Done():
		return c.Err()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (c *Conn) addCall(pending *call) (id uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastID++
	c.pending[strconv.FormatUint(c.lastID, 10)] = pending
	return c.lastID
}

func (c *Conn) takeCall(id string) *call {
	c.mu.Lock()
	defer c.mu.Unlock()
	pending := c.pending[id]
	delete(c.pending, id)
	return pending
}

// send hands a request to the writer, so that a server which does not read cannot keep the caller past ctx.
func (c *Conn) send(ctx context.Context, r request) error {
	message, err := json.Marshal(r)
	if err != nil {
		return err
	}
	select {
	case c.requests <- message:
		return nil
	case <-c.Done():
		return c.Err()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// sendEcho writes for the reader, which must not wait: the server stops reading while its own output is not
// read. With others waiting the message is dropped, as any of them is as good a sign of life.
func (c *Conn) sendEcho(message []byte) {
	select {
	case c.echoes <- message:
	default:
	}
}

// sendAll returns why it could not go on.
func (c *Conn) sendAll() error {
	for {
		var message []byte
		select {
		case message = <-c.requests:
		case message = <-c.echoes:
		case <-c.Done():
			return c.Err()
		}
		_ = c.socket.SetWriteDeadline(time.Now().Add(c.opts.WriteTimeout)) // A closed socket fails the write.
		if _, err := c.socket.Write(message); err != nil {
			return err
		}
	}
}
