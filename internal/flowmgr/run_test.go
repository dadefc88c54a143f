package flowmgr_test

import (
	"errors"
	"testing"
	"time"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
)

// longestRedial is how long a switch that is back may go unnoticed.
const longestRedial = 25 * time.Millisecond

func (r *rig) stopSwitch() {
	r.sw.Stop()
	r.sleep(0)
}

func (r *rig) startSwitch() {
	r.sw.Start()
	r.sleep(longestRedial)
}

func TestAReconnectionWritesOnlyWhatIsMissing(t *testing.T) {
	test(t, func(r *rig) {
		r.start()
		r.set(core, port1, flowA, flowB)
		r.sw.TakeLog()

		r.stopSwitch()
		r.startSwitch()
		r.expectWrites()

		r.stopSwitch()
		r.sw.Clear()
		r.startSwitch()
		r.expectFlows(flowA, flowB)
		expect(r, "the counters", r.br.Counters(), flowmgr.Counters{Added: 4, Bundles: 2, Connections: 3})
	})
}

func TestChangesWaitForASwitchThatIsAway(t *testing.T) {
	test(t, func(r *rig) {
		r.start()
		r.set(core, port1, flowA)
		r.sw.TakeLog()
		r.stopSwitch()
		for _, text := range []string{flowB, flowC} {
			if err := r.submit(r.change(core, port1, text))[0]; !errors.Is(err, flowmgr.ErrDisconnected) {
				r.Errorf("got %v, want ErrDisconnected", err)
			}
			r.sleep(time.Second)
		}
		r.startSwitch()
		r.expectWrites(bundle(del(flowA), add(flowC)))
	})
}

func TestCommitWaitsThroughAnOutageForTheVerdict(t *testing.T) {
	test(t, func(r *rig) {
		r.start()
		r.stopSwitch()
		r.sw.Refuse(inTable(1))
		time.AfterFunc(time.Second, r.sw.Start)
		expectError[*flowmgr.FlowError](r, r.wait(r.change(ext, port1, flowC)))
	})
}

// The flow is wanted since the outage, so the change that Commit submits again alters nothing.
func TestCommitHearsOfARefusalInTheFirstWriteAfterAnOutage(t *testing.T) {
	test(t, func(r *rig) {
		// Run pauses once it has connected, so that Commit submits again before the first write.
		r.opts.OnState = func() {
			if r.br.Connected() {
				time.Sleep(time.Nanosecond)
			}
		}
		r.start()
		r.stopSwitch()
		r.sw.Refuse(inTable(1))
		time.AfterFunc(time.Second, r.sw.Start)
		expectError[*flowmgr.FlowError](r, r.wait(r.change(ext, port1, flowC)))
	})
}

func TestRepeatingAClaimIsNotBlamedForAnothersRefusedConjunction(t *testing.T) {
	const (
		good = "table=1,priority=5,ip,actions=conjunction(1,1/2)"
		bad  = "table=1,priority=5,ip,actions=conjunction(2,1/2)"
	)
	test(t, func(r *rig) {
		r.start()
		r.set(core, port1, good)
		r.sw.Refuse(func(f flow.Flow) bool { return len(f.Actions) > 1 })
		errs := r.submit(r.change(core, port2, bad), r.change(core, port1, good))
		expectError[*flowmgr.FlowError](r, errs[0])
		r.must(errs[1])
		r.expectFlows(good)
	})
}

func TestRedialsBackOff(t *testing.T) {
	test(t, func(r *rig) {
		r.start()
		r.stopSwitch()
		for i, ms := range []int{5, 10, 20, 25, 25} {
			r.sleep(time.Duration(ms)*time.Millisecond - 1)
			expect(r, "the dials just before the next", r.sw.Dials(), i+1)
			r.sleep(1)
			expect(r, "the dials", r.sw.Dials(), i+2)
		}
		r.sleep(time.Minute)
		r.expectLogged("lost the bridge", 1)
		r.expectLogged("cannot reach the bridge", 1)

		// A connection starts the waits afresh.
		r.startSwitch()
		r.stopSwitch()
		r.sw.Start()
		r.sleep(5 * time.Millisecond)
		expect(r, "connected", r.br.Connected(), true)
	})
}

