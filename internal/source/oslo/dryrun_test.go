package oslo

import (
	"errors"
	"slices"
	"testing"

	"github.com/l2agent/l2agent/internal/base/set"
)

// With no connection, ErrDown shows that a request would have been sent.
func TestDryRunSendsOnlyKnownReads(t *testing.T) {
	b := &Bus{withheld: &withheld{methods: set.Of[string]()}, metrics: newMetrics()}
	ctx, server := t.Context(), Target{Topic: "q-plugin"}
	if err := b.Call(ctx, server, "bulk_pull", nil, nil); !errors.Is(err, ErrDown) {
		t.Errorf("a read: %v", err)
	}
	for i, err := range []error{
		b.Call(ctx, server, "get_device_details", nil, nil), b.Call(ctx, Target{Topic: "other"}, "pull", nil, nil),
		b.Cast(ctx, server, "bulk_pull", nil), b.Fanout(ctx, server, "bulk_pull", nil),
	} {
		if !errors.Is(err, ErrWithheld) {
			t.Errorf("request %d: %v", i, err)
		}
	}
	if got := b.Withheld(); !slices.Equal(got, []string{"bulk_pull", "get_device_details", "pull"}) {
		t.Errorf("withheld %q", got)
	}
}
