package firewall

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/l2agent/l2agent/agent/internal/flows/switching"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

// test/e2e/nova compares these verdicts with those of Neutron's own driver.

var multicastGroup = end{mac: resource.MAC{1, 0, 0x5e, 1, 1, 1}}.at("239.1.1.1")

func TestHybridFiltersMulticast(t *testing.T) {
	t.Parallel()
	h := newHost(t, Options{Hybrid: true})
	h.setMembers("near", end4(1))
	h.setGroup("sender", anyOut)
	h.setGroup("any", udpIn(5000, false))
	h.setGroup("stateless", udpIn(5000, false))
	h.setGroup("members", from("near", udpIn(5000, false)))
	h.wire(guest(1, "sender"), guest(2, "any"), guest(3, "stateless"), guest(4, "members"), guest(5))
	everyone := end{mac: broadcast}.at("255.255.255.255")
	for _, to := range []end{multicastGroup, everyone, everyone.at("192.0.2.255")} {
		h.expect("from a member", h.open(end4(1), to, protoUDP, 5000), "p2", "p3", "p4", uplink)
		h.expect("from another host", h.open(end4(20), to, protoUDP, 5000), "p2", "p3")
		h.expect("to a port that no rule allows", h.open(end4(20), to, protoUDP, 5001))
		h.expectFrames("refused, in fragments", uplink, h.open(end4(20), to, protoUDP, 5001).fragments())
		if got := h.receivers(uplink, h.open(end4(20), to, protoUDP, 5000).fragments()...); !slices.Contains(got, "p2") || slices.Contains(got, "p4") {
			t.Errorf("allowed, in fragments: received by %v", got)
		}
	}
	h.expect("a DHCP offer", packet{src: end4(20), dst: everyone, protocol: protoUDP, sport: 67, dport: 68}, interfaces[:guestPorts]...)
	h.expect("a solicitation", discovery(end6(20), allNodes, neighbourSolicitation, end6(5).ip), interfaces[:guestPorts]...)
	h.expect("an IPv6 datagram", h.open(end6(20), allNodes, protoUDP, 5000))
}

// The kernel's datapath can put off only a few actions of one packet.
func TestHybridFiltersMulticastForManyPorts(t *testing.T) {
	t.Parallel()
	h := newHost(t, Options{Hybrid: true})
	h.setGroup("any", udpIn(5000, false), anyOut)
	var ports []pipeline.Port
	for n := range switching.MaxPorts / 2 {
		ports = append(ports, guest(n+1, "any"))
	}
	h.wire(ports...)
	h.expect("a solicitation", discovery(end6(1), allNodes, neighbourSolicitation, end6(5).ip), flooded...)
	for _, p := range ports[50:] {
		h.filter.RemovePort(p.ID)
		h.switching.RemovePort(p.ID)
	}
	h.wire()
	h.expect("a datagram", h.open(end4(1), multicastGroup, protoUDP, 5000), flooded...)

	var groups []string
	for n := range maxGroups {
		groups = append(groups, fmt.Sprint("stateless", n))
		h.setGroup(groups[n], udpIn(5000, false), anyOut)
	}
	for n := range 50 {
		ports[n].SecurityGroups = groups
	}
	h.wire(ports[:50]...)
	h.expect("a datagram for stateless ports", h.open(end4(1), multicastGroup, protoUDP, 5000), flooded...)
}

func TestEachPortAddsItsPartToALabel(t *testing.T) {
	pods := []resource.AddressPair{{Prefix: netip.MustParsePrefix("198.51.100.0/24")}}
	a, b, server := guest(1), guest(2), guest(3)
	a.AllowedAddressPairs, b.AllowedAddressPairs = pods, pods
	id := func(p pipeline.Port) uint32 { return portPlan{Port: p}.label() }
	pod := netip.MustParseAddr("198.51.100.7")
	for _, c := range []struct {
		src   netip.Addr
		ports []pipeline.Port
		want  [4]uint32
	}{
		{end4(20).ip, []pipeline.Port{server}, [4]uint32{labelElsewhere, 0, 0, id(server)}},
		{end4(1).ip, []pipeline.Port{server, a, a}, [4]uint32{id(a), labelElsewhere, 0, id(server)}},
		{pod, []pipeline.Port{a, server, b, a, b}, [4]uint32{id(b), id(a), labelElsewhere, id(server)}},
	} {
		var label *[4]uint32
		for _, p := range c.ports {
			label = new(Relabel(p, c.src, label))
		}
		if *label != c.want {
			t.Errorf("from %s: got %x, want %x", c.src, *label, c.want)
		}
	}
}

func TestHybridPassesOtherEthertypesButNoTag(t *testing.T) {
	t.Parallel()
	h := newHost(t, Options{Hybrid: true})
	h.wire(guest(1), guest(2))
	const priorityOnly = 0xa000
	me, body := end4(1), make([]byte, 46)
	h.expectFrames("sending", "p1", [][]byte{ethernet(me, macOf(2), 0x4009, body)}, "p2")
	h.expectFrames("receiving", uplink, [][]byte{ethernet(end4(20), me.mac, 0x4009, body)}, "p1")
	h.expectFrames("from another MAC", "p1", [][]byte{ethernet(me.as(macOf(9)), macOf(2), 0x4009, body)})
	hidden := append([]byte{0, 0, 8, 0}, h.open(me, end4(2), protoUDP, 53).frame()[14:]...)
	for _, tag := range []uint16{0x8100, 0x88a8} {
		h.expectFrames(fmt.Sprintf("sending IP behind %#x", tag), "p1", [][]byte{ethernet(me.tagged(priorityOnly), macOf(2), tag, hidden)})
		h.expectFrames(fmt.Sprintf("receiving IP behind %#x", tag), uplink, [][]byte{ethernet(end4(20), me.mac, tag, hidden)})
	}
}

func TestHybridPutsInvalidPacketsToTheRules(t *testing.T) {
	t.Parallel()
	for _, hybrid := range []bool{true, false} {
		h := newHost(t, Options{Hybrid: hybrid})
		h.setMembers("far", end4(20))
		h.setGroup("g", from("far", rule{Direction: resource.Ingress, Protocol: protoICMP, ICMPType: resource.OptionalByte{Set: true}}),
			rule{Direction: resource.Egress, Protocol: protoICMP})
		h.wire(guest(1, "g"))
		unasked := func(from, to end) packet {
			p := h.open(to, from, protoICMP, 0)
			p.kind = 8
			return p.reply()
		}
		if h.arrives(unasked(end4(20), end4(1))) != hybrid || h.arrives(unasked(end4(1), end4(21))) != hybrid {
			t.Errorf("hybrid %t: an echo reply that a rule allows has the wrong verdict", hybrid)
		}
		h.blocked("an echo reply from outside the group", unasked(end4(21), end4(1)))
		h.blocked("a SYN-ACK that no rule allows", h.open(end4(1), end4(20), protoTCP, 80).reply())
	}
}
