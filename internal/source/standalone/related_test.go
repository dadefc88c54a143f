package standalone

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

var allKinds = []resource.Kind{resource.Subnets, resource.QoSPolicies, resource.Logs, resource.LocalIPs}

// documented returns the manual's example, on the tests' host.
func documented(tb testing.TB) string {
	page, err := os.ReadFile("../../../docs/reference/network-file.md")
	must(tb, err)
	_, text, _ := strings.Cut(string(page), "```yaml\n")
	text, _, _ = strings.Cut(text, "```")
	return strings.ReplaceAll(text, "node1", "a")
}

func TestRelated(t *testing.T) {
	m, err := parse([]file{{"n.yaml", []byte(documented(t))}})
	must(t, err)
	ip, prefix := netip.MustParseAddr, netip.MustParsePrefix
	network := resource.Network{ID: "app", MTU: 1450}
	app4 := resource.Subnet{
		ID: "app4", Prefix: prefix("192.0.2.0/24"), Gateway: ip("192.0.2.1"), EnableDHCP: true,
		DNSNameservers: []netip.Addr{ip("192.0.2.53"), ip("192.0.2.2")},
		HostRoutes:     []resource.Route{{Destination: prefix("203.0.113.0/24"), NextHop: ip("192.0.2.254")}},
	}
	v := newView(m, hostA, allKinds...)
	equal(t, v.related["web1"], resource.Related{
		Network: network,
		Subnets: []resource.Subnet{app4, {ID: "app6", Prefix: prefix("2001:db8::/64"), EnableDHCP: true, IPv6AddressMode: "dhcpv6-stateful"}},
		QoSPolicy: &resource.QoSPolicy{
			ID: "standard", Ingress: resource.QoSRules{MaxKbps: 50000}, Egress: resource.QoSRules{MaxKbps: 10000, MaxBurstKb: 8000, MaxKpps: 20},
		},
		Logs: []resource.Log{{ID: "web-drops", Dropped: true, SecurityGroupID: "web"}},
	})
	equal(t, v.related["cache1"], resource.Related{
		Network: network, Subnets: []resource.Subnet{app4},
		QoSPolicy: &resource.QoSPolicy{ID: "voice", Egress: resource.QoSRules{MinKbps: 2000}, DSCP: resource.OptionalByte{Value: 46, Set: true}},
		LocalIPs:  []resource.LocalIP{{ID: "cache", Addr: ip("192.0.2.100"), FixedIP: ip("192.0.2.12")}},
	})
	equal(t, v.ports["web1"].FixedIPs[1].SubnetID, "app6")
	equal(t, v.ports["web1"].DHCPOptions, []resource.DHCPOption{{Name: "bootfile-name", Value: "pxelinux.0"}})
	equal(t, newView(m, hostA).related["web1"], resource.Related{Network: network})

	// Without subnets, subnet_id is a label.
	equal(t, load(t, edit("[192.0.2.1]", "[{ip_address: 192.0.2.1, subnet_id: any}]")).ports["007"].FixedIPs[0].SubnetID, "any")
}

func TestRelatedChangesNameTheirPorts(t *testing.T) {
	path, text := filepath.Join(t.TempDir(), "n.yaml"), documented(t)
	put(t, path, text)
	s := start(t, path, allKinds...)
	s.expect(source.Change{All: true})
	for _, step := range []struct{ old, next, want string }{
		{"mtu: 1450", "mtu: 1400", "cache1 web1"},
		{"dhcpv6-stateful", "slaac", "web1"},
		{"dscp_mark: 46", "dscp_mark: 0", "cache1"},
		{"max_kpps: 20", "max_kpps: 0", "web1"},
		{"resource_id: web", "description: all", "cache1 web1"},
		{"description: all", "target_id: cache1", "web1"},
		{"event: DROP", "enabled: no", "cache1"},
		{"fixed_port_id: cache1", "fixed_port_id: web1", "cache1 web1"},
		{"[192.0.2.12]", "[198.51.100.12]", "cache1"},
		{"id: web1\n", "id: web1\n    device_owner: network:dhcp\n", "web1"},
	} {
		text = strings.Replace(text, step.old, step.next, 1)
		put(t, path, text)
		s.expect(source.Change{Ports: strings.Fields(step.want)})
	}
	equal(t, s.Port("web1").Related.QoSPolicy, nil)
	equal(t, s.Port("cache1").Related.Subnets, nil)
	equal(t, s.Port("cache1").Related.QoSPolicy.DSCP, resource.OptionalByte{Set: true})
}

