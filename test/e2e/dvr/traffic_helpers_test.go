package dvr_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	pingInterval = 20 * time.Millisecond
	// slowPingInterval leaves the emulator time for other work.
	slowPingInterval = 100 * time.Millisecond
)

// seen is a guest's or a router's frame, without any tunnel's headers.
type seen struct {
	src, dst resource.MAC
	from, to netip.Addr
	// arpFor is the target of an ARP message, and solicits that of a neighbour solicitation.
	arpFor, solicits netip.Addr
}

func parse(frame []byte) (s seen) {
	for _, layer := range testlab.Decode(frame).Layers() {
		switch l := layer.(type) {
		case *layers.Ethernet:
			s = seen{src: resource.MAC(l.SrcMAC), dst: resource.MAC(l.DstMAC)}
		case *layers.ARP:
			s.arpFor, _ = netip.AddrFromSlice(l.DstProtAddress)
		case *layers.ICMPv6NeighborSolicitation:
			s.solicits, _ = netip.AddrFromSlice(l.TargetAddress)
		case gopacket.NetworkLayer:
			s.from, _ = netip.AddrFromSlice(l.NetworkFlow().Src().Raw())
			s.to, _ = netip.AddrFromSlice(l.NetworkFlow().Dst().Raw())
		}
	}
	return s
}

func between(from, to netip.Addr) func([]byte) bool {
	return func(frame []byte) bool { s := parse(frame); return s.from == from && s.to == to }
}

// route is a guest's way to an address.
type route struct {
	from *cloudlab.Guest
	to   netip.Addr
}

// eastWest leads across hosts into each kind of network, in both families.
func (c *cloud) eastWest() []route {
	return []route{
		{c.vxlan.a, c.vlan.b.IP}, {c.vlan.a, c.flat.b.IP}, {c.flat.a, c.vxlan.b.IP}, {c.vlan.a, c.vxlan.b.IP6}, {c.vxlan.a, c.vlan.b.IP6},
	}
}

// routes adds the ways out through the SNAT host.
func (c *cloud) routes() []route {
	return append(c.eastWest(), route{c.vxlan.a, c.outside.IP}, route{c.vlan.a, c.outside.IP}, route{c.flat.a, c.outside.IP})
}

func (c *cloud) await(routes []route) {
	for _, r := range routes {
		testlab.Within(c.t, routerLimit, fmt.Sprintf("%s to reach %s", r.from.IP, r.to), func() bool { return r.from.Ping(r.to) })
	}
}

// assertRouted pings, and checks the source of the request on the sender's cable and at the target.
func (c *cloud) assertRouted(t *testing.T, from *cloudlab.Guest, n *network, to *cloudlab.Guest, addr netip.Addr) {
	t.Helper()
	from.AwaitPing(addr)
	request := between(from.IP, addr)
	if addr.Is6() {
		request = between(from.IP6, addr)
	}
	sender := c.a
	if from.Host == c.b.Host {
		sender = c.b
	}
	arrived, cable := to.Link().Capture(), sender.Link(n.cable).Capture()
	from.AwaitPing(addr)
	if got, want := parse(arrived.Await("the request to arrive", request)).src, c.gatewayMAC(n, addr); got != want && c.runsOurs(to.Host) {
		t.Errorf("%s to %s: the guest sees the source %s, want the router's %s", from.IP, addr, got, want)
	}
	if from.Host == to.Host {
		if left := cable.Matching(request); len(left) > 0 {
			t.Errorf("%s to %s: what is routed within the host has left it", from.IP, addr)
		}
	} else if got, want := parse(cable.Await("the request to leave", request)).src, c.dvrMAC(sender.Compute); got != want {
		t.Errorf("%s to %s: the source on the cable is %s, want the host's %s", from.IP, addr, got, want)
	}
}

// assertFiltered has two guests of host b ping one on a network of host a, which must hear only the friend.
func (c *cloud) assertFiltered(t *testing.T, stranger, friend *cloudlab.Guest, n *network, to *cloudlab.Guest) {
	t.Helper()
	arrived, cable := to.Link().Capture(), c.b.Link(n.cable).Capture()
	forbidden := between(stranger.IP, to.IP)
	testlab.Eventually(t, "the stranger's request to be routed", func() bool {
		stranger.PingWithin(to.IP, 50*time.Millisecond)
		return len(cable.Matching(forbidden)) > 0
	})
	friend.AwaitPing(to.IP)
	if len(arrived.Matching(forbidden)) > 0 {
		t.Errorf("%s: a routed packet went past the guest's groups", n.Type)
	}
}

// runsOurs matters as the Python agent restores one MAC address for both of a guest's families.
func (c *cloud) runsOurs(h *cloudlab.Host) bool { return h == c.a.Host || !c.b.Python.Running() }

// assertEastWest tries each kind of network as the target: across hosts in both directions, and within host a.
func (c *cloud) assertEastWest(t *testing.T) {
	t.Helper()
	for _, pair := range [][2]*network{{c.vxlan, c.vlan}, {c.vlan, c.vxlan}, {c.vxlan, c.flat}} {
		from, n := pair[0], pair[1]
		for _, guests := range [][2]*cloudlab.Guest{{from.a, n.b}, {from.b, n.a}, {from.a, n.a}} {
			to := guests[1]
			c.assertRouted(t, guests[0], n, to, to.IP)
			if to.IP6.IsValid() {
				c.assertRouted(t, guests[0], n, to, to.IP6)
			}
		}
	}
}

// assertSNAT goes out from each network. The outside can answer only a translated address.
func (c *cloud) assertSNAT(t *testing.T, networks ...*network) {
	t.Helper()
	for _, n := range networks {
		cable := c.a.Link(n.cable).Capture()
		n.a.AwaitPing(c.outside.IP)
		if got, want := parse(cable.Await("the request to leave", between(n.a.IP, c.outside.IP))).src, c.dvrMAC(c.a.Compute); got != want {
			t.Errorf("%s: the source on the way to the SNAT host is %s, want %s", n.Type, got, want)
		}
		n.b.AwaitPing(c.outside.IP)
	}
}

// assertNoLeak looks at all that a host has sent since the last call.
func (c *cloud) assertNoLeak(t *testing.T, h *host) {
	t.Helper()
	for name, cable := range h.cables {
		leaked := cable.Matching(func(frame []byte) bool {
			s := parse(frame)
			return slices.Contains(c.routerMACs, s.src) || slices.Contains(c.routerMACs, s.dst)
		})
		if len(leaked) > 0 {
			t.Errorf("%s sent %d frames with a router's MAC on %s, first %x", h.Name, len(leaked), name, leaked[0])
		}
		cable.Reset()
	}
}

type pings []*cloudlab.Pinger

func (c *cloud) startPings(routes []route, interval time.Duration) (all pings) {
	c.await(routes)
	for _, r := range routes {
		all = append(all, r.from.StartPing(r.to, interval))
	}
	all.flow()
	return all
}

func (all pings) flow() {
	for _, p := range all {
		p.AwaitReplies(3)
	}
}

// stop ends the pings, of which each may have lost the given number.
func (all pings) stop(t *testing.T, mayLose int) {
	t.Helper()
	all.flow()
	for i, p := range all {
		if stats := p.Stop(); stats.Lost > mayLose || stats.Duplicates > 0 {
			t.Errorf("ping %d: %+v", i, stats)
		}
	}
}
