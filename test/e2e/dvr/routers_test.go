package dvr_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
	"github.com/l2agent/l2agent/rpc/resource"
)

// TestRouters checks after every step that no router's MAC address has been on a cable (D1).
func TestRouters(t *testing.T) {
	testlab.NeedPlatform(t, testlab.UserspaceDatapath, testlab.OwnServer)
	c := newCloud(t)
	c.populate()
	c.assertNoLeak(t, c.a)
	c.assertNoLeak(t, c.b)
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"both hosts ours", c.carriesTraffic},
		{"hand-back", c.handsBack},
		{"beside the Python agent", c.worksBesidePython},
		{"takeover", c.takesOver},
		{"the search for the gateway stays on the host", c.keepsARP},
		{"a trace", c.traces},
		{"security groups", c.filters},
		{"address pairs", c.servesPairs},
		{"kill -9 with the server away", c.survivesKill},
		{"a host comes and goes", c.followsHosts},
		{"noop firewall", c.worksUnfiltered},
		{"explicitly_egress_direct", c.floodsNothing},
		{"a physical bridge is made anew", c.relinks},
		{"router down and up", c.survivesAdminDown},
		{"switch restart", c.replays},
	} {
		agentlab.Step(t, step.name, func(t *testing.T) {
			defer c.assertNoLeak(t, c.a)
			defer c.assertNoLeak(t, c.b)
			step.run(t)
		})
	}
}

func (c *cloud) carriesTraffic(t *testing.T) {
	c.assertEastWest(t)
	c.assertSNAT(t, c.networks()...)
}

func (c *cloud) takesOver(t *testing.T) {
	c.handBack()
	predicted := c.b.DryRun()
	ping, rows := c.startPings(c.routes(), pingInterval), c.b.Rows()
	c.takeOver()
	ping.stop(t, 0)
	predicted.Compare(t, c.b.Switch)
	if _, left := agentlab.ByAuthor(c.b.AllFlows()); len(left) > 0 {
		t.Errorf("flows of the Python agent are left:\n%s", strings.Join(left, "\n"))
	}
	if diff := cmp.Diff(rows, c.b.Rows(), agentlab.IgnoreTunnelPorts); diff != "" {
		t.Errorf("ports changed:\n%s", diff)
	}
}

func (c *cloud) handsBack(t *testing.T) {
	ping := c.startPings(c.routes(), pingInterval)
	c.handBack()
	ping.stop(t, int(time.Second/pingInterval))
}

func (c *cloud) worksBesidePython(t *testing.T) {
	c.handBack()
	c.carriesTraffic(t)
}

func (c *cloud) keepsARP(t *testing.T) {
	for _, n := range c.networks() {
		gateway := netip.MustParseAddr(n.subnets[0].GatewayIP)
		nobody := netip.MustParsePrefix(n.subnets[0].CIDR).Addr()
		asksFor := func(addr netip.Addr) func([]byte) bool {
			return func(frame []byte) bool { return parse(frame).arpFor == addr }
		}
		cable, answers := c.a.Link(n.cable).Capture(), n.a.Link().Capture()
		n.a.Link().Inject(testlab.ARP(n.a.Endpoint(), gateway), testlab.ARP(n.a.Endpoint(), nobody))
		cable.Await("another search to leave the host", asksFor(nobody))
		if got := parse(answers.Await("the router's answer", asksFor(n.a.IP))).src; got != c.gatewayMAC(n, gateway) {
			t.Errorf("%s: the answer is from %s", n.Type, got)
		}
		if len(cable.Matching(asksFor(gateway))) > 0 {
			t.Errorf("%s: the search for the gateway left the host", n.Type)
		}
	}
}

func (c *cloud) traces(t *testing.T) {
	for _, n := range c.networks() {
		way, err := c.a.Trace(t.Context(), control.TraceQuery{From: n.interfaces[0].ID, To: n.b.IP.String(), Via: n.b.MAC, Protocol: "icmp"})
		testlab.Check(t, err)
		if !slices.ContainsFunc(way.Steps, func(s control.TraceStep) bool { return strings.Contains(s.Reason, "this host's DVR MAC") }) {
			t.Errorf("%s: %+v", n.Type, way)
		}
	}
}

// filters also has guests arrive after the router, and leave before it.
func (c *cloud) filters(t *testing.T) {
	group := c.server.CreateSecurityGroup(cloudlab.SecurityGroup{Name: "one peer"}, cloudlab.Rule{Protocol: "icmp", RemotePrefix: c.vlan.b.IP.String() + "/32"},
		cloudlab.Rule{Protocol: "icmp", RemotePrefix: c.vxlan.b.IP.String() + "/32"})
	for _, try := range []struct{ to, from *network }{{c.vxlan, c.vlan}, {c.vlan, c.vxlan}} {
		g := c.boot(c.a, try.to, cloudlab.Port{SecurityGroups: []string{group.ID}})
		c.assertRouted(t, try.from.b, try.to, g, g.IP)
		c.assertFiltered(t, c.flat.b, try.from.b, try.to, g)
		g.Unplug()
		for _, table := range []string{"1", "2"} {
			c.a.AwaitFlows(false, "br-int", "table="+table+",dl_dst="+g.MAC)
		}
	}
}

