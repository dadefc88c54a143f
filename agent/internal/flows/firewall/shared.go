package firewall

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/sorted"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	maxRules   = 10_000
	maxMembers = 100_000
)

// groupKey is a group as the ports of one kind use it. A stateless group on a stateful port is stateful.
type groupKey struct {
	id        string
	stateless bool
}

func (k groupKey) kind() string {
	if k.stateless {
		return "stateless "
	}
	return ""
}

func (k groupKey) name() name { return name(pipeline.GroupName(k.id, k.stateless)) }

func (k groupKey) scope(part string) cookie.Scope {
	return cookie.Scope{Kind: cookie.SecurityGroup, ID: k.id, Part: k.kind() + part}
}

type group struct {
	ports int
	// rules holds what has been planned, by id, and is nil until then.
	rules map[string]source.SecurityGroupRule
}

// remoteKey is the addresses of one family in a security group or an address group.
type remoteKey struct {
	id           string
	addressGroup bool
	ipv6         bool
}

func remoteOf(r source.SecurityGroupRule) (remoteKey, bool) {
	id := cmp.Or(r.RemoteGroupID, r.RemoteAddressGroupID)
	return remoteKey{id, r.RemoteGroupID == "", r.IPv6}, id != ""
}

func (k remoteKey) scope(part string) cookie.Scope {
	if k.addressGroup {
		return cookie.Scope{Kind: cookie.Named, ID: "address-group " + k.id, Part: part}
	}
	return cookie.Scope{Kind: cookie.SecurityGroup, ID: k.id, Part: part}
}

// head returns the scope of the flows that the remote has even with no members.
func (k remoteKey) head() cookie.Scope {
	if k.ipv6 {
		return k.scope("IPv6 members")
	}
	return k.scope("IPv4 members")
}

func (k remoteKey) member(m resource.AddressPair) cookie.Scope {
	if m.MAC != (resource.MAC{}) {
		return k.scope("member " + m.Prefix.String() + " at " + m.MAC.String())
	}
	return k.scope("member " + m.Prefix.String())
}

func (k remoteKey) covers(item resource.AddressPair) bool {
	return item.Prefix.IsValid() && item.Prefix.Addr().Is6() == k.ipv6
}

// membersOf yields the member that each item of the remote's family makes.
func (k remoteKey) membersOf(items []resource.AddressPair) iter.Seq[resource.AddressPair] {
	return func(yield func(resource.AddressPair) bool) {
		for _, m := range items {
			if m.Prefix.Bits() != 0 {
				m.MAC = resource.MAC{}
			}
			m.Prefix = m.Prefix.Masked()
			if k.covers(m) && !yield(m) {
				return
			}
		}
	}
}

func (k remoteKey) name() name { return nameOf(k.head().Kind.String(), k.head().ID, k.head().Part) }

type remote struct {
	id    conjunction
	rules int
	// listed is the source's list as it was last planned.
	listed []resource.AddressPair
	// members counts the items of that list that make each member, and is nil until then. Only a prefix of length 0 has a MAC.
	members map[resource.AddressPair]int
}

// Shared returns, in a fixed order, the scopes of groups, rules and members that have changed since the
// last call. A scope with no flows has ended.
func (d *Planner) Shared() []pipeline.Update {
	if d.resend {
		for _, s := range d.ended {
			d.pending[s] = nil
		}
	}
	for key := range d.dirtyGroups.Take() {
		d.planGroup(key)
	}
	for key := range d.dirtyRemotes.Take() {
		if !d.planRemote(key) {
			d.dirtyRemotes.Add(key)
		}
	}
	d.resend = false
	if len(d.pending) == 0 {
		return nil
	}

	updates := make([]pipeline.Update, 0, len(d.pending))
	d.ended = nil
	for s, flows := range d.pending {
		updates = append(updates, pipeline.Update{Scope: s, Flows: flows})
		if len(flows) == 0 {
			d.ended = append(d.ended, s)
		}
	}
	d.pending = map[cookie.Scope][]flow.Flow{}
	slices.SortFunc(updates, func(a, b pipeline.Update) int {
		return cmp.Or(cmp.Compare(a.Scope.Kind, b.Scope.Kind), cmp.Compare(a.Scope.ID, b.Scope.ID), cmp.Compare(a.Scope.Part, b.Scope.Part))
	})
	return updates
}

func (d *Planner) planGroup(key groupKey) {
	g := d.groups[key]
	rules := map[string]source.SecurityGroupRule{}
	if g.ports == 0 {
		delete(d.groups, key)
		if d.usage[key.id] == nil {
			delete(d.lastKnown, key.id)
			delete(d.missing, key.id)
		}
		d.pending[key.scope("rules")] = nil
		d.setProblem(key.scope("rules"), "")
	} else {
		for _, r := range d.readRules(key) {
			rules[r.ID] = r
		}
		if g.rules == nil || d.resend {
			d.pending[key.scope("rules")] = []flow.Flow{anchor(key.name(), 0)}
		}
	}

	for id, old := range g.rules {
		if now, kept := rules[id]; kept && now == old {
			continue
		}
		d.setProblem(key.scope("rule "+id), "")
		if checkRule(old) == nil {
			d.pending[key.scope("rule "+id)] = nil
			d.countRule(old, -1)
		}
	}
	for id, r := range rules {
		old, had := g.rules[id]
		changed := !had || old != r
		if !changed && !d.resend {
			continue
		}
		if err := checkRule(r); err != nil {
			d.setProblem(key.scope("rule "+id), fmt.Sprintf("rule %s of group %s allows nothing, as %v; replace it", id, key.id, err))
			continue
		}
		added := 0
		if changed {
			added = 1
		}
		d.pending[key.scope("rule "+id)] = ruleFlows(key, r, d.countRule(r, added))
	}
	g.rules = rules
}

