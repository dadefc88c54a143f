package neutron

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"
	"github.com/sirupsen/logrus/hooks/test"
	"pgregory.net/rapid"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/rpc/resource"
)

// bench is a cache whose pulls the test answers, when it chooses.
type bench struct {
	*cache
	db   *model
	logs *test.Hook
}

func newBench() *bench {
	log, logs := test.NewNullLogger()
	return &bench{cache: newCache(true, new(noChanges()), wake.NewBell(), logrus.NewEntry(log)), db: newModel(), logs: logs}
}

func guest(id string, number int, host string, groups ...string) modelPort {
	return modelPort{id: id, number: number, revision: 1, network: "net", owner: "compute:nova", status: "DOWN", groups: groups, bindings: boundTo(host)}
}

func (b *bench) push(p modelPort) {
	b.putPort(decodePort(p.object(), "here"), pushed)
	b.settle()
}

func (b *bench) plug(p modelPort) {
	b.db.ports[p.id] = p
	b.follow(p.id)
	b.drain()
}

func (b *bench) startPull() *pull {
	b.settle()
	return b.needs.next()
}

func (b *bench) answer(p *pull, objects []json.RawMessage) {
	var result pulled
	for _, raw := range objects {
		switch p.kind {
		case needPort, needMembers, needMACOwner:
			result.ports = append(result.ports, decodePort(raw, "here"))
		case needGroup:
			result.groups = append(result.groups, decodeGroup(raw))
		case needAddressGroup:
			result.addressGroups = append(result.addressGroups, decodeAddressGroup(raw))
		}
	}
	b.applyPull(p, result)
	b.settle()
}

// drain answers pulls until none is left, and returns their number.
func (b *bench) drain() (pulls int) {
	for p := b.startPull(); p != nil; p = b.startPull() {
		pulls++
		if pulls > 100 {
			panic("the pulls do not end")
		}
		b.answer(p, b.db.pull(p.args()))
	}
	return pulls
}

func (b *bench) binding(id string) source.Binding { return b.followed[id].binding }

func TestPlacement(t *testing.T) {
	here, there := boundTo("here")[0], boundTo("there")[0]
	here.vlan, there.vlan = 100, 200
	change := func(b modelBinding, status, vifType, migratingTo string) modelBinding {
		b.status, b.vifType, b.migratingTo = status, vifType, migratingTo
		return b
	}
	for name, c := range map[string]struct {
		owner    string
		bindings []modelBinding
		vlan     uint32
		reason   string
	}{
		"here":                  {"compute:nova", []modelBinding{here}, 100, ""},
		"elsewhere":             {"compute:nova", []modelBinding{there}, 0, `bound to host "there"`},
		"service elsewhere":     {"network:dhcp", []modelBinding{there}, 200, ""},
		"no binding":            {"compute:nova", nil, 0, "no active binding"},
		"no host":               {"compute:nova", []modelBinding{{status: "ACTIVE", vifType: "unbound"}}, 0, "binding:host_id"},
		"failed":                {"compute:nova", []modelBinding{change(here, "ACTIVE", "binding_failed", "")}, 0, "failed to bind"},
		"target, inactive":      {"compute:nova", []modelBinding{change(here, "INACTIVE", "ovs", ""), there}, 100, ""},
		"target, by profile":    {"compute:nova", []modelBinding{change(there, "ACTIVE", "ovs", "here")}, 200, ""},
		"source":                {"compute:nova", []modelBinding{change(here, "ACTIVE", "ovs", "there"), change(there, "INACTIVE", "ovs", "")}, 100, ""},
		"source, deactivated":   {"compute:nova", []modelBinding{change(here, "INACTIVE", "unbound", "there"), there}, 0, "bound to host"},
		"neither end":           {"compute:nova", []modelBinding{change(there, "ACTIVE", "ovs", "third")}, 0, "bound to host"},
		"segment out of bounds": {"compute:nova", []modelBinding{{host: "here", status: "ACTIVE", vifType: "ovs", vlan: 4095}}, 0, "not one that"},
	} {
		t.Run(name, func(t *testing.T) {
			b, p := newBench(), guest("p", 1, "")
			p.owner, p.bindings = c.owner, c.bindings
			b.plug(p)
			got := b.binding("p")
			equal(t, got.Port.Segment.ID, c.vlan)
			equal(t, got.State == source.Bound, c.reason == "")
			if !strings.Contains(got.Reason, c.reason) {
				t.Errorf("the reason is %q", got.Reason)
			}
		})
	}
}

