package daemon

import (
	"fmt"
	"strings"
	"sync/atomic"
	"time"
)

// stuckAfter is how long the main loop may work without a sign of progress.
const stuckAfter = time.Minute

// stateStuck stands in for the service's own state.
const stateStuck = "stuck"

// Health is how a service stands. It is also the answer of /healthz and /readyz.
type Health struct {
	// State is one word, such as control.Starting, Syncing, Ready or Degraded.
	State string `json:"state"`
	// Ready is true while the service has caught up and reaches its peers. One bad port does not end it.
	Ready    bool     `json:"ready"`
	Problems []string `json:"problems"`
	// Started ends the start of a service that is at work without being Ready, so that the boot goes on.
	Started bool `json:"-"`
}

func (h Health) String() string {
	if len(h.Problems) == 0 {
		return h.State
	}
	return h.State + ": " + strings.Join(h.Problems, "; ")
}

// Watchdog tells a loop that is stuck from one that is idle, catching up, or waiting for a peer. It starts
// paused. The methods of a nil Watchdog do nothing.
type Watchdog struct {
	// kicked is the time of the last Kick on the clock of [uptime], or 0 while paused.
	kicked atomic.Int64
}

var started = time.Now()

// uptime is monotonic, and never 0.
func uptime() time.Duration { return time.Since(started) + 1 }

// Kick says that the loop is making progress. Unless Kick or Pause follows within a minute, it is stuck.
func (w *Watchdog) Kick() {
	if w != nil {
		w.kicked.Store(int64(uptime()))
	}
}

// Pause says that the loop is waiting for work or for a peer, which may take any time.
func (w *Watchdog) Pause() {
	if w != nil {
		w.kicked.Store(0)
	}
}

// silence returns for how long the loop has worked since its last Kick.
func (w *Watchdog) silence() time.Duration {
	if kicked := w.kicked.Load(); kicked != 0 {
		return uptime() - time.Duration(kicked)
	}
	return 0
}

// health does not ask a service that is stuck, as that may hold the locks that an answer needs.
func (p *Process) health() Health {
	if silence := p.Watchdog.silence(); silence > stuckAfter {
		return Health{State: stateStuck, Problems: []string{fmt.Sprintf("the main loop has made no progress for %s", silence.Round(time.Second))}}
	}
	h := p.service.Health()
	if h.Problems == nil {
		h.Problems = []string{}
	}
	return h
}