func (d *Planner) readRules(key groupKey) []source.SecurityGroupRule {
	sg, _ := d.readGroup(key.id)
	var problem string
	if len(sg.Rules) > maxRules {
		problem = fmt.Sprintf("group %s has %d rules, and those after %s allow nothing; give it at most %d",
			key.id, len(sg.Rules), sg.Rules[maxRules-1].ID, maxRules)
	}
	if len(sg.Unreadable) > 0 {
		problem = fmt.Sprintf("rule %s of group %s allows nothing, as it is not understood; see the log, and replace it", sg.Unreadable[0], key.id)
	}
	d.setProblem(key.scope("rules"), problem)
	return sg.Rules[:min(len(sg.Rules), maxRules)]
}

// countRule adds n to the number of rules that name r's remote, and returns its id, or 0 if r has none.
func (d *Planner) countRule(r source.SecurityGroupRule, n int) conjunction {
	key, ok := remoteOf(r)
	if !ok {
		return 0
	}
	rem := d.remotes[key]
	if rem == nil {
		rem = &remote{id: d.ids.take(key.name())}
		d.remotes[key] = rem
	}
	rem.rules += n
	if rem.rules == 0 || rem.members == nil {
		d.dirtyRemotes.Add(key)
	}
	return rem.id
}

// planRemote reports false if the source has forgotten the remote, whose members then stay as they were.
func (d *Planner) planRemote(key remoteKey) (settled bool) {
	rem := d.remotes[key]
	if rem.rules == 0 {
		delete(d.remotes, key)
		d.ids.release(rem.id)
		d.pending[key.head()] = nil
		d.planMembers(key, rem, nil)
		return true
	}
	if rem.members == nil || d.resend {
		d.pending[key.head()] = []flow.Flow{rem.id.flow(), anchor(key.name(), rem.id)}
	}
	if rem.members == nil {
		rem.members = map[resource.AddressPair]int{}
	}
	listed := d.readMembers(key)
	forgotten := len(rem.members) > 0 && !slices.ContainsFunc(listed, key.covers) && !d.isReferenced(key)
	if forgotten {
		listed = rem.listed
	}
	d.planMembers(key, rem, listed)
	return !forgotten
}

// planMembers plans the members in which a list differs from the last. A remote with too many has no flows for any.
func (d *Planner) planMembers(key remoteKey, rem *remote, listed []resource.AddressPair) {
	hadFlows := len(rem.members) <= maxMembers
	gone, come := rem.relist(key, listed)
	hasFlows := len(rem.members) <= maxMembers

	var problem string
	if !hasFlows {
		problem = fmt.Sprintf("the rules that name group %s allow nothing, as it has %d addresses of one family; give it at most %d",
			key.id, len(rem.members), maxMembers)
	}
	d.setProblem(key.head(), problem)

	if hadFlows {
		for m := range gone {
			d.pending[key.member(m)] = nil
		}
	}
	switch {
	case hasFlows && hadFlows && !d.resend:
		for m := range come {
			d.pending[key.member(m)] = memberFlows(rem.id, m)
		}
	case hasFlows:
		for m := range rem.members {
			d.pending[key.member(m)] = memberFlows(rem.id, m)
		}
	case hadFlows:
		for m := range rem.members {
			if !come.Has(m) {
				d.pending[key.member(m)] = nil
			}
		}
	}
}

// relist takes the source's new list, and returns the members that have gone and come with it.
func (rem *remote) relist(key remoteKey, listed []resource.AddressPair) (gone, come set.Set[resource.AddressPair]) {
	gone, come = set.Of[resource.AddressPair](), set.Of[resource.AddressPair]()
	removed, added := sorted.Difference(rem.listed, listed, source.ComparePairs)
	rem.listed = listed
	// Additions come first, so that a member that only passes from one item to another is in neither set.
	for m := range key.membersOf(added) {
		rem.members[m]++
		if rem.members[m] == 1 {
			come.Add(m)
		}
	}
	for m := range key.membersOf(removed) {
		rem.members[m]--
		if rem.members[m] == 0 {
			delete(rem.members, m)
			gone.Add(m)
		}
	}
	return gone, come
}

// isReferenced tells a remote that is empty from one that the source has forgotten, ahead of the change that
// takes away the last rule to name it.
func (d *Planner) isReferenced(key remoteKey) bool {
	for id := range d.usage {
		g, _ := d.source.SecurityGroup(id)
		if slices.ContainsFunc(g.Rules, func(r source.SecurityGroupRule) bool {
			named, _ := remoteOf(r)
			return named == key
		}) {
			return true
		}
	}
	return false
}

// readMembers returns the source's list, which has both families.
func (d *Planner) readMembers(key remoteKey) (listed []resource.AddressPair) {
	if !key.addressGroup {
		return d.source.Members(key.id)
	}
	for _, prefix := range d.source.AddressGroup(key.id) {
		listed = append(listed, resource.AddressPair{Prefix: prefix})
	}
	return listed
}