func TestRebindingDoesNotCutAGuestOff(t *testing.T) {
	b, p := newBench(), guest("p", 1, "here")
	b.plug(p)
	b.changes.take()
	want := b.binding("p")
	p.revision, p.bindings = 2, []modelBinding{{host: "here", status: "ACTIVE", vifType: "unbound"}}
	b.push(p)
	equal(t, b.changes.take(), source.Change{})
	p.revision, p.bindings[0].migratingTo, want.Migrating = 3, "there", true
	b.push(p)
	equal(t, b.binding("p"), want)
	p.revision, p.bindings[0].vifType = 4, "binding_failed"
	b.push(p)
	equal(t, b.binding("p").State, source.Unbound)
}

func TestPushesOvertakePulls(t *testing.T) {
	b, old := newBench(), guest("p", 1, "here")
	old.revision = 6
	b.follow("p")
	pull, newer := b.startPull(), old
	newer.revision, newer.disabled = 7, true
	b.push(newer)
	b.answer(pull, []json.RawMessage{old.object()})
	equal(t, b.binding("p").Port.AdminStateUp, false)
	equal(t, b.changes.take(), source.Change{Ports: []string{"p"}})

	b.push(newer)
	newer.revision, newer.status = 8, "ACTIVE"
	b.push(newer)
	equal(t, b.changes.take(), source.Change{})

	b.deletePort("p")
	newer.revision = 9
	b.push(newer)
	equal(t, b.binding("p"), source.Binding{State: source.Unbound, Reason: portMissing})
}

func TestAnAnswerFromBeforeAGapIsNotKept(t *testing.T) {
	b := newBench()
	b.follow("p")
	pull := b.startPull()
	b.forget("p")
	b.resync()
	b.answer(pull, []json.RawMessage{guest("p", 1, "here").object()})
	b.plug(guest("p", 1, "there"))
	equal(t, b.binding("p").State, source.Unbound)
}

func TestPortsAreFetchedAhead(t *testing.T) {
	b := newBench()
	b.db.groups["g"] = modelGroup{id: "g", rules: []modelRule{{id: "r", group: "g", remoteGroup: "g"}}}
	b.db.ports["p"] = guest("p", 1, "here", "g")
	b.push(b.db.ports["p"])
	equal(t, b.drain(), 2)
	for range 2 {
		b.follow("p")
		b.settle()
		equal(t, b.binding("p").State, source.Bound)
		b.forget("p")
		equal(t, b.drain(), 0)
	}
	b.changes.take()
	b.push(guest("member", 2, "there", "g"))
	equal(t, b.drain(), 0)
	equal(t, len(b.members["g"].read()), 2)
	equal(t, b.changes.take(), source.Change{Members: []string{"g"}})
	b.deletePort("p")
	b.settle()
	equal(t, len(b.ports)+len(b.groups)+len(b.members), 0)
}

func TestGroupsChangeInOneStep(t *testing.T) {
	b, p := newBench(), guest("p", 1, "here", "old")
	b.db.groups["old"] = modelGroup{id: "old", rules: []modelRule{{id: "r1", group: "old"}}}
	b.db.groups["new"] = modelGroup{id: "new", rules: []modelRule{{id: "r2", group: "new", addressGroup: "a"}}}
	b.plug(p)
	p.revision, p.groups, p.disabled = 2, []string{"new"}, true
	b.push(p)
	for range 2 {
		equal(t, b.binding("p").Port.SecurityGroups, []string{"old"})
		equal(t, b.binding("p").Port.AdminStateUp, false)
		equal(t, len(b.groups["old"].view.Rules), 1)
		pull := b.startPull()
		b.answer(pull, b.db.pull(pull.args()))
	}
	equal(t, b.binding("p").Port.SecurityGroups, []string{"new"})
	equal(t, slices.Collect(maps.Keys(b.groups)), []string{"new"})
}

