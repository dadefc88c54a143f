package neutron

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// group is a security group of a local port.
//
// Deleting a rule pushes only the rule, so a pushed group may list rules that are gone, and may lack
// rules that overtook it. Pushes therefore only add rules; deletions and pulls remove them.
type group struct {
	loaded   bool
	revision int64
	name     string
	stateful bool
	rules    map[string]heldRule

	// view is what the agent reads, and the sets are the groups that its rules name.
	view                        source.SecurityGroup
	remoteGroups, addressGroups set.Set[string]
}

type heldRule struct {
	source.SecurityGroupRule
	added stamp
	// bad marks a rule that is held only so that it is logged once.
	bad bool
}

// members counts the ports that have each address of a remote group.
type members struct {
	loaded bool
	counts map[resource.AddressPair]int
	// view is nil when it must be made again.
	view []resource.AddressPair
}

type addressGroup struct {
	loaded   bool
	revision int64
	prefixes []netip.Prefix
}

func (c *cache) isDeleted(id string) bool {
	_, deleted := c.deleted.get(id)
	return deleted
}

func (c *cache) markDeleted(id string) { c.deleted.put(id, struct{}{}, c.tick()) }

// markLoaded lets the ports that wait for a group look again.
func (c *cache) markLoaded(loaded *bool) {
	if !*loaded {
		*loaded = true
		c.wakeWaiting()
	}
}

func (c *cache) wakeWaiting() {
	for id := range c.waiting {
		c.dirtyPorts.Add(id)
	}
}

func (c *cache) putGroup(d decoded[groupContent], began stamp) {
	g := c.groups[d.ID]
	if g == nil {
		return
	}
	if began == pushed && d.err != nil {
		return
	}
	c.markLoaded(&g.loaded)
	c.dirtyGroups.Add(d.ID)
	if d.err != nil || d.Revision < g.revision || c.isDeleted(d.ID) {
		return
	}
	g.revision = d.Revision
	g.name = d.value.name
	g.stateful = d.value.stateful
	listed := set.Of[string]()
	for _, r := range d.value.rules {
		listed.Add(r.ID)
		r.value.group = d.ID
		c.putRule(r)
	}
	for id, r := range g.rules {
		switch {
		case listed.Has(id):
		case r.added < began:
			delete(g.rules, id)
		default:
			c.needs.add(needGroup, d.ID, false)
		}
	}
}

// clearGroup makes a group that does not exist allow nothing.
func (c *cache) clearGroup(id string) {
	if g := c.groups[id]; g != nil {
		clear(g.rules)
		c.markLoaded(&g.loaded)
		c.dirtyGroups.Add(id)
	}
}

func (c *cache) deleteGroup(id string) {
	c.markDeleted(id)
	c.clearGroup(id)
	// The server removes the rules that name it, without a word.
	for _, g := range c.groups {
		for ruleID, r := range g.rules {
			if r.RemoteGroupID == id {
				c.deleteRule(ruleID)
			}
		}
	}
}

func (c *cache) putRule(d decoded[rule]) {
	g := c.groups[d.value.group]
	if g == nil || c.isDeleted(d.ID) || c.isDeleted(d.value.group) {
		return
	}
	if _, held := g.rules[d.ID]; held {
		return // nothing that matters here can be changed in a rule
	}
	if d.err != nil {
		c.log.WithError(d.err).WithFields(logrus.Fields{"security_group": d.value.group, "rule": d.ID}).
			Error("security group rule not understood; it allows nothing")
	}
	g.rules[d.ID] = heldRule{SecurityGroupRule: d.value.SecurityGroupRule, added: c.tick(), bad: d.err != nil}
	c.dirtyGroups.Add(d.value.group)
}

func (c *cache) deleteRule(id string) {
	c.markDeleted(id)
	for groupID, g := range c.groups {
		if _, held := g.rules[id]; held {
			delete(g.rules, id)
			c.dirtyGroups.Add(groupID)
		}
	}
}

func (c *cache) publishGroup(id string) {
	g := c.groups[id]
	if g == nil || !g.loaded {
		return
	}
	view := source.SecurityGroup{ID: id, Name: g.name, Stateful: g.stateful}
	remoteGroups := set.Of[string]()
	addressGroups := set.Of[string]()
	for _, ruleID := range slices.Sorted(maps.Keys(g.rules)) {
		r := g.rules[ruleID]
		switch {
		case r.bad:
			view.Unreadable = append(view.Unreadable, ruleID)
			continue
		case r.RemoteGroupID != "":
			remoteGroups.Add(r.RemoteGroupID)
		case r.RemoteAddressGroupID != "":
			addressGroups.Add(r.RemoteAddressGroupID)
		}
		view.Rules = append(view.Rules, r.SecurityGroupRule)
	}
	// No Bound port has a group that is published for the first time.
	if g.view.ID != "" && !sameGroup(view, g.view) {
		c.markChanged(c.changes.groups, source.KindGroup, id)
	}
	if !maps.Equal(remoteGroups, g.remoteGroups) || !maps.Equal(addressGroups, g.addressGroups) {
		c.relink = true
		c.wakeWaiting()
	}
	g.view = view
	g.remoteGroups = remoteGroups
	g.addressGroups = addressGroups
}