func TestRelatedFaults(t *testing.T) {
	text := documented(t)
	for _, tc := range []struct{ old, next, want string }{
		{"192.0.2.0/24", "192.0.2.0", `:8: cidr: "192.0.2.0" is not a prefix`},
		{`"2001:db8::/64", ipv6_address_mode: dhcpv6-stateful`, "192.0.2.128/25", ":12: cidr 192.0.2.128/25 overlaps 192.0.2.0/24"},
		{`"2001:db8::/64"`, "198.51.100.0/24", ":12: an IPv4 subnet has no ipv6_address_mode"},
		{"gateway_ip: 192.0.2.1", "gateway_ip: 2001:db8::1", ":9: gateway_ip: 2001:db8::1 is not of the family"},
		{"gateway_ip: 192.0.2.1", "ip_version: 6", ":9: ip_version: 6 is not that of"},
		{", nexthop: 192.0.2.254", "", ":11: a route needs nexthop"},
		{"[192.0.2.12]", "[{ip_address: 192.0.2.12, subnet_id: app6}]", `:31: 192.0.2.12 is outside subnet "app6"`},
		{"[192.0.2.12]", "[{ip_address: 192.0.2.12, subnet_id: other}]", `:31: there is no subnet "other"`},
		{"policy_id: voice", "policy_id: gold", `:31: there is no QoS policy "gold"; add it under qos_policies`},
		{"direction: ingress, max_kbps", "max_kbps", ":17: the policy has a rule for egress bandwidth_limit already, at n.yaml:16"},
		{"max_kpps: 20", "max_kpps: 20, max_kbps: 1", ":18: a packet_rate_limit rule has no max_kbps"},
		{", max_kpps: 20", "", ":18: a packet_rate_limit rule needs max_kpps"},
		{"max_kpps: 20", "max_kpps: -1", ":18: max_kpps"},
		{"packet_rate_limit, max_kpps: 20", "minimum_bandwidth, min_kbps: 10001", ":14: policy \"standard\" has min_kbps 10001 above"},
		{"dscp_marking", "dscp", `:21: type: "dscp" is not one of`},
		{"mark: 46", "mark: 64", ":21: dscp_mark"},
		{"pxelinux.0}", "a}, {opt_name: bootfile-name, opt_value: b}", `:30: DHCP option "bootfile-name" is given twice`},
		{"DROP", "REJECT", ":33: event"},
		{"event: DROP", "target_id: cache1", `:33: port "cache1" is not in security group "web"`},
		{"event: DROP", "target_id: x", `:33: there is no port "x"`},
		{"192.0.2.100", "192.0.2.11", ":35: local_ip_address 192.0.2.11 is a port's fixed address"},
		{"192.0.2.100", `"2001:db8::100"`, `:35: port "cache1" has no address of the family`},
		{"[192.0.2.12]", "[192.0.2.12, 192.0.2.13]", ":35: port \"cache1\" has several addresses"},
		{"port_id: cache1", "port_id: cache1, fixed_ip: 192.0.2.11", ":35: fixed_ip"},
		{"port_id: cache1", "port_id: cache1}, {fixed_port_id: web1", ":35: local_ip_address 192.0.2.100 of host a is already used"},
	} {
		if _, err := parse([]file{{"n.yaml", []byte(strings.Replace(text, tc.old, tc.next, 1))}}); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("got %v\nwant %s", err, tc.want)
		}
	}
}
