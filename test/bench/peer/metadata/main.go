// Command metadata gives ovnagent and neutron-ovn-metadata-agent the same networks to serve, each on a new
// private OVN. It needs root. A missed target is shown in the table, and only a run that breaks makes it fail.
//
// No request is sent to either agent, as the Python one listens only on the real metadata address. Both are
// judged alike: a network is served once a TCP socket listens on port 80 in its namespace and its veth has an
// OpenFlow port number on the switch. The time runs from the moment that the Southbound database shows the
// network's first port bound to the host. Memory is the proportional set size of the agent and of all that
// it has started.
package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/l2agent/l2agent/internal/base/table"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

const pythonAgent = "neutron-ovn-metadata-agent"

// figures are one agent's.
type figures struct {
	// oneMiB is its memory with one network, and allMiB with all.
	oneMiB, allMiB float64
	processes      int
	// delays has an entry for each network but the first, for which the Python agent also starts its helpers.
	delays []time.Duration
}

func main() {
	cloudlab.IsolateProgram()
	agent := flag.String("agent", "bin/ovnagent", "the `program` to measure")
	networks := flag.Int("networks", 20, "how many networks to serve; the target for memory is for 20")
	flag.Parse()
	program, err := filepath.Abs(*agent)
	if err != nil || *networks < 2 || flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "give at least 2 networks, and no arguments")
		flag.Usage()
		os.Exit(2)
	}

	var ours, python figures
	if !testlab.RunAsTest(func(p *testlab.Runner) {
		testlab.Need(p, program, pythonAgent, "haproxy", "iptables")
		ours = measure(p, program, *networks)
	}) || !testlab.RunAsTest(func(p *testlab.Runner) { python = measure(p, testlab.Program(pythonAgent), *networks) }) {
		os.Exit(1)
	}

	t := table.New(os.Stdout, "figure", "ovnagent", "Python", "factor", "target")
	number := func(n float64) string { return fmt.Sprintf("%.1f", n) }
	row := func(name string, target float64, of func(figures) float64) {
		factor, verdict := of(python)/of(ours), ""
		if target > 0 && factor >= target {
			verdict = fmt.Sprintf("%.0f, met", target)
		} else if target > 0 {
			verdict = fmt.Sprintf("%.0f, MISSED", target)
		}
		t.Row(name, number(of(ours)), number(of(python)), number(factor), verdict)
	}
	milliseconds := func(d time.Duration) float64 { return d.Seconds() * 1000 }
	row("MiB with 1 network", 0, func(f figures) float64 { return f.oneMiB })
	row(fmt.Sprintf("MiB with %d networks", *networks), 10, func(f figures) float64 { return f.allMiB })
	row("processes", 0, func(f figures) float64 { return float64(f.processes) })
	row("ms to serve a new network, median", 5, func(f figures) float64 { return milliseconds(slices.Sorted(slices.Values(f.delays))[len(f.delays)/2]) })
	row("ms to serve a new network, longest", 0, func(f figures) float64 { return milliseconds(slices.Max(f.delays)) })
	_ = t.Flush() // There is nowhere else to say so.
}
