package flowmgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/cookie"
	"github.com/l2agent/l2agent/internal/openflow"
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
	c.edit(func(t *transaction) { t.setObjects(objectScope{o.ID, s, kind}, bodies) })
	return nil
}

func (t *transaction) setObjects(where objectScope, bodies map[uint32]string) {
	table := t.table
	before := table.objectScopes[where]
	if len(before)+len(bodies) == 0 {
		return
	}
	for id, body := range bodies {
		t.want(table.object(openflow.ObjectID{Kind: where.kind, ID: id}), +1, body)
	}
	for _, id := range before {
		obj := table.object(openflow.ObjectID{Kind: where.kind, ID: id})
		t.want(obj, -1, obj.wanted)
	}
	list := func(ids []uint32) {
		if table.objectScopes[where] = ids; len(ids) == 0 {
			delete(table.objectScopes, where)
		}
	}
	list(slices.Collect(maps.Keys(bodies)))
	t.undos = append(t.undos, func() { list(before) })
}

func (t *transaction) want(obj *object, holders int, body string) {
	oldHolders, oldBody := obj.holders, obj.wanted
	if obj.holders += holders; obj.holders == 0 {
		body = ""
	}
	obj.wanted, obj.refused = body, false
	t.table.dirtyObjects[obj] = struct{}{}
	t.objects = append(t.objects, obj)
	t.undos = append(t.undos, func() { obj.holders, obj.wanted, t.table.dirtyObjects[obj] = oldHolders, oldBody, struct{}{} })
}

func (t *table) object(id openflow.ObjectID) *object {
	if t.objects[id] == nil {
		t.objects[id] = &object{id: id}
	}
	return t.objects[id]
}

// putObjects installs the wanted objects, and returns the first that the switch refuses, with the reason.
// It is called with mu held.
func (b *Bridge) putObjects(ctx context.Context, conn *openflow.Conn) (*object, error) {
	for _, obj := range slices.SortedFunc(maps.Keys(b.table.dirtyObjects), func(x, y *object) int { return cmp.Compare(x.id.ID, y.id.ID) }) {
		if obj.wanted == "" || obj.refused {
			continue
		}
		if obj.wanted != obj.installed {
			err := b.unlocked(ctx, func(ctx context.Context) error { return conn.PutObject(ctx, obj.id, obj.wanted) })
			if refusal := new(openflow.SwitchError); errors.As(err, &refusal) {
				return obj, fmt.Errorf("%s: the switch refused %w", b.name, err)
			} else if err != nil {
				return nil, err
			}
			b.counters.Added++
		}
		obj.installed, obj.confirmed = obj.wanted, true
	}
	return nil, nil
}

// deleteObjects removes the objects that are not wanted, by the rules for flows. It is called with mu held.
func (b *Bridge) deleteObjects(ctx context.Context, conn *openflow.Conn) error {
	t := b.table
	for obj := range t.dirtyObjects {
		id, _ := cookie.ObjectOwner(obj.id.ID)
		o := t.owners[id]
		if obj.wanted == "" && obj.installed != "" && (obj.confirmed || o == nil && t.coreSynced || o != nil && o.synced) {
			// One that the switch will not delete comes back with the next dump.
			err := b.unlocked(ctx, func(ctx context.Context) error { return conn.DeleteObject(ctx, obj.id) })
			if refusal := new(openflow.SwitchError); err != nil && !errors.As(err, &refusal) {
				return err
			}
			obj.installed = ""
			b.counters.Deleted++
		}
		if obj.wanted == "" && obj.installed == "" {
			delete(t.objects, obj.id)
		}
	}
	if len(t.dirtyObjects) > 0 {
		t.dirtyObjects = map[*object]struct{}{}
	}
	return nil
}

// dumpObjects reads the groups and meters into the mirror, as the switch announces no change to them.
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
	t := b.table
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
			t.dirtyObjects[obj], obj.refused = struct{}{}, false
		}
	}
	if drifted > 0 {
		b.counters.Drift += uint64(drifted)
		b.log.WithFields(logrus.Fields{"count": drifted}).Warn("someone changed groups or meters of ours; restoring them")
	}
	return nil
}
