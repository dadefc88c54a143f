package neutron

import (
	"encoding/json"
	"testing"
	"time"
)

func TestAnEntryThatOvertakesItsRemovalGoes(t *testing.T) {
	for _, pushedActive := range []bool{false, true} {
		simulate(t, withL2pop, func(w *world) {
			stale := guest("stale", 2, "2")
			w.find(guest("p", 1, "here"))
			w.pass(10 * time.Second)
			w.statuses = nil

			w.fdb("remove", true, 2, flood, stale)
			if pushedActive {
				w.push(active(stale))
				delete(w.db.ports, stale.id)
			}
			w.cast("neutron-vo-Port-1.7", "push", true, fields{"event_type": "deleted", "resource_list": []json.RawMessage{primitive("Port", "1.7", fields{"id": stale.id})}})
			w.fdb("add", true, 2, flood, stale)
			w.remotes(true, "2 2@2")
			w.pass(11 * time.Second)
			w.remotes(true, "")
			w.sent("refresh p")
		})
	}
}

func TestAnEntryThatComesBackStays(t *testing.T) {
	for status, pulls := range map[string]int{"ACTIVE": 0, "BUILD": 1} {
		simulate(t, withL2pop, func(w *world) {
			rebooted := guest("rebooted", 2, "2")
			w.find(guest("p", 1, "here"))
			w.pass(10 * time.Second)
			w.pulls = nil

			w.fdb("remove", true, 2, flood, rebooted)
			w.fdb("add", true, 2, flood, rebooted)
			rebooted.status = status
			w.push(rebooted)
			w.pass(11 * time.Second)
			w.remotes(true, "2 2@2")
			equal(t, len(w.pulls), pulls)
			equal(t, len(w.l2pop.pendingRemovals), 0)
		})
	}
}

func TestARemovalThatWasMissedIsMadeUpFor(t *testing.T) {
	simulate(t, withL2pop, func(w *world) {
		listed, pushed, pending := guest("listed", 2, "2"), guest("pushed", 3, "3"), guest("pending", 4, "4")
		w.find(guest("p", 1, "here"))
		w.fdb("add", false, 2, flood, listed)
		w.push(active(pushed))
		w.fdb("add", true, 3, flood, pushed)
		// This one has rebooted, and waits for its DHCP server.
		w.fdb("add", false, 4, flood, pending)
		w.fdb("remove", true, 4, flood, pending)
		w.fdb("add", true, 4, flood, pending)
		for _, p := range []modelPort{listed, pushed, pending} {
			p.status = "DOWN"
			w.db.ports[p.id] = p
		}
		w.pass(10 * time.Second)
		w.remotes(true, "2 3 4 2@2 3@3 4@4")
		w.gap()
		w.pass(10 * time.Second)
		w.remotes(true, "4 4@4")
	})
}
