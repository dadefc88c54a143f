package standalone_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
)

const (
	everything = mappings + "[agent]\ntunnel_types = vxlan,gre\nl2_population = true\narp_responder = true\nextensions = static_flows,first\n"
	noMail     = "- {bridge: br-int, each_port: true, flow: \"priority=200,in_port={ofport},tcp,tp_dst=25,actions=drop\"}\n"
	noSSDP     = "- {bridge: br-tun, flow: \"priority=200,udp,tp_dst=1900,actions=drop\"}\n"
)

var (
	c1         = testlab.NewEndpoint("c1", 5)
	allBridges = []string{"br-int", "br-tun", "br-phys1", "br-provider-xy"}
)

// busyHost has every kind of bridge, network and owner.
func busyHost(t *testing.T) host {
	t.Helper()
	h := newHost(t, everything, "hosts: [{name: node1, tunnel_ip: "+testlab.LocalIP+"}, {name: node2, tunnel_ip: 198.51.100.2}]\n"+
		strings.Replace(providers, "ports:", "  - {id: c, network_type: vxlan, segmentation_id: 7}\nports:", 1)+
		fourPorts+c1.On("c")+strings.Replace(testlab.NewEndpoint("c2", 6).On("c"), testlab.HostName, "node2", 1))
	h.Write("static-flows.yaml", noMail+noSSDP)
	return h.addUplinks().wire(a1, a2, b1, b2, c1)
}

func (h host) allFlows() string {
	var dumps []string
	for _, bridge := range allBridges {
		dumps = append(dumps, h.Flows(bridge))
	}
	return strings.Join(dumps, "\n")
}

func (h host) awaitAllFlows(want string) {
	h.t.Helper()
	for _, bridge := range allBridges {
		h.awaitFlows(1, bridge, "table=0", " priority=0 ")
	}
	testlab.Eventually(h.t, "the flows to be as they were", func() bool { return h.allFlows() == want })
}

func (h host) expectTraffic() {
	h.t.Helper()
	h.expectReach(a1, a2)
	h.expectUplink(a1, "up1", 210)
	h.expectUplink(b1, "up2", 0)
	h.expectCut(a1, b1)
	h.check(!h.Delivered(a1.Name, a2.Name, testlab.TCP(a1, a2, 25)), "the static flow does not drop")
}

// R1.
func TestUnchangedRestartWritesNothing(t *testing.T) {
	h := busyHost(t)
	h.expectTraffic()
	flows := h.allFlows()
	database := func() string {
		dump, err := h.Run("ovsdb-client", "dump", h.DB(), "Port")
		h.check(err == nil, "%v", err)
		return dump + h.Vsctl("get", "Open_vSwitch", ".", "next_cfg")
	}
	rows := database()
	for _, stop := range []func(){h.Agent.Stop, h.Agent.Kill} {
		stop()
		h.expectTraffic()
		h.Start()
		h.AwaitActive(a1.Name, a2.Name, b1.Name, b2.Name, c1.Name)
		h.expectWritten(0, 0)
		h.check(h.allFlows() == flows, "the flows changed")
		h.check(database() == rows, "the database was written to")
	}
	h.awaitFlows(1, "br-int", "n_packets=3,", "tp_dst=25")
	h.Agent.Stop()
	h.check(h.Agent.Wait() == nil, "after SIGTERM: %v", h.Agent.Wait())
}

// R2 and R4, with a file that cannot be read in the place of a server that cannot be reached.
func TestNothingGoesUntilItsOwnerHasSynced(t *testing.T) {
	h := busyHost(t)
	flows := h.allFlows()
	network, err := os.ReadFile(h.Path("network.yaml"))
	h.check(err == nil, "%v", err)
	h.Agent.Kill()
	for _, bridge := range allBridges {
		h.Ofctl("add-flow", bridge, "cookie=0x4c32000100000000,table=100,actions=drop")
	}
	h.Ofctl("add-flow", "br-int", "cookie=0x4c32000400000000,table=101,actions=drop")
	h.loseSource()
	h.Write("first.Synced", "no")

	h.Agent.Start()
	h.AwaitProblem("network.yaml")
	h.AwaitPort(a1.Name, control.PortBuild, "not synced")
	newcomer := testlab.NewEndpoint("newcomer", 9)
	h.PlugGuests(newcomer)
	h.awaitDead(newcomer.Name)
	h.expectTraffic()
	h.expectWritten(0, 0)
	out, _, _ := h.agentctl("dump-flows", "--table", "100")
	h.check(testlab.CountLines(out, "forwarding STALE") == len(allBridges), "stale flows are not marked:\n%s", out)

	h.Write("network.yaml", string(network))
	for _, bridge := range allBridges {
		h.awaitFlows(0, bridge, "table=100")
	}
	h.AwaitLog("extension synced", "extension=static_flows")
	h.awaitFlows(1, "br-int", "table=101")
	h.Write("first.Synced", "")
	h.Unplug(a2.Name)
	h.awaitFlows(0, "br-int", "table=101")
	h.check(!strings.Contains(flows, "table=101"), "the planted flow was there from the start")
}

