package neutron

import (
	"context"
	"time"

	"github.com/l2agent/l2agent/internal/base/backoff"
	"github.com/l2agent/l2agent/internal/source/oslo"
)

// job is work that is done without the lock.
type job func(context.Context)

// work does the jobs that next hands out under the lock. With none, it sleeps until there is news or the alarm is due.
func (s *Source) work(ctx context.Context, next func(*alarm) job) {
	for ctx.Err() == nil {
		woken := s.wakeup.Next()
		s.mu.Lock()
		a := alarm{now: time.Now()}
		do := next(&a)
		s.mu.Unlock()
		if do != nil {
			do(ctx)
			continue
		}
		var due <-chan time.Time
		if !a.next.IsZero() {
			due = time.After(a.next.Sub(a.now))
		}
		select {
		case <-ctx.Done():
		case <-woken:
		case <-due:
		}
	}
}

func (s *Source) whenConnected(next func(*alarm) job) func(*alarm) job {
	return func(a *alarm) job {
		if s.link != nil {
			return nil
		}
		return next(a)
	}
}

func (s *Source) wakeWorkers() { s.wakeup.Send() }

// relayTimers wakes all workers at each ring, as a bell has only one listener.
func (s *Source) relayTimers(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.timers:
			s.wakeWorkers()
		}
	}
}

// alarm finds the earliest of the times that have not come yet. It is zero if there is none.
type alarm struct{ now, next time.Time }

func (a *alarm) due(at time.Time) bool {
	if !at.After(a.now) {
		return true
	}
	if a.next.IsZero() || at.Before(a.next) {
		a.next = at
	}
	return false
}

var callBackoff = backoff.Policy{First: 250 * time.Millisecond, Max: 30 * time.Second}

// retryAfter is spread, so that hosts which lost the same server do not return together.
func retryAfter(failures int) time.Duration { return oslo.Jitter(callBackoff.After(failures)) }

// retry spaces out the attempts at a single call, which needs no queue. Its zero value is due.
type retry struct {
	failures int
	at       time.Time
}

func (r *retry) fail(now time.Time) {
	r.failures++
	r.at = now.Add(retryAfter(r.failures))
}
