package hosts_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

func TestIPv6Endpoints(t *testing.T) {
	c := newCloud(t, 3, cloudlab.AgentConfig{IPv6Tunnels: true})
	c.addTunnelNetworks(0, 1, 2)
	c.publish()
	for _, n := range c.networks {
		n.guests[0].AwaitPing(n.guests[1].IP)
	}
	c.checkBroadcasts()
	c.checkUnicast()
	c.checkOptions("dscp = 63", func(e *envelope) { e.DSCP = 63 })
	c.checkOptions("dscp_inherit = true", func(e *envelope) { e.DSCP = innerDSCP })
}

const innerDSCP = 46

// Each step restarts the agents on the tunnel ports of the one before, so options have to come off as well.
func TestTunnelOptionsOnTheWire(t *testing.T) {
	c := newCloud(t, 2, cloudlab.AgentConfig{})
	c.addTunnelNetworks(0, 1)
	c.publish()
	c.checkOptions("vxlan_udp_port = 8472\ndscp = 10", func(e *envelope) {
		e.DSCP = 10
		if e.Tunnel == "vxlan" {
			e.UDPPort = 8472
		}
	})
	c.checkOptions("dscp = 10\ndscp_inherit = true\ntunnel_csum = true", func(e *envelope) { e.DSCP, e.Sum = innerDSCP, e.Tunnel != "gre" })
	c.checkOptions("dont_fragment = false", func(e *envelope) { e.DF = false })
	c.checkOptions("", func(*envelope) {})
}

// checkOptions restarts the agents with these [agent] options, and waits until each network's frames are
// delivered in an envelope with just this change.
func (c *cloud) checkOptions(options string, change func(*envelope)) {
	c.t.Helper()
	c.reconfigure("[agent]\n" + options)
	cable := c.hosts[0].leaving(cloudlab.Underlay)
	for _, n := range c.networks {
		a, b := n.guests[0], n.guests[1]
		want := c.usualEnvelope(a, b)
		change(&want)
		var last envelope
		testlab.Eventually(c.t, fmt.Sprintf("%q to give %+v", options, want), func() bool {
			p := a.send(marked(a.addr, b.addr, innerDSCP))
			c.settle(n)
			frames := cable.Matching(p.is)
			if len(frames) != 1 || len(b.heard.Matching(p.is)) != 1 {
				return false
			}
			got := envelopeOf(frames[0], p)
			if got != want && got != last {
				c.t.Logf("so far: %+v", got)
			}
			last = got
			return got == want
		})
	}
}

func marked(from, to testlab.Endpoint, dscp uint8) []byte {
	const experimental = 253
	return testlab.Frame(testlab.Ethernet(from, to, layers.EthernetTypeIPv4), &layers.IPv4{
		Version: 4, TOS: dscp << 2, TTL: 64, Protocol: experimental, SrcIP: from.IP.AsSlice(), DstIP: to.IP.AsSlice(),
	})
}

// awaitTunnels waits until a host's peers are just these.
func (c *cloud) awaitTunnels(h *host, want ...string) {
	c.t.Helper()
	slices.Sort(want)
	testlab.Eventually(c.t, fmt.Sprintf("%s to have the peers %s", h.Name, want), func() bool { return slices.Equal(h.Switch.TunnelPeers(), want) })
}

func tunnelTo(kind string, h *host) string { return kind + " " + h.TunnelIP.String() }

