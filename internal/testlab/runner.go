package testlab

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync"
	"syscall"
)

// Runner is the [T] of a plain program, which lets it use what was written for tests.
type Runner struct {
	mu       sync.Mutex
	cleanups []func()
	failed   bool
}

// RunAsTest calls f and then its clean-ups, also after a failure or an interrupt, and reports whether all went well.
func RunAsTest(f func(*Runner)) bool {
	r := &Runner{}
	interrupt, done := make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(interrupt, syscall.SIGINT, syscall.SIGTERM)
	defer signal.Stop(interrupt)
	go func() {
		defer close(done)
		f(r)
	}()
	select {
	case <-done:
		r.cleanUp()
	case <-interrupt:
		r.cleanUp()
		os.Exit(1)
	}
	return !r.Failed()
}

func (r *Runner) cleanUp() {
	r.mu.Lock()
	cleanups := r.cleanups
	r.mu.Unlock()
	for _, cleanup := range slices.Backward(cleanups) {
		var step sync.WaitGroup // Fatalf ends the goroutine that calls it.
		step.Go(cleanup)
		step.Wait()
	}
}

// Helper does nothing.
func (*Runner) Helper() {}

// Logf prints to standard error.
func (*Runner) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

// Fatalf ends the function given to RunAsTest.
func (r *Runner) Fatalf(format string, args ...any) {
	r.Logf("failed: "+format, args...)
	r.mu.Lock()
	r.failed = true
	r.mu.Unlock()
	runtime.Goexit()
}

// Skipf is Fatalf: a program cannot do without what it needs.
func (r *Runner) Skipf(format string, args ...any) { r.Fatalf(format, args...) }

// Failed reports whether Fatalf has been called.
func (r *Runner) Failed() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.failed
}

// Cleanup has f called at the end, last first.
func (r *Runner) Cleanup(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cleanups = append(r.cleanups, f)
}

// Check is [Check] for this program.
func (r *Runner) Check(err error) { Check(r, err) }
