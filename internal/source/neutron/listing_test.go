package neutron

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/source"
)

func TestPortsThatLeftUnseenAreReportedDown(t *testing.T) {
	simulateFrom(t, "", false, func(w *world) {
		sriov := active(guest("sriov", 5, "here"))
		sriov.bindings[0].vifType = "hw_veb"
		arriving := active(guest("arriving", 6, "there"))
		arriving.bindings = append(arriving.bindings, modelBinding{host: "here", status: "INACTIVE", vifType: "ovs"})
		for _, p := range []modelPort{active(guest("left", 1, "here")), active(guest("ancillary", 2, "here")), guest("booting", 3, "here"), sriov, arriving} {
			w.db.ports[p.id] = p
		}
		// Until the first pass, a port may be plugged in and not followed yet.
		late := active(guest("late", 4, "here"))
		w.push(late)
		w.report(source.PortStatus{ID: "ancillary", Up: true, Ancillary: true})
		w.pass(time.Minute)
		w.sent("up ancillary")

		w.find(late)
		w.synced()
		w.pass(time.Minute)
		w.sent("down left")
	})
}

func TestAnUpThatOvertakesDownIsTakenBack(t *testing.T) {
	for _, unplugged := range []bool{true, false} {
		simulate(t, "", func(w *world) {
			p := guest("p", 1, "here")
			w.find(p)
			w.report(source.PortStatus{ID: "p"})
			if unplugged {
				w.Forget("p")
			}
			w.sent("up p", "down p")

			// The echo of our own reports calls for nothing.
			p.revision += 2
			w.push(active(p))
			p.revision++
			w.push(p)
			w.pass(time.Minute)
			w.sent()

			p.revision++
			w.push(active(p))
			w.pass(time.Minute)
			w.sent("down p")

			p.revision++
			w.push(p)
			w.find(p)
			w.pass(time.Minute)
			w.sent("up p")
		})
	}
}

func TestAFailingListingIsGivenUpUntilAResync(t *testing.T) {
	simulateFrom(t, "full_sync_interval = 0\n", false, func(w *world) {
		w.db.ports["left"] = active(guest("left", 1, "here"))
		w.intercept = func(_ context.Context, method string, _ any) error {
			if method == pullMethod {
				return errors.New("too much")
			}
			return nil
		}
		w.synced()
		w.pass(time.Hour)
		equal(t, len(w.pulls), listingTries)
		equal(t, w.Health().Problem, "")

		w.do(func() { w.intercept = nil })
		must(w.Resync(w.t.Context()))
		w.pass(time.Minute)
		w.sent("down left")
	})
}
