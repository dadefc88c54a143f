package sfc

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// afterCast holds the delays at which a port is asked about after a cast. The later ones catch a slow server.
var afterCast = []time.Duration{0, 300 * time.Millisecond, 2 * time.Second, 15 * time.Second}

// hints is the ports that are due to be asked about. It is safe for concurrent use.
type hints struct {
	bell chan struct{}
	mu   sync.Mutex
	due  map[string]bool
}

func newHints() *hints { return &hints{bell: make(chan struct{}, 1), due: map[string]bool{}} }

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

// follow adds ports now, and again while the server may still be at work on them.
func (h *hints) follow(portIDs ...string) {
	for _, delay := range afterCast {
		time.AfterFunc(delay, func() { h.add(portIDs...) })
	}
}

func (h *hints) take() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	ids := slices.Sorted(maps.Keys(h.due))
	clear(h.due)
	return ids
}

// serve returns the first error, with the work left for the next call, which the agent makes with back-off.
func (h *hints) serve(ctx context.Context, refresh func(ctx context.Context, portID string) error) error {
	for {
		select {
		case <-h.bell:
		case <-ctx.Done():
			return nil
		}
		ids := h.take()
		for i, id := range ids {
			if err := refresh(ctx, id); err != nil {
				h.add(ids[i:]...)
				return fmt.Errorf("port %s: %w", id, err)
			}
		}
	}
}
