package bridge

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/l2agent/l2agent/bridge/flow"
)

// Flow is one flow or more: a [flow.Flow], a [flow.List], a [flow.Text], go-openvswitch's *ovs.Flow, or
// anything else that writes itself in ovs-ofctl's syntax, a flow a line.
type Flow interface {
	MarshalText() ([]byte, error)
}

// Selector picks flows: a [flow.Selector], a [flow.Text], go-openvswitch's *ovs.MatchFlow, or anything
// else that writes itself as an argument of "ovs-ofctl del-flows".
type Selector interface {
	MarshalText() ([]byte, error)
}

func (b *Bridge) typed(flows []Flow) ([]flow.Flow, error) {
	if len(flows) == 1 {
		if list, ok := flows[0].(flow.List); ok {
			return list, nil
		}
	}
	list := make([]flow.Flow, 0, len(flows))
	for _, f := range flows {
		var err error
		switch f := f.(type) {
		case flow.Flow:
			list = append(list, f)
		case flow.List:
			list = append(list, f...)
		default:
			list, err = appendParsed(list, f)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", b.Name(), err)
		}
	}
	return list, nil
}

func appendParsed(list []flow.Flow, f Flow) ([]flow.Flow, error) {
	if isNil(f) {
		return nil, errors.New("a flow is nil")
	}
	text, err := f.MarshalText()
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(text)) {
		line = strings.TrimSpace(line)
		if line == "" {
			continue
		}
		parsed, err := flow.Parse(line)
		if err != nil {
			return nil, err
		}
		list = append(list, parsed)
	}
	return list, nil
}

func (b *Bridge) selector(sel Selector) (flow.Selector, error) {
	if typed, ok := sel.(flow.Selector); ok || isNil(sel) {
		return typed, nil
	}
	var typed flow.Selector
	text, err := sel.MarshalText()
	if err == nil {
		typed, err = flow.ParseSelector(string(text))
	}
	if err != nil {
		return typed, fmt.Errorf("%s: %w", b.Name(), err)
	}
	return typed, nil
}

// isNil also sees a nil pointer inside the interface, which is how go-openvswitch says "all flows".
func isNil(v Flow) bool {
	if v == nil {
		return true
	}
	value := reflect.ValueOf(v)
	return value.Kind() == reflect.Pointer && value.IsNil()
}
