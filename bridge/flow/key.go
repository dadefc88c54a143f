package flow

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
)

// key is a match as the switch holds it: a value and a mask for each field.
type key struct {
	used   [2]uint64 // a bit for each field, by rank
	slots  [numFields]struct{ value, mask Value }
	opaque bool
}

// impliesEthernet reports whether the switch adds eth to a match without a
// packet_type, as it does for every field that has a prerequisite.
func (k *key) impliesEthernet() bool {
	for f := k.next(0); f != 0; f = k.next(f) {
		if fields[f].needs != needNothing {
			return true
		}
	}
	return false
}

// isEthernet reports whether k takes only packets with an Ethernet header.
func (k *key) isEthernet() bool {
	if k.has(FieldPacketType) {
		return k.header() == HeaderEthernet
	}
	return k.impliesEthernet()
}

func (k *key) has(f Field) bool   { return k.used[rankOf[f]/64&1]>>(rankOf[f]%64)&1 != 0 }
func (k *key) low(f Field) uint64 { return k.slots[f].value.Lo }
func (k *key) header() Header     { return Header(k.low(FieldPacketType)) }

// next returns the first field in use after f, in the order of a dump, or 0.
func (k *key) next(f Field) Field {
	for rank := uint(rankOf[f]) + 1; rank < 128; rank = (rank/64 + 1) * 64 {
		if rest := k.used[rank/64] >> (rank % 64); rest != 0 {
			return fieldAt[rank+uint(bits.TrailingZeros64(rest))]
		}
	}
	return 0
}

func (k *key) fill(m Match) error {
	for i := range m {
		if err := k.add(&m[i]); err != nil {
			return err
		}
	}
	if k.has(FieldPacketType) && k.header() == HeaderEthernet && k.impliesEthernet() {
		k.used[0] &^= 1 << rankOf[FieldPacketType] // a dump leaves it out
	}
	return nil
}

// add folds c, which may be about a view, into the fields that hold its bits.
func (k *key) add(c *Condition) error {
	f, v, mask := c.field, c.value, c.mask
	switch {
	case f == fieldOpaque:
		k.opaque = true
		return nil
	case f == 0 && c.text == "":
		return errors.New("the match has an empty Condition; make each with a constructor")
	case f == 0:
		return errors.New(c.text)
	}
	info := &fields[f]
	switch {
	case !v.within(info.exact) && f.isTunnelMetadata():
		return errWideTunnelMetadata
	case !v.within(info.exact) && info.syntax == asDecimal && v.Hi == 0:
		return fmt.Errorf("%s=%d is out of range; the most is %d", f.matchName(), v.Lo, info.exact.Lo)
	case !v.within(info.exact):
		return fmt.Errorf("%s is out of range; the most is %#x", *c, info.exact.Lo)
	case mask.isZero():
		return nil
	case info.flags&maskable == 0 && mask != info.exact:
		return fmt.Errorf("%s takes no mask; match it exactly", f.matchName())
	}
	switch {
	case f == FieldInPort || f == FieldInPort16:
		return k.put(FieldInPort, Uint(uint64(OFPort(v.Lo).wide())), ones(32))
	case f == FieldActionSetOutput:
		return k.put(f, Uint(uint64(OFPort(v.Lo).wide())), mask)
	case f == FieldVLANPCP:
		return k.putPriority(v.Lo)
	case !f.isView():
		return k.put(f, v, mask)
	case f == FieldVLANTCI:
		return k.putTag(v.Lo, mask.Lo)
	case f == FieldTOS:
		if v.Lo&3 != 0 {
			return fmt.Errorf("%s has ECN bits; use a multiple of 4, and nw_ecn", *c)
		}
		return k.put(FieldDSCP, v.shr(2), ones(6))
	}
	count, first := Field(2), FieldReg0+2*(f-FieldXReg0)
	if f >= FieldXXReg0 {
		count, first = 4, FieldReg0+4*(f-FieldXXReg0)
	}
	for i := range count {
		shift := 32 * uint(count-1-i)
		if err := k.put(first+i, v.shr(shift).and(ones(32)), mask.shr(shift).and(ones(32))); err != nil {
			return err
		}
	}
	return nil
}

func (k *key) putTag(tci, mask uint64) error {
	if err := k.put(FieldVLANID, Uint(tci&0x1fff), Uint(mask&0x1fff)); err != nil {
		return err
	}
	switch {
	case mask>>13 == 0, tci == 0 && mask&tagPresent != 0: // an untagged frame has no priority
		return nil
	case mask>>13 == 7 && tci&tagPresent != 0:
		return k.putPriority(tci >> 13)
	}
	return fmt.Errorf("OpenFlow 1.4 cannot express vlan_tci=%#x/%#x; match all three priority bits with bit 0x1000 set, or none", tci, mask)
}

