package standalone_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
)

func TestNetworksSwitchFloodAndStayApart(t *testing.T) {
	a3 := testlab.NewEndpoint("a3", 5)
	h := newHost(t, "", twoLocal+fourPorts+a3.On("a")).wire(a1, a2, a3, b1, b2)
	h.check(!h.Delivered(a1.Name, a3.Name, testlab.TCP(a1, a2, 80)), "unicast is flooded")
	h.expectReach(a1, a2)
	h.check(h.Delivered(a1.Name, a3.Name, testlab.ARP(a1, a2.IP)), "a broadcast is not flooded")
	h.expectReach(b1, b2)
	h.expectCut(a1, b1)
	h.check(!h.Delivered(a1.Name, b1.Name, testlab.Tagged(testlab.ARP(a1, b1.IP), h.tag(b1.Name))), "a guest hops VLANs with a tag of its own")
}

// P1.
func TestPortThatGetsItsNumberLate(t *testing.T) {
	h := newHost(t, "", twoLocal+fourPorts).wire(a2)
	before := h.Flows("br-int")
	h.Vsctl(append(h.PlugArgs("br-int", a1.Name, a1.Name, ""), "type=no-such-type")...)
	h.AwaitPort(a1.Name, control.PortBuild, "cannot open")
	h.awaitDead(a1.Name)
	h.check(h.Flows("br-int") == before, "flows were written for ofport -1:\n%s", h.Flows("br-int"))
	h.Vsctl("set", "Interface", a1.Name, "type=dummy")
	h.AwaitActive(a1.Name)
	h.expectReach(a1, a2)
}

// P2. The agent is held still, so that it sees only the outcome.
func TestPortPluggedAgainBetweenPasses(t *testing.T) {
	h := newHost(t, "[agent]\nextensions = first\n", twoLocal+fourPorts).wire(a1, a2)
	for i, replug := range []func(){
		func() { h.Unplug(a1.Name); h.PlugGuests(a1) },
		func() { h.Vsctl("set", "Interface", a1.Name, "ofport_request=77") },
	} {
		old := h.OFPort(a1.Name)
		h.Agent.Freeze()
		replug()
		h.Agent.Thaw()
		testlab.Eventually(t, "the port to be wired again", func() bool {
			return testlab.CountLines(h.Agent.Log(), "port wired", "port=a1") == i+2
		})
		h.awaitFlows(0, "br-int", fmt.Sprintf("in_port=%d ", old))
		h.awaitFlows(0, "br-int", fmt.Sprintf("in_port=%d,", old))
		h.expectReach(a1, a2)
		h.AwaitLog("probe DeletePort", "port=a1", fmt.Sprintf("ofport=%d ", old))
	}
}

// P3.
func TestUnknownUnboundAndDownPortsPassNothing(t *testing.T) {
	unknown, elsewhere, down, nameless := testlab.NewEndpoint("unknown", 5), testlab.NewEndpoint("elsewhere", 6), testlab.NewEndpoint("down", 7), testlab.NewEndpoint("nameless", 8)
	h := newHost(t, "", twoLocal+fourPorts+strings.Replace(elsewhere.On("a"), testlab.HostName, "node2", 1)+down.On("a", "admin_state_up: false"))
	h.wire(a1, a2)
	h.PlugGuests(unknown, elsewhere, down)
	h.Plug("br-int", nameless.Name, "", "")
	h.AwaitPort(unknown.Name, control.PortDown)
	h.AwaitPort(elsewhere.Name, control.PortDown, "node2")
	h.AwaitPort(down.Name, control.PortDown, "administratively down")
	dead := []testlab.Endpoint{unknown, elsewhere, down, nameless}
	for _, g := range dead {
		h.awaitDead(g.Name)
	}
	for i, g := range dead {
		h.expectCut(g, a1)
		next := dead[(i+1)%len(dead)]
		h.expectCut(g, next)
		for _, vlan := range []int{h.tag(a1.Name), 4095} {
			frame := testlab.Tagged(testlab.ARP(g, a1.IP), vlan)
			h.check(!h.Delivered(g.Name, a1.Name, frame) && testlab.Find(h.Received(next.Name), frame) == nil, "%s gets through with tag %d", g.Name, vlan)
		}
	}
	h.expectReach(a1, a2)

	h.Write("network.yaml", twoLocal+a1.On("a")+a2.On("a", "admin_state_up: false")+unknown.On("a")+elsewhere.On("a")+down.On("a")+nameless.On("a"))
	h.Vsctl("set", "Interface", nameless.Name, "external_ids:iface-id="+nameless.Name)
	for _, g := range dead {
		h.AwaitActive(g.Name)
		h.expectReach(g, a1)
	}
	h.AwaitPort(a2.Name, control.PortDown)
	h.expectCut(a1, a2)
}

