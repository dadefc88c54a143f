package extrun

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/l2agent/l2agent/extensions"
)

// errAbandoned is the result of code that was still running when the agent stopped waiting for it.
var errAbandoned = errors.New("it has not stopped")

// inCallback marks a callback's context.
type inCallback struct{}

// maxTimeout bounds the deadline that an extension can declare.
const maxTimeout = 5 * time.Minute

func timeoutOf(ext Named, common time.Duration) time.Duration {
	declarer, ok := ext.(extensions.TimeoutDeclarer)
	if !ok {
		return common
	}
	return max(common, min(declarer.CallbackTimeout(), maxTimeout))
}

func (r *Runner) timeoutName() string {
	if r.timeout != r.opts.Timeout {
		return "the extension's own deadline"
	}
	return "[agent] extension_timeout"
}

// Callback is one call of an extension's code.
type Callback struct {
	// Name goes before its error.
	Name string
	Func func(context.Context) error
	// Paused, if set, returns how long Func has waited for the agent so far, which does not count towards its deadline.
	Paused func() time.Duration
}

// Call runs a callback under its deadline, and turns a panic into an error.
//
// Code that ignores the deadline cannot be stopped, and a second callback beside it would break the promise of one
// at a time. So Call goes on waiting, with the extension degraded. If the callback does finish its work in the end,
// the work counts.
func (r *Runner) Call(ctx context.Context, c Callback) error {
	callCtx, cancel := withTimeout(context.WithValue(ctx, inCallback{}, r), r.timeout, c.Paused)
	defer cancel()
	result := r.spawn(callCtx, c.Func)
	var err error
	select {
	case err = <-result:
	case <-callCtx.Done():
		if ctx.Err() == nil {
			if r.opts.OnLate != nil {
				r.opts.OnLate(ctx)
			}
			r.setStuck(fmt.Errorf("%s has not returned within %s", c.Name, r.timeout))
			defer r.setStuck(nil)
			r.onStall(ctx)
		}
		err = r.await(ctx, result)
		r.abandoned = errors.Is(err, errAbandoned)
	}
	// All that the callback can see of its deadline is that its context was cancelled.
	if errors.Is(err, context.Canceled) && errors.Is(context.Cause(callCtx), context.DeadlineExceeded) {
		return fmt.Errorf("%s: it took longer than %s, which is %s: %w", c.Name, r.timeoutName(), r.timeout, err)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", c.Name, err)
	}
	return nil
}

// Stop runs the last callback, once ctx has ended, unless another is still running.
func (r *Runner) Stop(ctx context.Context, stop func(context.Context) error) {
	if r.abandoned {
		return
	}
	callCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), r.opts.Timeout)
	defer cancel()
	err := r.await(ctx, r.spawn(callCtx, stop))
	if err != nil {
		r.Log.WithError(err).Error("extension failed to stop")
	}
}

// withTimeout is context.WithTimeout, with a clock that does not count the time that paused returns.
func withTimeout(ctx context.Context, timeout time.Duration, paused func() time.Duration) (context.Context, context.CancelFunc) {
	if paused == nil {
		return context.WithTimeout(ctx, timeout)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	began := time.Now()
	var check func()
	check = func() {
		left := timeout + paused() - time.Since(began)
		if left <= 0 {
			cancel(context.DeadlineExceeded)
		} else if ctx.Err() == nil {
			// During a pause, what is left stays the same, and may be very little.
			time.AfterFunc(max(left, timeout/10), check)
		}
	}
	timer := time.AfterFunc(timeout, check)
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

// spawn runs f on a goroutine of its own, which may panic or exit.
func (r *Runner) spawn(ctx context.Context, f func(context.Context) error) <-chan error {
	result := make(chan error, 1)
	go func() {
		err := errors.New("its goroutine exited")
		defer func() {
			if p := recover(); p != nil {
				err = fmt.Errorf("panic: %v", p)
				r.errors.write(r.Log.WithError(err).WithField("stack", string(debug.Stack())), "extension panicked")
			}
			result <- err
		}()
		err = f(ctx)
	}()
	return result
}

// await waits for spawned code. Once ctx has ended, it waits the common deadline and no more.
func (r *Runner) await(ctx context.Context, result <-chan error) error {
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-result:
		return err
	case <-time.After(r.opts.Timeout):
		r.Log.Warn("extension does not stop; leaving it")
		return errAbandoned
	}
}
