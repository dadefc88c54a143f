package flowmgr

import (
	"cmp"
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
)

// Hiding returns the foreign flows that are looked at before a wanted one of their table. It asks the cache alone,
// and visits every flow only if there is a foreign one.
func (b *Bridge) Hiding() (flows []flow.Flow) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	var foreign []*entry
	for e := range b.tracker.uncounted {
		if isForeign(e.cookie, e.body) {
			foreign = append(foreign, e)
		}
	}
	if len(foreign) == 0 {
		return nil
	}
	var lowest [256]struct {
		priority uint16
		used     bool
	}
	for k, e := range b.tracker.entries {
		if table := &lowest[k.table()]; len(e.claims) > 0 && (!table.used || k.priority() < table.priority) {
			table.priority, table.used = k.priority(), true
		}
	}
	slices.SortFunc(foreign, func(x, y *entry) int { return cmp.Compare(x.key, y.key) })
	for _, e := range foreign {
		if table := lowest[e.key.table()]; table.used && e.key.priority() > table.priority {
			flows = append(flows, decode(e.key, e.cookie, e.body))
		}
	}
	return flows
}
