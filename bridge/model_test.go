package bridge_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/testlab"
)

// slot is a claim in the model: an owner's scope wants something at a priority.
type slot struct{ owner, scope, priority int }

// TestAgainstAModel runs seeded edits, refusals, tampering and restarts on a few crowded keys. After each
// step the switch must hold what a plain map of the wanted flows says.
func TestAgainstAModel(t *testing.T) {
	r := newRig(t)
	random := rand.New(rand.NewPCG(2, 6))
	model := map[slot]string{}
	scopeOf := func(s slot) bridge.Scope { return bridge.NamedScope(fmt.Sprint(s.scope)) }
	owner := func(s slot) *bridge.Bridge { return []*bridge.Bridge{r.a, r.b}[s.owner] }
	line := func(s slot, action string) string {
		return fmt.Sprintf("priority=%d,reg0=%[1]d,actions=%s", s.priority, action)
	}
	setScope := func(s slot, wanted map[slot]string, extra string) error {
		lines := []string{extra}
		for other, action := range wanted {
			if other.owner == s.owner && other.scope == s.scope {
				lines = append(lines, line(other, action))
			}
		}
		return owner(s).SetFlows(r.ctx(), scopeOf(s), text(lines...))
	}
	allowConflict := func(err error) {
		if conflict := new(bridge.Conflict); !errors.As(err, &conflict) {
			r.must(err)
		}
	}

	for range 250 {
		s := slot{random.IntN(2), random.IntN(3), 1 + random.IntN(5)}
		action := fmt.Sprintf("output:%d", 1+random.IntN(2))
		selected := func(other slot, _ string) bool { return other.owner == s.owner && other.priority == s.priority }
		switch op := random.IntN(20); {
		case op < 9:
			model[s] = action
			allowConflict(setScope(s, model, ""))
		case op < 12:
			delete(model, s)
			allowConflict(setScope(s, model, ""))
		case op < 14:
			maps.DeleteFunc(model, selected)
			r.must(owner(s).DeleteFlows(r.ctx(), flow.Selector{Match: flow.Match{flow.Reg(0, uint32(s.priority))}}))
		case op < 16:
			for other := range model {
				if selected(other, "") {
					model[other] = action
				}
			}
			allowConflict(owner(s).ModFlow(r.ctx(), text(line(s, action))))
		case op < 18:
			if refused := new(bridge.FlowError); !errors.As(setScope(s, map[slot]string{s: action}, "priority=99,actions=group:1"), &refused) {
				t.Fatal("a flow with no group was accepted")
			}
		case op < 19:
			r.sw.Ofctl("del-flows", name, fmt.Sprintf("reg0=%d", s.priority))
		default:
			r.restart(flowmgr.Options{})
			// The owners come back in any order. One whose own scopes disagree on a key is another matter:
			// until the winning scope has spoken, the other's flow is all that the owner wants.
			var next [2]int
			for _, i := range random.Perm(6) {
				allowConflict(setScope(slot{owner: i % 2, scope: next[i%2]}, model, ""))
				next[i%2]++
			}
			r.sync(r.owners...)
			r.expectWritten(0, 0)
		}

		var want []string
		taken := set.Of[int]()
		for _, s := range slices.SortedFunc(maps.Keys(model), func(x, y slot) int { return (x.owner-y.owner)*10 + x.scope - y.scope }) {
			if !taken.Has(s.priority) {
				taken.Add(s.priority)
				want = append(want, []string{"a: ", "b: "}[s.owner]+line(s, model[s]))
			}
		}
		r.await(want...)
		testlab.Eventually(t, "FlowCounts to count just those flows", func() bool {
			c := r.manager.FlowCounts()
			return c.Owners[1].Flows+c.Owners[2].Flows == len(want) && c.Missing+c.Stale+c.Foreign == 0
		})
	}
}
