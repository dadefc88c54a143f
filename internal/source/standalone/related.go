package standalone

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/source/scope"
	"github.com/l2agent/l2agent/rpc/resource"
)

// related is the part of a model that only extensions use.
type related struct {
	subnets map[string]*subnet
	// subnetsOf holds each network's subnets, which linking sorts by address.
	subnetsOf map[string][]*subnet
	policies  map[string]*resource.QoSPolicy
	// logs holds the enabled ones, by the narrowest thing that they name.
	logs         map[logScope][]resource.Log
	logTargets   []logTarget
	associations []association
	// localIPs is by port, and filled in by linking.
	localIPs map[string][]resource.LocalIP
}

type subnet struct {
	resource.Subnet
	network string
	place   place
}

// logScope is a port, a group, or with neither every port.
type logScope struct{ port, group string }

// logTarget is a log that names both a port and a group.
type logTarget struct {
	logScope
	place place
}

type association struct {
	resource.LocalIP
	port  string
	place place
}

func newRelated() related {
	return related{
		subnets: map[string]*subnet{}, subnetsOf: map[string][]*subnet{}, policies: map[string]*resource.QoSPolicy{},
		logs: map[logScope][]resource.Log{}, localIPs: map[string][]resource.LocalIP{},
	}
}

func (m *model) linkRelated(r *reader) {
	for _, network := range slices.Sorted(maps.Keys(m.subnetsOf)) {
		subnets := m.subnetsOf[network]
		slices.SortStableFunc(subnets, func(a, b *subnet) int { return a.Prefix.Addr().Compare(b.Prefix.Addr()) })
		for i, s := range subnets[1:] {
			if before := subnets[i]; before.Prefix.Overlaps(s.Prefix) {
				r.fail(s.place, "cidr %s overlaps %s of the same network, at %s; change one", s.Prefix, before.Prefix, before.place)
			}
		}
	}
	m.findSubnets(r)
	ports := make(map[string]*port, len(m.ports))
	for _, p := range m.ports {
		ports[p.ID] = p
	}
	for _, l := range m.logTargets {
		if p := ports[l.port]; p != nil && !slices.Contains(p.SecurityGroups, l.group) {
			r.fail(l.place, "port %q is not in security group %q; add it, or remove resource_id or target_id", l.port, l.group)
		}
	}
	for _, a := range m.associations {
		if p := ports[a.port]; p != nil {
			m.associate(r, p, a)
		}
	}
}

func (m *model) findSubnets(r *reader) {
	for _, p := range m.ports {
		for i := range p.FixedIPs {
			m.findSubnet(r, p, &p.FixedIPs[i])
		}
	}
}

func (m *model) findSubnet(r *reader, p *port, ip *resource.FixedIP) {
	subnets := m.subnetsOf[p.NetworkID]
	at := m.defined[symbol{p.NetworkID, "address", ip.Addr.String()}]
	switch named := m.subnets[ip.SubnetID]; {
	case ip.SubnetID == "":
		i, exact := slices.BinarySearchFunc(subnets, ip.Addr, func(s *subnet, a netip.Addr) int { return s.Prefix.Addr().Compare(a) })
		if !exact {
			i--
		}
		if i >= 0 && subnets[i].Prefix.Contains(ip.Addr) {
			ip.SubnetID = subnets[i].ID
		}
	case named == nil && len(subnets) == 0:
		// On a network without subnets the id is only a label.
	case named == nil:
		r.fail(at, "there is no subnet %q; %s", ip.SubnetID, m.remedy(symbol{kind: "subnet", name: ip.SubnetID}))
	case named.network != p.NetworkID:
		r.fail(at, "subnet %q is on network %q, and the port on %q; correct or remove subnet_id", named.ID, named.network, p.NetworkID)
	case !named.Prefix.Contains(ip.Addr):
		r.fail(at, "%s is outside subnet %q, %s; correct the address, or remove subnet_id", ip.Addr, named.ID, named.Prefix)
	}
}

func (m *model) associate(r *reader, p *port, a association) {
	var fitting []netip.Addr
	for _, ip := range p.FixedIPs {
		if ip.Addr.Is4() == a.Addr.Is4() && (ip.Addr == a.FixedIP || !a.FixedIP.IsValid()) {
			fitting = append(fitting, ip.Addr)
		}
	}
	_, taken := m.defined[symbol{p.NetworkID, "address", a.Addr.String()}]
	switch {
	case taken:
		r.fail(a.place, "local_ip_address %s is a port's fixed address on network %q; choose a free one", a.Addr, p.NetworkID)
	case len(fitting) == 0 && a.FixedIP.IsValid():
		r.fail(a.place, "fixed_ip: port %q has no address %s of the family of %s; give one of its fixed_ips", p.ID, a.FixedIP, a.Addr)
	case len(fitting) == 0:
		r.fail(a.place, "port %q has no address of the family of %s; add one to its fixed_ips", p.ID, a.Addr)
	case len(fitting) > 1:
		r.fail(a.place, "port %q has several addresses; choose one with fixed_ip", p.ID)
	default:
		// A host can lead an address to one port only.
		m.defineIn(r, p.NetworkID, "local_ip_address", a.Addr.String()+" of host "+p.host, a.place)
		a.FixedIP = fitting[0]
		m.localIPs[p.ID] = append(m.localIPs[p.ID], a.LocalIP)
	}
}

// relatedTo gathers what bears on a port, of the given kinds.
func (m *model) relatedTo(p *port, kinds []resource.Kind) resource.Related {
	network := m.networks[p.NetworkID]
	rel := resource.Related{Network: resource.Network{ID: p.NetworkID, MTU: network.mtu}}
	if slices.Contains(kinds, resource.Subnets) {
		rel.Subnets = m.subnetsOfPort(p)
	}
	if slices.Contains(kinds, resource.QoSPolicies) {
		rel.QoSPolicy = m.policies[p.policy]
		if rel.QoSPolicy == nil && scope.TakesNetworkPolicy(p.DeviceOwner) {
			rel.QoSPolicy = m.policies[network.policy]
		}
	}
	if slices.Contains(kinds, resource.Logs) {
		rel.Logs = append(append(rel.Logs, m.logs[logScope{}]...), m.logs[logScope{port: p.ID}]...)
		for _, id := range p.SecurityGroups {
			rel.Logs = append(rel.Logs, m.logs[logScope{group: id}]...)
		}
		rel.Logs = sortedSet(rel.Logs, func(a, b resource.Log) int { return strings.Compare(a.ID, b.ID) })
	}
	if slices.Contains(kinds, resource.Projects) {
		rel.ProjectID = p.project
	}
	if slices.Contains(kinds, resource.Profiles) {
		rel.Profile = p.profile
	}
	if slices.Contains(kinds, resource.LocalIPs) {
		rel.LocalIPs = sortedSet(m.localIPs[p.ID], func(a, b resource.LocalIP) int { return cmp.Or(a.Addr.Compare(b.Addr), strings.Compare(a.ID, b.ID)) })
	}
	return rel
}

func (m *model) subnetsOfPort(p *port) (subnets []resource.Subnet) {
	for _, ip := range p.FixedIPs {
		if s := m.subnets[ip.SubnetID]; s != nil {
			subnets = append(subnets, s.Subnet)
		}
	}
	return sortedSet(subnets, func(a, b resource.Subnet) int { return strings.Compare(a.ID, b.ID) })
}
