package neutron

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/internal/source/oslo"
	"github.com/l2agent/l2agent/rpc/resource"
)

func TestHeartbeat(t *testing.T) {
	simulate(t, "", func(w *world) {
		equal(t, w.Health(), source.Health{Ready: true})
		equal(t, len(w.told) > 0, true)
		equal(t, w.states[0].StartFlag, true)
		equal(t, w.states[0].Versions, map[string]string{"Agent": "1.1"})

		w.SetHost(source.HostStatus{SwitchUp: true, Synced: true, Devices: 3})
		w.pass(30 * time.Second)
		equal(t, len(w.states), 2)
		equal(t, w.states[1].Configurations.Devices, 3)
		if text := string(must(json.Marshal(w.states[1]))); strings.Contains(text, "start_flag") || strings.Contains(text, "resource_versions") {
			t.Errorf("the second report is %s", text)
		}

		w.SetHost(source.HostStatus{})
		w.pass(40 * time.Second)
		equal(t, len(w.states), 2)
		w.SetHost(source.HostStatus{SwitchUp: true, SwitchRestarts: 1})
		w.pass(0)
		w.SetHost(source.HostStatus{SwitchUp: true, SwitchRestarts: 1, Synced: true})
		w.pass(time.Minute)
		equal(t, []bool{w.states[2].StartFlag, w.states[3].StartFlag, w.states[4].StartFlag}, []bool{true, true, false})
	})
}

func TestRevivedResyncs(t *testing.T) {
	for _, verdict := range []string{"revived", "new"} {
		simulate(t, "", func(w *world) {
			p := guest("p", 1, "here")
			w.find(p)
			p.revision, p.disabled = 2, true
			w.db.ports["p"] = p
			w.intercept = func(context.Context, string, any) error {
				w.do(func() { w.verdict = "alive" })
				return nil
			}
			w.do(func() { w.verdict = verdict })
			w.pass(31 * time.Second)
			equal(t, w.Port("p").Port.AdminStateUp, false)
			equal(t, w.syncs, 2)
		})
	}
}

func TestSlowServer(t *testing.T) {
	simulate(t, "", func(w *world) {
		var ids []string
		for i := range 1000 {
			p := guest(fmt.Sprint("p", i), i, "here")
			w.db.ports[p.id], ids = p, append(ids, p.id)
		}
		w.intercept = func(ctx context.Context, _ string, args any) error {
			if pull, ok := args.(pullArgs); ok && slices.Contains(pull.Filter.IDs, "p0") && len(pull.Filter.IDs) == 100 {
				<-ctx.Done()
			}
			return ctx.Err()
		}
		w.Follow(ids...)
		w.pass(time.Second)
		equal(t, []source.BindingState{w.Port("p0").State, w.Port("p999").State}, []source.BindingState{source.Pending, source.Bound})
		w.pass(61 * time.Second)
		equal(t, w.Port("p0").State, source.Bound)
		equal(t, len(w.pulls), 12)

		w.delay("update_device_list", 10*time.Second)
		before := len(w.states)
		for _, id := range ids {
			w.Report(source.PortStatus{ID: id, Up: true})
		}
		w.pass(5 * time.Minute)
		equal(t, len(w.states)-before, 10)
		total := 0
		for _, call := range w.statuses {
			size := strings.Count(call, " ")
			equal(t, size <= 20, true)
			total += size
		}
		equal(t, total, 1000)

		w.delay("bulk_pull", time.Hour)
		w.told = nil
		w.gap()
		w.pass(10 * time.Minute)
		equal(t, w.Port("p0").State, source.Bound)
		equal(t, len(w.told), 0)
		equal(t, strings.Contains(w.Health().Problem, "no answer"), true)
	})
}

