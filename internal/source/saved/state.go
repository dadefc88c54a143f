package saved

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"
	"slices"

	"github.com/l2agent/l2agent/internal/base/sorted"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// state is all that is saved: lists of several kinds, each list under an id. The kinds' names and their items' fields
// are the stored format.
type state struct {
	// These have one item for each id. A trunk's id is its parent port's.
	ports  *column[port]
	groups *column[group]
	trunks *column[trunk]
	// These are by group.
	rules         *column[source.SecurityGroupRule]
	members       *column[resource.AddressPair]
	addressGroups *column[netip.Prefix]
	// flood and fdb are by network, and peers by type of tunnel.
	flood, peers *column[netip.Addr]
	fdb          *column[source.FDBEntry]
	// dvrMACs has the lists ownMAC and otherMACs.
	dvrMACs *column[resource.MAC]
}

const ownMAC, otherMACs = "own", "others"

type port struct {
	Port      resource.Port
	Related   resource.Related
	Migrating bool
	TakenMACs []resource.MAC
	// Profile stands in for that of Related, which does not let itself be written.
	Profile json.RawMessage `json:",omitempty"`
}

func portOf(b source.Binding) port {
	p := port{Port: b.Port, Related: b.Related, Migrating: b.Migrating, TakenMACs: b.TakenMACs}
	if !b.Related.Profile.IsEmpty() {
		_ = b.Related.Profile.Decode(&p.Profile) // Any profile fits.
	}
	p.Related.Profile = resource.Profile{}
	return p
}

func (p port) binding() source.Binding {
	p.Related.Profile, _ = resource.ParseProfile(p.Profile) // It was one when it was saved.
	return source.Binding{State: source.Bound, Saved: true, Port: p.Port, Related: p.Related, Migrating: p.Migrating, TakenMACs: p.TakenMACs}
}

type group struct {
	Name       string
	Stateful   bool
	Unreadable []string
}

type trunk struct {
	ID       string
	Subports []subport
}

type subport struct {
	PortID           string
	SegmentationType string
	SegmentationID   int
}

func newState() state {
	return state{
		ports: newSingleColumn[port]("port"), groups: newSingleColumn[group]("security_group"),
		trunks: newSingleColumn[trunk]("trunk"), rules: newColumn("rules", compareRules),
		members: newColumn("members", source.ComparePairs), addressGroups: newColumn("address_group", netip.Prefix.Compare),
		flood: newColumn("flood", netip.Addr.Compare), peers: newColumn("peers", netip.Addr.Compare),
		fdb: newColumn(fdbKind, source.CompareEntries), dvrMACs: newColumn("dvr_macs", source.CompareMACs),
	}
}

// fdbKind is the one kind whose items allow nothing. They only say where a frame goes, and change all the time.
const fdbKind = "fdb"

// compareOnly is for lists of one item, which need no order.
func compareOnly[T any](a, b T) int {
	if reflect.DeepEqual(a, b) {
		return 0
	}
	return -1
}

func compareRules(a, b source.SecurityGroupRule) int {
	if a == b {
		return 0
	}
	return cmp.Or(cmp.Compare(a.ID, b.ID), -1)
}

// listKey names a list.
type listKey struct {
	Kind string `json:"kind"`
	ID   string `json:"id"`
}

// restore fills an empty state from the files' lists, and returns the edits that would make it anew.
func (s state) restore(lists map[listKey][]json.RawMessage) ([]edit, error) {
	type restorer interface {
		restore(key listKey, items []json.RawMessage) (edit, error)
	}
	byKind := map[string]restorer{
		s.ports.kind: s.ports, s.groups.kind: s.groups, s.trunks.kind: s.trunks, s.rules.kind: s.rules, s.members.kind: s.members,
		s.addressGroups.kind: s.addressGroups, s.flood.kind: s.flood, s.peers.kind: s.peers, s.fdb.kind: s.fdb, s.dvrMACs.kind: s.dvrMACs,
	}
	var edits []edit
	for key, items := range lists {
		if byKind[key.Kind] == nil {
			return nil, fmt.Errorf("it has a list of the unknown kind %.40q", key.Kind)
		}
		e, err := byKind[key.Kind].restore(key, items)
		if err != nil {
			return nil, fmt.Errorf("its list %s %.64q cannot be read: %w", key.Kind, key.ID, err)
		}
		e.show()
		edits = append(edits, e)
	}
	return edits, nil
}

// column holds the lists of one kind. They are sorted, shared with the live Source, and never changed.
// An empty list is left out.
type column[T any] struct {
	kind string
	// compare is 0 only for items that are the same in all.
	compare    func(a, b T) int
	difference func(old, next []T, compare func(a, b T) int) (removed, added []T)
	// next is ahead of shown, which the agent reads, while an update is under way.
	next, shown map[string][]T
}

func newColumn[T comparable](kind string, compare func(a, b T) int) *column[T] {
	return &column[T]{kind: kind, compare: compare, difference: sorted.Difference[T], next: map[string][]T{}, shown: map[string][]T{}}
}

// newSingleColumn is for lists of one item.
func newSingleColumn[T any](kind string) *column[T] {
	return &column[T]{kind: kind, compare: compareOnly[T], difference: sorted.DifferenceFunc[T], next: map[string][]T{}, shown: map[string][]T{}}
}

func (c *column[T]) has(id string) bool { return len(c.next[id]) > 0 }

// set replaces a list as part of an update, and reports whether it differs.
func (c *column[T]) set(u *update, id string, list ...T) bool {
	removed, added := c.difference(c.next[id], list, c.compare)
	put(c.next, id, list) // If it is the same, this spares the next comparison.
	if len(removed)+len(added) == 0 {
		return false
	}
	u.edits = append(u.edits, listEdit[T]{entry[T]{listKey{c.kind, id}, removed, added}, c, list})
	return true
}

// keepOnly removes the lists that are not wanted.
func (c *column[T]) keepOnly(u *update, wanted func(id string) bool) {
	for id := range c.next {
		if !wanted(id) {
			c.set(u, id)
		}
	}
}

func (c *column[T]) restore(key listKey, items []json.RawMessage) (edit, error) {
	list := make([]T, len(items))
	for i, item := range items {
		if err := json.Unmarshal(item, &list[i]); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(list, c.compare)
	put(c.next, key.ID, list)
	return listEdit[T]{entry[T]{listKey: key, Add: list}, c, list}, nil
}

func put[T any](lists map[string][]T, id string, list []T) {
	if len(list) == 0 {
		delete(lists, id)
	} else {
		lists[id] = list
	}
}

// entry is how the files have a change to a list.
type entry[T any] struct {
	listKey
	Remove []T `json:"remove,omitempty"`
	Add    []T `json:"add,omitempty"`
}

// edit is a change to a list of any kind. As JSON it is an entry.
type edit interface {
	key() listKey
	// revokes reports whether losing the edit could allow more than the agent did.
	revokes() bool
	// whole returns the edit that makes the resulting list from nothing, or nil if that is empty.
	whole() edit
	// show lets the agent read the result.
	show()
}

type listEdit[T any] struct {
	entry[T]
	column *column[T]
	result []T
}

func (e listEdit[T]) key() listKey  { return e.listKey }
func (e listEdit[T]) revokes() bool { return len(e.Remove) > 0 && e.Kind != fdbKind }
func (e listEdit[T]) show()         { put(e.column.shown, e.ID, e.result) }

func (e listEdit[T]) whole() edit {
	if len(e.result) == 0 {
		return nil
	}
	e.Remove = nil
	e.Add = e.result
	return e
}
