package vswitch

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	wire "github.com/ovn-org/libovsdb/ovsdb"
)

const (
	lockName = "l2agent"
	// lockPatience is how long a dying predecessor may take to let go.
	lockPatience = time.Second
	// maxQuiet is the longest silence before the server is asked for an echo.
	maxQuiet = 5 * time.Second
	// maxMessage bounds a reply or an update. The largest is the whole database, at about 1 KiB a port.
	maxMessage = 64 << 20
)

var errTooLarge = fmt.Errorf("a message from the server is over the limit of %d MiB; remove the rows or keys that fill its database", maxMessage>>20)

// conn is a JSON-RPC connection, used by one goroutine.
type conn struct {
	socket  net.Conn
	in      *json.Decoder
	timeout time.Duration
	unwatch func() bool
	// taken counts the bytes read since the last whole message.
	taken   int
	granted bool // a "locked" notification has arrived
}

// message is a request, a notification or a reply.
type message struct {
	ID     json.RawMessage   `json:"id"`
	Method string            `json:"method"`
	Params []json.RawMessage `json:"params"`
	Result json.RawMessage   `json:"result"`
	Error  json.RawMessage   `json:"error"`
}

type request struct {
	ID     string `json:"id"`
	Method string `json:"method"`
	Params []any  `json:"params"`
}

// dial opens a connection that ends with ctx.
func dial(ctx context.Context, e endpoint, opts Options) (*conn, error) {
	var socket net.Conn
	var err error
	dialer := &net.Dialer{Timeout: opts.Timeout}
	if e.scheme == "ssl" {
		socket, err = (&tls.Dialer{NetDialer: dialer, Config: opts.TLS}).DialContext(ctx, "tcp", e.address)
	} else {
		socket, err = dialer.DialContext(ctx, e.scheme, e.address)
	}
	if err != nil {
		return nil, err
	}
	c := &conn{socket: socket, timeout: opts.Timeout}
	c.in = json.NewDecoder(c)
	c.unwatch = context.AfterFunc(ctx, func() { _ = socket.Close() })
	return c, nil
}

func (c *conn) close() {
	c.unwatch()
	_ = c.socket.Close()
}

// Read feeds the decoder, which holds a message whole.
func (c *conn) Read(p []byte) (int, error) {
	if c.taken >= maxMessage {
		return 0, errTooLarge
	}
	n, err := c.readOrProbe(p[:min(len(p), maxMessage-c.taken)])
	c.taken += n
	return n, err
}

// readOrProbe probes a quiet server, and gives up on a silent one.
func (c *conn) readOrProbe(p []byte) (int, error) {
	n, err := c.readWithin(min(c.timeout/2, maxQuiet), p)
	if n > 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
		return n, err
	}
	if err := c.send(request{ID: "echo", Method: "echo", Params: wire.NewEchoArgs()}); err != nil {
		return 0, err
	}
	n, err = c.readWithin(c.timeout, p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("the server did not answer within %v", c.timeout)
	}
	return n, err
}

func (c *conn) readWithin(limit time.Duration, p []byte) (int, error) {
	if err := c.socket.SetReadDeadline(time.Now().Add(limit)); err != nil {
		return 0, err
	}
	return c.socket.Read(p)
}

func (c *conn) send(v any) error {
	if err := c.socket.SetWriteDeadline(time.Now().Add(c.timeout)); err != nil {
		return err
	}
	return json.NewEncoder(c.socket).Encode(v)
}

// next reads a message, and deals with those about the connection itself.
func (c *conn) next() (message, error) {
	var m message
	if err := c.in.Decode(&m); err != nil {
		return m, err
	}
	c.taken = 0
	switch m.Method {
	case "echo":
		return m, c.send(struct {
			ID     json.RawMessage   `json:"id"`
			Result []json.RawMessage `json:"result"`
			Error  *string           `json:"error"`
		}{ID: m.ID, Result: m.Params})
	case "locked":
		c.granted = true
	case "stolen":
		return m, ErrLocked
	}
	return m, nil
}

// call makes a request. Calls never overlap, so the method serves as the id.
func (c *conn) call(method string, params []any, result any) error {
	if err := c.send(request{ID: method, Method: method, Params: params}); err != nil {
		return err
	}
	for {
		m, err := c.next()
		switch {
		case err != nil:
			return err
		case m.Method != "" || string(m.ID) != `"`+method+`"`:
		case len(m.Error) > 0 && string(m.Error) != "null":
			return fmt.Errorf("the server refused %s: %s", method, m.Error)
		default:
			return json.Unmarshal(m.Result, result)
		}
	}
}

// lock takes the agent's lock. After a refusal the connection is closed, which
// also gives up its place in the queue.
func (c *conn) lock() error {
	var reply struct {
		Locked bool `json:"locked"`
	}
	if err := c.call("lock", wire.NewLockArgs(lockName), &reply); err != nil || reply.Locked {
		return err
	}
	giveUp := time.AfterFunc(lockPatience, func() { _ = c.socket.Close() })
	var err error
	for !c.granted && err == nil {
		_, err = c.next()
	}
	if !giveUp.Stop() {
		return ErrLocked
	}
	return err
}

// monitor subscribes to changes and returns the database as it is now.
func (c *conn) monitor() (*mirror, error) {
	var initial wire.TableUpdates2
	if err := c.call("monitor_cond", wire.NewMonitorArgs(database, lockName, monitorRequests()), &initial); err != nil {
		return nil, err
	}
	m := newMirror()
	m.apply(initial, &dirt{})
	return m, nil
}

// nextUpdate waits for the monitor's next notification.
func (c *conn) nextUpdate() (wire.TableUpdates2, error) {
	for {
		m, err := c.next()
		if err != nil {
			return nil, err
		}
		if m.Method == "update2" && len(m.Params) == 2 {
			var updates wire.TableUpdates2
			err := json.Unmarshal(m.Params[1], &updates)
			return updates, err
		}
	}
}

func (c *conn) transact(ops ...wire.Operation) ([]wire.OperationResult, error) {
	var results []wire.OperationResult
	if err := c.call("transact", wire.NewTransactArgs(database, ops...), &results); err != nil {
		return nil, err
	}
	return results, checkResults(ops, results)
}
