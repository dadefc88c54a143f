// Package fakeswitch is the OpenFlow side of a bridge, in memory. It holds flows, groups and meters, and can refuse
// them, stall and hang up. It forwards no packets, so it learns nothing, and no flow expires by itself.
//
// A Bridge uses no socket and no clock, so it works inside a testing/synctest bubble. It is safe for concurrent use.
package fakeswitch

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

// Bridge is one bridge. The functions that it is given run under its lock, and must not call it.
type Bridge struct {
	mu      sync.Mutex
	flows   map[key]flow.Flow
	objects map[openflow.ObjectID]string
	ports   map[flow.OFPort]string
	conns   set.Set[*conn]
	log     []string
	dials   int
	// bundled counts the messages that were ever added to a bundle.
	bundled int

	stopped, stalled, noMonitor, overTCP bool

	refusesFlow   func(flow.Flow) bool
	refusesObject func(openflow.ObjectID) bool
	afterWrite    func([]flow.Flow)
	stallsAt      func(bundled, flows int) bool
}

type key struct {
	table    flow.Table
	priority uint16
	match    string
}

func keyOf(f flow.Flow) key { return key{f.Table, f.Priority, f.Match.String()} }

// New returns a running bridge with no flows.
func New() *Bridge {
	return &Bridge{
		flows:   map[key]flow.Flow{},
		objects: map[openflow.ObjectID]string{},
		ports:   map[flow.OFPort]string{},
		conns:   set.Of[*conn](),
	}
}

// Dial fits flowmgr.Options.Dial. The connection's goroutines end when either side closes it.
func (b *Bridge) Dial(ctx context.Context, h openflow.Handlers) (*openflow.Conn, error) {
	near, far := net.Pipe()
	c := &conn{bridge: b, socket: far, sendable: wake.NewBell(), done: make(chan struct{}), bundles: map[uint32][]message{}}
	b.mu.Lock()
	b.dials++
	stopped := b.stopped
	if b.overTCP {
		near = tcpPipe{near}
	}
	if !stopped {
		b.conns.Add(c)
	}
	b.mu.Unlock()
	if stopped {
		return nil, errors.New("the fake switch is stopped")
	}
	go c.read()
	go c.write()
	return openflow.Handshake(ctx, near, h)
}

// PoseAsTCP makes later connections pass for those that a switch makes to its controller.
func (b *Bridge) PoseAsTCP() { b.locked(func() { b.overTCP = true }) }

type tcpPipe struct{ net.Conn }

func (tcpPipe) LocalAddr() net.Addr { return &net.TCPAddr{} }

// Dials counts the calls of Dial, failed ones too.
func (b *Bridge) Dials() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.dials
}

// Flows returns the flows by table, and within one from the highest priority down.
func (b *Bridge) Flows() []flow.Flow {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.selected(flow.Selector{})
}

// Objects returns the bodies of the groups and meters.
func (b *Bridge) Objects() map[openflow.ObjectID]string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.objects)
}

// TakeLog returns what connections have done since the last call, with one line for each atomic step:
//
//	delete FLOW; add FLOW       a bundle; each FLOW is as Text prints it
//	put meter 0xc0100001        or "delete", and "group"
//	packet-out FRAME            in hex
//	flush zone 3                conntrack; "flush zone 3 10.0.0.5" for one address
func (b *Bridge) TakeLog() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	log := b.log
	b.log = nil
	return log
}

// Text prints a flow without its cookie.
func Text(f flow.Flow) string {
	f.Cookie = 0
	return f.String()
}

// AfterWrite has check called with all flows after each bundle: with every state that a packet could meet.
func (b *Bridge) AfterWrite(check func([]flow.Flow)) { b.locked(func() { b.afterWrite = check }) }

// Add installs flows as another program would.
func (b *Bridge) Add(flows ...flow.Flow) {
	b.locked(func() {
		for _, f := range flows {
			f.Match = f.Match.Complete()
			b.add(f, nil)
		}
	})
}

// Delete removes flows as another program would.
func (b *Bridge) Delete(sel flow.Selector) { b.locked(func() { b.remove(sel, reasonDelete, nil) }) }

// Expire removes flows as their timeout would.
func (b *Bridge) Expire(sel flow.Selector) { b.locked(func() { b.remove(sel, reasonTimeout, nil) }) }

// SetObject puts a group or a meter as another program would. With no body it deletes it, and the flows that use it.
func (b *Bridge) SetObject(id openflow.ObjectID, body string) {
	b.locked(func() { b.setObject(id, body, nil) })
}

