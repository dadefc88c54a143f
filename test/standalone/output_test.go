package standalone_test

import (
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/control"
	"github.com/l2agent/l2agent/test/internal/rig"
)

// The switch's own race cannot be brought about at will, so this stops the agent at the point that it guards.
func TestAPortHearsNothingWhileItLeavesTheDeadVLAN(t *testing.T) {
	disabled := twoLocal + strings.Replace(fourPorts, a1.On("a"), a1.On("a", "admin_state_up: false"), 1)
	h := newHost(t, "", disabled).wire(a2)
	h.PlugGuests(a1)
	h.awaitDead(a1.Name)
	h.Vsctl("set", "Interface", a1.Name, "external_ids:seen=1")
	deaf := func() bool {
		return strings.Contains(h.Ofctl("dump-ports-desc", "unix:"+h.MgmtSocket("br-int")), "NO_FWD")
	}
	h.check(!deaf(), "a port is deaf before its time")

	h.OVSDB.Freeze()
	h.Write("network.yaml", twoLocal+fourPorts)
	h.AwaitPort(a1.Name, control.PortBuild, "tag")
	h.check(deaf(), "the tag is written to a port that can hear")
	h.Agent.Kill()
	h.OVSDB.Thaw()
	h.Start()
	h.AwaitActive(a1.Name)
	h.check(h.Delivered(a2.Name, a1.Name, rig.ARP(a2, a1.IP)), "the port stays deaf")
}
