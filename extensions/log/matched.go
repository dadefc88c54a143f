package log

import (
	"context"
	"slices"
	"time"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
)

const countInterval = 5 * time.Second

// flowKey is what makes two flows one to the switch.
type flowKey struct {
	table    flow.Table
	priority uint16
	match    string
}

// countMatched follows the counters of the flows that send packets here, until ctx ends. They include the
// packets that a port's meter discards, of which the agent hears nothing else.
func (e *extension) countMatched(ctx context.Context) {
	tables := flow.Selector{Tables: append(e.api.Tables(), e.api.Hook(extensions.Accepted).Table, e.api.Hook(extensions.Dropped).Table)}
	started := time.Now()
	ticker := time.NewTicker(countInterval)
	defer ticker.Stop()
	var last map[flowKey]uint64
	for {
		// If the switch is away, the next reading makes up for this one.
		flows, err := e.br.DumpFlows(ctx, tables)
		if err == nil {
			last = e.addMatched(flows, last, time.Since(started))
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

// addMatched counts what is new since the last reading, and returns this one.
func (e *extension) addMatched(flows []bridge.FlowStats, last map[flowKey]uint64, uptime time.Duration) map[flowKey]uint64 {
	now := map[flowKey]uint64{}
	for _, f := range flows {
		if !slices.ContainsFunc(f.Flow.Actions, isPunt) {
			continue
		}
		key := flowKey{f.Flow.Table, f.Flow.Priority, f.Flow.Match.String()}
		now[key] = f.Packets
		before, known := last[key]
		switch {
		case !known && f.Duration > uptime:
			// Its packets so far are the last run's.
		case f.Packets < before:
			e.matched.Add(f.Packets) // The flow was made anew.
		default:
			e.matched.Add(f.Packets - before)
		}
	}
	return now
}

func isPunt(a flow.Action) bool {
	_, ok := a.(flow.Controller)
	return ok
}
