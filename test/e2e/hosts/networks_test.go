package hosts_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

func TestEveryNetworkType(t *testing.T) {
	c := newCloud(t, 3, cloudlab.AgentConfig{})
	for _, n := range []network{
		{kind: "flat", physical: cloudlab.Physnet1},
		{kind: "vlan", physical: cloudlab.Physnet1, segment: 1}, // It is also a local VLAN, of another network.
		{kind: "vlan", physical: cloudlab.Physnet2, segment: 1},
		{kind: "vlan", physical: cloudlab.Physnet1, segment: 4094},
		{kind: "vxlan", segment: 100},
		{kind: "vxlan", segment: 1<<24 - 1},
		{kind: "gre", segment: 100},
		{kind: "geneve", segment: 100},
	} {
		c.add(n, 0, 1, 2, 0).guests[2].open = true
	}
	c.publish()
	for _, n := range c.networks {
		n.guests[0].AwaitPing(n.guests[1].IP)
		n.guests[0].AwaitPing(n.guests[3].IP)
		n.guests[1].AwaitPing(n.guests[2].IP)
	}
	c.checkBroadcasts()

	var strays []probe
	for _, n := range c.networks {
		strays = append(strays, n.guests[0].sendTo(testlab.NewEndpoint("nobody", 200)))
	}
	c.settle()
	for _, p := range strays {
		c.expect("unicast to an unknown address", p, p.from.network.guests[2])
	}
	c.checkUnicast()
}

// checkUnicast checks that a frame from each network's first guest to its second takes one cable, once and
// in the right envelope, and reaches no other guest or host.
func (c *cloud) checkUnicast() {
	c.t.Helper()
	leaving, bystanders := map[cloudlab.Segment]*cloudlab.Capture{}, []*cloudlab.Capture{}
	for _, segment := range []cloudlab.Segment{cloudlab.Underlay, cloudlab.Physnet1, cloudlab.Physnet2} {
		leaving[segment] = c.hosts[0].leaving(segment)
		for _, h := range c.hosts[2:] {
			bystanders = append(bystanders, h.arriving(segment))
		}
	}
	c.awaitDatapaths()
	var probes []probe
	for _, n := range c.networks {
		probes = append(probes, n.guests[0].sendTo(n.guests[1].addr))
	}
	c.settle()
	for _, p := range probes {
		n := p.from.network
		c.expect("unicast to a known address", p, n.guests[1])
		for segment, capture := range leaving {
			var got, want []envelope
			for _, frame := range capture.Matching(p.is) {
				got = append(got, envelopeOf(frame, p))
			}
			if segment == n.cable() {
				want = append(want, c.usualEnvelope(p.from, n.guests[1]))
			}
			if !slices.Equal(got, want) {
				c.t.Errorf("unicast from %s left on %s as %+v, want %+v", p.from, segment, got, want)
			}
		}
		for _, capture := range bystanders {
			if len(capture.Matching(p.is)) > 0 {
				c.t.Errorf("unicast from %s reached a third host", p.from)
			}
		}
	}
}

// awaitDatapaths waits until the switches' cached flows agree with their tables.
func (c *cloud) awaitDatapaths() {
	c.t.Helper()
	for _, h := range c.hosts {
		h.Switch.Appctl("revalidator/purge")
	}
}

func TestLocalNetworkStaysOnItsHost(t *testing.T) {
	c := newCloud(t, 2, cloudlab.AgentConfig{})
	local := c.add(network{kind: "local"}, 0, 0, 1)
	others := []*network{
		c.add(network{kind: "flat", physical: cloudlab.Physnet1}, 0, 1),
		c.add(network{kind: "vlan", physical: cloudlab.Physnet2, segment: 1}, 0, 1),
		c.add(network{kind: "vxlan", segment: 1}, 0, 1),
	}
	c.publish()
	a, b, far := local.guests[0], local.guests[1], local.guests[2]
	a.AwaitPing(b.IP)

	cables := map[*network]*cloudlab.Capture{}
	for _, n := range others {
		cables[n] = a.host.leaving(n.cable())
	}
	broadcast, unicast := a.sendTo(testlab.Everyone), a.sendTo(far.addr)
	c.settle()
	c.expect("a broadcast", broadcast, b)
	c.expect("unicast to another host", unicast)
	for n, cable := range cables {
		cable.Await("a frame of "+n.id, n.guests[0].sendTo(testlab.Everyone).is)
		if len(cable.Matching(broadcast.is))+len(cable.Matching(unicast.is)) > 0 {
			t.Errorf("a frame of the local network left on %s", n.cable())
		}
	}
	c.checkBroadcasts()
}

