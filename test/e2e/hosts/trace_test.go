package hosts_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// Here the switch puts the packet into the tunnel itself, and goes on tracing through the underlay.
func TestTraceAcrossRealTunnels(t *testing.T) {
	c := newCloud(t, 2, cloudlab.AgentConfig{})
	c.addTunnelNetworks(0, 1)
	c.publish()
	trace := func(h *host, from, to string, want ...string) {
		t.Helper()
		got, err := h.control.Trace(t.Context(), control.TraceQuery{From: from, To: to, Protocol: "tcp", Port: 9})
		if err != nil || !strings.HasPrefix(got.Verdict, strings.Join(want, "")) {
			t.Errorf("from %s to %s: %v: %+v", from, to, err, got)
		}
	}
	for _, n := range c.networks {
		a, b := n.guests[0], n.guests[1]
		open := a.sendTo(b.addr)
		c.settle(n)
		c.expect("an open way", open, b)
		trace(a.host, a.PortID, b.IP.String(), "sent: over ", n.kind)
		trace(b.host, a.IP.String(), b.PortID, "delivered: to port ", b.PortID)
	}
	a, b := c.networks[0].guests[0], c.networks[0].guests[1]
	b.host.Switch.Ofctl("add-flow", "br-tun", fmt.Sprintf("priority=300,tcp,nw_dst=%s,tp_dst=9,actions=drop", b.IP))
	b.host.Switch.Appctl("revalidator/purge")
	blocked := a.sendTo(b.addr)
	c.settle(a.network)
	c.expect("a blocked way", blocked)
	trace(b.host, a.IP.String(), b.PortID, "dropped: by a foreign flow")
}

func TestTraceJudgesTheWayIn(t *testing.T) {
	c := newCloud(t, 2, cloudlab.AgentConfig{})
	tunnelled, tagged := c.add(network{kind: "vxlan", segment: 100}, 0, 1), c.add(network{kind: "vlan", physical: cloudlab.Physnet1, segment: 100}, 0, 1)
	c.publish()
	c.awaitPings()
	sender, h := c.hosts[0], c.hosts[1]
	expect := func(n *network, arrival control.Arrival, want string) {
		t.Helper()
		arrival.Port = n.guests[1].PortID
		query := control.TraceQuery{From: n.guests[0].IP.String(), To: n.guests[1].IP.String(), Protocol: "icmp", Arrival: &arrival}
		testlab.Eventually(t, "the verdict "+want, func() bool {
			got, err := h.control.Trace(t.Context(), query)
			return err == nil && strings.HasPrefix(got.Verdict, want)
		})
	}
	elsewhere := h.TunnelIP.Next()
	expect(tunnelled, control.Arrival{Tunnel: sender.TunnelIP, SentTo: []netip.Addr{elsewhere, h.TunnelIP}}, "delivered")
	expect(tunnelled, control.Arrival{Tunnel: sender.TunnelIP, SentTo: []netip.Addr{elsewhere}}, "dropped: the sender's host does not send it to this host")
	expect(tunnelled, control.Arrival{Tunnel: elsewhere}, fmt.Sprintf("dropped: in table 123 of br-tun: %s is no peer", elsewhere))

	expect(tagged, control.Arrival{}, "delivered")
	h.Run("ip", "link", "set", string(cloudlab.Physnet1), "down")
	expect(tagged, control.Arrival{}, "dropped: it cannot arrive, as the link of")
	h.Switch.Vsctl("del-port", string(cloudlab.Physnet1))
	expect(tagged, control.Arrival{}, "dropped: br-phys has no uplink")
}
