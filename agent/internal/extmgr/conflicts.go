package extmgr

import (
	"context"
	"fmt"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
)

// maxConflicts bounds the conflicts that wait to be told. The log has all of them.
const maxConflicts = 10000

func (w *worker) queueConflict(c flowmgr.Conflict) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.hadConflict.Store(true)
	_, wants := w.Extension.(extensions.ConflictHandler)
	if wants && len(w.conflicts) < maxConflicts {
		w.conflicts = append(w.conflicts, c)
	}
	w.Bell.Ring()
}

// dispatchConflicts hands over those that wait, and reports whether there were any.
func (w *worker) dispatchConflicts(ctx context.Context) bool {
	w.mu.Lock()
	conflicts := w.conflicts
	w.conflicts = nil
	w.mu.Unlock()
	handler, _ := w.Extension.(extensions.ConflictHandler)
	for _, c := range conflicts {
		if ctx.Err() == nil {
			w.notify(ctx, "HandleConflict", cookie.Scope{}, func(ctx context.Context) { handler.HandleConflict(ctx, bridge.Conflict(c)) })
		}
	}
	return len(conflicts) > 0
}

// conflictProblem says how many of the extension's flows are kept off the switch by others, if any are.
func (w *worker) conflictProblem() string {
	if !w.hadConflict.Load() {
		return ""
	}
	waiting := 0
	for _, b := range w.m.bridges {
		waiting += b.FlowCounts().Owners[w.Owner.ID].Waiting
	}
	if waiting == 0 {
		return ""
	}
	return fmt.Sprintf(`%d of its flows are not in force, as they wait for others with the same table, priority and match; see "agentctl diff"`, waiting)
}
