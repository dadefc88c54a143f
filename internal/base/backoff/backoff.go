// Package backoff spaces out retries of local work.
package backoff

import (
	"context"
	"time"
)

// Policy doubles the wait from First up to Max.
type Policy struct{ First, Max time.Duration }

// After returns the wait that follows the given number of failures in a row, counted from one.
func (p Policy) After(failures int) time.Duration {
	wait := p.First
	for ; failures > 1 && wait < p.Max; failures-- {
		wait *= 2
	}
	return min(wait, p.Max)
}

// Sleep waits for After(failures), and reports whether ctx is still alive.
func (p Policy) Sleep(ctx context.Context, failures int) bool {
	timer := time.NewTimer(p.After(failures))
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
