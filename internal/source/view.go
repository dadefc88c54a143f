package source

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/rpc/resource"
)

// Verifier is a Source that can be asked afresh. Unlike a Source's methods, these wait for the answer.
type Verifier interface {
	// Verify lists where the Source differs from its server, and names what it cannot check. It changes nothing.
	Verify(ctx context.Context) (differences []Difference, unchecked []string, err error)
	// Resync takes everything from the server again, and lists what has changed by then.
	Resync(ctx context.Context) ([]Difference, error)
}

// View is what a Source says about some ports, and about all that their filters depend on.
type View struct {
	Ports         map[string]Binding
	Groups        map[string]SecurityGroup
	Members       map[string][]resource.AddressPair
	AddressGroups map[string][]netip.Prefix
	// Remotes, by network, and Peers are set only by a Source that can read them without a write.
	Remotes map[string]Remotes
	Peers   []netip.Addr
}

// Reader is the part of a Source that a View is made from.
type Reader interface {
	Port(id string) Binding
	SecurityGroup(id string) (SecurityGroup, bool)
	Members(groupID string) []resource.AddressPair
	AddressGroup(id string) []netip.Prefix
}

// ViewOf reads the given ports, their groups, and what the groups' rules name.
func ViewOf(r Reader, portIDs []string) View {
	v := View{
		Ports: map[string]Binding{}, Groups: map[string]SecurityGroup{}, Remotes: map[string]Remotes{},
		Members: map[string][]resource.AddressPair{}, AddressGroups: map[string][]netip.Prefix{},
	}
	groups := set.Of[string]()
	for _, id := range portIDs {
		v.Ports[id] = r.Port(id)
		groups.Add(v.Ports[id].Port.SecurityGroups...)
	}
	for id := range groups {
		group, known := r.SecurityGroup(id)
		if !known {
			continue
		}
		v.Groups[id] = group
		for _, rule := range group.Rules {
			if remote := rule.RemoteGroupID; remote != "" {
				v.Members[remote] = r.Members(remote)
			}
			if remote := rule.RemoteAddressGroupID; remote != "" {
				v.AddressGroups[remote] = r.AddressGroup(remote)
			}
		}
	}
	return v
}

// inFlightPause is the time that a change gets to reach the host before it counts as lost.
const inFlightPause = 2 * time.Second

// Lasting has compare look at the ports and, after a pause, again at those that differ. It returns what was the
// same difference both times, which leaves out a change that was only on its way.
func Lasting(ctx context.Context, portIDs []string, compare func(portIDs []string) ([]Difference, error)) ([]Difference, error) {
	first, err := compare(portIDs)
	if err != nil || len(first) == 0 {
		return nil, err
	}
	suspects := set.Of[string]()
	seen := set.Of[Mismatch]()
	for _, d := range first {
		suspects.Add(d.Ports...)
		seen.Add(d.Mismatch)
	}
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-time.After(inFlightPause):
	}
	second, err := compare(set.Sorted(suspects))
	return slices.DeleteFunc(second, func(d Difference) bool { return !seen.Has(d.Mismatch) }), err
}
