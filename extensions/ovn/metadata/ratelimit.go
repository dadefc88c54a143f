package metadata

import (
	"net/netip"
	"sync"
	"time"
)

type rateSettings struct {
	enabled, v4, v6 bool
	base, burst     rateLimit
}

type rateLimit struct {
	requests int
	window   time.Duration
}

func (r *rateSettings) applyTo(caller netip.Addr) bool {
	return r.enabled && (caller.Is4() && r.v4 || caller.Is6() && r.v6)
}

// requestCount counts one port's requests. It is safe for concurrent use.
type requestCount struct {
	mu          sync.Mutex
	base, burst window
}

// admit counts a request, whether or not it is within the limits.
func (m *requestCount) admit(r *rateSettings, now time.Time) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	base := m.base.admit(r.base, now)
	burst := m.burst.admit(r.burst, now)
	return base && burst
}

// window slides in constant space: the last period's count fades as the present period goes on. It is no token
// bucket: the options name windows, and a request that is refused counts too.
type window struct {
	began         time.Time
	last, present int
}

func (w *window) admit(r rateLimit, now time.Time) bool {
	switch age := now.Sub(w.began); {
	case age >= 2*r.window:
		*w = window{began: now}
	case age >= r.window:
		*w = window{began: w.began.Add(r.window), last: w.present}
	}
	w.present++
	left := 1 - float64(now.Sub(w.began))/float64(r.window)
	return w.present+int(float64(w.last)*left) <= r.requests
}