func TestChangedVLAN(t *testing.T) {
	b, p := newBench(), guest("p", 1, "here")
	onVLAN := func(id int) modelPort {
		p.bindings = []modelBinding{{host: "here", status: "ACTIVE", vifType: "ovs", vlan: id}}
		return p
	}
	b.follow("p")
	early := b.startPull()
	b.db.ports["p"] = onVLAN(101)
	b.putNetwork(decodeNetwork(networkObject(101)).value)
	b.answer(early, []json.RawMessage{onVLAN(100).object()})
	b.drain()
	equal(t, b.binding("p").Port.Segment.ID, 101)
	b.push(onVLAN(100))
	equal(t, b.binding("p").Port.Segment.ID, 101)
	b.db.ports["p"] = onVLAN(102)
	b.putNetwork(decodeNetwork(networkObject(102)).value)
	b.drain()
	equal(t, b.binding("p").Port.Segment.ID, 102)
}

func TestBadObjectsSpoilNothingElse(t *testing.T) {
	b := newBench()
	b.db.groups["g"] = modelGroup{id: "g", rules: []modelRule{{id: "bad", group: "g", protocol: "smoke"}, {id: "good", group: "g"}}}
	b.plug(guest("known", 1, "here", "g"))
	b.resync()
	b.drain()
	equal(t, len(b.groups["g"].view.Rules), 1)
	equal(t, b.groups["g"].view.Unreadable, []string{"bad"})
	equal(t, len(b.logs.AllEntries()), 1)

	spoil := func(p modelPort) json.RawMessage { return bytes.ReplaceAll(p.object(), []byte(p.mac()), []byte("?")) }
	b.needs.add(needPort, "known", true)
	b.follow("bad")
	b.follow("good")
	b.answer(b.startPull(), []json.RawMessage{spoil(b.db.ports["known"]), spoil(guest("bad", 2, "here")), guest("good", 3, "here").object()})
	equal(t, b.binding("known").State, source.Bound)
	equal(t, b.binding("good").State, source.Bound)
	equal(t, strings.Contains(b.binding("bad").Reason, "mac_address"), true)

	b.needs.add(needPort, "known", true)
	b.answer(b.startPull(), []json.RawMessage{[]byte("7")})
	equal(t, b.binding("known").State, source.Bound)
	equal(t, b.drain(), 0)
}

func TestMemoryDoesNotGrowWithTheCloud(t *testing.T) {
	b := newBench()
	b.follow("p")
	overtaken, d := b.startPull(), decodePort(guest("x", 1, "there", "g").object(), "here")
	for i := range 5 * recentSize {
		d.ID = fmt.Sprint(i)
		d.value.ID = d.ID
		b.putPort(d, pushed)
		b.deleteRule(d.ID)
	}
	equal(t, len(b.ports), 0)
	equal(t, max(len(b.tombstones.young)+len(b.tombstones.old), len(b.deleted.young)+len(b.deleted.old)) <= 2*recentSize, true)
	// Its port may have been deleted since, and the deletion forgotten.
	b.answer(overtaken, []json.RawMessage{guest("p", 1, "here").object()})
	equal(t, b.binding("p").State, source.Pending)
	equal(t, b.drain(), 1)
}

// reads is all that the agent can see.
type reads struct {
	Ports     map[string]source.Binding
	Groups    map[string]source.SecurityGroup
	Members   map[string][]resource.AddressPair
	Addresses map[string][]netip.Prefix
}