func TestAStalledSwitchCountsAsAwayAndKeepsItsConnection(t *testing.T) {
	test(t, func(r *rig) {
		r.start()
		r.sw.Stall()
		began := time.Now()
		if err := r.submit(r.change(core, port1, flowA))[0]; !errors.Is(err, flowmgr.ErrDisconnected) {
			r.Errorf("got %v, want ErrDisconnected", err)
		}
		expect(r, "the wait", time.Since(began), 2*probeInterval)

		r.sw.Resume()
		r.sleep(0)
		r.expectWrites(add(flowA))
		expect(r, "connected", r.br.Connected(), true)
		expect(r, "the dials", r.sw.Dials(), 1)
	})
}

func TestABundleThatTimesOutIsSentOnANewConnection(t *testing.T) {
	test(t, func(r *rig) {
		r.start()
		r.sw.Stall()
		r.br.Submit(r.change(core, port1, flowA, flowB))
		r.sleep(requestTimeout + time.Second)
		r.sw.Resume()
		r.sleep(0)
		r.expectWrites(bundle(add(flowA), add(flowB)))
		expect(r, "the connections", r.br.Counters().Connections, 2)
	})
}

func TestAFlowThatIsRefusedWithNoChangeToBlameIsRetried(t *testing.T) {
	test(t, func(r *rig) {
		r.start()
		r.set(core, port1, flowA, flowC)
		r.stopSwitch()
		r.sw.Clear()
		r.sw.Refuse(inTable(1))
		r.startSwitch()
		r.expectFlows(flowA)
		r.sleep(time.Minute)
		expect(r, "refused flows", r.br.Refused(), 1)
		r.expectLogged("cannot be installed", 1)

		r.sw.Refuse(nil)
		r.sleep(time.Second)
		r.expectFlows(flowA, flowC)
		expect(r, "refused flows", r.br.Refused(), 0)
		expect(r, "missing flows", r.br.FlowCounts().Missing, 0)
	})
}

func TestDriftIsMendedAtOnceButAFightIsPaced(t *testing.T) {
	test(t, func(r *rig) {
		r.start()
		r.set(core, port1, flowA)
		r.preinstall(foreignCookie, flowA2)
		r.expectFlows(flowA)

		r.sw.Delete(flow.Selector{})
		r.sleep(99 * time.Millisecond)
		r.expectFlows()
		r.sleep(time.Millisecond)
		r.expectFlows(flowA)
		expect(r, "the drift", r.br.Counters().Drift, 2)
	})
}

func TestDumpsFindWhatNoMonitorReports(t *testing.T) {
	for monitor, interval := range map[bool]time.Duration{true: 10 * time.Minute, false: time.Second} {
		test(t, func(r *rig) {
			if !monitor {
				r.sw.RefuseMonitor()
			}
			r.start()
			r.set(core, port1, flowA)
			r.sw.Clear()
			r.sleep(interval - 1)
			r.expectFlows()
			r.sleep(1)
			r.expectFlows(flowA)
		})
	}
}

func TestAnExpiredFlowIsNoLongerWanted(t *testing.T) {
	test(t, func(r *rig) {
		r.start()
		r.set(ext, port1, "hard_timeout=5,"+flowA)
		r.sw.Expire(flow.Selector{})
		r.sleep(time.Hour)
		r.expectFlows()
		expect(r, "the drift", r.br.Counters().Drift, 0)
	})
}

func TestDiffNamesEachKindOfDifference(t *testing.T) {
	test(t, func(r *rig) {
		r.preinstall(cookie.For(core.ID, port1), flowA2, flowC)
		r.preinstall(foreignCookie, flowD)
		r.connect()
		r.set(core, port1, flowA, flowB)
		r.set(ext, port1, flowA2)
		diffs, err := r.br.Diff(r.Context())
		r.must(err)
		got := map[flowmgr.State][]string{}
		for _, d := range diffs {
			got[d.State] = append(got[d.State], texts([]flow.Flow{d.Flow})...)
		}
		expect(r, "the differences", got, map[flowmgr.State][]string{
			flowmgr.Changed: {flowA}, flowmgr.Waiting: {flowA2}, flowmgr.Missing: {flowB}, flowmgr.Stale: {flowC}, flowmgr.Foreign: {flowD},
		})
	})
}
