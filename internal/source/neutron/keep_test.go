package neutron

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/l2agent/l2agent/internal/source"
)

func TestAKeptPortIsHeardOfButNotTakenForPluggedIn(t *testing.T) {
	simulate(t, "", func(w *world) {
		p := active(guest("p", 1, "here"))
		w.db.ports[p.id] = p
		w.Keep(p.id)
		synctest.Wait()
		if state := w.Port(p.id).State; state != source.Bound {
			t.Fatalf("the port's state is %d", state)
		}
		w.SetHost(source.HostStatus{SwitchUp: true, Synced: true})
		w.pass(time.Minute)
		w.sent("down p")

		p.revision, p.bindings = p.revision+10, boundTo("there")
		w.push(p)
		if state := w.Port(p.id).State; state != source.Unbound {
			t.Errorf("after a move, its state is %d", state)
		}
	})
}
