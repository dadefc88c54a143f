package main

import (
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/table"
)

// writeTable reports whether every job has passed. The counts include subtests.
func writeTable(out io.Writer, jobs []*job) (passed bool) {
	t := table.New(out, "PLATFORM", "SUITE", "PASSED", "FAILED", "SKIPPED", "TIME", "RESULT")
	passed = true
	for _, j := range jobs {
		count := func(outcome string) string { return strconv.Itoa(j.count(outcome)) }
		t.Row(j.name, j.path, count(pass), count(failure), count(skip), j.took.Round(time.Second).String(), j.verdict())
		passed = passed && j.fault() == nil
	}
	_ = t.Flush() // The exit code still tells.
	return passed
}

// neverRun names the tests that every job with them has skipped.
func neverRun(jobs []*job) []string {
	skipped, ran := set.Set[string]{}, set.Set[string]{}
	for _, j := range jobs {
		for test, outcome := range j.outcomes {
			if outcome == skip {
				skipped.Add(j.path + " " + test)
			} else {
				ran.Add(j.path + " " + test)
			}
		}
	}
	return slices.DeleteFunc(set.Sorted(skipped), ran.Has)
}
