package flowmgr_test

import (
	"errors"
	"testing"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
)

// Flows with the same letter have the same table, priority and match.
const (
	flowA  = "table=0, priority=9,in_port=1 actions=output:2"
	flowA2 = "table=0, priority=9,in_port=1 actions=output:3"
	flowB  = "table=0, priority=8,in_port=2 actions=output:1"
	flowC  = "table=1, priority=7 actions=drop"
	flowD  = "table=2, priority=6 actions=drop"

	clause1     = "table=3, priority=5,in_port=1 actions=conjunction(1,1/2)"
	clause2     = "table=3, priority=5,in_port=1 actions=conjunction(2,1/2)"
	bothClauses = "table=3, priority=5,in_port=1 actions=conjunction(1,1/2),conjunction(2,1/2)"
)

func TestOnlyTheDifferenceIsWritten(t *testing.T) {
	for name, c := range map[string]struct{ after, writes []string }{
		"nothing": {[]string{flowB, flowA}, nil},
		"add":     {[]string{flowA, flowB, flowC}, []string{add(flowC)}},
		"modify":  {[]string{flowA2, flowB}, []string{add(flowA2)}},
		"delete":  {[]string{flowA}, []string{del(flowB)}},
		"empty":   {nil, []string{bundle(del(flowA), del(flowB))}},
		"mixed":   {[]string{flowA2, flowC}, []string{bundle(del(flowB), add(flowA2), add(flowC))}},
	} {
		t.Run(name, func(t *testing.T) {
			test(t, func(r *rig) {
				r.start()
				r.set(core, port1, flowA, flowB)
				r.expectWrites(bundle(add(flowA), add(flowB)))
				r.set(core, port1, c.after...)
				r.expectWrites(c.writes...)
				expect(r, "the owner's flows", r.br.FlowCounts().Owners[core.ID].Flows, len(c.after))
			})
		})
	}
}

func TestChangesThatCancelOutWriteNothing(t *testing.T) {
	test(t, func(r *rig) {
		r.start()
		r.must(errors.Join(r.submit(r.change(core, port1, flowA), r.change(core, port1))...))
		r.expectWrites()
	})
}

func TestEditsReachOnlyTheirOwnerAndScope(t *testing.T) {
	test(t, func(r *rig) {
		r.start()
		r.set(core, port1, flowB)
		r.set(ext, port1, flowA)
		r.set(ext, port2, flowC)
		r.commit(func(c *flowmgr.Change) { r.must(c.Add(ext, port2, r.parse(flowD))) })
		r.commit(func(c *flowmgr.Change) { r.must(c.Modify(ext, nil, r.parse("table=0,actions=output:3"))) })
		r.expectFlows(flowA2, flowB, flowC, flowD)
		expect(r, "the cookie", r.sw.Flows()[0].Cookie, cookie.For(ext.ID, port1))

		r.commit(func(c *flowmgr.Change) { r.must(c.Delete(ext, &port2, r.selector("table=0,table=1"))) })
		r.expectFlows(flowA2, flowB, flowD)
		r.commit(func(c *flowmgr.Change) { r.must(c.Delete(ext, nil, flow.Selector{})) })
		r.expectFlows(flowB)

		forged := flow.Flow{Cookie: cookie.For(core.ID, port1)}
		if err := r.br.NewChange().Set(ext, port1, []flow.Flow{forged}); !errors.Is(err, flowmgr.ErrForeignCookie) {
			r.Errorf("a flow with another's cookie: %v", err)
		}
	})
}

func TestTheLoserOfAConflictWaitsForTheKey(t *testing.T) {
	test(t, func(r *rig) {
		var told []string
		loser := *ext
		loser.OnConflict = func(c flowmgr.Conflict) { told = append(told, c.Winner) }
		r.opts.Owners = []*flowmgr.Owner{core, &loser}
		r.start()
		r.set(ext, port1, flowA2)
		r.set(core, port1, flowA)
		r.expectWrites(add(flowA2), add(flowA))

		// The rest of a change is in force.
		conflict := errorOfType[*flowmgr.Conflict](r, r.wait(r.change(ext, port1, flowA2, flowB)))
		expect(r, "the conflict", conflict.Winner+">"+conflict.Loser, "core>ext")
		r.expectFlows(flowA, flowB)
		expect(r, "the loser was told of", told, []string{"core"})
		expect(r, "its counts", r.br.FlowCounts().Owners[ext.ID], flowmgr.OwnerCounts{Flows: 1, Waiting: 1})

		r.sw.TakeLog()
		r.set(core, port1)
		r.expectWrites(add(flowA2))
	})
}

func TestAFlowOfTwoScopesGoesWithTheLast(t *testing.T) {
	test(t, func(r *rig) {
		r.start()
		r.commit(func(c *flowmgr.Change) { c.Synced(core) })
		r.set(core, port1, flowA)
		r.set(core, port2, flowA)
		r.set(core, port1)
		r.expectFlows(flowA)
		expect(r, "the cookie", r.sw.Flows()[0].Cookie, cookie.For(core.ID, port2))
		r.set(core, port2)
		r.expectFlows()
	})
}

func TestConjunctionsOfOneOwnerMerge(t *testing.T) {
	test(t, func(r *rig) {
		r.start()
		r.set(core, port2, clause2)
		r.set(core, port1, clause1)
		r.set(core, port1)
		r.expectWrites(add(clause2), add(bothClauses), add(clause2))
		expectError[*flowmgr.Conflict](r, r.wait(r.change(ext, port1, clause1)))
		r.expectWrites()
	})
}

func inTable(t flow.Table) func(flow.Flow) bool {
	return func(f flow.Flow) bool { return f.Table == t }
}

func TestARefusedChangeIsUndoneWholeAndAlone(t *testing.T) {
	test(t, func(r *rig) {
		r.start()
		r.set(ext, port1, flowA, flowB)
		r.sw.TakeLog()
		r.sw.Refuse(inTable(1))

		errs := r.submit(r.change(ext, port1, flowA2, flowC), r.change(core, port2, flowD))
		refusal := errorOfType[*flowmgr.FlowError](r, errs[0])
		expect(r, "the refused flow", refusal.Flow.String(), flowC)
		r.must(errs[1])
		r.expectWrites(add(flowD))

		// The wanted set is as it was, so nothing is tried again, and the scope still has its old flows.
		r.sw.Refuse(nil)
		r.must(r.br.Audit(r.Context()))
		r.expectWrites()
		r.set(ext, port1)
		r.expectFlows(flowD)
	})
}

func TestRefusalsThatShowOneAtATimeAreAllFound(t *testing.T) {
	test(t, func(r *rig) {
		r.start()
		r.sw.Refuse(func(f flow.Flow) bool { return f.Table > 0 })
		errs := r.submit(r.change(ext, port1, flowC), r.change(core, port1, flowA), r.change(ext, port2, flowD))
		expectError[*flowmgr.FlowError](r, errs[0])
		r.must(errs[1])
		expectError[*flowmgr.FlowError](r, errs[2])
		r.expectWrites(add(flowA))
	})
}

func TestARefusedChangeDoesNotCountAsASync(t *testing.T) {
	test(t, func(r *rig) {
		r.preinstall(cookie.For(ext.ID, port2), flowB)
		r.start()
		r.sw.Refuse(inTable(1))
		c := r.change(ext, port1, flowC)
		c.Synced(ext)
		expectError[*flowmgr.FlowError](r, r.wait(c))
		r.must(r.br.Audit(r.Context()))
		r.expectFlows(flowB)
	})
}
