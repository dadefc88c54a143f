package standalone_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
)

func (h host) tracked(protocol string) int {
	return testlab.CountLines(h.Appctl("dpctl/dump-conntrack"), protocol+",")
}

func (h host) expectTracked(protocol string, want int) {
	h.t.Helper()
	h.check(h.tracked(protocol) == want, "want %d %s connection(s) among:\n%s", want, protocol, h.Appctl("dpctl/dump-conntrack"))
}

// unplug waits until the agent has removed the port.
func (h host) unplug(g testlab.Endpoint) {
	h.t.Helper()
	before := h.AwaitSynced().Ports
	h.Unplug(g.Name)
	h.AwaitStatus(g.Name+" to go", func(s control.Status) bool { return s.Ports < before })
}

// Flushing an ICMPv6 connection aborts ovs-vswitchd, so the ones here must be passed over.
func TestANewPortInheritsNoConnections(t *testing.T) {
	const own, mapped = "2001:db8::1", "::ffff:203.0.113.1"
	first := strings.Replace(a1.On("a", inWeb), "]", `, "`+own+`"]`, 1)
	h := newHost(t, withFirewall, twoLocal+first+a2.On("a", inWeb)+b1.On("a", inWeb)+
		strings.Replace(webGroup, "- {direction: egress}", "- {direction: egress}\n      - {direction: egress, ethertype: IPv6}", 1)).wire(a1, a2, b1)
	connect := func() {
		h.Send(a1.Name, testlab.Ping(a1.At(netip.MustParseAddr(own)), outsider.At(netip.MustParseAddr(mapped))))
		h.check(h.Reaches(a1, a2) && h.Reaches(b1, a1) && h.Reaches(b1, a2), "an allowed packet is dropped")
		h.expectTracked("icmpv6", 1)
		h.expectTracked("tcp", 3)
	}
	connect()
	h.unplug(a1)
	h.wire(a1)
	h.expectTracked("tcp", 1)

	// The same holds if the port is replaced while the agent is down.
	connect()
	h.Agent.Kill()
	h.Unplug(a1.Name)
	h.wire(a1)
	h.expectTracked("tcp", 1)
}

func TestAnAddressThatChangesPortsLosesItsConnections(t *testing.T) {
	h := newHost(t, withFirewall, twoLocal+a1.On("a", inWeb)+a2.On("a", inWeb)+b1.On("a", inWeb)+webGroup).wire(a1, a2, b1)
	h.check(h.Reaches(a1, b1), "an allowed packet is dropped")
	h.expectTracked("tcp", 1)
	first, second := a1, a2
	first.IP, second.IP = a2.IP, a1.IP
	h.Write("network.yaml", twoLocal+first.On("a", inWeb)+second.On("a", inWeb)+b1.On("a", inWeb)+webGroup)
	testlab.Eventually(t, "the connection to go", func() bool { return h.tracked("tcp") == 0 })
}

func TestOnlyAnAddressWithConnectionsIsFlushed(t *testing.T) {
	h := newHost(t, withFirewall, twoLocal+a1.On("a", inWeb)+a2.On("a", inWeb)+b1.On("a", inWeb)+b2.On("a", inWeb)+webGroup).wire(a1, a2, b1)
	h.check(h.Reaches(a1, a2) && h.Reaches(b1, a2), "an allowed packet is dropped")
	h.unplug(a1)
	h.Agent.Kill()
	relay := h.relayFlushes()
	h.Start()
	h.AwaitLog("connections listed")

	h.wire(b2)
	h.unplug(b1)
	h.wire(a1)
	h.expectTracked("tcp", 1)
	const flushesOfOneAddress = 6
	h.check(relay.seen.Load() == flushesOfOneAddress, "the switch was asked for %d flushes, want only those of a1", relay.seen.Load())
}

func TestOnlyTheSuccessorWaitsForAFlush(t *testing.T) {
	h := newHost(t, withFirewall, twoLocal+a1.On("a", inWeb)+a2.On("a", inWeb)+b1.On("a", inWeb)+b2.On("b", inWeb)+webGroup).wire(a1, a2)
	h.check(h.Reaches(a1, a2), "an allowed packet is dropped")
	h.Agent.Stop()
	relay := h.relayFlushes()
	h.Start()
	h.AwaitLog("connections listed")

	relay.refuse.Store(true)
	h.unplug(a1)
	h.PlugGuests(a1)
	h.AwaitPort(a1.Name, control.PortError, "old connections cannot be removed", "not permitted")
	h.AwaitProblem("removing old connections", a1.IP.String())
	h.expectCut(a1, a2)
	// One joins the same network, and the other needs a flush of a new zone.
	h.wire(b1, b2)

	relay.refuse.Store(false)
	h.AwaitActive(a1.Name)
	h.expectTracked("tcp", 0)
	h.AwaitReady()
}
