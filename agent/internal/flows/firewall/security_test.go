package firewall

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

// flooded is who hears a flood from p1.
var flooded = []string{"p2", "p3", "p4", "p5", uplink}

// S6 and P6, for a port that may send nothing by its rules and for one that may send anything.
func TestPortSecurity(t *testing.T) {
	t.Parallel()
	h := newHost(t, Options{PermittedEthertypes: []uint16{0x4008, 0x0800}})
	h.wireListeners(2)
	h.setGroup("closed")
	h.setGroup("open", anyIn, anyOut, anyIn6, anyOut6)
	h.setGroup("stateless", anyIn, anyOut, anyIn6, anyOut6)
	me, me6, far, far6 := end4(1), end6(1), end4(20), end6(20)
	everyone := end{mac: broadcast}.at("255.255.255.255")
	linkLocal, nobody6 := me6.at(pipeline.LinkLocal(me.mac).String()), me6.at("::")
	udp := func(src, dst end, sport, dport uint16) []byte {
		return packet{src: src, dst: dst, protocol: protoUDP, sport: sport, dport: dport}.frame()
	}
	nd := func(src end, kind uint8, target end) []byte { return discovery(src, allNodes, kind, target.ip).frame() }
	other := func(src end, dst resource.MAC, etherType uint16) []byte {
		return ethernet(src, dst, etherType, make([]byte, 46))
	}
	const priorityOnly = 0xa000

	needed := map[string][]byte{
		"ARP":                   arp(me, broadcast, 0x0806),
		"ARP with a priority":   arp(me.tagged(priorityOnly), broadcast, 0x0806),
		"RARP":                  arp(me.at("0.0.0.0"), broadcast, etherTypeRARP),
		"DHCP discovery":        udp(me.at("0.0.0.0"), everyone, 68, 67),
		"DHCP rebinding":        udp(me, everyone, 68, 67),
		"DHCPv6":                udp(linkLocal, allNodes, 546, 547),
		"router solicitation":   nd(linkLocal, routerSolicitation, me6),
		"solicitation":          nd(me6, neighbourSolicitation, far6),
		"advertisement":         nd(me6, neighbourAdvertisement, me6),
		"duplicate detection":   nd(nobody6, neighbourSolicitation, linkLocal),
		"first listener report": nd(nobody6, listenerReportV2, allNodes),
		"permitted ethertype":   other(me, broadcast, 0x4008),
	}
	forged := map[string][]byte{
		"ARP for another address":       arp(me.at("192.0.2.20"), broadcast, 0x0806),
		"ARP from another MAC":          arp(me.as(far.mac), broadcast, 0x0806),
		"ARP with a tag":                arp(me.tagged(1), broadcast, 0x0806),
		"RARP from another MAC":         arp(me.as(far.mac), broadcast, etherTypeRARP),
		"IPv4 from another address":     udp(me.at("192.0.2.9"), far, 5000, 53),
		"IPv4 from no address":          udp(me.at("0.0.0.0"), far, 5000, 53),
		"IPv4 from another MAC":         udp(me.as(macOf(9)), far, 5000, 53),
		"IPv6 from another address":     udp(me6.at("2001:db8::9"), far6, 5000, 53),
		"DHCP from another address":     udp(me.at("192.0.2.9"), everyone, 68, 67),
		"DHCP from another MAC":         udp(me.at("0.0.0.0").as(far.mac), everyone, 68, 67),
		"DHCP server":                   udp(me, everyone, 67, 68),
		"DHCPv6 server":                 udp(linkLocal, far6, 547, 546),
		"router advertisement":          nd(linkLocal, routerAdvertisement, me6),
		"redirect":                      nd(linkLocal, redirect, far6),
		"advertisement of another":      nd(me6, neighbourAdvertisement, far6),
		"advertisement from other MAC":  nd(me6.as(far.mac), neighbourAdvertisement, me6),
		"solicitation from another":     nd(me6.at("2001:db8::9"), neighbourSolicitation, far6),
		"duplicate detection of others": nd(nobody6, neighbourSolicitation, far6),
		"another ethertype":             other(me, broadcast, 0x4009),
		"permitted, from another MAC":   other(me.as(far.mac), broadcast, 0x4008),
	}
	welcome := map[string][]byte{
		"ARP":                  arp(far, me.mac, 0x0806),
		"DHCP offer":           udp(far, me, 67, 68),
		"DHCPv6 reply":         udp(far6, linkLocal, 547, 546),
		"router advertisement": discovery(far6, me6, routerAdvertisement, far6.ip).frame(),
		"solicitation":         discovery(far6, me6, neighbourSolicitation, me6.ip).frame(),
		"advertisement":        discovery(far6, me6, neighbourAdvertisement, far6.ip).frame(),
		"permitted ethertype":  other(far, me.mac, 0x4008),
	}
	for _, group := range []string{"closed", "open", "stateless"} {
		h.wire(guest(1, group))
		for what, frame := range needed {
			h.expectFrames(group+": "+what, "p1", [][]byte{frame}, flooded...)
		}
		for what, frame := range forged {
			h.expectFrames(group+": "+what, "p1", [][]byte{frame})
		}
		for what, frame := range welcome {
			h.expectFrames(group+": receiving "+what, uplink, [][]byte{frame}, "p1")
		}
		h.expect(group+": receiving a DHCP offer to all", packet{src: far, dst: me.as(broadcast), protocol: protoUDP, sport: 67, dport: 68}, interfaces[:guestPorts]...)
		h.expectFrames(group+": receiving another ethertype", uplink, [][]byte{other(far, me.mac, 0x4009)})
	}

	trusted := guest(1)
	trusted.DeviceOwner = "network:dhcp"
	for _, p := range []pipeline.Port{trusted, unfiltered(1)} {
		h.wire(p)
		h.expectFrames("an unfiltered DHCP server", "p1", [][]byte{forged["DHCP server"]}, flooded...)
		h.expectFrames("unfiltered ARP", "p1", [][]byte{forged["ARP for another address"]}, flooded...)
		h.passes("anything to an unfiltered port", h.open(far, me, protoTCP, 22))
	}
}

