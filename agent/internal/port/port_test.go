package port

import (
	"errors"
	"slices"
	"strings"
	"testing"
)

var errTest = errors.New("no luck")

// healthy returns the facts of a bound port with which nothing is wrong, and for which all has been done.
func healthy() Facts {
	return Facts{
		Synced: true, Binding: Bound,
		Interface:  Interface{Plugged: true, OFPort: 7, Tag: OwnTag, TagApplied: true},
		Attachment: Attachment{Flows: FlowsInstalled},
		Network:    Network{LinkApplied: true},
	}
}

func describe(actions []Action) string {
	var parts []string
	for _, a := range actions {
		parts = append(parts, strings.TrimSuffix(string(a.Op)+": "+a.Reason, ": "))
	}
	return strings.Join(parts, ", ")
}

func has(actions []Action, op Op) bool {
	return slices.ContainsFunc(actions, func(a Action) bool { return a.Op == op })
}

func TestNext(t *testing.T) {
	for _, c := range []struct {
		name    string
		from    State
		edit    func(*Facts)
		to      State
		actions string
	}{
		{"before the first pass", Detached, func(f *Facts) { f.Synced = false }, Detached,
			"show waiting: the agent has not synced yet; the port stays as it was"},
		{"unplugged", Detached, func(f *Facts) { f.Plugged = false }, Removed, "forget"},
		{"no answer yet", Detached, func(f *Facts) { f.Binding = Pending }, Detached,
			"show waiting: waiting for the port's details, isolate, set timer"},
		{"no answer yet, and new", Detached, func(f *Facts) { f.Binding, f.InGrace = Pending, true }, Detached,
			"show waiting: waiting for the port's details, set timer"},
		{"never ours", Detached, func(f *Facts) { f.Binding, f.UnboundReason = Unbound, "elsewhere" }, Detached, "show down: elsewhere, isolate"},
		{"no longer ours", Detached, func(f *Facts) { f.Binding, f.UnboundReason, f.ReportedUp = Unbound, "elsewhere", true }, Detached,
			"report down, show down: elsewhere, isolate"},
		{"disabled", Detached, func(f *Facts) { f.Binding = AdminDown }, Detached, "report down, show down: the port is administratively down, isolate"},
		{"a migration's target", Detached, func(f *Facts) { f.OFPort, f.DeviceError = -1, "no such device" }, Detached,
			"report no device, show waiting: the switch cannot open the interface: no such device, isolate, set timer"},
		{"after a reboot", Detached, func(f *Facts) { f.OFPort, f.DeviceError, f.WiredBefore = -1, "gone", true }, Detached,
			"report down, report no device, show waiting: the switch cannot open the interface: gone, isolate, set timer"},
		{"no ofport yet", Detached, func(f *Facts) { f.OFPort = 0 }, Detached, "show waiting: waiting for ovs-vswitchd, isolate, set timer"},
		{"refused", Detached, func(f *Facts) { f.Refusal = errTest }, Detached, "fail: no luck, isolate"},
		{"refused, though served", Detached, func(f *Facts) { f.Refusal, f.Inherited = errTest, true }, Detached, "report down, fail: no luck, isolate"},
		{"refused a moment ago", Detached, func(f *Facts) { f.BackingOff = true }, Detached, "isolate"},
		{"new", Detached, func(*Facts) {}, Awaiting, "attach, again"},
		{"served by the last run", Detached, func(f *Facts) { f.Inherited, f.KeepsVLAN = true, true }, Installing, "adopt, again"},
		{"served, on a VLAN that it has lost", Detached, func(f *Facts) { f.Inherited = true }, Awaiting, "attach, again"},

		{"an extension is at work", Awaiting, func(f *Facts) { f.Extension = "qos" }, Awaiting, "show waiting: waiting for extension qos, isolate, set timer"},
		{"a router's interface", Awaiting, func(f *Facts) { f.RouterUnconfined, f.InGrace = true, true }, Awaiting,
			"confine router, show waiting: waiting for the flows that keep the router's MAC address on this host, set timer"},
		{"old connections", Awaiting, func(f *Facts) { f.OldConnections, f.InGrace = true, true }, Awaiting,
			"await conntrack, show waiting: waiting for old connections to be removed, set timer"},
		{"old connections that stay", Awaiting, func(f *Facts) { f.OldConnections, f.ConntrackErr = true, errTest }, Awaiting,
			"await conntrack, show error: old connections cannot be removed, so the port stays shut: no luck, isolate, set timer"},
		{"snooping, untagged", Awaiting, func(f *Facts) { f.Snooping, f.Tag = true, OtherTag }, Awaiting,
			"await switch, show waiting: waiting for ovsdb-server to put it on the dead VLAN, isolate, set timer"},
		{"snooping, dead VLAN stored", Awaiting, func(f *Facts) { f.Snooping, f.Tag, f.TagApplied = true, DeadTag, false }, Awaiting,
			"await switch, show waiting: waiting for ovs-vswitchd to put it on the dead VLAN, isolate, set timer"},
		{"snooping, dead VLAN applied", Awaiting, func(f *Facts) { f.Snooping, f.Tag = true, DeadTag }, Installing, "again"},
		{"nothing to wait for", Awaiting, func(*Facts) {}, Installing, "again"},

		{"first flows", Installing, func(f *Facts) { f.Flows = FlowsStale }, Installing, "install flows, again"},
		{"flows on their way", Installing, func(f *Facts) { f.Flows = FlowsSent }, Installing, ""},
		{"first flows refused", Installing, func(f *Facts) { f.Flows, f.FlowsErr = FlowsFailed, errTest }, Installing, "leave flood list, invalidate flows, fail: no luck"},
		{"first flows, switch away", Installing, func(f *Facts) { f.Flows, f.FlowsErr, f.SwitchAway = FlowsFailed, errTest, true }, Installing, "invalidate flows, fail: no luck"},
		{"not yet time to try again", Installing, func(f *Facts) { f.Flows, f.BackingOff = FlowsStale, true }, Installing, ""},
		{"flows in", Installing, func(f *Facts) { f.AfterWrite, f.Tag = true, DeadTag }, Tagging,
			"write tag, show waiting: waiting for ovsdb-server to store its tag"},
		{"flows in, and tagged before", Installing, func(f *Facts) { f.AfterWrite = true }, Active, "report up, show active"},

		{"not before the pass has written", Tagging, func(*Facts) {}, Tagging, ""},
		{"tag stored", Tagging, func(f *Facts) { f.AfterWrite, f.TagApplied = true, false }, Active, "report up, show active"},
		{"snooping, tag stored", Tagging, func(f *Facts) { f.Snooping, f.AfterWrite, f.TagApplied = true, true, false }, Tagging,
			"await switch, show waiting: waiting for ovs-vswitchd to apply its tag"},
		{"link stored", Tagging, func(f *Facts) { f.AfterWrite, f.LinkApplied = true, false }, Tagging,
			"await switch, show waiting: waiting for ovs-vswitchd to link its network's bridge"},
		{"network failed earlier", Tagging, func(f *Facts) { f.NetworkErr = errTest }, Tagging, "retry network"},
		{"network fails", Tagging, func(f *Facts) { f.AfterWrite, f.NetworkErr = true, errTest }, Tagging, "fail: no luck"},
		{"network is being linked", Tagging, func(f *Facts) { f.AfterWrite, f.NetworkErr, f.LinkPending = true, errTest, true }, Tagging, "show waiting: no luck"},
		{"hints", Tagging, func(f *Facts) { f.AfterWrite, f.HintsChanged = true, true }, Active, "write hints, report up, show active"},

		{"the Source is silent", Active, func(f *Facts) { f.Binding, f.AfterWrite = Pending, true }, Active, "report up, show active"},
		{"edited", Active, func(f *Facts) { f.Changed = true }, Active, "update, again"},
		{"new flows", Active, func(f *Facts) { f.Flows = FlowsStale }, Active, "install flows, again"},
		{"new flows refused", Active, func(f *Facts) { f.Flows, f.FlowsErr = FlowsFailed, errTest }, Tagging, "invalidate flows, fail: no luck"},
		{"its network fails", Active, func(f *Facts) { f.AfterWrite, f.NetworkErr, f.LinkApplied = true, errTest, false }, Active, "report up, show active"},
		{"someone took its tag", Active, func(f *Facts) { f.AfterWrite, f.Tag = true, OtherTag }, Tagging,
			"write tag, show waiting: waiting for ovsdb-server to store its tag"},
		{"an extension's flows may be lost", Active, func(f *Facts) { f.Flows = FlowsUnprotected }, Awaiting, "remove flows, again"},
		{"plugged in again", Active, func(f *Facts) { f.Replugged = true }, Detached, "report down, remove flows, detach"},
		{"moved", Active, func(f *Facts) { f.Moved = true }, Detached, "remove flows, detach"},
		{"disabled in a back-off", Tagging, func(f *Facts) { f.Binding, f.BackingOff = AdminDown, true }, Detached, "remove flows, detach"},
		{"unbound while it waits", Awaiting, func(f *Facts) { f.Binding = Unbound }, Detached, "remove flows, detach"},
		{"gone", Removed, func(*Facts) {}, Removed, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := healthy()
			c.edit(&f)
			to, actions := Next(c.from, f)
			if got := describe(actions); to != c.to || got != c.actions {
				t.Errorf("got state %d and %q\nwant state %d and %q", to, got, c.to, c.actions)
			}
		})
	}
}