// A frame from an uplink enters only the network that has its VLAN there, whatever the local VLANs are.
func TestUplinkAdmitsOnlyItsOwnVLANs(t *testing.T) {
	c := newCloud(t, 1, cloudlab.AgentConfig{})
	c.add(network{kind: "vxlan", segment: 100}, 0)
	c.add(network{kind: "flat", physical: cloudlab.Physnet2}, 0)
	c.add(network{kind: "vlan", physical: cloudlab.Physnet2, segment: 200}, 0)
	provider := c.add(network{kind: "vlan", physical: cloudlab.Physnet1, segment: 100}, 0).guests[0]
	c.publish()

	h, outsider := c.hosts[0], testlab.NewEndpoint("outsider", 200)
	otherUplink := h.leaving(cloudlab.Physnet2)
	inject := func(vlan int) probe {
		frame := testlab.TCP(outsider, testlab.Everyone, 9)
		if vlan != 0 {
			frame = testlab.Tagged(frame, vlan)
		}
		h.Link(cloudlab.Physnet1).Inject(frame)
		return probe{frame: frame}
	}
	refused := map[int]probe{}
	for _, vlan := range []int{0, 1, 2, 3, 4, 200, 4095} {
		refused[vlan] = inject(vlan)
	}
	var admitted probe
	for range 2 { // The second cannot be in one batch with those above.
		admitted = inject(100)
		if frame := provider.heard.Await("a frame on VLAN 100", admitted.is); testlab.VLANOf(frame) != 0 {
			t.Errorf("the guest got a frame with tag %d", testlab.VLANOf(frame))
		}
	}
	for vlan, p := range refused {
		if got := c.receivers(p); len(got) > 0 || len(otherUplink.Matching(p.is)) > 0 {
			t.Errorf("a frame on VLAN %d reached %s, or the other uplink", vlan, got)
		}
	}
	if got := c.receivers(admitted); len(got) != 1 || len(otherUplink.Matching(admitted.is)) > 0 {
		t.Errorf("a frame on VLAN 100 reached %s, or the other uplink", got)
	}
}

// A learned address follows its guest to another host, though it was known behind the first tunnel.
func TestGuestMoves(t *testing.T) {
	for _, l2pop := range []bool{false, true} {
		t.Run(fmt.Sprint("l2_population=", l2pop), func(t *testing.T) {
			c := newCloud(t, 3, cloudlab.AgentConfig{L2Population: l2pop})
			n := c.add(network{kind: "vxlan", segment: 100}, 0, 1)
			c.publish()
			a, b := n.guests[0], n.guests[1]
			a.AwaitPing(b.IP)

			b.host = c.hosts[2]
			b.MoveTo(b.host.Host)
			c.publish()
			a.AwaitPing(b.IP)
			former := c.hosts[1].arriving(cloudlab.Underlay)
			testlab.Eventually(t, "unicast to go to the new host alone", func() bool {
				p := a.sendTo(b.addr)
				c.settle()
				return len(b.heard.Matching(p.is)) == 1 && len(former.Matching(p.is)) == 0
			})
		})
	}
}

// What a host has learned must not outlive its tunnel, or the guest's place, just because the agent was away.
func TestGuestMovesWhileAgentIsDown(t *testing.T) {
	for _, tc := range []struct {
		name             string
		l2pop, hostStays bool
	}{
		{"its host leaves the mesh", false, false},
		{"l2population drops its tunnel", true, false},
		{"l2population keeps its tunnel", true, true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := newCloud(t, 3, cloudlab.AgentConfig{L2Population: tc.l2pop})
			h1, h2, h3 := c.hosts[0], c.hosts[1], c.hosts[2]
			n := c.add(network{kind: "vxlan", segment: 100}, 0, 1, 2)
			if tc.hostStays {
				c.boot(n, h2)
			}
			c.publish()
			a, b := n.guests[0], n.guests[1]
			a.AwaitPing(b.IP)

			h1.agent.Stop()
			// Any frame from the guest would teach its new place.
			b.Run("sh", "-c", "echo 1 > /proc/sys/net/ipv6/conf/eth0/disable_ipv6")
			a.ForgetNeighbours()
			b.ForgetNeighbours()
			b.host = h3
			b.MoveTo(h3.Host)
			if !tc.hostStays {
				h2.agent.Stop()
				c.hosts = []*host{h1, h3}
			}
			for _, h := range c.hosts {
				h.WriteFile("network.yaml", c.description())
			}
			h3.control.AwaitActive(b.PortID)
			h1.agent.Start()
			h1.control.AwaitSynced()

			unanswered := marked(a.addr, testlab.Endpoint{MAC: b.addr.MAC, IP: testlab.NewEndpoint("nobody", 200).IP}, 0)
			testlab.Eventually(t, "unicast to reach the new host", func() bool { return len(b.heard.Matching(a.send(unanswered).is)) > 0 })
		})
	}
}
