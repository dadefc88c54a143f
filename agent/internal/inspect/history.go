package inspect

import (
	"slices"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/control"
)

const maxSteps = 16

// epoch lets a step's time take one word, and follow the monotonic clock.
var epoch = time.Now()

// history is the latest steps of a port, oldest first.
type history []step

type step struct {
	state, reason string
	began         time.Duration
}

func (h history) enter(state, reason string) history {
	if n := len(h); n > 0 && h[n-1].state == state && h[n-1].reason == reason {
		return h
	}
	if len(h) == maxSteps {
		h = slices.Delete(h, 0, 1)
	}
	return append(h, step{state, reason, time.Since(epoch)})
}

func (h history) steps() []control.PortStep {
	now := time.Now()
	steps, end := make([]control.PortStep, len(h)), now.Sub(epoch)
	for i, s := range slices.Backward(h) {
		steps[i] = control.PortStep{State: s.state, Reason: s.reason, Began: now.Add(s.began - now.Sub(epoch)), Seconds: (end - s.began).Seconds()}
		end = s.began
	}
	return steps
}