func TestAPortThatBreaksTheServerIsSingledOut(t *testing.T) {
	simulate(t, "", func(w *world) {
		w.intercept = func(_ context.Context, _ string, args any) error {
			if pull, ok := args.(pullArgs); ok && slices.Contains(pull.Filter.IDs, "bad") {
				return &oslo.RemoteError{Class: "ValueError"}
			}
			return nil
		}
		w.db.ports["good"] = guest("good", 1, "here")
		w.Follow("bad", "good")
		w.pass(3 * time.Second) // too short for maxOwnFailures, whatever the jitter
		equal(t, []source.BindingState{w.Port("bad").State, w.Port("good").State}, []source.BindingState{source.Pending, source.Bound})
		equal(t, strings.Contains(w.Health().Problem, "ValueError"), true)
		w.Forget("bad")
		equal(t, w.Health().Problem, "")
	})
}

func TestReports(t *testing.T) {
	simulate(t, "", func(w *world) {
		w.find(active(guest("old", 1, "here")), guest("new", 2, "here"))
		w.sent("up new")
		w.report(source.PortStatus{ID: "new", Up: true})
		w.sent()
		w.report(source.PortStatus{ID: "old", Up: true, Rewired: true})
		w.report(source.PortStatus{ID: "ancillary", Up: true, Ancillary: true})
		w.sent("up old", "up ancillary")

		w.setLink(errors.New("lost"))
		w.report(source.PortStatus{ID: "old"})
		w.report(source.PortStatus{ID: "old", Up: true})
		w.setLink(nil)
		w.sent("down old", "up old")

		w.setLink(errors.New("lost"))
		w.refuse = []string{"old"}
		w.report(source.PortStatus{ID: "old", Up: true, Rewired: true})
		w.report(source.PortStatus{ID: "new", Up: true, Rewired: true})
		w.setLink(nil)
		w.sent("up old new")
		w.do(func() { w.refuse = nil })
		w.pass(time.Second)
		w.sent("up old")

		w.report(source.PortStatus{ID: "old"})
		w.Forget("old")
		gone := guest("old", 1, "here")
		gone.revision++
		w.push(gone)
		w.pass(time.Minute)
		w.sent("down old")
		equal(t, len(w.reports.ports), 1)
	})
}

func TestUpIsRepeatedWithoutLoops(t *testing.T) {
	simulate(t, "", func(w *world) {
		p := active(guest("p", 1, "here"))
		w.find(p)
		p.revision, p.status = 2, "BUILD"
		w.push(p)
		w.push(p)
		w.pass(time.Minute)
		w.sent("up p")
		for p.revision < 600 {
			p.revision++
			w.push(p)
			w.pass(100 * time.Millisecond)
		}
		equal(t, len(w.statuses) < 10, true)

		w.report(source.PortStatus{ID: "p"})
		w.statuses = nil
		p.revision++
		w.push(p)
		w.pass(time.Minute)
		w.sent()
	})
}

func TestShutdownWaitsOnlySoLong(t *testing.T) {
	for took, want := range map[time.Duration]time.Duration{time.Second: 2 * time.Second, time.Hour: 10 * time.Second} {
		simulate(t, "", func(w *world) {
			w.delay("update_device_list", took)
			w.Report(source.PortStatus{ID: "p"})
			w.Report(source.PortStatus{ID: "p", Up: true})
			began := time.Now()
			w.stop()
			equal(t, time.Since(began), want)
		})
	}
}

func TestTunnelNewsOvertakesTheList(t *testing.T) {
	simulate(t, "", func(w *world) {
		w.delay("tunnel_sync", time.Second)
		w.gap()
		w.pass(500 * time.Millisecond)
		w.cast(tunnelUpdateTopic, "tunnel_update", true, fields{"tunnel_ip": "198.51.100.3", "tunnel_type": "vxlan"})
		w.cast(tunnelDeleteTopic, "tunnel_delete", true, fields{"tunnel_ip": "198.51.100.2", "tunnel_type": "vxlan"})
		w.pass(time.Second)
		peers, complete := w.Peers(resource.VXLAN)
		equal(t, peers, []netip.Addr{netip.MustParseAddr("198.51.100.3")})
		equal(t, complete, true)
	})
}

