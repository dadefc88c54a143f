package flow

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"
)

// ALG is an application-level gateway of connection tracking.
type ALG uint16

// The gateways that the switch has.
const (
	ALGFTP  ALG = 21
	ALGTFTP ALG = 69
)

// CT sends the packet through connection tracking.
type CT struct {
	// Commit records the connection. Force, which needs Commit, starts it anew
	// if it was recorded in the other direction.
	Commit, Force bool
	// Zone is the zone, unless ZoneField names 16 bits to read it from.
	Zone      uint16
	ZoneField Subfield
	// Table, unless 0, is where a copy of the packet goes on with its state
	// known. To go on in table 0, set Recirculate.
	Table       Table
	Recirculate bool
	ALG         ALG
	// Exec holds a NAT, and writes to FieldCTMark and FieldCTLabel.
	Exec Actions
}

const noRecirculation = 0xff

func (a CT) recirculates() bool { return a.Recirculate || a.Table != 0 }

func (a CT) encode(b []byte, depth int) ([]byte, error) {
	start := len(b)
	b, raw := open(b, codeCT, 24)
	be.PutUint16(raw[10:], flagBits(a.Commit, a.Force))
	be.PutUint16(raw[16:], a.Zone)
	if a.ZoneField != (Subfield{}) {
		if !a.ZoneField.valid() || a.ZoneField.width() != 16 || a.Zone != 0 {
			return b, fmt.Errorf("ct cannot take its zone from %s; give either a number or 16 bits of a field", a.ZoneField)
		}
		if err := a.ZoneField.checkNoVendor(); err != nil {
			return b, fmt.Errorf("ct: %w", err)
		}
		be.PutUint32(raw[12:], a.ZoneField.header())
		be.PutUint16(raw[16:], a.ZoneField.span())
	}
	raw[18] = noRecirculation
	if a.recirculates() {
		raw[18] = byte(a.Table)
	}
	be.PutUint16(raw[22:], uint16(a.ALG))
	b, err := a.Exec.encode(b, depth+1)
	if err != nil {
		return b, err
	}
	return finish(b, start)
}

// flagBits packs flags, the first into the lowest bit.
func flagBits(flags ...bool) (n uint16) {
	for i, set := range flags {
		if set {
			n |= 1 << i
		}
	}
	return n
}

func (a CT) format(b []byte, depth int) []byte {
	b = appendFlag(appendFlag(append(b, "ct("...), "commit", a.Commit), "force", a.Force)
	if a.recirculates() {
		b = append(appendNumber(b, "table=", a.Table), ',')
	}
	b = appendOption(b, "zone=", a.Zone)
	if a.ZoneField != (Subfield{}) {
		b = append(a.ZoneField.format(append(b, "zone="...)), ',')
	}
	exec := a.Exec
	if len(exec) > 0 {
		if nat, ok := exec[0].(NAT); ok {
			b, exec = append(nat.format(b, depth), ','), exec[1:]
		}
	}
	if len(exec) > 0 {
		b = append(exec.format(append(b, "exec("...), depth+1), "),"...)
	}
	switch a.ALG {
	case ALGFTP:
		b = append(b, "alg=ftp"...)
	case ALGTFTP:
		b = append(b, "alg=tftp"...)
	default:
		b = appendOption(b, "alg=", a.ALG)
	}
	return append(trimComma(b), ')')
}

func parseCT(arg string, s scope) (Action, error) {
	var a CT
	s.depth++
	err := eachTerm(arg, func(name, value string) (err error) {
		switch name {
		case "commit":
			return setFlag(&a.Commit, value)
		case "force":
			return setFlag(&a.Force, value)
		case "table":
			err = setNumber(&a.Table, value)
			a.Recirculate = a.Table == 0
		case "zone":
			if value == "" || value[0] <= '9' {
				return setNumber(&a.Zone, value)
			}
			a.ZoneField, err = parseSubfield(value)
		case "alg":
			var i uint8
			err = setName(&i, []string{"ftp", "tftp"}, value)
			a.ALG = [...]ALG{ALGFTP, ALGTFTP}[i]
		case "nat":
			var nat Action
			nat, err = parseNAT(value, s)
			a.Exec = append(a.Exec, nat)
		case "exec":
			var exec Actions
			exec, err = parseActions(value, s)
			a.Exec = append(a.Exec, exec...)
		default:
			err = errUnknownOption
		}
		return err
	})
	return a, err
}

