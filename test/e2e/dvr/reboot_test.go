package dvr_test

import (
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// TestRebootWithNoControlPlane leaves the router's namespaces in place, as the L3 agent cannot build them without the server.
func TestRebootWithNoControlPlane(t *testing.T) {
	c := newCloud(t)
	if testlab.UserspaceDatapath.Present {
		// This datapath cannot take back an internal port that is in a namespace.
		c.l3Settings = "[DEFAULT]\novs_use_veth = true\n"
	}
	c.a, c.b = c.addHost(computeMode), c.addHost(gatewayMode)
	hosts := []*host{c.a, c.b}
	c.vxlan = c.addNetwork(cloudlab.Network{Type: "vxlan"}, cloudlab.Underlay, "10.0.1.0/24")
	c.vlan = c.addNetwork(cloudlab.Network{Type: "vlan"}, cloudlab.Physnet1, "10.0.2.0/24")
	clients := c.server.CreateSecurityGroup(cloudlab.SecurityGroup{Name: "clients"}).ID
	pingable := c.server.CreateSecurityGroup(cloudlab.SecurityGroup{Name: "pingable"}, cloudlab.Rule{Protocol: "icmp", RemoteGroupID: clients}).ID
	c.awaitAgents(hosts...)

	// With no gateway, the L3 agents have far less to build.
	c.router = cloudlab.Create(c.server, "routers", "router", router{Distributed: true, Up: new(false)}).ID
	member := cloudlab.Port{SecurityGroups: []string{clients, pingable}}
	for _, n := range []*network{c.vxlan, c.vlan} {
		c.attach(c.router, n)
		n.a, n.b = c.boot(c.a, n, member), c.boot(c.b, n, member)
	}
	stranger := c.boot(c.b, c.vlan, cloudlab.Port{SecurityGroups: []string{pingable}})
	deleted := c.boot(c.b, c.vxlan, member)
	c.setRouterUp(c.router, true)
	routes := []route{{c.vxlan.a, c.vlan.b.IP}, {c.vlan.a, c.vxlan.b.IP}, {c.vxlan.a, c.vlan.a.IP}}
	c.await(append(routes, route{c.vlan.a, stranger.IP}, route{c.vlan.a, deleted.IP}))
	assertRouting := func() {
		t.Helper()
		c.routesEastWest(t)
		c.assertFiltered(t, stranger, c.vlan.b, c.vxlan, c.vxlan.a)
		c.assertNoLeak(t, c.a)
		c.assertNoLeak(t, c.b)
	}
	assertRouting()

	ports := map[*host][]string{c.a: c.a.portIDs(), c.b: c.b.portIDs()}
	switchesUp := agentlab.Reboot(func() {
		for _, h := range hosts {
			h.Disconnect()
			h.Reconfigure("[agent]\nl2pop_grace_period = 10\n" + agentlab.QuickReconnect)
		}
		c.server.Delete("ports", deleted.PortID)
		for _, g := range []*cloudlab.Guest{c.vxlan.a, c.vxlan.b, c.vlan.a, c.vlan.b} {
			g.ForgetNeighbours()
		}
	}, c.a.Compute, c.b.Compute)
	testlab.Eventually(t, "the first routed ping", func() bool { return c.vlan.a.PingWithin(c.vxlan.b.IP, slowPingInterval) })
	t.Logf("a routed ping crossed the hosts %v after the switches were up", time.Since(switchesUp).Round(time.Millisecond))
	for _, h := range hosts {
		h.AwaitSavedState(ports[h]...)
	}
	assertRouting()
	c.vlan.a.AwaitPing(deleted.IP)

	ping := c.startPings(routes, slowPingInterval)
	entry := "dl_dst=" + deleted.MAC
	c.a.AwaitFlows(true, "br-tun", entry)
	for _, h := range []*host{c.b, c.a} {
		h.Reconnect()
		h.AwaitServerState()
	}
	c.b.AwaitShut(deleted)
	if c.vlan.a.Ping(deleted.IP) {
		t.Error("a port that was deleted during the outage answers")
	}
	// Host a has not heard of the deletion, so the entry goes when its grace period ends, which began last.
	c.a.AwaitFlows(false, "br-tun", entry)
	assertRouting()
	c.a.AssertVerified()
	c.b.AssertVerified()
	ping.stop(t, 0)
}