func TestOperatorsOwnPort(t *testing.T) {
	h := newHost(t, "", twoLocal+fourPorts)
	h.Start()
	mine, other := testlab.NewEndpoint("mine", 8), testlab.NewEndpoint("other", 9)
	h.Plug("br-int", mine.Name, "", "", "--", "set", "Port", mine.Name, "tag=1")
	h.Plug("br-int", other.Name, "", "")
	h.awaitDead(other.Name)
	h.Vsctl("set", "Port", other.Name, "tag=1")
	testlab.Eventually(t, "the operator's ports to talk", func() bool { return h.Reaches(mine, other) && h.Reaches(other, mine) })
	h.wire(a1)
	h.expectCut(a1, mine)

	// A port that loses its id does not become the operator's, with a network's VLAN.
	h.wire(a2)
	h.Vsctl("remove", "Interface", a2.Name, "external_ids", "iface-id")
	h.awaitDead(a2.Name)
	h.expectCut(a1, a2)
}

// P4.
func TestTwoNetworksFoundOnOneTag(t *testing.T) {
	h := newHost(t, "", twoLocal+fourPorts).wire(a1, a2, b1, b2)
	h.Agent.Stop()
	for _, g := range []testlab.Endpoint{b1, b2} {
		h.Vsctl("set", "Port", g.Name, fmt.Sprintf("tag=%d", h.tag(a1.Name)))
	}
	h.Start()
	h.AwaitActive(a1.Name, a2.Name, b1.Name, b2.Name)
	h.expectReach(a1, a2)
	h.expectReach(b1, b2)
	h.expectCut(a1, b1)
}

// P5. The port goes while it waits for an extension, between being listed and being wired.
func TestPortVanishesBeforeItIsWired(t *testing.T) {
	h := newHost(t, "[agent]\nextensions = first\nrequired_extensions = first\n", twoLocal+fourPorts)
	h.Write("first.HandlePort.b1", "error")
	h.Start()
	h.PlugGuests(a1, b1, a2)
	h.AwaitPort(b1.Name, control.PortBuild, "extension first")
	h.Unplug(b1.Name)
	h.AwaitLog("port removed", "port=b1")
	h.AwaitActive(a1.Name, a2.Name)
	h.expectReach(a1, a2)
	h.AwaitStatus("two ports and no problem", func(s control.Status) bool { return s.Ports == 2 && s.State == control.Ready })
}

func TestFailedPortIsRetriedAlone(t *testing.T) {
	h := newHost(t, "", providers+fourPorts)
	h.Write("network.yaml", strings.Replace(providers, "vlan, physical_network: physnet1, segmentation_id: 210", "local", 1)+fourPorts)
	h.Start()
	h.PlugGuests(a1, b1, a2, b2)
	h.AwaitPort(b1.Name, control.PortError, `"physnet2" has no bridge`, "bridge_mappings")
	h.AwaitActive(a1.Name, a2.Name)
	h.expectReach(a1, a2)
	h.awaitDead(b2.Name)
	h.expectCut(b1, b2)
	h.AwaitProblem("2 port(s) cannot be wired")
	h.Write("network.yaml", twoLocal+fourPorts)
	h.AwaitActive(b1.Name, b2.Name)
	h.expectReach(b1, b2)
	h.check(testlab.CountLines(h.Agent.Log(), "port wired", "port=a1") == 1, "a good port was wired again")
	h.check(testlab.CountLines(h.Agent.Log(), "port failed", "port=b1") == 1, "one fault was logged more than once")
}

// P7, and a swap, in which each network moves onto the id that the other is leaving.
func TestSegmentChangesUnderBoundPorts(t *testing.T) {
	network := func(a, b int) string {
		return fmt.Sprintf("networks:\n  - {id: a, network_type: vlan, physical_network: physnet1, segmentation_id: %d}\n"+
			"  - {id: b, network_type: vlan, physical_network: physnet1, segmentation_id: %d}\nports:\n%s", a, b, fourPorts)
	}
	h := newHost(t, mappings, network(210, 220)).addUplinks().wire(a1, a2, b1)
	h.expectUplink(a1, "up1", 210)
	for _, ids := range [][2]int{{211, 220}, {220, 211}} {
		h.Write("network.yaml", network(ids[0], ids[1]))
		for g, id := range map[testlab.Endpoint]int{a1: ids[0], a2: ids[0], b1: ids[1]} {
			testlab.Eventually(t, "the port to move", func() bool { return int(h.AwaitPort(g.Name, control.PortActive).SegmentationID) == id })
		}
		h.expectUplink(a1, "up1", ids[0])
		h.expectUplink(b1, "up1", ids[1])
		h.expectCut(a1, b1)
		h.check(!h.Delivered("up1", a1.Name, testlab.Tagged(testlab.ARP(outsider, a1.IP), 210)), "the old id still gets in")
	}
}

