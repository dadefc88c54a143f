package main

import (
	"fmt"
	"syscall"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// cutPower kills a host's agent and switch at once, and starts them with the broker out of reach.
// The disk loses nothing here; test/e2e/powercut has one that does.
func cutPower(c *cloud, h *host) {
	c.revokeRule(h)
	c.change(h)
	c.linger(300 * time.Millisecond)
	c.traffic.allowLoss(true)
	// The cable goes first, so that the broker hears no goodbye.
	h.Link(cloudlab.Management).SetUp(false)
	programs := []*testlab.Process{h.Ours, h.Switch.Vswitchd, h.Switch.OVSDB}
	for _, p := range programs {
		p.Signal(syscall.SIGKILL)
	}
	for _, p := range programs {
		_ = p.Wait() // It was killed.
	}

	h.Switch.OVSDB.Start()
	h.startVswitchd()
	began := time.Now()
	h.Ours.Launch()
	// From the end of this wait on, no allowed frame may be lost, not even as the server comes back.
	c.until(testlab.Patience, c.traffic.settle())
	c.tell("traffic is back after %.1f s", time.Since(began).Seconds())
	h.AwaitStatus("the agent to say that it runs on saved state", func(s control.Status) bool {
		return s.State == control.Degraded && !s.Source.Ready && s.Source.SavedStateAgeSeconds != nil
	})
	c.maybe(c.change, h)
	c.until(testlab.Patience, c.traffic.settle())
	c.check(c.traffic.leak())
	h.Link(cloudlab.Management).SetUp(true)
}

// revokeRule lets traffic between two of a host's sentinels pass, and takes the rule away. Once the switch has lost
// the rule, that traffic is forbidden until the next call.
func (c *cloud) revokeRule(h *host) {
	friends, from, to := c.groups[0], c.ports[0], c.ports[1]
	if c.revoked != nil {
		c.traffic.end(c.revoked)
	}
	c.createRule(friends, rule{min: revokedPort, max: revokedPort})
	passing := streamOf(from, to, revokedPort, allowed)
	c.traffic.add(passing)
	c.until(testlab.Patience, c.traffic.settle())
	c.traffic.end(passing)

	c.deleteLastRule(friends)
	h.AwaitFlows(false, "br-int", fmt.Sprint("udp,tp_dst=", revokedPort))
	h.Settle()
	c.revoked = streamOf(from, to, revokedPort, forbidden)
	c.traffic.add(c.revoked)
}
