package flow

import (
	"fmt"
	"strings"
)

// Field names a part of a packet, or of the metadata that goes with it.
type Field uint8

type fieldInfo struct {
	name, alias      string
	oxmName, nxmName string
	// oxm and nxm are TLV headers with no length. Matches and set_field prefer
	// the first, all other actions the second. init fills in one that is missing.
	oxm, nxm uint32
	vendor   uint32 // follows a header of the experimenter class
	size     uint8  // bytes on the wire
	bits     uint8  // bits that an action can address
	syntax   syntax
	flags    fieldFlags
	needs    prerequisite
	exact    Value // the mask of an exact match
}

type fieldFlags uint8

const (
	maskable fieldFlags = 1 << iota
	writable
	alwaysMasked // the switch dumps a mask even for an exact match
)

const (
	hasMask    = 1 << 8
	vendorONF  = 0x4f4e4600
	vendorNSH  = 0x005ad650
	tagPresent = 0x1000
	// present keeps the header of NXM_OF_IN_PORT, which is 0, apart from "none".
	present = 1
)

func oxm(n uint32) uint32       { return 0x8000<<16 | n<<9 }
func packetReg(n uint32) uint32 { return 0x8001<<16 | n<<9 }
func nxm0(n uint32) uint32      { return n<<9 | present }
func nxm1(n uint32) uint32      { return 1<<16 | n<<9 }

// vendor is a header of the experimenter class. No two vendors' fields that we know share a number.
func vendor(n uint32) uint32 { return 0xffff<<16 | n<<9 }

func hasVendor(header uint32) bool { return header>>16 == 0xffff }

// appendHeader appends a TLV header of f, which has its length, and the vendor if its class has one.
func (f Field) appendHeader(b []byte, header uint32) []byte {
	if hasVendor(header) {
		return be.AppendUint32(be.AppendUint32(b, header+4), fields[f].vendor)
	}
	return be.AppendUint32(b, header)
}

var (
	fieldsByName   = map[string]Field{}
	fieldsByHeader = map[uint32]Field{}
)

func init() {
	orderFields()
	describeTunnelMetadata()
	for f := Field(1); f < numFields; f++ {
		info := &fields[f]
		if info.oxm == 0 {
			info.oxm = info.nxm
		}
		if info.nxm == 0 {
			info.nxm, info.nxmName = info.oxm, info.oxmName
		}
		info.oxm &^= present
		info.nxm &^= present
		info.exact = ones(uint(info.bits))
		fieldsByHeader[info.oxm], fieldsByHeader[info.nxm] = f, f
		for _, name := range []string{info.name, info.alias, info.oxmName, info.nxmName} {
			if name != "" {
				fieldsByName[name], fieldsByName[strings.ToLower(name)] = f, f
			}
		}
	}
	fields[FieldVLANID].exact = ones(13)   // with the tag-present bit
	fields[FieldTCPFlags].exact = ones(16) // to the switch, mask 0xfff is another key
	fields[FieldCTState].exact = ones(8)
}

// RegField returns the field of register n, 0 to 15. For any other n it
// returns one that Validate refuses.
func RegField(n int) Field { return Reg(n, 0).field }

func (f Field) known() bool { return f > 0 && f < numFields }

// String returns the field's name in ovs-fields(7).
func (f Field) String() string {
	if !f.known() {
		return fmt.Sprintf("field#%d", uint8(f))
	}
	return fields[f].name
}

// matchName is the name that a dump gives the field in a match.
func (f Field) matchName() string {
	switch f {
	case FieldInPort:
		return "in_port"
	case FieldUDPSrc, FieldSCTPSrc:
		return "tp_src"
	case FieldUDPDst, FieldSCTPDst:
		return "tp_dst"
	case FieldTunnelID:
		return "tun_id"
	}
	if f.known() && fields[f].alias != "" && fields[f].needs != needNSH {
		return fields[f].alias
	}
	return f.String()
}

func lookupField(name string) (Field, bool) {
	f, ok := fieldsByName[name]
	if !ok {
		f, ok = fieldsByName[strings.ToLower(name)]
	}
	return f, ok
}

// fieldOfHeader returns the field of a four-byte TLV header with no mask, or 0.
func fieldOfHeader(header uint32) Field {
	f := fieldsByHeader[header&^0xff]
	if f == 0 || hasVendor(header) || fields[f].size != uint8(header) {
		return 0
	}
	return f
}

