package hosts_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/internal/testlab"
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

// awaitTunnels waits until a host's tunnel ports are just these.
func (c *cloud) awaitTunnels(h *host, want ...string) {
	c.t.Helper()
	want = slices.Sorted(slices.Values(append(want, "patch-int")))
	testlab.Eventually(c.t, fmt.Sprintf("br-tun of %s to have the ports %s", h.Name, want), func() bool {
		return slices.Equal(strings.Fields(h.Switch.Vsctl("list-ports", "br-tun")), want)
	})
}

// tunnelTo is Neutron's name for the port.
func tunnelTo(kind string, h *host) string { return fmt.Sprintf("%s-%x", kind, h.TunnelIP.AsSlice()) }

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
		return testlab.CountLines(h1.Switch.Ofctl("dump-flows", "br-tun"), "fa:16:3e") == 0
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
