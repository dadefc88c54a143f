package standalone

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/rpc/resource"
)

func load(t *testing.T, text string) *view {
	t.Helper()
	m, err := parse([]file{{"n.yaml", []byte(text)}})
	must(t, err)
	return newView(m, hostA)
}

func edit(old, next string) string { return strings.Replace(base, old, next, 1) }

func TestFaults(t *testing.T) {
	bomb := "hosts:\n  - &a0 {name: x}\n"
	for i := 1; i < 8; i++ {
		bomb += fmt.Sprintf("  - &a%d {name: h%[1]d, <<: [%s]}\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 50))
	}
	for _, tc := range []struct{ text, want string }{
		{"", ":1: the file is empty"},
		{"# only this\nversion: 1\n", ":1: the file is empty"},
		{"hosts: []\nports:\n", ":2: ports has no value"},
		{base[:len(base)-9], "not valid YAML"},
		{"ports:\n\t- id: x\n", ":2: not valid YAML: found character that cannot start any token; indent with spaces"},
		{"```yaml\n" + base + "```\n", "remove the ``` lines"},
		{edit("- id: web", "- id:\u00a0web"), "line 10 has a no-break space"},
		{"hosts: []\nports: *x\n", ":2: not valid YAML: unknown anchor"},
		{"routers: []\nversion: 2\n", `:2: version "2" is not supported`},
		{edit("fixed_ips", "fixed_ip"), `:15: "fixed_ip" is not a field of a port; did you mean fixed_ips?`},
		{edit("host: a", "host: a, host: b"), ":15: host is given twice"},
		{edit("id: no", "id: '007'"), `:16: port "007" is already used at n.yaml:15`},
		{edit("id: no", "id: null"), ":16: a port needs id"},
		{edit("id: no", "id: "+strings.Repeat("x", 256)), ":16: id is over the limit"},
		{edit("00:02", "00:01"), ":16: mac_address 02:00:00:00:00:01 is already used"},
		{edit("192.0.2.2", "192.0.2.1"), ":16: address 192.0.2.1 is already used"},
		{edit("192.0.2.2", "192.0.2.2/24"), ":16: fixed_ips"},
		{edit(`"02:`, `"03:`), ":15: mac_address: 03:00:00:00:00:01 is zero or multicast"},
		{edit("100.2", "100.1"), ":3: tunnel_ip"},
		{edit("networks:", "networks:\n  - {id: x, network_type: vxlan, segmentation_id: 100}"), `:7: segment "vxlan 100" is already used`},
		{edit("vxlan, segmentation_id: 100", "vlan, physical_network: p, segmentation_id: 4095"), ":6: segmentation_id: \"4095\" is not a whole number from 1 to 4094"},
		{edit("vxlan", "vlan"), ":6: a vlan network needs physical_network"},
		{edit("network_id: net", "network_id: nte"), `:15: there is no network "nte"; did you mean "net"?`},
		{edit("host: b", "host: far"), `:16: there is no host "far"`},
		{edit("[web]", "[db]"), `:15: there is no security group "db"`},
		{edit("remote_group_id: web", "remote_group_id: db"), `:12: there is no security group "db"`},
		{edit("group_id: office", "group_id: x"), `:13: there is no address group "x"`},
		{edit("remote_group_id: web", "remote_ip_prefix: "), ":12: remote_ip_prefix has no value"},
		{edit("remote_group_id: web", `remote_ip_prefix: ""`), ":12: remote_ip_prefix is empty"},
		{edit("remote_group_id: web", "protocol: dccp, port_range_min: 1, port_range_max: 2"), ":12: port_range_min: the switch can match"},
		{edit("100}", "100, port_security_enabled: off}"), `:15: port "007" has security groups`},
		{edit("[web]", "[web, s]") + "---\nsecurity_groups: [{id: s, stateful: false}]", "both stateful and stateless"},
		{bomb, "over the limit of 2000000 values"},
		{"ports: [&a {<<: *a}]", "nested over the limit"},
		{"ports: " + strings.Repeat("[", 20_000), "max depth"},
		{"ports: [" + strings.Repeat("a,", 1_000_001) + "]", "over the limit of 1000000 fields"},
	} {
		if _, err := parse([]file{{"n.yaml", []byte(tc.text)}}); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("got %v\nwant %s", err, tc.want)
		}
	}
}

func TestSizeLimit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "n.yaml")
	put(t, path, "")
	must(t, os.Truncate(path, maxBytes+1))
	if _, err := readFiles(path); err == nil || !strings.Contains(err.Error(), "16 MiB") {
		t.Errorf("got %v", err)
	}
}

func TestSpellingsMeanTheSame(t *testing.T) {
	utf16 := []byte{0xff, 0xfe}
	for _, c := range []byte(base) {
		utf16 = append(utf16, c, 0)
	}
	for _, text := range []string{
		"\ufeff" + strings.ReplaceAll(base, "\n", " \r\n"), string(utf16), "# caf\xe9\nversion: 1\n" + base + "---\n",
		edit("network_type: vxlan, segmentation_id: 100", `"provider:network_type": VXLAN, Segmentation_ID: 0100`),
		edit("[192.0.2.1]", "[{ip_address: 192.0.2.1}]"), edit("[web]", "web"), edit("02:00:00:00:00:01", "02-00-00-00-00-01"),
		edit("direction: egress", "direction: Egress, protocol: null, ethertype: ipv4"),
		edit("host: a,", "<<: {host: a, id: other},"),
		edit("    rules:\n", "    rules:\n      - {direction: egress, remote_address_group_id: office}\n"),
	} {
		equal(t, load(t, text), load(t, base))
	}
}

func TestAddressPairs(t *testing.T) {
	v := load(t, edit("host: a,", `host: a, allowed_address_pairs: [192.0.2.130/25, {ip_address: 192.0.2.5, mac_address: "02:00:00:00:00:09"}],`))
	equal(t, v.ports["007"].AllowedAddressPairs, []resource.AddressPair{
		{MAC: resource.MAC{2, 0, 0, 0, 0, 9}, Prefix: netip.MustParsePrefix("192.0.2.5/32")},
		{MAC: resource.MAC{2, 0, 0, 0, 0, 1}, Prefix: netip.MustParsePrefix("192.0.2.128/25")},
	})
	equal(t, len(v.members["web"]), 4)
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(base))
	f.Add([]byte(documented(f)))
	f.Add([]byte("ports: [&a {<<: [*a], fixed_ips: [{ip_address: ~}]}]"))
	f.Fuzz(func(t *testing.T, data []byte) {
		testlab.BoundAllocations(t, len(data))
		m, err := parse([]file{{"n.yaml", data}})
		if err != nil {
			if !strings.HasPrefix(err.Error(), "n.yaml:") {
				t.Fatalf("no place in %q", err)
			}
			return
		}
		v := newView(m, hostA, allKinds...)
		for id, p := range v.ports {
			if id == "" || p.Segment.Type == "" || p.MAC == (resource.MAC{}) {
				t.Fatalf("incomplete port %+v", p)
			}
		}
		for _, g := range v.groups {
			for _, rule := range g.Rules {
				if rule.Direction == "" {
					t.Fatalf("incomplete rule in %+v", g)
				}
			}
		}
	})
}
