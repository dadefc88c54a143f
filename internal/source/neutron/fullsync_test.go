package neutron

import (
	"testing"
	"time"
)

func TestALostPushIsMadeUpFor(t *testing.T) {
	for interval, found := range map[string]bool{"600": true, "0": false} {
		simulate(t, "[agent]\nfull_sync_interval = "+interval, func(w *world) {
			p := guest("p", 1, "here")
			w.find(p, guest("a", 2, "here")) // The look at the server's version pulls the first port.
			w.pass(2 * time.Minute)
			p.revision, p.disabled = 2, true
			w.do(func() { w.db.ports["p"] = p })
			w.pass(2 * time.Minute)
			equal(t, w.Port("p").Port.AdminStateUp, true)
			w.pass(12 * time.Minute)
			equal(t, w.Port("p").Port.AdminStateUp, !found)
		})
	}
}
