package flow

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
)

// SetField writes a constant to a field. It stands for set_field, load,
// set_tunnel and the mod_ actions.
type SetField struct {
	Field Field
	Value Value
	// Mask is the bits to write; zero means the whole field.
	Mask Value
}

// Load writes n to some bits of a field.
func Load(n uint64, dst Subfield) Action { return load(Uint(n), dst) }

func load(v Value, dst Subfield) SetField {
	if !dst.valid() || !v.within(ones(dst.width())) {
		// Keep the fault in sight of check, where a shift might lose it.
		return SetField{Field: dst.Field, Value: ones(128), Mask: Uint(1)}
	}
	a := SetField{dst.Field, v.shl(uint(dst.Offset)), ones(dst.width()).shl(uint(dst.Offset))}
	if a.Mask == a.whole() {
		a.Mask = Value{}
	}
	return a
}

// SetEthSrc sets the Ethernet source.
func SetEthSrc(mac [6]byte) Action { return SetField{Field: FieldEthSrc, Value: MACValue(mac)} }

// SetEthDst sets the Ethernet destination.
func SetEthDst(mac [6]byte) Action { return SetField{Field: FieldEthDst, Value: MACValue(mac)} }

// SetVLAN sets the ID in a VLAN tag that the match or a PushVLAN has provided.
func SetVLAN(v VLAN) Action { return Load(uint64(v), FieldVLANID.All()) }

// SetTunnelID sets the VNI or GRE key.
func SetTunnelID(id uint64) Action { return SetField{Field: FieldTunnelID, Value: Uint(id)} }

// SetReg sets register n, 0 to 15.
func SetReg(n int, v uint32) Action { return SetField{Field: Reg(n, v).field, Value: Uint(uint64(v))} }

// SetIPSrc sets the IPv4 or IPv6 source.
func SetIPSrc(addr netip.Addr) Action { return setAddress(FieldIPv4Src, FieldIPv6Src, addr) }

// SetIPDst sets the IPv4 or IPv6 destination.
func SetIPDst(addr netip.Addr) Action { return setAddress(FieldIPv4Dst, FieldIPv6Dst, addr) }

// SetTunnelDst sets the tunnel's outer destination.
func SetTunnelDst(addr netip.Addr) Action {
	return setAddress(FieldTunnelDst, FieldTunnelIPv6Dst, addr)
}

func setAddress(v4, v6 Field, addr netip.Addr) Action {
	return SetField{Field: addressField(v4, v6, addr), Value: AddrValue(addr)}
}

func (a SetField) whole() Value { return ones(uint(fields[a.Field].bits)) }

// check finds the faults that need no knowledge of the flow.
func (a SetField) check() error {
	if !a.Field.known() {
		return errors.New("set_field has no field; check the register number or address given to its constructor")
	}
	if fields[a.Field].flags&writable == 0 {
		return readOnly(a.Field)
	}
	n := a.unfolded()
	if a.Field.isTunnelMetadata() && !n.Value.within(a.whole()) {
		return errWideTunnelMetadata
	}
	if !n.Mask.within(a.whole()) || !n.Value.within(n.Mask) {
		return fmt.Errorf("the value for %s does not fit the bits that it is written to; the field has bits 0..%d", a.Field, fields[a.Field].bits-1)
	}
	if n.Mask != a.whole() {
		return nil
	}
	switch v := n.Value.Lo; {
	case a.Field == FieldTOS && v&3 != 0:
		return fmt.Errorf("nw_tos %d has ECN bits; use a multiple of 4, and set nw_ecn", v)
	case a.Field == FieldARPOp && v > 255:
		return errARPOp
	case a.Field == FieldNSHTTL && v > maxNSHTTL:
		return errNSHTTL
	case a.Field == FieldInPort && v > 0xffff && v < 0xffffff00:
		return badPort(OFPort(v))
	}
	return nil
}

func readOnly(f Field) error { return fmt.Errorf("%s is read-only; write to another field", f) }

// unfolded spells the mask out, and drops the tag-present bit of a VLAN ID.
func (a SetField) unfolded() SetField {
	if a.Mask.isZero() {
		a.Mask = a.whole()
	}
	if a.Field == FieldVLANID && a.Mask.Lo&0xfff == 0xfff {
		a.Value.Lo &^= tagPresent
		a.Mask.Lo &^= tagPresent
	}
	return a
}

// normal returns the one form that a valid write has.
func (a SetField) normal() SetField {
	a = a.unfolded()
	switch {
	case a.Field == FieldTOS && a.Mask == a.whole():
		return SetField{FieldDSCP, a.Value.shr(2), ones(6)}
	case a.Field == FieldInPort && a.Mask == a.whole():
		// The switch takes set_field only on the 16-bit view.
		return SetField{FieldInPort16, a.Value.and(ones(16)), ones(16)}
	}
	return a
}