// servesPairs is D3.
func (c *cloud) servesPairs(t *testing.T) {
	for _, try := range []struct{ to, from *network }{{c.vxlan, c.flat}, {c.vlan, c.vxlan}, {c.flat, c.vlan}} {
		n, from := try.to, try.from.b
		addr, arrived := netip.MustParseAddr(n.pair.IP), n.a.Link().Capture()
		request := between(from.IP, addr)
		testlab.Eventually(t, "a request for "+n.pair.IP, func() bool {
			from.PingWithin(addr, 50*time.Millisecond)
			return len(arrived.Matching(request)) > 0
		})
		if got := parse(arrived.Matching(request)[0]); got.src != c.gatewayMAC(n, addr) || got.dst != c.mac(n.pair.MAC) {
			t.Errorf("%s: it came from %s to %s", n.Type, got.src, got.dst)
		}
	}
}

// survivesKill is D1, and R1 and R4 with routers. Host a runs on saved state, and host b has none.
func (c *cloud) survivesKill(t *testing.T) {
	c.takeOver()
	ping := c.startPings(c.routes(), pingInterval)
	hosts := []*host{c.a, c.b}
	var before [][]string
	ports := c.a.portIDs()
	c.b.Reconfigure(agentlab.NoSavedState)
	defer c.b.Reconfigure("")
	c.server.MariaDB.Freeze()
	defer c.server.MariaDB.Thaw()
	for _, h := range hosts {
		h.Ours.Kill()
		before = append(before, h.AllFlows())
		h.Ours.Start()
	}
	c.a.AwaitSavedState(ports...)
	c.b.AwaitStatus("the agent to wait for the server", func(s control.Status) bool { return s.State == control.Syncing && s.Passes > 1 })
	ping.flow()
	c.server.MariaDB.Thaw()
	for i, h := range hosts {
		h.AwaitSynced()
		if added, deleted := h.Written(); added+deleted > 0 {
			t.Errorf("%s added %d flows and deleted %d:\n%s", h.Name, added, deleted, cmp.Diff(before[i], h.AllFlows()))
		}
	}
	ping.stop(t, 0)
}

type reported struct {
	Enabled      bool `json:"enable_distributed_routing"`
	Distributed  bool `json:"in_distributed_mode"`
	ARPResponder bool `json:"arp_responder_enabled"`
}

// followsHosts is D4, on a new host of which host a then has to hear.
func (c *cloud) followsHosts(t *testing.T) {
	h := agentlab.AddCompute(c.lab, agentConfig)
	awaitReport := func(want reported) {
		testlab.Eventually(t, fmt.Sprintf("the report %+v", want), func() bool {
			var got reported
			testlab.Check(t, json.Unmarshal(c.awaitAgent(h, cloudlab.PythonAgent).Configurations, &got))
			return got == want
		})
	}
	func() {
		c.server.SQL("RENAME TABLE dvr_host_macs TO hidden")
		defer c.server.SQL("RENAME TABLE hidden TO dvr_host_macs")
		h.Ours.Start()
		h.AwaitProblem("get_dvr_mac_address_by_host")
		awaitReport(reported{Enabled: true, ARPResponder: true})
		if h.AgentStatus().Synced {
			t.Error("the agent went on without its DVR MAC")
		}
	}()
	h.AwaitSynced()
	awaitReport(reported{true, true, true})

	// A frame under the new host's MAC shows, by the source that it arrives with, whether host a knows it.
	g, mac := c.flat.a, c.dvrMAC(h)
	frame := testlab.TCP(testlab.Endpoint{MAC: mac, IP: c.vxlan.b.IP}, g.Endpoint(), 4000)
	arrived := g.Link().Capture()
	awaitSource := func(what string, want [6]byte) {
		arrived.Reset()
		testlab.Eventually(t, what, func() bool {
			c.a.Link(c.flat.cable).Inject(frame)
			return slices.ContainsFunc(arrived.Matching(between(c.vxlan.b.IP, g.IP)), func(f []byte) bool { return parse(f).src == want })
		})
	}
	awaitSource("the new host's frames to count as routed", c.gatewayMAC(c.flat, g.IP))
	h.Ours.Stop()
	c.server.Delete("agents", c.awaitAgent(h, cloudlab.PythonAgent).ID)
	awaitSource("the host to be forgotten", mac)
}

