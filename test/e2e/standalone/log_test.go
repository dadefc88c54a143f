package standalone_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
)

// logNetwork has web allow port 80 and 443, and peers allow 443 and 22 from the members of out.
func logNetwork(stateful bool, logs string) string {
	port := func(n int, more string) string {
		return fmt.Sprintf("{direction: ingress, protocol: tcp, port_range_min: %d, port_range_max: %[1]d%s}", n, more)
	}
	const members = ", remote_group_id: out"
	return twoLocal + a1.On("a", "security_groups: [out]") + a2.On("a", "security_groups: [peers, web]") +
		b1.On("b", "security_groups: [out]") + b2.On("b") +
		"security_groups:\n  - {id: out, rules: [{direction: egress}]}\n" +
		fmt.Sprintf("  - {id: web, stateful: %t, rules: [%s, %s]}\n", stateful, port(80, ""), port(443, "")) +
		fmt.Sprintf("  - {id: peers, stateful: %t, rules: [%s, %s]}\n", stateful, port(443, members), port(22, members)) +
		"logs: [" + logs + "]\n"
}

func logHost(t *testing.T, firewall, settings, network string) host {
	h := newHost(t, "", network)
	h.Configure(dhcpSettings + "[agent]\nextensions = dhcp, log\n[securitygroup]\nfirewall_driver = " + firewall +
		"\n[network_log]\nlocal_output_log_base = " + h.Path("events.log") + "\n" + settings)
	return h
}

func (h host) logCount(parts ...string) int {
	text, _ := os.ReadFile(h.Path("events.log")) // It is missing after a rotation.
	return testlab.CountLines(string(text), parts...)
}

func (h host) logMetric(name string) int {
	metrics := h.awaitExtension("log", control.Ready).Metrics
	return int(metrics[slices.IndexFunc(metrics, func(m control.Metric) bool { return m.Name == name })].Value)
}

func (h host) logAwait(parts ...string) {
	h.t.Helper()
	testlab.Eventually(h.t, fmt.Sprintf("an event with %q", parts), func() bool { return h.logCount(parts...) > 0 })
}

// logExpect sends a SYN, and expects one line about it. As a port's lines are in order, it also shows that
// the packets since the last call have none.
func (h host) logExpect(from, to testlab.Endpoint, port uint16, action, ids string, at testlab.Endpoint) {
	h.t.Helper()
	before := h.logCount()
	delivered := h.Delivered(from.Name, to.Name, testlab.TCP(from, to, port))
	h.check(delivered == (action == "ACCEPT"), "port %d: delivered is %t", port, delivered)
	testlab.Eventually(h.t, "an event", func() bool { return h.logCount() > before })
	text, _ := os.ReadFile(h.Path("events.log"))
	lines := slices.Collect(strings.Lines(string(text)))[before:]
	want := fmt.Sprintf("ovs_firewall_log [-] action=%s project_id=None log_resource_ids=[%s] vm_port=%s pkt=ethernet(", action, ids, at.Name)
	h.check(len(lines) == 1 && testlab.CountLines(lines[0], want, fmt.Sprintf("dst_port=%d,", port)) == 1, "port %d: got %q, want %q", port, lines, want)
}

// E6.
func TestLogNamesEachGroupThatAllows(t *testing.T) {
	for _, stateful := range []bool{true, false} {
		t.Run(fmt.Sprint("stateful=", stateful), func(t *testing.T) {
			const web, peers = "{id: w, resource_id: web}", "{id: p, resource_id: peers, event: ACCEPT}"
			h := logHost(t, "openvswitch", "", logNetwork(stateful, web+","+peers)).wire(a1, a2)
			h.logExpect(a1, a2, 80, "ACCEPT", "'w'", a2)
			h.logExpect(a1, a2, 22, "ACCEPT", "'p'", a2)
			h.logExpect(a1, a2, 443, "ACCEPT", "'p', 'w'", a2)
			h.logExpect(a1, a2, 23, "DROP", "'w'", a2)
			h.logExpect(a2, a1, 24, "DROP", "'w'", a2)
			metrics := map[string]float64{}
			for _, m := range h.awaitExtension("log", control.Ready).Metrics {
				metrics[m.Name] = m.Value
			}
			h.check(metrics["ingress_events"] == 4 && metrics["egress_events"] == 1, "metrics: %v", metrics)

			h.Agent.Stop()
			h.Start()
			h.logExpect(a1, a2, 25, "DROP", "'w'", a2)
			h.expectWritten(0, 0)

			h.Agent.Stop()
			h.Write("network.yaml", logNetwork(stateful, peers))
			h.Start()
			h.check(h.Reaches(a1, a2) && !h.Delivered(a1.Name, a2.Name, testlab.TCP(a1, a2, 23)), "the verdicts changed with the logs")
			h.logExpect(a1, a2, 22, "ACCEPT", "'p'", a2)

			h.Agent.Stop()
			h.Write("network.yaml", logNetwork(stateful, peers+",{id: z, target_id: a2}"))
			h.Start()
			h.logExpect(a1, a2, 80, "ACCEPT", "'z'", a2)
			h.check(os.Rename(h.Path("events.log"), h.Path("events.log.1")) == nil, "cannot rotate the file")
			h.logExpect(a1, a2, 443, "ACCEPT", "'p', 'z'", a2)
		})
	}
}