func TestAllowedAddressPairs(t *testing.T) {
	t.Parallel()
	h := newHost(t, Options{})
	h.wireListeners(2)
	h.setGroup("web", tcpIn(80), anyOut)
	h.setGroup("mail", tcpIn(25), tcpIn(80))
	virtual := resource.MAC{0, 0, 0x5e, 0, 1, 1}
	vip, far := end4(1).as(virtual).at("192.0.2.100"), end4(20)
	a, b := guest(1, "web"), guest(2, "mail")
	a.AllowedAddressPairs = []resource.AddressPair{pair(virtual, vip.ip)}
	h.wire(a, guest(3, "web"))
	h.connect(far, vip, 80)
	h.connect(vip, far, 443)
	h.expectFrames("ARP for the pair", "p1", [][]byte{arp(vip, broadcast, 0x0806)}, flooded...)
	h.blocked("the pair's address from the port's MAC", h.open(vip.as(a.MAC), far, protoTCP, 443))

	b.AllowedAddressPairs = []resource.AddressPair{pair(virtual, vip.ip), pair(a.MAC, vip.ip), pair(broadcast, vip.ip)}
	h.wire(b)
	for _, client := range []end{far, end4(3)} {
		// The address may be live on another host.
		var out []string
		if client != far {
			out = []string{uplink}
		}
		h.expect("what both holders allow", h.open(client, vip, protoTCP, 80), append([]string{"p1", "p2"}, out...)...)
		h.expect("what one allows", h.open(client, vip, protoTCP, 25), append([]string{"p2"}, out...)...)
		h.expect("what neither allows", h.open(client, vip, protoTCP, 22), out...)
		h.expect("another address at the pair's MAC", h.open(client, vip.at("192.0.2.101"), protoTCP, 80), out...)
		h.expect("a port's own MAC in another's pair", h.open(client, end4(1), protoTCP, 80), "p1")
	}
	h.expectFrames("broadcast in a pair", uplink, [][]byte{arp(far, broadcast, 0x0806)}, "p1", "p2", "p3", "p4", "p5")
	h.expect("a closed port in a broadcast frame", h.open(far, vip.as(broadcast), protoTCP, 25), "p2", "p3", "p4", "p5")
	p := h.connect(vip, far, 443)
	h.expect("a reply to one holder", p.reply(), "p1")
	h.alive("a connection that the other holder refuses", p)
	vip.port = "p2"
	served := h.connect(far, vip, 25)
	h.expect("an error about a connection that one holder refuses", unreachable(end4(21), served.reply()), "p2")

	h.unwire(a.ID)
	h.expect("the holder that stays", h.open(far, vip, protoTCP, 80), "p2")
}

func TestPairCannotCaptureAnUnfilteredPort(t *testing.T) {
	t.Parallel()
	for _, direct := range []bool{false, true} {
		h := newHostWith(t, hostOptions{direct: direct})
		h.setGroup("open", anyIn, anyOut)
		thief, router := guest(1, "open"), guest(3)
		router.DeviceOwner = "network:router_interface"
		thief.AllowedAddressPairs = []resource.AddressPair{pair(macOf(2), end4(100).ip), pair(macOf(3), end4(100).ip)}
		h.wire(thief, unfiltered(2), router, guest(4, "open"))
		h.receivers("p3", arp(end4(3), broadcast, 0x0806))
		for _, owner := range []end{end4(2), end4(3)} {
			for _, client := range []end{end4(4), end4(20)} {
				h.expect("a frame for the MAC's owner", h.open(client, owner.at("192.0.2.100"), protoTCP, 80), owner.port)
			}
		}
		h.unwire(router.ID)
		h.expect("a MAC that no local port owns", h.open(end4(20), end4(3).at("192.0.2.100"), protoTCP, 80), "p1", "p2")
	}
}

