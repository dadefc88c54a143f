package agenttest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/agent/internal/extrun"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
)

// CheckConformance fails the test for each of these rules that an extension breaks:
//
//   - It is healthy: it has synced, reports no problem, and has no flow that waits for another's.
//   - It is prompt: no callback has missed its deadline.
//   - Security groups and port security hold, even if it declares that it bypasses them. No port or uplink reaches a port whose
//     groups allow nothing, hears from that one, or sends from a forged address. Groups are left out under noop.
//   - It is idempotent: handling the same ports again writes nothing.
//   - It writes nothing on restart. The ports come in the order of their ids then, whatever it was before.
//   - It leaves nothing behind: after each port is unplugged, the switch has no flow, group, meter, port or mirror that
//     a newly started extension would not want.
//
// Call it last, on a host whose ports and resources give the extensions work. It plugs two ports of its own into
// each network, and ends with none. It looks at the switch only, and not at files, goroutines or memory.
func (h *Host) CheckConformance() {
	h.t.Helper()
	probes := h.plugProbes()
	if !h.checkHealthy() {
		return
	}
	defer h.checkPrompt()
	h.checkFilters(probes)

	// The restart goes first, as handling the ports again could put them in order and hide what it finds.
	steady := h.checkQuiet("writes on restart", func() { h.Restart(); h.AwaitReady() })
	steady = h.checkQuiet("is not idempotent", func() { h.agent.service.ResyncExtensions(); h.Settle() }) && steady
	// Leftovers are what a restart removes, which says nothing if the flows never come to rest.
	if !h.checkHealthy() || !steady {
		return
	}

	for _, p := range slices.Backward(h.ports) {
		if !slices.Contains(h.plugged, p.ID) {
			continue
		}
		h.Unplug(p)
		if !h.checkHealthy() {
			return
		}
		after := h.holdings()
		h.Restart()
		h.AwaitReady()
		if left := without(after, h.holdings()); len(left) > 0 {
			h.t.Errorf("an extension leaves something behind: this stayed when port %s was unplugged, until a restart:\n%s", p.ID, listed("  ", left))
			return
		}
	}
}

func (h *Host) checkHealthy() (healthy bool) {
	h.t.Helper()
	healthy = true
	for _, e := range h.extensions() {
		switch {
		case e.Problem != "":
			h.t.Errorf("extension %s is not healthy: %s", e.Name, e.Problem)
		case e.State != control.Ready:
			h.t.Errorf("extension %s is not healthy: it has not synced; if that takes it time, call AwaitReady first", e.Name)
		default:
			continue
		}
		healthy = false
	}
	return healthy
}

// checkPrompt reads the log, as a callback that is late and yet succeeds leaves no other trace.
func (h *Host) checkPrompt() {
	h.t.Helper()
	for line := range strings.Lines(h.Log()) {
		if strings.Contains(line, extrun.MissedDeadline) {
			h.t.Errorf("an extension is too slow; move the work to Run, or raise [agent] extension_timeout here and on the hosts:\n%s", line)
			return
		}
	}
}

// checkQuiet fails the test if the switch is written to during a step.
func (h *Host) checkQuiet(fault string, step func()) (quiet bool) {
	h.t.Helper()
	state := func() []string { return append(h.holdings(), h.rows()...) }
	before := state()
	life := h.agent
	added, deleted := h.control.Written()
	step()
	if h.agent != life {
		added, deleted = 0, 0
	}
	after := state()
	nowAdded, nowDeleted := h.control.Written()
	difference := listed("- ", without(before, after)) + listed("+ ", without(after, before))
	quiet = difference == "" && nowAdded == added && nowDeleted == deleted
	if !quiet {
		if difference == "" {
			difference = "  (all of it undone again)"
		}
		h.t.Errorf("an extension %s: with nothing changed, %d flows, groups or meters were written and %d deleted:\n%s",
			fault, nowAdded-added, nowDeleted-deleted, difference)
	}
	return quiet
}

// holdings lists the extensions' flows, less learned ones and those that expire, what else they own, and all groups and meters.
func (h *Host) holdings() []string {
	h.t.Helper()
	var lines []string
	for _, e := range h.extensions() {
		for _, o := range e.Owns {
			lines = append(lines, e.Name+" owns "+o.Kind+" "+o.Name)
		}
		h.dump(e.Name, func(f control.Flow) {
			if f.State != string(flowmgr.Learned) && f.IdleTimeout == 0 && f.HardTimeout == 0 {
				lines = append(lines, e.Name+" on "+flowLine(f))
			}
		})
	}
	for _, b := range h.status().Bridges {
		for command, start := range map[string]string{"dump-groups": "group_id=", "dump-meters": "meter="} {
			for _, object := range strings.Split(h.sw.Ofctl(command, b.Name), start)[1:] {
				lines = append(lines, fmt.Sprintf("%s: %s%s", b.Name, start, strings.Join(strings.Fields(object), " ")))
			}
		}
	}
	return lines
}

// rows lists what extensions can change in the database. A row that is made anew has another UUID.
func (h *Host) rows() []string {
	h.t.Helper()
	return strings.Split(h.sw.Vsctl("--format=csv", "--no-headings", "list", "QoS", "--", "list", "Queue",
		"--", "--columns=_uuid,name,select_src_port,select_dst_port,output_port", "list", "Mirror",
		"--", "--columns=name,ingress_policing_rate,ingress_policing_burst,_uuid,options", "list", "Interface"), "\n")
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}

func listed(prefix string, lines []string) string {
	const most = 20
	var b strings.Builder
	for _, line := range slices.Sorted(slices.Values(lines))[:min(len(lines), most)] {
		b.WriteString(prefix + line + "\n")
	}
	if len(lines) > most {
		fmt.Fprintf(&b, "%sand %d more\n", prefix, len(lines)-most)
	}
	return b.String()
}
