package hosts_test

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

const openPort, closedPort = 7000, 7001

// filter puts every guest in a group that admits ICMP, SCTP, and UDP to these ports, from the next publish on.
func (c *cloud) filter(ports ...int) {
	c.rules = "{direction: egress}, {direction: ingress, protocol: icmp}, {direction: ingress, protocol: sctp}"
	for _, port := range ports {
		c.rules += fmt.Sprintf(", {direction: ingress, protocol: udp, port_range_min: %d, port_range_max: %[1]d}", port)
	}
}

// conversation is a pair of real sockets, so that the guests' own stacks make and reassemble the fragments.
type conversation struct {
	t              testing.TB
	client, server net.PacketConn
}

func (c *cloud) converse(from, to *guest, port uint16) conversation {
	return conversation{c.t, from.ListenPacket("udp", ":0"), to.ListenPacket("udp", netip.AddrPortFrom(to.IP, port).String())}
}

// large takes three frames.
var large = bytes.Repeat([]byte("fragment"), 500)

func (v conversation) send(data []byte) {
	v.t.Helper()
	if _, err := v.client.WriteTo(data, v.server.LocalAddr()); err != nil {
		v.t.Fatal(err)
	}
}

// echo fails unless the data is the next thing that the server gets, and its answer reaches the client.
func (v conversation) echo(data []byte) {
	v.t.Helper()
	v.send(data)
	if _, err := v.server.WriteTo(data, v.receive(v.server, data)); err != nil {
		v.t.Fatal(err)
	}
	v.receive(v.client, data)
}

func (v conversation) receive(conn net.PacketConn, want []byte) net.Addr {
	v.t.Helper()
	_ = conn.SetReadDeadline(time.Now().Add(testlab.Patience)) // A closed socket fails below.
	got := make([]byte, 2*len(large))
	n, from, err := conn.ReadFrom(got)
	if err != nil || !bytes.Equal(got[:n], want) {
		v.t.Fatalf("%s received %.20q (%d bytes, %v), want %.20q (%d bytes)", conn.LocalAddr(), got[:n], n, err, want, len(want))
	}
	return from
}

func TestFirewallAcrossHosts(t *testing.T) {
	c := newCloud(t, 2, cloudlab.AgentConfig{Firewall: "openvswitch"})
	c.filter(openPort)
	c.add(network{kind: "vxlan", segment: 100}, 0, 1, 0)
	c.add(network{kind: "vlan", physical: cloudlab.Physnet1, segment: 100}, 0, 1)
	c.publish()
	var open, closed []conversation
	for _, n := range c.networks {
		for _, to := range n.guests[1:] {
			n.guests[0].AwaitPing(to.IP)
			open, closed = append(open, c.converse(n.guests[0], to, openPort)), append(closed, c.converse(n.guests[0], to, closedPort))
		}
	}
	check := func() {
		t.Helper()
		for i := range open {
			closed[i].send([]byte("refused"))
			closed[i].send(bytes.ToUpper(large))
			open[i].echo([]byte("small"))
			open[i].echo(large)
		}
	}
	check()

	for _, h := range c.hosts {
		h.agent.Kill()
	}
	check()
	for _, h := range c.hosts {
		h.agent.Start()
		check()
		h.control.AwaitSynced()
		if added, deleted := h.control.Written(); added+deleted > 0 {
			t.Errorf("the restart of %s added %d flows and deleted %d", h.Name, added, deleted)
		}
	}
	check()

	// Had anything passed before, it would be first in the socket now.
	c.settle()
	c.filter(openPort, closedPort)
	c.publish()
	for _, h := range c.hosts {
		testlab.Eventually(t, "the new rule", func() bool { return strings.Contains(h.Switch.Flows("br-int"), fmt.Sprint("tp_dst=", closedPort)) })
	}
	c.awaitDatapaths()
	for _, v := range closed {
		v.echo([]byte("allowed"))
	}
}

// advertisement returns a guest's unsolicited neighbour advertisement for an address.
func advertisement(g *guest, target netip.Addr) []byte {
	const overrides = 0x20
	return testlab.Advertisement(g.addr.At(pipeline.LinkLocal(g.addr.MAC)), testlab.AllNodes, target, overrides)
}

// One guest begins with the truth and the other with a lie, and the datapath's cache must not carry either verdict over.
// Hardware takes no flow that matches a connection's original tuple.
func TestOpenConnectionsCanBeOffloaded(t *testing.T) {
	c := newCloud(t, 2, cloudlab.AgentConfig{Firewall: "openvswitch"})
	c.filter()
	c.rules += fmt.Sprintf(", {direction: ingress, protocol: udp, port_range_min: %d, port_range_max: %[1]d, remote_ip_prefix: 203.0.113.0/24}", openPort)
	n := c.add(network{kind: "vlan", physical: cloudlab.Physnet1, segment: 100}, 0, 1, 0)
	c.publish()
	for _, to := range n.guests[1:] {
		conversation := c.converse(n.guests[0], to, openPort)
		conversation.echo([]byte("first"))
		conversation.echo([]byte("second"))
	}
	for _, h := range c.hosts {
		dump := h.Switch.Appctl("dpctl/dump-flows")
		if testlab.CountLines(dump, "+est", "proto=17") < 2 || testlab.CountLines(dump, "ct_tuple", "proto=17") > 0 {
			t.Errorf("the datapath of %s has:\n%s", h.Name, dump)
		}
	}
}

func TestSpoofingWithAWarmCache(t *testing.T) {
	for _, driver := range []string{"noop", "openvswitch"} {
		t.Run(driver, func(t *testing.T) {
			c := newCloud(t, 1, cloudlab.AgentConfig{Firewall: driver})
			c.filter()
			n := c.add(network{kind: "local"}, 0, 0)
			c.publish()
			stranger := testlab.NewEndpoint("stranger", 99)
			for i, g := range n.guests {
				for step := range 4 {
					claimed, want := g.addr, g.neighbours()
					if (i+step)%2 == 1 {
						claimed, want = stranger, nil
					}
					probes := map[string]probe{
						"an advertisement for":    g.send(advertisement(g, pipeline.LinkLocal(claimed.MAC))),
						"ARP for":                 g.send(testlab.ARP(testlab.Endpoint{MAC: g.addr.MAC, IP: claimed.IP}, stranger.IP)),
						"a frame with the MAC of": g.send(testlab.ARP(testlab.Endpoint{MAC: claimed.MAC, IP: g.addr.IP}, stranger.IP)),
					}
					c.settle()
					for what, p := range probes {
						c.expect(what+" "+claimed.Name, p, want...)
					}
				}
			}
		})
	}
}
