package neutron

import (
	"encoding/json"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// pushOwn pushes a port as a server does that converts for no agent: only on the topic of the port's version.
func (w *world) pushOwn(p modelPort) {
	w.db.ports[p.id] = p
	topic := "neutron-vo-Port-" + p.version
	if w.endpoints[topic].Topic != "" {
		w.cast(topic, "push", true, fields{"event_type": "updated", "resource_list": []json.RawMessage{p.object()}})
	}
}

// toggled returns a port's next revision, in a version.
func toggled(p modelPort, version string) modelPort {
	p.revision, p.disabled, p.version = p.revision+1, !p.disabled, version
	return p
}

func TestEveryKnownVersionIsHeardForGood(t *testing.T) {
	simulate(t, "", func(w *world) {
		p := guest("p", 1, "here")
		w.push(p)
		w.find(p)
		equal(t, w.Port("p"), source.Binding{State: source.Bound, Related: resource.Related{Network: resource.Network{ID: "net"}}, Port: resource.Port{
			ID: "p", NetworkID: "net", Segment: resource.Segment{Type: resource.VXLAN, ID: 7}, MAC: resource.MAC{0xfa, 0x16, 0x3e, 0, 0, 1},
			FixedIPs:    []resource.FixedIP{{Addr: netip.MustParseAddr("2001:db8::1"), SubnetID: "subnet"}},
			DeviceOwner: "compute:nova", DeviceID: "vm", AdminStateUp: true, PortSecurity: true, Hints: &resource.Hints{},
		}})
		equal(t, len(w.pulls), 0)
		w.pass(24 * time.Hour)
		// Servers of several releases are at work together during an upgrade.
		for _, version := range []string{"1.11", "1.7", "1.10", "1.8", "1.9"} {
			p = toggled(p, version)
			w.pushOwn(p)
			equal(t, w.Port("p").Port.AdminStateUp, !p.disabled)
		}
	})
}

func TestUpgradesAreHeardFromTheFirstPush(t *testing.T) {
	simulate(t, "", func(w *world) {
		p := guest("p", 1, "here")
		w.find(p)
		for _, version := range []string{"1.13", "1.15", "1.16"} {
			p = toggled(p, version)
			w.pushOwn(p)
			equal(t, w.Port("p").Port.AdminStateUp, !p.disabled)
			equal(t, w.Health(), source.Health{Ready: true})
		}
	})
}

func TestAnUpgradeBeyondTheHeadroomIsFound(t *testing.T) {
	simulate(t, "", func(w *world) {
		p, other := guest("p", 1, "here"), guest("other", 2, "here")
		w.find(p, other)
		p, other = toggled(p, "1.30"), toggled(other, "1.30")
		w.pushOwn(p)
		w.pushOwn(other)
		w.delay("join", 10*time.Minute)
		w.pass(probeInterval * 3 / 2)
		equal(t, w.Health(), source.Health{Ready: true, Disconnected: true, Problem: "not yet listening to version 1.30 of Port, which the server pushes"})

		w.delay("join", 0)
		w.pass(10 * time.Minute)
		equal(t, w.Health(), source.Health{Ready: true})
		equal(t, w.Port("p").Port.AdminStateUp || w.Port("other").Port.AdminStateUp, false)
		w.pushOwn(toggled(p, "1.30"))
		equal(t, w.Port("p").Port.AdminStateUp, true)
	})
}

func TestAnotherMajorVersionMakesTheSourceDeaf(t *testing.T) {
	simulate(t, "", func(w *world) {
		p := guest("p", 1, "here")
		w.find(p)
		w.pushOwn(toggled(p, "2.0"))
		w.pass(probeInterval * 3 / 2)
		equal(t, w.Health().Disconnected, true)
		equal(t, strings.Contains(w.Health().Problem, "upgrade the agent"), true)
		equal(t, w.Port("p").State, source.Bound)

		w.pushOwn(toggled(p, "1.11"))
		w.pass(probeInterval * 3 / 2)
		equal(t, w.Health().Disconnected, false)
	})
}

func TestAGroupShowsTheVersionOfItsRules(t *testing.T) {
	simulate(t, "[securitygroup]\nfirewall_driver = openvswitch\n", func(w *world) {
		w.noteVersions(primitive("SecurityGroup", "1.6", fields{"rules": []json.RawMessage{primitive("SecurityGroupRule", "1.9", fields{})}}))
		w.pass(0)
		equal(t, w.endpoints["neutron-vo-SecurityGroupRule-1.9"].Topic != "", true)
	})
}

func TestAJumpOfGroupsOrRulesAloneIsFound(t *testing.T) {
	ssh, web := modelRule{id: "ssh", group: "g", protocol: "tcp"}, modelRule{id: "web", group: "g", protocol: "udp"}
	for _, c := range []struct {
		topic  string
		before []modelRule
		after  modelGroup
	}{
		{"SecurityGroup-1.30", []modelRule{ssh, web}, modelGroup{version: "1.30", ruleVersion: "1.3"}},
		{"SecurityGroupRule-1.30", []modelRule{ssh, web}, modelGroup{version: "1.6", ruleVersion: "1.30"}},
		{"SecurityGroupRule-1.30", nil, modelGroup{version: "1.6", ruleVersion: "1.30"}},
	} {
		simulate(t, "[securitygroup]\nfirewall_driver = openvswitch\n", func(w *world) {
			p := guest("p", 1, "here")
			p.groups = []string{"empty", "g"}
			w.db.groups["empty"], w.db.groups["g"] = modelGroup{id: "empty"}, modelGroup{id: "g", rules: c.before}
			w.find(p)
			c.after.id, c.after.revision, c.after.rules = "g", 1, []modelRule{web}
			w.db.groups["g"] = c.after
			w.pass(probeInterval * 3 / 2)
			equal(t, w.endpoints["neutron-vo-"+c.topic].Topic != "", true)
			group, _ := w.SecurityGroup("g")
			equal(t, len(group.Rules), 1)
		})
	}
}

func TestHints(t *testing.T) {
	simulate(t, "", func(w *world) {
		p := guest("p", 1, "here")
		p.version = "1.7"
		w.find(p)
		equal(t, w.Port("p").Port.Hints, nil)
		for _, c := range []struct{ version, hint, want string }{
			{"1.8", "hash", "hash"},
			{"1.7", "", "hash"}, // a copy for an older agent says nothing of hints
			{"1.10", "thread", "thread"},
			{"1.10", "unknown", ""},
			{"1.10", "hash", "hash"},
			{"1.10", "", ""},
		} {
			p.version, p.txSteering = c.version, c.hint
			w.pushOwn(p)
			equal(t, w.Port("p").Port.Hints, &resource.Hints{TxSteering: c.want})
		}
	})
}
