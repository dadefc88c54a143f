package standalone

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/usertext"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// model is the whole description, for all hosts. It lives only until a view and an index have been made of it.
type model struct {
	// hosts holds the tunnel endpoints, or zero values.
	hosts         map[string]netip.Addr
	networks      map[string]network
	ports         []*port
	groups        map[string]source.SecurityGroup
	addressGroups map[string][]netip.Prefix
	related

	defined    map[symbol]place
	references []reference
	// derived holds the ids made up for rules, and namedRules those that were given.
	derived    set.Set[string]
	namedRules []string
}

type network struct {
	segment          resource.Segment
	up, portSecurity bool
	mtu              int
	policy           string
}

type port struct {
	resource.Port
	host, policy     string
	name, project    string
	profile          resource.Profile
	portSecuritySet  bool
	place, hostPlace place
}

// symbol is something of which there may be only one, overall or on a network.
type symbol struct{ network, kind, name string }

type reference struct {
	symbol
	at place
}

func newModel() *model {
	return &model{
		hosts: map[string]netip.Addr{}, networks: map[string]network{}, groups: map[string]source.SecurityGroup{},
		addressGroups: map[string][]netip.Prefix{}, defined: map[symbol]place{}, derived: set.Of[string](),
		related: newRelated(),
	}
}

func (m *model) define(r *reader, kind, name string, at place) { m.defineIn(r, "", kind, name, at) }

func (m *model) defineIn(r *reader, network, kind, name string, at place) {
	s := symbol{network, kind, name}
	switch first, twice := m.defined[s]; {
	case name == "":
	case !twice:
		m.defined[s] = at
	case network != "":
		r.fail(at, "%s %s is already used on network %q, at %s; change one", kind, name, network, first)
	default:
		r.fail(at, "%s %q is already used at %s; change or remove one", kind, name, first)
	}
}

func (m *model) refer(kind, name string, at place) {
	if name != "" {
		m.references = append(m.references, reference{symbol{kind: kind, name: name}, at})
	}
}

// link checks the references, and gives each port what it takes from its network.
// A check that bears on ports has to be made by index.update too.
func (m *model) link(r *reader) {
	m.checkReferences(r)
	for _, id := range m.namedRules {
		if m.derived.Has(id) {
			r.fail(m.defined[symbol{kind: "rule", name: id}], "rule %q has the id that was derived for another; change it", id)
		}
	}
	m.linkPorts(r)
	m.linkRelated(r)
}

func (m *model) checkReferences(r *reader) {
	for _, p := range m.ports {
		// A lone host need not be listed.
		if len(m.hosts) > 0 {
			m.refer("host", p.host, p.hostPlace)
		}
	}
	reported := set.Of[symbol]()
	for _, ref := range m.references {
		if _, ok := m.defined[ref.symbol]; !ok && !reported.Has(ref.symbol) && !r.stopped() {
			reported.Add(ref.symbol)
			r.fail(ref.at, "there is no %s %q; %s", ref.kind, ref.name, m.remedy(ref.symbol))
		}
	}
}

func (m *model) linkPorts(r *reader) {
	for _, p := range m.ports {
		n, ok := m.networks[p.NetworkID]
		if !ok {
			continue
		}
		p.Segment = n.segment
		p.AdminStateUp = p.AdminStateUp && n.up
		if !p.portSecuritySet {
			p.PortSecurity = n.portSecurity
		}
		if !p.PortSecurity && len(p.SecurityGroups)+len(p.AllowedAddressPairs) > 0 {
			r.fail(p.place, "port %q has security groups or address pairs, which do nothing without port security; remove them, or set port_security_enabled: true", p.ID)
		}
		for _, id := range p.SecurityGroups {
			first, known := m.groups[p.SecurityGroups[0]]
			if g, ok := m.groups[id]; ok && known && g.Stateful != first.Stateful {
				r.fail(p.place, "port %q has both stateful and stateless groups, %q and %q; give it groups of one kind", p.ID, first.ID, id)
			}
		}
	}
}

func (m *model) remedy(missing symbol) string {
	var names []string
	for s := range m.defined {
		if s.kind == missing.kind {
			names = append(names, s.name)
		}
	}
	slices.Sort(names)
	add := "add it under " + strings.ReplaceAll(missing.kind, " ", "_") + "s"
	if missing.kind == "QoS policy" {
		add = "add it under qos_policies"
	}
	if near := usertext.Closest(missing.name, names); near != "" {
		return "did you mean " + strconv.Quote(near) + "? If not, " + add
	}
	return add
}
