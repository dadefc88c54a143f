package openflow

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Flow is a flow as the switch reports it.
type Flow struct {
	Table                    uint8
	Priority                 uint16
	Cookie                   uint64
	IdleTimeout, HardTimeout uint16
	// Match is OXM TLVs. It and Instructions are valid only in the callback.
	Match, Instructions []byte
	// Events leave Importance and the counters at zero.
	Importance     uint16
	Packets, Bytes uint64
	Duration       time.Duration
}

// Filter limits a dump. The zero value takes every flow.
type Filter struct {
	OneTable           bool
	Table              uint8
	Cookie, CookieMask uint64
}

// EventKind is what happened to a flow.
type EventKind uint8

// The kinds of event. An add that replaces a flow gives only Added.
const (
	Added EventKind = iota
	Modified
	Removed
	Expired // by its idle or hard timeout
)

// FlowEvent is a change that this connection did not make.
type FlowEvent struct {
	Kind EventKind
	Flow Flow
}

const (
	multipartFlows   = 1
	multipartMonitor = 16
	multipartSize    = 16
	multipartMore    = 1
)

func appendMultipart(b []byte, kind uint16, bodySize int, xid uint32) []byte {
	b = appendHeader(b, typeMultipartRequest, multipartSize+bodySize, xid)
	return append(be.AppendUint16(b, kind), zeros[:6]...)
}

// Dump calls each for every flow that passes filter, and never after it has
// returned. each runs in the reader, in order with events, under the rules for
// Handlers.
func (c *Conn) Dump(ctx context.Context, filter Filter, each func(Flow)) error {
	if each == nil {
		return errors.New("dump flows: no callback was given")
	}
	op := c.begin(1, each)
	table := uint8(AllTables)
	if filter.OneTable {
		table = filter.Table
	}
	b := append(appendMultipart(nil, multipartFlows, 40, op.first), table, 0, 0, 0)
	b = append(be.AppendUint32(be.AppendUint32(b, anyID), anyID), zeros[:4]...)
	b = be.AppendUint64(be.AppendUint64(b, filter.Cookie), filter.CookieMask)
	err := c.send(ctx, appendMatch(b, ""))
	if err == nil {
		err = c.wait(ctx, op.settled)
	}
	c.end(op)
	op.mu.Lock()
	defer op.mu.Unlock()
	if len(op.refusals) > 0 {
		err = op.refusals[0].err
	}
	if err != nil {
		return fmt.Errorf("dump flows: %w", err)
	}
	return nil
}

// Monitor makes the switch report changes to Handlers.FlowEvent from now on.
// Calling it again changes nothing. Before Open vSwitch 3.0 the error matches
// ErrUnsupported.
func (c *Conn) Monitor(ctx context.Context) error {
	if err := c.monitor(ctx); err != nil {
		return fmt.Errorf("monitor flows: %w", err)
	}
	return nil
}

// monitor never asks for a monitor that exists, and trusts only a reply: Open
// vSwitch 3.1 refuses one with a garbled error, whose transaction ID is anything.
func (c *Conn) monitor(ctx context.Context) error {
	select {
	case c.monitorTurn <- struct{}{}:
		defer func() { <-c.monitorTurn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	// The ping settles an earlier call that gave up waiting.
	if err := c.Ping(ctx); err != nil || c.monitoring.Load() {
		return err
	}
	// Adds, removals and modifications, with instructions. Open vSwitch 3.1
	// mistakes the flags about a connection's own changes, so neither is set.
	const flags = 2 | 4 | 8 | 16
	err := c.request(ctx, func(xid uint32) []byte {
		b := be.AppendUint32(appendMultipart(nil, multipartMonitor, 24, xid), 1) // the monitor ID
		b = be.AppendUint32(be.AppendUint32(b, anyID), anyID)
		return appendMatch(append(b, 0, flags, AllTables, 0), "")
	})
	if err == nil && !c.monitoring.Load() {
		return errors.New("the switch did not confirm the monitor; ovs-vswitchd's log says why")
	}
	return err
}

func (c *Conn) handleMultipart(xid uint32, msg []byte) error {
	if len(msg) < multipartSize {
		return malformed("multipart header")
	}
	switch body := msg[multipartSize:]; be.Uint16(msg[8:]) {
	case multipartMonitor:
		c.monitoring.Store(true)
		if c.handlers.FlowEvent != nil && !c.ReadOnly() {
			return decodeEvents(body, c.handlers.FlowEvent)
		}
	case multipartGroupDesc:
		if op := c.find(xid); op != nil {
			return op.deliverObjects(Group, body)
		}
	case multipartMeterDesc:
		if op := c.find(xid); op != nil {
			return op.deliverObjects(Meter, body)
		}
	case multipartPortDesc:
		if op := c.find(xid); op != nil {
			return op.deliverPorts(body)
		}
	case multipartFlows:
		if op := c.find(xid); op != nil {
			return op.deliver(body, be.Uint16(msg[10:])&multipartMore != 0)
		}
	}
	return nil
}

func (op *call) deliver(body []byte, more bool) error {
	op.mu.Lock()
	defer op.mu.Unlock()
	if op.each == nil {
		return nil
	}
	err := decodeFlows(body, op.each)
	if err == nil && !more {
		op.settle()
	}
	return err
}

// cutEntry splits off an entry that starts with its length.
func cutEntry(b []byte, least int) (entry, rest []byte, ok bool) {
	if len(b) < least {
		return nil, nil, false
	}
	n := int(be.Uint16(b))
	if n < least || n > len(b) {
		return nil, nil, false
	}
	return b[:n:n], b[n:], true
}

func decodeFlows(body []byte, each func(Flow)) error {
	for len(body) > 0 {
		e, rest, ok := cutEntry(body, 48)
		if !ok {
			return malformed("flow")
		}
		f := Flow{
			Table:    e[2],
			Duration: time.Duration(be.Uint32(e[4:]))*time.Second + time.Duration(be.Uint32(e[8:])),
			Priority: be.Uint16(e[12:]), IdleTimeout: be.Uint16(e[14:]), HardTimeout: be.Uint16(e[16:]), Importance: be.Uint16(e[20:]),
			Cookie: be.Uint64(e[24:]), Packets: be.Uint64(e[32:]), Bytes: be.Uint64(e[40:]),
		}
		f.Match, f.Instructions, ok = cutMatch(e[48:])
		if !ok {
			return malformed("match")
		}
		each(f)
		body = rest
	}
	return nil
}

func decodeEvents(body []byte, each func(FlowEvent)) error {
	const added, removed, modified, lastTimeoutReason = 1, 2, 3, 1
	for len(body) > 0 {
		e, rest, ok := cutEntry(body, 8)
		if !ok {
			return malformed("flow event")
		}
		body = rest
		var event FlowEvent
		switch be.Uint16(e[2:]) {
		case added:
			event.Kind = Added
		case modified:
			event.Kind = Modified
		case removed:
			event.Kind = Removed
			if e[5] <= lastTimeoutReason {
				event.Kind = Expired
			}
		default: // our own change, or a pause, after which the switch sends the net changes
			continue
		}
		match, instructions, ok := cutMatch(e[min(24, len(e)):])
		if !ok {
			return malformed("flow event")
		}
		event.Flow = Flow{
			Table: e[4], IdleTimeout: be.Uint16(e[6:]), HardTimeout: be.Uint16(e[8:]), Priority: be.Uint16(e[10:]),
			Cookie: be.Uint64(e[16:]), Match: match, Instructions: instructions,
		}
		each(event)
	}
	return nil
}