// wireValue is the value as set_field has it.
func (a SetField) wireValue() Value {
	if a.Field == FieldVLANID {
		return a.Value.or(Uint(tagPresent))
	}
	return a.Value
}

// cutLoad splits off the lowest run of bits that one reg_load can write.
func (a SetField) cutLoad() (n uint64, dst Subfield, rest SetField) {
	offset, width := a.Mask.lowestRun()
	a.Mask = a.Mask.clear(ones(offset + width))
	return a.Value.shr(offset).and(ones(width)).Lo, newSubfield(a.Field, offset, width), a
}

func (a SetField) encode(b []byte, _ int) ([]byte, error) {
	if err := a.check(); err != nil {
		return b, err
	}
	return a.normal().encodeNormal(b), nil
}

// encodeNormal uses set_field for a whole field and reg_load for a part, as
// OpenFlow 1.4 has no masked set_field.
func (a SetField) encodeNormal(b []byte) []byte {
	info, start := &fields[a.Field], len(b)
	size := int(info.size)
	if a.Field.isTunnelMetadata() {
		return a.encodeTunnelMetadata(b)
	}
	if a.Mask == a.whole() {
		b = be.AppendUint32(b, uint32(codeSetField)<<16)
		b = a.Field.appendHeader(b, info.oxm|uint32(size))
		return seal(appendValue(b, a.wireValue(), size), start)
	}
	if hasVendor(info.nxm) { // reg_load has no room for it
		b = a.Field.appendHeader(begin(b, codeLoad2, 10), info.nxm|hasMask|uint32(2*size))
		return seal(appendValue(appendValue(b, a.Value, size), a.Mask, size), start)
	}
	for !a.Mask.isZero() {
		n, dst, rest := a.cutLoad()
		var raw []byte
		b, raw = open(b, codeLoad, 24)
		be.PutUint16(raw[10:], dst.span())
		be.PutUint32(raw[12:], dst.header())
		be.PutUint64(raw[16:], n)
		a = rest
	}
	return b
}

func (a SetField) format(b []byte, _ int) []byte {
	if a.check() != nil {
		return fmt.Appendf(b, "invalid(set_field:%s/%s->%s)", appendWideHex(nil, a.Value), appendWideHex(nil, a.Mask), a.Field)
	}
	a = a.normal()
	if a.Mask == a.whole() {
		b = appendField(append(b, "set_field:"...), a.Field, a.wireValue(), fields[a.Field].exact)
		return append(append(b, "->"...), a.Field.String()...)
	}
	for !a.Mask.isZero() {
		n, dst, rest := a.cutLoad()
		b = append(dst.format(append(appendHex(append(b, "load:"...), n), "->"...)), ',')
		a = rest
	}
	return trimComma(b)
}

func cutArrow(arg string) (src, dst string, err error) {
	src, dst, ok := strings.Cut(arg, "->")
	if !ok {
		err = errors.New(`"->" is missing; write source->destination`)
	}
	return src, dst, err
}

func parseSetField(arg string, _ scope) (Action, error) {
	value, name, err := cutArrow(arg)
	if err != nil {
		return nil, err
	}
	f, ok := lookupField(name)
	if !ok {
		return nil, unknownField(name)
	}
	return parseWrite(f, value)
}

func parseWrite(f Field, value string) (Action, error) {
	c, err := parseField(f, value)
	if err != nil || c.mask.isZero() {
		return nil, err
	}
	a := SetField{Field: f, Value: c.value}
	if c.mask != fields[f].exact {
		a.Mask = c.mask
	}
	return a, a.check()
}

func setter(f Field) parser {
	return func(arg string, _ scope) (Action, error) { return parseWrite(f, arg) }
}

func transportSetter(tcp Field) parser {
	return func(arg string, s scope) (Action, error) {
		if !s.hasMatch {
			return nil, errNeedsMatch
		}
		return parseWrite(transportField(tcp, uint64(s.proto)), arg)
	}
}

func parseLoad(arg string, _ scope) (Action, error) {
	value, name, err := cutArrow(arg)
	if err != nil {
		return nil, err
	}
	dst, err := parseSubfield(name)
	if err != nil {
		return nil, err
	}
	v, err := parseWide(value)
	if err != nil {
		return nil, err
	}
	a := load(v, dst)
	return a, a.check()
}

func validOrNil(a SetField) Action {
	if a.check() != nil {
		return nil
	}
	return a
}

