package bundled_test

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/l2agent/l2agent/agent/agenttest"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/extensions/bundled"
)

// resources gives each extension work.
const resources = `
networks: [{id: app, network_type: vlan, physical_network: physnet1, segmentation_id: 210, qos_policy_id: gold}]
subnets: [{id: app4, network_id: app, cidr: 203.0.113.0/24}]
security_groups: [{id: web, rules: [{direction: egress}, {direction: ingress, remote_group_id: web}]}]
qos_policies:
  - id: gold
    rules:
      - {type: bandwidth_limit, max_kbps: 10000}
      - {type: bandwidth_limit, direction: ingress, max_kbps: 50000}
      - {type: minimum_bandwidth, min_kbps: 2000}
      - {type: packet_rate_limit, max_kpps: 20}
      - {type: dscp_marking, dscp_mark: 46}
logs: [{id: audit}]
local_ips: [{id: near, local_ip_address: 203.0.113.100, associations: [{fixed_port_id: cache}]}]
`

// definitions leaves out metadata_path, which needs a device of the host's. Its own tests check it without that.
func definitions() []extensions.Definition {
	return slices.DeleteFunc(bundled.Definitions(), func(define extensions.Definition) bool { return define().Name() == "metadata_path" })
}

func TestConformance(t *testing.T) {
	run := func(name, config string, definitions ...extensions.Definition) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			flows := filepath.Join(t.TempDir(), "flows.yaml")
			const text = "- {bridge: br-int, each_port: true, flow: 'priority=200,in_port={ofport},tcp,tp_dst=25,actions=drop'}"
			if err := os.WriteFile(flows, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			const member = "security_groups: [web]"
			h := agenttest.Start(t, agenttest.Options{
				Config: config + "\n[securitygroup]\nfirewall_driver = openvswitch\n[static_flows]\npath = " + flows +
					"\n[network_log]\nlocal_output_log_base = $state_path/events.log\n[dhcp]\nmetadata_address = 192.0.2.254\nserver_prefix = 192.0.2.64/30" +
					"\n[fdb]\nshared_physical_device_mappings = unused:lo" +
					"\n[dns_forwarder]\nclient_dns_server_ports = 192.0.2.53:53\nupstream_dns_server_ports = 127.0.0.1:9",
				Resources: resources, PhysicalNetworks: []string{"physnet1"},
				Ports: []agenttest.Port{{ID: "web", Network: "app", Fields: member}, {ID: "cache", Network: "app", Fields: member}},
			}, definitions...)
			// fdb has no flows, and its own tests have a network namespace for its work.
			for _, define := range definitions {
				if name := define().Name(); name != "fdb" && len(h.Flows(name)) == 0 {
					t.Errorf("%s has no flows, so the check would prove little; give it work", name)
				}
			}
			web, cache := h.Port("web"), h.Port("cache")
			h.Send(web, agenttest.TCP(web, cache, 80)).ExpectDelivered(cache)
			if len(definitions) > 1 {
				h.Send(web, agenttest.ARP(web, netip.MustParseAddr("203.0.113.100"))).ExpectDelivered(web) // As the reply.
			}
			h.CheckConformance()
		})
	}
	for _, define := range definitions() {
		run(define().Name(), "", define)
	}
	run("all", "[ovs]\nqos_meter_bandwidth = true\n[local_ip]\nstatic_nat = true", definitions()...)
}