func TestOnlyPeersAreLetIn(t *testing.T) {
	for _, config := range []cloudlab.AgentConfig{{}, {L2Population: true}, {IPv6Tunnels: true}} {
		t.Run(fmt.Sprint("l2_population=", config.L2Population, ",ipv6=", config.IPv6Tunnels), func(t *testing.T) {
			c := newCloud(t, 3, config)
			c.addTunnelNetworks(0, 1, 2)
			c.publish()
			h, stranger := c.hosts[0], c.hosts[2]

			// The third host goes on as before, but the first no longer knows it at that address.
			elsewhere := c.endpoint(stranger).Next().String()
			h.WriteFile("network.yaml", strings.Replace(c.description(), strconv.Quote(c.endpoint(stranger).String()), strconv.Quote(elsewhere), 1))
			cable := h.arriving(cloudlab.Underlay)
			for _, n := range c.networks {
				testlab.Eventually(t, "the peer to change", func() bool {
					return !slices.Contains(h.Switch.TunnelPeers(), n.kind+" "+c.endpoint(stranger).String())
				})
				c.awaitDatapaths()
				refused := n.guests[2].sendTo(testlab.Everyone)
				cable.Await("the stranger's frame on the cable", refused.is)
				n.guests[0].heard.Await("a peer's frame", n.guests[1].sendTo(testlab.Everyone).is)
				n.guests[1].heard.Await("the stranger's frame at a host that knows it", refused.is)
				c.expect("a broadcast", refused, n.guests[1])
			}
		})
	}
}

// The real peer is the last of all, and so in the last of the flows that the flood takes.
func TestAFloodToThousandsOfPeers(t *testing.T) {
	for _, l2pop := range []bool{false, true} {
		t.Run(fmt.Sprint("l2_population=", l2pop), func(t *testing.T) {
			c := newCloud(t, 2, cloudlab.AgentConfig{L2Population: l2pop, TunnelTypes: []string{"vxlan"}})
			n := c.add(network{kind: "vxlan", segment: 100}, 0, 1)
			c.publish()
			hosts, ports := "hosts: [", "ports: ["
			const absent = 2000
			for i := range absent {
				hosts += fmt.Sprintf("{name: far%d, tunnel_ip: 10.0.%d.%d},\n  ", i, i/250, i%250+1)
				ports += fmt.Sprintf("{id: p%d, network_id: %s, host: far%[1]d, mac_address: \"fa:16:3f:00:%02[3]x:%02x\"},\n  ", i, n.id, i/250, i%250)
			}
			h := c.hosts[0]
			h.WriteFile("network.yaml", strings.NewReplacer("hosts: [", hosts, "ports: [", ports).Replace(c.description()))
			testlab.Eventually(t, "the peers", func() bool { return len(h.Switch.TunnelPeers()) == absent+1 })
			h.awaitIdle()
			c.awaitDatapaths()
			c.checkBroadcasts()
			n.guests[0].AwaitPing(n.guests[1].IP)
		})
	}
}

func TestTheTunnelPortIsChangedByHand(t *testing.T) {
	c := newCloud(t, 2, cloudlab.AgentConfig{TunnelTypes: []string{"vxlan"}})
	n := c.add(network{kind: "vxlan", segment: 100}, 0, 1)
	c.publish()
	h, a, b := c.hosts[0], n.guests[0], n.guests[1]
	addPort := func(name, remote string) []string {
		return []string{"--", "add-port", "br-tun", name, "--", "set", "Interface", name, "type=vxlan", "options:key=flow", "options:local_ip=" + h.TunnelIP.String(), "options:remote_ip=" + remote}
	}
	for _, change := range [][]string{{"del-port", "l2agent-vxlan"}, {"set", "Interface", "l2agent-vxlan", "ofport_request=77"}} {
		a.AwaitPing(b.IP)
		h.Switch.Vsctl(change...)
		testlab.Eventually(t, "unicast after "+change[0], func() bool {
			p := a.sendTo(b.addr)
			c.awaitDatapaths()
			return len(b.heard.Matching(p.is)) > 0
		})
	}

	// The operator's port keeps the switch from making the agent's.
	h.agent.Stop()
	h.Switch.Vsctl("del-port", "l2agent-vxlan")
	h.Switch.Vsctl(slices.Concat(addPort("operators", "flow"), addPort("vxlan-peer", c.hosts[1].TunnelIP.String()))...)
	flows := h.dump("--no-stats")
	refused := h.Start("refused", agentlab.Self(t, agentlab.AgentName), h.Configure(cloudlab.AgentConfig{TunnelTypes: c.config.TunnelTypes, Standalone: h.WriteFile("network.yaml", c.description())})...)
	if refused.Wait() == nil || !strings.Contains(refused.Log(), "refuses tunnel port l2agent-vxlan") || !slices.Equal(flows, h.dump("--no-stats")) {
		t.Errorf("the agent has changed flows, or has not said why it cannot run:\n%s", refused.Log())
	}
	h.Switch.Vsctl("del-port", "operators")
	h.agent.Start()
	a.AwaitPing(b.IP)
}

