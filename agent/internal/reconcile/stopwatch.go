package reconcile

import (
	"time"

	"github.com/l2agent/l2agent/internal/daemon"
)

// Stopwatch times passes, and tells their work from their waits.
type Stopwatch struct {
	// Watchdog, if set, takes the loop to be stuck when a pass neither ends nor pauses.
	Watchdog *daemon.Watchdog
	waited   time.Duration
}

// Time runs a pass.
func (s *Stopwatch) Time(pass func()) (worked, waited time.Duration) {
	s.Watchdog.Kick()
	defer s.Watchdog.Pause()
	began := time.Now()
	s.waited = 0
	pass()
	return time.Since(began) - s.waited, s.waited
}

// Pause marks a wait for the switch or for extensions.
func (s *Stopwatch) Pause() (resume func()) {
	s.Watchdog.Pause()
	began := time.Now()
	return func() {
		s.waited += time.Since(began)
		s.Watchdog.Kick()
	}
}
