// Command matrix runs the suites on every platform, as root and from the project's root, and ends with one table.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

func main() {
	only := flag.String("only", "", "run the jobs whose \"PLATFORM PACKAGE\" matches this `regexp`")
	workers := flag.Int("j", runtime.NumCPU(), "how many jobs run at once")
	logs := flag.String("logs", "dist/matrix", "the `folder` for each job's output")
	list := flag.Bool("n", false, "print each job's command, and run nothing")
	flag.Parse()
	chosen, err := regexp.Compile(*only)
	if err != nil {
		fail(fmt.Errorf("-only: %w", err))
	}
	jobs := slices.DeleteFunc(allJobs(), func(j *job) bool { return !chosen.MatchString(j.String()) })
	if len(jobs) == 0 {
		fail(fmt.Errorf("no job matches %q; -n lists them", *only))
	}
	if *list {
		for _, j := range jobs {
			fmt.Printf("%s\n\t%s\n", j, j.commandLine())
		}
		return
	}
	if err := os.MkdirAll(*logs, 0o755); err != nil {
		fail(err)
	}

	runAll(jobs, max(*workers, 1), *logs)
	fmt.Println()
	passed := writeTable(os.Stdout, jobs)
	// Only the whole matrix can tell that a test has no platform.
	if *only == "" {
		for _, test := range neverRun(jobs) {
			fmt.Println("skipped on every platform:", test)
			passed = false
		}
	}
	if !passed {
		os.Exit(1)
	}
}

func runAll(jobs []*job, workers int, logs string) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	began := time.Now()
	progress := func(format string, args ...any) {
		fmt.Printf("%8s  %s\n", time.Since(began).Round(time.Second), fmt.Sprintf(format, args...))
	}
	var finished atomic.Int32
	var group errgroup.Group
	group.SetLimit(workers)
	for _, j := range jobs {
		group.Go(func() error {
			progress("%s: started", j)
			j.run(ctx, logs, func(test, outcome string) { progress("%s: %s %s", j, outcome, test) })
			progress("%s: %s (%d of %d jobs done)", j, j.verdict(), finished.Add(1), len(jobs))
			return nil
		})
	}
	_ = group.Wait() // Each job keeps its own result.
}

func fail(err error) {
	fmt.Fprintln(os.Stderr, "matrix:", err)
	os.Exit(2)
}