// A port for one peer takes that peer's packets from the agent's port.
func TestOtherTunnelPorts(t *testing.T) {
	for _, types := range [][]string{{"vxlan"}, {"gre", "vxlan"}} {
		t.Run(strings.Join(types, ","), func(t *testing.T) {
			c := newCloud(t, 2, cloudlab.AgentConfig{TunnelTypes: types})
			n := c.add(network{kind: "vxlan", segment: 100}, 0, 1)
			c.publish()
			h := c.hosts[0]
			addPort := func(name string) {
				h.Switch.Vsctl("add-port", "br-tun", name, "--", "set", "Interface", name, "type=vxlan", "options:key=flow",
					"options:local_ip="+h.TunnelIP.String(), "options:remote_ip="+c.hosts[1].TunnelIP.String())
			}
			// This is how a hand-back starts, and then a takeover.
			h.agent.Stop()
			addPort("vxlan-peer")
			c.awaitDatapaths()
			n.guests[0].heard.Await("a frame by a port that has no flow", n.guests[1].sendTo(testlab.Everyone).is)
			ping := n.guests[0].StartPing(n.guests[1].IP, 5*time.Millisecond)
			h.agent.Start()
			testlab.Eventually(t, "the port to go", func() bool { return !strings.Contains(h.Switch.Vsctl("list-ports", "br-tun"), "vxlan-peer") })
			c.checkNoLoss(map[string]*cloudlab.Pinger{n.id: ping})

			addPort("operators")
			testlab.Eventually(t, "the operator's port to be kept out of the networks", func() bool {
				return strings.Contains(h.Switch.Flows("br-tun", "table=123"), fmt.Sprint("in_port=", h.Switch.OFPort("operators"), " "))
			})
			c.awaitDatapaths()
			cable := h.arriving(cloudlab.Underlay)
			refused := n.guests[1].sendTo(testlab.Everyone)
			cable.Await("the frame on the cable", refused.is)
			n.guests[1].heard.Await("a frame the other way", n.guests[0].sendTo(testlab.Everyone).is)
			c.expect("a broadcast", refused)
			h.Switch.Vsctl("del-port", "operators")
			c.awaitPings()
		})
	}
}

