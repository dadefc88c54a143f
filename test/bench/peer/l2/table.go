package main

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/l2agent/l2agent/internal/base/table"
)

// nearFloor is how close to the floor is good enough, where the floor itself misses the target.
const nearFloor = 1.3

func short(d time.Duration) string {
	if d >= time.Second {
		return fmt.Sprintf("%.3g s", d.Seconds())
	}
	return fmt.Sprintf("%.3g ms", d.Seconds()*1000)
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}

func printFactors(size int, ours, python, floor figures) {
	fmt.Println()
	t := table.Markdown(os.Stdout, fmt.Sprintf("At %d ports", size), "l2agent", "Python", "Floor", "Better by", "Target", "Result")
	timed := func(what string, target float64, pick func(figures) time.Duration) {
		o, p, f := pick(ours), pick(python), pick(floor)
		factor := float64(p) / float64(o)
		result := verdict(factor >= target)
		shown := ""
		if f > 0 {
			shown = short(f)
			if over := float64(o) / float64(f); factor < target && float64(p)/float64(f) < target {
				result = fmt.Sprintf("beyond the floor; %.2f× the floor: %s", over, verdict(over <= nearFloor))
			}
		}
		t.Row(what, short(o), short(p), shown, fmt.Sprintf("%.3g×", factor), fmt.Sprint(target, "×"), result)
	}
	sized := func(what, format string, target, o, p float64) {
		t.Row(what, fmt.Sprintf(format, o), fmt.Sprintf(format, p), "", fmt.Sprintf("%.3g×", p/o), fmt.Sprint(target, "×"), verdict(p/o >= target))
	}
	none := func(what string, o, p int) {
		t.Row(what, fmt.Sprint(o), fmt.Sprint(p), "", "", "0", verdict(o == 0))
	}

	timed("one port wired", 20, func(f figures) time.Duration { return f.oneWired })
	timed("all ports wired", 20, func(f figures) time.Duration { return f.burstWired })
	timed("one port `ACTIVE`", 2, func(f figures) time.Duration { return f.oneActive })
	timed("all ports `ACTIVE`", 1, func(f figures) time.Duration { return f.burstActive })
	timed("agent's CPU for all ports", 15, func(f figures) time.Duration { return f.burstCPU })
	timed("a new rule enforced", 10, func(f figures) time.Duration { return f.rule })
	timed("restart: time", 8, func(f figures) time.Duration { return f.restart })
	timed("restart: agent's CPU", 30, func(f figures) time.Duration { return f.restartAgentCPU })
	timed("restart: server's CPU", 10, func(f figures) time.Duration { return f.restartServerCPU })
	none("restart: flows rewritten", ours.rewritten, python.rewritten)
	none("restart: pings lost", ours.pingsLost, python.pingsLost)
	timed("outage after ovs-vswitchd restarts", 20, func(f figures) time.Duration { return f.outage })
	sized("memory (PSS)", "%.0f MiB", 6, ours.memory, python.memory)
	sized("flows", "%.0f", 3, float64(ours.flows), float64(python.flows))
	_ = t.Flush() // There is nowhere else to say so.
}

func (t traffic) describeCalls() string {
	var total float64
	var parts []string
	for _, method := range slices.Sorted(maps.Keys(t.calls)) {
		total += t.calls[method]
		parts = append(parts, fmt.Sprintf("%.3g `%s`", t.calls[method], method))
	}
	if total == 0 {
		return "0"
	}
	return fmt.Sprintf("%.4g: %s", total, strings.Join(parts, ", "))
}

func printTraffic(size int, ours, python busFigures) {
	fmt.Println()
	t := table.Markdown(os.Stdout, "One host", "l2agent calls", "and receives", "Python calls", "and receives")
	received := func(t traffic) string { return fmt.Sprintf("%.4g, %.0f kB", t.messages, t.bytes/1000) }
	row := func(what string, o, p traffic) {
		t.Row(what, o.describeCalls(), received(o), p.describeCalls(), received(p))
	}
	row(fmt.Sprintf("at start, with %d ports", size), ours.start, python.start)
	row("a minute at rest", ours.rest, python.rest)
	row("a port plugged in here", ours.plug, python.plug)
	row("a rule added to its group", ours.rule, python.rule)
	row("a guest booted elsewhere, on another network", ours.elsewhere, python.elsewhere)
	_ = t.Flush() // There is nowhere else to say so.
	fmt.Printf("\nConnections and consumers: l2agent %d and %d, Python %d and %d.\n",
		ours.start.connections, ours.start.consumers, python.start.connections, python.start.consumers)
	fmt.Printf("The server's CPU in a minute at rest, with two hosts: %s and %s.\n", short(ours.rest.serverCPU), short(python.rest.serverCPU))
}
