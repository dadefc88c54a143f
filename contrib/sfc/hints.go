package sfc

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// afterCast holds the delays at which a port is asked about after a cast. The later ones catch a slow server.
var afterCast = []time.Duration{0, 300 * time.Millisecond, 2 * time.Second, 15 * time.Second}

// hints is the ports that are due to be asked about. It is safe for concurrent use.
type hints struct {
	bell  chan struct{}
	mu    sync.Mutex
	due   map[string]bool
	until map[string]time.Time
}

func newHints() *hints {
	return &hints{bell: make(chan struct{}, 1), due: map[string]bool{}, until: map[string]time.Time{}}
}

func (h *hints) add(portIDs ...string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, id := range portIDs {
		h.due[id] = true
	}
	select {
	case h.bell <- struct{}{}:
	default:
	}
}

func (h *hints) addLater(portID string, delay time.Duration) {
	time.AfterFunc(delay, func() { h.add(portID) })
}

// follow adds ports now, and again while the server may still be at work on them.
func (h *hints) follow(portIDs ...string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(h.until, func(_ string, until time.Time) bool { return until.Before(now) })
	for _, id := range portIDs {
		h.until[id] = now.Add(slices.Max(afterCast))
		for _, delay := range afterCast {
			h.addLater(id, delay)
		}
	}
}

// followed reports whether that is still going on for a port.
func (h *hints) followed(portID string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return time.Now().Before(h.until[portID])
}

func (h *hints) take() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	ids := slices.Sorted(maps.Keys(h.due))
	clear(h.due)
	return ids
}

// serve returns when ctx ends.
func (h *hints) serve(ctx context.Context, refresh func(ctx context.Context, portID string)) {
	for {
		select {
		case <-h.bell:
		case <-ctx.Done():
			return
		}
		for _, id := range h.take() {
			refresh(ctx, id)
		}
	}
}
