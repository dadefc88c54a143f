package nova_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
	"github.com/l2agent/l2agent/rpc/resource"
)

var (
	strangerIP = netip.MustParseAddr("203.0.113.222")
	// virtual is the instance's allowed address pair, as a VRRP router has one.
	virtual = testlab.Endpoint{MAC: resource.MAC{0, 0, 0x5e, 0, 1, 7}, IP: netip.MustParseAddr("203.0.113.221")}
	pairs   = []cloudlab.AddressPair{{IP: virtual.IP.String(), MAC: virtual.MAC.String()}, {IP: "2001:db8::221", MAC: virtual.MAC.String()}}
)

// verdict is a frame, and whether it passes.
type verdict struct {
	what     string
	from, to *cloudlab.Guest
	frame    []byte
	passes   bool
}

func udp(from, to testlab.Endpoint, src, dst layers.UDPPort) []byte {
	return testlab.IPFrame(from, to, layers.IPProtocolUDP, &layers.UDP{SrcPort: src, DstPort: dst})
}

func synAck(from, to testlab.Endpoint, port layers.TCPPort) []byte {
	return testlab.IPFrame(from, to, layers.IPProtocolTCP, &layers.TCP{SrcPort: 443, DstPort: port, SYN: true, ACK: true, Window: 1024})
}

// icmp6 returns a message whose body is all zeros, but for the frame's mark.
func icmp6(from, to testlab.Endpoint, kind uint8) []byte {
	return testlab.IPFrame(from, to, layers.IPProtocolICMPv6, &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(kind, 0)}, gopacket.Payload{43: 0})
}

func ethertype(from, to testlab.Endpoint, kind layers.EthernetType) []byte {
	return testlab.Frame(testlab.Ethernet(from, to, kind), gopacket.Payload{45: 0})
}

// frameVerdicts are those in which the two drivers of Neutron differ, and those beside them.
func (c *hybridCloud) frameVerdicts() []verdict {
	vm, peer, near := c.vm.Guest, c.peer, c.neighbour.Guest
	me, far := vm.Endpoint(), peer.Endpoint()
	me6, far6 := me.At(vm.IP6), far.At(peer.IP6)
	linkLocal := func(e testlab.Endpoint) testlab.Endpoint { return e.At(pipeline.LinkLocal(e.MAC)) }
	group := testlab.Endpoint{MAC: resource.MAC{1, 0, 0x5e, 1, 1, 1}, IP: netip.MustParseAddr("239.1.1.1")}
	everyone := testlab.Everyone.At(netip.MustParseAddr("255.255.255.255"))
	nobody, stranger6 := me.At(netip.IPv4Unspecified()), me.At(netip.MustParseAddr("2001:db8::222"))
	const echoReply, advertisement, redirect, experimental = 129, 134, 137, 200
	return []verdict{
		{"a datagram that a rule allows", peer, vm, udp(far, me, 4000, openPort), true},
		{"a datagram that none does", peer, vm, udp(far, me, 4000, shutPort), false},
		{"sending one that none does", vm, peer, udp(me, far, 4000, shutPort), false},
		{"a datagram for a pair", peer, vm, udp(far, virtual, 4000, openPort), true},
		{"one that no rule allows, for a pair", peer, vm, udp(far, virtual, 4000, shutPort), false},

		{"multicast that a rule allows", peer, vm, udp(far, group, 4000, openPort), true},
		{"multicast that none does", peer, vm, udp(far, group, 4000, shutPort), false},
		{"a neighbour's multicast", near, vm, udp(near.Endpoint(), group, 4000, openPort), true},
		{"a broadcast that a rule allows", peer, vm, udp(far, testlab.Everyone, 4000, openPort), true},
		{"a broadcast that none does", peer, vm, udp(far, everyone, 4000, shutPort), false},
		{"IPv6 multicast", peer, vm, udp(far6, testlab.AllNodes, 4000, openPort), false},

		{"sending another ethertype", vm, peer, ethertype(me, far, 0x88b5), true},
		{"receiving another ethertype", peer, vm, ethertype(far, me, 0x88b5), true},
		{"another ethertype from a forged MAC", vm, peer, ethertype(testlab.NewEndpoint("", 222), far, 0x88b5), false},

		{"an invalid packet that a rule allows", peer, vm, synAck(far, me, openPort), true},
		{"an invalid packet that none does", peer, vm, synAck(far, me, shutPort), false},
		{"sending one that a rule allows", vm, peer, synAck(me, far, openPort), true},
		{"sending an invalid one that none does", vm, peer, synAck(me, far, shutPort), false},

		{"sending ICMPv6 without a rule", vm, peer, icmp6(me6, far6, experimental), true},
		{"sending a redirect", vm, peer, icmp6(linkLocal(me), far6, redirect), true},
		{"sending a router advertisement", vm, peer, icmp6(linkLocal(me), testlab.AllNodes, advertisement), false},
		{"an IPv6 echo request", peer, vm, testlab.Ping(far6, me6), false},
		{"an IPv6 echo reply that was not asked for", peer, vm, icmp6(far6, me6, echoReply), false},
		{"a router advertisement", peer, vm, icmp6(linkLocal(far), testlab.AllNodes, advertisement), true},
		{"one for a port without IPv6", peer, near, icmp6(linkLocal(far), testlab.AllNodes, advertisement), false},

		{"DHCP discovery", vm, peer, udp(nobody, everyone, 68, 67), true},
		{"DHCP discovery by unicast", vm, peer, udp(nobody, far, 68, 67), false},
		{"sending a DHCP answer", vm, peer, udp(me, far, 67, 68), false},
		{"a DHCP answer to all", peer, vm, udp(far, everyone, 67, 68), true},
		{"a DHCP answer for its address", peer, vm, udp(far, me, 67, 68), true},
		{"a DHCP answer for another", peer, vm, udp(far, me.At(strangerIP), 67, 68), false},
		{"a DHCPv6 answer", peer, vm, udp(linkLocal(far), linkLocal(me), 547, 546), true},

		{"sending from a pair", vm, peer, udp(virtual, far, 4000, openPort), true},
		{"sending from a pair's address and its own MAC", vm, peer, udp(me.At(virtual.IP), far, 4001, openPort), false},
		{"sending from a pair's link-local address", vm, peer, icmp6(linkLocal(virtual), far6, experimental), true},
		{"sending from a forged address", vm, peer, udp(me.At(strangerIP), far, 4000, openPort), false},
		{"sending from a forged IPv6 address", vm, peer, icmp6(stranger6, far6, experimental), false},
		{"ARP for a pair's address from its own MAC", vm, peer, testlab.ARP(me.At(virtual.IP), strangerIP), true},
		{"ARP for a forged address", vm, peer, testlab.ARP(me.At(strangerIP), strangerIP), false},
		{"a neighbour advertisement", vm, peer, testlab.Advertisement(me6, testlab.AllNodes, vm.IP6, 0), true},
		{"one for a forged address", vm, peer, testlab.Advertisement(me6, testlab.AllNodes, stranger6.IP, 0), false},
		{"one from a forged address", vm, peer, testlab.Advertisement(stranger6, testlab.AllNodes, vm.IP6, 0), false},
	}
}

