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

// Runner lets a plain program use what was written for tests.
type Runner struct {
	mu       sync.Mutex
	cleanups []func()
	failed   bool
}

// RunAsTest calls f and then its clean-ups, also after a failure or an interrupt, and reports whether all went well.
func RunAsTest(f func(*Runner)) bool {
	p := &Runner{}
	interrupt, done := make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(interrupt, syscall.SIGINT, syscall.SIGTERM)
	defer signal.Stop(interrupt)
	go func() {
		defer close(done)
		f(p)
	}()
	select {
	case <-done:
		p.cleanUp()
	case <-interrupt:
		p.cleanUp()
		os.Exit(1)
	}
	return !p.Failed()
}

func (p *Runner) cleanUp() {
	p.mu.Lock()
	cleanups := p.cleanups
	p.mu.Unlock()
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
func (p *Runner) Fatalf(format string, args ...any) {
	p.Logf("failed: "+format, args...)
	p.mu.Lock()
	p.failed = true
	p.mu.Unlock()
	runtime.Goexit()
}

// Skipf is Fatalf: a program cannot do without what it needs.
func (p *Runner) Skipf(format string, args ...any) { p.Fatalf(format, args...) }

// Failed reports whether Fatalf has been called.
func (p *Runner) Failed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.failed
}

// Cleanup has f called at the end, last first.
func (p *Runner) Cleanup(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cleanups = append(p.cleanups, f)
}
