package cloudlab

import (
	"net/netip"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/rpc/resource"
)

// VIF is one of a guest's ports, for frames that are made by hand: a trunk's subports need no VLAN device so.
type VIF struct {
	Guest *Guest
	Port  Port
	// VLAN is the guest's tag for the port, or 0.
	VLAN int
}

// Subport describes the VIF to its trunk.
func (v VIF) Subport() Subport {
	return Subport{PortID: v.Port.ID, Type: "vlan", VLAN: v.VLAN}
}

// Addresses returns the port's MAC and first address.
func (v VIF) Addresses() testlab.Endpoint {
	mac, _ := resource.ParseMAC(v.Port.MAC) // The server has checked it.
	return testlab.Endpoint{MAC: mac, IP: netip.MustParseAddr(v.Port.FixedIPs[0].IP)}
}

// Tag returns a frame as it is on the guest's cable.
func (v VIF) Tag(frame []byte) []byte {
	if v.VLAN == 0 {
		return frame
	}
	return testlab.Tagged(frame, v.VLAN)
}

// Datagram returns a frame for a UDP port of another VIF, with the sender's tag.
func (v VIF) Datagram(to VIF, port uint16) []byte {
	return v.Tag(testlab.UDP(v.Addresses(), to.Addresses(), port))
}
