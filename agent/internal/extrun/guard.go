// Package extrun is what the L2 agent and the OVN agent share in running extensions: choosing and configuring
// them, and calling their code so that it cannot take the process down.
package extrun

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/base/backoff"
)

// Retries spaces out the attempts at whatever an extension has failed to do.
var Retries = backoff.Policy{First: 100 * time.Millisecond, Max: 30 * time.Second}

// DeleteTries bounds the attempts at telling of a removal, so that things that are long gone do not pile up.
const DeleteTries = 6

// Guard runs one extension's code. It is safe for concurrent use.
type Guard struct {
	// Timeout is the deadline of a callback.
	Timeout time.Duration
	Log     *logrus.Entry
	Errors  *ErrorLog
}

// Spawn runs f on a goroutine of its own, and turns a panic into an error.
func (g Guard) Spawn(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() {
		err := errors.New("its goroutine exited")
		defer func() {
			if p := recover(); p != nil {
				err = fmt.Errorf("panic: %v", p)
				g.Errors.Write(g.Log.WithError(err).WithField("stack", string(debug.Stack())), "extension panicked")
			}
			result <- err
		}()
		err = f()
	}()
	return result
}

// Finish waits for spawned code. When the agent is stopping, it waits one deadline and no more.
func (g Guard) Finish(ctx context.Context, result <-chan error) error {
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-result:
		return err
	case <-time.After(g.Timeout):
		g.Log.Warn("extension does not stop; leaving it")
		return ErrLeft
	}
}

// ErrLeft is the result of code that was still running when the agent stopped waiting for it.
var ErrLeft = errors.New("it has not stopped")

// Supervise keeps an extension's Run going. It reports each failure, and nil before each new start.
func (g Guard) Supervise(ctx context.Context, run func(context.Context) error, report func(error)) {
	for failures := 1; ; failures++ {
		began := time.Now()
		err := g.Finish(ctx, g.Spawn(func() error { return run(ctx) }))
		if err == nil || ctx.Err() != nil {
			return
		}
		if time.Since(began) > Retries.Max {
			failures = 1
		}
		report(fmt.Errorf("in Run: %w", err))
		if !Retries.Sleep(ctx, failures) {
			return
		}
		report(nil)
	}
}
