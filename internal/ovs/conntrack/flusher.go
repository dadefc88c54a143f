// Package conntrack removes the tracked connections that a port or a network leaves behind, which its successor
// must not inherit.
//
// Finding them takes a walk of the host's whole table, however few they are. So a [Flusher] works beside the loop,
// with one walk for all that has been asked meanwhile, and only a port that would inherit something waits for it.
package conntrack

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/base/backoff"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/wake"
)

// Target picks the connections of a zone that are from or to an address. With no address it picks the whole zone.
type Target struct {
	Zone uint16
	Addr netip.Addr
}

// Failures says why each target may still have connections.
type Failures map[Target]error

// A Table holds the connections of a datapath.
type Table interface {
	// Flush carries on after a failure.
	Flush(context.Context, set.Set[Target]) Failures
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

	mu sync.Mutex
	// One walk serves all targets, so a retry is the walk's and not a target's. Those that fail are queued again.
	queued, running set.Set[Target]
	// failed holds the outcome of the last attempt.
	failed Failures
	// used holds the addresses that may have connections which no queued flush will remove.
	used addressFilter
	// unlisted holds the zones in which any address may have some.
	unlisted set.Set[uint16]
	listDue  bool
}

// NewFlusher returns a Flusher that calls finished after each attempt, with one of its failures or nil.
// It tries the targets that failed again.
func NewFlusher(table Table, log *logrus.Entry, finished func(error)) *Flusher {
	return &Flusher{table: table, finished: finished, log: log, bell: wake.NewBell(), queued: set.Of[Target](), unlisted: set.Of[uint16]()}
}

// Flush asks for a flush, and does not wait for it.
func (f *Flusher) Flush(targets ...Target) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, t := range targets {
		f.queue(t)
	}
}

// queue is called with mu held.
func (f *Flusher) queue(t Target) {
	f.queued.Add(t)
	f.bell.Ring()
}

// RetryNow cuts short the wait after a failure.
func (f *Flusher) RetryNow() { f.bell.Ring() }

// Pending reports whether a flush of one of the targets has yet to finish.
func (f *Flusher) Pending(targets ...Target) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, t := range targets {
		if f.queued.Has(t) || f.running.Has(t) {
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
	for failures := 0; ; {
		select {
		case <-f.bell:
		case <-retry:
		case <-ctx.Done():
			return
		}
		if err := f.flushQueued(ctx); err != nil {
			failures++
			retry = time.After(retries.After(failures))
		} else {
			failures = 0
			retry = nil
		}
		f.listIfDue(ctx)
	}
}

func (f *Flusher) flushQueued(ctx context.Context) error {
	f.mu.Lock()
	batch := f.queued.Take()
	f.running = batch
	f.mu.Unlock()
	if len(batch) == 0 {
		return nil
	}

	failed := f.table.Flush(ctx, batch)

	f.mu.Lock()
	f.running = nil
	f.failed = failed
	f.queued.Add(slices.Collect(maps.Keys(failed))...)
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
