package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

// fault is one kind of step. It makes its own changes, and leaves all programs running.
type fault struct {
	name string
	// weight is its share of a schedule. Those that take long are rare.
	weight int
	run    func(*cloud, *host)
	// stopsTraffic is for a switch that is down or tampered with.
	stopsTraffic bool
	endsAgent    bool
	// losesNews is for a server or broker that may take a message with it.
	losesNews bool
}

var faults = []fault{
	{name: "kill the agent amid changes", weight: 20, run: killAgent, endsAgent: true},
	{name: "kill the agent as it starts", weight: 10, run: killStartingAgent, endsAgent: true},
	{name: "kill the agent in mid-bundle", weight: 10, run: killInBundle, endsAgent: true},
	{name: "kill the agent in mid-takeover", weight: 2, run: killInTakeover, endsAgent: true},
	{name: "cut the power", weight: 10, run: cutPower, stopsTraffic: true, endsAgent: true},
	{name: "freeze the agent", weight: 10, run: func(c *cloud, h *host) { c.freeze(h.Ours, h, c.change) }},
	{name: "restart ovs-vswitchd", weight: 16, run: restartVswitchd, stopsTraffic: true},
	{name: "freeze ovs-vswitchd", weight: 12, run: func(c *cloud, h *host) { c.freeze(h.Switch.Vswitchd, h, c.change) }},
	{name: "restart ovsdb-server", weight: 12, run: restartOVSDB},
	{name: "freeze ovsdb-server", weight: 12, run: func(c *cloud, h *host) { c.freeze(h.Switch.OVSDB, h, c.changeOnServer) }},
	{name: "restart RabbitMQ", weight: 2, run: func(c *cloud, h *host) { c.restart(c.server.RabbitMQ, h) }, losesNews: true},
	{name: "freeze RabbitMQ", weight: 8, run: func(c *cloud, h *host) { c.freeze(c.server.RabbitMQ, h, c.changeOnSwitch) }},
	{name: "restart neutron-server", weight: 2, run: func(c *cloud, h *host) { c.restart(c.server.Neutron, h) }, losesNews: true},
	{name: "freeze neutron-server", weight: 8, run: func(c *cloud, h *host) { c.freeze(c.server.Neutron, h, c.changeOnSwitch) }},
	{name: "wipe a bridge's flows", weight: 14, run: wipeFlows, stopsTraffic: true},
	{name: "edit flows to drop", weight: 14, run: closeFlows, stopsTraffic: true},
	{name: "edit flows to pass", weight: 10, run: openFlows, stopsTraffic: true},
	{name: "reboot the trunk's guest", weight: 4, run: rebootTrunk, stopsTraffic: true},
	{name: "fill the state disk", weight: 6, run: fillDisk},
	{name: "start on a full state disk", weight: 6, run: startOnFullDisk, endsAgent: true},
	{name: "an extension panics", weight: 10, run: func(c *cloud, h *host) { c.breakExtension(h, "panic") }},
	{name: "an extension hangs", weight: 6, run: func(c *cloud, h *host) { c.breakExtension(h, "hang") }},
}

// linger lets a random time pass, so that the next blow falls at another point of the work each time.
func (c *cloud) linger(atMost time.Duration) {
	f := c.dice.Float64()
	time.Sleep(time.Duration(f * f * float64(atMost)))
}

func (c *cloud) maybe(change func(*host), h *host) {
	if c.dice.IntN(2) == 0 {
		change(h)
	}
}

func killAgent(c *cloud, h *host) {
	c.change(h)
	c.linger(300 * time.Millisecond)
	h.Ours.Kill()
	c.maybe(c.change, h)
	h.Ours.Launch()
}

func killStartingAgent(c *cloud, h *host) {
	h.Ours.Kill()
	c.change(h)
	for range 1 + c.dice.IntN(3) {
		h.Ours.Launch()
		c.linger(time.Second)
		h.Ours.Kill()
	}
	h.Ours.Launch()
}

