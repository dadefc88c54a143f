package flowmgr

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

// Flows are kept as strings of their canonical wire form, which is several times smaller than the typed
// form and is compared with ==.
type (
	// key is a flow's identity on the switch: table, priority and match.
	key string
	// body is the rest but for the cookie: idle timeout, hard timeout, importance and instructions.
	body string
)

const (
	keyHeader  = 3
	bodyHeader = 6
)

func appendKeyHeader(b []byte, table flow.Table, priority uint16) []byte {
	return binary.BigEndian.AppendUint16(append(b, byte(table)), priority)
}

func appendBodyHeader(b []byte, idle, hard, importance uint16) []byte {
	be := binary.BigEndian
	return be.AppendUint16(be.AppendUint16(be.AppendUint16(b, idle), hard), importance)
}

func uint16At(s string, i int) uint16 { return uint16(s[i])<<8 | uint16(s[i+1]) }

func (b body) header() (idle, hard, importance uint16) {
	return uint16At(string(b), 0), uint16At(string(b), 2), uint16At(string(b), 4)
}

func (k key) table() flow.Table { return flow.Table(k[0]) }
func (k key) priority() uint16  { return uint16At(string(k), 1) }

// mod returns the command that puts b at k, or with an empty body, the start of one that removes k.
func (k key) mod(command openflow.Command, c flow.Cookie, b body) openflow.FlowMod {
	m := openflow.FlowMod{
		Command: command, Table: k[0], Priority: k.priority(), Match: string(k[keyHeader:]), Cookie: uint64(c),
	}
	if b != "" {
		m.IdleTimeout, m.HardTimeout, m.Importance = b.header()
		m.Instructions = string(b[bodyHeader:])
	}
	return m
}

// decode returns as much of a flow as can be read. Whatever we encoded can be read whole.
func decode(k key, c flow.Cookie, b body) flow.Flow {
	f := flow.Flow{Table: k.table(), Priority: k.priority(), Cookie: c}
	_ = f.Match.UnmarshalBinary([]byte(k[keyHeader:]))
	if b != "" {
		f.IdleTimeout, f.HardTimeout, f.Importance = b.header()
		_ = f.Actions.UnmarshalBinary([]byte(b[bodyHeader:]))
	}
	return f
}

// canonicalKey appends the key of a flow that the switch reported, whose order of fields may not be ours.
func canonicalKey(buf []byte, f openflow.Flow) []byte {
	buf = appendKeyHeader(buf, flow.Table(f.Table), f.Priority)
	var m flow.Match
	if m.UnmarshalBinary(f.Match) == nil {
		if out, err := m.AppendBinary(buf); err == nil {
			return out
		}
	}
	return append(buf, f.Match...)
}

// bodyOf returns the body of a flow that the switch reported.
func bodyOf(f openflow.Flow) body {
	return body(append(appendBodyHeader(nil, f.IdleTimeout, f.HardTimeout, f.Importance), f.Instructions...))
}

// sameBody compares an installed body with a wanted one. Equal bytes are the rule, and need no decoding.
func sameBody(installed, wanted body) bool {
	if installed == wanted {
		return true
	}
	var actions flow.Actions
	if installed[:bodyHeader] != wanted[:bodyHeader] || actions.UnmarshalBinary([]byte(installed[bodyHeader:])) != nil {
		return false
	}
	canonical, err := actions.AppendBinary(nil)
	return err == nil && body(canonical) == wanted[bodyHeader:]
}

// encoded is a flow that has passed the checks, stamped for one scope.
type encoded struct {
	key  key
	body body
	// conjunctive flows have only conjunction actions, and merge with their like.
	conjunctive bool
	learns      bool
}

// encode checks f and stamps it with c. Nothing reaches the wanted set by another way.
func encode(f flow.Flow, c flow.Cookie) (encoded, error) {
	var e encoded
	if err := checkCookie(f.Cookie, c); err != nil {
		return e, err
	}
	if err := f.Validate(); err != nil {
		return e, err
	}
	var err error
	f.Actions, e.learns, err = stampActions(f.Actions, c)
	if err != nil {
		return e, err
	}
	e.conjunctive = isConjunctive(f.Actions)
	if e.conjunctive && len(f.Actions) > 1 {
		f.Actions = sortConjunctions(slices.Clone(f.Actions))
	}

	scratch, _ := scratches.Get().(*[]byte)
	defer scratches.Put(scratch)
	buf, err := f.Match.Complete().AppendBinary(appendKeyHeader((*scratch)[:0], f.Table, f.Priority))
	if err != nil {
		return e, err
	}
	keySize := len(buf)
	buf, err = f.Actions.AppendBinary(appendBodyHeader(buf, f.IdleTimeout, f.HardTimeout, f.Importance))
	if err != nil {
		return e, err
	}
	both := string(buf) // One allocation a flow.
	e.key, e.body = key(both[:keySize]), body(both[keySize:])
	*scratch = buf
	return e, nil
}

var scratches = sync.Pool{New: func() any { return new([]byte) }}

// checkCookie allows no cookie, or any of the owner's own, so that a dumped flow can be added again.
func checkCookie(named, own flow.Cookie) error {
	if named != 0 && named&cookie.OwnerMask != own&cookie.OwnerMask {
		return fmt.Errorf("%w: %#x; leave the cookie out, and the agent fills it in", ErrForeignCookie, uint64(named))
	}
	return nil
}

func isConjunctive(actions flow.Actions) bool {
	return len(actions) > 0 && !slices.ContainsFunc(actions, func(a flow.Action) bool {
		_, ok := a.(flow.Conjunction)
		return !ok
	})
}

// sortConjunctions orders conjunction actions and drops repeats, as the switch keeps the order it is given.
func sortConjunctions(actions flow.Actions) flow.Actions {
	compare := func(x, y flow.Action) int {
		a, _ := x.(flow.Conjunction)
		b, _ := y.(flow.Conjunction)
		return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Clause, b.Clause), cmp.Compare(a.Clauses, b.Clauses))
	}
	slices.SortFunc(actions, compare)
	return slices.CompactFunc(actions, func(x, y flow.Action) bool { return compare(x, y) == 0 })
}

// mergeConjunctions joins the actions of conjunctive bodies. It fails if they do not fit in one flow.
func mergeConjunctions(k key, bodies []body) (body, error) {
	f := decode(k, 0, bodies[0])
	for _, b := range bodies[1:] {
		var actions flow.Actions
		if actions.UnmarshalBinary([]byte(b[bodyHeader:])) == nil && isConjunctive(actions) {
			f.Actions = append(f.Actions, actions...)
		}
	}
	f.Actions = sortConjunctions(f.Actions)
	e, err := encode(f, 0)
	return e.body, err
}
