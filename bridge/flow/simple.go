package flow

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

const (
	ether8021Q  = 0x8100
	ether8021AD = 0x88a8
)

// PushVLAN adds a VLAN tag, whose ID SetVLAN then sets.
type PushVLAN struct {
	// EtherType is 0x8100 or 0x88a8; 0 means the former.
	EtherType uint16
}

func (a PushVLAN) encode(b []byte, _ int) ([]byte, error) {
	ether := cmp.Or(a.EtherType, ether8021Q)
	if ether != ether8021Q && ether != ether8021AD {
		return b, errTagType
	}
	b, raw := open(b, codePushVLAN, 8)
	be.PutUint16(raw[4:], ether)
	return b, nil
}

var errTagType = errors.New("push_vlan takes the Ethernet type 0x8100 or 0x88a8; set the VLAN ID after it")

func (a PushVLAN) format(b []byte, _ int) []byte {
	return appendHex(append(b, "push_vlan:"...), uint64(cmp.Or(a.EtherType, ether8021Q)))
}

func newPushVLAN(ether uint16) Action {
	switch ether {
	case ether8021Q:
		return PushVLAN{}
	case ether8021AD:
		return PushVLAN{ether}
	}
	return nil
}

func parsePushVLAN(arg string, _ scope) (Action, error) {
	if ether, err := parseNumber[uint16](arg); err == nil && newPushVLAN(ether) != nil {
		return newPushVLAN(ether), nil
	}
	return nil, errTagType
}

func decodePushVLAN(raw []byte, _ int) Action { return newPushVLAN(be.Uint16(raw[4:])) }

// PopVLAN removes the outer VLAN tag.
type PopVLAN struct{}

func (PopVLAN) encode(b []byte, _ int) ([]byte, error) { return begin(b, codePopVLAN, 8), nil }
func (PopVLAN) format(b []byte, _ int) []byte          { return append(b, "pop_vlan"...) }

// DecTTL lowers the TTL or hop limit by one.
type DecTTL struct{}

func (DecTTL) encode(b []byte, _ int) ([]byte, error) { return begin(b, codeDecTTL, 8), nil }
func (DecTTL) format(b []byte, _ int) []byte          { return append(b, "dec_ttl"...) }

func parseDecTTL(arg string, _ scope) (Action, error) {
	if arg != "" {
		return nil, errors.New("dec_ttl with controller IDs is not supported; give it no argument")
	}
	return DecTTL{}, nil
}

// Exit skips all further actions, also those of the flows that resubmitted the
// packet. The action set still runs.
type Exit struct{}

func (Exit) encode(b []byte, _ int) ([]byte, error) { return begin(b, codeExit, 16), nil }
func (Exit) format(b []byte, _ int) []byte          { return append(b, "exit"...) }

func encodeNumbered(b []byte, c code, n uint32) ([]byte, error) {
	b, raw := open(b, c, 8)
	be.PutUint32(raw[4:], n)
	return b, nil
}

// Group hands the packet to a group, which must exist.
type Group struct{ ID uint32 }

func newGroup(id uint32) Action                        { return Group{id} }
func (a Group) encode(b []byte, _ int) ([]byte, error) { return encodeNumbered(b, codeGroup, a.ID) }
func (a Group) format(b []byte, _ int) []byte          { return appendNumber(b, "group:", a.ID) }

// Meter applies a meter, which must exist. It must be the first action.
type Meter struct{ ID uint32 }

func (a Meter) encode(b []byte, _ int) ([]byte, error) { return encodeNumbered(b, instMeter, a.ID) }
func (a Meter) format(b []byte, _ int) []byte          { return appendNumber(b, "meter:", a.ID) }

// SetQueue chooses the queue for later outputs.
type SetQueue struct{ ID uint32 }

func newSetQueue(id uint32) Action { return SetQueue{id} }
func (a SetQueue) encode(b []byte, _ int) ([]byte, error) {
	return encodeNumbered(b, codeSetQueue, a.ID)
}
func (a SetQueue) format(b []byte, _ int) []byte { return appendNumber(b, "set_queue:", a.ID) }

// PopQueue undoes SetQueue.
type PopQueue struct{}

