package standalone

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/source/scope"
	"github.com/l2agent/l2agent/rpc/resource"
)

// choice reads one of some words, in any letter case. It is empty if the field is absent or wrong.
func (o object) choice(name string, words ...string) string {
	text := strings.TrimSpace(o.text(name))
	if i := slices.IndexFunc(words, func(w string) bool { return strings.EqualFold(w, text) }); i >= 0 {
		return words[i]
	}
	if text != "" {
		o.fail(o.where(name), "%s: %q is not one of %s", name, text, strings.Join(words, ", "))
	}
	return ""
}

// addr reads a host's address, and gives the zero value if the field is absent or wrong.
func (o object) addr(name string) netip.Addr {
	if n := o.get(name); n != nil {
		return o.address(n, name)
	}
	return netip.Addr{}
}

// cidr reads a prefix whose length is written out: a bare address is more likely a slip than a range of one.
func (o object) cidr(name string) netip.Prefix {
	text := strings.TrimSpace(o.text(name))
	prefix, err := netip.ParsePrefix(text)
	if text != "" && (err != nil || prefix.Addr().Is4In6()) {
		o.fail(o.where(name), "%s: %q is not a prefix; write it like 192.0.2.0/24", name, text)
		return netip.Prefix{}
	}
	return prefix.Masked()
}

// reference reads the id of something that must exist.
func (m *model) reference(o object, name, kind string) string {
	id := o.text(name)
	m.refer(kind, id, o.where(name))
	return id
}

func (m *model) readSubnet(r *reader, n *yaml.Node) {
	o := r.object(n, "a subnet", "id", "network_id", "cidr", "gateway_ip", "enable_dhcp", "dns_nameservers", "host_routes",
		"ip_version", "ipv6_address_mode", "name", "description")
	o.require("id", "network_id", "cidr")
	s := &subnet{network: m.reference(o, "network_id", "network"), place: o.where("cidr"), Subnet: resource.Subnet{
		ID: o.text("id"), Prefix: o.cidr("cidr"), Gateway: o.addr("gateway_ip"), EnableDHCP: o.on("enable_dhcp"),
		IPv6AddressMode: o.choice("ipv6_address_mode", "dhcpv6-stateful", "dhcpv6-stateless", "slaac"),
	}}
	m.define(r, "subnet", s.ID, o.where("id"))
	if !s.Prefix.IsValid() {
		return
	}
	v4 := s.Prefix.Addr().Is4()
	sameFamily := func(at place, name string, addr netip.Addr) {
		if addr.IsValid() && addr.Is4() != v4 {
			r.fail(at, "%s: %s is not of the family of cidr %s; move it to a subnet of its own family", name, addr, s.Prefix)
		}
	}
	sameFamily(o.where("gateway_ip"), "gateway_ip", s.Gateway)
	if version := o.choice("ip_version", "4", "6"); version != "" && (version == "4") != v4 {
		r.fail(o.where("ip_version"), "ip_version: %s is not that of cidr %s; correct or remove it", version, s.Prefix)
	}
	if v4 && s.IPv6AddressMode != "" {
		r.fail(o.where("ipv6_address_mode"), "an IPv4 subnet has no ipv6_address_mode; remove it")
	}
	o.each("dns_nameservers", func(n *yaml.Node) {
		s.DNSNameservers = append(s.DNSNameservers, r.address(n, "dns_nameservers"))
		sameFamily(r.at(n), "dns_nameservers", s.DNSNameservers[len(s.DNSNameservers)-1])
	})
	o.each("host_routes", func(n *yaml.Node) {
		fields := r.object(n, "a route", "destination", "nexthop")
		fields.require("destination", "nexthop")
		route := resource.Route{Destination: fields.cidr("destination"), NextHop: netip.IPv4Unspecified()}
		// This next hop means that the destination is on the link.
		if strings.TrimSpace(fields.text("nexthop")) != "0.0.0.0" {
			route.NextHop = fields.addr("nexthop")
		}
		sameFamily(fields.where("destination"), "destination", route.Destination.Addr())
		sameFamily(fields.where("nexthop"), "nexthop", route.NextHop)
		s.HostRoutes = append(s.HostRoutes, route)
	})
	s.HostRoutes = sortedSet(s.HostRoutes, func(a, b resource.Route) int {
		return cmp.Or(a.Destination.Compare(b.Destination), a.NextHop.Compare(b.NextHop))
	})
	m.subnets[s.ID] = s
	m.subnetsOf[s.network] = append(m.subnetsOf[s.network], s)
}

func readDHCPOptions(port object) (options []resource.DHCPOption) {
	seen := set.Of[resource.DHCPOption]()
	port.each("extra_dhcp_opts", func(n *yaml.Node) {
		o := port.object(n, "a DHCP option", "opt_name", "opt_value", "ip_version")
		o.require("opt_name", "opt_value")
		option := resource.DHCPOption{Name: o.text("opt_name"), IPv6: o.choice("ip_version", "4", "6") == "6"}
		if seen.Has(option) && option.Name != "" {
			o.fail(o.place, "DHCP option %q is given twice; keep one", option.Name)
		}
		seen.Add(option)
		option.Value = o.textOrEmpty("opt_value")
		options = append(options, option)
	})
	slices.SortStableFunc(options, func(a, b resource.DHCPOption) int { return strings.Compare(a.Name, b.Name) })
	return options
}

