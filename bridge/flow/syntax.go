package flow

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"math/bits"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// syntax is the way in which a field's values are written.
type syntax uint8

const (
	asDecimal syntax = iota
	asHex
	asPort
	asMAC
	asIPv4
	asIPv6
	asFrag
	asHeader
	asTCPFlags
	asCTState
	asTunnelFlags
)

var flagNames = [...][]string{
	asTCPFlags:    {"fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr", "ns", "[200]", "[400]", "[800]"},
	asCTState:     {"new", "est", "rel", "rpl", "inv", "trk", "snat", "dnat"},
	asTunnelFlags: {"oam"},
}

type unsigned interface {
	~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uint
}

func appendNumber[T unsigned](b []byte, label string, n T) []byte {
	return strconv.AppendUint(append(b, label...), uint64(n), 10)
}

func appendHex(b []byte, n uint64) []byte {
	if n == 0 {
		return append(b, '0')
	}
	return strconv.AppendUint(append(b, "0x"...), n, 16)
}

func appendWideHex(b []byte, v Value) []byte {
	if v.Hi == 0 {
		return appendHex(b, v.Lo)
	}
	return fmt.Appendf(b, "%#x%016x", v.Hi, v.Lo)
}

// appendBytes appends data as hexadecimal pairs with sep between them.
func appendBytes(b, data []byte, sep byte) []byte {
	for i := range data {
		if i > 0 {
			b = append(b, sep)
		}
		b = hex.AppendEncode(b, data[i:i+1])
	}
	return b
}

func trimComma(b []byte) []byte {
	if n := len(b); n > 0 && b[n-1] == ',' {
		return b[:n-1]
	}
	return b
}

// clip keeps a user's text short enough for an error message.
func clip(s string) string {
	if len(s) > 80 {
		return strings.ToValidUTF8(s[:80], "") + "..."
	}
	return s
}

// appendField appends the value of f, and its mask unless that is exact.
func appendField(b []byte, f Field, v, mask Value) []byte {
	info := &fields[f]
	exact := mask == info.exact
	if !v.within(info.exact) {
		return appendWideHex(b, v)
	}
	switch info.syntax {
	case asHeader:
		return Header(v.Lo).format(b)
	case asPort:
		if f == FieldActionSetOutput && OFPort(v.Lo).wide() == PortUnset {
			return append(b, "UNSET"...)
		}
		return OFPort(v.Lo).format(b)
	case asMAC:
		addr, addrMask := v.MAC(), mask.MAC()
		b = appendBytes(b, addr[:], ':')
		if exact {
			return b
		}
		return appendBytes(append(b, '/'), addrMask[:], ':')
	case asIPv4, asIPv6:
		addr, addrMask := v.IPv6(), mask.IPv6()
		if info.syntax == asIPv4 {
			addr, addrMask = v.IPv4(), mask.IPv4()
		}
		b = addr.AppendTo(b)
		if exact {
			return b
		}
		if n := uint(bits.OnesCount64(mask.Hi) + bits.OnesCount64(mask.Lo)); mask == prefixMask(uint(info.bits), n) {
			return appendNumber(b, "/", n)
		}
		return addrMask.AppendTo(append(b, '/'))
	case asFrag:
		for _, frag := range fragments {
			if frag.value == v.Lo && frag.mask == mask.Lo {
				return append(b, frag.name...)
			}
		}
	case asTCPFlags, asCTState, asTunnelFlags:
		if names := flagNames[info.syntax]; mask.Lo != 0 && mask.Lo>>len(names) == 0 {
			for i, name := range names {
				if mask.Lo>>i&1 != 0 {
					b = append(append(b, "-+"[v.Lo>>i&1]), name...)
				}
			}
			return b
		}
	case asDecimal:
		if exact {
			return appendNumber(b, "", v.Lo)
		}
	case asHex:
	}
	b = appendWideHex(b, v)
	if exact {
		return b
	}
	return appendWideHex(append(b, '/'), mask)
}

func parseWide(s string) (v Value, err error) {
	if len(s) > 2 && s[0] == '0' && s[1]|0x20 == 'x' {
		digits := s[2:]
		if n := len(digits) - 16; n > 0 {
			v.Hi, err = strconv.ParseUint(digits[:n], 16, 64)
			digits = digits[n:]
		}
		if err == nil {
			v.Lo, err = strconv.ParseUint(digits, 16, 64)
		}
	} else {
		v.Lo, err = strconv.ParseUint(s, 10, 64)
		if err == nil && s[0] == '0' && v.Lo > 7 {
			// ovs-ofctl reads these as octal in some places and as decimal in others.
			return v, fmt.Errorf("%q could be octal or decimal; drop the leading zero", clip(s))
		}
	}
	if err != nil {
		return v, fmt.Errorf("%q is not a number; write it in decimal, or in hexadecimal after 0x", clip(s))
	}
	return v, nil
}

func parseNumber[T unsigned](s string) (T, error) {
	v, err := parseWide(s)
	if err == nil && !v.within(Uint(uint64(^T(0)))) {
		err = fmt.Errorf("%s is out of range; the most is %d", clip(s), uint64(^T(0)))
	}
	return T(v.Lo), err
}

func setNumber[T unsigned](dst *T, s string) (err error) {
	*dst, err = parseNumber[T](s)
	return err
}

