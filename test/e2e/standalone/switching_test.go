package standalone_test

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/rpc/resource"
)

// expectHearers checks exactly which of some interfaces get a frame.
func (h host) expectHearers(from string, frame []byte, among []string, want ...string) {
	h.t.Helper()
	got := h.hearers(from, frame, among...)
	h.check(slices.Equal(got, want), "a frame from %s was heard by %q, want %q", from, got, want)
}

func forEachDriver(t *testing.T, test func(t *testing.T, config string)) {
	t.Parallel()
	for _, driver := range []string{"noop", "openvswitch"} {
		t.Run(driver, func(t *testing.T) { test(t, "[securitygroup]\nfirewall_driver = "+driver+"\n") })
	}
}

var webPorts = a1.On("a", inWeb) + a2.On("a", inWeb) + b1.On("b", inWeb) + b2.On("b", inWeb) + webGroup

func TestAPortPluggedWhileTheAgentIsStoppedHearsNothing(t *testing.T) {
	forEachDriver(t, func(t *testing.T, config string) {
		h := newHost(t, mappings+config, providers+webPorts).addUplinks().wire(a1, a2)
		h.Agent.Stop()
		h.PlugGuests(b1)
		local := []string{a1.Name, a2.Name, b1.Name}
		h.expectHearers(a1.Name, testlab.ARP(a1, a2.IP), local, a2.Name)
		h.expectHearers("up1", testlab.Tagged(testlab.ARP(outsider, a2.IP), 210), local, a1.Name, a2.Name)
		h.expectHearers(a1.Name, testlab.TCP(a1, outsider, 80), append(local, "up1"), "up1")
		h.expectHearers(b1.Name, testlab.Tagged(testlab.ARP(b1, a2.IP), h.tag(a1.Name)), local[:2])
	})
}

func TestNeighboursDoNotHearEachOthersUnicast(t *testing.T) {
	forEachDriver(t, func(t *testing.T, config string) {
		open := testlab.NewEndpoint("open", 5)
		h := newHost(t, mappings+config, providers+open.On("a", "port_security_enabled: false")+webPorts).addUplinks().wire(a1, a2, open)
		everyone := []string{a1.Name, a2.Name, open.Name, "up1"}
		h.expectHearers(a1.Name, testlab.TCP(a1, outsider, 80), everyone, open.Name, "up1")
		h.expectHearers("up1", testlab.Tagged(testlab.TCP(outsider, a1, 80), 210), everyone, a1.Name)
		h.awaitFlows(1, "br-int", "table=99", outsider.MAC.String())
		h.expectHearers(a1.Name, testlab.TCP(a1, outsider, 81), everyone, "up1")
	})
}

func TestAKnownPortSkipsTheDeadVLAN(t *testing.T) {
	h := newHost(t, "", twoLocal+fourPorts).wire(a2, b1)
	deaths := func() int {
		history, err := os.ReadFile(h.Path("conf.db"))
		h.check(err == nil, "%v", err)
		return strings.Count(string(history), `"tag":4095`)
	}
	// On a busy machine a try may run out of time.
	testlab.Eventually(t, "a port to be wired without the dead VLAN", func() bool {
		before := deaths()
		h.wire(a1)
		h.expectReach(a1, a2)
		h.expectCut(a1, b1)
		h.Unplug(a1.Name)
		h.awaitFlows(0, "br-int", a1.MAC.String())
		return deaths() == before
	})
}

func TestAPortThatWaitsGoesToTheDeadVLAN(t *testing.T) {
	h := newHost(t, "[agent]\nextensions = first\nrequired_extensions = first\n", twoLocal+fourPorts).wire(a2)
	h.Write("first.HandlePort.a1", "hang")
	h.PlugGuests(a1)
	h.awaitDead(a1.Name)
	h.expectCut(a1, a2)
	h.Write("first.HandlePort.a1", "")
	h.AwaitActive(a1.Name)
	h.expectReach(a1, a2)
}

// ovsdb-server is frozen once it has told of the new port, so the port stays without a tag.
func TestAPortNeedsNoTagToStayOnItsNetwork(t *testing.T) {
	h := newHost(t, "[ovs]\novsdb_timeout = 1\n", twoLocal+fourPorts).wire(a1, b1)
	victim := h.tag(b1.Name)
	h.Agent.Freeze()
	h.PlugGuests(a2)
	h.OVSDB.Freeze()
	h.Agent.Thaw()
	h.AwaitPort(a2.Name, control.PortBuild, "ovsdb-server")
	h.expectReach(a1, a2)
	h.expectCut(a2, b1)
	h.check(!h.Delivered(a2.Name, b1.Name, testlab.Tagged(testlab.ARP(a2, b1.IP), victim)), "a port with no tag sends into another network")
	h.OVSDB.Thaw()
	h.AwaitActive(a2.Name)
}

