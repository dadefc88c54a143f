package flowmgr_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
)

const (
	large     = 3000
	coreFlow  = "table=1,priority=1,actions=drop"
	otherFlow = "table=2,priority=1,actions=drop"
)

// numbered returns n flows of one table, with priorities from 1.
func numbered(n int, actions string) (texts []string) {
	for i := range n {
		texts = append(texts, fmt.Sprintf("table=9,priority=%d,actions=%s", i+1, actions))
	}
	return texts
}

// setByHandle returns the way to wait for the outcome.
func (r *rig) setByHandle(s cookie.Scope, texts ...string) (wait func() error) {
	flows := r.parse(texts...)
	outcome := make(chan error, 1)
	go func() {
		outcome <- flowmgr.Handle{Bridge: r.br, Owner: ext}.Edit(r.Context(), func(c *flowmgr.Change, _ *cookie.Scope) error {
			return c.Set(ext, s, flows)
		})
	}()
	synctest.Wait()
	return func() error { return <-outcome }
}

// beginLarge leaves the switch stalled, with a part of the extension's flows in a bundle.
func (r *rig) beginLarge(texts []string) (wait func() error) {
	before := r.sw.Bundled()
	r.sw.StallAt(func(bundled, _ int) bool { return bundled > before })
	return r.setByHandle(port1, texts...)
}

// queue submits a change, and lets the Bridge get as far with it as it can.
func (r *rig) queue(c *flowmgr.Change) {
	r.br.Submit(c)
	synctest.Wait()
}

// expectBundleSizes compares the number of steps in each write since the last call.
func (r *rig) expectBundleSizes(want ...int) {
	r.Helper()
	synctest.Wait()
	var sizes []int
	for _, line := range r.sw.TakeLog() {
		sizes = append(sizes, 1+strings.Count(line, "; "))
	}
	expect(r, "the sizes of the writes", sizes, want)
}

func TestCoreOvertakesLargeWrite(t *testing.T) {
	test(t, func(r *rig) {
		r.start()
		wait := r.beginLarge(numbered(large, "drop"))
		r.queue(r.change(core, port2, coreFlow))
		r.sw.Resume()
		r.must(wait())
		r.expectBundleSizes(1, large)
		expect(r, "flows sent in bundles", r.sw.Bundled(), large)
	})
}

func TestOwnersChangesStayInOrder(t *testing.T) {
	test(t, func(r *rig) {
		r.start()
		first := r.beginLarge(numbered(large, "drop"))
		second := r.setByHandle(port1, otherFlow)
		r.queue(r.change(core, port2, coreFlow))
		r.sw.Resume()
		r.must(first())
		r.must(second())
		r.expectBundleSizes(1, large, large+1)
		r.expectFlows(coreFlow, otherFlow)
	})
}

func TestNothingOvertakesTheAgentsOwnChanges(t *testing.T) {
	for name, edit := range map[string]func(*flowmgr.Change){
		"drop":  func(c *flowmgr.Change) { c.Drop(ext, port2) },
		"empty": func(*flowmgr.Change) {},
	} {
		t.Run(name, func(t *testing.T) {
			test(t, func(r *rig) {
				r.start()
				wait := r.beginLarge(numbered(large, "drop"))
				c := r.br.NewChange()
				edit(c)
				r.queue(c)
				r.queue(r.change(core, port2, coreFlow))
				r.sw.Resume()
				r.must(wait())
				r.expectBundleSizes(large, 1)
			})
		})
	}
}

func TestLargeWriteYieldsKeyThatCoreTookMeanwhile(t *testing.T) {
	test(t, func(r *rig) {
		const taken = "table=9,priority=1,actions=output:1"
		r.start()
		wait := r.beginLarge(numbered(large, "drop"))
		r.queue(r.change(core, port2, taken))
		r.sw.Resume()
		expectError[*flowmgr.Conflict](r, wait())
		r.expectBundleSizes(1, large-1)
		expect(r, "the core's flow is in", slices.Contains(texts(r.sw.Flows()), texts(r.parse(taken))[0]), true)
	})
}

func TestLargeWriteReplacesAndRemovesInOneBundle(t *testing.T) {
	test(t, func(r *rig) {
		r.start()
		r.must(r.setByHandle(port1, numbered(large+5, "drop")...)())
		r.must(r.setByHandle(port1, numbered(large, "output:1")...)())
		r.must(r.setByHandle(port1, numbered(large, "output:1")...)())
		r.expectBundleSizes(large+5, large+5)
		expect(r, "flows sent in bundles", r.sw.Bundled(), 2*(large+5))
		expect(r, "flows", len(r.sw.Flows()), large)
	})
}

func TestLargeWriteKeepsTheLastFlowOfAKey(t *testing.T) {
	test(t, func(r *rig) {
		r.start()
		r.must(r.setByHandle(port1, slices.Concat(numbered(large, "drop"), numbered(large, "output:1"))...)())
		want := numbered(large, "output:1")
		slices.Reverse(want)
		r.expectFlows(want...)
	})
}

func TestLargeWriteWithRepeatedFlowIsSentOnce(t *testing.T) {
	test(t, func(r *rig) {
		r.start()
		r.must(r.setByHandle(port1, slices.Concat(numbered(1, "drop"), numbered(large, "drop"))...)())
		expect(r, "flows sent in bundles", r.sw.Bundled(), large+1)
		expect(r, "flows", len(r.sw.Flows()), large)
	})
}

func TestRefusedLargeWriteLeavesNothing(t *testing.T) {
	test(t, func(r *rig) {
		r.start()
		r.sw.Refuse(func(f flow.Flow) bool { return f.Priority == 2000 })
		err := r.setByHandle(port1, numbered(large, "drop")...)()
		expect(r, "the refused flow's priority", errorOfType[*flowmgr.FlowError](r, err).Flow.Priority, 2000)
		r.set(core, port2, coreFlow)
		r.expectFlows(coreFlow)
	})
}

func TestLargeWriteOutlastsItsConnection(t *testing.T) {
	test(t, func(r *rig) {
		r.start()
		wait := r.beginLarge(numbered(large, "drop"))
		r.sw.Stop()
		r.sw.Resume()
		r.sleep(time.Second)
		r.expectFlows()
		r.sw.Start()
		r.must(wait())
		r.expectBundleSizes(large)
	})
}
