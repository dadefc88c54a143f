package standalone

import (
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// footprint is all of a linked port that bears on other ports, or on other hosts.
type footprint struct {
	id, host, network string
	mac               resource.MAC
	up                bool
	ips               []resource.FixedIP
	pairs             []resource.AddressPair
	groups            []string
}

func footprintsOf(ports []*port) []footprint {
	footprints := make([]footprint, len(ports))
	for i, p := range ports {
		footprints[i] = footprint{p.ID, p.host, p.NetworkID, p.MAC, p.AdminStateUp, p.FixedIPs, p.AllowedAddressPairs, p.SecurityGroups}
	}
	return footprints
}

func (f footprint) equal(g footprint) bool {
	return f.id == g.id && f.host == g.host && f.network == g.network && f.mac == g.mac && f.up == g.up &&
		slices.Equal(f.ips, g.ips) && slices.Equal(f.pairs, g.pairs) && slices.Equal(f.groups, g.groups)
}

// differing returns the footprints that only one of two lists has.
func differing(old, next []footprint) (gone, come []footprint) {
	left := make(map[string]*footprint, len(old))
	for i := range old {
		left[old[i].id] = &old[i]
	}
	for _, f := range next {
		if was := left[f.id]; was != nil && was.equal(f) {
			delete(left, f.id)
		} else {
			come = append(come, f)
		}
	}
	for _, f := range left {
		gone = append(gone, *f)
	}
	return gone, come
}

// shares is what some ports add to a view's lists, in no order and with repeats.
type shares struct {
	// members is by group, and the others by network.
	members map[string][]resource.AddressPair
	flood   map[string][]netip.Addr
	fdb     map[string][]source.FDBEntry
}

// sharesOf leaves out the groups and networks for which the view has no list.
func (v *view) sharesOf(ports []footprint) shares {
	s := shares{map[string][]resource.AddressPair{}, map[string][]netip.Addr{}, map[string][]source.FDBEntry{}}
	for _, p := range ports {
		for _, id := range p.groups {
			if _, wanted := v.members[id]; wanted {
				s.addMember(id, p)
			}
		}
		_, wanted := v.remotes[p.network]
		if endpoint, reachable := v.endpoints[p.host]; wanted && reachable && p.up {
			s.addRemote(p, endpoint)
		}
	}
	return s
}

func (s shares) addMember(group string, p footprint) {
	members := s.members[group]
	for _, ip := range p.ips {
		members = append(members, resource.AddressPair{MAC: p.mac, Prefix: netip.PrefixFrom(ip.Addr, ip.Addr.BitLen())})
	}
	s.members[group] = append(members, p.pairs...)
}

func (s shares) addRemote(p footprint, endpoint netip.Addr) {
	s.flood[p.network] = append(s.flood[p.network], endpoint)
	for _, ip := range p.ips {
		s.fdb[p.network] = append(s.fdb[p.network], source.FDBEntry{MAC: p.mac, IP: ip.Addr, Endpoint: endpoint})
	}
	if len(p.ips) == 0 {
		s.fdb[p.network] = append(s.fdb[p.network], source.FDBEntry{MAC: p.mac, Endpoint: endpoint})
	}
}
