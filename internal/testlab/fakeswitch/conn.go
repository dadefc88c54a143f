package fakeswitch

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

// conn is the switch's end of a connection. A pipe has no buffer, so it queues both ways, and never waits for
// the other end with the bridge's lock held.
type conn struct {
	bridge   *Bridge
	socket   net.Conn
	sendable wake.Bell
	done     chan struct{}

	// The bridge's lock covers the rest.
	received   []message
	unsent     []byte
	bundles    map[uint32][]message
	monitoring bool
}

func (c *conn) read() {
	defer close(c.done)
	defer c.bridge.locked(func() { delete(c.bridge.conns, c) })
	for {
		m := make(message, headerSize)
		if _, err := io.ReadFull(c.socket, m); err != nil {
			return
		}
		m = append(m, make([]byte, be.Uint16(m[2:])-headerSize)...)
		if _, err := io.ReadFull(c.socket, m.body()); err != nil {
			return
		}
		c.bridge.locked(func() {
			c.received = append(c.received, m)
			c.handleReceived()
		})
	}
}

func (c *conn) write() {
	for {
		select {
		case <-c.sendable:
		case <-c.done:
			return
		}
		var unsent []byte
		c.bridge.locked(func() { unsent, c.unsent = c.unsent, nil })
		_, _ = c.socket.Write(unsent) // The reader notices a closed pipe.
	}
}

func (c *conn) send(kind byte, xid uint32, parts ...[]byte) {
	body := slices.Concat(parts...)
	c.unsent = append(c.unsent, version, kind)
	c.unsent = be.AppendUint16(c.unsent, uint16(headerSize+len(body)))
	c.unsent = be.AppendUint32(c.unsent, xid)
	c.unsent = append(c.unsent, body...)
	c.sendable.Ring()
}

func (c *conn) refuse(m message, typeAndCode uint32) {
	c.send(typeError, m.xid(), be.AppendUint32(nil, typeAndCode))
}

func (c *conn) logf(format string, args ...any) {
	c.bridge.log = append(c.bridge.log, fmt.Sprintf(format, args...))
}

func (c *conn) handleReceived() {
	if c.bridge.stalled || !c.bridge.conns.Has(c) {
		return
	}
	for len(c.received) > 0 && !c.bridge.stalled {
		c.handle(c.received[0])
		c.received = c.received[1:]
		if stall := c.bridge.stallsAt; stall != nil && stall(c.bridge.bundled, len(c.bridge.flows)) {
			c.bridge.stalled = true
			c.bridge.stallsAt = nil
		}
	}
}

// handle accepts in silence what it does not know, such as the settings for packet-ins.
func (c *conn) handle(m message) {
	body := m.body()
	switch m.kind() {
	case typeHello:
		c.send(typeHello, 0, body)
	case typeFeaturesRequest:
		c.send(typeFeaturesReply, m.xid(), make([]byte, 24))
	case typeBarrierRequest:
		c.send(typeBarrierReply, m.xid())
	case typeMultipartRequest:
		c.list(m)
	case typeFlowMod:
		c.commit([]message{m})
	case typeBundleAdd:
		id := be.Uint32(body)
		c.bundles[id] = append(c.bundles[id], body[8:])
		c.bridge.bundled++
	case typeBundleControl:
		id := be.Uint32(body)
		if be.Uint16(body[4:]) == bundleCommit && !c.commit(c.bundles[id]) {
			c.refuse(m, errorBundleFailed)
		}
		delete(c.bundles, id)
	case typeGroupMod:
		c.modObject(m, openflow.Group)
	case typeMeterMod:
		c.modObject(m, openflow.Meter)
	case typePacketOut:
		c.logf("packet-out %x", body[16+be.Uint16(body[8:]):])
	case typeExperimenter:
		c.flushConntrack(be.Uint32(body[4:]), body[8:])
	}
}

// commit applies all of the flow mods, or none.
func (c *conn) commit(mods []message) bool {
	b := c.bridge
	for _, m := range mods {
		f, _, command := decodeFlowMod(m)
		if command == flowAdd && (b.lacksObject(f) || b.refusesFlow != nil && b.refusesFlow(f)) {
			c.refuse(m, errorFlowModFailed)
			return false
		}
	}
	var steps []string
	for _, m := range mods {
		f, sel, command := decodeFlowMod(m)
		if command == flowAdd {
			b.add(f, c)
			steps = append(steps, "add "+Text(f))
			continue
		}
		for _, removed := range b.remove(sel, reasonDelete, c) {
			steps = append(steps, "delete "+Text(removed))
		}
	}
	c.logf("%s", strings.Join(steps, "; "))
	if b.afterWrite != nil {
		b.afterWrite(b.selected(flow.Selector{}))
	}
	return true
}

func (c *conn) modObject(m message, kind openflow.ObjectKind) {
	b, body := c.bridge, m.body()
	id := openflow.ObjectID{Kind: kind, ID: be.Uint32(body[4:])}
	switch command := be.Uint16(body); {
	case command == objectDelete:
		b.setObject(id, "", c)
		c.logf("delete %s %#x", kind, id.ID)
	case b.refusesObject != nil && b.refusesObject(id):
		c.refuse(m, errorGroupModFailed)
	case command != objectAdd: // A meter's add is always followed by a modify.
		b.setObject(id, string(body[2:4])+string(body[8:]), c)
		c.logf("put %s %#x", kind, id.ID)
	}
}

func (c *conn) flushConntrack(subtype uint32, body []byte) {
	const tcp, source = 6, 0
	switch {
	case subtype == subtypeFlushZone:
		c.logf("flush zone %d", be.Uint64(body))
	// An address takes a message for each protocol and end. One of them stands for all.
	case subtype == subtypeFlushTuple && body[0] == tcp && body[17] == source:
		c.logf("flush zone %d %s", be.Uint16(body[44:]), netip.AddrFrom16([16]byte(body[20:])).Unmap())
	}
}

// list answers a multipart request, with a message for each entry.
func (c *conn) list(m message) {
	b, kind := c.bridge, be.Uint16(m.body())
	var entries [][]byte
	switch kind {
	case multipartMonitor:
		if b.noMonitor {
			c.refuse(m, errorBadMultipart)
			return
		}
		c.monitoring = true
	case multipartFlows:
		for _, f := range b.selected(decodeFilter(m.body()[8:])) {
			entries = append(entries, flowStats(f))
		}
	case multipartGroupDesc, multipartMeterDesc:
		for id, body := range b.objects {
			if (id.Kind == openflow.Group) == (kind == multipartGroupDesc) {
				entries = append(entries, objectDesc(id, body))
			}
		}
	case multipartPortDesc:
		for number, name := range b.ports {
			entries = append(entries, portDesc(number, name))
		}
	}
	for _, entry := range entries {
		c.send(typeMultipartReply, m.xid(), multipart(kind, true), entry)
	}
	c.send(typeMultipartReply, m.xid(), multipart(kind, false))
}