func TestDiscoveryInFragments(t *testing.T) {
	t.Parallel()
	h := newHost(t, Options{})
	h.wireListeners(2)
	h.setGroup("open", anyIn6, anyOut6)
	h.setGroup("stateless", anyIn6, anyOut6)
	for i, group := range []string{"open", "stateless"} {
		h.wire(guest(1, group))
		for _, kind := range []uint8{routerAdvertisement, neighbourAdvertisement, redirect} {
			forged := packet{src: end6(1), dst: allNodes, protocol: protoICMPv6, kind: kind, sport: uint16(i<<8) | uint16(kind)}
			h.expectFrames(group+": forged discovery", "p1", forged.fragments())
		}
		ping := packet{src: end6(1), dst: allNodes, protocol: protoICMPv6, kind: 128, sport: uint16(i + 1)}
		h.expectFrames(group+": a large ping", "p1", ping.fragments(), flooded...)
	}
}

func TestNoWayRoundTheIngressFilter(t *testing.T) {
	t.Parallel()
	h := newHost(t, Options{})
	h.setGroup("web", tcpIn(80), rule{Direction: resource.Ingress, IPv6: true, Protocol: protoTCP, PortMin: 80, PortMax: 80})
	h.wire(guest(1, "web"), unfiltered(2))
	for _, addressed := range []func(int) end{end4, end6} {
		victim, neighbour := addressed(1), addressed(2)
		h.receivers("p2", arp(end4(2).as(victim.mac), broadcast, 0x0806))
		for _, src := range []end{neighbour, addressed(20)} {
			for _, dst := range []end{victim, victim.as(broadcast), victim.as(allNodes.mac)} {
				h.passes("an allowed port, after the neighbour claimed the MAC", h.open(src, dst, protoTCP, 80))
				if h.arrives(h.open(src, dst, protoUDP, 53)) {
					t.Errorf("a packet from %s in a frame for %s got to a closed port", src.port, dst.mac)
				}
			}
		}
		h.blocked("a guest's own tag", h.open(neighbour.tagged(1), victim, protoTCP, 80))
		h.blocked("a closed port behind a priority tag", h.open(neighbour.tagged(0xa000), victim, protoTCP, 22))
		inner := h.open(neighbour.tagged(1), victim, protoTCP, 80).frame()
		h.expectFrames("a second tag", uplink, [][]byte{ethernet(addressed(20), victim.mac, 0x8100, inner[14:])})
		inner = h.open(neighbour.tagged(0xa000), victim, protoUDP, 53).frame()
		h.expectFrames("a second tag in a broadcast", uplink, [][]byte{ethernet(addressed(20), broadcast, 0x8100, inner[14:])})
		h.expectFrames("two priority tags", "p2", [][]byte{ethernet(neighbour.tagged(0xa000), broadcast, 0x8100, inner[14:])})
	}
	group := end{mac: resource.MAC{1, 0, 0x5e, 0, 0, 18}, ip: netip.MustParseAddr("224.0.0.18")}
	h.wireListeners(3)
	h.expect("true multicast", h.open(end4(20), group, 112, 0), "p1", "p2", "p3", "p4", "p5")
	h.blocked("multicast with no egress rule", h.open(end4(1), group, 112, 0))
}

// S7.
func TestUnicastIsNotFlooded(t *testing.T) {
	t.Parallel()
	for _, direct := range []bool{false, true} {
		h := newHostWith(t, hostOptions{direct: direct})
		h.setGroup("open", anyIn, anyOut)
		router := guest(5)
		router.DeviceOwner = "network:ha_router_replicated_interface"
		h.wire(guest(1, "open"), guest(2, "open"), unfiltered(3), unfiltered(4), router)
		// Until then these two could be behind any port without port security.
		h.receivers("p5", arp(end4(5), broadcast, 0x0806))
		h.receivers(uplink, arp(end4(20), broadcast, 0x0806))
		peers := []int{1, 2, 3, 4, 5, 20}
		for _, a := range peers {
			for _, b := range slices.DeleteFunc(slices.Clone(peers), func(n int) bool { return n == a }) {
				p := h.open(end4(a), end4(b), protoUDP, 53)
				h.expect("a request", p, p.dst.port)
				h.expect("its reply", p.reply(), p.src.port)
			}
		}
		unknown := []string{"p3", "p4", uplink}
		if direct {
			unknown = []string{uplink}
		}
		hidden := end4(3).as(macOf(30))
		h.expect("an address that has not been seen", h.open(end4(1), hidden, protoUDP, 53), unknown...)
		h.receivers("p3", arp(hidden, macOf(1), 0x0806))
		h.changed = true
		h.expect("an address behind a port", h.open(end4(1), hidden, protoUDP, 53), "p3")
		h.expect("that address, from another host", h.open(end4(20), hidden, protoUDP, 53), "p3")
	}
}

func TestFramesFollowARouterThatFailsOver(t *testing.T) {
	t.Parallel()
	h := newHost(t, Options{})
	h.setGroup("open", anyIn, anyOut)
	router := guest(5)
	router.DeviceOwner = "network:ha_router_replicated_interface"
	h.wire(guest(1, "open"), guest(2, "open"), router)
	for _, live := range []end{end4(20).as(router.MAC), end4(5)} {
		h.receivers(live.port, arp(live, broadcast, 0x0806))
		h.changed = true
		h.expect("a packet for the router", h.open(end4(1), live, protoUDP, 53), live.port)
	}
}