// killInBundle holds the switch still until the agent has sent it flows that it has not read.
func killInBundle(c *cloud, h *host) {
	h.Switch.Vswitchd.Freeze()
	friends, extra := c.groups[0], firstRulePort+2*rulePorts+c.dice.IntN(1000)
	c.createRule(friends, rule{min: extra, max: extra})
	c.until(testlab.Patience, func() error {
		// The columns are the kind, the state, and the bytes unread here and at the far end.
		for line := range strings.Lines(h.Run("ss", "-xpH")) {
			if fields := strings.Fields(line); strings.Contains(line, fmt.Sprintf("pid=%d,", h.Ours.PID())) && fields[3] != "0" {
				return nil
			}
		}
		return fmt.Errorf("the agent sends the frozen switch nothing")
	})
	h.Ours.Kill()
	h.Switch.Vswitchd.Thaw()
	c.deleteLastRule(friends)
	c.maybe(c.change, h)
	h.Ours.Launch()
}

// freeze makes changes that the frozen program has no part in.
func (c *cloud) freeze(p *testlab.Process, h *host, change func(*host)) {
	c.maybe(c.change, h)
	c.linger(100 * time.Millisecond)
	p.Freeze()
	h.frozen = p == h.Switch.Vswitchd
	change(h)
	if c.dice.IntN(20) == 0 {
		c.tell("for longer than the probes allow")
		time.Sleep(25 * time.Second)
	}
	c.linger(time.Second)
	p.Thaw()
	h.frozen = false
	for _, waiting := range h.thawed {
		waiting()
	}
	h.thawed = nil
}

func restartVswitchd(c *cloud, h *host) {
	c.maybe(c.change, h)
	h.Switch.Vswitchd.Kill()
	c.maybe(c.change, h)
	h.startVswitchd()
}

func restartOVSDB(c *cloud, h *host) {
	c.maybe(c.change, h)
	c.linger(100 * time.Millisecond)
	h.Switch.OVSDB.Kill()
	c.changeOnServer(h)
	h.Switch.OVSDB.Start()
}

func (c *cloud) restart(p *testlab.Process, h *host) {
	c.change(h)
	c.linger(time.Second)
	p.Kill()
	c.changeOnSwitch(h)
	c.server.Resume()
}

func wipeFlows(c *cloud, h *host) {
	c.maybe(c.change, h)
	bridge := pick(c, agentlab.Bridges)
	c.tell("%s", bridge)
	h.Switch.Ofctl("del-flows", bridge)
	if c.dice.IntN(2) == 0 {
		h.Switch.Ofctl("del-meters", bridge)
	}
	h.plantForeignFlows()
}

// tamper rewrites a few of the agent's flows, with their cookies or another.
func (c *cloud) tamper(h *host, edit func(bridge, key string)) {
	bridge := pick(c, append(agentlab.Bridges[:2:2], agentlab.Bridges...))
	ours, _ := agentlab.ByAuthor(h.Flows(bridge))
	for range 3 {
		line := ours[int(c.dice.Float64()*float64(len(ours)))]
		_, rest, _ := strings.Cut(line, ", ")
		key, _, _ := strings.Cut(rest, "actions=")
		c.tell("%s %s", bridge, key)
		edit(bridge, fmt.Sprintf("cookie=%#x,%s", pick(c, []uint64{0, uint64(agentlab.CookieOf(line))}), key))
	}
}

func closeFlows(c *cloud, h *host) {
	c.tamper(h, func(bridge, key string) { h.Switch.Ofctl("add-flow", bridge, key+"actions=drop") })
	c.maybe(c.change, h)
}

// openFlows makes edits that themselves let anything through, so the guests are silent until they are mended.
func openFlows(c *cloud, h *host) {
	c.until(testlab.Patience, c.traffic.pause())
	c.tamper(h, func(bridge, key string) {
		if _, match, _ := strings.Cut(key, ","); c.dice.IntN(2) == 0 {
			h.Switch.Ofctl("--strict", "del-flows", bridge, match)
		} else {
			h.Switch.Ofctl("add-flow", bridge, key+"actions=NORMAL")
		}
	})
	c.until(testlab.Patience, func() error { return c.checkAgainstFresh(h) })
	h.Settle()
	c.traffic.resume()
}

// bootAndAwait shows that the agent still does its job.
func (c *cloud) bootAndAwait(h *host) {
	c.boot(h)
	c.until(testlab.Patience, c.checkStatuses)
}

func (c *cloud) breakExtension(h *host, failure string) {
	flag := h.WriteFile("failure", failure)
	c.bootAndAwait(h)
	h.AwaitStatus("the extension to be degraded", func(s control.Status) bool {
		return slices.ContainsFunc(s.Problems, func(problem string) bool { return testlab.CountLines(problem, "faulty") > 0 })
	})
	c.maybe(c.change, h)
	c.check(os.Remove(flag))
}
