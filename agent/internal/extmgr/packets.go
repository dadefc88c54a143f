package extmgr

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/time/rate"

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

// packets is an extension's packets, in a queue for each port. The ports take turns.
type packets struct {
	rate, burst         int
	delivered, overRate *extapi.Metric

	mu     sync.Mutex
	byPort map[flow.OFPort]*portPackets
	ready  []*portPackets
}

type portPackets struct {
	portID  string
	waiting []extensions.Packet
	limiter *rate.Limiter
}

func (w *worker) newPackets() *packets {
	return &packets{
		rate: cmp.Or(w.Needs.PacketRate, defaultPacketRate), burst: cmp.Or(w.Needs.PacketBurst, defaultPacketRate),
		delivered: w.Metric("packets_handled", "Packets given to the extension.", true),
		overRate:  w.Metric("packets_refused", "Packets that the switch let through and the agent dropped, as past their port's rate.", true),
		byPort:    map[flow.OFPort]*portPackets{},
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
	if from := q.byPort[p.OFPort]; from == nil || from.portID != p.ID {
		q.byPort[p.OFPort] = &portPackets{portID: p.ID, limiter: rate.NewLimiter(rate.Limit(q.rate), q.burst)}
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
	from := q.byPort[number]
	if from == nil {
		return
	}
	if len(from.waiting) == maxWaiting || !from.limiter.Allow() {
		q.overRate.Add(1)
		return
	}
	p := extensions.Packet{Tag: string(in.UserData[portBytes:]), Frame: slices.Clone(in.Frame)}
	p.Port.ID = from.portID
	p.Port.OFPort = number
	_ = p.Metadata.UnmarshalBinary(in.Metadata) // The packet is of use without it.
	from.waiting = append(from.waiting, p)
	if len(from.waiting) == 1 {
		q.ready = append(q.ready, from)
	}
	w.Bell.Ring()
}

func (q *packets) next() (extensions.Packet, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.ready) == 0 {
		return extensions.Packet{}, false
	}
	from := q.ready[0]
	p := from.waiting[0]
	q.ready = q.ready[1:]
	from.waiting = from.waiting[1:]
	if len(from.waiting) > 0 {
		q.ready = append(q.ready, from)
	} else {
		from.waiting = nil
	}
	return p, true
}

func (q *packets) removePort(p extensions.Port) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if from := q.byPort[p.OFPort]; from != nil && from.portID == p.ID {
		delete(q.byPort, p.OFPort)
	}
}

// dispatchPacket hands over one packet, and reports whether there was any.
func (w *worker) dispatchPacket(ctx context.Context) bool {
	if w.packets == nil {
		return false
	}
	p, ok := w.packets.next()
	if !ok {
		return false
	}
	w.mu.Lock()
	known := w.ports[p.Port.ID]
	current := known != nil && known.seen != nil && !known.deleteDue && known.seen.OFPort == p.Port.OFPort
	if current {
		p.Port = *known.seen
	}
	w.mu.Unlock()
	if current {
		handler, _ := w.Extension.(extensions.PacketHandler)
		w.packets.delivered.Add(1)
		w.notify(ctx, "HandlePacket", pipeline.PortScope(p.Port.ID), func(ctx context.Context) { handler.HandlePacket(ctx, p) })
	}
	return true
}
