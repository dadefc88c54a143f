package dvr_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

type floatingIP struct {
	NetworkID string     `json:"floating_network_id"`
	PortID    string     `json:"port_id"`
	Address   netip.Addr `json:"floating_ip_address,omitzero"`
}

func (c *cloud) createFloatingIP(portID string) netip.Addr {
	return cloudlab.Create(c.server, "floatingips", "floatingip", floatingIP{NetworkID: c.public.ID, PortID: portID}).Address
}

// floatingGuest is a guest of host a that the outside knows by a floating IP.
type floatingGuest struct {
	*cloudlab.Guest
	network         *network
	fixed, floating netip.Addr
}

// edge is a cloud with a distributed router and floating IPs. The outside is on the SNAT host.
type edge struct {
	*cloud
	distributed, centralised []floatingGuest
	// closed has a floating IP, and a group that lets nothing in.
	closed floatingGuest
}

// TestFloatingIPs has the fewest ports that show each way through a distributed router, so that it can run under emulation.
func TestFloatingIPs(t *testing.T) {
	e := newEdge(newCloud(t))
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"between networks and hosts", e.routesEastWest},
		{"the search for the IPv6 gateway stays on the host", e.keepsSolicitations},
		{"SNAT", e.translates},
		{"distributed", e.floatsAtTheGuest},
		{"centralised", e.floatsAtTheGateway},
		{"trace", e.tracesAllTheWay},
		{"security groups", e.filtersTheOutside},
		{"kill -9", e.floatsThroughKill},
	} {
		agentlab.Step(t, step.name, func(t *testing.T) {
			defer e.assertNoLeak(t, e.a)
			defer e.assertNoLeak(t, e.b)
			step.run(t)
		})
	}
}

func newEdge(c *cloud) *edge {
	e := &edge{cloud: c}
	c.a, c.b = c.addHost(computeMode), c.addHost(gatewayMode)
	c.vxlan = c.addNetwork(cloudlab.Network{Type: "vxlan"}, cloudlab.Underlay, "10.0.1.0/24", "2001:db8:1::/64")
	c.vlan = c.addNetwork(cloudlab.Network{Type: "vlan"}, cloudlab.Physnet1, "10.0.2.0/24")
	pingable := []string{c.server.CreateSecurityGroup(cloudlab.SecurityGroup{Name: "ping"}, cloudlab.Rule{Protocol: "icmp"}).ID}
	closed := []string{c.server.CreateSecurityGroup(cloudlab.SecurityGroup{Name: "closed"}).ID}
	c.awaitAgents(c.a, c.b)

	c.router = c.createRouter(router{Distributed: true})
	for _, n := range []*network{c.vxlan, c.vlan} {
		c.attach(c.router, n)
		n.a, n.b = c.boot(c.a, n, cloudlab.Port{SecurityGroups: pingable}), c.boot(c.b, n, cloudlab.Port{SecurityGroups: pingable})
		e.distributed = append(e.distributed, e.bootFloatingGuest(n, pingable))
		e.centralised = append(e.centralised, e.bootWithVirtualIP(n, pingable))
	}
	e.closed = e.bootFloatingGuest(c.vxlan, closed)
	c.outside = c.b.Boot(c.public, cloudlab.Port{PortSecurity: new(false)})
	c.setRouterUp(c.router, true)
	c.await(e.routes())
	return e
}

func (e *edge) bootFloatingGuest(n *network, groups []string) floatingGuest {
	g := e.boot(e.a, n, cloudlab.Port{SecurityGroups: groups})
	return floatingGuest{g, n, g.IP, e.createFloatingIP(g.PortID)}
}

// bootWithVirtualIP gives a guest the address of an unbound port, as a load balancer has. The floating IP of such a
// port is on the SNAT host.
func (e *edge) bootWithVirtualIP(n *network, groups []string) floatingGuest {
	virtual := e.server.CreatePort(cloudlab.Port{NetworkID: n.ID, FixedIPs: []cloudlab.FixedIP{{SubnetID: n.subnets[0].ID}}})
	addr := virtual.FixedIPs[0].IP
	g := e.boot(e.a, n, cloudlab.Port{SecurityGroups: groups, AllowedAddressPairs: []cloudlab.AddressPair{{IP: addr}}})
	g.Run("ip", "address", "add", addr+"/32", "dev", g.Link().Device)
	g.Run("ip", "route", "replace", "default", "via", n.subnets[0].GatewayIP, "src", addr)
	return floatingGuest{g, n, netip.MustParseAddr(addr), e.createFloatingIP(virtual.ID)}
}

