package neutron

import (
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/source"
)

// changes gathers what the agent has not been told yet.
type changes struct {
	ports, groups, members, addressGroups, remotes set.Set[string]
	peers, ready                                   bool
}

func noChanges() changes {
	return changes{
		ports: set.Of[string](), groups: set.Of[string](), members: set.Of[string](),
		addressGroups: set.Of[string](), remotes: set.Of[string](),
	}
}

func (c *changes) empty() bool {
	return len(c.ports)+len(c.groups)+len(c.members)+len(c.addressGroups)+len(c.remotes) == 0 && !c.peers && !c.ready
}

func (c *changes) take() source.Change {
	change := source.Change{
		Ports: set.Sorted(c.ports), SecurityGroups: set.Sorted(c.groups), Members: set.Sorted(c.members),
		AddressGroups: set.Sorted(c.addressGroups), Remotes: set.Sorted(c.remotes), Peers: c.peers,
	}
	*c = noChanges()
	return change
}
