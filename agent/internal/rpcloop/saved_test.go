package rpcloop

import (
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/internal/testlab/fakeswitch"
)

// onSavedState wires ports a and b, and stops the agent. The Source then has only a, from saved state.
func (h *host) onSavedState() {
	h.t.Helper()
	h.start()
	h.wire("a", 1)
	h.wire("b", 2)
	h.stop()
	h.source.savedAt = time.Now()
	h.source.answer("a", source.Binding{State: source.Bound, Saved: true, Port: guest("a", "red", 100, 1)})
	h.source.answer("b", source.Binding{})
}

func TestAPortOnSavedStateIsWiredAndReportedOnlyAtTheServersWord(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
		h.onSavedState()
		h.brInt, h.brTun = fakeswitch.New(), fakeswitch.New()
		h.start()
		h.expect("a", control.PortActive, "runs on saved state")
		h.expect("b", control.PortBuild, "waiting for the port's details")
		h.unplug("a")
		h.plug("a")
		h.expect("a", control.PortActive, "runs on saved state")
		h.expectReports()

		before := h.bridgeWrites()
		h.source.bind(guest("a", "red", 100, 1))
		h.expect("a", control.PortActive, "")
		h.expectReports("a wired")
		if h.bridgeWrites() != before {
			t.Error("the server's word has cost an unchanged port flows")
		}
	})
}

func (h *host) bridgeWrites() uint64 {
	counters := h.inspector.Bridges.Int.Counters()
	return counters.Added + counters.Deleted
}

func TestSavedStateCutsOffNoPortThatTheLastRunIsServing(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
		h.onSavedState()
		h.start()
		for _, id := range []string{"a", "b"} {
			if !h.isOpen(h.row(id).OFPort) {
				t.Errorf("port %s is shut", id)
			}
		}
		h.source.bind(guest("b", "red", 100, 2))
		h.expect("a", control.PortActive, "runs on saved state")
		h.expectReports("b up")
	})
}
