package qos

import (
	"testing"

	"github.com/l2agent/l2agent/extensions"
)

// The kernel datapath cannot run in tests, so this checks only the choice.
func TestTrunkPortsGetMetersOnTheKernelDatapath(t *testing.T) {
	for name, want := range map[string]bool{"tpi-0123456789a": true, "spi-0123456789a": true, "tap0123456789a": false} {
		if got := (planner{}).meters(extensions.Port{Interface: name}); got != want {
			t.Errorf("meters for %s: %t", name, got)
		}
	}
}
