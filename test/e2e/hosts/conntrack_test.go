package hosts_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// sctpInit returns the first frame of an association.
func sctpInit(from, to *guest) []byte {
	return testlab.Serialize(testlab.Ethernet(from.addr, to.addr, layers.EthernetTypeIPv4),
		&layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolSCTP, SrcIP: from.IP.AsSlice(), DstIP: to.IP.AsSlice()},
		&layers.SCTP{SrcPort: 9, DstPort: 9},
		&layers.SCTPInit{
			SCTPChunk:   layers.SCTPChunk{Type: layers.SCTPChunkTypeInit},
			InitiateTag: 1, AdvertisedReceiverWindowCredit: 0xff00, OutboundStreams: 1, InboundStreams: 1, InitialTSN: 1,
		})
}

// Both networks have the same addresses, so a flush has to mind the zone. The agent has the least rights that we ship it with.
func TestConnectionsGoWithTheirPort(t *testing.T) {
	c := newCloudOf(t, agentlab.AsInContainer(t, agentlab.AgentName), 1, cloudlab.AgentConfig{Firewall: "openvswitch"})
	h := c.hosts[0]
	// The userspace datapath cannot find ICMP connections by their address; they expire within a minute.
	protocols := []string{"sctp", "udp"}
	if testlab.KernelDatapath.Present {
		protocols = append(protocols, "icmp")
		// Nothing may simply expire.
		h.Run("sysctl", "net.netfilter.nf_conntrack_icmp_timeout=3600", "net.netfilter.nf_conntrack_udp_timeout=3600",
			"net.netfilter.nf_conntrack_sctp_timeout_cookie_wait=3600")
	}
	h.Switch.Appctl("vlog/set", "vconn:console:dbg")
	h.Switch.Appctl("vlog/disable-rate-limit", "vconn")
	c.filter(openPort)
	red, blue := c.add(network{kind: "vxlan", segment: 1}, 0, 0, 0), c.add(network{kind: "vxlan", segment: 2}, 0, 0)
	c.publish()
	leaver, peer, other := red.guests[0], red.guests[1], red.guests[2]
	connect := func(from, to *guest) {
		from.AwaitPing(to.IP)
		from.send(sctpInit(from, to))
		from.send(testlab.UDP(from.addr, to.addr, openPort))
	}
	zone := func(g *guest) string { return "zone=" + h.Switch.Vsctl("get", "Port", g.Tap, "tag") }
	redZone, blueZone := zone(peer), zone(blue.guests[0])
	// tracked counts the protocols that have a connection between the two.
	tracked := func(zone string, from, to *guest) (n int) {
		table := h.Switch.Appctl("dpctl/dump-conntrack", zone)
		for _, protocol := range protocols {
			n += min(1, testlab.CountLines(table, fmt.Sprintf("%s,orig=(src=%s,dst=%s,", protocol, from.IP, to.IP)))
		}
		return n
	}
	connect(leaver, peer)
	connect(other, leaver)
	connect(other, peer)
	connect(blue.guests[0], blue.guests[1])
	c.settle()
	testlab.Eventually(t, "the port's connections to be tracked", func() bool { return tracked(redZone, leaver, peer)+tracked(redZone, other, leaver) == 2*len(protocols) })

	leaver.Unplug()
	if testlab.UserspaceDatapath.Present {
		// The switch is spared the work until the address is used again.
		h.control.AwaitStatus("the port to go", func(s control.Status) bool { return s.Ports == 4 })
		leaver.Plug()
	}
	testlab.Eventually(t, "the port's connections to go", func() bool { return tracked(redZone, leaver, peer)+tracked(redZone, other, leaver) == 0 })
	if tracked(redZone, other, peer) != len(protocols) || tracked(blueZone, blue.guests[0], blue.guests[1]) != len(protocols) {
		t.Errorf("other ports' connections went too; these are left:\n%s", h.Switch.Appctl("dpctl/dump-conntrack"))
	}

	// What the agent has not seen go is found by one walk at its start.
	h.agent.Kill()
	other.Unplug()
	listings := testlab.CountLines(h.agent.Log(), "connections listed")
	h.agent.Start()
	testlab.Eventually(t, "the agent to list the connections", func() bool { return testlab.CountLines(h.agent.Log(), "connections listed") > listings })
	other.Plug()
	h.control.AwaitActive(other.PortID)
	if tracked(redZone, other, peer) != 0 || tracked(blueZone, blue.guests[0], blue.guests[1]) != len(protocols) {
		t.Errorf("want just the returning port's connections to go; these are left:\n%s", h.Switch.Appctl("dpctl/dump-conntrack"))
	}

	// A new network gets an empty zone, whatever was left there.
	const nextZone = "zone=3"
	h.Switch.Ofctl("packet-out", "br-int", fmt.Sprintf("in_port=controller,packet=%x,actions=ct(commit,%s)", sctpInit(other, peer), nextZone))
	if tracked(nextZone, other, peer) != 1 {
		t.Fatal("the test left no connection in the zone")
	}
	c.remove(leaver)
	newcomer := c.add(network{kind: "vxlan", segment: 3}, 0).guests[0]
	c.publish()
	if zone(newcomer) != nextZone || tracked(nextZone, other, peer) != 0 {
		t.Errorf("the new network has %s, and the table has:\n%s", zone(newcomer), h.Switch.Appctl("dpctl/dump-conntrack"))
	}

	// The switch would walk the kernel's table in its main thread, and stop all else for as long.
	if strings.Contains(h.Switch.Vswitchd.Log(), "NXT_CT_FLUSH") != testlab.UserspaceDatapath.Present {
		t.Error("want the switch to be asked for flushes on the userspace datapath alone")
	}
}
