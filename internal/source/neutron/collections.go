package neutron

import (
	"maps"
	"slices"

	"github.com/l2agent/l2agent/internal/source"
)

// set holds ids. Its zero value is empty and ready for use.
type set map[string]struct{}

func (s *set) add(ids ...string) {
	for _, id := range ids {
		if *s == nil {
			*s = set{}
		}
		(*s)[id] = struct{}{}
	}
}

func (s set) has(id string) bool {
	_, ok := s[id]
	return ok
}

func (s set) sorted() []string { return slices.Sorted(maps.Keys(s)) }

// stamp orders events, so that what the server pushed can be placed before or after the start of a call.
type stamp uint64

// clock hands out stamps, starting at 1.
type clock struct{ last stamp }

func (c *clock) tick() stamp {
	c.last++
	return c.last
}

// recentSize is the least that a recent remembers; it holds at most twice as much.
const recentSize = 4096

// recent remembers something about the ids that were heard of last, in bounded memory.
type recent[T any] struct {
	young, old map[string]T
	// oldEnd is when the last entry went into old.
	oldEnd stamp
	// forgotten is the latest time of which something may have been forgotten.
	forgotten stamp
}

func (r *recent[T]) put(id string, value T, now stamp) {
	if r.young == nil {
		r.young = map[string]T{}
	}
	r.young[id] = value
	if len(r.young) >= recentSize {
		r.old, r.young = r.young, nil
		r.forgotten, r.oldEnd = r.oldEnd, now
	}
}

func (r *recent[T]) get(id string) (T, bool) {
	value, ok := r.young[id]
	if !ok {
		value, ok = r.old[id]
	}
	return value, ok
}

// changes gathers what the agent has not been told yet.
type changes struct {
	ports, groups, members, addressGroups, remotes set
	peers, ready                                   bool
}

func (c *changes) empty() bool {
	return len(c.ports)+len(c.groups)+len(c.members)+len(c.addressGroups)+len(c.remotes) == 0 && !c.peers && !c.ready
}

func (c *changes) take() source.Change {
	change := source.Change{
		Ports: c.ports.sorted(), SecurityGroups: c.groups.sorted(), Members: c.members.sorted(),
		AddressGroups: c.addressGroups.sorted(), Remotes: c.remotes.sorted(), Peers: c.peers,
	}
	*c = changes{}
	return change
}