func (k *key) putPriority(pcp uint64) error {
	if err := k.put(FieldVLANID, Uint(tagPresent), Uint(tagPresent)); err != nil {
		return err
	}
	return k.put(FieldVLANPCP, Uint(pcp), ones(3))
}

func (k *key) put(f Field, v, mask Value) error {
	if mask.isZero() {
		return nil
	}
	s := &k.slots[f]
	if s.value.and(mask) != v.and(s.mask) {
		if f == FieldVLANID && (s.value.Lo^v.Lo)&s.mask.Lo&mask.Lo&tagPresent != 0 {
			return errors.New("dl_vlan=0xffff, for no tag, contradicts a VLAN ID, dl_vlan_pcp or other match on a tag; remove one")
		}
		return fmt.Errorf("%s contradicts %s; remove one",
			Condition{field: f, value: v, mask: mask}, Condition{field: f, value: s.value, mask: s.mask})
	}
	s.value, s.mask = s.value.or(v), s.mask.or(mask)
	k.used[rankOf[f]/64&1] |= 1 << (rankOf[f] % 64)
	return nil
}

// AppendBinary appends m as OXM TLVs, with no ofp_match header or padding.
// Matches that are one key to the switch give the same bytes, which are those
// of its dump unless m has opaque fields. Prerequisites are left to Validate.
func (m Match) AppendBinary(b []byte) ([]byte, error) {
	var k key
	if err := k.fill(m); err != nil {
		return b, err
	}
	b = k.encode(b)
	if !k.opaque {
		return b, nil
	}
	for _, c := range m {
		if c.field == fieldOpaque {
			b = append(b, c.text...)
		}
	}
	return b, nil
}

func (k *key) encode(b []byte) []byte {
	for f := k.next(0); f != 0; f = k.next(f) {
		info, s := &fields[f], &k.slots[f]
		header := info.oxm + uint32(info.size)
		masked := s.mask != info.exact || info.flags&alwaysMasked != 0
		if masked {
			header += hasMask + uint32(info.size)
		}
		b = appendValue(f.appendHeader(b, header), s.value, int(info.size))
		if masked {
			b = appendValue(b, s.mask, int(info.size))
		}
	}
	return b
}

// UnmarshalBinary replaces m with the OXM or NXM TLVs in data, which it does not
// keep. An unknown field becomes an opaque Condition that encodes as it came.
func (m *Match) UnmarshalBinary(data []byte) error {
	out := make(Match, 0, min(len(data)/6, 16))
	for len(data) > 0 {
		if len(data) < 4 || len(data) < 4+int(data[3]) {
			return errors.New("match ends in the middle of a field")
		}
		tlv := data[:4+int(data[3])]
		data = data[len(tlv):]
		if f, v, mask := readTLV(tlv); f != 0 {
			out = append(out, Is(f, v).MaskedBy(mask))
		} else {
			out = append(out, Condition{field: fieldOpaque, text: string(tlv)})
		}
	}
	*m = out
	return nil
}

// readTLV decodes one whole TLV. f is 0 if the field is unknown.
func readTLV(tlv []byte) (f Field, value, mask Value) {
	header, body := be.Uint32(tlv), tlv[4:]
	f = fieldsByHeader[header&^0x1ff]
	if hasVendor(header) {
		if len(body) < 4 || be.Uint32(body) != fields[f].vendor {
			return 0, value, mask
		}
		body = body[4:]
	}
	if f.isTunnelMetadata() {
		body = padTunnelMetadata(body, header&hasMask != 0)
	}
	if f != 0 {
		switch size := int(fields[f].size); {
		case header&hasMask == 0 && len(body) == size:
			return f, readValue(body), ones(128)
		case header&hasMask != 0 && len(body) == 2*size:
			return f, readValue(body[:size]), readValue(body[size:])
		}
	}
	return 0, value, mask
}

// covers reports whether narrow asks for all that m asks for, bit by bit; with
// equal, whether it also asks for no more.
func (m Match) covers(narrow Match, equal bool) bool {
	var a, b key
	if a.fill(m) != nil || b.fill(narrow) != nil || equal && a.used != b.used {
		return false
	}
	if a.isEthernet() && !b.isEthernet() {
		return false
	}
	for f := a.next(0); f != 0; f = a.next(f) {
		if f == FieldPacketType && a.header() == HeaderEthernet {
			continue // b may imply it
		}
		x, y := &a.slots[f], &b.slots[f]
		if !x.mask.within(y.mask) || y.value.and(x.mask) != x.value || equal && x.mask != y.mask {
			return false
		}
	}
	return m.opaqueWithin(narrow) && (!equal || narrow.opaqueWithin(m))
}

func (m Match) opaqueWithin(other Match) bool {
	for _, c := range m {
		if c.field == fieldOpaque && !slices.Contains(other, c) {
			return false
		}
	}
	return true
}
