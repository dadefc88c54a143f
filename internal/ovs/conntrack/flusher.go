// Package conntrack removes the tracked connections that a port or a network leaves behind, which its successor
// must not inherit.
//
// Finding them takes a walk of the host's whole table, however few they are. So a [Flusher] works beside the loop,
// with one walk for all that has been asked meanwhile, and only a port that would inherit something waits for it.
package conntrack

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/base/backoff"
	"github.com/l2agent/l2agent/internal/base/wake"
)

// Target picks the connections of a zone that are from or to an address. With no address it picks the whole zone.
type Target struct {
	Zone uint16
	Addr netip.Addr
}

// Targets is a set of them.
type Targets map[Target]bool

// Failures says why each target may still have connections.
type Failures map[Target]error

// A Table holds the connections of a datapath.
type Table interface {
	// Flush carries on after a failure.
	Flush(context.Context, Targets) Failures
	// List calls each for the addresses of every connection that has a zone.
	List(ctx context.Context, each func(Target)) error
	// StallsSwitch reports whether ovs-vswitchd does the walking, and nothing else meanwhile.
	StallsSwitch() bool
}

// Flusher is safe for concurrent use.
type Flusher struct {
	table    Table
	finished func(error)
	log      *logrus.Entry
	bell     wake.Bell

	mu              sync.Mutex
	queued, running Targets
	// failed holds the outcome of the last attempt. Those targets are queued again.
	failed Failures
	// used holds the addresses that may have connections which no queued flush will remove.
	used addressFilter
	// unlisted holds the zones in which any address may have some.
	unlisted map[uint16]bool
	listDue  bool
}

// NewFlusher returns a Flusher that calls finished after each attempt, with one of its failures or nil.
// It tries the targets that failed again.
func NewFlusher(table Table, log *logrus.Entry, finished func(error)) *Flusher {
	return &Flusher{table: table, finished: finished, log: log, bell: wake.NewBell(), queued: Targets{}, unlisted: map[uint16]bool{}}
}

// Flush asks for a flush, and does not wait for it.
func (f *Flusher) Flush(targets ...Target) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, t := range targets {
		f.queue(t)
	}
}

func (f *Flusher) queue(t Target) {
	f.queued[t] = true
	f.bell.Ring()
}

// RetryNow cuts short the wait after a failure.
func (f *Flusher) RetryNow() { f.bell.Ring() }

// Pending reports whether a flush of one of the targets has yet to finish.
func (f *Flusher) Pending(targets ...Target) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, t := range targets {
		if f.queued[t] || f.running[t] {
			return true
		}
	}
	return false
}

// Err returns why the last flush of one of the targets failed, or nil.
func (f *Flusher) Err(targets ...Target) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, t := range targets {
		if err := f.failed[t]; err != nil {
			return err
		}
	}
	return nil
}

var retries = backoff.Policy{First: 10 * time.Millisecond, Max: 5 * time.Second}

// Run flushes until ctx ends. A new request does not wait for the retry of an old one.
func (f *Flusher) Run(ctx context.Context) {
	var retry <-chan time.Time
	failures := 0
	for {
		select {
		case <-f.bell:
		case <-retry:
		case <-ctx.Done():
			return
		}
		err := f.flushQueued(ctx)
		if err == nil {
			failures, retry = 0, nil
		} else {
			failures++
			retry = time.After(retries.After(failures))
		}
		f.listIfDue(ctx)
	}
}

func (f *Flusher) flushQueued(ctx context.Context) error {
	f.mu.Lock()
	batch := f.queued
	f.queued, f.running = Targets{}, batch
	f.mu.Unlock()
	if len(batch) == 0 {
		return nil
	}

	failed := f.table.Flush(ctx, batch)

	f.mu.Lock()
	f.running, f.failed = nil, failed
	for t := range failed {
		f.queued[t] = true
	}
	f.mu.Unlock()
	err := failed.first()
	if ctx.Err() == nil {
		f.finished(err)
	}
	return err
}

// first returns the error that sorts first, so that the same failures always make the same report.
func (failed Failures) first() (first error) {
	for _, err := range failed {
		if first == nil || err.Error() < first.Error() {
			first = err
		}
	}
	return first
}
