package rpcloop

import (
	"maps"
	"slices"
	"sync/atomic"

	"github.com/l2agent/l2agent/agent/internal/extmgr"
	"github.com/l2agent/l2agent/agent/internal/flows/stages"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// stagesScope holds the flows that lead from hook to hook.
var stagesScope = cookie.Scope{Kind: cookie.Named, ID: "stages"}

// removedExtensions are those that ran here and are no longer configured. Any configured extension may be one of
// them under a new name, so their flows stay in force until all have synced.
type removedExtensions struct {
	owners []*flowmgr.Owner
	// finalHooks are the chains without their hooks.
	finalHooks stages.Chains
	// inForce is true until their flows have been removed. Status reads it.
	inForce atomic.Bool
}

// findRemovedExtensions ranks them last, so that a successor's flow replaces theirs under the same key.
func (l *Loop) findRemovedExtensions() {
	for _, id := range slices.Sorted(maps.Keys(l.records)) {
		name := l.records[id]
		configured := slices.ContainsFunc(l.owners, func(o *flowmgr.Owner) bool { return o.ID == id })
		if !configured && !pipeline.IsCoreOwner(name) {
			rank := len(l.owners) + len(l.removed.owners)
			l.removed.owners = append(l.removed.owners, &flowmgr.Owner{Name: name, ID: id, Rank: rank, Extension: true})
		}
	}
	l.removed.inForce.Store(len(l.removed.owners) > 0)
}

// keepRemovedHooks puts the hooks that the last run led packets through at the ends of their chains.
func (l *Loop) keepRemovedHooks() {
	l.removed.finalHooks = l.hooks
	l.hooks = maps.Clone(l.hooks)
	row, _ := l.DB.Bridge(l.brInt.name)
	for _, owner := range l.removed.owners {
		for stage, hook := range extmgr.RecordedHooks(owner.Name, row.ExternalIDs) {
			if len(l.brInt.Installed(hook.Next)) > 0 {
				l.hooks[stage] = append(slices.Clip(l.hooks[stage]), hook)
			}
		}
	}
}

// dropRemovedExtensions takes their flows and hooks away, once that is due.
func (l *Loop) dropRemovedExtensions(w *work) {
	if !l.removed.inForce.Load() || !l.extensions.Synced() {
		return
	}
	for _, br := range l.bridges {
		w.remove(br, func(c *flowmgr.Change) {
			for _, owner := range l.removed.owners {
				c.Synced(owner)
			}
		})
	}
	if !maps.EqualFunc(l.hooks, l.removed.finalHooks, slices.Equal) {
		l.hooks = l.removed.finalHooks
		l.refilter(slices.Collect(maps.Keys(l.ports)))
	}
	w.write(l.brInt, func(c *flowmgr.Change) error {
		return c.Set(l.forwardingOwner, stagesScope, l.hooks.Flows())
	}, func(err error) {
		l.removed.inForce.Store(false)
		l.flowOutcome("hooks of extensions", err, func() { l.dirty.topology = true })
	})
}
