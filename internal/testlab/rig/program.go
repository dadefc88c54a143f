package rig

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync"
	"syscall"
)

// Program lets a plain program use what was written for tests.
type Program struct {
	mu       sync.Mutex
	cleanups []func()
	failed   bool
}

// Run calls f and then its clean-ups, also after a failure or an interrupt, and reports whether all went well.
func Run(f func(*Program)) bool {
	p := &Program{}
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

func (p *Program) cleanUp() {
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
func (*Program) Helper() {}

// Logf prints to standard error.
func (*Program) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

// Fatalf ends the function given to Run.
func (p *Program) Fatalf(format string, args ...any) {
	p.Logf("failed: "+format, args...)
	p.mu.Lock()
	p.failed = true
	p.mu.Unlock()
	runtime.Goexit()
}

// Skipf is Fatalf: a program cannot do without what it needs.
func (p *Program) Skipf(format string, args ...any) { p.Fatalf(format, args...) }

// Failed reports whether Fatalf has been called.
func (p *Program) Failed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.failed
}

// Cleanup has f called at the end, last first.
func (p *Program) Cleanup(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cleanups = append(p.cleanups, f)
}
