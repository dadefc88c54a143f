package rpcloop

import (
	"sync"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/source"
)

// inbox merges the Source's changes between two passes. Being sets, it never outgrows the host.
type inbox struct {
	// bell asks for a pass, for any reason.
	bell wake.Bell

	mu                                             sync.Mutex
	all, peers                                     bool
	ports, groups, members, addressGroups, remotes set.Set[string]
}

func newInbox() *inbox {
	return &inbox{
		bell: wake.NewBell(), ports: set.Of[string](), groups: set.Of[string](), members: set.Of[string](),
		addressGroups: set.Of[string](), remotes: set.Of[string](),
	}
}

func (in *inbox) notify(c source.Change) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.all = in.all || c.All
	in.peers = in.peers || c.Peers
	in.ports.Add(c.Ports...)
	in.groups.Add(c.SecurityGroups...)
	in.members.Add(c.Members...)
	in.addressGroups.Add(c.AddressGroups...)
	in.remotes.Add(c.Remotes...)
	in.bell.Ring()
}

func (in *inbox) take() source.Change {
	in.mu.Lock()
	defer in.mu.Unlock()
	c := source.Change{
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
