package flow

import (
	"errors"
	"fmt"
	"strings"
)

// Encap puts a header before the whole packet. An ordinary port takes only
// packets that start with HeaderEthernet, so most other headers need a second
// Encap, whose addresses SetEthSrc and SetEthDst then set.
type Encap struct {
	// Header is HeaderEthernet, HeaderNSH, HeaderMPLS or HeaderMPLSMulticast.
	Header Header
	// MDType is NSH's type of metadata, 1 or 2; 0 leaves it to the switch, which takes 1.
	MDType uint8
	// TLVs are the metadata of type 2.
	TLVs []NSHTLV
}

var encapNames = map[Header]string{HeaderEthernet: "ethernet", HeaderNSH: "nsh", HeaderMPLS: "mpls", HeaderMPLSMulticast: "mpls_mc"}

// The class and type of the properties of NXAST_ENCAP. A byte with the length follows.
const (
	propMDType = "\x00\x04\x01"
	propTLV    = "\x00\x04\x02"
)

var (
	errEncapHeader = errors.New("encap cannot add that header; use ethernet, nsh, mpls or mpls_mc")
	errMDType      = errors.New("encap's md_type is out of range; use 1 or 2")
)

func (a Encap) hasOptions() bool { return a.MDType != 0 || len(a.TLVs) > 0 }

func (a Encap) check() error {
	switch {
	case encapNames[a.Header] == "":
		return errEncapHeader
	case a.hasOptions() && a.Header != HeaderNSH:
		return errors.New("md_type and tlv are for encap(nsh) alone; remove them")
	case a.MDType > 2:
		return errMDType
	case len(a.TLVs) > 0 && a.MDType != 2:
		return errors.New("encap's tlv needs md_type=2; add it")
	}
	var size int
	for _, t := range a.TLVs {
		if t.Data == "" || len(t.Data) > maxTLVData {
			return fmt.Errorf("encap has a tlv of %d bytes; give 1 to %d", len(t.Data), maxTLVData)
		}
		size += t.size()
	}
	if size > maxNSHContext {
		return fmt.Errorf("encap's tlvs take %d bytes; NSH has room for %d", size, maxNSHContext)
	}
	return nil
}

func (a Encap) encode(b []byte, _ int) ([]byte, error) {
	if err := a.check(); err != nil {
		return b, err
	}
	start := len(b)
	b, raw := open(b, codeEncap, 16)
	be.PutUint32(raw[12:], uint32(a.Header))
	if a.MDType != 0 {
		b = pad(append(append(b, propMDType...), 5, a.MDType), start)
	}
	for _, t := range a.TLVs {
		padded := 8 + (len(t.Data)+7)&^7 // unlike the other's, this length counts the padding
		b = append(append(b, propTLV...), byte(padded))
		b = append(be.AppendUint16(b, t.Class), t.Type, byte(len(t.Data)))
		b = pad(append(b, t.Data...), start)
	}
	return seal(b, start), nil
}

func (a Encap) format(b []byte, _ int) []byte {
	b = append(b, "encap("...)
	if name := encapNames[a.Header]; name != "" {
		b = append(b, name...)
	} else {
		b = a.Header.format(b)
	}
	if a.hasOptions() {
		b = appendOption(append(b, '('), "md_type=", a.MDType)
		for _, t := range a.TLVs {
			b = append(t.format(b), ',')
		}
		b = append(trimComma(b), ')')
	}
	return append(b, ')')
}

func parseEncap(arg string, _ scope) (Action, error) {
	t, rest, err := nextTerm(arg)
	if err != nil {
		return nil, err
	}
	if rest != "" {
		return nil, errors.New("encap adds one header; write its options as encap(nsh(md_type=1))")
	}
	for header, name := range encapNames {
		if strings.EqualFold(t.name, name) {
			a := Encap{Header: header}
			err = eachTerm(t.value, a.parseOption)
			return a, err
		}
	}
	return nil, errEncapHeader
}

func (a *Encap) parseOption(name, value string) error {
	switch name {
	case "md_type":
		err := setNumber(&a.MDType, value)
		if err == nil && a.MDType == 0 {
			return errMDType
		}
		return err
	case "tlv":
		t, err := parseNSHTLV(value)
		a.TLVs = append(a.TLVs, t)
		return err
	}
	return errUnknownOption
}

func decodeEncap(raw []byte, _ int) Action {
	if be.Uint16(raw[10:]) != 0 { // a header size, which ovs-ofctl cannot give
		return nil
	}
	a := Encap{Header: Header(be.Uint32(raw[12:]))}
	for rest := raw[16:]; len(rest) > 0; {
		size := (int(rest[3]) + 7) &^ 7
		if size == 0 || size > len(rest) {
			return nil
		}
		switch kind, dataSize := string(rest[:3]), int(rest[7]); {
		case kind == propMDType && rest[4] != 0:
			a.MDType = rest[4]
		case kind == propTLV && 8+dataSize <= size:
			a.TLVs = append(a.TLVs, NSHTLV{Class: be.Uint16(rest[4:]), Type: rest[6], Data: string(rest[8 : 8+dataSize])})
		default:
			return nil
		}
		rest = rest[size:]
	}
	return encodable(a)
}

// Decap removes the outermost header: Ethernet, NSH or MPLS. After any but
// Ethernet, the switch knows the packet's fields only in a further table.
type Decap struct {
	// Inner, unless 0, is the header that follows, which MPLS does not tell.
	// To say that Ethernet follows, set InnerEthernet.
	Inner         Header
	InnerEthernet bool
}

func newDecap(inner Header) Decap {
	if inner == headerNext {
		return Decap{}
	}
	return Decap{Inner: inner, InnerEthernet: inner == HeaderEthernet}
}

func (a Decap) inner() Header {
	if a == (Decap{}) {
		return headerNext
	}
	return a.Inner
}

func (a Decap) encode(b []byte, _ int) ([]byte, error) {
	switch {
	case a.InnerEthernet && a.Inner != HeaderEthernet:
		return b, errors.New("decap has two inner headers; set either Inner or InnerEthernet")
	case a.Inner.namespace() >= namespaces:
		return b, checkID("decap's ns", uint32(a.Inner.namespace()), 0, namespaces-1)
	}
	b, raw := open(b, codeDecap, 16)
	be.PutUint32(raw[12:], uint32(a.inner()))
	return b, nil
}

func (a Decap) format(b []byte, _ int) []byte {
	if a.inner() == headerNext {
		return append(b, "decap()"...)
	}
	b = appendNumber(b, "decap(packet_type(ns=", a.Inner.namespace())
	return append(appendHex(append(b, ",type="...), uint64(uint16(a.Inner))), "))"...)
}

func parseDecap(arg string, _ scope) (Action, error) {
	if arg == "" {
		return Decap{}, nil
	}
	usage := errors.New("write decap(), or decap(packet_type(ns=1,type=0x800))")
	t, rest, err := nextTerm(arg)
	if err != nil || rest != "" || !strings.EqualFold(t.name, "packet_type") {
		return nil, usage
	}
	var namespace, kind uint16
	var hasNamespace, hasKind bool
	err = eachTerm(t.value, func(name, value string) error {
		switch name {
		case "ns":
			return setOnce(&namespace, &hasNamespace, value)
		case "type":
			return setOnce(&kind, &hasKind, value)
		}
		return usage
	})
	if err == nil && (!hasNamespace || !hasKind) {
		err = usage
	}
	return newDecap(Header(namespace)<<16 | Header(kind)), err
}

func decodeDecap(raw []byte, _ int) Action { return encodable(newDecap(Header(be.Uint32(raw[12:])))) }
