package conntrack

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"testing"
	"testing/synctest"
)

// heldTable finishes a flush when the test says so.
type heldTable struct {
	asked  chan Targets
	result chan error
}

func (h heldTable) Flush(_ context.Context, targets Targets) error {
	h.asked <- targets
	return <-h.result
}

func TestFlusherBatchesAndRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table, outcomes := heldTable{make(chan Targets), make(chan error)}, make(chan error)
		f := NewFlusher(table, func(err error) { outcomes <- err })
		go f.Run(t.Context())
		expect := func(want Targets) {
			t.Helper()
			if got := <-table.asked; !maps.Equal(got, want) {
				t.Fatalf("flushing %v, want %v", got, want)
			}
		}
		finish := func(result error) {
			t.Helper()
			table.result <- result
			if got := <-outcomes; !errors.Is(got, result) {
				t.Fatalf("finished with %v, want %v", got, result)
			}
		}
		zone, a, b := Target{Zone: 1}, Target{2, netip.MustParseAddr("192.0.2.1")}, Target{2, netip.MustParseAddr("192.0.2.2")}

		f.Flush(zone, a)
		expect(Targets{zone: true, a: true})
		if !f.Pending(zone) || f.Pending(b) {
			t.Error("want just what is being flushed to be pending")
		}
		// The walk under way may have passed a's newer connections.
		f.Flush(a)
		f.Flush(b)
		finish(nil)
		if f.Pending(zone) || !f.Pending(a) {
			t.Error("want just what was asked for meanwhile to be pending")
		}

		expect(Targets{a: true, b: true})
		finish(errors.New("away"))
		if !f.Pending(b) {
			t.Error("a flush that failed is no longer pending")
		}
		expect(Targets{a: true, b: true})
		finish(nil)
		if f.Pending(zone, a, b) {
			t.Error("something is still pending")
		}
	})
}
