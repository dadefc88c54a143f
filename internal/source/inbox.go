package source

import (
	"sync"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/wake"
)

// Inbox merges a Source's changes until they are read. Being sets, it never outgrows the host.
type Inbox struct {
	// Bell rings at each change. Others may ring it too.
	Bell wake.Bell

	mu                                             sync.Mutex
	all, peers                                     bool
	ports, groups, members, addressGroups, remotes set.Set[string]
}

// NewInbox returns an empty Inbox.
func NewInbox() *Inbox {
	return &Inbox{
		Bell: wake.NewBell(), ports: set.Of[string](), groups: set.Of[string](), members: set.Of[string](),
		addressGroups: set.Of[string](), remotes: set.Of[string](),
	}
}

// Notify is for Source.Run.
func (in *Inbox) Notify(c Change) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.all = in.all || c.All
	in.peers = in.peers || c.Peers
	in.ports.Add(c.Ports...)
	in.groups.Add(c.SecurityGroups...)
	in.members.Add(c.Members...)
	in.addressGroups.Add(c.AddressGroups...)
	in.remotes.Add(c.Remotes...)
	in.Bell.Ring()
}

// Take returns all that has changed since the last call.
func (in *Inbox) Take() Change {
	in.mu.Lock()
	defer in.mu.Unlock()
	c := Change{
		All:            in.all,
		Peers:          in.peers,
		Ports:          set.Sorted(in.ports.Take()),
		SecurityGroups: set.Sorted(in.groups.Take()),
		Members:        set.Sorted(in.members.Take()),
		AddressGroups:  set.Sorted(in.addressGroups.Take()),
		Remotes:        set.Sorted(in.remotes.Take()),
	}
	in.all = false
	in.peers = false
	return c
}
