package neutron_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

func TestL2population(t *testing.T) {
	needLongRun(t)
	p := mixedPair(agentlab.Cloud(t), cloudlab.AgentConfig{L2Population: true}, allTypes...)
	// With three ACTIVE ports on a host, the server sends a network's table only if it is asked to.
	neighbour := p.a.BootActive(p.on("vxlan").Network, cloudlab.Port{})
	another := p.a.BootActive(p.on("vxlan").Network, cloudlab.Port{})

	agentlab.Step(t, "each network keeps to its segment", p.checkSegments)
	agentlab.Step(t, "ARP responder", p.checkResponder)
	agentlab.Step(t, "kill -9 costs nothing", func(t *testing.T) { p.checkCheapRestart(t, len(tunnelTypes)) })
	agentlab.Step(t, "late entries never shrink the flood", p.checkLateEntries)
	agentlab.Step(t, "a mixed update", p.checkMixedUpdate)
	agentlab.Step(t, "a router fails over", p.checkFailover)

	agentlab.Step(t, "the switch restarts", func(t *testing.T) {
		b := openBus(p.a)
		p.a.RestartSwitch()
		testlab.Eventually(t, "every table to be asked for", func() bool { return len(b.reportedUp(p.a, true)) >= len(tunnelTypes) })
		p.awaitTraffic()
	})

	agentlab.Step(t, "the host reboots and ports trickle in", func(t *testing.T) {
		guests := []*cloudlab.Guest{neighbour, another}
		for _, s := range p.spans {
			guests = append(guests, s.a)
		}
		p.a.Ours.Kill()
		for _, g := range guests {
			g.Unplug()
		}
		p.a.RestartSwitch()
		// Later steps wait for tunnel ports to go, and none does during a grace period.
		p.a.Reconfigure("[agent]\nl2pop_grace_period = 1")
		p.a.StartOurs()
		p.a.awaitTunnels(p.b.TunnelIP, 0)
		for _, g := range guests {
			g.Plug()
			p.a.AwaitActive(g.PortID)
		}
		p.awaitTraffic()
	})

	agentlab.Step(t, "live migration", p.checkMigration)

	agentlab.Step(t, "a tunnel port goes with its last user", func(t *testing.T) {
		s := p.on("gre")
		p.a.awaitTunnels(p.b.TunnelIP, len(tunnelTypes))
		for _, g := range []*cloudlab.Guest{s.b, s.a} {
			g.Unplug()
			p.a.awaitTunnels(p.b.TunnelIP, len(tunnelTypes)-1)
			p.server.AwaitStatus(g.PortID, "DOWN")
			g.Plug()
			p.awaitActive(g)
			p.awaitTraffic()
		}
	})

	p.tradePlaces(t)
}

func (p *pair) checkResponder(t *testing.T) {
	for _, kind := range tunnelTypes {
		s := p.on(kind)
		testlab.Eventually(t, "the responder to answer on "+kind, func() bool { return answeredLocally(s.a, s.b.Endpoint()) })
		if answeredLocally(s.a, testlab.NewEndpoint("nobody", 1)) {
			t.Errorf("on %s, a request for an unknown address was kept from the other hosts", kind)
		}
	}
	s := p.on("vxlan")
	g := p.b.BootActive(s.Network, cloudlab.Port{})
	before, after := g.Endpoint(), testlab.Endpoint{MAC: g.Endpoint().MAC, IP: netip.MustParseAddr("203.0.113.1")}
	testlab.Eventually(t, "the responder to learn of a new port", func() bool { return answeredLocally(s.a, before) })
	p.server.UpdatePort(g.PortID, cloudlab.Port{FixedIPs: []cloudlab.FixedIP{{IP: after.IP.String()}}})
	testlab.Eventually(t, "it to follow a change of address", func() bool { return answeredLocally(s.a, after) && !answeredLocally(s.a, before) })
	p.server.Delete("ports", g.PortID)
	testlab.Eventually(t, "it to forget a deleted port", func() bool { return !answeredLocally(s.a, after) })
}