func TestSecondInterfaceWithTheSameID(t *testing.T) {
	h := newHost(t, "", twoLocal+fourPorts).wire(a1, a2)
	twin := a1
	twin.Name = "twin"
	h.Plug("br-int", twin.Name, a1.Name, a1.MAC.String())
	h.awaitDead(twin.Name)
	h.expectCut(twin, a2)
	h.expectReach(a1, a2)
	h.Unplug(a1.Name)
	testlab.Eventually(t, "the twin to take over", func() bool { return h.AwaitPort(a1.Name, control.PortActive).Interface == twin.Name })
	h.expectReach(twin, a2)
}

func TestEditedTagIsPutRight(t *testing.T) {
	h := newHost(t, "", twoLocal+fourPorts).wire(a1, a2, b1)
	want := h.tag(a1.Name)
	h.Vsctl("set", "Port", a1.Name, fmt.Sprintf("tag=%d", h.tag(b1.Name)))
	testlab.Eventually(t, "the tag to be restored", func() bool { return h.tag(a1.Name) == want && h.Reaches(a1, a2) })
	h.expectCut(a1, b1)
}

func TestAntiSpoofing(t *testing.T) {
	pair := testlab.NewEndpoint(a1.Name, 50)
	h := newHost(t, "", twoLocal+a2.On("a", "port_security_enabled: false")+
		a1.On("a", fmt.Sprintf("allowed_address_pairs: [{ip_address: %s, mac_address: %q}, {ip_address: \"2001:db8::/64\"}]", pair.IP, pair.MAC)))
	h.wire(a1, a2)
	advert := func(from testlab.Endpoint, target string) []byte {
		addr := netip.MustParseAddr(target)
		return testlab.Advertisement(from.At(addr), testlab.Everyone.At(testlab.AllNodes.IP), addr, 0)
	}
	otherMAC, otherIP := a1, a1
	otherMAC.MAC, otherIP.IP = outsider.MAC, outsider.IP
	for what, c := range map[string]struct {
		frame []byte
		want  bool
	}{
		"own ARP": {testlab.ARP(a1, a2.IP), true}, "pair's ARP": {testlab.ARP(pair, a2.IP), true}, "forged ARP": {testlab.ARP(otherIP, a2.IP), false},
		"pair's MAC": {testlab.TCP(pair, a2, 80), true}, "forged MAC": {testlab.TCP(otherMAC, a2, 80), false}, "forged MAC in ARP": {testlab.ARP(otherMAC, a2.IP), false},
		"own advert": {advert(a1, "fe80::f816:3eff:fe00:1"), true}, "pair's advert": {advert(a1, "2001:db8::5"), true},
		"forged advert": {advert(a1, "2001:db8:1::5"), false}, "forged MAC in advert": {advert(otherMAC, "2001:db8::5"), false},
	} {
		if got := h.Delivered(a1.Name, a2.Name, c.frame); got != c.want {
			t.Errorf("%s: delivered is %t", what, got)
		}
	}
	h.check(h.Delivered(a2.Name, a1.Name, testlab.ARP(outsider, a1.IP)), "a port without port security is checked")
}

func TestAPortIsNotShownDownWhileItsFlowsAreIn(t *testing.T) {
	h := newHost(t, "", twoLocal+a1.On("a")+a2.On("a")).wire(a1, a2)
	h.expectReach(a1, a2)
	h.Vswitchd.Freeze()
	h.Write("network.yaml", twoLocal+a1.On("a")+a2.On("a", "admin_state_up: false"))
	status := h.AwaitStatus("flows that are no longer wanted", func(s control.Status) bool { return s.Bridges[0].Stale > 0 })
	h.check(status.ActivePorts == 2, "%d ports are ACTIVE, and the switch still serves both", status.ActivePorts)
	h.Vswitchd.Thaw()
	h.AwaitPort(a2.Name, control.PortDown)
	h.expectCut(a1, a2)
}
