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
	"github.com/l2agent/l2agent/internal/base/workqueue"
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
	queue    *workqueue.Queue[Target]

	// mu also keeps a target from being seen between queue, running and failed.
	mu      sync.Mutex
	running set.Set[Target]
	// failed holds the outcome of the last attempt. The next attempt includes those targets.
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
	bell := wake.NewBell()
	return &Flusher{
		table: table, finished: finished, log: log, bell: bell,
		queue: workqueue.New[Target](retries.After, bell), unlisted: set.Of[uint16](),
	}
}

// Flush asks for a flush, and does not wait for it.
func (f *Flusher) Flush(targets ...Target) { f.queue.Add(targets...) }

// RetryNow cuts short the wait after a failure.
func (f *Flusher) RetryNow() { f.bell.Ring() }

// Pending reports whether a flush of one of the targets has yet to finish.
func (f *Flusher) Pending(targets ...Target) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, t := range targets {
		if f.queue.IsDue(t) || f.running.Has(t) || f.failed[t] != nil {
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
	for {
		select {
		case <-f.bell:
		case <-ctx.Done():
			return
		}
		f.flushQueued(ctx)
		f.listIfDue(ctx)
	}
}

func (f *Flusher) flushQueued(ctx context.Context) {
	f.mu.Lock()
	batch := set.Of(slices.AppendSeq(f.queue.Take(), maps.Keys(f.failed))...)
	f.running = batch
	f.mu.Unlock()
	if len(batch) == 0 {
		return
	}

	failed := f.table.Flush(ctx, batch)

	f.mu.Lock()
	f.running = nil
	f.failed = failed
	f.mu.Unlock()
	for t := range batch {
		if failed[t] == nil {
			f.queue.Reset(t)
		}
	}
	f.queue.Retry(slices.Collect(maps.Keys(failed))...)
	if ctx.Err() == nil {
		f.finished(failed.first())
	}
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
