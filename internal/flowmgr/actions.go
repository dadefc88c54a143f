package flowmgr

import (
	"errors"
	"fmt"
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
)

// stampActions gives every learn action, however deeply nested, the learned form of c, and refuses the cookies,
// groups and meters of other owners. The caller's actions are left as they are.
func stampActions(actions flow.Actions, c flow.Cookie) (stamped flow.Actions, learns bool, err error) {
	stamped = actions
	for i, action := range actions {
		var changed bool
		switch a := action.(type) {
		case flow.Learn:
			err = checkCookie(a.Cookie, c)
			a.Cookie = cookie.Learned(c)
			action, changed = a, true
		case flow.Clone:
			a.Actions, changed, err = stampActions(a.Actions, c)
			action = a
		case flow.CT:
			a.Exec, changed, err = stampActions(a.Exec, c)
			if changed {
				action = a
			}
		case flow.WriteActions:
			a.Actions, changed, err = stampActions(a.Actions, c)
			action = a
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

// plainActions checks and encodes the actions of a bucket or a packet-out, which belong to no flow.
func plainActions(o *Owner, actions flow.Actions) ([]byte, error) {
	const applyActions, header = 4, 8
	wire, err := actions.AppendBinary(nil)
	if err != nil || len(wire) == 0 {
		return nil, err
	}
	_, learns, err := stampActions(actions, cookie.For(o.ID, cookie.Scope{}))
	if err != nil {
		return nil, err
	}
	if learns || wire[1] != applyActions || int(uint16At(string(wire[:header]), 2)) != len(wire) {
		return nil, errors.New("learn, meter, goto_table and write_metadata work only in a flow; resubmit to one")
	}
	return wire[header:], nil
}
