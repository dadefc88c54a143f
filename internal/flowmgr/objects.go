package flowmgr

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

// object is a group or a meter. Having no cookie, it is owned by the range that its id is in. No bundle
// takes meters, so objects are put before the flows that use them, and deleted after.
type object struct {
	id openflow.ObjectID
	// holders counts the scopes that want it. The last to say what it should be has its way.
	holders int
	// wanted and installed are bodies, and empty if there is none.
	wanted, installed string
	// confirmed is as for an entry.
	confirmed bool
	// refused is true if the switch will not take the wanted body, although no change is to blame.
	refused bool
}

// objectScope holds one owner's objects of one kind in one scope.
type objectScope struct {
	owner cookie.Owner
	scope cookie.Scope
	kind  openflow.ObjectKind
}

// SetObjects replaces a scope's groups, or its meters, with these bodies by id.
func (c *Change) SetObjects(o *Owner, s cookie.Scope, kind openflow.ObjectKind, bodies map[uint32]string) error {
	for id := range bodies {
		if owner, ours := cookie.ObjectOwner(id); !ours || owner != o.ID {
			return fmt.Errorf("%s: %s %d: %w", c.bridge.name, kind, id, ErrForeignID)
		}
	}
	return c.fill(o, s, len(bodies), func(tx *transaction) { tx.setObjects(objectScope{o.ID, s, kind}, bodies) })
}

func (tx *transaction) setObjects(where objectScope, bodies map[uint32]string) {
	t := tx.tracker
	before := t.objectScopes[where]
	if len(before)+len(bodies) == 0 {
		return
	}
	for id, body := range bodies {
		tx.want(t.object(openflow.ObjectID{Kind: where.kind, ID: id}), +1, body)
	}
	for _, id := range before {
		obj := t.object(openflow.ObjectID{Kind: where.kind, ID: id})
		tx.want(obj, -1, obj.wanted)
	}
	list := func(ids []uint32) {
		t.objectScopes[where] = ids
		if len(ids) == 0 {
			delete(t.objectScopes, where)
		}
	}
	list(slices.Collect(maps.Keys(bodies)))
	tx.undos = append(tx.undos, func() { list(before) })
}

func (tx *transaction) want(obj *object, holders int, body string) {
	oldHolders, oldBody := obj.holders, obj.wanted
	obj.holders += holders
	if obj.holders == 0 {
		body = ""
	}
	obj.wanted, obj.refused = body, false
	tx.tracker.dirtyObjects.Add(obj)
	tx.objects = append(tx.objects, obj)
	tx.undos = append(tx.undos, func() {
		obj.holders, obj.wanted = oldHolders, oldBody
		tx.tracker.dirtyObjects.Add(obj)
	})
}

func (t *tracker) object(id openflow.ObjectID) *object {
	if t.objects[id] == nil {
		t.objects[id] = &object{id: id}
	}
	return t.objects[id]
}

// putObjects installs the wanted objects, and returns those that the switch refuses. It is called with mu held.
func (b *Bridge) putObjects(ctx context.Context, conn *openflow.Conn) (map[*object]error, error) {
	refused, written, err := b.writeObjects(ctx, conn, func(obj *object) bool {
		obj.confirmed = obj.confirmed || obj.wanted != "" && obj.wanted == obj.installed
		return obj.wanted != "" && obj.wanted != obj.installed && !obj.refused
	})
	b.counters.Added += written
	return refused, err
}

// deleteObjects removes the objects that are not wanted, by the rules for flows. It is called with mu held.
func (b *Bridge) deleteObjects(ctx context.Context, conn *openflow.Conn) error {
	t := b.tracker
	// One that the switch will not delete is tried again after the next dump.
	_, written, err := b.writeObjects(ctx, conn, func(obj *object) bool {
		id, _ := cookie.ObjectOwner(obj.id.ID)
		return obj.wanted == "" && obj.installed != "" && (obj.confirmed || t.hasSynced(id))
	})
	b.counters.Deleted += written
	if err != nil || len(t.dirtyObjects) == 0 {
		return err
	}
	for obj := range t.dirtyObjects {
		if obj.wanted == "" && obj.installed == "" {
			delete(t.objects, obj.id)
		}
	}
	t.dirtyObjects = set.Of[*object]()
	return nil
}

// writeObjects makes the dirty objects that are due as they are wanted.
func (b *Bridge) writeObjects(ctx context.Context, conn *openflow.Conn, due func(*object) bool) (refused map[*object]error, written uint64, err error) {
	objects := slices.DeleteFunc(slices.Collect(maps.Keys(b.tracker.dirtyObjects)), func(obj *object) bool { return !due(obj) })
	if len(objects) == 0 {
		return nil, 0, nil
	}
	slices.SortFunc(objects, func(x, y *object) int { return cmp.Compare(x.id.ID, y.id.ID) })
	mods := make([]openflow.ObjectMod, len(objects))
	for i, obj := range objects {
		mods[i] = openflow.ObjectMod{ObjectID: obj.id, Body: obj.wanted}
	}
	var refusals map[int]error
	err = b.unlocked(ctx, func(ctx context.Context) (err error) {
		refusals, err = conn.ModObjects(ctx, mods)
		return err
	})
	if err != nil {
		return nil, 0, err
	}
	refused = map[*object]error{}
	for i, obj := range objects {
		if refusals[i] != nil {
			refused[obj] = fmt.Errorf("%s: the switch refused %w", b.name, refusals[i])
			continue
		}
		obj.installed, obj.confirmed = obj.wanted, obj.wanted != ""
		written++
	}
	return refused, written, nil
}

// dumpObjects reads the groups and meters into the cache, as the switch announces no change to them.
// With drift set, a difference from how we left one counts as such.
func (b *Bridge) dumpObjects(ctx context.Context, conn *openflow.Conn, drift bool) error {
	ctx, cancel := context.WithTimeout(ctx, b.opts.RequestTimeout)
	defer cancel()
	found, err := conn.Objects(ctx)
	if err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	t := b.tracker
	for id := range found {
		if _, ours := cookie.ObjectOwner(id.ID); ours {
			t.object(id)
		}
	}
	drifted := 0
	for id, obj := range t.objects {
		if found[id] != obj.installed {
			if drift && obj.confirmed && obj.wanted != "" {
				drifted++
			}
			obj.installed, obj.confirmed = found[id], false
		}
		if obj.installed != obj.wanted {
			t.dirtyObjects.Add(obj)
			obj.refused = false
		}
	}
	if drifted > 0 && !b.Restoring() {
		b.counters.Drift += uint64(drifted)
		b.log.WithFields(logrus.Fields{"count": drifted}).Warn("someone changed groups or meters of ours; restoring them")
	}
	return nil
}
