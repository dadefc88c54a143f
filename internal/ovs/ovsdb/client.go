// Package ovsdb is the project's one OVSDB client (RFC 7047, with the extensions of ovsdb-server(7)). It serves
// OVN's Northbound and Southbound, standalone or clustered, and a host's Open_vSwitch.
//
// A [Conn] is one connection, with its lock, its monitor and its transactions. Package vswitch builds on that.
//
// A [Client] goes from one Conn to the next, and keeps the rows and columns that its users watch. The rows outlive
// a connection: they are replaced in one step once the next has loaded, and the difference arrives as ordinary
// changes. Both are safe for concurrent use.
//
// libovsdb is not used: its cache hides where a transaction ends and is emptied without a word at a
// reconnection, and it has neither locks nor conditions that can change.
package ovsdb

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/base/wake"
)

// The names of the databases.
const (
	OpenVSwitch = "Open_vSwitch"
	Northbound  = "OVN_Northbound"
	Southbound  = "OVN_Southbound"
)

// ErrDisconnected is wrapped by errors that a missing or lost connection causes.
var ErrDisconnected = errors.New("not connected")

// Options describe a client. Only Database and Endpoints are needed.
type Options struct {
	Database string
	// Endpoints holds unix:PATH, tcp:HOST:PORT or ssl:HOST:PORT for each member. They are tried in turn, from
	// a random one. A member that has lost its cluster, or is behind what the client has seen, is passed over.
	Endpoints []string
	TLS       *tls.Config
	// LeaderOnly passes over followers too, and leaves a leader that steps down.
	LeaderOnly bool
	// Lock names a lock to queue for, on every connection. Locks are not replicated, so it implies LeaderOnly.
	Lock string
	// Timeout bounds each request. The default is three minutes.
	Timeout time.Duration
	// Probe is the silence after which the server is asked for an echo. As much again ends the connection.
	// Zero is never.
	Probe time.Duration
	// RetryMax is the longest pause between rounds of attempts. The default is 8 s, which is also the most
	// once there has been a connection.
	RetryMax time.Duration
	Log      *logrus.Entry
	// OnUpdate hears of each change of the rows or of the State, in order, once the client shows it. The
	// connection stands still meanwhile: it may read the client and call SetWhere, but must not wait for it.
	OnUpdate func(Update)
}

// State is how a client stands.
type State struct {
	// Connected is true while the rows are those of a live connection.
	Connected bool
	// Loaded is true from the first connection on. Until then, no rows does not mean that there are none.
	Loaded bool
	// Locked is true while the client is connected and holds Options.Lock.
	Locked bool
	// Endpoint is that of the connection, if there is one.
	Endpoint string
	// Err says why there is none, and wraps ErrDisconnected.
	Err error
}

// Update holds whole transactions, or else all that differs after a (re)connection. Rows that went come first.
type Update struct {
	Changes []Change
	// Reload marks the first update of a connection.
	Reload bool
	State  State
}

// Client follows one database.
type Client struct {
	opts Options
	// changed is sent when the state, the rows or applied change.
	changed wake.Broadcast
	// rewatch rings when the conditions have.
	rewatch wake.Bell
	// position belongs to the session in progress.
	position position

	mu      sync.RWMutex
	started bool
	watches []*Watch
	// wanted counts the changes of conditions, and applied is the last that the rows reflect.
	wanted, applied uint64
	rows            tables
	schema          schema
	state           State
	conn            *Conn // nil unless state.Connected
}

// New returns a client that connects to nothing until Run.
func New(opts Options) *Client {
	if opts.Timeout <= 0 {
		opts.Timeout = 3 * time.Minute
	}
	if opts.RetryMax <= 0 {
		opts.RetryMax = reconnectMax
	}
	if opts.Log == nil {
		silent := logrus.New()
		silent.SetOutput(io.Discard)
		opts.Log = logrus.NewEntry(silent)
	}
	opts.Log = opts.Log.WithField("database", opts.Database)
	opts.LeaderOnly = opts.LeaderOnly || opts.Lock != ""
	c := &Client{opts: opts, rewatch: wake.NewBell()}
	c.state.Err = c.disconnected(errors.New("still connecting"))
	return c
}

// State returns how the client stands now.
func (c *Client) State() State {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.state
}

// Row returns a row, or nil.
func (c *Client) Row(table, uuid string) *Row {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.rows[table][uuid]
}

// Rows returns a table's rows, in no order.
func (c *Client) Rows(table string) []*Row {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.AppendSeq(make([]*Row, 0, len(c.rows[table])), maps.Values(c.rows[table]))
}

// First returns any one row of a table, or nil. It is meant for the tables that have only one.
func (c *Client) First(table string) *Row {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, row := range c.rows[table] {
		return row
	}
	return nil
}

// Has reports whether the schema last loaded has a column. Every table has "_uuid".
func (c *Client) Has(table, column string) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	_, ok := c.schema.column(table, column)
	return ok
}

// Settled reports whether the client is connected and its rows reflect every SetWhere so far. Becoming so
// is an Update, even if no row changes.
func (c *Client) Settled() bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.state.Connected && c.applied == c.wanted
}

// Transact is [Conn.Transact] on the present connection. Without one it fails at once. On return, the client's
// rows are at least as new as the transaction.
func (c *Client) Transact(ctx context.Context, ops ...Op) ([]Result, error) {
	c.mu.RLock()
	conn, state := c.conn, c.state
	c.mu.RUnlock()
	if conn == nil {
		return nil, state.Err
	}
	results, err := conn.Transact(ctx, ops...)
	if conn.Lost(err) {
		return nil, c.disconnected(conn.Err())
	}
	return results, err
}

// Await waits until ok, such as c.Settled, returns true. It asks again after each Update.
func (c *Client) Await(ctx context.Context, ok func() bool) error {
	for {
		next := c.changed.Next()
		if ok() {
			return nil
		}
		select {
		case <-next:
		case <-ctx.Done():
			return errors.Join(context.Cause(ctx), c.State().Err)
		}
	}
}

// publish makes a change under the lock, and announces it. Calls never overlap: they come from the
// connection's reader, or from Run while there is none.
func (c *Client) publish(change func(*Update)) {
	var u Update
	c.mu.Lock()
	change(&u)
	u.State = c.state
	c.mu.Unlock()
	if c.opts.OnUpdate != nil {
		c.opts.OnUpdate(u)
	}
	c.changed.Send()
}