func TestFlowsOfARemovedExtensionGoAndOthersKeepTheirCookies(t *testing.T) {
	h := busyHost(t)
	h.Agent.Stop()
	h.Configure(everything + "extensions = second,first\n")
	h.Start()
	h.awaitFlows(0, "br-int", "tp_dst=25")
	h.awaitFlows(0, "br-tun", "tp_dst=1900")
	h.expectWritten(6, 6) // The new extension has a flow of its own and one for each port, as the old one had.
}

// R3.
func TestSwitchDaemonsRestart(t *testing.T) {
	h := busyHost(t)
	flows, pid := h.allFlows(), h.Agent.PID()
	h.Vswitchd.Kill()
	h.AwaitProblem("no answer from ovs-vswitchd")
	h.Vswitchd.Start()
	h.awaitAllFlows(flows)
	h.expectTraffic()

	h.OVSDB.Kill()
	h.AwaitProblem("ovsdb-server")
	written, _ := h.Written()
	h.OVSDB.Start()
	h.AwaitReady()
	h.Vsctl("set", "Open_vSwitch", ".", "external_ids:back=1") // ovs-vswitchd does nothing until it has its database again.
	h.expectTraffic()
	h.expectWritten(written, 0)

	// A port comes, and one goes, while ovs-vswitchd is away.
	h.Vswitchd.Stop()
	h.Vsctl(append([]string{"--no-wait", "del-port", a2.Name, "--", "del-port", b2.Name}, h.PlugArgs("br-int", a2.Name, a2.Name, "")...)...)
	h.AwaitLog("port removed", "port=b2")
	h.Vswitchd.Start()
	h.AwaitActive(a2.Name)
	h.AwaitReady()
	h.expectTraffic()
	h.awaitFlows(4, "br-int", "tp_dst=25")
	h.check(h.Agent.PID() == pid, "the agent was restarted")
}

func TestSwitchRestartsWhileTheAgentIsDown(t *testing.T) {
	h := busyHost(t)
	flows := h.allFlows()
	h.Agent.Kill()
	h.Vswitchd.Restart()
	h.Start()
	h.AwaitActive(a1.Name, a2.Name, b1.Name, b2.Name, c1.Name)
	h.awaitAllFlows(flows)
	h.expectTraffic()
}

// R5.
func TestColdStartJoinsNoUplinks(t *testing.T) {
	h := newHost(t, mappings, "not yaml: [\n").addUplinks()
	h.Agent.Start()
	for _, patch := range []string{"int-br-phys1", "phy-br-phys1", "int-br-pr8bacd1", "phy-br-pr8bacd1"} {
		testlab.Eventually(t, patch+" to be linked", func() bool {
			peer, err := h.TryVsctl("get", "Interface", patch, "options:peer")
			return err == nil && !strings.Contains(peer, "nonexistent")
		})
	}
	h.Plug("br-phys1", "neighbour", "", "")
	for _, frame := range [][]byte{testlab.ARP(outsider, a1.IP), testlab.Tagged(testlab.ARP(outsider, a1.IP), 1)} {
		h.check(!h.Delivered("up1", "up2", frame) && !h.Delivered("up2", "up1", frame), "a frame crosses between the uplinks")
		h.check(testlab.Find(h.Received("neighbour"), frame) != nil, "the physical bridge does not switch its own ports")
	}
	for _, bridge := range []string{"br-int", "br-phys1", "br-provider-xy"} {
		h.check(h.Vsctl("get-fail-mode", bridge) == "secure", "%s is not in secure mode", bridge)
		h.check(!strings.Contains(h.Appctl("bridge/dump-flows", bridge), "priority=1800"), "%s has in-band flows", bridge)
	}
	// The database's own log shows that br-int never existed in any other mode.
	history, err := os.ReadFile(h.Path("conf.db"))
	h.check(err == nil && testlab.CountLines(string(history), `"name":"br-int"`, `"fail_mode":"secure"`) == 1, "br-int was not created in secure mode: %v", err)
}