func (PopQueue) encode(b []byte, _ int) ([]byte, error) { return begin(b, codePopQueue, 16), nil }
func (PopQueue) format(b []byte, _ int) []byte          { return append(b, "pop_queue"...) }

// WriteMetadata sets the metadata after the other actions. Only GotoTable may
// follow it.
type WriteMetadata struct {
	Value uint64
	// Mask is the bits to write; 0 means all.
	Mask uint64
}

func (a WriteMetadata) encode(b []byte, _ int) ([]byte, error) {
	b, raw := open(b, instWriteMetadata, 24)
	be.PutUint64(raw[8:], a.Value)
	be.PutUint64(raw[16:], cmp.Or(a.Mask, ^uint64(0)))
	return b, nil
}

func (a WriteMetadata) format(b []byte, _ int) []byte {
	b = appendHex(append(b, "write_metadata:"...), a.Value)
	if a.Mask == 0 || a.Mask == ^uint64(0) {
		return b
	}
	return appendHex(append(b, '/'), a.Mask)
}

func parseWriteMetadata(arg string, _ scope) (Action, error) {
	var a WriteMetadata
	value, mask, masked := strings.Cut(arg, "/")
	err := setNumber(&a.Value, value)
	if err == nil && masked {
		err = setNumber(&a.Mask, mask)
		if err == nil && a.Mask == 0 {
			err = errors.New("a mask of 0 writes nothing; remove the action")
		}
	}
	return a, err
}

// Conjunction makes its flow one way to meet a clause of a conjunctive match.
// Only other conjunctions and notes may stand beside it.
type Conjunction struct {
	ID uint32
	// Clause counts from 1 to Clauses, which is 2 to 64.
	Clause, Clauses uint8
}

func (a Conjunction) valid() bool {
	return a.Clauses >= 2 && a.Clauses <= 64 && a.Clause >= 1 && a.Clause <= a.Clauses
}

func (a Conjunction) encode(b []byte, _ int) ([]byte, error) {
	if !a.valid() {
		return b, fmt.Errorf("%s is out of range; use 2 to 64 clauses, counted from 1", a.format(nil, 0))
	}
	b, raw := open(b, codeConjunction, 16)
	raw[10], raw[11] = a.Clause-1, a.Clauses
	be.PutUint32(raw[12:], a.ID)
	return b, nil
}

func (a Conjunction) format(b []byte, _ int) []byte {
	return append(appendNumber(appendNumber(appendNumber(b, "conjunction(", a.ID), ",", a.Clause), "/", a.Clauses), ')')
}

func parseConjunction(arg string, _ scope) (Action, error) {
	var a Conjunction
	id, rest, _ := strings.Cut(arg, ",")
	clause, clauses, _ := strings.Cut(strings.TrimSpace(rest), "/")
	if setNumber(&a.ID, strings.TrimSpace(id)) != nil || setNumber(&a.Clause, clause) != nil || setNumber(&a.Clauses, clauses) != nil {
		return nil, errors.New("write conjunction(id,clause/clauses)")
	}
	return a, nil
}

func decodeConjunction(raw []byte, _ int) Action {
	if a := (Conjunction{be.Uint32(raw[12:]), raw[10] + 1, raw[11]}); a.valid() {
		return a
	}
	return nil
}

// Clone runs actions on a copy of the packet and its metadata.
type Clone struct{ Actions Actions }

func (a Clone) encode(b []byte, depth int) ([]byte, error) {
	start := len(b)
	b, err := a.Actions.encode(begin(b, codeClone, 16), depth+1)
	if err != nil {
		return b, err
	}
	return finish(b, start)
}

func (a Clone) format(b []byte, depth int) []byte {
	return append(a.Actions.format(append(b, "clone("...), depth+1), ')')
}

func parseClone(arg string, s scope) (Action, error) {
	s.depth++
	actions, err := parseActions(arg, s)
	return Clone{actions}, err
}

func decodeClone(raw []byte, depth int) Action {
	if actions, ok := decodeActions(nil, raw[16:], depth+1); ok && depth < maxDepth {
		return Clone{actions}
	}
	return nil
}

