package main

import (
	"fmt"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
)

// portHost is a host that is given one more port, again and again.
type portHost struct {
	*host
	size int
	// For each port: the wall time, and the CPU time of the agent and of the switch's two daemons.
	wall, agent, daemons []time.Duration
}

func onePort(b *bench) {
	const target = 2
	extra := 6 * b.rounds
	small := b.newPortHost(10, tunnelling, oneNetwork+localPorts(10+extra))
	large := b.newPortHost(1000, tunnelling, oneNetwork+localPorts(1000+extra))
	for n := range extra {
		inTurn(n, func() { small.addPort(n) }, func() { large.addPort(n) })
	}
	for _, h := range []*portHost{small, large} {
		progress("with %d ports, the agent's CPU time: mean %s, median %s", h.size, short(mean(h.agent)), short(median(h.agent)))
	}
	compare := func(what string, average func([]time.Duration) time.Duration, large, small []time.Duration) row {
		times := ratio(average(large), average(small))
		return row{
			what: "one more port on a host with 1,000: " + what, ours: fmt.Sprintf("%s, %.2f× as long", short(average(large)), times),
			peer: "host with 10: " + short(average(small)), met: times < target,
		}
	}
	// The mean, as a median would hide the garbage collector's occasional run.
	share := compare("agent's CPU", mean, large.agent, small.agent)
	share.target = fmt.Sprintf("under %d× as long", target)
	b.report(share)
	b.report(compare("switch's CPU", mean, large.daemons, small.daemons))
	b.report(compare("wall time", median, large.wall, small.wall))
}

func manyPeers(b *bench) {
	const target, size = 2, 10
	extra := 6 * b.rounds
	withPeers := func(count int) *portHost {
		h := b.newPortHost(size, tunnelling+"[ovs]\nlocal_ip = "+localTunnelIP, farHosts(count)+oneNetwork+localPorts(size+extra))
		testlab.Eventually(b, "the peers", func() bool { return len(h.TunnelPeers()) == count })
		return h
	}
	few, many := withPeers(10), withPeers(2000)
	for n := range extra {
		inTurn(n, func() { few.addPort(n) }, func() { many.addPort(n) })
	}
	times := ratio(mean(many.daemons), mean(few.daemons))
	b.report(row{
		"one more port with 2,000 tunnel peers: switch's CPU", fmt.Sprintf("%s, %.2f× as long", short(mean(many.daemons)), times),
		"with 10: " + short(mean(few.daemons)), fmt.Sprintf("at most %d×", target), times <= target,
	})
}

func (b *bench) newPortHost(size int, config, network string) *portHost {
	h := &portHost{host: b.newHost(b.agent, config), size: size}
	h.Write("network.yaml", network)
	h.plug(size)
	began := time.Now()
	h.Start()
	h.awaitLog("first pass done")
	h.awaitActive(size)
	progress("%d ports wired %s after the agent's start", size, short(time.Since(began)))
	return h
}

// addPort measures the wiring of a port, and then takes it away again.
func (h *portHost) addPort(n int) {
	b := h.b
	p := port(h.size + n)
	daemons := func() time.Duration { return b.cpu(h.Vswitchd) + b.cpu(h.OVSDB) }
	b.awaitQuiet(h.Agent, h.Vswitchd)
	agentBefore := b.cpu(h.Agent)
	daemonsBefore := daemons()
	began := time.Now()
	h.Vsctl(append([]string{"--no-wait"}, p.plugArgs()...)...)
	h.awaitLog("port wired interface=" + p.name())
	h.wall = append(h.wall, time.Since(began))
	// The switch applies the tag after that.
	b.awaitQuiet(h.Agent, h.Vswitchd)
	h.daemons = append(h.daemons, daemons()-daemonsBefore)
	h.agent = append(h.agent, b.cpu(h.Agent)-agentBefore)
	h.Unplug(p.name())
}