func TestAPortThatWasLeftShutByItsFlagsIsOpened(t *testing.T) {
	h := newHost(t, "", twoLocal+fourPorts).wire(a1, a2)
	h.Agent.Stop()
	h.Ofctl("mod-port", "br-int", a1.Name, "no-receive")
	h.Ofctl("mod-port", "br-int", a1.Name, "no-forward")
	h.expectCut(a1, a2)
	h.Start()
	testlab.Eventually(t, "the port to be opened", func() bool { return h.Reaches(a1, a2) && h.Reaches(a2, a1) })
}

func TestASecondTagDoesNotLeaveAFlatNetwork(t *testing.T) {
	forEachDriver(t, func(t *testing.T, config string) {
		h := newHost(t, mappings+config, providers+b1.On("b", "port_security_enabled: false")).addUplinks().wire(b1)
		frame := testlab.ARP(b1, outsider.IP)
		h.expectHearers(b1.Name, testlab.Tagged(frame, 0), []string{"up2"}, "up2")
		h.Send(b1.Name, testlab.Tagged(testlab.Tagged(frame, 210), 0))
		h.check(len(h.Received("up2")) == 0, "a guest has put a tag of its own on the wire")
	})
}

// Each mode is put to the switch's own NORMAL as well, on a bridge that has no agent.
func TestOperatorsPortsKeepTheirVLANSettings(t *testing.T) {
	h := newHost(t, "", twoLocal+fourPorts)
	h.Start()
	h.Vsctl("add-br", "br-plain")
	settings := [][]string{
		{"tag=100"}, {"tag=100"}, {"tag=200"}, {"trunks=100,300"}, {"vlan_mode=trunk"}, {"trunks=0,200"},
		{"tag=100", "vlan_mode=native-untagged"}, {"tag=200", "vlan_mode=native-tagged", "trunks=300"},
	}
	name := func(bridge string, i int) string { return fmt.Sprint(bridge[3:], i) }
	var args []string
	for _, bridge := range []string{"br-int", "br-plain"} {
		for i, setting := range settings {
			args = slices.Concat(args, h.PlugArgs(bridge, name(bridge, i), "", ""), []string{"--", "set", "Port", name(bridge, i)}, setting)
		}
	}
	h.Vsctl(args...)
	h.awaitFlows(len(settings), "br-int", "table=0", "priority=1,")

	fate := func(bridge string, from int, frame []byte) (vlans []string) {
		h.Send(name(bridge, from), frame)
		for i := range settings {
			for _, got := range h.Received(name(bridge, i)) {
				vlans = append(vlans, fmt.Sprintf("port %d on VLAN %d", i, testlab.VLANOf(got)))
			}
		}
		return vlans
	}
	for from, setting := range settings {
		frame := testlab.ARP(testlab.NewEndpoint("", byte(10+from)), a1.IP)
		for _, frame := range [][]byte{frame, testlab.Tagged(frame, 100), testlab.Tagged(frame, 200), testlab.Tagged(frame, 300)} {
			got, want := fate("br-int", from, frame), fate("br-plain", from, frame)
			h.check(slices.Equal(got, want), "VLAN %d from a port with %q: %q, want %q", testlab.VLANOf(frame), setting, got, want)
		}
	}
	got := fate("br-int", 0, testlab.TCP(testlab.NewEndpoint("", 10), testlab.NewEndpoint("", 13), 80))
	h.check(slices.Equal(got, []string{"port 3 on VLAN 100"}), "unicast for a learned address: %q", got)
}

func igmpReport(member, group testlab.Endpoint) []byte {
	const igmpAt = 34
	ip := &layers.IPv4{Version: 4, TTL: 1, Protocol: layers.IPProtocolIGMP, SrcIP: member.IP.AsSlice(), DstIP: group.IP.AsSlice()}
	report := append([]byte{byte(layers.IGMPMembershipReportV2), 0, 0, 0}, group.IP.AsSlice()...)
	frame := testlab.Frame(testlab.Ethernet(member, group, layers.EthernetTypeIPv4), ip, gopacket.Payload(report))
	binary.BigEndian.PutUint16(frame[igmpAt+2:], gopacket.FoldChecksum(gopacket.ComputeChecksum(frame[igmpAt:], 0)))
	return frame
}