// Note does nothing but carry bytes. The switch pads them with zeros, to 6
// more than a multiple of 8.
type Note struct{ Data string }

func (a Note) encode(b []byte, _ int) ([]byte, error) {
	return finish(append(begin(b, codeNote, 10), a.Data...), len(b))
}

func (a Note) format(b []byte, _ int) []byte {
	return appendBytes(append(b, "note:"...), []byte(a.Data), '.')
}

func parseNote(arg string, _ scope) (Action, error) {
	data, err := parseBytes(arg)
	return Note{data}, err
}

func decodeNote(raw []byte, _ int) Action { return Note{string(raw[10:])} }

// Multipath hashes the packet to one of Links numbers, and writes that to Dst.
type Multipath struct {
	// Fields and Algorithm are names from ovs-actions(7), such as
	// "symmetric_l4" and "hrw".
	Fields, Algorithm string
	Basis             uint16
	// Links is 1 to 65536.
	Links uint32
	Arg   uint32
	Dst   Subfield
}

var (
	hashFields     = []string{"eth_src", "symmetric_l4", "symmetric_l3l4", "symmetric_l3l4+udp", "nw_src", "nw_dst", "symmetric_l3"}
	hashAlgorithms = []string{"modulo_n", "hash_threshold", "hrw", "iter_hash"}
)

func (a Multipath) encode(b []byte, _ int) ([]byte, error) {
	var hashed, algorithm uint16
	if err := cmp.Or(setName(&hashed, hashFields, a.Fields), setName(&algorithm, hashAlgorithms, a.Algorithm), a.Dst.checkNarrow(), a.Dst.checkNoVendor()); err != nil {
		return b, fmt.Errorf("multipath: %w", err)
	}
	if a.Links == 0 || a.Links > 1<<min(a.Dst.width(), 16) {
		return b, fmt.Errorf("multipath cannot number %d links in %s; use 1 to 65536 links, and enough bits", a.Links, a.Dst)
	}
	b, raw := open(b, codeMultipath, 32)
	be.PutUint16(raw[10:], hashed)
	be.PutUint16(raw[12:], a.Basis)
	be.PutUint16(raw[16:], algorithm)
	be.PutUint16(raw[18:], uint16(a.Links-1))
	be.PutUint32(raw[20:], a.Arg)
	be.PutUint16(raw[26:], a.Dst.span())
	be.PutUint32(raw[28:], a.Dst.header())
	return b, nil
}

func (a Multipath) format(b []byte, _ int) []byte {
	return fmt.Appendf(b, "multipath(%s,%d,%s,%d,%d,%s)", a.Fields, a.Basis, a.Algorithm, a.Links, a.Arg, a.Dst)
}

func parseMultipath(arg string, _ scope) (Action, error) {
	parts := strings.Fields(strings.ReplaceAll(strings.ToLower(arg), ",", " "))
	if len(parts) != 6 {
		return nil, errors.New("write multipath(fields,basis,algorithm,links,arg,destination)")
	}
	dst, err := parseSubfield(parts[5])
	a := Multipath{Fields: parts[0], Algorithm: parts[2], Dst: dst}
	err = cmp.Or(err, setNumber(&a.Basis, parts[1]), setNumber(&a.Links, parts[3]), setNumber(&a.Arg, parts[4]))
	return a, err
}

func decodeMultipath(raw []byte, _ int) Action {
	hashed, algorithm := int(be.Uint16(raw[10:])), int(be.Uint16(raw[16:]))
	if hashed >= len(hashFields) || algorithm >= len(hashAlgorithms) {
		return nil
	}
	return encodable(Multipath{
		Fields: hashFields[hashed], Algorithm: hashAlgorithms[algorithm], Basis: be.Uint16(raw[12:]),
		Links: uint32(be.Uint16(raw[18:])) + 1, Arg: be.Uint32(raw[20:]),
		Dst: subfieldOfSpan(be.Uint32(raw[28:]), be.Uint16(raw[26:])),
	})
}

// encodable returns a, or nil if it could not be encoded again.
func encodable(a Action) Action {
	if _, err := a.encode(make([]byte, 0, 128), 0); err != nil {
		return nil
	}
	return a
}
