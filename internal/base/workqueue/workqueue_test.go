package workqueue

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/l2agent/l2agent/internal/base/backoff"
	"github.com/l2agent/l2agent/internal/base/wake"
)

type fixture struct {
	*Queue[string]
	t *testing.T
}

func test(t *testing.T, body func(q fixture)) {
	synctest.Test(t, func(t *testing.T) {
		body(fixture{New[string](backoff.Policy{First: time.Second, Max: 4 * time.Second}.After, wake.NewBell()), t})
	})
}

// expect waits for the bell, which has to ring after exactly the given time, and takes the keys.
func (q fixture) expect(after time.Duration, keys ...string) {
	q.t.Helper()
	began := time.Now()
	<-q.bell
	synctest.Wait()
	if got := q.Take(); time.Since(began) != after || !slices.Equal(got, keys) {
		q.t.Fatalf("got %v after %s, want %v after %s", got, time.Since(began), keys, after)
	}
	select {
	case <-q.bell:
	default:
	}
}

func (q fixture) expectSilence() {
	q.t.Helper()
	select {
	case <-q.bell:
		q.t.Fatalf("the bell rang for %v", q.Take())
	case <-time.After(time.Hour):
	}
}

func TestAKeyIsDueOnceAndKeepsItsPlace(t *testing.T) {
	test(t, func(q fixture) {
		q.Add("a", "b", "c", "a")
		peeked, _ := q.Peek()
		popped, _ := q.Pop()
		if peeked != "a" || popped != "a" || q.Len() != 2 || q.IsDue("a") || !q.IsDue("b") {
			q.t.Errorf("peeked at %q, popped %q, and %d are left", peeked, popped, q.Len())
		}
		q.Add("a", "c")
		q.expect(0, "b", "c", "a")
		_, canPeek := q.Peek()
		_, canPop := q.Pop()
		if canPeek || canPop {
			q.t.Error("an empty queue has a key")
		}
	})
}

func TestTheLastAddAtCounts(t *testing.T) {
	test(t, func(q fixture) {
		q.AddAt("later", time.Now().Add(time.Second))
		q.AddAt("later", time.Now().Add(time.Minute))
		q.AddAt("sooner", time.Now().Add(2*time.Minute))
		q.AddAt("sooner", time.Now().Add(10*time.Second))
		q.AddAt("past", time.Time{})
		q.expect(0, "past")
		q.expect(10*time.Second, "sooner")
		q.expect(50*time.Second, "later")
		q.expectSilence()
	})
}

func TestRetriesBackOffUntilAReset(t *testing.T) {
	test(t, func(q fixture) {
		for _, seconds := range []int{1, 2, 4, 4} {
			q.Retry("a")
			q.expect(time.Duration(seconds)*time.Second, "a")
		}
		if q.Failures("a") != 4 || q.BackingOff("a") {
			q.t.Errorf("%d failures, backing off: %t", q.Failures("a"), q.BackingOff("a"))
		}
		q.Retry("a")
		q.Reset("a")
		q.expectSilence()
		q.Retry("a")
		q.expect(time.Second, "a")
	})
}

func TestAddingLeavesARetryAlone(t *testing.T) {
	test(t, func(q fixture) {
		q.Retry("a")
		q.AddAt("a", time.Now().Add(3*time.Second))
		q.Add("a")
		q.expect(0, "a")
		if !q.BackingOff("a") {
			q.t.Error("the back-off has ended")
		}
		q.expect(time.Second, "a")
		q.Reset("a")
		q.expect(2*time.Second, "a")
	})
}

func TestKeysThatFailTogetherFallDueTogether(t *testing.T) {
	test(t, func(q fixture) {
		q.Retry("b")
		q.Retry("a", "b", "c")
		q.Reset("c")
		q.expect(2*time.Second, "a", "b")
	})
}

func TestRetryNowKeepsTheFailures(t *testing.T) {
	test(t, func(q fixture) {
		q.Retry("a")
		q.RetryNow(append(q.Failing(), "healthy")...)
		q.expect(0, "a")
		q.expectSilence()
		q.Retry("a")
		q.expect(2*time.Second, "a")
	})
}

func TestRemoveForgetsAll(t *testing.T) {
	test(t, func(q fixture) {
		q.Add("a", "b")
		q.AddAt("a", time.Now().Add(time.Minute))
		q.Retry("a")
		q.Remove("a")
		q.expect(0, "b")
		q.expectSilence()
		if failing := q.Failing(); len(failing) > 0 {
			q.t.Errorf("%v are failing", failing)
		}
	})
}
