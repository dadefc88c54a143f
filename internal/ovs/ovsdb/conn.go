package ovsdb

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"
)

// maxDial keeps a member whose host is gone from holding up the others.
const maxDial = 10 * time.Second

// decode reads one JSON value.
type decode func(*json.Decoder) error

// conn is a JSON-RPC connection. Results and notifications are decoded by one goroutine, in order, straight
// from the socket, so that a large database is never in memory as text.
type conn struct {
	// ctx ends with the connection, and its cause says why.
	ctx            context.Context
	fail           context.CancelCauseFunc
	socket         net.Conn
	timeout, probe time.Duration
	// notification returns what reads the parameters of a method, or nil.
	notification func(method string) decode
	tasks        sync.WaitGroup

	writing sync.Mutex

	mu      sync.Mutex
	lastID  uint64
	pending map[string]*call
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

func dialSocket(ctx context.Context, endpoint string, opts Options) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: min(opts.Timeout, maxDial)}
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

func dial(ctx context.Context, endpoint string, opts Options, notification func(string) decode) (*conn, error) {
	socket, err := dialSocket(ctx, endpoint, opts)
	if err != nil {
		return nil, err
	}
	c := &conn{socket: socket, timeout: opts.Timeout, probe: opts.Probe, notification: notification, pending: map[string]*call{}}
	c.ctx, c.fail = context.WithCancelCause(ctx)
	return c, nil
}

// start begins to read.
func (c *conn) start() {
	c.tasks.Go(func() {
		<-c.ctx.Done()
		_ = c.socket.Close()
	})
	c.tasks.Go(func() {
		in := newDecoder(c)
		var err error
		for err == nil && c.ctx.Err() == nil {
			err = c.receive(in)
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			err = errors.New("the server closed the connection")
		}
		c.fail(err)
	})
}

// close waits until nothing more is decoded, and returns the first reason for which the connection ended.
func (c *conn) close(reason error) error {
	c.fail(reason)
	c.tasks.Wait()
	return context.Cause(c.ctx)
}

func newDecoder(r io.Reader) *json.Decoder {
	in := json.NewDecoder(r)
	in.UseNumber()
	return in
}

// Read feeds the decoder. It probes a quiet server, and gives up on a silent one.
func (c *conn) Read(p []byte) (int, error) {
	for probed := false; ; probed = true {
		if c.probe > 0 {
			_ = c.socket.SetReadDeadline(time.Now().Add(c.probe)) // A closed socket fails the read.
		}
		n, err := c.socket.Read(p)
		switch {
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return n, err
		case n > 0:
			return n, nil
		case probed:
			return 0, fmt.Errorf("no answer to a probe within %v", c.probe)
		}
		c.post([]byte(`{"id":"probe","method":"echo","params":[]}`))
	}
}

// post writes for the reader, which must not wait: the server stops reading while its own output is not read.
func (c *conn) post(message []byte) { c.tasks.Go(func() { c.write(message) }) }

func (c *conn) write(message []byte) {
	c.writing.Lock()
	defer c.writing.Unlock()
	_ = c.socket.SetWriteDeadline(time.Now().Add(c.timeout)) // A closed socket fails the write.
	if _, err := c.socket.Write(message); err != nil {
		c.fail(err)
	}
}

// call makes a request. The reader runs result, even if the caller has given up; its error ends the connection.
func (c *conn) call(ctx context.Context, method string, params []any, result decode) error {
	c.mu.Lock()
	c.lastID++
	id := c.lastID
	c.mu.Unlock()
	message, err := json.Marshal(request{ID: id, Method: method, Params: params})
	if err != nil {
		return err
	}
	pending := &call{result: result, done: make(chan error, 1)}
	c.mu.Lock()
	c.pending[strconv.FormatUint(id, 10)] = pending
	c.mu.Unlock()

	// A server that leaves a request unanswered is of no more use, and another member may be.
	late := time.AfterFunc(c.timeout, func() { c.fail(fmt.Errorf("no answer to %s within %v", method, c.timeout)) })
	defer late.Stop()
	c.write(message)
	select {
	case err := <-pending.done:
		return err
	case <-c.ctx.Done():
		return context.Cause(c.ctx)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// receive handles one message. Its body is buffered only if it comes before the id or the method, which is
// not ovsdb-server's habit.
func (c *conn) receive(in *json.Decoder) error {
	var (
		id, body, failure json.RawMessage
		method            string
		streamed          bool
	)
	waiting := func() *call {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.pending[string(id)]
	}
	reader := func() decode {
		if method != "" {
			return c.notification(method)
		} else if pending := waiting(); pending != nil {
			return pending.result
		}
		return nil
	}
	err := members(in, func(key string) error {
		switch key {
		case "id":
			return in.Decode(&id)
		case "method":
			return in.Decode(&method)
		case "error":
			return in.Decode(&failure)
		case "params", "result":
			if read := reader(); read != nil && (key == "params") == (method != "") && !isNull(in) {
				streamed = true
				return read(in)
			}
			return in.Decode(&body)
		}
		return skip(in)
	})
	if err != nil {
		return err
	}
	if method == "echo" {
		c.post(fmt.Appendf(nil, `{"id":%s,"result":%s,"error":null}`, id, body))
		return nil
	}
	var refusal error
	if failure != nil && string(failure) != "null" {
		refusal = parseRefusal(failure)
	} else if read := reader(); read != nil && !streamed {
		if err := read(newDecoder(bytes.NewReader(body))); err != nil {
			return err
		}
	}
	if pending := waiting(); pending != nil && method == "" {
		c.mu.Lock()
		delete(c.pending, string(id))
		c.mu.Unlock()
		pending.done <- refusal
	}
	return nil
}

// isNull reports whether the member whose key has just been read may be null, as the result of a failure is.
func isNull(in *json.Decoder) bool {
	var ahead [16]byte
	n, _ := in.Buffered().Read(ahead[:]) // What has not arrived may be anything.
	next := bytes.TrimLeft(ahead[:n], ": \t\r\n")
	return len(next) == 0 || next[0] == 'n'
}

func parseRefusal(text json.RawMessage) error {
	var e Error
	if json.Unmarshal(text, &e) != nil && json.Unmarshal(text, &e.Code) != nil {
		e.Code = string(text)
	}
	return &e
}

func skip(in *json.Decoder) error { return in.Decode(new(json.RawMessage)) }

func delimiter(in *json.Decoder, want json.Delim) error {
	got, err := in.Token()
	if err == nil && got != want {
		err = fmt.Errorf("the server does not speak OVSDB: it sent %.40v in place of %v", got, want)
	}
	return err
}

// members walks an object. The callback reads each value.
func members(in *json.Decoder, each func(key string) error) error {
	if err := delimiter(in, '{'); err != nil {
		return err
	}
	for in.More() {
		token, err := in.Token()
		if err != nil {
			return err
		}
		key, _ := token.(string)
		if err := each(key); err != nil {
			return err
		}
	}
	return delimiter(in, '}')
}
