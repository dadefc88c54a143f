// Package extrun runs extensions, for the L2 agent and the OVN agent alike. It chooses and configures them, calls
// their code so that it cannot take the process down, tries again what has failed, and keeps their status.
// What an extension is told, and when, is up to each agent's manager.
package extrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/base/backoff"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/extapi"
)

// Retries spaces out the attempts at whatever an extension has failed to do.
var Retries = backoff.Policy{First: 100 * time.Millisecond, Max: 30 * time.Second}

// Options configures a Runner.
type Options struct {
	// Timeout is the deadline of a callback, unless the extension declares a longer one.
	Timeout time.Duration
	Log     *logrus.Entry
	// FailureMessage is logged with each failure.
	FailureMessage string
	// SubjectField is the log field for what a failure or a problem is about.
	SubjectField string
	// OnLate, if set, is called on the queue's goroutine when a callback misses its deadline, before that shows.
	OnLate func(context.Context)
	// OnStall, if set, is called on the queue's goroutine each time that [Runner.Stalled] becomes true.
	OnStall func(context.Context)
}

// Runner runs one extension.
//
// Start, Serve, Call and Stop belong to one goroutine, the queue's, which is why callbacks run one at a time.
// The other methods are safe for concurrent use, and call nothing of the manager's or the extension's.
type Runner struct {
	// Log has the extension's name as a field.
	Log *logrus.Entry
	// Bell makes Serve look for work.
	Bell wake.Bell

	ext  Named
	opts Options
	// timeout is the deadline of a callback.
	timeout time.Duration
	errors  *errorLog
	jobs    chan func(context.Context)
	// tried is closed by markTried, when Start has made its first attempt.
	tried     chan struct{}
	markTried func()
	// stopped is closed by markStopped, when the context of Start has ended.
	stopped     chan struct{}
	markStopped func()
	// abandoned is true if a callback was still running when the agent stopped waiting for it.
	abandoned bool

	mu       sync.Mutex
	synced   bool
	failures uint64
	// The reasons for being degraded, beside the errors of its queues.
	stuckErr, startErr, runErr error
	problems                   map[string]error
	metrics                    map[string]*extapi.Metric
}

// New returns a runner that has yet to call ext.
func New(ext Named, opts Options) *Runner {
	tried, stopped := make(chan struct{}), make(chan struct{})
	return &Runner{
		Log: opts.Log.WithField("extension", ext.Name()), Bell: wake.NewBell(),
		ext: ext, opts: opts, timeout: timeoutOf(ext, opts.Timeout), errors: newErrorLog(), jobs: make(chan func(context.Context)),
		tried: tried, markTried: sync.OnceFunc(func() { close(tried) }),
		stopped: stopped, markStopped: sync.OnceFunc(func() { close(stopped) }),
		problems: map[string]error{}, metrics: map[string]*extapi.Metric{},
	}
}

// Initializer returns the callback that initialises ext. Before its first attempt it hands over the API object,
// if ext takes one.
func Initializer[API any](ext interface{ Initialize(context.Context) error }, api API) func(context.Context) error {
	consumer, owed := ext.(interface{ ConsumeAPI(API) })
	return func(ctx context.Context) error {
		if owed {
			consumer.ConsumeAPI(api)
			owed = false
		}
		return ext.Initialize(ctx)
	}
}

// Start repeats a step of the extension's start until it succeeds or ctx ends, and reports whether it has succeeded.
// The attempt is to go through Call.
func (r *Runner) Start(ctx context.Context, attempt func() error) bool {
	context.AfterFunc(ctx, r.markStopped)
	for failures := 1; ; failures++ {
		err := attempt()
		if ctx.Err() != nil {
			return err == nil
		}
		r.setReason(&r.startErr, err)
		r.markTried()
		if err == nil {
			return true
		}
		r.onStall(ctx)
		if !Retries.Sleep(ctx, failures) {
			return false
		}
	}
}

// AwaitFirstTry waits for Start's first attempt, but no longer than the common deadline. So extensions can start in
// their configured order, and yet one that is stuck does not hold back the next.
func (r *Runner) AwaitFirstTry(ctx context.Context) {
	select {
	case <-r.tried:
	case <-time.After(r.opts.Timeout):
	case <-ctx.Done():
	}
}

// Serve is the extension's queue, and keeps its Run going, if it has one, until ctx ends. It calls step whenever
// the bell has rung or a job has run, and again for as long as step reports that it has found work.
func (r *Runner) Serve(ctx context.Context, step func(context.Context) bool) {
	var background sync.WaitGroup
	defer background.Wait()
	if ext, ok := r.ext.(extensions.Runner); ok && ctx.Err() == nil {
		background.Go(func() { r.supervise(ctx, ext) })
	}
	for ctx.Err() == nil {
		if step(ctx) {
			r.Bell.Ring()
		}
		// When both are ready the choice is random, so neither starves the other.
		select {
		case <-r.Bell:
		case job := <-r.jobs:
			job(ctx)
		case <-ctx.Done():
		}
	}
}

// OnQueue has Serve run a job between two steps, with Serve's context, and returns its error.
// If ctx ends first, the job may still be running. Once the agent is stopping, it takes no more jobs.
func (r *Runner) OnQueue(ctx context.Context, job func(context.Context) error) error {
	if ctx.Value(inCallback{}) == r && ctx.Err() == nil {
		return errors.New("API.Do was called from a callback, and would wait for itself; call the function directly")
	}
	result := make(chan error, 1)
	select {
	case r.jobs <- func(ctx context.Context) { result <- job(ctx) }:
	case <-r.stopped:
		return cmp.Or(ctx.Err(), extapi.ErrStopped)
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *Runner) supervise(ctx context.Context, ext extensions.Runner) {
	for failures := 1; ; failures++ {
		began := time.Now()
		err := r.await(ctx, r.spawn(ctx, ext.Run))
		if err == nil || ctx.Err() != nil {
			return
		}
		if time.Since(began) > Retries.Max {
			failures = 1
		}
		r.setReason(&r.runErr, fmt.Errorf("in Run: %w", err))
		if !Retries.Sleep(ctx, failures) {
			return
		}
		r.setReason(&r.runErr, nil)
	}
}

func (r *Runner) onStall(ctx context.Context) {
	if r.opts.OnStall != nil {
		r.opts.OnStall(ctx)
	}
}
