// Command bench measures the agent against its targets, on private switches that need no root. Run it with
// "make bench"; docs/reference/performance.md gives each benchmark's method. A missed target is shown in the table,
// and only a benchmark that breaks makes the program fail.
package main

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/l2agent/l2agent/internal/base/table"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

type benchmark struct {
	name, about string
	run         func(*bench)
}

var benchmarks = []benchmark{
	{"one-flow", "one acknowledged flow, against go-openvswitch", oneFlow},
	{"bulk", "100,000 flows from typed values, against ovs-ofctl", bulk},
	{"restart-typed", "an unchanged restart with 100,000 flows from typed values", restartTyped},
	{"restart-each-port", "an unchanged restart and memory, with 1,000 each_port entries on 100 ports", restartEachPort},
	{"restart-plain", "an unchanged restart and memory, with 100,000 plain entries", restartPlain},
	{"one-port", "one more port on a host with 1,000, against one with 10", onePort},
	{"port-floor", "one more port, against a program that writes one flow for it", portFloor},
	{"peers", "the switch's CPU for one more port with 2,000 tunnel peers, against 10", manyPeers},
	{"busy-extension", "one more port while an extension writes 100,000 flows, against an idle host", busyExtension},
	{"scale", "2,000 ports, 500 networks and 1,000 hosts, against a tenth of each", scale},
	{"extensions", "one more port with the four bundled extensions, against none", allExtensions},
	{"saving", "one more port with saved state, against none", saving},
	{"firewall-rules", "400 ports in a group of 1,000 rules, and one more rule", firewallRules},
	{"firewall-members", "one more member in a remote group, at two sizes", firewallMembers},
	{"many-files", "one more member among 20,000 remote ports in many files, against 2,000", manyFiles},
	{"removal", "the switch's CPU for taking things away, against adding them", removal},
	{"stall", "memory while the switch is stopped and changes keep coming", stall},
	{"firewall-datapath", "datapath flows beside the Python agent; needs root and Neutron", firewallDatapath},
}

// bench is one run of the program.
type bench struct {
	*testlab.Runner
	// agent is the program as it is shipped, and self is this one, which also has the bench extension.
	agent, self string
	rounds      int
	profiles    string
	rows        []row
}

// row is a line of the final table. One without a target is there for information.
type row struct {
	what, ours, peer, target string
	met                      bool
}

func main() {
	profileAgent()
	agentlab.BecomeAgent(newExtension)

	b := &bench{}
	flag.StringVar(&b.agent, "agent", "bin/l2agent", "the `program` to measure")
	flag.IntVar(&b.rounds, "rounds", 7, "how many times to repeat each long measurement")
	flag.StringVar(&b.profiles, "profile", "", "be the agent throughout, and write its CPU and heap profiles to this `folder`")
	flag.Usage = usage
	flag.Parse()
	chosen, err := choose(flag.Args())
	if err == nil && b.rounds < 1 {
		err = fmt.Errorf("-rounds is %d; it must be at least 1", b.rounds)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		usage()
		os.Exit(2)
	}

	load := loadAverage()
	broken := false
	for _, one := range chosen {
		fmt.Printf("== %s: %s\n", one.name, one.about)
		began := time.Now()
		if !testlab.RunAsTest(func(p *testlab.Runner) { b.begin(p); one.run(b) }) {
			b.report(row{what: one.name, ours: "BROKEN"})
			broken = true
		}
		progress("took %.0f s", time.Since(began).Seconds())
	}
	fmt.Printf("\n%d CPUs, load average %s at the start; %s\n\n", runtime.NumCPU(), load, runtime.Version())
	b.printTable()
	if broken {
		os.Exit(1)
	}
}

func usage() {
	fmt.Fprintln(os.Stderr, "usage: make bench BENCH='[FLAGS] [NAME...]'\nA name picks the benchmarks that start with it:")
	for _, one := range benchmarks {
		fmt.Fprintf(os.Stderr, "  %-18s %s\n", one.name, one.about)
	}
	flag.PrintDefaults()
}

func choose(names []string) ([]benchmark, error) {
	for _, name := range names {
		if !slices.ContainsFunc(benchmarks, func(b benchmark) bool { return strings.HasPrefix(b.name, name) }) {
			return nil, fmt.Errorf("no benchmark is called %q", name)
		}
	}
	return slices.DeleteFunc(slices.Clone(benchmarks), func(b benchmark) bool {
		return len(names) > 0 && !slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(b.name, name) })
	}), nil
}

func (b *bench) begin(p *testlab.Runner) {
	b.Runner = p
	b.self = agentlab.Self(p, agentlab.AgentName)
	if b.profiles != "" {
		b.agent = b.self
		b.Check(os.MkdirAll(b.profiles, 0o750))
		b.Check(os.Setenv(profileVariable, b.profiles))
	}
	if _, err := os.Stat(b.agent); err != nil {
		b.Fatalf("%v; run \"make build\" first", err)
	}
}

func progress(format string, args ...any) { fmt.Printf("   "+format+"\n", args...) }

func (b *bench) report(r row) { b.rows = append(b.rows, r) }

// printTable prints Markdown, so that the table can go into the docs as it is.
func (b *bench) printTable() {
	t := table.Markdown(os.Stdout, "Benchmark", "l2agent", "Compared with", "Target", "Result")
	for _, r := range b.rows {
		result := ""
		if r.target != "" {
			result = map[bool]string{true: "met", false: "MISSED"}[r.met]
		}
		t.Row(r.what, r.ours, r.peer, r.target, result)
	}
	_ = t.Flush() // There is nowhere else to say so.
}

func loadAverage() string {
	text, _ := os.ReadFile("/proc/loadavg") // It is only a remark.
	first, _, _ := strings.Cut(string(text), " ")
	return first
}

func median(samples []time.Duration) time.Duration {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func mean(samples []time.Duration) (sum time.Duration) {
	for _, sample := range samples {
		sum += sample
	}
	return sum / time.Duration(len(samples))
}

func ratio(a, b time.Duration) float64 { return float64(a) / float64(b) }

// short prints a duration with about three digits.
func short(d time.Duration) string {
	ms := d.Seconds() * 1000
	switch {
	case ms >= 1000:
		return fmt.Sprintf("%.2f s", ms/1000)
	case ms >= 100:
		return fmt.Sprintf("%.0f ms", ms)
	case ms >= 10:
		return fmt.Sprintf("%.1f ms", ms)
	}
	return fmt.Sprintf("%.2f ms", ms)
}

// inTurn calls both functions, and lets each go first in every other round.
func inTurn(round int, a, b func()) {
	if round%2 == 1 {
		a, b = b, a
	}
	a()
	b()
}
