package neutron

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/internal/source/oslo"
)

// raiseFor makes the server raise an exception for the pulls that match.
func (w *world) raiseFor(class string, match func(filter) bool) {
	w.do(func() {
		w.intercept = func(_ context.Context, _ string, args any) error {
			if pull, ok := args.(pullArgs); ok && match(pull.Filter) {
				return &oslo.RemoteError{Class: class}
			}
			return nil
		}
	})
}

func TestOnlyAnObjectsOwnFaultEndsTheWait(t *testing.T) {
	for _, c := range []struct {
		class, broken string
		want          source.BindingState
	}{
		{"ValueError", "p", source.Unbound},
		{"ValueError", "g", source.Bound},
		{"ValueError", "remote", source.Bound},
		{"ValueError", "a", source.Bound},
		{"DBConnectionError", "p", source.Pending},
		{"InvalidTargetVersion", "g", source.Pending},
	} {
		simulate(t, "[securitygroup]\nfirewall_driver = openvswitch\n", func(w *world) {
			w.db.groups["fine"] = modelGroup{id: "fine", rules: []modelRule{{id: "r0", group: "fine", addressGroup: "a0"}}}
			w.db.groups["g"] = modelGroup{id: "g", rules: []modelRule{{id: "r1", group: "g", remoteGroup: "remote"}, {id: "r2", group: "g", addressGroup: "a"}}}
			w.db.addressGroups["a0"] = modelAddressGroup{id: "a0"}
			w.db.addressGroups["a"] = modelAddressGroup{id: "a", addresses: []string{"192.0.2.0/24"}}
			w.db.ports["p"], w.db.ports["member"] = guest("p", 2, "here", "g"), guest("member", 3, "there", "remote")
			w.find(guest("good", 1, "here", "fine"))
			w.raiseFor(c.class, func(f filter) bool { return slices.Contains(slices.Concat(f.IDs, f.Groups), c.broken) })
			w.Follow("p")
			w.pass(time.Second)
			equal(t, w.Port("p").State, source.Pending)
			w.pass(5 * time.Minute)
			equal(t, w.Port("p").State, c.want)
			w.find(guest("later", 4, "here", "fine"))
			equal(t, w.Health().Problem != "", true)

			w.do(func() { w.intercept = nil })
			w.pass(time.Minute)
			g, _ := w.SecurityGroup("g")
			equal(t, w.Port("p").State, source.Bound)
			equal(t, []int{len(g.Rules), len(w.Members("remote")), len(w.AddressGroup("a"))}, []int{2, 1, 1})
		})
	}
}

func TestAServerThatMakesNoPortUnbindsNone(t *testing.T) {
	simulate(t, "", func(w *world) {
		w.raiseFor("ValueError", func(filter) bool { return true })
		w.Follow("p")
		w.pass(time.Hour)
		equal(t, w.Port("p").State, source.Pending)
	})
}

func TestADatabaseOutageDoesNotSplitPulls(t *testing.T) {
	simulate(t, "", func(w *world) {
		w.raiseFor("DBConnectionError", func(filter) bool { return true })
		var ids []string
		for i := range 100 {
			ids = append(ids, fmt.Sprint("p", i))
		}
		w.Follow(ids...)
		w.pass(10 * time.Minute)
		equal(t, len(w.pulls[len(w.pulls)-1].Filter.IDs), 100)
	})
}

func TestReportsOutlastALongRefusal(t *testing.T) {
	simulate(t, "", func(w *world) {
		w.find(active(guest("unplugged", 1, "here")))
		w.do(func() { w.refuse = []string{"unplugged", "ancillary", "unknown"} })
		w.report(source.PortStatus{ID: "ancillary", Up: true, Ancillary: true})
		w.report(source.PortStatus{ID: "unplugged"})
		w.report(source.PortStatus{ID: "unknown"})
		w.Forget("unplugged")
		w.pass(time.Hour)
		w.do(func() { w.refuse, w.statuses = nil, nil })
		w.pass(time.Minute)
		slices.Sort(w.statuses)
		w.sent("down unplugged", "up ancillary")
	})
}
