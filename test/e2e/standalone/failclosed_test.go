package standalone_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
)

func TestLearnedFlowsDoNotOutliveTheirVLANOrTunnelID(t *testing.T) {
	network := func(vni int) string {
		return fmt.Sprintf("hosts: [{name: node1, tunnel_ip: %s}, {name: node2, tunnel_ip: 198.51.100.2}]\nnetworks:\n"+
			"  - {id: a, network_type: vxlan, segmentation_id: %d}\n  - {id: b, network_type: vxlan, segmentation_id: 200}\nports:\n%s",
			testlab.LocalIP, vni, fourPorts)
	}
	h := newHost(t, "[agent]\ntunnel_types = vxlan\n", network(100)).wire(b1).wire(a1)
	restart := func(vni, learnedAfter int, meanwhile func()) {
		t.Helper()
		h.Appctl("ofproto/trace", "br-tun", fmt.Sprintf("in_port=l2agent-vxlan,tun_src=198.51.100.2,tun_dst=%s,tun_id=%d,dl_src=%s", testlab.LocalIP, vni, outsider.MAC), "--generate")
		h.awaitFlows(1, "br-tun", "table=20", outsider.MAC.String())
		h.Agent.Kill()
		meanwhile()
		h.Start()
		h.AwaitActive(a1.Name, b1.Name)
		h.check(testlab.CountLines(h.Flows("br-tun"), outsider.MAC.String()) == learnedAfter, "learned flows:\n%s", h.Flows("br-tun", "table=20"))
	}
	restart(100, 1, func() {})
	restart(100, 0, func() { h.Write("network.yaml", network(101)) })
	restart(101, 0, func() { h.Unplug(a1.Name); h.Unplug(b1.Name); h.PlugGuests(a1, b1) })
}

func TestPortsCloseWhenARequiredExtensionsFlowsAreLost(t *testing.T) {
	h := newHost(t, "[agent]\nextensions = first\nrequired_extensions = first\n", twoLocal+fourPorts).wire(a1, a2)
	h.Agent.Kill()
	h.Write("first.Initialize", "error")
	h.Agent.Start()
	h.AwaitActive(a1.Name, a2.Name)
	h.check(h.Reaches(a1, a2) && h.drops(a1, a2, firstDrops), "the last run's flows are not in force")
	h.Vswitchd.Restart()
	h.AwaitPort(a1.Name, control.PortBuild, "extension first")
	h.awaitFlows(1, "br-int", "table=23")
	h.expectCut(a1, a2)
	h.Write("first.Initialize", "")
	h.AwaitActive(a1.Name, a2.Name)
	h.check(h.Reaches(a1, a2) && h.drops(a1, a2, firstDrops), "the ports did not open again, filtered")
}

func TestPortsFlowsGoThoughTheirOwnerNeverSyncs(t *testing.T) {
	h := newHost(t, "[agent]\nextensions = first\n", twoLocal+fourPorts).wire(a1, a2, b1)
	h.Agent.Kill()
	h.Write("first.Initialize", "error")
	h.Unplug(b1.Name)
	h.Agent.Start()
	h.awaitFlows(2, "br-int", fmt.Sprint("tp_dst=", firstDrops))
	h.check(h.drops(a2, a1, firstDrops), "a remaining port lost its flow")
	h.Unplug(a2.Name)
	h.awaitFlows(1, "br-int", fmt.Sprint("tp_dst=", firstDrops))
}

func TestRestoredDatabase(t *testing.T) {
	h := newHost(t, mappings, providers+fourPorts).addUplinks()
	backup, err := os.ReadFile(h.Path("conf.db"))
	h.check(err == nil, "%v", err)
	h.Vsctl("set", "Open_vSwitch", ".", "next_cfg=1000")
	h.wire(a1)
	h.Vswitchd.Stop()
	h.OVSDB.Stop()
	h.Write("conf.db", string(backup))
	h.OVSDB.Start()
	h.Vswitchd.Start()
	h.AwaitLog("port removed", "port=a1")
	h.awaitFlows(1, "br-int", "table=23")
	h.PlugGuests(a2)
	h.AwaitActive(a2.Name)
	h.expectUplink(a2, "up1", 210)
}