func TestIGMPSnooping(t *testing.T) {
	forEachDriver(t, func(t *testing.T, config string) {
		member := testlab.NewEndpoint("member", 5)
		h := newHost(t, mappings+"igmp_snooping_enable = true\n"+config, providers+member.On("a", inWeb)+webPorts).addUplinks().wire(a1, a2, member)
		h.Agent.Stop()
		h.PlugGuests(b1)
		everyone := []string{a1.Name, a2.Name, member.Name, b1.Name}
		group := testlab.Endpoint{MAC: resource.MAC{1, 0, 0x5e, 1, 1, 1}, IP: netip.MustParseAddr("239.1.1.1")}
		h.expectHearers(a1.Name, testlab.TCP(a1, group, 5000), everyone)

		h.expectHearers(member.Name, igmpReport(member, group), append(everyone, "up1"), "up1")
		h.expectHearers(a1.Name, testlab.TCP(a1, group, 5001), everyone, member.Name)
		h.expectHearers("up1", testlab.Tagged(testlab.TCP(outsider, group, 5002), 210), everyone, member.Name)

		routers := testlab.Endpoint{MAC: resource.MAC{1, 0, 0x5e, 0, 0, 18}, IP: netip.MustParseAddr("224.0.0.18")}
		h.expectHearers(a1.Name, testlab.TCP(a1, routers, 5003), everyone, a2.Name, member.Name)
	})
}

func TestAnOperatorsPortReachesOnlyItsOwnVLANsGuests(t *testing.T) {
	h := newHost(t, withFirewall, twoLocal+webPorts).wire(a1, b1)
	mine := testlab.NewEndpoint("mine", 8)
	h.Plug("br-int", mine.Name, "", "", "--", "set", "Port", mine.Name, fmt.Sprint("tag=", h.tag(a1.Name)))
	testlab.Eventually(t, "the port to be let in", func() bool { return h.Reaches(mine, a1) })
	h.expectReach(mine, a1)
	h.check(!h.Delivered(mine.Name, a1.Name, testlab.TCP(mine, a1, 22)), "it gets past the guest's rules")
	h.check(!h.Delivered(mine.Name, b1.Name, testlab.Tagged(testlab.TCP(mine, b1, 80), h.tag(b1.Name))), "it sends into another network")
}

func TestAGuestOnTheNumberOfADepartedTrunkHearsNothing(t *testing.T) {
	h := newHost(t, "", twoLocal+fourPorts).wire(a1, a2)
	number := h.Plug("br-int", "mine", "", "", "--", "set", "Port", "mine", "vlan_mode=trunk")
	testlab.Eventually(t, "the trunk to hear a guest", func() bool { return h.Delivered(a1.Name, "mine", testlab.ARP(a1, a2.IP)) })
	h.Agent.Kill()
	h.loseSource()
	h.Unplug("mine")
	h.Plug("br-int", b1.Name, b1.Name, "", fmt.Sprint("ofport_request=", number))
	h.Agent.Start()
	h.awaitFlows(0, "br-int", "table=0", fmt.Sprintf("in_port=%d ", number))
	h.expectHearers(a1.Name, testlab.ARP(a1, a2.IP), []string{a2.Name, b1.Name}, a2.Name)
}

func TestAPairCannotPoseAsAPortOnAnotherHost(t *testing.T) {
	far, virtual := testlab.NewEndpoint("far", 20), testlab.NewEndpoint("virtual", 21)
	pairs := fmt.Sprintf("allowed_address_pairs: [{ip_address: %s, mac_address: %q}, {ip_address: %s, mac_address: %q}]", far.IP, far.MAC, virtual.IP, virtual.MAC)
	remote := strings.Replace(far.On("a"), testlab.HostName, "node2", 1)
	h := newHost(t, mappings, providers+a1.On("a", pairs)).addUplinks().wire(a1)
	h.expectHearers(a1.Name, testlab.ARP(far, outsider.IP), []string{"up1"}, "up1")
	h.Write("network.yaml", providers+a1.On("a", pairs)+remote)
	testlab.Eventually(t, "the address to be kept on the host", func() bool { return !h.Delivered(a1.Name, "up1", testlab.ARP(far, outsider.IP)) })
	h.expectHearers(a1.Name, testlab.ARP(virtual, outsider.IP), []string{"up1"}, "up1")
}
