package flowmgr_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

// object is the first group or meter of ext.
type object struct {
	openflow.ObjectID
	body, otherBody string
	// user is a flow that needs it.
	user string
	// put and del are lines of the switch's log.
	put, del string
}

// testObjects runs body with a group, and with a meter.
func testObjects(t *testing.T, body func(*rig, object)) {
	id, _ := cookie.ObjectID(ext.ID, 1)
	for kind, bodies := range map[openflow.ObjectKind][2]string{
		openflow.Group: {"\x00\x00", "\x01\x00"}, // Of the types all and select, with no buckets.
		openflow.Meter: {openflow.MeterBody(true, 10, 0), openflow.MeterBody(true, 20, 0)},
	} {
		obj := object{
			ObjectID: openflow.ObjectID{Kind: kind, ID: id}, body: bodies[0], otherBody: bodies[1],
			user: fmt.Sprintf("table=0, priority=1 actions=%s:%d", kind, id),
			put:  fmt.Sprintf("put %s %#x", kind, id),
			del:  fmt.Sprintf("delete %s %#x", kind, id),
		}
		t.Run(kind.String(), func(t *testing.T) { test(t, func(r *rig) { body(r, obj) }) })
	}
}

// withObject returns a change that sets a scope's flows, and then its one object.
func (r *rig) withObject(s cookie.Scope, obj object, body string, texts ...string) *flowmgr.Change {
	r.Helper()
	c := r.change(ext, s, texts...)
	r.must(c.SetObjects(ext, s, obj.Kind, map[uint32]string{obj.ID: body}))
	return c
}

func TestAnObjectComesBeforeItsFlowsAndGoesAfter(t *testing.T) {
	testObjects(t, func(r *rig, obj object) {
		r.start()
		r.must(r.wait(r.withObject(port1, obj, obj.body, obj.user)))
		r.expectWrites(obj.put, add(obj.user))
		r.must(r.wait(r.withObject(port1, obj, obj.otherBody, obj.user)))
		r.expectWrites(obj.put)
		r.commit(func(c *flowmgr.Change) { c.Drop(ext, port1) })
		r.expectWrites(del(obj.user), obj.del)
	})
}

func TestAnObjectGoesWithItsLastScope(t *testing.T) {
	testObjects(t, func(r *rig, obj object) {
		r.start()
		r.must(r.wait(r.withObject(port1, obj, obj.body)))
		r.must(r.wait(r.withObject(port2, obj, obj.body)))
		r.commit(func(c *flowmgr.Change) { c.Drop(ext, port1) })
		r.expectWrites(obj.put)
		r.commit(func(c *flowmgr.Change) { c.Drop(ext, port2) })
		r.expectWrites(obj.del)
	})
}

func TestAnotherOwnersObjectIsRefused(t *testing.T) {
	testObjects(t, func(r *rig, obj object) {
		r.start()
		c := r.br.NewChange()
		for _, err := range []error{
			c.SetObjects(core, port1, obj.Kind, map[uint32]string{obj.ID: obj.body}),
			c.Set(core, port1, r.parse(obj.user)),
		} {
			if !errors.Is(err, flowmgr.ErrForeignID) {
				r.Errorf("got %v, want ErrForeignID", err)
			}
		}
	})
}

func TestARefusedObjectUndoesItsChange(t *testing.T) {
	testObjects(t, func(r *rig, obj object) {
		r.start()
		r.sw.RefuseObjects(func(openflow.ObjectID) bool { return true })
		errs := r.submit(r.withObject(port1, obj, obj.body, flowA), r.change(core, port1, flowB))
		expectError[*openflow.SwitchError](r, errs[0])
		r.must(errs[1])
		r.sw.RefuseObjects(nil)
		r.sleep(time.Minute)
		r.expectWrites(add(flowB))
	})
}

func TestARefusedFlowPutsItsObjectBack(t *testing.T) {
	testObjects(t, func(r *rig, obj object) {
		r.start()
		r.must(r.wait(r.withObject(port1, obj, obj.body, obj.user)))
		r.sw.Refuse(inTable(1))
		expectError[*flowmgr.FlowError](r, r.wait(r.withObject(port1, obj, obj.otherBody, obj.user, flowC)))
		expect(r, "the object", r.sw.Objects()[obj.ObjectID], obj.body)
		r.expectFlows(obj.user)
	})
}

func TestAStaleObjectStaysUntilItsOwnerHasSynced(t *testing.T) {
	testObjects(t, func(r *rig, obj object) {
		r.sw.SetObject(obj.ObjectID, obj.body)
		r.sw.SetObject(openflow.ObjectID{Kind: obj.Kind, ID: 1}, obj.body) // A foreign one is never removed.
		r.start()
		r.commit((*flowmgr.Change).CoreSynced)
		r.expectWrites()
		r.commit(func(c *flowmgr.Change) { c.Synced(ext) })
		r.expectWrites(obj.del)
	})
}

func TestAnObjectThatSomeoneChangesIsMended(t *testing.T) {
	testObjects(t, func(r *rig, obj object) {
		r.sw.SetObject(obj.ObjectID, obj.body)
		r.start()
		r.must(r.wait(r.withObject(port1, obj, obj.body, obj.user)))
		r.expectWrites(add(obj.user))

		// The switch announces the loss of the flow, and no change to an object.
		r.sw.SetObject(obj.ObjectID, "")
		r.sleep(0)
		r.expectWrites(obj.put, add(obj.user))
		r.sw.SetObject(obj.ObjectID, obj.otherBody)
		r.sleep(time.Second)
		r.expectWrites(obj.put)
	})
}
