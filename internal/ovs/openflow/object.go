package openflow

import (
	"cmp"
	"context"
	"fmt"
	"slices"
)

// ObjectKind tells groups from meters. On the wire they differ only in message numbers.
type ObjectKind uint8

// The kinds of object.
const (
	Group ObjectKind = iota
	Meter
)

func (k ObjectKind) String() string { return [...]string{"group", "meter"}[k] }

// ObjectID names a group or a meter.
type ObjectID struct {
	Kind ObjectKind
	ID   uint32
}

const (
	typeGroupMod        = 15
	typeMeterMod        = 29
	multipartGroupDesc  = 7
	multipartMeterDesc  = 10
	objectAdd           = 0
	objectModify        = 1
	objectDelete        = 2
	groupAddOrModify    = 0x8000
	objectHeadSize      = 2
	objectEntryOverhead = 8
)

// MeterBody describes a meter that drops what exceeds rate, in packets or else kilobits a second.
// A burst of 0 is one second's worth.
func MeterBody(packets bool, rate, burst uint32) string {
	const kilobits, perPacket, hasBurst, keepStats, dropBand, bandSize = 1, 2, 4, 8, 1, 16
	flags := uint16(kilobits | keepStats)
	if packets {
		flags = perPacket | keepStats
	}
	if burst > 0 {
		flags |= hasBurst
	} else {
		burst = rate // The userspace datapath fills this in, and a dump would then differ.
	}
	b := append(be.AppendUint16(nil, flags), 0, dropBand, 0, bandSize)
	return string(append(be.AppendUint32(be.AppendUint32(b, rate), burst), zeros[:4]...))
}

// Bucket is one way out of a group. WatchPort is 0 if there is none.
type Bucket struct {
	Weight    uint16
	WatchPort uint32
	Actions   []byte
}

// GroupBody describes a group of one of OpenFlow's four types.
func GroupBody(groupType uint8, buckets []Bucket) (string, error) {
	b := []byte{groupType, 0}
	for _, bucket := range buckets {
		watch := bucket.WatchPort
		if watch == 0 {
			watch = anyID
		}
		b = be.AppendUint16(be.AppendUint16(b, uint16(16+len(bucket.Actions))), bucket.Weight)
		b = append(append(be.AppendUint32(be.AppendUint32(b, watch), anyID), zeros[:4]...), bucket.Actions...)
	}
	if limit := maxMessage - multipartSize - objectEntryOverhead; len(b) > limit {
		return "", fmt.Errorf("its buckets take %d bytes, and a message holds %d; split it into several groups", len(b), limit)
	}
	return string(b), nil
}

// ObjectMod adds a group or a meter, changes it in place, which keeps the flows that use it, or with no
// Body deletes it, and those flows too.
type ObjectMod struct {
	ObjectID
	Body string
}

// ModObjects sends mods in one exchange. Unlike a bundle's, each takes effect alone: the result holds the
// switch's refusals by index.
func (c *Conn) ModObjects(ctx context.Context, mods []ObjectMod) (map[int]error, error) {
	op := c.begin(2*uint32(len(mods))+1, nil)
	defer c.end(op)
	var b []byte
	for i, m := range mods {
		// Meters have no command that adds or modifies, so they get both, and only the second counts.
		first := op.first + 2*uint32(i)
		xid := op.first + 2*uint32(i) + 1
		switch {
		case m.Body == "":
			b = appendObjectMod(b, m.ObjectID, objectDelete, string(zeros[:objectHeadSize]), xid)
		case m.Kind == Group:
			b = appendObjectMod(b, m.ObjectID, groupAddOrModify, m.Body, xid)
		default:
			b = appendObjectMod(appendObjectMod(b, m.ObjectID, objectAdd, m.Body, first), m.ObjectID, objectModify, m.Body, xid)
		}
	}
	refusals, err := c.exchange(ctx, op, b)
	if err != nil {
		return nil, fmt.Errorf("write groups and meters: %w", err)
	}
	refused := map[int]error{}
	addErrs := map[int]error{}
	for _, r := range refusals {
		if i := int(r.xid-op.first) / 2; (r.xid-op.first)%2 == 0 {
			addErrs[i] = r.err
		} else {
			refused[i] = fmt.Errorf("%s %d: %w", mods[i].Kind, mods[i].ID, cmp.Or(addErrs[i], error(r.err)))
		}
	}
	return refused, nil
}

func appendObjectMod(b []byte, id ObjectID, command uint16, body string, xid uint32) []byte {
	b = appendHeader(b, [...]uint8{typeGroupMod, typeMeterMod}[id.Kind], headerSize+6+len(body), xid)
	b = append(be.AppendUint16(b, command), body[:objectHeadSize]...)
	return append(be.AppendUint32(b, id.ID), body[objectHeadSize:]...)
}

// Objects returns the bodies of all groups and meters. A kind that the switch does not have counts as none.
func (c *Conn) Objects(ctx context.Context) (map[ObjectID]string, error) {
	op := c.begin(1, nil)
	defer c.end(op)
	b := appendMultipart(nil, multipartGroupDesc, 0, op.first)
	b = append(be.AppendUint32(appendMultipart(b, multipartMeterDesc, 8, op.first), anyID), zeros[:4]...)
	if _, err := c.exchange(ctx, op, b); err != nil {
		return nil, fmt.Errorf("dump groups and meters: %w", err)
	}
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.objects, nil
}

func (op *call) deliverObjects(kind ObjectKind, body []byte) error {
	op.mu.Lock()
	defer op.mu.Unlock()
	if op.objects == nil {
		op.objects = map[ObjectID]string{}
	}
	for len(body) > 0 {
		e, rest, ok := cutEntry(body, objectEntryOverhead)
		if !ok {
			return malformed(kind.String())
		}
		op.objects[ObjectID{kind, be.Uint32(e[4:])}], body = string(slices.Concat(e[2:4], e[8:])), rest
	}
	return nil
}
