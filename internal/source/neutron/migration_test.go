package neutron

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/l2agent/l2agent/internal/source"
)

// migrating returns the next revision of a port that is active there and has an inactive binding here.
func migrating(p modelPort, to string) modelPort {
	p.revision++
	p.bindings = []modelBinding{
		{host: "there", status: "ACTIVE", vifType: "ovs", migratingTo: to}, {host: "here", status: "INACTIVE", vifType: "ovs"},
	}
	return active(p)
}

func (w *world) plugWithoutDevice(p modelPort) {
	w.db.ports[p.id] = p
	w.Follow(p.id)
	synctest.Wait()
	w.report(source.PortStatus{ID: p.id, NoDevice: true})
}

func TestAMigrationsTargetSpeaksOnceForEachAttempt(t *testing.T) {
	simulate(t, "", func(w *world) {
		p := migrating(guest("p", 1, "there"), "")
		w.plugWithoutDevice(p)
		w.sent()
		for _, to := range []string{"here", "here", "", "here"} {
			p = migrating(p, to)
			w.push(p)
			w.pass(time.Minute)
		}
		w.sent("up p", "up p")

		w.report(source.PortStatus{ID: "p"})
		w.report(source.PortStatus{ID: "p", NoDevice: true})
		w.sent("down p", "up p")
	})
}

func TestATargetLearnsThatItsBindingWasDeleted(t *testing.T) {
	simulate(t, "", func(w *world) {
		p := migrating(guest("p", 1, "there"), "")
		w.find(p)
		w.pass(time.Minute)
		equal(t, w.Port("p").State, source.Bound)

		p.bindings = p.bindings[:1]
		w.do(func() { w.db.ports["p"] = p })
		w.pass(tentativeInterval)
		equal(t, w.Port("p").State, source.Unbound)
	})
}

func TestAWiredTargetSpeaksWhenTheMigrationBegins(t *testing.T) {
	simulate(t, "", func(w *world) {
		p := migrating(guest("p", 1, "there"), "")
		w.find(p)
		w.sent("up p")
		w.push(migrating(p, "here"))
		w.sent("up p")
	})
}

func TestAPortWithoutADeviceIsNotActiveAtHome(t *testing.T) {
	simulate(t, "", func(w *world) {
		w.plugWithoutDevice(guest("new", 1, "here"))
		w.pass(time.Minute)
		w.sent()

		p := migrating(guest("p", 2, "there"), "")
		w.plugWithoutDevice(p)
		w.setLink(errors.New("lost"))
		p = migrating(p, "here")
		w.push(p)
		p.revision, p.bindings = p.revision+1, boundTo("here")
		w.push(p)
		w.setLink(nil)
		w.pass(time.Minute)
		w.sent("down p")
	})
}
