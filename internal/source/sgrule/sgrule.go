// Package sgrule turns a security group rule, as Neutron's API spells it, into its one normal form.
// Both Sources use it, so that a rule means the same wherever it comes from.
package sgrule

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// Raw is a rule before it is checked. Empty text and nil stand for an absent field.
type Raw struct {
	ID, Direction, Ethertype string
	// Protocol is one of Neutron's names or a number.
	Protocol string
	// PortRangeMin and PortRangeMax hold the type and the code in a rule about ICMP.
	PortRangeMin, PortRangeMax                          *int
	RemoteIPPrefix, RemoteGroupID, RemoteAddressGroupID string
}

// Error says which field of a rule is wrong.
type Error struct {
	// Field is the name in Neutron's API.
	Field, Problem string
}

func (e *Error) Error() string { return e.Field + ": " + e.Problem }

func fault(field, format string, args ...any) error {
	return &Error{Field: field, Problem: fmt.Sprintf(format, args...)}
}

const (
	icmp   = 1
	tcp    = 6
	udp    = 17
	icmpv6 = 58
	sctp   = 132
)

// protocols holds Neutron's names. As in Neutron's firewall, protocol 0 stands for any.
var protocols = map[string]uint8{
	"": 0, "any": 0, "ip": 0, "hopopt": 0,
	"ah": 51, "dccp": 33, "egp": 8, "esp": 50, "gre": 47, "icmp": icmp, "icmpv6": icmpv6, "igmp": 2,
	"ipip": 4, "ipv6-encap": 41, "ipv6-frag": 44, "ipv6-icmp": icmpv6, "ipv6-nonxt": 59, "ipv6-opts": 60,
	"ipv6-route": 43, "ospf": 89, "pgm": 113, "rsvp": 46, "sctp": sctp, "tcp": tcp, "udp": udp,
	"udplite": 136, "vrrp": 112,
}

// Normalize checks a rule. After an error, which is an *Error, the rule must allow nothing.
//
// With no ethertype, the rule takes the family of its prefix, or else IPv4. A prefix of length zero and
// the range of all ports become "any", and "icmp" in a rule about IPv6 becomes ICMPv6.
func Normalize(raw Raw) (source.SecurityGroupRule, error) {
	rule := source.SecurityGroupRule{
		ID:                   raw.ID,
		Direction:            resource.Direction(fold(raw.Direction)),
		RemoteGroupID:        raw.RemoteGroupID,
		RemoteAddressGroupID: raw.RemoteAddressGroupID,
	}
	if rule.Direction != resource.Ingress && rule.Direction != resource.Egress {
		return source.SecurityGroupRule{}, fault("direction", "%.64q is neither ingress nor egress", raw.Direction)
	}
	for _, step := range []func(*source.SecurityGroupRule, Raw) error{setRemote, setProtocol, setRange} {
		if err := step(&rule, raw); err != nil {
			return source.SecurityGroupRule{}, err
		}
	}
	return rule, nil
}

// ParsePrefix reads a prefix or a single address, and clears the host bits.
func ParsePrefix(s string) (netip.Prefix, error) {
	s = strings.TrimSpace(s)
	if addr, err := netip.ParseAddr(s); err == nil && addr.Zone() == "" {
		return netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	prefix, err := netip.ParsePrefix(s)
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("%.64q is not an address or a prefix; write it like 192.0.2.0/24", s)
	}
	return prefix.Masked(), nil
}

func fold(s string) string { return strings.ToLower(strings.TrimSpace(s)) }

