package flowmgr_test

import (
	"errors"
	"testing"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
)

// portGuard allows any flow, and has the one port that it names.
type portGuard struct{ id string }

func (*portGuard) CheckFlow(*flowmgr.Bridge, flow.Flow) error      { return nil }
func (*portGuard) CheckBucket(*flowmgr.Bridge, flow.Actions) error { return nil }
func (g *portGuard) HasPort(id string) bool                        { return id == g.id }

func TestAnEditThatItsPortsRemovalOvertakesLeavesNothing(t *testing.T) {
	test(t, func(r *rig) {
		guard := &portGuard{id: port1.ID}
		guarded := *ext
		guarded.Guard = guard
		r.opts.Owners = []*flowmgr.Owner{core, &guarded}
		r.start()
		r.set(&guarded, port1, "in_port=1,actions=drop")
		r.expectFlows("in_port=1,actions=drop")

		late := r.change(&guarded, port1, "in_port=1,ip,actions=drop")
		guard.id = ""
		r.commit(func(c *flowmgr.Change) { c.Drop(&guarded, port1) })
		r.must(r.wait(late))
		r.expectFlows()
	})
}

func TestLearningKeepsOtherOwnersOffItsTableAndPriority(t *testing.T) {
	const (
		learns = "table=200,actions=clone(learn(table=201,priority=5,NXM_OF_ETH_SRC[]))"
		victim = "table=201,priority=5,dl_src=02:00:00:00:00:01,actions=drop"
	)
	test(t, func(r *rig) {
		other := &flowmgr.Owner{Name: "other", ID: 4, Rank: 3, Extension: true}
		r.opts.Owners = append(r.opts.Owners, other)
		r.start()
		expectRefused := func(o *flowmgr.Owner, text string) {
			r.Helper()
			if err := r.wait(r.change(o, cookie.Scope{}, text)); !errors.Is(err, flowmgr.ErrLearnOverwrites) {
				r.Errorf("%s of %s: got %v", text, o.Name, err)
			}
		}
		r.set(other, port1, victim)
		expectRefused(ext, learns)
		r.expectFlows(victim)
		r.set(other, port2, victim) // The refused action has left no claim.

		r.set(other, port1)
		r.set(other, port2, "table=201,priority=6,actions=drop")
		r.set(ext, port1, learns)
		r.set(ext, port2, "priority=1,"+learns, "table=201,priority=5,ip,actions=drop")
		expectRefused(other, victim)
		expectRefused(other, "table=202,actions=learn(table=201,priority=5)")
		r.set(ext, port1)
		expectRefused(other, victim)

		r.set(ext, port2)
		r.set(other, port2, victim)
		r.expectFlows(victim)
	})
}
