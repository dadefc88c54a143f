// Package ofdial finds the way to a bridge's OpenFlow side: its .mgmt socket or, where that is out of
// reach, as in a container without the switch's run folder, the connection that the switch makes to its
// controller. A Dialer is safe for concurrent use.
package ofdial

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/base/backoff"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
)

const (
	handshakeTimeout = 10 * time.Second
	// maxIncoming bounds the connections that have come in.
	maxIncoming = 64
)

var retries = backoff.Policy{First: 50 * time.Millisecond, Max: 500 * time.Millisecond}

// Dialer reaches the bridges of one switch.
type Dialer struct {
	runDir string
	listen netip.AddrPort
	db     *vswitch.Switch
	log    *logrus.Entry

	// reached is true once a .mgmt socket has answered. From then on a failure means that the switch is
	// down, and not that it is out of reach.
	reached atomic.Bool
	// missed is true once one has not. changed rings when either is set.
	missed  atomic.Bool
	changed wake.Bell

	mu       sync.Mutex
	incoming map[uint64]*incomingConn
}

// incomingConn is a connection from the switch. Its handlers are known only once it is known which bridge it is.
type incomingConn struct {
	conn     *openflow.Conn
	handlers atomic.Pointer[openflow.Handlers]
}

// New returns a Dialer. With the zero address it never listens.
func New(runDir string, listen netip.AddrPort, db *vswitch.Switch, log *logrus.Entry) *Dialer {
	return &Dialer{runDir: runDir, listen: listen, db: db, log: log, changed: wake.NewBell(), incoming: map[uint64]*incomingConn{}}
}

// Controller returns the target that bridges are to dial, or "" if there is none.
func (d *Dialer) Controller() string {
	if !d.listen.IsValid() {
		return ""
	}
	return "tcp:" + d.listen.String()
}

// Dial makes one attempt to reach a bridge.
func (d *Dialer) Dial(ctx context.Context, bridge string, h openflow.Handlers) (*openflow.Conn, error) {
	conn, err := openflow.Dial(ctx, filepath.Join(d.runDir, bridge+".mgmt"), h)
	if err == nil {
		d.note(&d.reached)
		return conn, nil
	}
	if d.reached.Load() || !d.listen.IsValid() {
		return nil, err
	}
	d.note(&d.missed)
	row, _ := d.db.Bridge(bridge)
	id, parseErr := strconv.ParseUint(row.DatapathID, 16, 64)
	d.mu.Lock()
	defer d.mu.Unlock()
	if c := d.incoming[id]; parseErr == nil && c != nil {
		delete(d.incoming, id)
		c.handlers.Store(&h)
		return c.conn, nil
	}
	return nil, fmt.Errorf("%w; nor has the bridge dialled %s", err, d.listen)
}

func (d *Dialer) note(flag *atomic.Bool) {
	flag.Store(true)
	d.changed.Ring()
}

// handshake holds a connection for its bridge to take, and returns when it ends.
func (d *Dialer) handshake(ctx context.Context, socket net.Conn) {
	c := &incomingConn{}
	limited, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	var err error
	c.conn, err = openflow.Handshake(limited, socket, openflow.Handlers{FlowEvent: func(ev openflow.FlowEvent) {
		if h := c.handlers.Load(); h != nil {
			h.FlowEvent(ev)
		}
	}, PacketIn: func(p openflow.PacketIn) {
		if h := c.handlers.Load(); h != nil {
			h.PacketIn(p)
		}
	}})
	if err != nil {
		_ = socket.Close()
		d.log.WithError(err).Debug("a caller did not speak OpenFlow 1.4")
		return
	}
	id := c.conn.DatapathID()
	d.mu.Lock()
	d.incoming[id] = c
	d.mu.Unlock()
	select {
	case <-c.conn.Done():
	case <-ctx.Done():
		_ = c.conn.Close()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.incoming[id] == c {
		delete(d.incoming, id)
	}
}