// checkVerdicts puts the same frames and connections to whichever agent runs the instance's host.
func (c *hybridCloud) checkVerdicts(t *testing.T) {
	captures := map[*cloudlab.Guest]*cloudlab.Capture{}
	for _, g := range []*cloudlab.Guest{c.vm.Guest, c.peer, c.neighbour.Guest} {
		captures[g] = g.Link().Capture()
	}
	verdicts := c.frameVerdicts()
	for _, v := range verdicts {
		v.from.Link().Inject(v.frame)
	}
	c.checkConnections(t)
	for _, v := range verdicts {
		if arrived := testlab.Find(captures[v.to].Frames(), v.frame) != nil; arrived != v.passes {
			t.Errorf("%s: passes is %t, want %t", v.what, arrived, v.passes)
		}
	}
}

func (c *hybridCloud) checkConnections(t *testing.T) {
	vm, peer, near := c.vm.Guest, c.peer, c.neighbour.Guest
	for _, way := range []struct {
		from, to *cloudlab.Guest
		address  netip.Addr
	}{{peer, vm, vm.IP}, {peer, vm, vm.IP6}, {vm, peer, peer.IP}, {vm, peer, peer.IP6}, {vm, near, near.IP}, {near, vm, vm.IP}} {
		conn, ok := dial(t, way.from, way.to, netip.AddrPortFrom(way.address, openPort), testlab.Patience)
		if !ok {
			t.Fatalf("no connection from %s to %s", way.from.Name, way.address)
		}
		connections{conn}.assertOpenIfClientsSpeak(t)
		_, ok = dial(t, way.from, way.to, netip.AddrPortFrom(way.address, shutPort), 500*time.Millisecond)
		if ok {
			t.Errorf("%s has connected to the shut port of %s", way.from.Name, way.address)
		}
	}
	vm.AwaitPing(peer.IP6) // No rule allows ICMPv6.
}
