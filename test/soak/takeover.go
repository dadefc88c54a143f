package main

import (
	"context"
	"errors"
	"time"

	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

// killInTakeover kills the agent as it starts after the Python agent, and again when it has swapped one bridge.
func killInTakeover(c *cloud, h *host) {
	c.handBack(h)
	h.Ours.Launch()
	c.linger(200 * time.Millisecond)
	h.Ours.Kill()

	ctx, cancel := context.WithTimeout(context.Background(), 2*testlab.Patience)
	defer cancel()
	swapped := make(chan struct{}, 1)
	for _, bridge := range agentlab.Bridges[1:] {
		conn, err := openflow.Dial(ctx, h.Switch.MgmtSocket(bridge), openflow.Handlers{FlowEvent: func(openflow.FlowEvent) {
			select {
			case swapped <- struct{}{}:
			default:
			}
		}})
		c.check(err)
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		c.check(conn.Monitor(ctx))
	}
	h.Ours.Launch()
	select {
	case <-swapped:
	case <-ctx.Done():
		c.fail(errors.New("the agent takes over no bridge"))
	}
	h.Ours.Kill()
	if _, python := agentlab.ByAuthor(h.Flows("br-int", "table=23")); len(python) > 0 {
		c.tell("br-int was still the Python agent's")
	}
	h.Ours.Launch()
	h.AwaitSynced()
	h.Settle()
	c.traffic.locked(func() { c.traffic.flooded = c.traffic.last })
	h.plantForeignFlows() // The Python agent removes them.
}

// handBack leaves the host as the Python agent has it at rest. The guests are silent meanwhile, as what that agent
// does to its own flows is not on trial.
func (c *cloud) handBack(h *host) {
	c.until(testlab.Patience, c.traffic.pause())
	h.Ours.Kill()
	h.StartPython()()
	idle := func() int {
		return testlab.CountLines(h.Python.Log(), "completed", "'added': 0, 'updated': 0, 'removed': 0")
	}
	before := idle()
	testlab.Within(c.t, 4*testlab.Patience, "the Python agent to rest", func() bool { return idle() >= before+2 })
	h.Python.Kill()
	h.Settle()
	c.traffic.locked(func() { c.traffic.flooded = underPython })
	c.traffic.resume()
}
