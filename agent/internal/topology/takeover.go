package topology

import (
	"context"
	"errors"
	"slices"

	"github.com/l2agent/l2agent/agent/internal/reconcile"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// PythonRanLast reports whether the canary on br-int is the Python agent's.
func (t *Topology) PythonRanLast() bool {
	return slices.ContainsFunc(t.Int.Installed(pipeline.Canary), func(f flow.Flow) bool {
		_, ours := cookie.OwnerOf(f.Cookie)
		return !ours && f.Priority == 0 && len(f.Match) == 0
	})
}

// BeginTakeover leaves the Python agent's flows in charge until FinishTakeover.
func (t *Topology) BeginTakeover() {
	t.opts.Log.Info("the Python agent ran here last; its flows stay until ours are ready")
	for _, br := range t.All {
		br.python = len(br.Installed(pipeline.Entry)) > 0
	}
}

// RunByPython reports whether the Python agent's flows are in charge of the bridge.
func (br *Bridge) RunByPython() bool { return br.python }

// TakingOver reports whether they are in charge of any.
func (t *Topology) TakingOver() bool { return slices.ContainsFunc(t.All, (*Bridge).RunByPython) }

// AbandonTakeover is for a switch that has lost those flows.
func (t *Topology) AbandonTakeover() {
	for _, br := range t.All {
		br.python = false
	}
	t.writable = false
	t.Invalidate()
}

// FinishTakeover swaps each bridge's flows for ours in one bundle. br-int, with the canary, comes last,
// so that an interrupted takeover is taken up again.
func (t *Topology) FinishTakeover(ctx context.Context) {
	for _, br := range t.All {
		if !br.python || ctx.Err() != nil {
			continue
		}
		c := br.NewChange()
		c.EnableWrites(func(table flow.Table, c flow.Cookie) bool {
			_, ours := cookie.OwnerOf(c)
			return !ours && pipeline.SweptByNeutron(br.Role, table)
		})
		br.Submit(c)
		if err := c.Wait(ctx); err != nil && !errors.Is(err, context.Canceled) {
			t.opts.Log.WithError(err).WithField("bridge", br.name).Warn("the bridge is taken over when it answers")
		}
		br.python = false
	}
	t.Invalidate()
	t.opts.Bell.Ring()
	t.opts.Log.Info("took over from the Python agent")
}

// Writable reports whether the bridges that are not the Python agent's have been opened for writing.
func (t *Topology) Writable() bool { return t.writable }

// enableWrites opens those bridges, with their base flows in the same bundle.
func (t *Topology) enableWrites(w *reconcile.Writes) {
	if t.writable {
		return
	}
	t.writable = true
	var evict flowmgr.CookieFilter
	if t.opts.Config.Agent.DropFlowsOnStart {
		evict = func(flow.Table, flow.Cookie) bool { return true }
	}
	for _, br := range t.All {
		if !br.python {
			w.Always(br.Bridge, func(c *flowmgr.Change) { c.EnableWrites(evict) })
		}
	}
}
