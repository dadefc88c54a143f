// Command l2 gives this agent and Neutron's Python agent the same work, each in a new lab with a real
// neutron-server, and then makes the bare calls that no agent can do without. Run it with "make bench-peer";
// docs/reference/performance.md gives the method. A missed target is shown in the table, and only a run that breaks
// makes the program fail.
package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

func main() {
	agent := flag.String("agent", "bin/l2agent", "the `program` to measure")
	ports := flag.Int("ports", 200, "how many ports to plug in at once")
	only := flag.String("only", "", "run just one `part`: l2agent, python or floor")
	flag.Parse()
	program, err := filepath.Abs(*agent)
	known := *only == "" || *only == "l2agent" || *only == "python" || *only == "floor"
	if err != nil || *ports < networks || flag.NArg() > 0 || !known {
		fmt.Fprintf(os.Stderr, "give at least %d ports, a known part, and no arguments\n", networks)
		flag.Usage()
		os.Exit(2)
	}

	var ours, python, floor figures
	for _, part := range []struct {
		name, program string
		measure       func(*cloud, *figures)
		into          *figures
	}{
		{"l2agent", program, (*cloud).measureAgent, &ours},
		{"floor", program, (*cloud).measureFloor, &floor},
		{"python", cloudlab.PythonAgent, (*cloud).measureAgent, &python},
	} {
		if *only != "" && *only != part.name {
			continue
		}
		fmt.Println("==", part.name)
		if !testlab.RunAsTest(func(p *testlab.Runner) { part.measure(newCloud(p, part.program, *ports), part.into) }) {
			os.Exit(1)
		}
	}
	if *only == "" {
		printFactors(*ports, ours, python, floor)
		printTraffic(*ports, ours.bus, python.bus)
	}
}

var began = time.Now()

func progress(format string, args ...any) {
	fmt.Printf("%5.0f s  %s\n", time.Since(began).Seconds(), fmt.Sprintf(format, args...))
}
