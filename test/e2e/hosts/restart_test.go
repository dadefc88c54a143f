package hosts_test

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

var bridges = []string{"br-int", "br-tun", "br-phys", "br-phys2"}

// eachMode runs a test on two hosts with a network of every type that leaves a host, with and without l2population.
func eachMode(t *testing.T, test func(*testing.T, *cloud)) {
	for _, l2pop := range []bool{false, true} {
		t.Run(fmt.Sprint("l2_population=", l2pop), func(t *testing.T) {
			c := newCloud(t, 2, cloudlab.AgentConfig{L2Population: l2pop})
			// These get the first local VLANs, which an agent that numbered all afresh would give to others.
			c.addTunnelNetworks(0, 1)
			c.publish()
			c.add(network{kind: "flat", physical: cloudlab.Physnet1}, 0, 1)
			c.add(network{kind: "vlan", physical: cloudlab.Physnet2, segment: 100}, 0, 1)
			c.publish()
			c.awaitPings()
			test(t, c)
		})
	}
}

func (c *cloud) awaitPings() {
	c.t.Helper()
	for _, n := range c.networks {
		n.guests[0].AwaitPing(n.guests[1].IP)
	}
}

// dump returns the flows of all bridges, sorted, apart from those that traffic taught the switch.
func (h *host) dump(options ...string) (flows []string) {
	for _, bridge := range bridges {
		for line := range strings.Lines(h.Switch.Ofctl(append(options, "--no-names", "dump-flows", bridge)...)) {
			if before, _, isFlow := strings.Cut(line, " actions="); isFlow && !strings.Contains(before, "hard_timeout") {
				flows = append(flows, bridge+" "+strings.TrimSpace(line))
			}
		}
	}
	slices.Sort(flows)
	return flows
}

var duration = regexp.MustCompile(`duration=([0-9.]+)s`)

// writtenSince returns the flows that the switch was given after a moment.
func (h *host) writtenSince(moment time.Time) []string {
	age := time.Since(moment).Seconds()
	return slices.DeleteFunc(h.dump(), func(line string) bool {
		seconds, err := strconv.ParseFloat(duration.FindStringSubmatch(line)[1], 64)
		return err == nil && seconds >= age
	})
}

// transactions returns the agent's requests to change the database, even those that changed nothing, as
// ovsdb-server logged them. No other client comes by TCP.
func (h *host) transactions() (lines []string) {
	for line := range strings.Lines(h.Switch.OVSDB.Log()) {
		if testlab.CountLines(line, "tcp:", `received request, method="transact"`) > 0 && strings.Count(line, `"op":`) > strings.Count(line, `"op":"select"`) {
			lines = append(lines, line)
		}
	}
	return lines
}

func (c *cloud) startPings(networks ...*network) map[string]*cloudlab.Pinger {
	pings := map[string]*cloudlab.Pinger{}
	for _, n := range networks {
		pings[n.id] = n.guests[0].StartPing(n.guests[1].IP, 5*time.Millisecond)
	}
	return pings
}

func (c *cloud) checkNoLoss(pings map[string]*cloudlab.Pinger) {
	c.t.Helper()
	for id, ping := range pings {
		ping.AwaitReplies(20)
		if stats := ping.Stop(); stats.Lost > 0 || stats.Duplicates > 0 {
			c.t.Errorf("ping on %s: %+v", id, stats)
		}
	}
}

func TestAgentRestartChangesNothing(t *testing.T) {
	eachMode(t, func(t *testing.T, c *cloud) {
		h := c.hosts[0]
		h.awaitIdle()

		rows := func() string {
			return h.Switch.Vsctl("--columns=_uuid,name,tag,other_config", "list", "Port") +
				h.Switch.Vsctl("--columns=_uuid,name,ofport,options", "list", "Interface")
		}
		flowsBefore, rowsBefore, began := h.dump("--no-stats"), rows(), time.Now()
		h.Switch.Appctl("-t", "ovsdb-server", "vlog/set", "jsonrpc:console:dbg")
		pings := c.startPings(c.networks...)
		for _, end := range []func(){h.agent.Stop, h.agent.Kill} {
			end()
			for _, ping := range pings {
				ping.AwaitReplies(10)
			}
			h.agent.Start()
			h.control.AwaitSynced()
			h.awaitIdle()
			if added, deleted := h.control.Written(); added+deleted > 0 {
				t.Errorf("the agent counts %d flows added and %d deleted", added, deleted)
			}
		}
		c.checkNoLoss(pings)
		if written := h.writtenSince(began); len(written) > 0 {
			t.Errorf("flows were written:\n%s", strings.Join(written, "\n"))
		}
		if diff := cmp.Diff(flowsBefore, h.dump("--no-stats")); diff != "" {
			t.Errorf("the flows changed:\n%s", diff)
		}
		if diff := cmp.Diff(rowsBefore, rows()); diff != "" {
			t.Errorf("ports or VLANs changed:\n%s", diff)
		}
		if writes := h.transactions(); len(writes) > 0 {
			t.Errorf("the database was written:\n%s", strings.Join(writes, ""))
		}

		c.boot(c.networks[0], h)
		c.publish()
		if len(h.transactions()) == 0 || len(h.writtenSince(began)) == 0 {
			t.Errorf("the writes for a new port went unseen, so the checks above prove nothing")
		}
	})
}

