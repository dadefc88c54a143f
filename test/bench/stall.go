package main

import (
	"fmt"
	"strings"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
)

// stall stops the switch, and adds remote ports to a large network one at a time.
func stall(b *bench) {
	const size, changes, slackMB = 2000, 40, 2
	h := b.newHost(b.agent, "of_inactivity_probe = 1\n"+populated)
	h.Write("network.yaml", withRemotePorts(size))
	h.plug(1)
	h.Start()
	h.awaitLog("network description loaded")
	h.awaitActive(1)
	h.settle()
	before := h.heapMB()

	h.Vswitchd.Freeze()
	defer h.Vswitchd.Thaw()
	h.Control().AwaitStatus("the agent to miss the switch", func(s control.Status) bool { return s.State == control.Degraded })
	added := 0
	addPorts := func() float64 {
		for range changes {
			added++
			h.Write("network.yaml", withRemotePorts(size+added))
			h.awaitLog("network description loaded")
			b.awaitQuiet(h.Agent)
		}
		return h.heapMB()
	}
	first := addPorts()
	second := addPorts()
	b.report(row{
		"switch stopped, 80 changes to a network of 2,000: live heap", fmt.Sprintf("%.1f MB", second),
		fmt.Sprintf("after 40: %.1f MB; before: %.1f MB", first, before), "does not grow", second < first+slackMB,
	})
}

// heapMB returns the agent's heap after a garbage collection, in millions of bytes.
func (h *host) heapMB() float64 {
	_, profile := testlab.Get(h.b, "unix", h.Socket(), "/debug/pprof/heap?gc=1&debug=1")
	_, after, _ := strings.Cut(profile, "# HeapAlloc = ")
	var size float64
	_, err := fmt.Sscan(after, &size)
	h.b.Check(err)
	return size / 1e6
}
