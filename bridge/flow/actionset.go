package flow

import (
	"errors"
	"fmt"
)

// WriteActions adds to the packet's action set, which the switch runs when the
// pipeline ends, even if it ends in a flow that drops. The set runs in the order
// of ovs-actions(7), and only if it has an Output, a Group, a Resubmit, a CT or a CTClear.
type WriteActions struct{ Actions Actions }

func (a WriteActions) check() error {
	for _, act := range a.Actions {
		if !fitsActionSet(act) {
			return fmt.Errorf("%s is not supported in write_actions; move it out", clip(string(act.format(nil, 1))))
		}
	}
	return nil
}

// fitsActionSet is as strict as the switch.
func fitsActionSet(a Action) bool {
	switch a := a.(type) {
	case Output:
		return a.MaxLen == 0
	case Controller:
		return a.plain()
	case SetField, Move, Group, SetQueue, PushVLAN, PopVLAN, PushMPLS, PopMPLS, Encap, Decap,
		DecTTL, DecMPLSTTL, DecNSHTTL, Resubmit, CT, CTClear:
		return true
	}
	return false
}

func (a WriteActions) encode(b []byte, depth int) ([]byte, error) {
	if len(a.Actions) == 0 {
		return b, errors.New("write_actions has no actions; remove it")
	}
	start := len(b)
	b, err := a.Actions.encode(begin(b, instWriteActions, 8), depth+1)
	if err != nil {
		return b, err
	}
	return finish(b, start)
}

func (a WriteActions) format(b []byte, depth int) []byte {
	return append(a.Actions.format(append(b, "write_actions("...), depth+1), ')')
}

func parseWriteActions(arg string, s scope) (Action, error) {
	s.depth++
	actions, err := parseActions(arg, s)
	return WriteActions{actions}, err
}

// ClearActions empties the packet's action set.
type ClearActions struct{}

func (ClearActions) encode(b []byte, _ int) ([]byte, error) {
	return begin(b, instClearActions, 8), nil
}
func (ClearActions) format(b []byte, _ int) []byte { return append(b, "clear_actions"...) }