// cutHeader splits off a TLV header of four or eight bytes with no mask. f is 0 if it names no known field.
func cutHeader(data []byte) (f Field, rest []byte) {
	if len(data) < 4 {
		return 0, nil
	}
	header := be.Uint32(data)
	if !hasVendor(header) {
		return fieldOfHeader(header), data[4:]
	}
	f = fieldsByHeader[header&^0xff]
	if f == 0 || len(data) < 8 || be.Uint32(data[4:]) != fields[f].vendor || fields[f].size+4 != uint8(header) {
		return 0, nil
	}
	return f, data[8:]
}

// Subfield is a run of bits in a field, counted from the least significant.
type Subfield struct {
	Field  Field
	Offset uint8
	// Width is the number of bits; 0 means all from Offset on.
	Width uint8
}

// All returns the whole of f, which ovs-ofctl writes as f[].
func (f Field) All() Subfield { return Subfield{Field: f} }

// Bits returns bits first to last of f, which ovs-ofctl writes as f[first..last].
func (f Field) Bits(first, last uint8) Subfield {
	if last < first || last > 127 {
		return Subfield{Field: f, Offset: first, Width: 255} // refused when used
	}
	return newSubfield(f, uint(first), uint(last-first)+1)
}

// newSubfield gives the whole of a field one form, so that values compare equal.
func newSubfield(f Field, offset, width uint) Subfield {
	switch {
	case offset > 127 || width == 0 || width > 128:
		return Subfield{Field: f, Width: 255}
	case f.known() && offset == 0 && width == uint(fields[f].bits):
		return f.All()
	}
	return Subfield{f, uint8(offset), uint8(width)}
}

func (s Subfield) width() uint {
	if s.Width == 0 && s.Field.known() && s.Offset < fields[s.Field].bits {
		return uint(fields[s.Field].bits - s.Offset)
	}
	return uint(s.Width)
}

func (s Subfield) valid() bool {
	return s.Field.known() && s.width() > 0 && uint(s.Offset)+s.width() <= uint(fields[s.Field].bits)
}

func (s Subfield) check() error {
	switch {
	case s.valid():
		return nil
	case !s.Field.known():
		return fmt.Errorf("%s is not a field; use one of the Field constants", s.Field)
	}
	return fmt.Errorf("%s is out of range; the field has bits 0..%d", s, fields[s.Field].bits-1)
}

// header is the field's TLV header as actions name it.
func (s Subfield) header() uint32 { return fields[s.Field].nxm | uint32(fields[s.Field].size) }

// appendHeader appends header, with its vendor if it has one.
func (s Subfield) appendHeader(b []byte) []byte { return s.Field.appendHeader(b, s.header()) }

// checkNoVendor is for the actions that have room only for a four-byte header.
func (s Subfield) checkNoVendor() error {
	if s.Field.known() && hasVendor(s.header()) {
		return fmt.Errorf("%s is not supported in this action; use a register, and move", s.Field)
	}
	return nil
}

// span is the offset and width, packed as most actions want them.
func (s Subfield) span() uint16 { return uint16(s.Offset)<<6 | uint16(s.width()-1) }

func subfieldOfSpan(header uint32, span uint16) Subfield {
	return fieldOfHeader(header).spanned(span)
}

func (f Field) spanned(span uint16) Subfield { return newSubfield(f, uint(span>>6), uint(span&63)+1) }

// String returns s as a dump shows it, such as NXM_NX_REG6[0..15].
func (s Subfield) String() string { return string(s.format(nil)) }

func (s Subfield) format(b []byte) []byte {
	if !s.Field.known() {
		return append(b, s.Field.String()...)
	}
	b = append(append(b, fields[s.Field].nxmName...), '[')
	if n := s.width(); n != uint(fields[s.Field].bits) || s.Offset != 0 {
		b = appendNumber(b, "", s.Offset)
		if n > 1 {
			b = appendNumber(b, "..", uint(s.Offset)+n-1)
		}
	}
	return append(b, ']')
}

func parseSubfield(s string) (Subfield, error) {
	name, span, bracket := strings.Cut(s, "[")
	f, ok := lookupField(name)
	if !ok {
		return Subfield{}, unknownField(name)
	}
	if !bracket || span == "]" {
		return f.All(), nil
	}
	span, closed := strings.CutSuffix(span, "]")
	from, to, isRange := strings.Cut(span, "..")
	if !isRange {
		to = from
	}
	first, err1 := parseNumber[uint8](from)
	last, err2 := parseNumber[uint8](to)
	if sub := f.Bits(first, last); closed && err1 == nil && err2 == nil && sub.valid() {
		return sub, nil
	}
	if f.isTunnelMetadata() && last >= fields[f].bits {
		return Subfield{}, errWideTunnelMetadata
	}
	return Subfield{}, fmt.Errorf("bad bit range in %q; write %s[first..last] within 0..%d", clip(s), name, fields[f].bits-1)
}