func (b *bench) read() reads {
	r := reads{map[string]source.Binding{}, map[string]source.SecurityGroup{}, map[string][]resource.AddressPair{}, map[string][]netip.Prefix{}}
	for id, fp := range b.followed {
		r.Ports[id] = fp.binding
		for _, group := range fp.binding.Port.SecurityGroups {
			r.Groups[group] = b.groups[group].view
			for _, rule := range r.Groups[group].Rules {
				if id := rule.RemoteGroupID; id != "" {
					r.Members[id] = b.members[id].read()
				}
				if id := rule.RemoteAddressGroupID; id != "" {
					r.Addresses[id] = b.addressGroups[id].prefixes
				}
			}
		}
	}
	return r
}

// checkTold fails if something that was readable has changed without a notification.
func checkTold[T any](t *rapid.T, before, after map[string]T, told []string) {
	for id, was := range before {
		if now, ok := after[id]; ok && !slices.Contains(told, id) {
			equal(t, now, was)
		}
	}
}

// TestAnyOrderConverges delays, reorders, repeats and loses pushes and pulls. The cache must end as one
// that starts afresh, having told of every change.
func TestAnyOrderConverges(t *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		must(0, seed.Value.Set("1"))
	}
	groupIDs := rapid.SampledFrom([]string{"g0", "g1", "g2"})
	rapid.Check(t, func(t *rapid.T) {
		b, serial := newBench(), 0
		for _, id := range []string{"g0", "g1", "g2"} {
			b.db.groups[id] = modelGroup{id: id}
		}
		b.db.addressGroups["a"] = modelAddressGroup{id: "a"}
		var pushes, answers []func()
		ids, deleted := []string{"p0", "p1", "p2", "p3"}, set.Of[string]()
		take := func(from *[]func(), repeat bool) {
			if len(*from) > 0 {
				i := rapid.IntRange(0, len(*from)-1).Draw(t, "which")
				deliver := (*from)[i]
				if !repeat {
					*from = slices.Delete(*from, i, i+1)
				}
				deliver()
			}
		}
		last := b.read()
		actions := map[string]func(*rapid.T){
			"update port": func(t *rapid.T) {
				id := rapid.SampledFrom(ids).Draw(t, "port")
				if deleted.Has(id) {
					return
				}
				serial++
				p := guest(id, rapid.IntRange(1, 3).Draw(t, "address"), rapid.SampledFrom([]string{"here", "there"}).Draw(t, "host"),
					rapid.SliceOfN(groupIDs, 0, 2).Draw(t, "groups")...)
				p.revision = serial
				b.db.ports[id] = p
				pushes = append(pushes, func() { b.push(p) })
			},
			"delete port": func(t *rapid.T) {
				i := rapid.IntRange(0, len(ids)-1).Draw(t, "port")
				id := ids[i]
				serial++
				ids[i] = fmt.Sprint("q", serial)
				deleted.Add(id)
				delete(b.db.ports, id)
				pushes = append(pushes, func() { b.deletePort(id) })
			},
			"add rule": func(t *rapid.T) {
				g := b.db.groups[groupIDs.Draw(t, "group")]
				serial++
				r := modelRule{id: fmt.Sprint("r", serial), group: g.id, addressGroup: "a"}
				if rapid.IntRange(0, 3).Draw(t, "kind") > 0 {
					r.addressGroup, r.remoteGroup = "", groupIDs.Draw(t, "remote")
				}
				g.revision, g.rules = serial, append(slices.Clone(g.rules), r)
				b.db.groups[g.id] = g
				pushes = append(pushes, func() { b.putRule(decodeRule(r.object())) }, func() { b.putGroup(decodeGroup(g.object()), pushed) })
			},
			"delete rule": func(t *rapid.T) {
				if g := b.db.groups[groupIDs.Draw(t, "group")]; len(g.rules) > 0 {
					id := g.rules[0].id
					serial++
					g.revision, g.rules = serial, g.rules[1:]
					b.db.groups[g.id] = g
					pushes = append(pushes, func() { b.deleteRule(id) })
				}
			},
			"change addresses": func(*rapid.T) {
				serial++
				g := modelAddressGroup{id: "a", revision: serial, addresses: []string{fmt.Sprintf("192.0.2.%d/32", serial%3)}}
				b.db.addressGroups["a"] = g
				pushes = append(pushes, func() { b.putAddressGroup(decodeAddressGroup(g.object()), pushed) })
			},
			"follow":  func(t *rapid.T) { b.follow(rapid.SampledFrom(ids).Draw(t, "port")) },
			"forget":  func(t *rapid.T) { b.forget(rapid.SampledFrom(ids).Draw(t, "port")) },
			"deliver": func(*rapid.T) { take(&pushes, false) },
			"repeat":  func(*rapid.T) { take(&pushes, true) },
			"answer":  func(*rapid.T) { take(&answers, false) },
			"pull": func(*rapid.T) {
				if p := b.startPull(); p != nil {
					objects := b.db.pull(p.args())
					answers = append(answers, func() { b.answer(p, objects) })
				}
			},
			"catch up": func(*rapid.T) { b.drain() },
			"gap": func(t *rapid.T) {
				if rapid.IntRange(0, 3).Draw(t, "odds") == 0 {
					pushes = nil
					b.resync()
				}
			},
			"": func(t *rapid.T) {
				b.settle()
				now, told := b.read(), b.changes.take()
				checkTold(t, last.Ports, now.Ports, told.Ports)
				checkTold(t, last.Groups, now.Groups, told.SecurityGroups)
				checkTold(t, last.Members, now.Members, told.Members)
				checkTold(t, last.Addresses, now.Addresses, told.AddressGroups)
				last = now
			},
		}
		for range 4 {
			t.Repeat(actions)
		}
		for len(pushes)+len(answers) > 0 {
			take(&answers, false)
			b.settle()
			take(&pushes, false)
			b.settle()
		}
		b.drain()

		fresh := newBench()
		fresh.db = b.db
		for id := range b.followed {
			fresh.follow(id)
		}
		fresh.drain()
		equal(t, b.read(), fresh.read())
		for id := range b.ports {
			b.deletePort(id)
		}
		b.drain()
		equal(t, len(b.local)+len(b.groups)+len(b.members)+len(b.addressGroups)+len(b.waiting), 0)
	})
}

