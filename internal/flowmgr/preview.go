package flowmgr

import (
	"cmp"
	"context"
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

// Preview is what the writes to a read-only connection would have done to the bridge.
type Preview struct {
	// Changes is sorted by table, priority and match.
	Changes []FlowChange
	// Kept counts the flows that stay as they are, and Adopted those that get only another cookie.
	Kept, Adopted int
	// Objects counts the groups and meters that are put or deleted.
	Objects int
}

// FlowChange is a flow that comes (Old is nil), goes (New is nil), or gets other actions.
type FlowChange struct {
	Old, New *flow.Flow
	key      key
}

// Preview compares the switch with the cache, which holds whatever seemed to be written.
func (b *Bridge) Preview(ctx context.Context) (p Preview, err error) {
	var objects map[openflow.ObjectID]string
	err = b.WithConnection(ctx, func(ctx context.Context, conn *openflow.Conn) (err error) {
		objects, err = conn.Objects(ctx)
		return err
	})
	if err != nil {
		return p, err
	}
	flows, err := b.fetch(ctx, openflow.Filter{})
	if err != nil {
		return p, err
	}
	b.mu.RLock()
	defer b.mu.RUnlock()
	o := observer{tracker: b.tracker}
	seen := set.Of[*entry]()
	for _, f := range flows {
		e, _ := o.lookup(f)
		seen.Add(e)
		c := flow.Cookie(f.Cookie)
		learned := b.tracker.learned.Has(c)
		switch gone := e == nil || e.body == ""; {
		case gone && learned && cookie.IsLearned(c):
			p.Kept++
		case gone:
			p.Changes = append(p.Changes, FlowChange{Old: new(newRecord(f).Flow), key: key(canonicalKey(nil, f))})
		case !sameBody(bodyOf(f), e.body):
			p.Changes = append(p.Changes, FlowChange{new(newRecord(f).Flow), new(decode(e.key, e.cookie, e.body)), e.key})
		case c != e.cookie:
			p.Adopted++
		default:
			p.Kept++
		}
	}
	for _, e := range b.tracker.entries {
		if !seen.Has(e) && e.body != "" && len(e.claims) > 0 {
			p.Changes = append(p.Changes, FlowChange{New: new(decode(e.key, e.cookie, e.body)), key: e.key})
		}
	}
	slices.SortFunc(p.Changes, func(x, y FlowChange) int { return cmp.Compare(x.key, y.key) })
	for id := range objects {
		if _, ours := cookie.ObjectOwner(id.ID); ours && b.tracker.objects[id] == nil {
			p.Objects++
		}
	}
	for id, obj := range b.tracker.objects {
		if obj.installed != objects[id] {
			p.Objects++
		}
	}
	return p, nil
}