func decodeCT(raw []byte, depth int) Action {
	flags := be.Uint16(raw[10:])
	a := CT{Commit: flags&1 != 0, Force: flags&2 != 0, Zone: be.Uint16(raw[16:]), ALG: ALG(be.Uint16(raw[22:]))}
	if header := be.Uint32(raw[12:]); header != 0 {
		a.ZoneField, a.Zone = subfieldOfSpan(header, a.Zone), 0
		if !a.ZoneField.valid() || a.ZoneField.width() != 16 {
			return nil
		}
	}
	if raw[18] != noRecirculation {
		a.Table, a.Recirculate = Table(raw[18]), raw[18] == 0
	}
	var ok bool
	a.Exec, ok = decodeActions(nil, raw[24:], depth+1)
	if !ok || flags > 3 || depth >= maxDepth {
		return nil
	}
	return a
}

// CTClear forgets the packet's connection tracking state.
type CTClear struct{}

func (CTClear) encode(b []byte, _ int) ([]byte, error) { return begin(b, codeCTClear, 16), nil }
func (CTClear) format(b []byte, _ int) []byte          { return append(b, "ct_clear"...) }

// NAT translates addresses. It belongs in CT.Exec. The zero value applies the
// translation that the connection already has.
type NAT struct {
	// Src or Dst says which end of a new connection to translate.
	Src, Dst bool
	// Addr and Port are the target, or with AddrMax and PortMax, its range.
	Addr, AddrMax netip.Addr
	Port, PortMax uint16
	// Persistent keeps a client's address; Hash or Random picks the port.
	Persistent, Hash, Random bool
}

// normal drops the end of a range that holds one value.
func (a NAT) normal() NAT {
	if a.AddrMax == a.Addr {
		a.AddrMax = netip.Addr{}
	}
	if a.PortMax == a.Port {
		a.PortMax = 0
	}
	return a
}

func (a NAT) check() error {
	switch hasMax := a.AddrMax.IsValid(); {
	case a.Src == a.Dst && a != NAT{}:
		return errors.New("nat with arguments needs either src or dst")
	case a.Hash && a.Random:
		return errors.New("nat takes hash or random, not both")
	case a.Addr.IsUnspecified() || a.Addr.Zone() != "" || a.AddrMax.Zone() != "":
		return fmt.Errorf("nat cannot translate to %s; give a plain address or none", a.Addr)
	case hasMax && (a.Addr.BitLen() != a.AddrMax.BitLen() || a.AddrMax.Less(a.Addr)):
		return fmt.Errorf("nat has the bad range %s-%s; give two addresses of one family, the lower first", a.Addr, a.AddrMax)
	case a.Port != 0 && !a.Addr.IsValid(), a.PortMax != 0 && (a.Port == 0 || a.PortMax < a.Port):
		return errors.New("nat has a bad port range; give an address, and ports from 1, the lower first")
	}
	return nil
}

func (a NAT) encode(b []byte, _ int) ([]byte, error) {
	a = a.normal()
	if err := a.check(); err != nil {
		return b, err
	}
	start := len(b)
	b, raw := open(b, codeNAT, 16)
	be.PutUint16(raw[12:], flagBits(a.Src, a.Dst, a.Persistent, a.Hash, a.Random))
	be.PutUint16(raw[14:], flagBits(a.Addr.Is4(), a.AddrMax.Is4(), a.Addr.Is6(), a.AddrMax.Is6(), a.Port != 0, a.PortMax != 0))
	for _, addr := range [...]netip.Addr{a.Addr, a.AddrMax} {
		b = appendValue(b, AddrValue(addr), addr.BitLen()/8)
	}
	for _, port := range [...]uint16{a.Port, a.PortMax} {
		if port != 0 {
			b = be.AppendUint16(b, port)
		}
	}
	return finish(b, start)
}

