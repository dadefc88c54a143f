package history

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"github.com/l2agent/l2agent/internal/base/sorted"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/daemon/events"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// ReadShared compares the groups, members and networks that a Change names with what they were.
func (r *Recorder) ReadShared(c source.Change) {
	if c.All {
		c.SecurityGroups, c.Members = slices.Sorted(maps.Keys(r.known.Groups)), slices.Sorted(maps.Keys(r.known.Members))
		c.AddressGroups, c.Remotes = slices.Sorted(maps.Keys(r.known.AddressGroups)), slices.Sorted(maps.Keys(r.known.Remotes))
	}
	for _, id := range c.SecurityGroups {
		r.readGroup(id)
	}
	for _, id := range c.Members {
		r.readMembers(id)
	}
	for _, id := range c.AddressGroups {
		r.readAddressGroup(id)
	}
	for _, id := range c.Remotes {
		r.readRemotes(id)
	}
}

func (r *Recorder) readGroup(id string) {
	requests := r.requests(source.KindGroup, id)
	was, inUse := r.known.Groups[id]
	now, known := r.source.SecurityGroup(id)
	if !inUse || !known || reflect.DeepEqual(was, now) {
		return
	}
	r.known.Groups[id] = now
	r.followRemoteGroups()
	view := func(g source.SecurityGroup) source.View {
		return source.View{Groups: map[string]source.SecurityGroup{id: g}}
	}
	what := "the rules of group " + control.Group{ID: id, Name: now.Name}.String() + " changed"
	r.add(control.Event{Kind: control.EventGroup, ID: id, What: what, Requests: requests}, view(was), view(now))
}

// followRemoteGroups remembers the members of just those groups that a rule names.
func (r *Recorder) followRemoteGroups() {
	members, addresses := map[string][]resource.AddressPair{}, map[string][]netip.Prefix{}
	for _, g := range r.known.Groups {
		for _, rule := range g.Rules {
			follow(members, r.known.Members, rule.RemoteGroupID, r.source.Members)
			follow(addresses, r.known.AddressGroups, rule.RemoteAddressGroupID, r.source.AddressGroup)
		}
	}
	r.known.Members, r.known.AddressGroups = members, addresses
}

func follow[T any](now, before map[string][]T, id string, read func(string) []T) {
	if _, done := now[id]; done || id == "" {
		return
	}
	list, known := before[id]
	if !known {
		list = read(id)
	}
	now[id] = list
}

// naming returns the groups whose rules name a remote, as the Source has them now. It forgets a remote with its last rule.
func (r *Recorder) naming(remote string) (groups []string) {
	for _, id := range slices.Sorted(maps.Keys(r.known.Groups)) {
		g, _ := r.source.SecurityGroup(id)
		if slices.ContainsFunc(g.Rules, func(rule source.SecurityGroupRule) bool {
			return rule.RemoteGroupID == remote || rule.RemoteAddressGroupID == remote
		}) {
			groups = append(groups, id)
		}
	}
	return groups
}

func (r *Recorder) readMembers(id string) {
	e := control.Event{Kind: control.EventMembers, ID: id, What: "the members of a remote group changed", Requests: r.requests(source.KindMembers, id)}
	was, named := r.known.Members[id]
	now := r.source.Members(id)
	e.Related = r.naming(id)
	if !named || len(e.Related) == 0 {
		return
	}
	r.known.Members[id] = now
	gone, come := differing(was, now, source.ComparePairs, &e.MoreChanges)
	r.add(e, source.View{Members: map[string][]resource.AddressPair{id: gone}}, source.View{Members: map[string][]resource.AddressPair{id: come}})
}

func (r *Recorder) readAddressGroup(id string) {
	e := control.Event{Kind: control.EventMembers, ID: id, What: "an address group changed", Requests: r.requests(source.KindAddressGroup, id)}
	was, named := r.known.AddressGroups[id]
	now := r.source.AddressGroup(id)
	e.Related = r.naming(id)
	if !named || len(e.Related) == 0 {
		return
	}
	r.known.AddressGroups[id] = now
	gone, come := differing(was, now, netip.Prefix.Compare, &e.MoreChanges)
	r.add(e, source.View{AddressGroups: map[string][]netip.Prefix{id: gone}}, source.View{AddressGroups: map[string][]netip.Prefix{id: come}})
}

func (r *Recorder) readRemotes(id string) {
	e := control.Event{Kind: control.EventNetwork, ID: id, What: "its ports on other hosts changed", Requests: r.requests(source.KindNetwork, id)}
	was, inUse := r.known.Remotes[id]
	if !inUse {
		return
	}
	now := r.source.Remotes(id)
	r.known.Remotes[id] = now
	var gone, come source.Remotes
	gone.Flood, come.Flood = differing(was.Flood, now.Flood, netip.Addr.Compare, &e.MoreChanges)
	gone.FDB, come.FDB = differing(was.FDB, now.FDB, source.CompareEntries, &e.MoreChanges)
	r.add(e, source.View{Remotes: map[string]source.Remotes{id: gone}}, source.View{Remotes: map[string]source.Remotes{id: come}})
}

// add records an event with the differences between two views, if there are any.
func (r *Recorder) add(e control.Event, was, now source.View) {
	e.Changes = changesOf(source.Compare(was, now))
	if len(e.Changes) > 0 {
		r.pending = append(r.pending, e)
	}
}

// differing returns the first few items that only one of two sorted lists has, and adds the number of the rest to more.
func differing[T comparable](was, now []T, compare func(a, b T) int, more *int) (gone, come []T) {
	keep := func(list []T) []T {
		kept := min(len(list), events.MaxChanges)
		*more += len(list) - kept
		return list[:kept]
	}
	gone, come = sorted.Difference(was, now, compare)
	return keep(gone), keep(come)
}
