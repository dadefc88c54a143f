package openflow

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// Command is what a FlowMod does.
type Command uint8

// The commands. Add replaces a flow with the same table, priority and match.
const (
	Add Command = iota
	DeleteStrict
	Delete
)

var commandCodes = [...]byte{Add: 0, DeleteStrict: 4, Delete: 3}

// AllTables makes a delete search every table.
const AllTables = 0xff

// FlowMod is one change to the flow tables.
type FlowMod struct {
	Command  Command
	Table    uint8
	Priority uint16
	// Cookie is the cookie of an add or, with CookieMask, the filter of a delete.
	Cookie, CookieMask       uint64
	IdleTimeout, HardTimeout uint16
	Importance               uint16
	// Match is OXM TLVs. Deletes ignore Instructions.
	Match, Instructions string
}

const (
	flowModSize = 48
	bundleSize  = 16

	bundleOpen    = 0
	bundleCommit  = 4
	bundleDiscard = 6
	atomicOrdered = 1 | 2

	// batchSize lets the switch decode one part of a bundle while the next is encoded.
	batchSize = 128 << 10
)

func (m *FlowMod) size() int {
	n := flowModSize + padded(4+len(m.Match))
	if m.Command == Add {
		n += len(m.Instructions)
	}
	return n
}

func (m *FlowMod) check() error {
	switch {
	case m.Command > Delete:
		return errors.New("unknown command")
	case bundleSize+m.size() > maxMessage:
		return errors.New("the flow does not fit an OpenFlow message")
	}
	return nil
}

func (m *FlowMod) appendTo(b []byte, xid uint32) []byte {
	mask := m.CookieMask
	instructions := ""
	if m.Command == Add {
		mask = 0
		instructions = m.Instructions
	}
	b = be.AppendUint64(be.AppendUint64(appendHeader(b, typeFlowMod, m.size(), xid), m.Cookie), mask)
	b = append(b, m.Table, commandCodes[m.Command])
	b = be.AppendUint16(be.AppendUint16(be.AppendUint16(b, m.IdleTimeout), m.HardTimeout), m.Priority)
	b = be.AppendUint32(be.AppendUint32(be.AppendUint32(b, anyID), anyID), anyID) // buffer, port, group
	return append(appendMatch(be.AppendUint16(append(b, 0, 0), m.Importance), m.Match), instructions...)
}

// appendBundle appends the head of a control or add message. The bundle's ID is
// the call's first transaction ID.
func (op *call) appendBundle(b []byte, kind uint8, control uint16, bodySize int, xid uint32) []byte {
	b = be.AppendUint32(appendHeader(b, kind, bundleSize+bodySize, xid), op.first)
	return be.AppendUint16(be.AppendUint16(b, control), atomicOrdered)
}

func (op *call) appendControl(b []byte, control uint16) []byte {
	return op.appendBundle(b, typeBundleControl, control, 0, op.first)
}

// Commit applies mods in order, all or none. If some are refused the error is a
// *RejectedError. mods is not used after Commit returns.
func (c *Conn) Commit(ctx context.Context, mods []FlowMod) error {
	if len(mods) == 0 {
		return nil
	}
	var rejected []Rejection
	size := 0
	for i := range mods {
		if err := mods[i].check(); err != nil {
			rejected = append(rejected, Rejection{i, err})
		}
		size += bundleSize + mods[i].size()
	}
	if rejected != nil {
		return &RejectedError{rejected}
	}
	// The first ID is for bundle control, then one for each mod, then the barrier's.
	op := c.begin(uint32(len(mods))+2, nil)
	defer c.end(op)
	if len(mods) == 1 {
		return op.outcome(c.exchange(ctx, op, mods[0].appendTo(make([]byte, 0, size), op.first+1)))
	}
	// The switch would commit the rest of a bundle after refusing to add a mod,
	// so the commit has to wait until all are known to be in.
	if err := op.outcome(c.fillBundle(ctx, op, mods, size)); err != nil {
		discard := op.appendControl(nil, bundleDiscard)
		if c.send(ctx, discard) != nil {
			c.trySend(discard)
		}
		return err
	}
	return op.outcome(c.exchange(ctx, op, op.appendControl(nil, bundleCommit)))
}

func (c *Conn) fillBundle(ctx context.Context, op *call, mods []FlowMod, size int) ([]refusal, error) {
	room := min(size, batchSize) + bundleSize + headerSize
	b := op.appendControl(make([]byte, 0, room), bundleOpen)
	var spare []byte
	for i := range mods {
		m := &mods[i]
		xid := op.first + 1 + uint32(i)
		if len(b)+bundleSize+m.size() > room {
			if err := c.send(ctx, b); err != nil {
				return nil, err
			}
			// The writer has taken this batch, so it is done with the one before.
			b, spare = slices.Grow(spare[:0], room), b
		}
		b = m.appendTo(op.appendBundle(b, typeBundleAdd, 0, m.size(), xid), xid)
	}
	return c.exchange(ctx, op, b)
}

// outcome turns the result of an exchange into that of Commit.
func (op *call) outcome(refusals []refusal, err error) error {
	var rejected []Rejection
	for _, r := range refusals {
		// An error about the bundle is no fault of the mod that it came with.
		if r.xid != op.first && r.xid != op.last && r.err.Type != errorBundle {
			rejected = append(rejected, Rejection{int(r.xid - op.first - 1), r.err})
		} else if err == nil {
			err = r.err
		}
	}
	switch {
	case rejected != nil:
		return &RejectedError{rejected}
	case err != nil:
		return fmt.Errorf("commit flows: %w", err)
	}
	return nil
}
