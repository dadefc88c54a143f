package flowmgr

import (
	"slices"

	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
)

// FlowCounts counts a bridge's flows, learned ones aside.
type FlowCounts struct {
	Owners map[cookie.Owner]OwnerCounts
	// Stale and Foreign count installed flows. Missing counts wanted ones that are not installed.
	Stale, Foreign, Missing int
	// Refused counts the wanted flows that the switch will not take.
	Refused int
}

// OwnerCounts counts one owner's wanted flows: those that have their key, and those that wait for it.
type OwnerCounts struct{ Flows, Waiting int }

// Foreign counts the foreign flows. It costs nothing on a bridge that never had any.
func (b *Bridge) Foreign() int {
	b.mu.RLock()
	some := b.tracker.sawForeign
	b.mu.RUnlock()
	if !some {
		return 0
	}
	return b.FlowCounts().Foreign
}

// FlowCounts costs in proportion to the flows that are not simply as wanted, so it can be called often.
func (b *Bridge) FlowCounts() FlowCounts {
	b.mu.RLock()
	defer b.mu.RUnlock()
	t := b.tracker
	counts := map[*owner]*OwnerCounts{}
	for _, o := range t.owners {
		counts[o] = &OwnerCounts{Flows: o.counted}
	}
	c := FlowCounts{Owners: map[cookie.Owner]OwnerCounts{}, Refused: len(t.refused)}
	for e := range t.uncounted {
		_, ours := cookie.OwnerOf(e.cookie)
		switch {
		case len(e.claims) > 0:
			if winner := e.claims[0].scope.owner; t.holder(e) == winner {
				counts[winner].Flows++
			}
			if t.installer(e) != t.holder(e) {
				c.Missing++
			}
		case e.body != "" && ours:
			c.Stale++
		case e.body != "":
			c.Foreign++
		}
		for _, cl := range e.claims {
			if t.waits(e, cl) {
				counts[cl.scope.owner].Waiting++
			}
		}
	}
	for o, n := range counts {
		c.Owners[o.ID] = *n
	}
	return c
}

// count sorts an entry that has ceased to be dirty. Nothing but touch can undo what is tested here.
func (t *tracker) count(e *entry) {
	o := t.installer(e)
	if len(e.claims) == 0 || o != e.claims[0].scope.owner || slices.ContainsFunc(e.claims, func(c claim) bool { return t.waits(e, c) }) {
		t.irregular.Add(e)
		return
	}
	e.countedBy = o.ID
	o.counted++
}

func (t *tracker) uncount(e *entry) {
	if e.countedBy == 0 {
		delete(t.irregular, e)
		return
	}
	t.owners[e.countedBy].counted--
	e.countedBy = 0
}

func (t *tracker) uncounted(yield func(*entry) bool) {
	for _, e := range t.dirty {
		if !yield(e) {
			return
		}
	}
	for e := range t.irregular {
		if !yield(e) {
			return
		}
	}
}

// Refused counts the wanted flows that the switch will not take. Unlike FlowCounts, it visits none.
func (b *Bridge) Refused() int {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return len(b.tracker.refused)
}
