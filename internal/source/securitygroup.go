package source

import (
	"net/netip"

	"github.com/l2agent/l2agent/rpc/resource"
)

// SecurityGroup is a set of rules, each of which allows some traffic.
type SecurityGroup struct {
	ID string
	// Name is for people. It may be empty, and need not be unique.
	Name     string
	Stateful bool
	// Rules is sorted by id.
	Rules []SecurityGroupRule
	// Unreadable holds the ids of the rules that could not be understood, and so allow nothing.
	Unreadable []string
}

// SecurityGroupRule allows the packets that meet all of its conditions.
// At most one of RemotePrefix, RemoteGroupID and RemoteAddressGroupID is set.
type SecurityGroupRule struct {
	ID        string
	Direction resource.Direction
	// IPv6 selects IPv6 packets; otherwise the rule is about IPv4.
	IPv6 bool
	// Protocol is the IP protocol number; zero means any.
	Protocol uint8
	// PortMin and PortMax bound the destination port of TCP, UDP and SCTP; both zero means any.
	PortMin, PortMax uint16
	// ICMPType and ICMPCode narrow an ICMP or ICMPv6 rule where they are set.
	ICMPType, ICMPCode resource.OptionalByte

	RemotePrefix         netip.Prefix
	RemoteGroupID        string
	RemoteAddressGroupID string
}