func TestOnePortForEachNetworkAsksForItsTable(t *testing.T) {
	simulate(t, withL2pop, func(w *world) {
		other := guest("other", 3, "here")
		other.network = "net2"
		w.find(active(guest("a", 1, "here")), active(guest("b", 2, "here")))
		w.sent("refresh a")
		w.find(other)
		w.sent("refresh other")
		for _, fault := range []func(){w.gap, func() { w.SetHost(source.HostStatus{SwitchUp: true, SwitchRestarts: 1}) }} {
			fault()
			w.pass(time.Second)
			equal(t, len(w.statuses), 1)
			equal(t, strings.HasPrefix(w.statuses[0], "refresh") && strings.Count(w.statuses[0], " ") == 2, true)
			w.statuses = nil
		}
		equal(t, w.syncs, 1)
	})
}

func TestRefreshKeepsOldEntriesUntilTheyAreKnownGone(t *testing.T) {
	simulate(t, withL2pop, func(w *world) {
		stays, gone, building := guest("stays", 2, "2"), guest("gone", 3, "3"), guest("building", 4, "4")
		w.db.ports["building"] = building
		w.fdb("add", true, 9, flood)
		w.fdb("add", false, 2, flood, stays)
		w.find(guest("p", 1, "here"))
		w.fdb("add", true, 3, flood, gone)
		w.fdb("add", true, 4, flood, building)
		w.fdb("add", true, 5, flood)
		w.fdb("add", false, 2, flood, stays)
		w.pass(4 * time.Second)
		w.remotes(false, "2 3 4 5 2@2 3@3 4@4")
		w.told = nil
		w.pass(time.Second)
		equal(t, w.told, []source.Change{{Remotes: []string{"net"}}})

		w.gap()
		w.pass(4 * time.Second)
		w.fdb("add", false, 2, flood, stays)
		w.remotes(true, "2 3 4 5 2@2 3@3 4@4")
		equal(t, len(w.told), 1)
		w.pass(time.Second)
		w.remotes(true, "2 4 2@2 4@4")
	})
}

func TestEntries(t *testing.T) {
	simulate(t, withL2pop, func(w *world) {
		moving := guest("moving", 2, "2")
		w.find(guest("p", 1, "here"))
		w.fdb("add", true, 2, flood, moving)
		w.fdb("add", true, 3, flood, moving)
		w.fdb("remove", true, 2, flood, moving)
		w.remotes(false, "3 2@3")

		w.cast(l2popTopic, "update_fdb_entries", true, fields{"fdb_entries": fields{"chg_ip": fields{"vlan": fields{}, "net": fields{
			"198.51.100.3": fields{"before": [][]string{{moving.mac(), moving.ip()}}, "after": [][]string{{"bad"}, {moving.mac(), "203.0.113.2"}}},
		}}}})
		equal(t, w.Remotes("net").FDB[0].IP, netip.MustParseAddr("203.0.113.2"))
		equal(t, w.Health().Dropped, 1)
		w.remotes(false, "3 2@3")

		w.fdb("add", true, 1, flood, moving)
		w.remotes(false, "3")
		w.fdb("add", true, 3, moving)
		w.cast(tunnelDeleteTopic, "tunnel_delete", true, fields{"tunnel_ip": "198.51.100.3", "tunnel_type": "vxlan"})
		w.remotes(false, "")

		w.cast("neutron-vo-Port-1.7", "push", true, fields{"event_type": "deleted", "resource_list": []json.RawMessage{primitive("Port", "1.7", fields{"id": "p"})}})
		w.fdb("add", true, 3, flood)
		equal(t, len(w.l2pop.tables)+len(w.l2pop.early), 0)
	})
}

func TestIncomingPortBringsTheTableOnceActivated(t *testing.T) {
	simulate(t, withL2pop, func(w *world) {
		p := active(guest("p", 1, "there"))
		p.bindings = append(p.bindings, modelBinding{host: "here", status: "INACTIVE", vifType: "ovs"})
		w.find(p)
		w.sent("up p")
		w.pass(5 * time.Second)
		w.remotes(true, "")
		p.revision, p.bindings = 2, boundTo("here")
		w.push(p)
		w.sent("refresh p")
	})
}