// SetPort names a port or, with no name, removes it.
func (b *Bridge) SetPort(number flow.OFPort, name string) {
	b.locked(func() {
		b.ports[number] = name
		if name == "" {
			delete(b.ports, number)
		}
	})
}

// Refuse makes each bundle fail that adds a flow which picks accepts, as one always does whose flow uses a missing
// group or meter. Only the first such flow is reported. Refuse(nil) ends it.
func (b *Bridge) Refuse(picks func(flow.Flow) bool) { b.locked(func() { b.refusesFlow = picks }) }

// RefuseObjects is Refuse for groups and meters.
func (b *Bridge) RefuseObjects(picks func(openflow.ObjectID) bool) {
	b.locked(func() { b.refusesObject = picks })
}

// RefuseMonitor makes the bridge one of before Open vSwitch 3.0, which reports no changes.
func (b *Bridge) RefuseMonitor() { b.locked(func() { b.noMonitor = true }) }

// Stall leaves all messages unhandled until Resume.
func (b *Bridge) Stall() { b.locked(func() { b.stalled = true }) }

// StallAt calls Stall after the first message at which picks accepts Bundled and the number of flows.
func (b *Bridge) StallAt(picks func(bundled, flows int) bool) {
	b.locked(func() { b.stallsAt = picks })
}

// Bundled counts the messages that were ever added to a bundle, whether or not it was committed.
func (b *Bridge) Bundled() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.bundled
}

// Resume handles what the connections that are still open have sent since Stall.
func (b *Bridge) Resume() {
	b.locked(func() {
		b.stalled = false
		for c := range b.conns {
			c.handleReceived()
		}
	})
}

// Stop hangs up, and makes Dial fail until Start. The flows stay; Clear makes it a restart.
func (b *Bridge) Stop() {
	b.locked(func() {
		b.stopped = true
		for c := range b.conns.Take() {
			_ = c.socket.Close()
			c.received = nil
		}
	})
}

// Start ends Stop.
func (b *Bridge) Start() { b.locked(func() { b.stopped = false }) }

// Clear forgets all flows, groups and meters, and tells no one.
func (b *Bridge) Clear() {
	b.locked(func() {
		clear(b.flows)
		clear(b.objects)
	})
}

func (b *Bridge) locked(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
}

func (b *Bridge) selected(sel flow.Selector) []flow.Flow {
	var keys []key
	for k, f := range b.flows {
		if sel.Selects(f) {
			keys = append(keys, k)
		}
	}
	slices.SortFunc(keys, func(x, y key) int {
		return cmp.Or(cmp.Compare(x.table, y.table), cmp.Compare(y.priority, x.priority), strings.Compare(x.match, y.match))
	})
	flows := make([]flow.Flow, len(keys))
	for i, k := range keys {
		flows[i] = b.flows[k]
	}
	return flows
}

// add, remove and setObject tell every monitor but that of the connection which asked.
func (b *Bridge) add(f flow.Flow, by *conn) {
	b.flows[keyOf(f)] = f
	b.announce(eventAdded, 0, f, by)
}

func (b *Bridge) remove(sel flow.Selector, reason byte, by *conn) []flow.Flow {
	removed := b.selected(sel)
	for _, f := range removed {
		delete(b.flows, keyOf(f))
		b.announce(eventRemoved, reason, f, by)
	}
	return removed
}

func (b *Bridge) setObject(id openflow.ObjectID, body string, by *conn) {
	if body != "" {
		b.objects[id] = body
		return
	}
	delete(b.objects, id)
	for k, f := range b.flows {
		if b.lacksObject(f) {
			delete(b.flows, k)
			b.announce(eventRemoved, reasonDelete, f, by)
		}
	}
}

func (b *Bridge) lacksObject(f flow.Flow) bool {
	return slices.ContainsFunc(f.Actions, func(action flow.Action) bool {
		switch a := action.(type) {
		case flow.Group:
			return b.objects[openflow.ObjectID{Kind: openflow.Group, ID: a.ID}] == ""
		case flow.Meter:
			return b.objects[openflow.ObjectID{Kind: openflow.Meter, ID: a.ID}] == ""
		}
		return false
	})
}

func (b *Bridge) announce(event, reason byte, f flow.Flow, by *conn) {
	for c := range b.conns {
		if c.monitoring && c != by {
			c.send(typeMultipartReply, 0, multipart(multipartMonitor, false), flowEvent(event, reason, f))
		}
	}
}
