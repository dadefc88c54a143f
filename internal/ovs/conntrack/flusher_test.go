package conntrack

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus/hooks/test"

	"github.com/l2agent/l2agent/internal/base/set"
)

// heldTable finishes a flush when the test says so.
type heldTable struct {
	asked   chan set.Set[Target]
	result  chan Failures
	listed  []Target
	listErr error
}

func (h *heldTable) Flush(_ context.Context, targets set.Set[Target]) Failures {
	h.asked <- targets
	return <-h.result
}

func (h *heldTable) List(_ context.Context, each func(Target)) error {
	for _, t := range h.listed {
		each(t)
	}
	return h.listErr
}

func (h *heldTable) StallsSwitch() bool { return false }

// rig is a running Flusher and its table.
type rig struct {
	*Flusher
	table    *heldTable
	t        *testing.T
	outcomes chan error
}

func simulate(t *testing.T, table heldTable, run func(rig)) {
	synctest.Test(t, func(t *testing.T) {
		table.asked, table.result = make(chan set.Set[Target]), make(chan Failures)
		log, _ := test.NewNullLogger()
		r := rig{table: &table, t: t, outcomes: make(chan error)}
		r.Flusher = NewFlusher(&table, log.WithContext(t.Context()), func(err error) { r.outcomes <- err })
		go r.Run(t.Context())
		run(r)
	})
}

func (r rig) expect(want set.Set[Target]) {
	r.t.Helper()
	if got := <-r.table.asked; !maps.Equal(got, want) {
		r.t.Fatalf("flushing %v, want %v", got, want)
	}
}

func (r rig) finish(result Failures) {
	r.t.Helper()
	r.table.result <- result
	if got := <-r.outcomes; !errors.Is(got, result.first()) {
		r.t.Fatalf("finished with %v, want %v", got, result)
	}
}

var (
	zone = Target{Zone: 1}
	a, b = Target{2, netip.MustParseAddr("192.0.2.1")}, Target{2, netip.MustParseAddr("192.0.2.2")}
)

func TestFlusherBatches(t *testing.T) {
	simulate(t, heldTable{}, func(r rig) {
		r.Flush(zone, a)
		r.expect(set.Of(zone, a))
		if !r.Pending(zone) || r.Pending(b) {
			t.Error("want just what is being flushed to be pending")
		}
		// The walk under way may have passed a's newer connections.
		r.Release(a)
		r.Release(b)
		r.finish(nil)
		if r.Pending(zone) || !r.Pending(a) {
			t.Error("want just what was asked for meanwhile to be pending")
		}
		r.expect(set.Of(a, b))
		r.finish(nil)
		if r.Pending(zone, a, b) {
			t.Error("something is still pending")
		}
	})
}

func TestAFailureHoldsUpNoOtherTarget(t *testing.T) {
	simulate(t, heldTable{}, func(r rig) {
		refused := Failures{a: errors.New("refused")}
		r.Flush(a, b)
		r.expect(set.Of(a, b))
		r.finish(refused)
		if !r.Pending(a) || r.Err(a) == nil || r.Pending(b) || r.Err(b) != nil {
			t.Error("want just the target that failed to be pending, with its error")
		}
		r.expect(set.Of(a))
		r.finish(refused)

		asked := time.Now()
		r.Flush(zone)
		r.expect(set.Of(a, zone))
		if time.Since(asked) > 0 {
			t.Error("a new request waited for the retry")
		}
		r.finish(nil)
		if r.Pending(a, zone) || r.Err(a) != nil {
			t.Error("something is still pending or failed")
		}
	})
}

func TestAnInheritedZoneIsFlushedUntilItIsListed(t *testing.T) {
	for _, c := range []struct {
		listErr error
		want    set.Set[Target]
	}{{nil, set.Of(a)}, {errors.New("too many"), set.Of(a, b)}} {
		simulate(t, heldTable{listed: []Target{a}, listErr: c.listErr}, func(r rig) {
			r.Inherit(a.Zone)
			r.Claim(b)
			r.expect(set.Of(b))
			r.finish(nil)
			r.ListInherited()
			synctest.Wait()
			r.Claim(a, b)
			r.expect(c.want)
			r.finish(nil)
		})
	}
}
