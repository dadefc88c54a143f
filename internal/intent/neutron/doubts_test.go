package neutron

import (
	"encoding/json"
	"testing"
	"time"
)

func TestAnEntryThatOvertakesItsRemovalGoes(t *testing.T) {
	for _, pushedActive := range []bool{false, true} {
		simulate(t, withL2pop, func(w *world) {
			ghost := guest("ghost", 2, "2")
			w.find(guest("p", 1, "here"))
			w.pass(10 * time.Second)
			w.statuses = nil

			w.fdb("remove", true, 2, flood, ghost)
			if pushedActive {
				w.push(active(ghost))
				delete(w.db.ports, ghost.id)
			}
			w.cast("neutron-vo-Port-1.7", "push", true, fields{"event_type": "deleted", "resource_list": []json.RawMessage{primitive("Port", "1.7", fields{"id": ghost.id})}})
			w.fdb("add", true, 2, flood, ghost)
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
			equal(t, len(w.l2pop.doubts), 0)
		})
	}
}