func (c *cloud) worksUnfiltered(t *testing.T) {
	c.a.RestartOurs("[securitygroup]\nfirewall_driver = noop")
	defer c.a.RestartOurs("")
	c.carriesTraffic(t)
	c.servesPairs(t)
}

func (c *cloud) floodsNothing(t *testing.T) {
	c.a.RestartOurs("[agent]\nexplicitly_egress_direct = true")
	defer c.a.RestartOurs("")
	c.a.Settle()
	bystander := c.vlan.a.Link().Capture()
	c.carriesTraffic(t)
	if len(bystander.Matching(between(c.vxlan.a.IP, c.vlan.b.IP))) > 0 {
		t.Error("a routed packet was flooded")
	}
}

// relinks is R6.
func (c *cloud) relinks(t *testing.T) {
	ping := c.vxlan.a.StartPing(c.flat.b.IP, pingInterval)
	ping.AwaitReplies(1)
	c.a.Switch.Vsctl("del-br", "br-phys2", "--", "del-port", "int-br-phys2")
	c.a.Switch.Vsctl("add-br", "br-phys2", "--", "set", "Bridge", "br-phys2", "datapath_type="+testlab.Datapath(), "--", "add-port", "br-phys2", string(cloudlab.Physnet2))
	c.assertRouted(t, c.vxlan.a, c.flat, c.flat.b, c.flat.b.IP)
	c.assertRouted(t, c.vxlan.b, c.flat, c.flat.a, c.flat.a.IP)
}

// survivesAdminDown is D2. The router's interfaces are also wired anew here, with the cables watched.
func (c *cloud) survivesAdminDown(t *testing.T) {
	c.takeOver()
	filters := func() (flows []string) {
		for _, n := range c.networks() {
			for _, h := range []*host{c.a, c.b} {
				flows = append(flows, slices.DeleteFunc(h.Flows("br-int"), func(f string) bool {
					ofGuest := strings.Contains(f, n.a.MAC) || strings.Contains(f, n.b.MAC)
					return !ofGuest || strings.Contains(f, " table=1,") || strings.Contains(f, " table=2,")
				})...)
			}
		}
		return flows
	}
	before := filters()
	var neighbours pings
	for _, n := range c.networks() {
		// A guest that forgets a neighbour drops what is waiting for it, so these two must not forget each other.
		for from, to := range map[*cloudlab.Guest]*cloudlab.Guest{n.a: n.b, n.b: n.a} {
			from.Run("ip", "neigh", "replace", to.IP.String(), "lladdr", to.MAC, "dev", from.Link().Device, "nud", "permanent")
		}
		n.a.AwaitPing(n.b.IP)
		neighbours = append(neighbours, n.a.StartPing(n.b.IP, pingInterval))
	}
	forgetRouter := func() {
		for _, n := range c.networks() {
			n.a.ForgetNeighbours()
			n.b.ForgetNeighbours()
		}
	}
	// Once the router has gone, nothing tells its address from any other that a guest may probe for.
	forgetRouter()
	c.setRouterUp(c.router, false)
	for _, h := range []*host{c.a, c.b} {
		testlab.Within(t, routerLimit, "the router's flows to go", func() bool {
			return !slices.ContainsFunc(h.AllFlows(), func(f string) bool {
				return slices.ContainsFunc(c.routerMACs, func(mac resource.MAC) bool { return strings.Contains(f, mac.String()) })
			})
		})
	}
	forgetRouter()
	if c.vxlan.a.Ping(c.vlan.b.IP) {
		t.Error("a router that is down routes")
	}
	// These have to find each other anew.
	c.vxlan.a.AwaitPing(c.vxlan.b.IP6)
	c.vlan.a.AwaitPing(c.vlan.b.IP6)
	if diff := cmp.Diff(before, filters()); diff != "" || len(before) == 0 {
		t.Errorf("the guests' %d flows changed with the router's:\n%s", len(before), diff)
	}
	// Most of the L3 agent's time would go into the SNAT namespace.
	c.dropGateway()
	c.setRouterUp(c.router, true)
	c.await(c.eastWest())
	// The userspace datapath drops a few tunnelled frames whenever a kernel link changes, as the router's do here.
	tunnelled, others := neighbours[:1], neighbours[1:]
	others.stop(t, 0)
	tunnelled.flow()
	if stats := tunnelled[0].Stop(); stats.Lost > stats.Sent/20 || stats.Duplicates > 0 {
		t.Errorf("ping through the tunnel: %+v", stats)
	}
	c.assertEastWest(t)
}

// replays is R3. It judges by flows, as the userspace datapath cannot take back a port that is in a namespace.
func (c *cloud) replays(t *testing.T) {
	before := c.a.AllFlows()
	c.a.RestartSwitch()
	testlab.Eventually(t, "the flows to return", func() bool { return slices.Equal(before, c.a.AllFlows()) })
}
