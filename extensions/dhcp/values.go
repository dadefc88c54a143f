package dhcp

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// encoder turns an option's value, split at its commas, into the wire form.
type encoder func(items []string) ([]byte, error)

var (
	addrs4, addrs6 = addrs(false), addrs(true)

	hexBytes = regexp.MustCompile(`^[[:xdigit:]]{1,2}(:[[:xdigit:]]{1,2})+$`)
	decimal  = regexp.MustCompile(`^([0-9]+)([bsi]?)$`)
	label    = regexp.MustCompile(`^[A-Za-z0-9_-]{1,63}$`)
)

// each encodes the items one by one.
func each(items []string, encode func(string) ([]byte, error)) ([]byte, error) {
	var all []byte
	for _, item := range items {
		data, err := encode(strings.TrimSpace(item))
		if err != nil {
			return nil, err
		}
		all = append(all, data...)
	}
	return all, nil
}

func one(encode encoder) encoder {
	return func(items []string) ([]byte, error) {
		if len(items) > 1 {
			return nil, errors.New("it takes one value, not a list")
		}
		return encode(items)
	}
}

func text(items []string) ([]byte, error) {
	s := strings.Join(items, ",")
	if len(s) >= 2 && s[0] == '"' && s[len(s)-1] == '"' {
		s = s[1 : len(s)-1]
	}
	return []byte(s), nil
}

func parseAddr(s string, ipv6 bool) (netip.Addr, error) {
	addr, err := netip.ParseAddr(strings.Trim(s, "[] "))
	switch {
	case err == nil && addr.Is6() == ipv6 && addr.Zone() == "":
		return addr, nil
	case ipv6:
		return addr, fmt.Errorf("%.64q is not an IPv6 address", s)
	default:
		return addr, fmt.Errorf("%.64q is not an IPv4 address", s)
	}
}

func addrs(ipv6 bool) encoder {
	return func(items []string) ([]byte, error) {
		return each(items, func(s string) ([]byte, error) {
			addr, err := parseAddr(s, ipv6)
			return addr.AsSlice(), err
		})
	}
}

// packAddrs joins those of one family. To Neutron an unspecified name server means none.
func packAddrs(list []netip.Addr, ipv6 bool) []byte {
	var data []byte
	for _, addr := range list {
		if addr.Is6() == ipv6 && !addr.IsUnspecified() {
			data = append(data, addr.AsSlice()...)
		}
	}
	return data
}

func numbers(size int) encoder {
	return func(items []string) ([]byte, error) {
		return each(items, func(s string) ([]byte, error) {
			n, err := strconv.ParseUint(s, 10, 8*size)
			if err != nil {
				return nil, fmt.Errorf("%.64q is not a whole number from 0 to %d", s, uint64(1)<<(8*size)-1)
			}
			return be.AppendUint64(nil, n)[8-size:], nil
		})
	}
}

func signed(items []string) ([]byte, error) {
	n, err := strconv.ParseInt(items[0], 10, 32)
	if err != nil {
		return nil, fmt.Errorf("%.64q is not a number of seconds", items[0])
	}
	return be.AppendUint32(nil, uint32(n)), nil
}

// domains writes names as RFC 1035 does, without compression.
func domains(items []string) ([]byte, error) {
	return each(items, func(name string) ([]byte, error) {
		var data []byte
		for part := range strings.SplitSeq(strings.TrimSuffix(name, "."), ".") {
			data = append(append(data, byte(len(part))), part...)
			if !label.MatchString(part) || len(data) > 254 {
				return nil, fmt.Errorf("%.64q is not a domain name", name)
			}
		}
		return append(data, 0), nil
	})
}

func routes(items []string) ([]byte, error) {
	var data []byte
	for pair := range slices.Chunk(items, 2) {
		to, err := netip.ParsePrefix(strings.TrimSpace(pair[0]))
		if err != nil || !to.Addr().Is4() || len(pair) < 2 {
			return nil, errors.New("it takes pairs of an IPv4 prefix and a next hop, like 203.0.113.0/24,192.0.2.1")
		}
		by, err := parseAddr(pair[1], false)
		if err != nil {
			return nil, err
		}
		data = append(data, route(to, by)...)
	}
	return data, nil
}

// sipServers follows RFC 3361, where the first byte tells addresses from names.
func sipServers(items []string) ([]byte, error) {
	if data, err := addrs4(items); err == nil {
		return append([]byte{1}, data...), nil
	}
	data, err := domains(items)
	return append([]byte{0}, data...), err
}

// ntpServers follows RFC 5908.
func ntpServers(items []string) ([]byte, error) {
	const unicast, multicast, named = 1, 2, 3
	return each(items, func(s string) ([]byte, error) {
		addr, err := parseAddr(s, true)
		switch {
		case err != nil:
			name, err := domains([]string{s})
			return append(words(named, uint16(len(name))), name...), err
		case addr.IsMulticast():
			return append(words(multicast, 16), addr.AsSlice()...), nil
		default:
			return append(words(unicast, 16), addr.AsSlice()...), nil
		}
	})
}

// counted puts each item after its length.
func counted(items []string) ([]byte, error) {
	return each(items, func(s string) ([]byte, error) { return append(words(uint16(len(s))), s...), nil })
}

// guess goes by the look of a value, as dnsmasq does for an option that it does not know: addresses, bytes
// in hexadecimal, a number, or else text. A number is as short as it can be, unless b, s or i follows it.
func guess(addresses encoder) encoder {
	return func(items []string) ([]byte, error) {
		value := strings.Join(items, ",")
		if hexBytes.MatchString(value) {
			return each(strings.Split(value, ":"), func(s string) ([]byte, error) { return hex.DecodeString(("0" + s)[len(s)-1:]) })
		}
		if data, err := addresses(items); err == nil {
			return data, nil
		}
		m := decimal.FindStringSubmatch(value)
		if m == nil {
			return text(items)
		}
		if m[2] != "" {
			return numbers(1 << strings.Index("bsi", m[2]))(m[1:2])
		}
		for _, size := range []int{1, 2} {
			if data, err := numbers(size)(items); err == nil {
				return data, nil
			}
		}
		return numbers(4)(items)
	}
}

var be = binary.BigEndian

func words(values ...uint16) []byte {
	var b []byte
	for _, v := range values {
		b = be.AppendUint16(b, v)
	}
	return b
}