func TestL2PopulationMakesTunnelsOnDemand(t *testing.T) {
	c := newCloud(t, 3, cloudlab.AgentConfig{L2Population: true})
	h1, h2, h3 := c.hosts[0], c.hosts[1], c.hosts[2]
	vxlan, gre := c.add(network{kind: "vxlan", segment: 100}, 0, 1), c.add(network{kind: "gre", segment: 100}, 0)
	shared := c.add(network{kind: "vxlan", segment: 200}, 0, 1)
	c.publish()
	c.awaitTunnels(h1, tunnelTo("vxlan", h2))
	c.awaitTunnels(h2, tunnelTo("vxlan", h1))
	c.awaitTunnels(h3)

	third, far := c.boot(vxlan, h3), c.boot(gre, h3)
	c.publish()
	c.awaitTunnels(h1, tunnelTo("vxlan", h2), tunnelTo("vxlan", h3), tunnelTo("gre", h3))
	c.awaitTunnels(h3, tunnelTo("vxlan", h1), tunnelTo("vxlan", h2), tunnelTo("gre", h1))
	toThird := h3.arriving(cloudlab.Underlay)
	elsewhere := shared.guests[0].sendTo(testlab.Everyone)
	c.checkBroadcasts()
	if len(toThird.Matching(elsewhere.is)) > 0 {
		t.Errorf("a broadcast went to a host that has no port on its network")
	}

	// The tunnel to the second host stays, as another network uses it.
	for _, g := range []*guest{third, far, vxlan.guests[1]} {
		c.remove(g)
	}
	c.publish()
	c.awaitTunnels(h1, tunnelTo("vxlan", h2))
	c.awaitTunnels(h3)
	shared.guests[0].AwaitPing(shared.guests[1].IP)

	c.remove(shared.guests[1])
	c.publish()
	for _, h := range c.hosts {
		c.awaitTunnels(h)
	}
	testlab.Eventually(t, "the flows to other hosts to go", func() bool {
		return testlab.CountLines(h1.Switch.Flows("br-tun"), "fa:16:3e") == testlab.CountLines(h1.Switch.Flows("br-tun", "table=124"), "fa:16:3e")
	})
}

func TestL2PopulationKnowsAddresses(t *testing.T) {
	c := newCloud(t, 3, cloudlab.AgentConfig{L2Population: true})
	c.addTunnelNetworks(0, 1, 2)
	c.publish()

	// With its cable cut and nothing learned, only the description can lead to a guest or answer for it.
	for _, n := range c.networks {
		n.guests[1].Link().SetUp(false)
	}
	h1 := c.hosts[0]
	for line := range strings.Lines(h1.Switch.Ofctl("--no-stats", "dump-flows", "br-tun", "table=20")) {
		if _, key, learned := strings.Cut(line, "hard_timeout=300, "); learned {
			key, _, _ = strings.Cut(key, " actions=")
			h1.Switch.Ofctl("--strict", "del-flows", "br-tun", "table=20,"+key)
		}
	}
	if dump := h1.Switch.Ofctl("dump-flows", "br-tun", "table=20"); testlab.CountLines(dump, "hard_timeout", c.networks[0].guests[1].MAC) > 0 {
		t.Fatalf("learned flows remain:\n%s", dump)
	}
	c.awaitDatapaths()

	cable := h1.leaving(cloudlab.Underlay)
	for _, n := range c.networks {
		a, b, third := n.guests[0], n.guests[1], n.guests[2]
		unicast, known := a.sendTo(b.addr), a.send(testlab.ARP(a.addr, b.IP))
		a.heard.Await("an answer for "+b.String(), func(frame []byte) bool {
			arp := testlab.Layer[*layers.ARP](frame)
			return arp != nil && known.is(frame) && arp.Operation == layers.ARPReply &&
				slices.Equal(arp.SourceHwAddress, b.addr.MAC[:]) && slices.Equal(arp.SourceProtAddress, b.IP.AsSlice()) &&
				slices.Equal(arp.DstHwAddress, a.addr.MAC[:]) && slices.Equal(arp.DstProtAddress, a.IP.AsSlice())
		})
		third.heard.Await("a request for an unknown address", a.send(testlab.ARP(a.addr, testlab.NewEndpoint("nobody", 200).IP)).is)
		if len(cable.Matching(known.is)) > 0 {
			t.Errorf("%s: a request for a known address left the host", n.id)
		}
		if frames := cable.Matching(unicast.is); len(frames) != 1 || envelopeOf(frames[0], unicast) != c.usualEnvelope(a, b) {
			t.Errorf("%s: unicast left as %x, want one frame in %+v", n.id, frames, c.usualEnvelope(a, b))
		}
	}
	for _, n := range c.networks {
		n.guests[1].Link().SetUp(true)
		n.guests[0].AwaitPing(n.guests[1].IP)
	}
}