func TestAnUplinkCannotTakeThePatchPortsNumber(t *testing.T) {
	h := newHost(t, mappings, providers+fourPorts).addUplinks()
	// This is how the Python agent leaves it.
	h.Vsctl("add-port", "br-phys1", "phy-br-phys1", "--", "set", "Interface", "phy-br-phys1", "type=patch", "options:peer=nonexistent-peer")
	h.wire(a1, b1)
	// Without the agent, a leak would last.
	h.Agent.Stop()
	h.Plug("br-phys1", "late1", "", "", fmt.Sprint("ofport_request=", h.OFPort("phy-br-phys1")))
	h.expectUplink(a1, "late1", 210)
	number := h.Plug("br-provider-xy", "late2", "", "", "ofport_request=2")
	h.check(number == 2, "beside a patch port that the agent has made, an uplink got number %d", number)
	h.expectUplink(b1, "late2", 0)
}

// R6, and the same for the bridges that the agent makes itself.
func TestRecreatedBridges(t *testing.T) {
	h := busyHost(t)
	h.Vsctl("del-br", "br-phys1")
	h.AwaitProblem("br-phys1 is gone")
	h.expectUplink(b1, "up2", 0)
	h.expectReach(a1, a2)
	h.Vsctl("add-br", "br-phys1")
	h.Plug("br-phys1", "up1-new", "", "", "ofport_request=1")
	testlab.Eventually(t, "the network to reach its uplink", func() bool { return h.Delivered(a1.Name, "up1-new", testlab.TCP(a1, outsider, 80)) })
	h.expectUplink(a1, "up1-new", 210)
	h.AwaitReady()

	count := testlab.CountLines(h.Flows("br-tun"))
	h.Vsctl("del-br", "br-tun")
	h.awaitFlows(count, "br-tun", "cookie=")
	h.awaitFlows(1, "br-tun", "table=22", "output:")

	h.Vsctl("del-br", "br-int")
	h.awaitFlows(1, "br-int", "table=23")
	h.awaitFlows(0, "br-int", "tp_dst=25")
	again1, again2 := a1, a2
	again1.Name, again2.Name = "again1", "again2"
	h.Plug("br-int", again1.Name, a1.Name, "")
	h.Plug("br-int", again2.Name, a2.Name, "")
	h.AwaitActive(a1.Name, a2.Name)
	h.expectReach(again1, again2)
	h.expectUplink(again1, "up1-new", 210)
	h.AwaitReady()
	h.check(strings.Contains(h.Vsctl("get", "Bridge", "br-int", "external_ids"), "l2agent-owner-3=static_flows"), "the owners are not recorded again")
}

func TestDriftIsLoggedAndCounted(t *testing.T) {
	h := busyHost(t)
	flows := h.allFlows()
	h.Ofctl("del-flows", "br-int", "tcp,tp_dst=25")
	h.Ofctl("mod-flows", "br-phys1", "actions=flood")
	h.awaitAllFlows(flows)
	h.AwaitLog("restoring", "drift=deleted", "owner=static_flows")
	h.AwaitLog("restoring", "drift=edited", "bridge=br-phys1")
	h.AwaitStatus("the drift to be counted", func(s control.Status) bool { return s.Bridges[0].Drift == 5 })
}

func TestRemovedMappingLeavesNoLink(t *testing.T) {
	h := busyHost(t)
	h.Agent.Stop()
	h.Configure("[ovs]\nbridge_mappings = physnet1:br-phys1\n")
	h.Start()
	h.AwaitPort(b1.Name, control.PortError, "physnet2")
	ports := h.Vsctl("list-ports", "br-int")
	h.check(!strings.Contains(ports, "patch-tun") && !strings.Contains(ports, "int-br-pr"), "links are left: %s", ports)
	h.awaitDead(b1.Name)
	h.check(!h.Delivered("up2", b1.Name, testlab.ARP(outsider, b1.IP)), "the unmapped network still gets in")
	h.expectUplink(a1, "up1", 210)
}

func TestOptionsThatRemoveFlows(t *testing.T) {
	h := newHost(t, "", twoLocal+fourPorts).wire(a1, a2)
	for option, added := range map[string]uint64{"delete_foreign_flows": 0, "drop_flows_on_start": uint64(testlab.CountLines(h.Flows("br-int")))} {
		h.Agent.Stop()
		h.Ofctl("add-flow", "br-int", "table=100,actions=drop")
		h.Configure("")
		h.Start()
		h.AwaitLog("not ours", "bridge=br-int")
		h.awaitFlows(1, "br-int", "table=100")
		h.Agent.Stop()
		h.Configure(fmt.Sprintf("[agent]\n%s = true\n", option))
		h.Start()
		h.AwaitActive(a1.Name, a2.Name)
		h.awaitFlows(0, "br-int", "table=100")
		got, _ := h.Written()
		h.check(got == added, "with %s, %d flows were written, want %d", option, got, added)
		h.expectReach(a1, a2)
	}
}
