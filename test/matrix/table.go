package main

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"
)

// writeTable reports whether every job has passed. The counts include subtests.
func writeTable(out io.Writer, jobs []*job) (passed bool) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer w.Flush()
	fmt.Fprintln(w, "\nPLATFORM\tSUITE\tPASSED\tFAILED\tSKIPPED\tTIME\tRESULT")
	passed = true
	for _, j := range jobs {
		fmt.Fprintf(w, "%s\t%s\t%d\t%d\t%d\t%s\t%s\n", j.name, j.path, j.count(pass), j.count(failure), j.count(skip), j.took.Round(time.Second), j.verdict())
		passed = passed && j.fault() == nil
	}
	return passed
}

// neverRun names the tests that every job with them has skipped.
func neverRun(jobs []*job) (tests []string) {
	ran := map[string]bool{}
	for _, j := range jobs {
		for test, outcome := range j.outcomes {
			name := j.path + " " + test
			ran[name] = ran[name] || outcome != skip
		}
	}
	for name, once := range ran {
		if !once {
			tests = append(tests, name)
		}
	}
	slices.Sort(tests)
	return tests
}
