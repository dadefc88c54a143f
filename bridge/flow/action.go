package flow

import (
	"errors"
	"fmt"
)

// Actions is what a flow does, in order. OpenFlow's instructions are actions
// here: a Meter comes first, and ClearActions, WriteActions, WriteMetadata and
// GotoTable come last, in that order.
type Actions []Action

// Action is one of this package's action structs, as a value. Pointers to them,
// and types that embed them, are refused.
type Action interface {
	// encode appends the wire form. format appends the text, even if invalid.
	encode(b []byte, depth int) ([]byte, error)
	format(b []byte, depth int) []byte
}

const (
	maxDepth   = 32 // of clone and ct within each other
	maxMessage = 65535
	nicira     = 0x00002320
)

// Instruction types.
const (
	instGoto          = 1
	instWriteMetadata = 2
	instWriteActions  = 3
	instApply         = 4
	instClearActions  = 5
	instMeter         = 6
)

// stage is an action's place in the fixed order of instructions.
type stage uint8

const (
	stageNone stage = iota // not one of our values
	stageMeter
	stageApply
	stageOpaque
	stageClear
	stageWrite
	stageMetadata
	stageGoto
)

func stageOf(a Action) stage {
	switch a := a.(type) {
	case Output, OutputField, Resubmit, SetField, Move, Push, Pop, PushVLAN, PopVLAN, CT, NAT, CTClear, DeleteField, Learn,
		Conjunction, Group, SetQueue, PopQueue, Controller, Clone, DecTTL, Note, Multipath,
		PushMPLS, PopMPLS, DecMPLSTTL, Encap, Decap, DecNSHTTL, Sample, CheckPacketLarger, Bundle, Exit:
		return stageApply
	case Meter:
		return stageMeter
	case ClearActions:
		return stageClear
	case WriteActions:
		return stageWrite
	case WriteMetadata:
		return stageMetadata
	case GotoTable:
		return stageGoto
	case Opaque:
		if a.instruction {
			return stageOpaque
		}
		if a.data != "" {
			return stageApply
		}
	}
	return stageNone
}

func notAnAction(a Action) error {
	return fmt.Errorf("%T is not an action; use one of the flow package's action structs, by value", a)
}

var (
	errTooDeep  = fmt.Errorf("actions are nested more than %d deep; flatten them or resubmit", maxDepth)
	errTooLarge = errors.New("the flow does not fit an OpenFlow message of 65,535 bytes; split its actions over several flows")
)

// next returns the action at i and the index after it. Neighbouring writes to
// one field count as one, because the switch splits a masked or wide write up.
func (a Actions) next(i int) (act Action, set SetField, isSet bool, after int) {
	set, isSet = a[i].(SetField)
	if !isSet || set.check() != nil {
		return a[i], set, false, i + 1
	}
	set = set.normal()
	for i++; i < len(a); i++ {
		more, ok := a[i].(SetField)
		if !ok || more.check() != nil {
			break
		}
		more = more.normal()
		if more.Field != set.Field {
			break
		}
		both := SetField{set.Field, set.Value.clear(more.Mask).or(more.Value), set.Mask.or(more.Mask)}
		if both.check() != nil { // the parts add up to a value that set_field refuses
			break
		}
		set = both.normal()
	}
	return nil, set, true, i
}

// AppendBinary appends a as OpenFlow 1.4 instructions. The spellings of one
// action give the same bytes, and the switch dumps those bytes unchanged.
func (a Actions) AppendBinary(b []byte) ([]byte, error) {
	out := b
	for last := stageNone; len(a) > 0; {
		current, n := stageOf(a[0]), 1
		var err error
		switch {
		case current == stageNone:
			err = notAnAction(a[0])
		case current != stageOpaque && current <= last:
			err = errors.New("actions are out of order; meter comes first, and clear_actions, write_actions, write_metadata and goto_table come last, in that order and each only once")
		case current == stageApply:
			for n < len(a) && stageOf(a[n]) == stageApply {
				n++
			}
			start := len(out)
			out, err = a[:n].encode(begin(out, instApply, 8), 0)
			if err == nil {
				out, err = finish(out, start)
			}
		default:
			out, err = a[0].encode(out, 0)
		}
		if err != nil {
			return b, err
		}
		last, a = max(last, current), a[n:]
	}
	return out, nil
}

// encode appends a plain list of actions.
func (a Actions) encode(b []byte, depth int) (_ []byte, err error) {
	if depth > maxDepth {
		return b, errTooDeep
	}
	for i, start := 0, len(b); i < len(a); {
		act, set, isSet, after := a.next(i)
		i = after
		switch {
		case isSet:
			b = set.encodeNormal(b)
		case stageOf(act) == stageNone:
			err = notAnAction(act)
		case stageOf(act) != stageApply:
			err = fmt.Errorf("%s cannot be nested in another action; move it out, or use resubmit for goto_table", act.format(nil, depth))
		default:
			b, err = act.encode(b, depth)
		}
		if err != nil {
			return b, err
		}
		if len(b)-start > maxMessage {
			return b, errTooLarge
		}
	}
	return b, nil
}

// String returns a as a dump shows it after "actions=".
func (a Actions) String() string { return string(a.format(nil, 0)) }