// awaitIdle waits until all ports are wired and all flows are as the agent wants them.
func (h *host) awaitIdle() {
	h.control.AwaitStatus(h.Name+" to have nothing left to do", func(s control.Status) bool {
		return s.State == control.Ready && s.ActivePorts == s.Ports &&
			!slices.ContainsFunc(s.Bridges, func(b control.Bridge) bool { return b.Missing+b.Stale > 0 })
	})
}

func (c *cloud) awaitDump(h *host, want []string) {
	c.t.Helper()
	var got []string
	defer func() {
		if diff := cmp.Diff(want, got); diff != "" {
			c.t.Errorf("the flows of %s:\n%s", h.Name, diff)
		}
	}()
	testlab.Eventually(c.t, "the flows to return", func() bool {
		got = h.dump("--no-stats")
		return slices.Equal(got, want)
	})
}

func TestSwitchRestart(t *testing.T) {
	eachMode(t, func(_ *testing.T, c *cloud) {
		h := c.hosts[0]
		before := h.dump("--no-stats")
		for _, end := range []func(){h.Switch.Vswitchd.Stop, h.Switch.Vswitchd.Kill} {
			end()
			h.Switch.Vswitchd.Start()
			c.awaitDump(h, before)
			c.awaitPings()
			h.awaitIdle()
		}
		c.settle()
		c.checkBroadcasts()
	})
}

func TestPhysicalBridgeIsRecreated(t *testing.T) {
	c := newCloud(t, 2, cloudlab.AgentConfig{})
	kept := c.add(network{kind: "vlan", physical: cloudlab.Physnet2, segment: 100}, 0, 1)
	c.add(network{kind: "vxlan", segment: 100}, 0, 1)
	c.add(network{kind: "vlan", physical: cloudlab.Physnet1, segment: 100}, 0, 1)
	c.add(network{kind: "flat", physical: cloudlab.Physnet1}, 0, 1)
	c.publish()
	c.awaitPings()

	h := c.hosts[0]
	// Tunnels are judged by their flows: this datapath drops tunnelled packets for a moment whenever a
	// bridge comes or goes, with or without an agent.
	pings, began := c.startPings(kept), time.Now()
	create := []string{"add-br", "br-phys", "--", "set", "Bridge", "br-phys", "datapath_type=" + testlab.Datapath(), "--", "add-port", "br-phys", string(cloudlab.Physnet1)}
	h.Switch.Vsctl("del-br", "br-phys")
	h.control.AwaitStatus("the missing bridge to be reported", func(s control.Status) bool {
		return testlab.CountLines(strings.Join(s.Problems, "\n"), "br-phys ", "gone") > 0
	})
	h.Switch.Vsctl(create...)
	c.awaitPings()
	h.awaitIdle()

	// In one transaction, the agent never sees the bridge missing.
	h.Switch.Vsctl(append([]string{"del-br", "br-phys", "--"}, create...)...)
	c.awaitPings()
	h.awaitIdle()
	c.checkNoLoss(pings)
	for _, line := range h.writtenSince(began) {
		if strings.HasPrefix(line, "br-tun ") || strings.HasPrefix(line, "br-phys2 ") {
			t.Errorf("a flow of another bridge was written: %s", line)
		}
	}

	if mode := h.Switch.Vsctl("get-fail-mode", "br-phys"); mode != "secure" {
		t.Errorf("the new bridge's fail mode is %q", mode)
	}
	c.checkBroadcasts()
	c.checkUnicast()
}