func decodeSetField(raw []byte, _ int) Action {
	tlv := raw[4:]
	if codeOf(raw) == codeLoad2 {
		tlv = raw[10:]
	}
	if len(tlv) < 4+int(tlv[3]) {
		return nil
	}
	f, v, mask := readTLV(tlv[:4+int(tlv[3])])
	if f == 0 {
		return nil
	}
	a := SetField{Field: f, Value: v}
	if !a.whole().within(mask) {
		a.Mask = mask.and(a.whole())
		if a.Mask.isZero() {
			return nil
		}
	}
	if f == FieldVLANID {
		a.Value.Lo &^= tagPresent
	}
	return validOrNil(a)
}

func decodeLoad(raw []byte, _ int) Action {
	return validOrNil(load(Uint(be.Uint64(raw[16:])), subfieldOfSpan(be.Uint32(raw[12:]), be.Uint16(raw[10:]))))
}

func decodeSetTTL(f Field) func([]byte, int) Action {
	return func(raw []byte, _ int) Action { return SetField{Field: f, Value: Uint(uint64(raw[4]))} }
}

// Move copies bits from one field to another.
type Move struct{ Src, Dst Subfield }

func checkCopy(src, dst Subfield) error {
	if err := src.check(); err != nil {
		return err
	}
	if err := dst.check(); err != nil {
		return err
	}
	if src.width() != dst.width() {
		return fmt.Errorf("%s has %d bits and %s has %d; name as many on both sides", src, src.width(), dst, dst.width())
	}
	return nil
}

func (a Move) encode(b []byte, _ int) ([]byte, error) {
	if err := checkCopy(a.Src, a.Dst); err != nil {
		return b, err
	}
	start := len(b)
	b, raw := open(b, codeMove, 16)
	be.PutUint16(raw[10:], uint16(a.Src.width()))
	be.PutUint16(raw[12:], uint16(a.Src.Offset))
	be.PutUint16(raw[14:], uint16(a.Dst.Offset))
	return seal(a.Dst.appendHeader(a.Src.appendHeader(b)), start), nil
}

func (a Move) format(b []byte, _ int) []byte {
	return a.Dst.format(append(a.Src.format(append(b, "move:"...)), "->"...))
}

func parseMove(arg string, _ scope) (Action, error) {
	var a Move
	src, dst, err := cutArrow(arg)
	if err != nil {
		return a, err
	}
	a.Src, err = parseSubfield(src)
	if err != nil {
		return a, err
	}
	a.Dst, err = parseSubfield(dst)
	return a, err
}

func subfieldAt(f Field, offset []byte, width uint16) Subfield {
	return newSubfield(f, uint(be.Uint16(offset)), uint(width))
}

func decodeMove(raw []byte, _ int) Action {
	width := be.Uint16(raw[10:])
	src, rest := cutHeader(raw[16:])
	dst, _ := cutHeader(rest)
	if a := (Move{subfieldAt(src, raw[12:], width), subfieldAt(dst, raw[14:], width)}); a.Src.valid() && a.Dst.valid() {
		return a
	}
	return nil
}

// Push saves bits of a field on the packet's stack.
type Push struct{ Src Subfield }

// Pop restores bits of a field from the packet's stack.
type Pop struct{ Dst Subfield }

func (a Push) encode(b []byte, _ int) ([]byte, error) { return encodeStack(b, codePush, a.Src) }
func (a Pop) encode(b []byte, _ int) ([]byte, error)  { return encodeStack(b, codePop, a.Dst) }
func (a Push) format(b []byte, _ int) []byte          { return a.Src.format(append(b, "push:"...)) }
func (a Pop) format(b []byte, _ int) []byte           { return a.Dst.format(append(b, "pop:"...)) }

func encodeStack(b []byte, c code, s Subfield) ([]byte, error) {
	if err := s.check(); err != nil {
		return b, err
	}
	start := len(b)
	b = be.AppendUint16(begin(b, c, 10), uint16(s.Offset))
	b = be.AppendUint16(s.appendHeader(b), uint16(s.width()))
	return seal(b, start), nil
}

func parsePush(arg string, _ scope) (Action, error) {
	s, err := parseSubfield(arg)
	return Push{s}, err
}

func parsePop(arg string, _ scope) (Action, error) {
	s, err := parseSubfield(arg)
	return Pop{s}, err
}

func decodeStack(raw []byte, _ int) Action {
	f, rest := cutHeader(raw[12:])
	if f == 0 {
		return nil
	}
	switch s := subfieldAt(f, raw[10:], be.Uint16(rest)); {
	case !s.valid():
		return nil
	case codeOf(raw) == codePush:
		return Push{s}
	default:
		return Pop{s}
	}
}
