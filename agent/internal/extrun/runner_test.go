package extrun

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"
)

const (
	timeout = 2 * time.Second
	ms      = time.Millisecond
)

var errTold = errors.New("told to fail")

// fixture is a Runner and its extension.
type fixture struct {
	*Runner
	t      *testing.T
	ctx    context.Context
	stop   context.CancelFunc
	logged *logtest.Hook
	began  time.Time
	stalls atomic.Int32

	run, initialize func(context.Context) error
	apis            []string
}

func (*fixture) Name() string                           { return "x" }
func (f *fixture) ConsumeAPI(api string)                { f.apis = append(f.apis, api) }
func (f *fixture) Initialize(ctx context.Context) error { return f.initialize(ctx) }
func (f *fixture) Run(ctx context.Context) error        { return f.run(ctx) }

func test(t *testing.T, body func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		logger, logged := logtest.NewNullLogger()
		f := &fixture{t: t, logged: logged, began: time.Now(), run: func(context.Context) error { return nil }}
		f.ctx, f.stop = context.WithCancel(t.Context())
		f.Runner = New(f, Options{
			Timeout: timeout, Log: logrus.NewEntry(logger), FailureMessage: "failed", SubjectField: "port",
			OnStall: func(context.Context) { f.stalls.Add(1) },
		})
		body(f)
	})
}

func (f *fixture) call(code func(context.Context) error) error {
	return f.Call(f.ctx, Callback{Name: "Code", Func: code})
}

func (f *fixture) now() time.Duration { return time.Since(f.began) }