func (a NAT) format(b []byte, _ int) []byte {
	a = a.normal()
	if a == (NAT{}) {
		return append(b, "nat"...)
	}
	b = trimComma(appendFlag(appendFlag(append(b, "nat("...), "src", a.Src), "dst", a.Dst))
	for i, addr := range [...]netip.Addr{a.Addr, a.AddrMax} {
		if addr.Is6() && a.Port != 0 {
			b = append(addr.AppendTo(append(b, "=-"[i], '[')), ']')
		} else if addr.IsValid() {
			b = addr.AppendTo(append(b, "=-"[i]))
		}
	}
	b = trimComma(appendOption(trimComma(appendOption(b, ":", a.Port)), "-", a.PortMax))
	b = appendFlag(appendFlag(appendFlag(append(b, ','), "persistent", a.Persistent), "hash", a.Hash), "random", a.Random)
	return append(trimComma(b), ')')
}

func parseNAT(arg string, s scope) (Action, error) {
	var a NAT
	err := eachTerm(arg, func(name, value string) error {
		switch name {
		case "src":
			a.Src = true
			return a.parseRange(value)
		case "dst":
			a.Dst = true
			return a.parseRange(value)
		case "persistent":
			return setFlag(&a.Persistent, value)
		case "hash":
			return setFlag(&a.Hash, value)
		case "random":
			return setFlag(&a.Random, value)
		}
		return errUnknownOption
	})
	if a.Addr.IsUnspecified() && !a.AddrMax.IsValid() && a.Port == 0 && s.checkNAT(a, inCT) == nil {
		a.Addr = netip.Addr{} // as ovs-ofctl, which sends no address
	}
	return a, err
}

// parseRange reads addr[-addr][:port[-port]], with IPv6 addresses in brackets
// if ports follow.
func (a *NAT) parseRange(s string) error {
	if s == "" {
		return nil
	}
	var errs [4]error
	if i := strings.LastIndexByte(s, ':'); i > 0 && (s[i-1] == ']' || strings.Count(s, ":") == 1) {
		first, last, isRange := strings.Cut(s[i+1:], "-")
		errs[0] = setNumber(&a.Port, first)
		if isRange {
			errs[1] = setNumber(&a.PortMax, last)
		}
		if errs[0] == nil && errs[1] == nil && isRange && a.PortMax < a.Port {
			return errors.New("the port range is backwards; give the lower first")
		}
		s = s[:i]
	}
	first, last, isRange := strings.Cut(s, "-")
	a.Addr, errs[2] = netip.ParseAddr(strings.Trim(first, "[]"))
	if isRange {
		a.AddrMax, errs[3] = netip.ParseAddr(strings.Trim(last, "[]"))
	}
	if cmp.Or(errs[:]...) != nil {
		return errors.New("write address[-address][:port[-port]], with IPv6 addresses in brackets")
	}
	return nil
}

func decodeNAT(raw []byte, _ int) Action {
	flags, given, rest := be.Uint16(raw[12:]), be.Uint16(raw[14:]), raw[16:]
	if flags >= 1<<5 || given >= 1<<6 || given&3 != 0 && given&12 != 0 {
		return nil
	}
	a := NAT{Src: flags&1 != 0, Dst: flags&2 != 0, Persistent: flags&4 != 0, Hash: flags&8 != 0, Random: flags&16 != 0}
	for i, size := range [...]int{4, 4, 16, 16, 2, 2} {
		switch {
		case given>>i&1 == 0:
			continue
		case len(rest) < size:
			return nil
		case size == 2:
			*[...]*uint16{&a.Port, &a.PortMax}[i%2] = be.Uint16(rest)
		default:
			*[...]*netip.Addr{&a.Addr, &a.AddrMax}[i%2], _ = netip.AddrFromSlice(rest[:size])
		}
		rest = rest[size:]
	}
	return encodable(a)
}
