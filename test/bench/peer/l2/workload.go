package main

import (
	"slices"
	"time"

	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// figures is the outcome of one part. What does not apply to it is zero.
type figures struct {
	oneWired, oneActive                        time.Duration
	burstWired, burstActive, burstCPU          time.Duration
	rule, outage                               time.Duration
	restart, restartAgentCPU, restartServerCPU time.Duration
	flows, rewritten, pingsLost                int
	memory                                     float64
	bus                                        busFigures
}

// busFigures holds what the host and the server did in each phase.
type busFigures struct{ start, rest, plug, rule, elsewhere traffic }

const (
	// fine and coarse are the intervals of asking, for what takes milliseconds and for what takes seconds.
	fine, coarse = 5 * time.Millisecond, 50 * time.Millisecond
	// restPeriod is two of the default report_interval.
	restPeriod = time.Minute
)

func (c *cloud) measureAgent(f *figures) {
	c.measureBurst(f)
	c.measureSingles(f)
	c.measureRule(f)
	c.measureRest(f)
	c.measureRestart(f)
	c.measureOutage(f)
}

func (c *cloud) measureBurst(f *figures) {
	before := c.agentCPU()
	watch := c.watchFlows(coarse)
	at := c.plug(c.burst...)
	f.burstActive = c.untilActive(2*coarse, c.burst...).Sub(at)
	f.burstWired = watch.lastChange().Sub(at)
	f.burstCPU = c.agentCPU() - before
	f.flows = len(c.flows())
	progress("%d ports: wired in %s, ACTIVE in %s, agent CPU %s, %d flows", len(c.burst), short(f.burstWired), short(f.burstActive), short(f.burstCPU), f.flows)
}

func (c *cloud) measureSingles(f *figures) {
	const pollingInterval = 2 * time.Second
	var wired, active []time.Duration
	f.bus.plug = c.traffic(func() {
		for i, p := range c.single {
			// The Python agent polls, so the ports come at different points of its period.
			time.Sleep(pollingInterval * time.Duration(i) / singles)
			watch := c.watchFlows(fine)
			at := c.plug(p)
			active = append(active, c.untilActive(2*fine, p).Sub(at))
			wired = append(wired, watch.lastChange().Sub(at))
		}
	}).changes(singles)
	f.oneWired, f.oneActive = median(wired), median(active)
	progress("one port: wired in %s, ACTIVE in %s", short(f.oneWired), short(f.oneActive))
}

func (c *cloud) measureRule(f *figures) {
	f.bus.rule = c.traffic(func() {
		watch := c.watchFlows(fine)
		at := time.Now()
		c.allow(4242)
		f.rule = watch.lastChange().Sub(at)
	}).changes(1)
	progress("a new rule: enforced in %s", short(f.rule))
}

func (c *cloud) measureRest(f *figures) {
	f.bus.rest = c.traffic(func() { time.Sleep(restPeriod) })
	f.memory = c.agentMemory()
	progress("at rest: %.0f MiB", f.memory)

	other := c.server.CreateSecurityGroup(cloudlab.SecurityGroup{})
	network := c.server.AddNetwork(cloudlab.Network{}, "10.200.0.0/16")
	c.settle()
	f.bus.elsewhere = c.traffic(func() {
		c.server.AwaitStatus(c.otherHost.Boot(network, cloudlab.Port{SecurityGroups: []string{other.ID}}).PortID, "ACTIVE")
		c.settle()
	}).changes(1)
}

// measureRestart takes the restart to be over when a port that was plugged in during it is ACTIVE, with all others.
func (c *cloud) measureRestart(f *figures) {
	before := c.flows()
	ping := c.near.StartPing(c.far, 10*time.Millisecond)
	c.agent.Kill()
	var at time.Time
	f.bus.start = c.traffic(func() {
		at = c.plug(c.late)
		c.agent.Launch()
		f.restart = c.untilActive(coarse, slices.Concat(c.burst, c.single, []cloudlab.Port{c.late})...).Sub(at)
		c.settle()
	})
	f.restartAgentCPU = c.agentCPU()
	f.restartServerCPU = f.bus.start.serverCPU
	f.pingsLost = ping.Stop().Lost
	elapsed := time.Since(at)
	for flow, age := range c.flows() {
		if _, wasThere := before[flow]; wasThere && age < elapsed && !isLearned(flow) {
			f.rewritten++
		}
	}
	progress("restart: %s, agent CPU %s, server CPU %s, %d flows rewritten, %d pings lost",
		short(f.restart), short(f.restartAgentCPU), short(f.restartServerCPU), f.rewritten, f.pingsLost)
}

// measureOutage counts from the moment that the new ovs-vswitchd takes OpenFlow connections.
func (c *cloud) measureOutage(f *figures) {
	sw := c.host.Switch
	sw.Vswitchd.Kill()
	sw.Vswitchd.Launch()
	at := c.until("the switch to return", 2*fine, func() bool { _, err := sw.TryOfctl("probe", "unix:"+sw.MgmtSocket("br-int")); return err == nil })
	f.outage = c.until("a ping to pass", 0, func() bool { return c.near.PingWithin(c.far, coarse) }).Sub(at)
	progress("outage after ovs-vswitchd restarts: %s", short(f.outage))
}

func median(samples []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}