// pass lets time go by, and all that falls due in it happen.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// expect compares values as they print.
func (f *fixture) expect(what string, got, want any) {
	f.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		f.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (f *fixture) messages() (list []string) {
	for _, entry := range f.logged.AllEntries() {
		list = append(list, entry.Message)
	}
	return list
}

func TestEveryEndOfACallbackIsAnOutcome(t *testing.T) {
	test(t, func(f *fixture) {
		f.expect("success", f.call(func(context.Context) error { return nil }), nil)
		f.expect("an error", f.call(func(context.Context) error { return errTold }), "Code: told to fail")
		f.expect("a panic", f.call(func(context.Context) error { panic("oh") }), "Code: panic: oh")
		f.expect("an exit", f.call(func(context.Context) error { runtime.Goexit(); return nil }), "Code: its goroutine exited")
		f.expect("the log", f.messages(), "[extension panicked]")
	})
}

func TestAStuckCallbackStallsTheQueueAndItsWorkCounts(t *testing.T) {
	test(t, func(f *fixture) {
		result := make(chan error)
		go func() {
			result <- f.call(func(ctx context.Context) error {
				<-ctx.Done()
				f.expect("the context's end", f.now(), timeout)
				time.Sleep(time.Minute)
				return nil
			})
		}()
		pass(timeout - ms)
		f.expect("stalled in time", f.Stalled(), false)
		pass(ms)
		f.expect("stalled", f.Stalled(), true)
		f.expect("errors", f.Status().Errors, "[Code has not returned within 2s]")
		f.expect("the result", <-result, nil)
		f.expect("the return", f.now(), timeout+time.Minute)
		f.expect("stalled afterwards", f.Stalled(), false)
		f.expect("stalls", f.stalls.Load(), 1)
		f.expect("failures", f.Status().Failures, 1)
		f.expect("the log", f.messages(), "[extension missed its deadline]")
	})
}

func TestPausesDoNotCountTowardsTheDeadline(t *testing.T) {
	test(t, func(f *fixture) {
		err := f.Call(f.ctx, Callback{
			Name: "Code", Paused: func() time.Duration { return min(f.now(), time.Minute) },
			Func: func(ctx context.Context) error { <-ctx.Done(); return context.Cause(ctx) },
		})
		f.expect("the error", errors.Is(err, context.DeadlineExceeded), true)
		f.expect("the end", f.now(), time.Minute+timeout)
	})
}

func TestStoppingWaitsOneDeadline(t *testing.T) {
	test(t, func(f *fixture) {
		release := make(chan struct{})
		defer close(release)
		time.AfterFunc(time.Second, f.stop)
		f.expect("the result", f.call(func(context.Context) error { <-release; return nil }), "Code: it has not stopped")
		f.expect("the end", f.now(), time.Second+timeout)
		f.Stop(f.ctx, func(context.Context) error { panic("it runs beside a callback") })
		f.expect("the log", f.messages(), "[extension does not stop; leaving it]")
	})
}

func TestStopHasADeadlineOfItsOwn(t *testing.T) {
	test(t, func(f *fixture) {
		f.stop()
		f.Stop(f.ctx, func(ctx context.Context) error {
			time.Sleep(timeout - ms)
			f.expect("the context", ctx.Err(), nil)
			return errTold
		})
		f.expect("the log", f.messages(), "[extension failed to stop]")
	})
}

func TestStartIsRepeatedAndTheAPIGivenOnce(t *testing.T) {
	test(t, func(f *fixture) {
		var attempts []time.Duration
		f.initialize = func(context.Context) error {
			attempts = append(attempts, f.now())
			if len(attempts) < 4 {
				return errTold
			}
			return nil
		}
		initialize := Initializer(f, "api")
		started := make(chan bool)
		go func() { started <- f.Start(f.ctx, func() error { return f.call(initialize) }) }()
		f.AwaitFirstTry(f.ctx)
		f.expect("the first try", f.now(), 0*ms)
		f.expect("errors", f.Status().Errors, "[Code: told to fail]")
		f.expect("stalled", f.Stalled(), true)
		f.expect("started", <-started, true)
		f.expect("attempts", attempts, "[0s 100ms 300ms 700ms]")
		f.expect("APIs", f.apis, "[api]")
		f.expect("stalls", f.stalls.Load(), 3)
		f.expect("status", f.Status(), Status{Failures: 3})
	})
}

func TestAStuckStartHoldsBackTheNextForOneDeadline(t *testing.T) {
	test(t, func(f *fixture) {
		started := make(chan bool)
		go func() { started <- f.Start(f.ctx, func() error { <-f.ctx.Done(); return errTold }) }()
		f.AwaitFirstTry(f.ctx)
		f.expect("the wait", f.now(), timeout)
		f.stop()
		f.expect("started", <-started, false)
	})
}

func TestRunIsStartedAgain(t *testing.T) {
	test(t, func(f *fixture) {
		starts := make(chan time.Duration, 10)
		f.run = func(context.Context) error {
			starts <- f.now()
			switch len(starts) {
			case 1:
				panic("oh")
			case 3:
				time.Sleep(time.Minute) // After so long, the back-off begins anew.
			case 4:
				return nil
			}
			return errTold
		}
		go f.Serve(f.ctx, func(context.Context) bool { return false })
		pass(0)
		f.expect("errors", f.Status().Errors, "[in Run: panic: oh]")
		pass(time.Hour)
		f.expect("starts", len(starts), 4)
		f.expect("their times", []time.Duration{<-starts, <-starts, <-starts, <-starts}, "[0s 100ms 300ms 1m0.4s]")
		f.expect("status", f.Status(), Status{Failures: 3})
	})
}

func TestABusyQueueStarvesNoJob(t *testing.T) {
	test(t, func(f *fixture) {
		var inStep atomic.Bool
		go f.Serve(f.ctx, func(ctx context.Context) bool {
			inStep.Store(true)
			defer inStep.Store(false)
			return Retries.Sleep(ctx, 1)
		})
		f.expect("the result", f.OnQueue(f.ctx, func(context.Context) error {
			f.expect("beside a step", inStep.Load(), false)
			return errTold
		}), errTold)
		f.stop()
		synctest.Wait()
		f.expect("after the end", f.OnQueue(f.ctx, nil), context.Canceled)
	})
}

func TestFailedKeysComeBackAndRemovalsAreGivenUp(t *testing.T) {
	test(t, func(f *fixture) {
		q := NewQueue(f.Runner, func(key string) string { return key })
		var removals []time.Duration
		q.Add("gone")
		for finished := false; !finished; {
			<-f.Bell
			key, _ := q.Pop()
			removals = append(removals, f.now())
			finished = q.DoneRemoval(key, errTold)
		}
		f.expect("removals", removals, "[0s 100ms 300ms 700ms 1.5s 3.1s]")
		f.expect("errors after giving up", q.Errors(), "map[]")

		for range 20 {
			q.Done("a", errTold)
		}
		q.Done("b", errTold)
		q.Done("c", errTold)
		f.expect("the subject", f.logged.LastEntry().Data["port"], "c")
		q.Done("b", nil)
		q.Remove("c")
		f.expect("errors", q.Errors(), "map[a:told to fail]")
		pass(Retries.Max)
		f.expect("due", q.Take(), "[a]")
		f.expect("failures", f.Status().Failures, removalTries+22)
	})
}

func TestProblemsAreLoggedOnceAndMetricsSorted(t *testing.T) {
	test(t, func(f *fixture) {
		f.SetProblem("a", errors.New("one"))
		f.SetProblem("a", errors.New("one"))
		f.SetProblem("a", errors.New("two"))
		f.SetProblem("b", errTold)
		f.SetProblem("b", nil)
		f.expect("problems", f.Status().Problems, "map[a:two]")
		f.expect("the log", f.messages(), slices.Repeat([]string{"extension reports a problem"}, 3))

		f.Metric("z", "", true).Add(1)
		f.Metric("z", "", true).Add(1)
		f.Metric("a", "", false).Set(7)
		metrics := f.Status().Metrics
		f.expect("metrics", []float64{metrics[0].Value(), metrics[1].Value()}, "[7 2]")
	})
}
