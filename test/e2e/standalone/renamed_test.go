package standalone_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
)

func TestARenamedExtensionsFlowsWaitForItsSuccessor(t *testing.T) {
	// "first" has flows in table 0, and "one" has hooks.
	h := newHost(t, mappings+"[agent]\nextensions = first,one\n", twoLocal+fourPorts).addUplinks().wire(a1, a2, b1)
	oldDrops := []uint16{firstDrops, egressDrops, ingressDrops}
	h.Agent.Stop()
	h.Configure(mappings + "[agent]\nextensions = second\n")
	h.Write("second.Initialize", "error")
	for range 2 {
		h.Agent.Start()
		h.AwaitActive(a1.Name, a2.Name, b1.Name)
		for _, port := range oldDrops {
			h.check(h.drops(a1, a2, port), "port %d is open before the successor has its flows", port)
		}
		h.check(!h.drops(a1, a2, 81), "a wired port is cut off")
		h.Agent.Stop()
	}

	h.Agent.Start()
	h.AwaitActive(b1.Name)
	gone := fmt.Sprintf("in_port=%d,", h.OFPort(b1.Name))
	h.Unplug(b1.Name)
	h.awaitFlows(0, "br-int", gone)
	h.PlugGuests(b1, b2)
	h.AwaitPort(b2.Name, control.PortBuild, "extension second")
	h.awaitDead(b1.Name)
	h.awaitDead(b2.Name)
	h.expectCut(b1, b2)

	_, errs, code := h.agentctl("purge", "--owner", "first")
	h.check(code == 0 && !h.drops(a1, a2, firstDrops) && h.drops(a1, a2, egressDrops), "the operator cannot remove one owner's flows sooner: %s", errs)

	h.Write("second.Initialize", "")
	h.AwaitReady()
	h.AwaitActive(b1.Name, b2.Name)
	for _, port := range oldDrops {
		h.check(!h.drops(a1, a2, port), "port %d is still shut by an old flow", port)
	}
	h.check(h.drops(a1, a2, secondDrops) && h.drops(b1, b2, secondDrops) && h.Reaches(b1, b2), "the successor's flows are not in force")
	h.check(h.signature(a1.Name, a2.Name, testlab.TCP(a1, a2, 80)) == "9c40", "an old hook is left")
	h.check(!strings.Contains(h.Flows("br-int"), "table=131"), "a jump of an old hook is left")

	h.Agent.Stop()
	h.Start()
	h.expectWritten(0, 0)
}