func TestDisabledPortIsShutWithoutTheDatabase(t *testing.T) {
	h := newHost(t, "[ovs]\novsdb_timeout = 1\n", twoLocal+fourPorts).wire(a1, a2)
	h.OVSDB.Freeze()
	h.Write("network.yaml", twoLocal+a1.On("a")+a2.On("a", "admin_state_up: false"))
	testlab.Eventually(t, "a2 to be cut off", func() bool { return !h.Reaches(a2, a1) })
	h.expectCut(a1, a2)
	h.Write("network.yaml", twoLocal+fourPorts)
	h.OVSDB.Thaw()
	testlab.Eventually(t, "a2 to be back", func() bool { return h.Reaches(a2, a1) && h.Reaches(a1, a2) })
	h.AwaitReady()
}

func TestOperatorsTrunksAreNotGivenToNetworks(t *testing.T) {
	h := newHost(t, "", twoLocal+fourPorts)
	h.Start()
	h.Plug("br-int", "mine", "", "", "--", "set", "Port", "mine", "trunks=1,2")
	h.wire(a1, a2)
	h.check(!h.Delivered(a1.Name, "mine", testlab.ARP(a1, a2.IP)) && h.Reaches(a1, a2), "the operator's trunk hears a guest")
	h.check(!strings.Contains(h.Agent.Log(), "shares a VLAN"), "a needless warning")
	h.Vsctl("set", "Port", "mine", fmt.Sprint("trunks=", h.tag(a1.Name)))
	h.AwaitLog("shares a VLAN", "interface=mine")
}

func TestStrangerOnADepartedPortsNumberBeforeTheSync(t *testing.T) {
	open := "security_groups: [open]"
	h := newHost(t, "[securitygroup]\nfirewall_driver = openvswitch\n", twoLocal+a1.On("a", open)+a2.On("a", open)+b1.On("a", open)+
		"security_groups:\n  - {id: open, rules: [{direction: egress}, {direction: ingress}]}\n").wire(a1, a2, b1)
	h.Agent.Kill()
	h.loseSource()
	h.Agent.Start()
	h.AwaitPort(a2.Name, control.PortBuild, "not synced")
	stranger, number := a2, h.OFPort(a2.Name)
	stranger.Name = "stranger"
	h.Unplug(a2.Name)
	h.Plug("br-int", stranger.Name, stranger.Name, "", fmt.Sprint("ofport_request=", number))
	testlab.Eventually(t, "no flow for the number but those that drop", func() bool {
		flows, from := h.Flows("br-int"), fmt.Sprintf("in_port=%d ", number)
		return testlab.CountLines(flows, from) == testlab.CountLines(flows, from+"actions=drop")
	})
	h.awaitDead(stranger.Name)
	h.expectCut(a1, stranger)
	h.expectReach(a1, b1)
}

func TestNewNetworkAvoidsAVLANThatOldFlowsTranslate(t *testing.T) {
	h := newHost(t, mappings, providers+fourPorts).addUplinks().wire(a1)
	old := h.tag(a1.Name)
	h.Agent.Kill()
	h.Unplug(a1.Name)
	h.PlugGuests(b1)
	h.Start()
	h.AwaitActive(b1.Name)
	h.check(h.tag(b1.Name) != old, "network b took VLAN %d from network a", old)
	h.expectUplink(b1, "up2", 0)
}

func TestPortsSwapNumbersInARestartOfTheSwitch(t *testing.T) {
	h := newHost(t, mappings, providers+fourPorts).addUplinks().wire(a1, a2, b1, b2)
	ofports := []int{h.OFPort(b1.Name), h.OFPort(a1.Name), h.OFPort("int-br-phys1")}
	h.Vswitchd.Kill()
	for i, name := range []string{a1.Name, b1.Name, b2.Name} {
		h.Vsctl("--no-wait", "set", "Interface", name, fmt.Sprint("ofport_request=", ofports[i]))
	}
	h.Vswitchd.Start()
	testlab.Eventually(t, "both networks to work", func() bool { return h.Reaches(a1, a2) && h.Reaches(b1, b2) })
	h.AwaitReady()
	h.check(h.OFPort(b2.Name) == ofports[2], "the numbers are as they were")
	h.expectCut(a1, b2)
	h.expectCut(b1, a2)
}
