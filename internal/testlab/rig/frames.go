package rig

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/internal/testlab/ovstest"
	"github.com/l2agent/l2agent/rpc/resource"
)

// Guest is one end of a conversation. Its port's id and its interface are both called Name.
type Guest struct {
	Name string
	MAC  resource.MAC
	IP   netip.Addr
}

// NewGuest returns a guest with addresses made from n, which is from 1 to 254.
func NewGuest(name string, n byte) Guest {
	return Guest{name, resource.MAC{0xfa, 0x16, 0x3e, 0, 0, n}, netip.AddrFrom4([4]byte{203, 0, 113, n})}
}

// Everyone is the destination of a broadcast.
var Everyone = Guest{MAC: resource.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}, IP: netip.MustParseAddr("203.0.113.255")}

// On returns the guest's line among the ports of a network file, with any further fields.
func (g Guest) On(network string, fields ...string) string {
	line := fmt.Sprintf("  - {id: %s, network_id: %s, host: %s, mac_address: %q, fixed_ips: [%s]", g.Name, network, HostName, g.MAC, g.IP)
	for _, field := range fields {
		line += ", " + field
	}
	return line + "}\n"
}

// PlugGuests adds the guests' interfaces to br-int in one transaction.
func (h *Host) PlugGuests(guests ...Guest) {
	h.t.Helper()
	var args []string
	for _, g := range guests {
		args = append(args, h.PlugArgs("br-int", g.Name, g.Name, g.MAC.String())...)
	}
	h.Vsctl(args...)
}

// Delivered sends a frame in by one interface and reports whether it came out of another, tagged or not.
func (h *Host) Delivered(from, to string, frame []byte) bool {
	h.t.Helper()
	h.Send(from, frame)
	return Find(h.Received(to), frame) != nil
}

// Reaches reports whether a TCP segment from one guest gets to another.
func (h *Host) Reaches(from, to Guest) bool {
	h.t.Helper()
	return h.Delivered(from.Name, to.Name, TCP(from, to, 80))
}

// Find is that of ovstest.
var Find = ovstest.Find

func (g Guest) end() ovstest.End { return ovstest.End{MAC: g.MAC, IP: g.IP} }

// Ethernet returns the header of a frame between two guests.
func Ethernet(from, to Guest, kind layers.EthernetType) *layers.Ethernet {
	return ovstest.Ethernet(from.end(), to.end(), kind)
}

// TCP returns a SYN to a port.
func TCP(from, to Guest, port uint16) []byte { return ovstest.TCP(from.end(), to.end(), port) }

// ARP returns a broadcast request for an address.
func ARP(from Guest, target netip.Addr) []byte { return ovstest.ARP(from.end(), target) }

const macsLength = 12

// Tagged returns a copy of a frame with a VLAN tag.
func Tagged(frame []byte, vlan int) []byte {
	return slices.Concat(frame[:macsLength], []byte{0x81, 0, byte(vlan >> 8), byte(vlan)}, frame[macsLength:])
}

// VLANOf returns a frame's VLAN id, or 0 if it has no tag.
func VLANOf(frame []byte) int {
	if tag := frame[macsLength:]; tag[0] == 0x81 && tag[1] == 0 {
		return int(tag[2]&0xf)<<8 | int(tag[3])
	}
	return 0
}