func sameGroup(a, b source.SecurityGroup) bool {
	return a.Name == b.Name && a.Stateful == b.Stateful && slices.Equal(a.Rules, b.Rules) && slices.Equal(a.Unreadable, b.Unreadable)
}

// groupsKnown reports whether the groups, but for those in use already, are known with all that they name.
func (c *cache) groupsKnown(ids, inUse []string) bool {
	if !c.firewall {
		return true
	}
	for _, id := range ids {
		if slices.Contains(inUse, id) {
			continue
		}
		g := c.groups[id]
		if !g.loaded {
			return false
		}
		for remote := range g.remoteGroups {
			if !c.members[remote].loaded {
				return false
			}
		}
		for remote := range g.addressGroups {
			if !c.addressGroups[remote].loaded {
				return false
			}
		}
	}
	return true
}

// link starts to track what local ports need, and lets go of the rest.
func (c *cache) link() {
	if !c.relink || !c.firewall {
		return
	}
	c.relink = false
	groups := set.Of[string]()
	remoteGroups := set.Of[string]()
	addressGroups := set.Of[string]()
	for _, p := range c.local {
		if p.unbound == "" || p.rebinding {
			groups.Add(p.groups...)
		}
	}
	for _, fp := range c.followed {
		groups.Add(fp.binding.Port.SecurityGroups...)
	}
	track(c, needGroup, c.groups, groups, func(string) *group {
		return &group{stateful: true, rules: map[string]heldRule{}}
	})
	for _, g := range c.groups {
		for id := range g.remoteGroups {
			remoteGroups.Add(id)
		}
		for id := range g.addressGroups {
			addressGroups.Add(id)
		}
	}
	track(c, needAddressGroup, c.addressGroups, addressGroups, func(string) *addressGroup { return &addressGroup{} })
	if track(c, needMembers, c.members, remoteGroups, c.knownMembers) {
		for _, p := range c.ports {
			if p.placement == nil {
				c.store(*p)
			}
		}
	}
}

// track makes held have exactly the wanted ids, and reports whether it has let go of any.
func track[T any](c *cache, kind needKind, held map[string]*T, wanted set.Set[string], create func(id string) *T) (dropped bool) {
	for id := range held {
		if !wanted.Has(id) {
			delete(held, id)
			c.needs.remove(kind, id)
			dropped = true
		}
	}
	for id := range wanted {
		if held[id] == nil {
			held[id] = create(id)
			c.needs.add(kind, id, true)
		}
	}
	return dropped
}

// knownMembers starts a remote group with the ports that are kept for other reasons.
func (c *cache) knownMembers(id string) *members {
	m := &members{counts: map[resource.AddressPair]int{}}
	for _, p := range c.ports {
		if slices.Contains(p.groups, id) {
			for _, address := range p.addresses {
				m.counts[address]++
			}
		}
	}
	return m
}

// countMember adds a port's addresses to its groups, or takes them away.
func (c *cache) countMember(p *port, step int) {
	if p == nil {
		return
	}
	for _, id := range p.groups {
		m := c.members[id]
		if m == nil {
			continue
		}
		for _, address := range p.addresses {
			before := m.counts[address]
			m.counts[address] += step
			if before+step == 0 {
				delete(m.counts, address)
			}
			if m.loaded && (before == 0 || before+step == 0) {
				m.view = nil
				c.markChanged(c.changes.members, source.KindMembers, id)
			}
		}
	}
}

func (m *members) read() []resource.AddressPair {
	if m.view == nil && m.loaded {
		m.view = slices.SortedFunc(maps.Keys(m.counts), source.ComparePairs)
	}
	return m.view
}

// membersPulled ends a pull of a group's ports, which returned those in listed.
func (c *cache) membersPulled(id string, listed set.Set[string]) {
	m := c.members[id]
	if m == nil {
		return
	}
	if !m.loaded {
		c.markChanged(c.changes.members, source.KindMembers, id)
	}
	c.markLoaded(&m.loaded)
	// A port that is left out has left, or has just joined. Only its own revision can say which.
	for portID, p := range c.ports {
		if !listed.Has(portID) && slices.Contains(p.groups, id) {
			c.needs.add(needPort, portID, true)
		}
	}
}

func (c *cache) putAddressGroup(d decoded[[]netip.Prefix], began stamp) {
	g := c.addressGroups[d.ID]
	if g == nil || began == pushed && d.err != nil {
		return
	}
	c.addressGroupLoaded(d.ID, g)
	if d.err == nil && d.Revision >= g.revision && !c.isDeleted(d.ID) {
		g.revision = d.Revision
		c.setPrefixes(d.ID, d.value)
	}
}

func (c *cache) addressGroupLoaded(id string, g *addressGroup) {
	if !g.loaded {
		c.markChanged(c.changes.addressGroups, source.KindAddressGroup, id)
	}
	c.markLoaded(&g.loaded)
}

func (c *cache) setPrefixes(id string, prefixes []netip.Prefix) {
	g := c.addressGroups[id]
	if g == nil {
		return
	}
	c.addressGroupLoaded(id, g)
	if !slices.Equal(g.prefixes, prefixes) {
		g.prefixes = prefixes
		c.markChanged(c.changes.addressGroups, source.KindAddressGroup, id)
	}
}

func (c *cache) deleteAddressGroup(id string) {
	c.markDeleted(id)
	c.setPrefixes(id, nil)
}
