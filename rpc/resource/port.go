// Package resource holds Neutron's resources as plain data, in the terms of its API.
//
// Values that the agent hands out share their slices with its cache: read them, never change them.
// The structs gain fields over time, so name the fields in literals.
package resource

import (
	"fmt"
	"net"
	"net/netip"
)

// MAC is an Ethernet address. Unlike net.HardwareAddr it is comparable.
type MAC [6]byte

// ParseMAC reads an Ethernet address in any of the forms of net.ParseMAC.
func ParseMAC(s string) (MAC, error) {
	addr, err := net.ParseMAC(s)
	if err != nil || len(addr) != len(MAC{}) {
		return MAC{}, fmt.Errorf("%q is not a MAC address; write it like fa:16:3e:00:00:01", s)
	}
	return MAC(addr), nil
}

// String returns the address in lower case, with colons.
func (m MAC) String() string { return net.HardwareAddr(m[:]).String() }

// MarshalText writes the address as String does.
func (m MAC) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText reads the address as ParseMAC does.
func (m *MAC) UnmarshalText(text []byte) error {
	parsed, err := ParseMAC(string(text))
	if err == nil {
		*m = parsed
	}
	return err
}

// NetworkType is how a network is carried between hosts.
type NetworkType string

// The network types.
const (
	Local  NetworkType = "local"
	Flat   NetworkType = "flat"
	VLAN   NetworkType = "vlan"
	VXLAN  NetworkType = "vxlan"
	GRE    NetworkType = "gre"
	Geneve NetworkType = "geneve"
)

// Tunneled reports whether networks of this type travel through the tunnel bridge.
func (t NetworkType) Tunneled() bool { return t == VXLAN || t == GRE || t == Geneve }

// Segment is the part of a network that a port is bound to.
type Segment struct {
	Type NetworkType
	// PhysicalNetwork is set for flat and VLAN segments.
	PhysicalNetwork string
	// ID is the VLAN id, VNI or GRE key; zero for local and flat segments.
	ID uint32
}

// FixedIP is an address assigned to a port.
type FixedIP struct {
	Addr     netip.Addr
	SubnetID string
}

// AddressPair is a further range of addresses that a port may use, and the MAC that goes with it.
type AddressPair struct {
	MAC    MAC
	Prefix netip.Prefix
}

// Port is a guest's or a service's attachment to a network.
type Port struct {
	ID        string
	NetworkID string
	Segment   Segment
	MAC       MAC
	FixedIPs  []FixedIP
	// DeviceOwner is the kind of user, such as "compute:nova" or "network:dhcp".
	DeviceOwner string
	// DeviceID names the instance or router that uses the port.
	DeviceID            string
	AdminStateUp        bool
	PortSecurity        bool
	AllowedAddressPairs []AddressPair
	// SecurityGroups holds group ids, sorted.
	SecurityGroups []string
	DHCPOptions    []DHCPOption
	// Hints is nil where ports cannot have any: before Neutron 2023.2, and in standalone mode.
	Hints *Hints
}

// Hints is an administrator's advice on how the switch should serve a port.
type Hints struct {
	// TxSteering is how a DPDK interface picks a transmit queue: "hash", "thread", or empty for the switch's default.
	TxSteering string
}

// Direction is the way a packet travels, as its port's guest sees it.
type Direction string

// The directions.
const (
	Ingress Direction = "ingress"
	Egress  Direction = "egress"
)