func parsePort(s string) (OFPort, error) {
	if s != "" && s[0] >= '0' && s[0] <= '9' {
		p, err := parseNumber[OFPort](s)
		return p.wide(), err
	}
	for i, name := range portNames {
		if strings.EqualFold(s, name) {
			return PortIn + OFPort(i), nil
		}
	}
	return 0, fmt.Errorf(`%q is not a port number; use the number from "ovs-vsctl get Interface NAME ofport", or dump with --no-names`,
		clip(strings.Trim(s, `"`)))
}

func parseMAC(s string) (Value, error) {
	var n uint64
	rest := s
	for i := range 6 {
		part, after, more := strings.Cut(rest, ":")
		octet, err := strconv.ParseUint(part, 16, 8)
		if err != nil || more != (i < 5) {
			return Value{}, fmt.Errorf("%q is not an Ethernet address; write it like fa:16:3e:00:00:01", clip(s))
		}
		n, rest = n<<8|octet, after
	}
	return Uint(n), nil
}

func parseAddr(s string, as syntax) (Value, error) {
	addr, err := netip.ParseAddr(s)
	switch {
	case as == asIPv4 && (err != nil || !addr.Is4()):
		return Value{}, fmt.Errorf("%q is not an IPv4 address; write it like 192.0.2.1, or use an IPv6 field", clip(s))
	case as == asIPv6 && (err != nil || !addr.Is6() || addr.Zone() != ""):
		return Value{}, fmt.Errorf("%q is not an IPv6 address; write it like 2001:db8::1, or use an IPv4 field", clip(s))
	}
	return AddrValue(addr), nil
}

// parseBytes reads hexadecimal pairs, which dots may separate.
func parseBytes(s string) (string, error) {
	data, err := hex.DecodeString(strings.ReplaceAll(s, ".", ""))
	if err != nil {
		return "", fmt.Errorf("%q is not bytes; write hexadecimal pairs, like 01.a2", clip(s))
	}
	return string(data), nil
}

// parseFlags reads "+a-b", which leaves the other flags open, or "a|b".
func parseFlags(s string, names []string) (v, mask Value, err error) {
	s = strings.ToLower(s)
	signed := s[0] == '+' || s[0] == '-'
	if !signed {
		s = "|" + s
	}
	for s != "" {
		end := strings.IndexAny(s[1:], "+-|") + 1
		if end == 0 {
			end = len(s)
		}
		i := slices.Index(names, s[1:end])
		switch {
		case i < 0:
			return v, mask, fmt.Errorf("unknown flag %q; use %s", clip(s[1:end]), strings.Join(names, ", "))
		case signed == (s[0] == '|'):
			return v, mask, errors.New("write flags either as +a-b or as a|b")
		case mask.Lo>>i&1 != 0:
			return v, mask, fmt.Errorf("flag %s is given twice; remove one", names[i])
		case s[0] != '-':
			v.Lo |= 1 << i
		}
		mask.Lo |= 1 << i
		s = s[end:]
	}
	if !signed {
		mask = ones(64)
	}
	return v, mask, nil
}

// parseField reads a value of f with its optional mask.
func parseField(f Field, s string) (Condition, error) {
	info := &fields[f]
	text, maskText, masked := strings.Cut(s, "/")
	if text == "" && f.isTunnelMetadata() {
		return Condition{}, errBareTunnelMetadata
	}
	if text == "" {
		return Condition{}, errors.New(`the value is missing; give one after "=" or ":"`)
	}
	v, mask := Value{}, info.exact
	var err, maskErr error
	switch as := info.syntax; {
	case as == asHeader:
		var h Header
		h, err = parseHeader(s)
		v = Uint(uint64(h))
	case f == FieldActionSetOutput && strings.EqualFold(s, "unset"):
		v = Uint(uint64(PortUnset))
	case as == asPort:
		var p OFPort
		p, err = parsePort(s)
		v = Uint(uint64(p))
		if f == FieldInPort16 && p >= 0xffffff00 {
			v.Lo &= 0xffff
		}
	case as == asMAC:
		v, err = parseMAC(text)
		if masked {
			mask, maskErr = parseMAC(maskText)
		}
	case as == asIPv4 || as == asIPv6:
		v, err = parseAddr(text, as)
		if strings.ContainsAny(maskText, ".:") {
			mask, maskErr = parseAddr(maskText, as)
		} else if masked {
			n, bad := strconv.ParseUint(maskText, 10, 8)
			if bad != nil || n > uint64(info.bits) {
				return Condition{}, fmt.Errorf("bad prefix length %q; use 0 to %d", clip(maskText), info.bits)
			}
			mask = prefixMask(uint(info.bits), uint(n))
		}
	case as == asFrag && text[0] > '9':
		for i, frag := range fragments {
			if strings.EqualFold(s, frag.name) {
				return IPFrag(Fragment(i)), nil
			}
		}
		err = errors.New("use no, yes, first, later or not_later")
	case as >= asTCPFlags && (text[0] < '0' || text[0] > '9'):
		v, mask, err = parseFlags(s, flagNames[as])
	default:
		v, err = parseWide(text)
		if masked && maskText != "-1" {
			mask, maskErr = parseWide(maskText)
			if !mask.within(ones(8 * uint(info.size))) {
				maskErr = fmt.Errorf("the mask is wider than the field's %d bits", info.bits)
			}
		}
	}
	return Is(f, v).MaskedBy(mask), cmp.Or(err, maskErr)
}