func setRemote(rule *source.SecurityGroupRule, raw Raw) error {
	ethertype := fold(raw.Ethertype)
	if ethertype != "" && ethertype != "ipv4" && ethertype != "ipv6" {
		return fault("ethertype", "%.64q is neither IPv4 nor IPv6", raw.Ethertype)
	}
	rule.IPv6 = ethertype == "ipv6"

	const onlyOne = "a rule takes only one of remote_ip_prefix, remote_group_id and remote_address_group_id"
	if raw.RemoteGroupID != "" && raw.RemoteAddressGroupID != "" {
		return fault("remote_address_group_id", onlyOne)
	}
	if raw.RemoteIPPrefix == "" {
		return nil
	}
	if raw.RemoteGroupID != "" || raw.RemoteAddressGroupID != "" {
		return fault("remote_ip_prefix", onlyOne)
	}
	prefix, err := ParsePrefix(raw.RemoteIPPrefix)
	if err != nil {
		return fault("remote_ip_prefix", "%v", err)
	}
	if ethertype != "" && rule.IPv6 != prefix.Addr().Is6() {
		return fault("remote_ip_prefix", "%s is not an %s prefix; change the ethertype", prefix, raw.Ethertype)
	}
	rule.IPv6 = prefix.Addr().Is6()
	if prefix.Bits() > 0 {
		rule.RemotePrefix = prefix
	}
	return nil
}

func setProtocol(rule *source.SecurityGroupRule, raw Raw) error {
	name := fold(raw.Protocol)
	number, named := protocols[name]
	if !named {
		n, err := strconv.ParseUint(name, 10, 8)
		if err != nil {
			return fault("protocol", "%.64q is not known; write a name such as tcp, udp or icmp, or a number up to 255", raw.Protocol)
		}
		number = uint8(n)
	}
	if !rule.IPv6 && named && number == icmpv6 {
		return fault("protocol", "%s needs ethertype IPv6", name)
	}
	if rule.IPv6 && number == icmp {
		number = icmpv6
	}
	rule.Protocol = number
	return nil
}

func setRange(rule *source.SecurityGroupRule, raw Raw) error {
	lo, hi := raw.PortRangeMin, raw.PortRangeMax
	switch {
	case lo == nil && hi == nil:
		return nil
	case rule.Protocol == icmp || rule.Protocol == icmpv6 && rule.IPv6:
		return setICMP(rule, lo, hi)
	case lo == nil:
		return fault("port_range_max", "it needs port_range_min too; for one port, give both the same number")
	case hi == nil:
		return fault("port_range_min", "it needs port_range_max too; for one port, give both the same number")
	case *lo < 0 || *lo > 65535:
		return fault("port_range_min", "%d is not a port from 1 to 65535", *lo)
	case *hi < 1 || *hi > 65535:
		return fault("port_range_max", "%d is not a port from 1 to 65535", *hi)
	case *lo > *hi:
		return fault("port_range_min", "%d is above port_range_max, %d", *lo, *hi)
	case rule.Protocol == 0:
		return fault("port_range_min", "a port range needs a protocol: tcp, udp or sctp")
	case *lo <= 1 && *hi == 65535:
		// Neutron's server stores this range as no range.
		return nil
	case rule.Protocol != tcp && rule.Protocol != udp && rule.Protocol != sctp:
		// Leaving the range out would open every port.
		return fault("port_range_min", "the switch can match ports only of tcp, udp and sctp, not of protocol %d; remove the range to allow the whole protocol", rule.Protocol)
	}
	rule.PortMin, rule.PortMax = uint16(*lo), uint16(*hi)
	return nil
}

func setICMP(rule *source.SecurityGroupRule, kind, code *int) error {
	switch {
	case kind == nil:
		return fault("port_range_max", "an ICMP code needs a type in port_range_min")
	case *kind < 0 || *kind > 255:
		return fault("port_range_min", "%d is not an ICMP type from 0 to 255", *kind)
	case code != nil && (*code < 0 || *code > 255):
		return fault("port_range_max", "%d is not an ICMP code from 0 to 255", *code)
	}
	rule.ICMPType = resource.OptionalByte{Value: uint8(*kind), Set: true}
	if code != nil {
		rule.ICMPCode = resource.OptionalByte{Value: uint8(*code), Set: true}
	}
	return nil
}
