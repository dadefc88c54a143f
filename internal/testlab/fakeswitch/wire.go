package fakeswitch

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

// The numbers are those of OpenFlow 1.4, and of Open vSwitch's extensions.
const (
	version    = 5
	headerSize = 8

	typeHello            = 0
	typeError            = 1
	typeExperimenter     = 4
	typeFeaturesRequest  = 5
	typeFeaturesReply    = 6
	typePacketOut        = 13
	typeFlowMod          = 14
	typeGroupMod         = 15
	typeMultipartRequest = 18
	typeMultipartReply   = 19
	typeBarrierRequest   = 20
	typeBarrierReply     = 21
	typeMeterMod         = 29
	typeBundleControl    = 33
	typeBundleAdd        = 34

	multipartFlows     = 1
	multipartGroupDesc = 7
	multipartMeterDesc = 10
	multipartPortDesc  = 13
	multipartMonitor   = 16

	flowAdd, flowDeleteStrict           = 0, 4
	objectAdd, objectDelete             = 0, 2
	eventAdded, eventRemoved            = 1, 2
	reasonTimeout, reasonDelete         = 1, 2
	subtypeFlushZone, subtypeFlushTuple = 29, 32
	bundleCommit                        = 4

	errorBadMultipart   = 1<<16 | 2
	errorFlowModFailed  = 5 << 16
	errorGroupModFailed = 6<<16 | 1
	errorBundleFailed   = 17<<16 | 13
)

var be = binary.BigEndian

type message []byte

func (m message) kind() byte   { return m[1] }
func (m message) xid() uint32  { return be.Uint32(m[4:]) }
func (m message) body() []byte { return m[headerSize:] }

func padded(n int) int { return (n + 7) &^ 7 }

// must ends the test program: a flow that the codec cannot handle is a fault in the test, or in the codec.
func must(errs ...error) {
	if err := errors.Join(errs...); err != nil {
		panic("fakeswitch: " + err.Error())
	}
}

func tables(number byte) []flow.Table {
	if number == openflow.AllTables {
		return nil
	}
	return []flow.Table{flow.Table(number)}
}

// decodeFlowMod returns the flow of an add, and the selector of a delete.
func decodeFlowMod(m message) (f flow.Flow, sel flow.Selector, command byte) {
	f = flow.Flow{
		Cookie: flow.Cookie(be.Uint64(m[8:])), Table: flow.Table(m[24]),
		IdleTimeout: be.Uint16(m[26:]), HardTimeout: be.Uint16(m[28:]), Priority: be.Uint16(m[30:]),
	}
	match := m[48:]
	size := int(be.Uint16(match[2:]))
	must(f.Match.UnmarshalBinary(match[4:size]), f.Actions.UnmarshalBinary(match[padded(size):]))
	sel = flow.Selector{
		Tables: tables(m[24]), Match: f.Match, Strict: m[25] == flowDeleteStrict, Priority: f.Priority,
		Cookie: f.Cookie, CookieMask: flow.Cookie(be.Uint64(m[16:])),
	}
	return f, sel, m[25]
}

func decodeFilter(b []byte) flow.Selector {
	return flow.Selector{Tables: tables(b[0]), Cookie: flow.Cookie(be.Uint64(b[16:])), CookieMask: flow.Cookie(be.Uint64(b[24:]))}
}

func multipart(kind uint16, more bool) []byte {
	b := make([]byte, 8)
	be.PutUint16(b, kind)
	if more {
		b[3] = 1
	}
	return b
}

func flowStats(f flow.Flow) []byte {
	head := make([]byte, 48)
	head[2] = byte(f.Table)
	be.PutUint16(head[12:], f.Priority)
	be.PutUint16(head[14:], f.IdleTimeout)
	be.PutUint16(head[16:], f.HardTimeout)
	be.PutUint64(head[24:], uint64(f.Cookie))
	return flowEntry(head, f)
}

func flowEvent(event, reason byte, f flow.Flow) []byte {
	head := make([]byte, 24)
	head[3], head[4], head[5] = event, byte(f.Table), reason
	be.PutUint16(head[6:], f.IdleTimeout)
	be.PutUint16(head[8:], f.HardTimeout)
	be.PutUint16(head[10:], f.Priority)
	be.PutUint64(head[16:], uint64(f.Cookie))
	return flowEntry(head, f)
}

// flowEntry adds the match and the instructions to head, and fills in the length.
func flowEntry(head []byte, f flow.Flow) []byte {
	match, matchErr := f.Match.AppendBinary([]byte{0, 1, 0, 0})
	instructions, actionsErr := f.Actions.AppendBinary(nil)
	must(matchErr, actionsErr)
	be.PutUint16(match[2:], uint16(len(match)))
	entry := slices.Concat(head, match, make([]byte, padded(len(match))-len(match)), instructions)
	be.PutUint16(entry, uint16(len(entry)))
	return entry
}

func objectDesc(id openflow.ObjectID, body string) []byte {
	b := be.AppendUint16(nil, uint16(6+len(body)))
	b = append(b, body[:2]...)
	b = be.AppendUint32(b, id.ID)
	return append(b, body[2:]...)
}

func portDesc(number flow.OFPort, name string) []byte {
	b := make([]byte, 40)
	be.PutUint32(b, uint32(number))
	be.PutUint16(b[4:], uint16(len(b)))
	copy(b[16:16+openflow.MaxPortName], name)
	return b
}