func (e *edge) routes() (all []route) {
	for i, n := range []*network{e.vxlan, e.vlan} {
		all = append(all, route{n.a, e.outside.IP}, route{e.outside, e.distributed[i].floating}, route{e.outside, e.centralised[i].floating})
	}
	return append(all, route{e.vxlan.a, e.vlan.b.IP}, route{e.vlan.a, e.vxlan.b.IP})
}

func (c *cloud) routesEastWest(t *testing.T) {
	for _, pair := range [][2]*network{{c.vxlan, c.vlan}, {c.vlan, c.vxlan}} {
		from, n := pair[0], pair[1]
		c.assertRouted(t, from.a, n, n.b, n.b.IP)
		c.assertRouted(t, from.b, n, n.a, n.a.IP)
		c.assertRouted(t, from.a, n, n.a, n.a.IP)
	}
}

// keepsSolicitations sends them in turn, so that the datapath's cached flow for one could decide for the other.
func (e *edge) keepsSolicitations(t *testing.T) {
	n := e.vxlan
	gateway := netip.MustParseAddr(n.subnets[1].GatewayIP)
	// This has the gateway's last three bytes, and so the same multicast group.
	nobody := netip.MustParseAddr("2001:db8:1:0:1::1")
	asksFor := func(addr netip.Addr) func([]byte) bool {
		return func(frame []byte) bool { return parse(frame).solicits == addr }
	}
	cable := e.a.Link(n.cable).Capture()
	for range 2 {
		n.a.ForgetNeighbours()
		n.a.AwaitPing(gateway)
		n.a.PingWithin(nobody, time.Millisecond)
		cable.Await("another search to leave the host", asksFor(nobody))
		if len(cable.Matching(asksFor(gateway))) > 0 {
			t.Error("the search for the gateway left the host")
		}
		cable.Reset()
	}
}

func (e *edge) translates(t *testing.T) { e.assertSNAT(t, e.vxlan, e.vlan) }

// assertFloats pings in both directions, and returns a capture of what the guest's host has sent meanwhile on a cable.
func (e *edge) assertFloats(f floatingGuest, cable cloudlab.Segment) *cloudlab.Capture {
	sent, inside, outside := e.a.Link(cable).Capture(), f.Link().Capture(), e.outside.Link().Capture()
	f.AwaitPing(e.outside.IP)
	outside.Await("a request from the floating IP", between(f.floating, e.outside.IP))
	inside.Reset()
	e.outside.AwaitPing(f.floating)
	inside.Await("a request for the fixed IP", between(e.outside.IP, f.fixed))
	return sent
}

func (e *edge) floatsAtTheGuest(t *testing.T) {
	for _, f := range e.distributed {
		own := e.a.Link(f.network.cable).Capture()
		public := e.assertFloats(f, cloudlab.Physnet1)
		if len(public.Matching(between(f.floating, e.outside.IP))) == 0 || len(own.Matching(between(f.fixed, e.outside.IP))) > 0 {
			t.Errorf("%s: the guest's host did not translate", f.network.Type)
		}
	}
}

func (e *edge) floatsAtTheGateway(t *testing.T) {
	for _, f := range e.centralised {
		public := e.a.Link(cloudlab.Physnet1).Capture()
		own := e.assertFloats(f, f.network.cable)
		if len(public.Matching(between(f.floating, e.outside.IP))) > 0 || len(own.Matching(between(f.fixed, e.outside.IP))) == 0 {
			t.Errorf("%s: the SNAT host did not translate", f.network.Type)
		}
	}
}

func (e *edge) filtersTheOutside(t *testing.T) {
	f := e.closed
	seen := e.outside.Link().Capture()
	testlab.Within(t, routerLimit, "an answer to the floating IP", func() bool {
		return f.Ping(e.outside.IP) && len(seen.Matching(between(f.floating, e.outside.IP))) > 0
	})
	if e.outside.Ping(f.floating) {
		t.Error("a request from the outside went past the guest's group")
	}
	e.server.CreateRule(cloudlab.Rule{GroupID: e.server.Port(f.PortID).SecurityGroups[0], Protocol: "icmp", RemotePrefix: e.outside.IP.String() + "/32"})
	e.outside.AwaitPing(f.floating)
}

func (e *edge) floatsThroughKill(t *testing.T) {
	ping := e.startPings(e.routes(), slowPingInterval)
	for _, h := range []*host{e.a, e.b} {
		h.Ours.Kill()
		h.StartOurs()
	}
	ping.stop(t, 0)
}
