// Package agentctl_test runs agentctl as a user would, against a real switch and agent. It needs no root.
package agentctl_test

import (
	"os"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/l2agent/l2agent/internal/agentctl"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

func TestMain(m *testing.M) {
	agentlab.BecomeAgent()
	// The race detector would hold every program for a second at its exit.
	if err := os.Setenv("GORACE", "atexit_sleep_ms=0 "+os.Getenv("GORACE")); err != nil {
		panic(err)
	}
	testscript.Main(m, map[string]func(){"agentctl": func() { os.Exit(agentctl.Run(os.Args[1:], os.Stdout, os.Stderr)) }})
}

var (
	web1, web2, web3 = testlab.NewEndpoint("web1", 11), testlab.NewEndpoint("web2", 12), testlab.NewEndpoint("web3", 13)
	db1, bare        = testlab.NewEndpoint("db1", 21), testlab.NewEndpoint("bare", 22)
	gateway, alone   = testlab.NewEndpoint("gateway", 31), testlab.NewEndpoint("alone", 41)
	// stray is plugged in, and not in the network file.
	stray = testlab.NewEndpoint("stray", 51)

	guests = []testlab.Endpoint{web1, web2, db1, bare, gateway, alone, stray}
)

const (
	settings = "bridge_mappings = physnet1:br-ex\n[securitygroup]\nfirewall_driver = openvswitch\n" +
		"[agent]\ntunnel_types = vxlan\nextensions = static_flows, qos\n"

	network = `
hosts: [{name: node1, tunnel_ip: 198.51.100.1}, {name: node2, tunnel_ip: 198.51.100.2}]
networks:
  - {id: app, network_type: vxlan, segmentation_id: 5001}
  - {id: lan, network_type: vlan, physical_network: physnet1, segmentation_id: 30}
  - {id: island, network_type: local}
qos_policies:
  - {id: slow, rules: [{type: packet_rate_limit, max_kpps: 1000, direction: egress}]}
security_groups:
  - id: web
    rules:
      - {id: out, direction: egress}
      - {id: out6, direction: egress, ethertype: IPv6}
      - {id: http, direction: ingress, protocol: tcp, port_range_min: 80, port_range_max: 80}
      - {id: http6, direction: ingress, ethertype: IPv6, protocol: tcp, port_range_min: 80, port_range_max: 80}
      - {id: ping6, direction: ingress, ethertype: IPv6, protocol: ipv6-icmp, port_range_min: 128}
      - {id: dns, direction: ingress, protocol: udp, port_range_min: 53, port_range_max: 53, remote_ip_prefix: 203.0.113.11/32}
  - {id: admin, rules: [{id: ping, direction: ingress, protocol: icmp, port_range_min: 8}]}
  - id: g-7
    name: db
    rules: [{id: sql, direction: ingress, protocol: tcp, port_range_min: 5432, port_range_max: 5432, remote_group_id: web}]
ports:
  - {id: web1, network_id: app, host: node1, mac_address: "fa:16:3e:00:00:0b", fixed_ips: [203.0.113.11, "2001:db8::b"], security_groups: [web],
     name: Front, device_id: 7c9e6679-7425-40de-944b-e07fc1f90ae7, project_id: shop}
  - {id: web2, network_id: app, host: node1, mac_address: "fa:16:3e:00:00:0c", fixed_ips: [203.0.113.12, "2001:db8::c"], security_groups: [web], qos_policy_id: slow}
  - {id: web3, network_id: app, host: node2, mac_address: "fa:16:3e:00:00:0d", fixed_ips: [203.0.113.13], security_groups: [web]}
  - {id: db1, network_id: app, host: node1, mac_address: "fa:16:3e:00:00:15", fixed_ips: [203.0.113.21], security_groups: [admin, g-7], device_id: twin, name: null}
  - {id: bare, network_id: app, host: node1, mac_address: "fa:16:3e:00:00:16", fixed_ips: [203.0.113.22], device_id: twin, name: 203.0.113.13}
  - {id: gateway, network_id: lan, host: node1, mac_address: "fa:16:3e:00:00:1f", fixed_ips: [203.0.113.31], security_groups: [web]}
  - {id: alone, network_id: island, host: node1, mac_address: "fa:16:3e:00:00:29", fixed_ips: [203.0.113.41], port_security_enabled: false}
`
	staticFlows = "- {bridge: br-int, each_port: true, flow: 'table=0,priority=200,in_port={ofport},tcp,tp_dst=25,actions=drop'}\n" +
		"- {bridge: br-tun, flow: 'table=0,priority=200,udp,tp_dst=5353,actions=drop'}\n"
)

// newHost prepares a host with all guests plugged in, whose agent is not started yet.
func newHost(t testlab.T) *agentlab.Host {
	t.Helper()
	h := agentlab.NewHost(t, agentlab.Self(t, agentlab.AgentName))
	h.Configure(settings)
	h.Write("network.yaml", network)
	h.Write("static-flows.yaml", staticFlows)
	h.AddBridge("br-int")
	h.Vsctl("add-br", "br-ex")
	h.Plug("br-ex", "uplink", "", "")
	h.PlugGuests(guests...)
	return h
}

func start(h *agentlab.Host) {
	h.Start()
	h.Control().AwaitActive("web1", "web2", "db1", "bare", "gateway", "alone")
}