func FuzzObjects(f *testing.F) {
	f.Add([]byte(guest("p", 1, "here", "g").object()))
	f.Add([]byte(networkObject(5)))
	f.Add([]byte(modelRule{id: "r", group: "g", protocol: "6"}.object()))
	f.Add([]byte(modelGroup{id: "g", rules: []modelRule{{id: "r", group: "g", remoteGroup: "g"}}}.object()))
	f.Add([]byte(modelAddressGroup{id: "a", addresses: []string{"192.0.2.1/24"}}.object()))
	f.Fuzz(func(t *testing.T, raw []byte) {
		testlab.BoundAllocations(t, len(raw))
		b := newBench()
		b.plug(guest("p", 1, "here", "g"))
		b.putPort(decodePort(raw, "here"), pushed)
		b.putNetwork(decodeNetwork(raw).value)
		b.putGroup(decodeGroup(raw), pushed)
		b.putRule(decodeRule(raw))
		b.putAddressGroup(decodeAddressGroup(raw), pushed)
		b.drain()
		if p := b.read().Ports["p"]; p.State == source.Pending || p.State == source.Bound && !validSegment(p.Port.Segment) {
			t.Errorf("got %+v", p)
		}
	})
}

// BenchmarkForeignPush is the cost of each change to a port elsewhere in the cloud, without its envelope.
func BenchmarkForeignPush(b *testing.B) {
	c, raw := newBench(), guest("p", 1, "there").object()
	for b.Loop() {
		c.putPort(decodePort(raw, "here"), pushed)
		c.settle()
	}
}

// BenchmarkFollow is the time until a port that was fetched ahead is Bound, beside 2,000 others.
func BenchmarkFollow(b *testing.B) {
	c := newBench()
	for i := range 2000 {
		c.push(guest(fmt.Sprint(i), i, "here", "g"))
	}
	c.drain()
	for b.Loop() {
		c.follow("1")
		c.settle()
		c.forget("1")
		c.settle()
	}
}
