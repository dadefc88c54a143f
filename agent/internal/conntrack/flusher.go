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
	"sync"
	"time"

	"github.com/l2agent/l2agent/internal/backoff"
	"github.com/l2agent/l2agent/internal/wake"
)

// Target picks the connections of a zone that are from or to an address. With no address it picks the whole zone.
type Target struct {
	Zone uint16
	Addr netip.Addr
}

// Targets is a set of them.
type Targets map[Target]bool

// A Table removes connections from a datapath.
type Table interface {
	Flush(context.Context, Targets) error
}

// Flusher is safe for concurrent use.
type Flusher struct {
	table    Table
	finished func(error)
	bell     wake.Bell

	mu              sync.Mutex
	queued, running Targets
}

// NewFlusher returns a Flusher that calls finished after each attempt. It tries again after an error.
func NewFlusher(table Table, finished func(error)) *Flusher {
	return &Flusher{table: table, finished: finished, bell: wake.NewBell(), queued: Targets{}}
}

// Flush asks for a flush, and does not wait for it.
func (f *Flusher) Flush(targets ...Target) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, t := range targets {
		f.queued[t] = true
	}
	f.bell.Ring()
}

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

var retries = backoff.Policy{First: 10 * time.Millisecond, Max: 500 * time.Millisecond}

// Run flushes until ctx ends.
func (f *Flusher) Run(ctx context.Context) {
	for {
		select {
		case <-f.bell:
		case <-ctx.Done():
			return
		}
		for failures := 1; f.flushQueued(ctx) != nil; failures++ {
			if !retries.Sleep(ctx, failures) {
				return
			}
		}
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

	err := f.table.Flush(ctx, batch)

	f.mu.Lock()
	f.running = nil
	if err != nil {
		maps.Copy(f.queued, batch)
	}
	f.mu.Unlock()
	if ctx.Err() == nil {
		f.finished(err)
	}
	return err
}