func (m *model) readPolicy(r *reader, n *yaml.Node) {
	o := r.object(n, "a QoS policy", "id", "rules", "name", "description")
	o.require("id")
	policy := &resource.QoSPolicy{ID: o.text("id")}
	m.define(r, "QoS policy", policy.ID, o.where("id"))
	seen := map[string]place{}
	o.each("rules", func(n *yaml.Node) {
		kind := readQoSRule(r, n, policy)
		if first, twice := seen[kind]; twice && kind != "" {
			r.fail(r.at(n), "the policy has a rule for %s already, at %s; keep one", kind, first)
		}
		seen[kind] = r.at(n)
	})
	for _, rules := range []resource.QoSRules{policy.Ingress, policy.Egress} {
		if rules.MaxKbps > 0 && rules.MinKbps > rules.MaxKbps {
			r.fail(o.place, "policy %q has min_kbps %d above max_kbps %d; change one", policy.ID, rules.MinKbps, rules.MaxKbps)
		}
	}
	m.policies[policy.ID] = policy
}

// qosFields holds the fields of each type of rule, with the required one first.
var qosFields = map[string][]string{
	"bandwidth_limit":   {"max_kbps", "max_burst_kbps", "direction"},
	"dscp_marking":      {"dscp_mark"},
	"minimum_bandwidth": {"min_kbps", "direction"},
	"packet_rate_limit": {"max_kpps", "max_burst_kpps", "direction"},
}

// readQoSRule adds a rule to a policy, and names its type and direction.
func readQoSRule(r *reader, n *yaml.Node, policy *resource.QoSPolicy) string {
	specific := []string{"direction", "max_kbps", "max_burst_kbps", "min_kbps", "max_kpps", "max_burst_kpps", "dscp_mark"}
	o := r.object(n, "a QoS rule", slices.Concat([]string{"type"}, specific, []string{"id", "name", "description"})...)
	o.require("type")
	kind := o.choice("type", "bandwidth_limit", "dscp_marking", "minimum_bandwidth", "packet_rate_limit")
	if kind == "" {
		return ""
	}
	o.kind = "a " + kind + " rule"
	o.require(qosFields[kind][0])
	for _, name := range specific {
		if o.get(name) != nil && !slices.Contains(qosFields[kind], name) {
			r.fail(o.where(name), "%s has no %s; remove it, or give it a rule of its own", o.kind, name)
		}
	}
	amount := func(name string) uint64 {
		v, _ := o.number(name, 0, math.MaxInt32)
		return uint64(v)
	}
	direction, rules := cmp.Or(o.choice("direction", "egress", "ingress"), "egress"), &policy.Egress
	if direction == "ingress" {
		rules = &policy.Ingress
	}
	switch kind {
	case "bandwidth_limit":
		if rate, burst := amount("max_kbps"), amount("max_burst_kbps"); rate > 0 {
			rules.MaxKbps, rules.MaxBurstKb = rate, burst
		}
	case "packet_rate_limit":
		if rate, burst := amount("max_kpps"), amount("max_burst_kpps"); rate > 0 {
			rules.MaxKpps, rules.MaxBurstKp = rate, burst
		}
	case "minimum_bandwidth":
		rules.MinKbps = amount("min_kbps")
	default:
		mark, given := o.number("dscp_mark", 0, 63)
		policy.DSCP = resource.OptionalByte{Value: uint8(mark), Set: given}
	}
	return direction + " " + kind
}

func (m *model) readLog(r *reader, n *yaml.Node) {
	o := r.object(n, "a log", "id", "event", "resource_id", "target_id", "enabled", "resource_type", "name", "description")
	o.require("id")
	log := resource.Log{ID: o.text("id"), SecurityGroupID: m.reference(o, "resource_id", "security group")}
	m.define(r, "log", log.ID, o.where("id"))
	o.choice("resource_type", "security_group")
	scope.SetEvent(&log, cmp.Or(o.choice("event", "ALL", "ACCEPT", "DROP"), "ALL"))
	covers := logScope{port: m.reference(o, "target_id", "port"), group: log.SecurityGroupID}
	if covers.port != "" && covers.group != "" {
		m.logTargets = append(m.logTargets, logTarget{covers, o.where("target_id")})
		covers.group = ""
	}
	if o.on("enabled") {
		m.logs[covers] = append(m.logs[covers], log)
	}
}

func (m *model) readLocalIP(r *reader, n *yaml.Node) {
	o := r.object(n, "a local IP", "id", "local_ip_address", "associations", "name", "description")
	o.require("id", "local_ip_address")
	local := resource.LocalIP{ID: o.text("id"), Addr: o.addr("local_ip_address")}
	m.define(r, "local IP", local.ID, o.where("id"))
	o.each("associations", func(n *yaml.Node) {
		fields := r.object(n, "an association", "fixed_port_id", "fixed_ip")
		fields.require("fixed_port_id")
		local.FixedIP = fields.addr("fixed_ip")
		m.associations = append(m.associations, association{local, m.reference(fields, "fixed_port_id", "port"), fields.place})
	})
}
