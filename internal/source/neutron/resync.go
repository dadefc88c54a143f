package neutron

import (
	"context"
	"time"

	"github.com/l2agent/l2agent/internal/source/oslo"
)

// Resync asks the server for everything again, in the background. Reads go on giving what is known.
func (s *Source) Resync() { s.update(func() { s.resync("an operator asked") }) }

// timedResync returns the worker that pulls everything again now and then. A server that dies between a change
// and its push leaves no sign that news is missing. The random period keeps hosts from coming all at once.
func (s *Source) timedResync() func(*alarm) job {
	return every(s.cfg.Agent.FullSyncInterval, func() { s.update(func() { s.resync("full_sync_interval has passed") }) })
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