func (p *pair) checkLateEntries(t *testing.T) {
	h, s, b := p.a, p.on("vxlan"), openBus(p.a)
	peers := []netip.Addr{h.absentPeer(3), h.absentPeer(4), h.absentPeer(5)}
	everyone := append([]netip.Addr{p.b.TunnelIP}, peers...)
	flood := func() []netip.Addr { return endpointsOf(s.a, broadcast(s.a)) }
	for _, peer := range peers {
		b.tell(h, map[string]fdb{s.ID: entries(s.Network, peer)})
	}
	testlab.Eventually(t, "broadcasts to go to all peers", func() bool { return slices.Equal(flood(), everyone) })

	h.RestartOurs("[agent]\nl2pop_grace_period = 600")
	for i, peer := range peers {
		if got := flood(); !slices.Equal(got, everyone) {
			t.Errorf("with %d peers heard from, broadcasts go to %v", i, got)
		}
		remote := testlab.NewEndpoint("late", byte(250+i))
		b.tell(h, map[string]fdb{s.ID: entries(s.Network, peer, remote)})
		testlab.Eventually(t, "unicast to go to one peer", func() bool {
			return slices.Equal(endpointsOf(s.a, testlab.TCP(s.a.Endpoint(), remote, 80)), []netip.Addr{peer})
		})
	}

	// This time they are never heard from again.
	h.RestartOurs("[agent]\nl2pop_grace_period = 1")
	for _, peer := range peers {
		h.awaitTunnels(peer, 0)
	}
	h.Settle()
	awaitBroadcast(t, s.a, s.b)
	if got := flood(); !slices.Equal(got, everyone[:1]) {
		t.Errorf("after the grace period, broadcasts go to %v", got)
	}
	h.RestartOurs("")
}

func (p *pair) checkMixedUpdate(t *testing.T) {
	h, s, vlan := p.a, p.on("geneve"), p.on("vlan")
	peer, onVLAN := h.absentPeer(6), h.absentPeer(7)
	v4, v6, tagged := testlab.NewEndpoint("v4", 240), testlab.NewEndpoint("v6", 241), testlab.NewEndpoint("tagged", 242)
	listed := v6
	listed.IP = netip.MustParseAddr("2001:db8:1::251")
	openBus(h).tell(h, map[string]fdb{s.ID: entries(s.Network, peer, listed, v4), vlan.ID: entries(vlan.Network, onVLAN, tagged)})
	for _, remote := range []testlab.Endpoint{v4, v6} {
		testlab.Eventually(t, "unicast to go to its peer alone", func() bool {
			return slices.Equal(endpointsOf(s.a, testlab.TCP(s.a.Endpoint(), remote, 80)), []netip.Addr{peer})
		})
	}
	h.Settle()
	answers := h.Switch.Ofctl("dump-flows", "br-tun", "table=21")
	if !answeredLocally(s.a, v4) || strings.Contains(answers, v6.MAC.String()) || strings.Contains(answers, tagged.MAC.String()) {
		t.Errorf("want an answer for the IPv4 address on the tunnel network alone:\n%s", answers)
	}
	deliver(vlan.a.Link(), vlan.b.Link(), testlab.ARP(vlan.a.Endpoint(), tagged.IP))
	if tunnels := h.tunnelsTo(onVLAN); len(tunnels) > 0 {
		t.Errorf("a VLAN network got tunnels: %v", tunnels)
	}
}

