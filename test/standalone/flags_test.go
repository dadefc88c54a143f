package standalone_test

import (
	"os"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/control"
	"github.com/l2agent/l2agent/internal/ovstest"
	"github.com/l2agent/l2agent/test/internal/rig"
)

func (h host) hasShutPort() bool {
	return strings.Contains(h.Ofctl("dump-ports-desc", "unix:"+h.MgmtSocket("br-int")), "NO_FWD")
}

func TestAKnownPortSkipsTheDeadVLAN(t *testing.T) {
	h := newHost(t, "", twoLocal+fourPorts).wire(a2, b1)
	deaths := func() int {
		history, err := os.ReadFile(h.Path("conf.db"))
		h.check(err == nil, "%v", err)
		return strings.Count(string(history), `"tag":4095`)
	}
	// On a busy machine a try may run out of time, and go the long way.
	ovstest.Eventually(t, "a port to be wired without the dead VLAN", func() bool {
		before := deaths()
		h.wire(a1)
		h.expectReach(a1, a2)
		h.expectCut(a1, b1)
		h.Unplug(a1.Name)
		h.awaitFlows(0, "br-int", a1.MAC.String())
		return deaths() == before
	})
}

func TestAPortThatWaitsGoesToTheDeadVLANAfterAll(t *testing.T) {
	h := newHost(t, "[agent]\nextensions = first\nrequired_extensions = first\n", twoLocal+fourPorts).wire(a2)
	h.Write("first.HandlePort.a1", "hang")
	h.PlugGuests(a1)
	h.awaitDead(a1.Name)
	h.expectCut(a1, a2)
	ovstest.Eventually(t, "the flags to be cleared", func() bool { return !h.hasShutPort() })
	h.Write("first.HandlePort.a1", "")
	h.AwaitActive(a1.Name)
	h.expectReach(a1, a2)
}

// With its flows, no tag and its flags lost, the port could send on any VLAN.
func TestAPortThatCannotBeTaggedGoesToTheDeadVLAN(t *testing.T) {
	h := newHost(t, mappings, providers+fourPorts).addUplinks().wire(b1)
	h.Vsctl("del-br", "br-phys1")
	h.awaitProblem("br-phys1 is gone")
	h.PlugGuests(a1)
	h.awaitDead(a1.Name)
	h.Vswitchd.Restart()
	h.awaitFlows(1, "br-int", "table=23")
	h.check(!h.Delivered(a1.Name, b1.Name, rig.Tagged(rig.ARP(a1, b1.IP), h.tag(b1.Name))), "the port sends on another's VLAN")
	h.Vsctl("add-br", "br-phys1")
	h.Plug("br-phys1", "up1-new", "", "")
	h.AwaitActive(a1.Name)
	h.expectUplink(a1, "up1-new", 210)
}

// The switch's own race cannot be brought about at will, so this stops the agent at the point that it guards.
func TestAPortHearsNothingWhileItLeavesTheDeadVLAN(t *testing.T) {
	disabled := twoLocal + strings.Replace(fourPorts, a1.On("a"), a1.On("a", "admin_state_up: false"), 1)
	h := newHost(t, "", disabled).wire(a2)
	h.PlugGuests(a1)
	h.awaitDead(a1.Name)
	h.Vsctl("set", "Interface", a1.Name, "external_ids:seen=1")
	h.check(!h.hasShutPort(), "a port is deaf before its time")

	h.OVSDB.Freeze()
	h.Write("network.yaml", twoLocal+fourPorts)
	h.AwaitPort(a1.Name, control.PortBuild, "tag")
	h.check(h.hasShutPort(), "the tag is written to a port that can hear")
	h.Agent.Kill()
	h.OVSDB.Thaw()
	h.Start()
	h.AwaitActive(a1.Name)
	h.check(h.Delivered(a2.Name, a1.Name, rig.ARP(a2, a1.IP)), "the port stays deaf")
}
