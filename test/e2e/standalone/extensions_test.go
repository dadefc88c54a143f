package standalone_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
)

// Each probe drops one TCP port from each guest.
const firstDrops, secondDrops = 1005, 1006

func (h host) awaitExtension(name, state string, problem ...string) (found control.Extension) {
	h.t.Helper()
	testlab.Eventually(h.t, fmt.Sprintf("extension %s to be %s %q", name, state, problem), func() bool {
		list, _ := h.Extensions(context.Background())
		return slices.ContainsFunc(list, func(e control.Extension) bool {
			found = e
			return e.Name == name && e.State == state && testlab.CountLines(strings.ReplaceAll(e.Problem, "\n", " ")+"\n", problem...) > 0
		})
	})
	return found
}

func (h host) drops(from, to testlab.Endpoint, port uint16) bool {
	return !h.Delivered(from.Name, to.Name, testlab.TCP(from, to, port))
}

func TestExtensionLifeCycle(t *testing.T) {
	h := newHost(t, "[agent]\nextensions = second, first\n", twoLocal+fourPorts).wire(a1, a2)
	h.check(h.drops(a1, a2, firstDrops) && h.drops(a1, a2, secondDrops) && !h.drops(a1, a2, 80), "the port opened without its extensions' flows")
	log, last := h.Agent.Log(), -1
	for _, step := range []string{`ConsumeAPI extension=second`, `Initialize extension=second`, `ConsumeAPI extension=first`, `Initialize extension=first`, `HandlePort extension=first`} {
		at := strings.Index(log, step)
		h.check(at > last, "%s is out of order:\n%s", step, log)
		last = at
	}
	h.AwaitLog("probe ConsumeAPI", "no tunnel bridge", "tunnel_types")

	// An update and a resync reach the extension, whose delete-then-add writes nothing.
	added, _ := h.Written()
	h.Write("network.yaml", twoLocal+a1.On("a", "device_owner: compute:x")+a2.On("a"))
	h.AwaitLog("probe HandlePort", "extension=first", "port=a1", "compute:x")
	h.expectWritten(added, 0)
	h.Vswitchd.Restart()
	testlab.Eventually(t, "the resync", func() bool {
		return testlab.CountLines(h.Agent.Log(), "probe HandlePort", "extension=first", "port=a2") == 2
	})

	h.Unplug(a1.Name)
	h.AwaitLog("probe DeletePort", "extension=first", "port=a1")
	h.awaitFlows(2, "br-int", "priority=300")
	h.Agent.Stop()
	h.check(testlab.CountLines(h.Agent.Log(), "probe Run ends") == 2, "the agent did not wait for Run")
}

func TestBrokenExtensionStopsNothingElse(t *testing.T) {
	for fault, problem := range map[string]string{
		"error": "told to fail", "panic": "told to panic", "exit": "exited", "hang": "has not returned", "bad flow": "refused",
	} {
		t.Run(fault, func(t *testing.T) {
			h := newHost(t, "[agent]\nextensions = first,second\noptional_extensions = first\nextension_timeout = 1\n", twoLocal+fourPorts).wire(a2)
			h.Write("first.HandlePort.a1", fault)
			h.wire(a1, b1, b2)
			h.awaitExtension("first", control.Degraded, problem)
			h.awaitExtension("second", control.Ready)
			h.expectReach(a1, a2)
			h.check(h.drops(a2, a1, firstDrops), "the degraded extension's flows are gone")
			h.check(!h.drops(a1, a2, firstDrops), "half of a failed callback took effect")
			h.awaitFlows(4, "br-int", fmt.Sprint("tp_dst=", secondDrops))

			// A port's flows go with it, whatever state the extension is in.
			gone := fmt.Sprintf("in_port=%d,", h.OFPort(b2.Name))
			h.Unplug(b2.Name)
			h.awaitFlows(0, "br-int", gone)

			h.Write("first.HandlePort.a1", "")
			h.awaitExtension("first", control.Ready)
			h.awaitFlows(3, "br-int", fmt.Sprint("tp_dst=", firstDrops))
		})
	}
}

func TestExtensionThatCannotStartKeepsItsFlows(t *testing.T) {
	h := newHost(t, "[agent]\nextensions = first,second\noptional_extensions = first\n", twoLocal+fourPorts).wire(a1, a2)
	h.Agent.Kill()
	h.Write("first.Initialize", "panic")
	h.Write("second.Run", "error")
	h.Agent.Start()
	h.awaitExtension("first", control.Degraded, "Initialize", "told to panic")
	h.awaitExtension("second", control.Degraded, "Run", "told to fail")
	h.PlugGuests(b1, b2)
	h.AwaitActive(a1.Name, b1.Name, b2.Name)
	h.check(h.drops(a1, a2, firstDrops) && h.Reaches(b1, b2), "its flows went, or ports wait for it")
	h.Write("first.Initialize", "")
	h.Write("second.Run", "")
	h.AwaitReady()
	h.check(h.drops(b1, b2, firstDrops), "it did not catch up")
	h.check(testlab.CountLines(h.Agent.Log(), "probe ConsumeAPI", "extension=first") == 2, "ConsumeAPI came more than once a run")
}

func TestAHangingExtensionKeepsANewPortClosed(t *testing.T) {
	h := newHost(t, "[agent]\nextensions = first\nextension_timeout = 0.5\n", twoLocal+fourPorts).wire(a1, a2)
	h.Agent.Kill()
	h.Write("first.Initialize", "hang")
	h.PlugGuests(b1, b2)
	h.Agent.Start()
	h.awaitExtension("first", control.Degraded, "has not returned")
	h.AwaitPort(b1.Name, control.PortBuild, "waiting for extension first")
	h.AwaitProblem("2 port(s), such as b1, stay closed until extension first")
	h.awaitDead(b2.Name)
	h.expectCut(b1, b2)
	h.expectReach(a1, a2)
	h.Write("first.Initialize", "")
	h.AwaitActive(b1.Name, b2.Name)
	h.expectReach(b1, b2)

	// One that never returns does not keep the agent from stopping.
	h.Write("first.DeletePort.b1", "hang")
	h.Unplug(b1.Name)
	h.AwaitLog("probe DeletePort")
	h.Agent.Stop()
	h.check(h.Agent.Wait() == nil, "after SIGTERM: %v", h.Agent.Wait())
}

func TestConflictsGoByConfiguredOrder(t *testing.T) {
	h := newHost(t, "[agent]\nextensions = first,second\n", twoLocal+fourPorts)
	h.Write("first.flows", "table=240,priority=1,actions=set_queue:1\ntable=0,priority=0,actions=set_queue:1")
	h.Write("second.flows", "table=240,priority=1,actions=set_queue:2")
	h.Start()
	h.AwaitLog("probe HandleConflict", "loser=second", "winner=first")
	h.AwaitLog("probe HandleConflict", "loser=first", "winner=forwarding")
	h.awaitFlows(1, "br-int", "table=240", "set_queue:1")
	h.awaitFlows(1, "br-int", "table=0", "priority=0 actions=drop")
	h.check(h.awaitExtension("second", control.Degraded, "1 of its flows are not in force").Conflicts == 1, "the conflict is not counted")
	h.Agent.Stop()
	h.Configure("[agent]\nextensions = second,first\n")
	h.Start()
	h.awaitFlows(1, "br-int", "table=240", "set_queue:2")
	h.expectWritten(1, 0)
}
