package extmgr

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/extapi"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/pipeline"
)

const (
	defaultPacketRate = 100
	maxTag            = 64
	// maxWaiting bounds a port's packets that wait for the extension.
	maxWaiting = 128
	// A punted packet's user data is its port's number and then the tag.
	portBytes = 4
)

// packets is an extension's packets, in a lane for each port. The lanes take turns.
type packets struct {
	rate, burst         int
	delivered, overRate *extapi.Metric

	mu    sync.Mutex
	lanes map[flow.OFPort]*lane
	ready []*lane
}

type lane struct {
	portID  string
	waiting []extensions.Packet
	// tokens is how many packets the port could still send at the time filled.
	tokens float64
	filled time.Time
}

func (w *worker) newPackets() *packets {
	return &packets{
		rate: cmp.Or(w.Needs.PacketRate, defaultPacketRate), burst: cmp.Or(w.Needs.PacketBurst, defaultPacketRate),
		delivered: w.Metric("packets_handled", "Packets given to the extension.", true),
		overRate:  w.Metric("packets_refused", "Packets that the switch let through and the agent dropped, as past their port's rate.", true),
		lanes:     map[flow.OFPort]*lane{},
	}
}

// puntScope holds the meter of a port's packets. It is apart from the port's scope, which the extension replaces.
func puntScope(portID string) cookie.Scope {
	s := pipeline.PortScope(portID)
	s.Part = "packets"
	return s
}

// Punt implements the API's method. The meter keeps one port's flood from filling the switch's short queue
// to us, which all ports share.
func (w *worker) Punt(ctx context.Context, p extensions.Port, tag string) (flow.Action, error) {
	q := w.packets
	meter, ok := cookie.ObjectID(w.Owner.ID, cookie.ObjectNumbers/2+uint32(p.OFPort))
	switch {
	case q == nil:
		return nil, errors.New("the extension has no HandlePacket method")
	case len(tag) > maxTag:
		return nil, fmt.Errorf("a packet's tag can have up to %d bytes", maxTag)
	case !ok:
		return nil, fmt.Errorf("there is no meter for owner %d and ofport %d", w.Owner.ID, p.OFPort)
	}
	body := openflow.MeterBody(true, uint32(q.rate), uint32(q.burst))
	err := flowmgr.Handle{Bridge: w.m.opts.Int, Owner: w.Owner}.Edit(ctx, func(c *flowmgr.Change, _ *cookie.Scope) error {
		return c.SetObjects(w.Owner, puntScope(p.ID), openflow.Meter, map[uint32]string{meter: body})
	})
	if err != nil {
		return nil, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if l := q.lanes[p.OFPort]; l == nil || l.portID != p.ID {
		q.lanes[p.OFPort] = &lane{portID: p.ID, tokens: float64(q.burst), filled: time.Now()}
	}
	userData := string(binary.BigEndian.AppendUint32(nil, uint32(p.OFPort))) + tag
	return flow.Controller{ID: flowmgr.ControllerID, MaxLen: 0xffff, UserData: userData, MeterID: meter}, nil
}

// queuePacket runs on the connection's reader.
func (w *worker) queuePacket(in openflow.PacketIn) {
	if len(in.UserData) < portBytes {
		return
	}
	q := w.packets
	q.mu.Lock()
	defer q.mu.Unlock()
	number := flow.OFPort(binary.BigEndian.Uint32(in.UserData))
	l := q.lanes[number]
	if l == nil {
		return
	}
	now := time.Now()
	l.tokens, l.filled = min(l.tokens+now.Sub(l.filled).Seconds()*float64(q.rate), float64(q.burst)), now
	if l.tokens < 1 || len(l.waiting) == maxWaiting {
		q.overRate.Add(1)
		return
	}
	l.tokens--
	p := extensions.Packet{Tag: string(in.UserData[portBytes:]), Frame: slices.Clone(in.Frame)}
	p.Port.ID, p.Port.OFPort = l.portID, number
	_ = p.Metadata.UnmarshalBinary(in.Metadata) // The packet is of use without it.
	l.waiting = append(l.waiting, p)
	if len(l.waiting) == 1 {
		q.ready = append(q.ready, l)
	}
	w.bell.Ring()
}

func (q *packets) next() (extensions.Packet, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.ready) == 0 {
		return extensions.Packet{}, false
	}
	l := q.ready[0]
	p := l.waiting[0]
	q.ready, l.waiting = q.ready[1:], l.waiting[1:]
	if len(l.waiting) > 0 {
		q.ready = append(q.ready, l)
	} else {
		l.waiting = nil
	}
	return p, true
}

func (q *packets) closeLane(p extensions.Port) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if l := q.lanes[p.OFPort]; l != nil && l.portID == p.ID {
		delete(q.lanes, p.OFPort)
	}
}

// stepPacket hands over one packet, and reports whether there was any.
func (w *worker) stepPacket(ctx context.Context) bool {
	if w.packets == nil {
		return false
	}
	p, ok := w.packets.next()
	if !ok {
		return false
	}
	w.mu.Lock()
	it := w.ports[p.Port.ID]
	current := it != nil && it.seen != nil && !it.deleted && it.seen.OFPort == p.Port.OFPort
	if current {
		p.Port = *it.seen
	}
	w.mu.Unlock()
	if current {
		handler, _ := w.Extension.(extensions.PacketHandler)
		w.packets.delivered.Add(1)
		w.notify(ctx, "HandlePacket", pipeline.PortScope(p.Port.ID), func(ctx context.Context) { handler.HandlePacket(ctx, p) })
	}
	return true
}
