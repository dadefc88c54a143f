package flowmgr_test

import (
	"testing"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
)

const (
	foreignCookie flow.Cookie = 0xabc

	learner  = "table=4, priority=1 actions=learn(table=5,NXM_OF_ETH_DST[]=NXM_OF_ETH_SRC[])"
	learned1 = "table=5, priority=2,in_port=1 actions=drop"
	learned2 = "table=5, priority=1,in_port=2 actions=drop"
)

func TestTheLastRunsFlowsAreAdopted(t *testing.T) {
	test(t, func(r *rig) {
		r.preinstall(cookie.For(core.ID, port1), flowA, flowB)
		r.start()
		r.set(core, port1, flowA, flowB)
		r.expectWrites()

		// Once wanted, a flow does not wait for its owner's sync to go.
		r.set(core, port1, flowA)
		r.expectWrites(del(flowB))
	})
}

func TestAnAdoptedFlowGetsItsScopesCookieAtTheSync(t *testing.T) {
	test(t, func(r *rig) {
		r.preinstall(cookie.For(core.ID, port1), flowA)
		r.start()
		r.set(core, port2, flowA)
		r.expectWrites()
		r.commit(func(c *flowmgr.Change) { c.Synced(core) })
		r.expectWrites(add(flowA))
		expect(r, "the cookie", r.sw.Flows()[0].Cookie, cookie.For(core.ID, port2))
	})
}

func TestStaleFlowsStayUntilTheirOwnerHasSynced(t *testing.T) {
	for _, deleteForeign := range []bool{false, true} {
		test(t, func(r *rig) {
			r.preinstall(cookie.For(core.ID, port1), flowA)
			r.preinstall(cookie.For(ext.ID, port1), flowB)
			r.preinstall(cookie.For(retired.ID, port1), flowC)
			r.preinstall(foreignCookie, flowD)
			r.opts.DeleteForeign = deleteForeign
			r.start()
			r.expectWrites()
			counts := r.br.FlowCounts()
			expect(r, "stale and foreign flows", []int{counts.Stale, counts.Foreign}, []int{3, 1})

			r.commit(func(c *flowmgr.Change) { c.Synced(core) })
			r.expectFlows(flowB, flowC, flowD)
			r.commit((*flowmgr.Change).CoreSynced)
			if deleteForeign {
				r.expectFlows(flowB)
			} else {
				r.expectFlows(flowB, flowD)
			}
			r.sw.TakeLog()
			r.commit(func(c *flowmgr.Change) { c.Synced(ext) })
			r.expectWrites(del(flowB))
		})
	}
}

func TestMarkStaleDoesNotWaitForTheSync(t *testing.T) {
	test(t, func(r *rig) {
		r.preinstall(cookie.For(ext.ID, port1), flowA)
		r.preinstall(cookie.For(ext.ID, port2), flowB)
		r.preinstall(cookie.For(core.ID, port1), flowC)
		r.start()
		r.commit(func(c *flowmgr.Change) { c.MarkStale(ext, func(t cookie.Tag) bool { return t == port1.Tag() }) })
		r.expectWrites(del(flowA))
	})
}

func TestAHigherRankKeepsItsKeyUntilItHasSynced(t *testing.T) {
	test(t, func(r *rig) {
		r.preinstall(cookie.For(core.ID, port1), flowA)
		r.start()
		expectError[*flowmgr.Conflict](r, r.wait(r.change(ext, port1, flowA2)))
		r.expectWrites()
		r.commit(func(c *flowmgr.Change) { c.Synced(core) })
		r.expectWrites(add(flowA2))
	})
}

func TestTheLastRunsConjunctionsStayUntilTheSync(t *testing.T) {
	test(t, func(r *rig) {
		r.preinstall(cookie.For(core.ID, port1), bothClauses)
		r.start()
		r.set(core, port1, clause1)
		r.expectWrites()
		r.commit(func(c *flowmgr.Change) { c.Synced(core) })
		r.expectWrites(add(clause1))
	})
}

func TestEnableWritesSwapsTheFlowsInOneBundle(t *testing.T) {
	test(t, func(r *rig) {
		r.preinstall(foreignCookie, flowA2, flowC)
		r.preinstall(foreignCookie+1, flowD)
		r.connect()
		r.set(core, port1, flowA)
		r.expectWrites()
		r.commit(func(c *flowmgr.Change) { c.EnableWrites(func(t flow.Table, _ flow.Cookie) bool { return t == 0 }) })
		r.expectWrites(bundle(del(flowA2), del(flowC), add(flowA)))
	})
}

func TestLearnedFlowsGoWithTheirScope(t *testing.T) {
	test(t, func(r *rig) {
		r.preinstall(cookie.Learned(cookie.For(core.ID, port1)), learned1)
		r.preinstall(cookie.Learned(cookie.For(core.ID, port2)), learned2)
		r.start()
		r.set(core, port1, learner)
		expect(r, "the flows before the sync", len(r.sw.Flows()), 3)
		r.sw.TakeLog()

		r.commit(func(c *flowmgr.Change) { c.Synced(core) })
		r.expectWrites(del(learned2))
		r.commit(func(c *flowmgr.Change) { c.Drop(core, port1) })
		r.expectFlows()
	})
}

func TestUnlearnKeepsToItsMatch(t *testing.T) {
	test(t, func(r *rig) {
		r.start()
		r.set(core, port1, learner)
		r.sw.TakeLog()
		r.preinstall(cookie.Learned(cookie.For(core.ID, port1)), learned1, learned2)
		r.commit(func(c *flowmgr.Change) { r.must(c.Unlearn(core, port1, 5, flow.Match{flow.InPort(2)})) })
		r.expectWrites(del(learned2))
	})
}