// checkFailover moves addresses between hosts with no word from the server.
func (p *pair) checkFailover(t *testing.T) {
	h, s, b := p.a, p.on("vxlan"), openBus(p.a)
	old := h.absentPeer(8)
	open := cloudlab.Port{PortSecurity: new(false)}
	there, here := p.b.BootActive(s.Network, open), h.BootActive(s.Network, open)
	awaitBroadcast(t, there, s.a)
	byARP, byAdvertisement, comingHere := testlab.NewEndpoint("r1", 250), testlab.NewEndpoint("r2", 251), testlab.NewEndpoint("r3", 252)
	b.tell(h, map[string]fdb{s.ID: entries(s.Network, old, byARP, byAdvertisement, comingHere)})
	goesTo := func(router testlab.Endpoint, endpoint netip.Addr) func() bool {
		return func() bool {
			return slices.Equal(endpointsOf(s.a, testlab.TCP(s.a.Endpoint(), router, 80)), []netip.Addr{endpoint})
		}
	}
	for router, announcement := range map[testlab.Endpoint][]byte{
		byARP: testlab.ARP(byARP, byARP.IP), byAdvertisement: advertisement(byAdvertisement, netip.MustParseAddr("2001:db8:1::1")),
	} {
		testlab.Eventually(t, "unicast to go to the old host", goesTo(router, old))
		deliver(there.Link(), s.a.Link(), announcement)
		testlab.Eventually(t, "unicast to follow one announcement", goesTo(router, p.b.TunnelIP))
		deliver(s.a.Link(), there.Link(), testlab.TCP(s.a.Endpoint(), router, 80))
	}
	// The responder knows this address, and must not swallow its announcement.
	deliver(here.Link(), s.b.Link(), testlab.ARP(comingHere, comingHere.IP))

	// What was learned gives way to the server's word, also to one that comes before a restart's first pass.
	next := h.absentPeer(9)
	b.tell(h, map[string]fdb{s.ID: entries(s.Network, next)})
	testlab.Eventually(t, "a tunnel to the next host", func() bool { return slices.Contains(endpointsOf(s.a, broadcast(s.a)), next) })
	h.Ours.Stop()
	h.Reconfigure(agentlab.NoSavedState)
	defer h.Reconfigure("")
	p.server.Neutron.Freeze()
	defer p.server.Neutron.Thaw()
	connections := h.Logged("connected to the message bus")
	h.Ours.Start()
	testlab.Eventually(t, "the agent to connect", func() bool { return h.Logged("connected to the message bus") > connections })
	b.tell(h, map[string]fdb{s.ID: entries(s.Network, next, byARP)})
	p.server.Neutron.Thaw()
	testlab.Eventually(t, "unicast to go where the server says", goesTo(byARP, next))
}

// checkMigration takes Nova's steps, from the Python agent's host to ours and back.
func (p *pair) checkMigration(t *testing.T) {
	s, c := p.on("vxlan"), p.server
	migrate := func(source *cloudlab.Guest, to *host, whileInactive func(target *cloudlab.Guest)) *cloudlab.Guest {
		c.CreateBinding(source.PortID, to.Host)
		c.UpdatePort(source.PortID, cloudlab.Port{Profile: &cloudlab.Profile{MigratingTo: to.Name}})
		target := to.AddGuest(source.GuestSpec)
		whileInactive(target)
		c.ActivateBinding(source.PortID, to.Host)
		return target
	}
	settle := func(source, target *cloudlab.Guest) {
		source.Unplug()
		c.DeleteBinding(source.PortID, source.Host)
		p.awaitActive(target)
		for _, peer := range []*cloudlab.Guest{s.a, s.b} {
			testlab.Eventually(t, "the migrated guest to answer "+peer.Name, func() bool {
				target.Announce()
				return peer.Ping(target.IP)
			})
		}
	}

	first := p.b.BootActive(s.Network, cloudlab.Port{})
	s.a.AwaitPing(first.IP)
	second := migrate(first, p.a, func(target *cloudlab.Guest) {
		p.a.AwaitActive(target.PortID)
		p.a.Settle()
		heard := s.b.Link().Capture()
		target.Announce()
		heard.Await("the first RARP, on the other host", func(frame []byte) bool {
			return testlab.Layer[*layers.Ethernet](frame).EthernetType == cloudlab.EthernetTypeRARP
		})
	})
	settle(first, second)
	// The Python agent acts on a deactivated binding at its next pass, and would then unplug the guest that has come back.
	p.b.AwaitPythonRest()

	third := migrate(second, p.b, func(target *cloudlab.Guest) {
		awaitBroadcast(t, target, s.b)
		// The guest still runs on the source.
		deliver(second.Link(), s.a.Link(), broadcast(second))
	})
	p.a.AwaitPort(second.PortID, control.PortDown, "bound to host")
	assertShut(t, s, second)
	settle(second, third)
}
