package flow

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
)

// TunnelMetadataFields is how many of tun_metadata0, tun_metadata1 and so on there are. Each has four bytes.
const TunnelMetadataFields = 16

var (
	errWideTunnelMetadata = errors.New("tun_metadata of over four bytes is not supported; use an option of four")
	errBareTunnelMetadata = errors.New("a match on tun_metadata without a value is not supported; give one")
)

// TunnelMetadataField returns tun_metadataN, which is the Geneve option that a bridge's TLV map gives that number.
// For an n that is out of range, it returns a field that Validate refuses.
func TunnelMetadataField(n int) Field {
	if n < 0 || n >= TunnelMetadataFields {
		return 0
	}
	return fieldTunnelMetadata0 + Field(n)
}

func (f Field) isTunnelMetadata() bool { return f >= fieldTunnelMetadata0 && f < numFields }

func describeTunnelMetadata() {
	const firstHeader = 40
	for n := range TunnelMetadataFields {
		fields[TunnelMetadataField(n)] = fieldInfo{
			name: fmt.Sprint("tun_metadata", n), size: 4, bits: 32, syntax: asHex, flags: maskable | writable,
			nxm: nxm1(firstHeader + uint32(n)), nxmName: fmt.Sprint("NXM_NX_TUN_METADATA", n),
		}
	}
}

// encodeTunnelMetadata leaves out leading zeros, as the switch does in its dumps. It never uses reg_load for these fields.
func (a SetField) encodeTunnelMetadata(b []byte) []byte {
	start, header := len(b), fields[a.Field].nxm
	if a.Mask == a.whole() {
		size := (bits.Len64(a.Value.Lo) + 7) / 8
		b = be.AppendUint32(be.AppendUint32(b, uint32(codeSetField)<<16), header|uint32(size))
		return seal(appendValue(b, a.Value, size), start)
	}
	size := (bits.Len64(a.Mask.Lo) + 7) / 8
	b = be.AppendUint32(begin(b, codeLoad2, 10), header|hasMask|uint32(2*size))
	return seal(appendValue(appendValue(b, a.Value, size), a.Mask, size), start)
}

// padTunnelMetadata gives the body of a TLV its leading zeros back.
func padTunnelMetadata(body []byte, masked bool) []byte {
	pad := func(part []byte) []byte { return append(make([]byte, max(4-len(part), 0)), part...) }
	if masked {
		return slices.Concat(pad(body[:len(body)/2]), pad(body[len(body)/2:]))
	}
	return pad(body)
}

// DeleteField takes a Geneve option, which is one of the tun_metadata fields, off the packet. It needs Open vSwitch 2.14.
type DeleteField struct{ Field Field }

func (a DeleteField) check() error {
	if !a.Field.isTunnelMetadata() {
		return errors.New("delete_field works on Geneve options alone; name a tun_metadata field")
	}
	return nil
}

func (a DeleteField) encode(b []byte, _ int) ([]byte, error) {
	if err := a.check(); err != nil {
		return b, err
	}
	start, info := len(b), &fields[a.Field]
	b = begin(b, codeDeleteField, 24)
	be.PutUint32(b[start+10:], info.nxm|uint32(info.size))
	return b, nil
}

func (a DeleteField) format(b []byte, _ int) []byte {
	return append(append(b, "delete_field:"...), a.Field.String()...)
}

func parseDeleteField(arg string, _ scope) (Action, error) {
	field, known := lookupField(arg)
	if !known {
		return nil, unknownField(arg)
	}
	return DeleteField{field}, nil
}

func decodeDeleteField(raw []byte, _ int) Action {
	const lengthBits = 0xff
	for n := range TunnelMetadataFields {
		if field := TunnelMetadataField(n); fields[field].nxm == be.Uint32(raw[10:])&^lengthBits {
			return DeleteField{field}
		}
	}
	return nil
}
