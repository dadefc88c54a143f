package extensions_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// dhcpScript stands in for dhclient-script, which would edit the machine's files. It sets the IPv4 address
// and the routes on the link, and prints each lease on a line.
const dhcpScript = `#!/bin/sh
PATH=/usr/sbin:/usr/bin:/sbin:/bin
if [ "$reason" = BOUND ]; then
	ip address replace "$new_ip_address/$new_subnet_mask" dev "$interface"
	set -- $new_rfc3442_classless_static_routes
	[ "$1 $6.$7.$8.$9" = "32 0.0.0.0" ] && ip route replace "$2.$3.$4.$5" dev "$interface"
fi
echo "$reason: $(env | grep ^new_ | tr '\n' ';')"
`

const dhcpClientConfig = `option rfc3442-classless-static-routes code 121 = array of unsigned integer 8;
request subnet-mask, routers, domain-name, domain-name-servers, interface-mtu, ntp-servers, rfc3442-classless-static-routes,
	dhcp6.name-servers, dhcp6.domain-search, dhcp6.sntp-servers;
initial-interval 1;
backoff-cutoff 2;
`

// dhcpAndLogHost starts a host with the firewall and both extensions, and returns the path of its events too.
func dhcpAndLogHost(l *cloudlab.Lab) (*host, string) {
	events := filepath.Join(testlab.TempDir(l.T()), "events.log")
	return startHost(l, cloudlab.AgentConfig{
		Firewall: "openvswitch", Extensions: []string{"dhcp", "log"},
		Extra: "[DEFAULT]\ndebug = false\ndhcp_lease_duration = 900\ndns_domain = example.org\n" +
			"[dhcp]\ndhcp_renewal_time = 3\nmetadata_address = 198.51.100.254\nserver_prefix = 198.51.100.128/26\n" +
			"[network_log]\nlocal_output_log_base = " + events + "\n",
	}), events
}

// dhcpClient starts dhclient with files of its own, and returns a way to wait for a line of its output.
func dhcpClient(t *testing.T, g *cloudlab.Guest, family string) (await func(parts ...string)) {
	t.Helper()
	name := "dhclient" + family
	script := g.WriteFile(name+".sh", dhcpScript)
	if err := os.Chmod(script, 0o700); err != nil {
		t.Fatal(err)
	}
	client := g.Start(name, "dhclient", family, "-d", "-v", "-sf", script, "-cf", g.WriteFile(name+".conf", dhcpClientConfig),
		"-lf", g.WriteFile(name+".leases", ""), "-pf", filepath.Join(g.Dir, name+".pid"), "eth0")
	return func(parts ...string) {
		t.Helper()
		testlab.Eventually(t, fmt.Sprintf("%s to print %q", name, parts), func() bool { return testlab.CountLines(client.Log(), parts...) > 0 })
	}
}

func TestDHCPLeases(t *testing.T) {
	testlab.Need(t, "dhclient")
	l := agentlab.Cloud(t)
	c := l.Controller
	h, _ := dhcpAndLogHost(l)
	update := func(path, key string, fields map[string]any) {
		t.Helper()
		if err := c.Request("PUT", path, map[string]any{key: fields}, nil); err != nil {
			t.Fatal(err)
		}
	}
	network := c.AddNetwork(cloudlab.Network{MTU: 1400})
	v4 := c.CreateSubnet(cloudlab.Subnet{NetworkID: network.ID, CIDR: "203.0.113.0/25", DHCP: new(true), DNSNameservers: []string{"203.0.113.53"}})
	c.CreateSubnet(cloudlab.Subnet{
		NetworkID: network.ID, CIDR: "2001:db8:d::/64", DHCP: new(true), IPv6AddressMode: "dhcpv6-stateful", DNSNameservers: []string{"2001:db8:d::53"},
	})
	update("subnets/"+v4.ID, "subnet", map[string]any{"host_routes": []map[string]string{{"destination": "203.0.113.128/25", "nexthop": "203.0.113.126"}}})
	g := h.Boot(network, cloudlab.Port{})
	c.AwaitStatus(g.PortID, "ACTIVE")
	g.Run("ip", "address", "flush", "dev", "eth0", "scope", "global")
	four, six := dhcpClient(t, g, "-4"), dhcpClient(t, g, "-6")

	four("BOUND:", "new_ip_address="+g.IP.String()+";", "new_subnet_mask=255.255.255.128;", "new_routers=203.0.113.1;", "new_interface_mtu=1400;",
		"new_domain_name_servers=203.0.113.53;", "new_domain_name=example.org;", "new_dhcp_lease_time=900;",
		" 25 203 0 113 128 203 0 113 126 32 198 51 100 254 203 0 113 1 0 203 0 113 1;")
	six("BOUND6:", "new_ip6_address="+g.IP6.String()+";", "new_max_life=900;", "new_dhcp6_name_servers=2001:db8:d::53;", "new_dhcp6_domain_search=example.org.;")

	// The changes come by unicast renewals, though no router stands behind the gateway's address.
	update("ports/"+g.PortID, "port", map[string]any{"extra_dhcp_opts": []map[string]any{
		{"opt_name": "ntp-server", "opt_value": "203.0.113.123"}, {"opt_name": "sntp-server", "opt_value": "[2001:db8:d::123]", "ip_version": 6},
	}})
	update("subnets/"+v4.ID, "subnet", map[string]any{"dns_nameservers": []string{"203.0.113.54"}})
	four("RENEW:", "new_ntp_servers=203.0.113.123;", "new_domain_name_servers=203.0.113.54;")
	four("DHCPREQUEST", " to 198.51.100.")
	six("RENEW6:", "new_dhcp6_sntp_servers=2001:db8:d::123;")

	h.Ours.Stop()
	h.StartOurs()
	h.AwaitActive(g.PortID)
	if added, deleted := h.Written(); added+deleted != 0 {
		t.Errorf("an unchanged restart added %d flows and deleted %d", added, deleted)
	}
}
