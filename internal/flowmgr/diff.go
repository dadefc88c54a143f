package flowmgr

import (
	"context"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

// The states that only a Difference has.
const (
	Missing State = "missing"
	// Changed is a wanted flow whose key holds something else.
	Changed State = "changed"
	// Waiting is a wanted flow that has lost its key to another.
	Waiting State = "waiting"
)

// Difference is a flow that is wanted and not installed, or the reverse.
type Difference struct {
	Record
	// Installed is what a Changed flow's key holds.
	Installed *flow.Flow
	Reason    string
}

// Diff compares the wanted flows with a fresh dump, so that it also finds what the cache has missed.
// Learned flows are left out.
func (b *Bridge) Diff(ctx context.Context) ([]Difference, error) {
	flows, err := b.fetch(ctx, openflow.Filter{})
	if err != nil {
		return nil, err
	}
	b.mu.RLock()
	defer b.mu.RUnlock()
	t := b.tracker
	o := observer{tracker: t}
	var diffs []Difference
	installed := make(map[*entry]openflow.Flow, len(flows))
	for _, f := range flows {
		_, ours := cookie.OwnerOf(flow.Cookie(f.Cookie))
		e, _ := o.lookup(f)
		_, taken := installed[e]
		switch {
		case cookie.IsLearned(flow.Cookie(f.Cookie)):
		case e != nil && len(e.claims) > 0 && (ours || !taken):
			installed[e] = f
		default:
			d := Difference{Record: newRecord(f)}
			d.State = Foreign
			if ours {
				d.State, d.Reason = Stale, b.whyKept(d.Flow.Cookie)
			}
			diffs = append(diffs, d)
		}
	}
	for _, e := range t.entries {
		if len(e.claims) == 0 {
			continue
		}
		for _, c := range e.claims {
			if t.waits(e, c) {
				diffs = append(diffs, wantedBy(e, c, Waiting, "its table, priority and match are held by "+t.holder(e).Name))
			}
		}
		if f, present := installed[e]; !t.waits(e, e.claims[0]) && (!present || !b.tracker.isMetBy(e, f)) {
			d := wantedBy(e, e.claims[0], Missing, b.whyAbsent(e))
			if present {
				d.State, d.Installed = Changed, new(newRecord(f).Flow)
			}
			diffs = append(diffs, d)
		}
	}
	return diffs, nil
}

func (t *tracker) isMetBy(e *entry, f openflow.Flow) bool {
	want, err := t.wanted(e)
	id, ours := cookie.OwnerOf(flow.Cookie(f.Cookie))
	return err == nil && ours && id == e.claims[0].scope.owner.ID &&
		sameBody(bodyOf(f), want)
}

func wantedBy(e *entry, c claim, state State, reason string) Difference {
	if merged, err := e.claimed(); state != Waiting && err == nil {
		c.body = merged
	}
	return Difference{Record: Record{Flow: decode(e.key, c.scope.cookie, c.body), State: state, Scopes: []cookie.Scope{c.scope.name}}, Reason: reason}
}

const notWritable = "the agent writes nothing to this bridge until it has synced"

func (b *Bridge) whyAbsent(e *entry) string {
	if err := b.tracker.refused[e]; err != nil {
		return err.Error()
	}
	if !b.writable {
		return notWritable
	}
	return ""
}

func (b *Bridge) whyKept(c flow.Cookie) string {
	id, _ := cookie.OwnerOf(c)
	switch o := b.tracker.owners[id]; {
	case o == nil && !b.tracker.coreSynced:
		return "kept until the agent has synced"
	case o != nil && !o.synced:
		return "kept until " + o.Name + " has synced"
	}
	return ""
}
