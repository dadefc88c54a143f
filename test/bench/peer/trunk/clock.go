package main

import (
	"sync"
	"syscall"
	"time"

	"github.com/l2agent/l2agent/internal/base/set"
)

// clock times a host, apart from the time in which it waits for the server. For that time it also stops the
// host's programs, so that an agent cannot hide work of its own behind the server's.
type clock struct {
	mu sync.Mutex
	// pids is nil unless the clock has been started.
	pids []int
	// open holds the ids of the calls that have no answer yet.
	open  set.Set[string]
	since time.Time
	reading
}

type reading struct {
	// own is the time that was not spent waiting for the server.
	own   time.Duration
	calls int
}

// start reports false, and does nothing, while a call is open.
func (c *clock) start(pids ...int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.open) > 0 {
		return false
	}
	c.pids = pids
	c.since = time.Now()
	c.reading = reading{}
	return true
}

// stop ends the timing. Calls are still counted.
func (c *clock) stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.book()
	c.signal(syscall.SIGCONT)
	c.pids = nil
}

func (c *clock) read() reading {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reading
}

func (c *clock) waiting() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.open) > 0
}

func (c *clock) called(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.book()
	c.open.Add(id)
	c.calls++
	c.signal(syscall.SIGSTOP)
}

func (c *clock) answered(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.book()
	delete(c.open, id)
	if len(c.open) == 0 {
		c.signal(syscall.SIGCONT)
	}
}

// book charges the time since the last event to the agent, if it had the turn.
func (c *clock) book() {
	now := time.Now()
	if len(c.open) == 0 && c.pids != nil {
		c.own += now.Sub(c.since)
	}
	c.since = now
}

func (c *clock) signal(sig syscall.Signal) {
	for _, pid := range c.pids {
		_ = syscall.Kill(pid, sig) // One that has died shows as a trunk that is never wired.
	}
}
