package openflow

import (
	"bytes"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
)

func FuzzPacketIn(f *testing.F) {
	f.Add(unhex("0000 0007 010203 00  0004 0010 00000000 00000000000000ab  0006 000c 80000004 00000001 00000000  0007 0005 09"))
	f.Add(unhex("0000 0000"))
	f.Fuzz(func(t *testing.T, properties []byte) {
		testlab.BoundAllocations(t, len(properties))
		var got []PacketIn
		c := &Conn{handlers: Handlers{PacketIn: func(p PacketIn) { got = append(got, p) }}}
		err := c.handle(append(appendNicira(nil, subtypePacketIn2, len(properties), 0), properties...))
		if (err == nil) != (len(got) == 1) {
			t.Fatalf("%d packets, and %v", len(got), err)
		}
		// By capacity, as appending to one part must not write over the next.
		if err == nil && cap(got[0].Frame)+cap(got[0].Metadata)+cap(got[0].UserData) > len(properties) {
			t.Errorf("the parts overlap: %+v", got[0])
		}
	})
}

func FuzzGroupsAndMeters(f *testing.F) {
	f.Add(false, unhex("0018 0100 00000007  0010 0001 ffffffff ffffffff 00000000"))
	f.Add(true, append(unhex("0018 000a 00000009"), MeterBody(true, 100, 0)[objectHeadSize:]...))
	f.Fuzz(func(t *testing.T, meters bool, body []byte) {
		testlab.BoundAllocations(t, len(body))
		kind := uint16(multipartGroupDesc)
		if meters {
			kind = multipartMeterDesc
		}
		c := &Conn{}
		op := c.begin(1, nil)
		_ = c.handle(append(appendMultipartReply(kind, len(body), op.first), body...))
		total := 0
		for id, object := range op.objects {
			total += len(object)
			if (id.Kind == Meter) != meters || len(appendObjectMod(nil, id, objectModify, object, 1)) != headerSize+6+len(object) {
				t.Errorf("%v cannot be written back: %x", id, object)
			}
		}
		if total > len(body) {
			t.Errorf("%d bytes of objects from %d", total, len(body))
		}
	})
}

func FuzzPorts(f *testing.F) {
	const rest = "0028 0000 fa163e000001 0000 74617030000000000000000000000000 00000024 00000000"
	f.Add(uint32(2), unhex("00000001"+rest+"00000002"+rest))
	f.Fuzz(func(t *testing.T, asked uint32, body []byte) {
		testlab.BoundAllocations(t, len(body))
		c := &Conn{}
		op := c.begin(1, nil)
		op.ports = map[uint32]portDesc{asked: {}}
		_ = c.handle(append(appendMultipartReply(multipartPortDesc, len(body), op.first), body...))
		if len(op.ports) != 1 {
			t.Errorf("%d ports are kept, and one was asked for", len(op.ports))
		}
		if p := op.ports[asked]; p != (portDesc{}) && (!bytes.Contains(body, p.mac[:]) || !bytes.Contains(body, be.AppendUint32(nil, p.config))) {
			t.Errorf("%+v is not in the reply", p)
		}
	})
}

func appendMultipartReply(kind uint16, size int, xid uint32) []byte {
	return append(be.AppendUint16(appendHeader(nil, typeMultipartReply, multipartSize+size, xid), kind), zeros[:6]...)
}
