package flowmgr

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

// ControllerID is the id under which the agent takes packets from controller actions.
const ControllerID = 0x4c32

// harden gives every learn action, however deeply nested, the learned form of c, and refuses the cookies,
// groups and meters of other owners. The caller's actions are left as they are.
func harden(actions flow.Actions, c flow.Cookie) (stamped flow.Actions, learns bool, err error) {
	stamped = actions
	for i, action := range actions {
		var changed bool
		switch a := action.(type) {
		case flow.Learn:
			err = checkCookie(a.Cookie, c)
			a.Cookie = cookie.Learned(c)
			action, changed = a, true
		case flow.Clone:
			a.Actions, changed, err = harden(a.Actions, c)
			action = a
		case flow.CT:
			a.Exec, changed, err = harden(a.Exec, c)
			if changed {
				action = a
			}
		case flow.Group:
			err = checkID(a.ID, c)
		case flow.Meter:
			err = checkID(a.ID, c)
		case flow.Controller:
			err = checkID(a.MeterID, c)
		case flow.Opaque:
			err = errors.New("an action is not understood, so it cannot be checked")
		}
		if err != nil {
			return nil, false, err
		}
		if changed {
			if !learns {
				stamped, learns = slices.Clone(actions), true
			}
			stamped[i] = action
		}
	}
	return stamped, learns, nil
}

// checkID allows the owner's own groups and meters, and those that are no owner's.
func checkID(id uint32, own flow.Cookie) error {
	self, _ := cookie.OwnerOf(own)
	if owner, ours := cookie.ObjectOwner(id); ours && owner != self {
		return fmt.Errorf("%d: %w", id, ErrForeignID)
	}
	return nil
}

// PlainActions checks and encodes the actions of a bucket or a packet-out, which belong to no flow.
func PlainActions(o *Owner, actions flow.Actions) ([]byte, error) {
	const applyActions, header = 4, 8
	wire, err := actions.AppendBinary(nil)
	if err != nil || len(wire) == 0 {
		return nil, err
	}
	if _, learns, err := harden(actions, cookie.For(o.ID, cookie.Scope{})); err != nil {
		return nil, err
	} else if learns || wire[1] != applyActions || int(uint16At(string(wire[:header]), 2)) != len(wire) {
		return nil, errors.New("learn, meter, goto_table and write_metadata work only in a flow; resubmit to one")
	}
	return wire[header:], nil
}

// SendPacket applies actions to a frame at once, unless [Bridge.HoldFrames] makes it wait.
func (h Handle) SendPacket(ctx context.Context, frame []byte, actions flow.Actions) error {
	wire, err := PlainActions(h.Owner, actions)
	if err == nil {
		err = openflow.CheckPacket(frame, wire)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", h.Bridge.name, err)
	}
	if h.Bridge.held.keep(frame, actions, wire) {
		return nil
	}
	return h.Bridge.WithConnection(ctx, func(ctx context.Context, conn *openflow.Conn) error { return conn.SendPacket(ctx, frame, wire) })
}

// routePacket runs on the connection's reader. The cookie, which no owner can forge, says whose the packet is.
func (b *Bridge) routePacket(p openflow.PacketIn) {
	id, ours := cookie.OwnerOf(flow.Cookie(p.Cookie))
	for _, o := range b.opts.Owners {
		if ours && o.ID == id && o.OnPacket != nil {
			o.OnPacket(p)
		}
	}
}
