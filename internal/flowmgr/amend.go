package flowmgr

import (
	"github.com/l2agent/l2agent/bridge/flow"
)

// Amendment returns the actions to append to a wanted flow, if any. drops is true for a flow that has none of its own.
// No Guard checks them, and they must be fit to come last.
type Amendment func(o *Owner, table flow.Table, priority uint16, drops bool) flow.Actions

// Amend changes flows of any owner for as long as someone is debugging. nil puts them back.
func (c *Change) Amend(a Amendment) {
	c.edit(func(tx *transaction) {
		t := tx.tracker
		before := t.amendment
		tx.undos = append(tx.undos, func() { t.amendment = before })
		t.amendment = a
		for _, e := range t.entries {
			if len(before.of(e))+len(a.of(e)) > 0 {
				t.touch(e)
			}
		}
	})
}

// of passes over a flow with a timeout, which would start anew.
func (a Amendment) of(e *entry) flow.Actions {
	if a == nil || len(e.claims) == 0 {
		return nil
	}
	first := e.claims[0]
	if idle, hard, _ := first.body.header(); idle != 0 || hard != 0 {
		return nil
	}
	return a(first.scope.owner.Owner, e.key.table(), e.key.priority(), len(first.body) == bodyHeader)
}

// wanted returns the body that the switch should have at e.
func (t *tracker) wanted(e *entry) (body, error) {
	claimed, err := e.claimed()
	more := t.amendment.of(e)
	if err != nil || len(more) == 0 {
		return claimed, err
	}
	actions := append(decode(e.key, 0, claimed).Actions, more...)
	amended, err := actions.AppendBinary([]byte(claimed[:bodyHeader]))
	return body(amended), err
}
