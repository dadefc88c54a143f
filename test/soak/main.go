// Command soak runs a seeded schedule of changes and faults on two hosts of a real Neutron, under traffic, and
// checks the outcome of every step. Run it with "make soak"; docs/design/testing.md says what it checks. It needs root.
package main

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

func main() {
	agentlab.BecomeAgent(newFaulty)
	steps := flag.Int("faults", 1000, "how many faults to run")
	seed := flag.Uint64("seed", rand.Uint64N(1e6), "the seed of the schedule, to replay one")
	only := flag.String("only", "", "run just the faults whose name has this `text`")
	flag.Parse()
	chosen := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return !strings.Contains(f.name, *only) })
	if flag.NArg() > 0 || len(chosen) == 0 {
		fmt.Fprintln(os.Stderr, "give no arguments, and for -only a part of one of these:")
		for _, f := range faults {
			fmt.Fprintln(os.Stderr, " ", f.name)
		}
		os.Exit(2)
	}
	fmt.Println("seed", *seed)
	if !testlab.RunAsTest(func(p *testlab.Runner) {
		c := newCloud(cloudlab.New(p, cloudlab.Options{Controller: true}), *seed)
		c.run(c.draw(chosen, *steps))
	}) {
		fmt.Printf("to replay: make soak SOAK='-seed %d -faults %d -only %q'\n", *seed, *steps, *only)
		os.Exit(1)
	}
}