// E6.
func TestLogHoldsAFloodToItsRate(t *testing.T) {
	const rate, burst, flood = 5, 10, 1000
	h := logHost(t, "openvswitch", fmt.Sprintf("rate_limit = %d\nburst_limit = %d\n", rate, burst), logNetwork(true, "{id: all, event: DROP}")).wire(a1, a2, b1, b2)
	start := time.Now()
	h.flood(a1.Name, flood, testlab.TCP(a1, a2, 23))
	h.check(!h.Reaches(b1, b2), "a port with no groups was reached")
	h.logAwait("action=DROP", "vm_port=b2")
	testlab.Eventually(t, "a burst to be logged", func() bool { return h.logCount("vm_port=a2") >= burst })
	got := h.logCount("vm_port=a2")
	most := burst + int(rate*time.Since(start).Seconds()) + 1
	h.check(got <= most, "%d of %d drops were logged, want at most %d", got, flood, most)
	h.check(h.Reaches(a1, a2), "an allowed packet was lost after the flood")
	testlab.Eventually(t, "all drops to be counted", func() bool { return h.logMetric("matched_packets") == flood+1 })
}

func TestLogIsBoundedForTheHost(t *testing.T) {
	const rate, burst = 20, 5
	var victims []testlab.Endpoint
	var frames [][]byte
	network := twoLocal + a1.On("a", "port_security_enabled: false") + a2.On("a")
	for i := range 10 {
		g := testlab.NewEndpoint(fmt.Sprint("victim", i), byte(10+i))
		victims, frames = append(victims, g), append(frames, testlab.TCP(a1, g, 23))
		network += g.On("a")
	}
	h := logHost(t, "openvswitch", fmt.Sprintf("rate_limit = %d\nburst_limit = %d\n", rate, burst), network+"logs: [{id: all, event: DROP}]\n")
	h.wire(append(victims, a1, a2)...)
	start := time.Now()
	testlab.Eventually(t, "events to be left out", func() bool {
		h.flood(a1.Name, 500, frames...)
		return h.logMetric("suppressed_events") > 0
	})
	h.check(h.drops(a1, a2, 23) && h.Delivered(a1.Name, a2.Name, testlab.ARP(a1, a2.IP)), "the flood changed a verdict")
	h.logAwait("vm_port=a2")
	got := h.logCount()
	most := burst + int(rate*time.Since(start).Seconds()) + 1
	h.check(got <= most, "%d drops were logged, want at most %d", got, most)
	testlab.Eventually(t, "each event to be written or counted", func() bool {
		return h.logCount()+h.logMetric("suppressed_events") == h.logMetric("ingress_events")
	})
	for _, g := range victims {
		h.check(h.logCount("vm_port="+g.Name) >= burst, "%s did not get its share", g.Name)
	}
}

func TestLogSaysWhenItCannotLog(t *testing.T) {
	t.Run("noop firewall", func(t *testing.T) {
		h := logHost(t, "noop", "", logNetwork(true, "{id: all}")).wire(a1, a2)
		h.awaitExtension("log", control.Degraded, "nothing can be logged", "firewall_driver")
		h.expectReach(a1, a2)
	})
	t.Run("unwritable file", func(t *testing.T) {
		h := logHost(t, "openvswitch", "", logNetwork(true, "{id: all, event: DROP}"))
		h.check(os.Mkdir(h.Path("events.log"), 0o700) == nil, "cannot block the file")
		h.wire(a1, a2).awaitExtension("log", control.Degraded, "local_output_log_base", "events.log")
		h.check(os.Remove(h.Path("events.log")) == nil, "cannot unblock the file")
		h.logExpect(a1, a2, 23, "DROP", "'all'", a2)
		h.awaitExtension("log", control.Ready)
	})
}
