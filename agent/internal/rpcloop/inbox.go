package rpcloop

import (
	"sync"

	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/source"
)

type set[T comparable] map[T]struct{}

func (s set[T]) add(items ...T) {
	for _, item := range items {
		s[item] = struct{}{}
	}
}

func (s set[T]) has(item T) bool {
	_, ok := s[item]
	return ok
}

// take returns the set and leaves an empty one. Clearing it instead would leave later, smaller rounds
// to walk over all the room that a large one needed.
func take[T comparable](s *set[T]) set[T] {
	taken := *s
	*s = set[T]{}
	return taken
}

// news is what other goroutines have marked since the last pass. Being sets, it never outgrows the host.
type news struct {
	all, peers                                     bool
	ports, groups, members, addressGroups, remotes set[string]
}

func noNews() news {
	return news{ports: set[string]{}, groups: set[string]{}, members: set[string]{}, addressGroups: set[string]{}, remotes: set[string]{}}
}

type inbox struct {
	bell wake.Bell
	mu   sync.Mutex
	news news
}

func (in *inbox) notify(c source.Change) {
	in.mu.Lock()
	n := &in.news
	n.all, n.peers = n.all || c.All, n.peers || c.Peers
	n.ports.add(c.Ports...)
	n.groups.add(c.SecurityGroups...)
	n.members.add(c.Members...)
	n.addressGroups.add(c.AddressGroups...)
	n.remotes.add(c.Remotes...)
	in.mu.Unlock()
	in.bell.Ring()
}

func (in *inbox) port(id string) { in.notify(source.Change{Ports: []string{id}}) }

func (in *inbox) take() news {
	in.mu.Lock()
	defer in.mu.Unlock()
	taken := in.news
	in.news = noNews()
	return taken
}
