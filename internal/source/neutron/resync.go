package neutron

import (
	"context"
	"fmt"
	"time"

	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/internal/source/oslo"
)

// Resync implements source.Verifier. Reads go on giving what is known, and the resync goes on after an error.
func (s *Source) Resync(ctx context.Context) ([]source.Difference, error) {
	var before source.View
	s.update(func() {
		before = s.cache.answeredView()
		s.resync("an operator asked")
	})
	for {
		s.mu.Lock()
		link := s.link
		done := link == nil && s.cache.needs.answered() && s.changes.empty()
		var changed []source.Difference
		if done {
			changed = s.cache.changedSince(before)
		}
		s.mu.Unlock()
		switch {
		case link != nil:
			return nil, fmt.Errorf("cut off from the message bus; the server is asked when it is back: %w", link)
		case done:
			s.logMended(changed)
			return changed, nil
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return nil, fmt.Errorf("neutron-server has not answered, and the resync goes on: %w", context.Cause(ctx))
		}
	}
}

// timedResync returns the worker that pulls everything again now and then. A server that dies between a change
// and its push leaves no sign that news is missing. The random period keeps hosts from coming all at once.
func (s *Source) timedResync() func(*alarm) job {
	return every(s.cfg.Agent.FullSyncInterval, func() {
		s.update(func() {
			if s.mending.before == nil {
				s.mending.before = new(s.cache.answeredView())
			}
			s.resync("full_sync_interval has passed")
		})
	})
}

// every returns a worker that calls do after pauses that vary by half either way. With an interval of 0 it never does.
func every(interval time.Duration, do func()) func(*alarm) job {
	var due time.Time
	return func(a *alarm) job {
		if due.IsZero() {
			due = a.now.Add(oslo.Jitter(interval))
		}
		if interval == 0 || !a.due(due) {
			return nil
		}
		due = time.Time{}
		return func(context.Context) { do() }
	}
}