func (a Actions) format(b []byte, depth int) []byte {
	switch {
	case len(a) == 0:
		return append(b, "drop"...)
	case depth > maxDepth || len(b) > maxText*16:
		return append(b, "..."...)
	}
	for i := 0; i < len(a); {
		if i > 0 {
			b = append(b, ',')
		}
		act, set, isSet, after := a.next(i)
		i = after
		switch {
		case isSet:
			b = set.format(b, depth)
		case stageOf(act) == stageNone:
			b = fmt.Appendf(b, "invalid(%T)", act)
		default:
			b = act.format(b, depth)
		}
	}
	return b
}

// UnmarshalBinary replaces a with the instructions in data, which it does not
// keep. What it does not understand becomes an Opaque.
func (a *Actions) UnmarshalBinary(data []byte) error {
	var out Actions
	for len(data) > 0 {
		inst, rest, ok := cutTLV(data)
		if !ok {
			return errors.New("instructions end in the middle of one")
		}
		switch kind := be.Uint16(inst); {
		case kind == instApply:
			out, ok = decodeActions(out, inst[8:], 0)
			if !ok {
				return errors.New("actions end in the middle of one")
			}
		case kind == instWriteActions && len(inst) > 8:
			written, whole := decodeActions(nil, inst[8:], 1)
			if !whole {
				return errors.New("actions end in the middle of one")
			}
			out = append(out, WriteActions{written})
		case kind == instClearActions && len(inst) == 8:
			out = append(out, ClearActions{})
		case kind == instGoto && len(inst) == 8:
			out = append(out, GotoTable{Table(inst[4])})
		case kind == instMeter && len(inst) == 8:
			out = append(out, Meter{be.Uint32(inst[4:])})
		case kind == instWriteMetadata && len(inst) == 24 && be.Uint64(inst[16:]) != 0:
			out = append(out, WriteMetadata{be.Uint64(inst[8:]), be.Uint64(inst[16:])})
		default:
			out = append(out, Opaque{data: string(inst), instruction: true})
		}
		data = rest
	}
	*a = out
	return nil
}

func decodeActions(out Actions, data []byte, depth int) (Actions, bool) {
	for len(data) > 0 {
		raw, rest, ok := cutTLV(data)
		if !ok || depth > maxDepth {
			return nil, false
		}
		var act Action
		if k := kindsByCode[codeOf(raw)]; k != nil && (len(raw) == k.size || k.size < 0 && len(raw) >= -k.size) {
			act = k.decode(raw, depth)
		}
		if act == nil {
			act = Opaque{data: string(raw)}
		}
		out, data = append(out, act), rest
	}
	return out, true
}

// cutTLV splits off the first action or instruction.
func cutTLV(data []byte) (first, rest []byte, ok bool) {
	if len(data) < 8 {
		return nil, nil, false
	}
	n := int(be.Uint16(data[2:]))
	if n < 8 || n%8 != 0 || n > len(data) {
		return nil, nil, false
	}
	return data[:n], data[n:], true
}

// code is an OpenFlow action type, or nx plus a Nicira subtype.
type code uint32

const nx code = 1 << 16

func codeOf(raw []byte) code {
	if be.Uint16(raw) == 0xffff && len(raw) >= 16 && be.Uint32(raw[4:]) == nicira {
		return nx | code(be.Uint16(raw[8:]))
	}
	return code(be.Uint16(raw))
}

// begin appends an action or instruction of size bytes, zero after its header.
func begin(b []byte, c code, size int) []byte {
	start := len(b)
	b = append(b, zeros[:size]...)
	raw := b[start:]
	be.PutUint16(raw, uint16(c))
	be.PutUint16(raw[2:], uint16(size))
	if c&nx != 0 {
		be.PutUint16(raw, 0xffff)
		be.PutUint32(raw[4:], nicira)
		be.PutUint16(raw[8:], uint16(c))
	}
	return b
}

var zeros [40]byte

// open is begin that also returns the new action, to be filled in.
func open(b []byte, c code, size int) (all, raw []byte) {
	all = begin(b, c, size)
	return all, all[len(b):]
}

func pad(b []byte, start int) []byte { return append(b, zeros[:-(len(b)-start)&7]...) }

// seal pads the action that begins at start, and sets its length.
func seal(b []byte, start int) []byte {
	b = pad(b, start)
	be.PutUint16(b[start+2:], uint16(len(b)-start))
	return b
}

// finish is seal for an action that may have grown too long.
func finish(b []byte, start int) ([]byte, error) {
	b = seal(b, start)
	if len(b)-start > maxMessage {
		return b, errTooLarge
	}
	return b, nil
}

// Opaque is an action or instruction from a dump that this package does not
// understand. It encodes as it came, but Validate refuses it.
type Opaque struct {
	data        string
	instruction bool
}

func (a Opaque) encode(b []byte, _ int) ([]byte, error) { return append(b, a.data...), nil }

func (a Opaque) format(b []byte, _ int) []byte {
	switch c := codeOf([]byte(a.data)); {
	case a.instruction:
		return fmt.Appendf(b, "unknown_instruction(type=%d,0x%x)", be.Uint16([]byte(a.data)), a.data[4:])
	case c&nx != 0:
		return fmt.Appendf(b, "unknown_action(nicira=%d,0x%x)", c&^nx, a.data[10:])
	default:
		return fmt.Appendf(b, "unknown_action(type=%d,0x%x)", c, a.data[4:])
	}
}
