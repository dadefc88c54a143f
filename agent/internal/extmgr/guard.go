package extmgr

import (
	"fmt"
	"sync/atomic"

	"github.com/l2agent/l2agent/agent/internal/extmgr/external"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/pipeline/access"
)

// guard holds an extension's writes to the rules of package access.
type guard struct {
	w     *worker
	rules map[*flowmgr.Bridge]access.Rules
	// declared is true while the extension may bypass the filters, and howToDeclare tells its author the way to that.
	declared     atomic.Bool
	howToDeclare string
}

var _ flowmgr.Guard = (*guard)(nil)

func (w *worker) newGuard() *guard {
	g := &guard{w: w, rules: map[*flowmgr.Bridge]access.Rules{}, howToDeclare: "set BypassesFilters in the extension's Needs"}
	if _, isProgram := w.Extension.(*external.Extension); isProgram {
		g.howToDeclare = `say "bypasses_filters": true in hello`
	}
	g.declared.Store(w.Needs.BypassesFilters)
	for _, br := range w.m.bridges {
		role := w.m.roleOf(br)
		g.rules[br] = access.For(role, w.allocation.Hooks, w.allocation.TablesOn(role))
	}
	return g
}

func (m *Manager) roleOf(br *flowmgr.Bridge) pipeline.Role {
	switch br {
	case m.opts.Int:
		return pipeline.Integration
	case m.opts.Tun:
		return pipeline.Tunnel
	case m.opts.Own[br.Name()]:
		return pipeline.Extension
	default:
		return pipeline.Physical
	}
}

func (g *guard) CheckFlow(br *flowmgr.Bridge, f flow.Flow) error {
	rules := g.rules[br]
	err := rules.CheckTables(f)
	if err != nil || g.declared.Load() {
		return err
	}
	return g.withRemedy(rules.CheckBypass(f))
}

func (g *guard) CheckBucket(br *flowmgr.Bridge, actions flow.Actions) error {
	if g.declared.Load() {
		return nil
	}
	return g.withRemedy(g.rules[br].CheckBucket(actions))
}

func (g *guard) withRemedy(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w; if that is meant, %s", err, g.howToDeclare)
}

func (g *guard) HasPort(id string) bool {
	g.w.mu.Lock()
	defer g.w.mu.Unlock()
	return g.w.isWired(id)
}

// SetBypassesFilters implements the API's method.
func (w *worker) SetBypassesFilters(declared bool) { w.guard.declared.Store(declared) }
