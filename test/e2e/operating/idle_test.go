package operating_test

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

// otherValues has a value besides the default for each option that is neither a boolean nor a number.
var otherValues = map[string]string{
	"integration_bridge": "br-other", "tunnel_bridge": "br-other", "int_peer_patch_port": "other", "tun_peer_patch_port": "other",
	"local_ip": "198.51.100.7", "bridge_mappings": "other:br-ex", "datapath_type": "netdev", "vhostuser_socket_dir": "/other",
	"ssl_key_file": "/other", "ssl_cert_file": "/other", "ssl_ca_cert_file": "/other", "of_listen_address": "127.0.0.2",
	"tunnel_types": "gre", "dscp": "10", "firewall_driver": "openvswitch", "permitted_ethertypes": "0x4008", "tunnelled_network_rp_name": "other",
	"resource_provider_bandwidths": "rp_tunnelled:1:1", "resource_provider_hypervisors": "br-ex:other", "resource_provider_default_hypervisor": "other",
	"resource_provider_inventory_defaults": "reserved:1", "resource_provider_packet_processing_inventory_defaults": "reserved:1",
	"resource_provider_packet_processing_with_direction": ":1:1", "resource_provider_packet_processing_without_direction": ":1",
}

// unseen lists what has an effect that a dry run cannot show. So has every time, and every section but the three that are tried.
var unseen = []string{"ovsdb_connection", "extensions", "required_extensions", "optional_extensions", "external_extensions", "drop_flows_on_start", "delete_foreign_flows"}

// snoopingKey is one that the switch reads only while it snoops.
var snoopingKey = regexp.MustCompile(`mcast-snooping-\S+`)

func otherValue(t *testing.T, o config.Declaration) setting {
	value := otherValues[o.Name]
	if n, err := strconv.Atoi(o.Default); err == nil {
		value = strconv.Itoa(n + 1)
	} else if o.Kind == "boolean" {
		value = strconv.FormatBool(o.Default == "false")
	}
	if value == "" {
		t.Fatalf("add a value of %s to otherValues", o.Name)
	}
	return setting{o.Section, o.Name, value}
}

// TestHonouredOptionsHaveAnEffect holds --check-config to its word: on each kind of host, an option is honoured if and
// only if changing it changes what the agent writes to the switch.
func TestHonouredOptionsHaveAnEffect(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	for name, mode := range map[string]struct{ network, settings string }{
		"bare": {"network_type: local", ""},
		"provider": {"network_type: vlan, physical_network: physnet1, segmentation_id: 5",
			"[ovs]\nbridge_mappings = physnet1:br-ex\nigmp_snooping_enable = true\n[securitygroup]\nfirewall_driver = openvswitch"},
		"vxlan":     {"network_type: vxlan, segmentation_id: 5", "[agent]\ntunnel_types = vxlan"},
		"gre":       {"network_type: gre, segmentation_id: 5", "[agent]\ntunnel_types = gre"},
		"no driver": {"network_type: vxlan, segmentation_id: 5", "[agent]\ntunnel_types = vxlan\n[securitygroup]\nfirewall_driver ="},
		"geneve": {"network_type: geneve, segmentation_id: 5",
			"[agent]\ntunnel_types = geneve\ndscp_inherit = true\n[securitygroup]\nfirewall_driver = openvswitch\nenable_security_group = false"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h, agent := newHost(t, ""), agentlab.Self(t, agentlab.AgentName)
			h.Write("network.yaml", strings.Replace(remote, "network_type: vxlan, segmentation_id: 5", mode.network, 1)+a.On("n", inGroup))
			h.AddBridge("br-int")
			h.AddBridge("br-ex")
			h.PlugGuests(a)
			foretell := func(extra string) []string {
				h.Configure(mode.settings + extra)
				report, _ := h.Command(agent, "--dry-run").Output() // A problem is a part of the report.
				if !strings.Contains(string(report), "Dry run:") {
					t.Fatalf("no dry run with %s", extra)
				}
				if !strings.Contains(string(report), "mcast_snooping_enable=true") {
					report = snoopingKey.ReplaceAll(report, nil)
				}
				return slices.Sorted(strings.Lines(string(report)))
			}
			usual := foretell("")
			for _, o := range config.L2Agent.Declarations() {
				if !slices.Contains([]string{"ovs", "agent", "securitygroup", "ml2"}, o.Section) || slices.Contains(unseen, o.Name) || o.Kind == "seconds" {
					continue
				}
				s := otherValue(t, o)
				if strings.Contains(mode.settings, s.name+" = "+s.value) {
					s.value = o.Default
				}
				h.Configure(mode.settings + s.String())
				report, _ := testlab.RunToExit(t, h.Command(agent, "--check-config"))
				verdict := s.verdictIn(report)
				if strings.HasPrefix(verdict, "REFUSED") {
					continue
				}
				if changes := !slices.Equal(usual, foretell(s.String())); changes != (verdict == "honoured") {
					t.Errorf("%s = %s: %s; it changes the switch: %t", s.name, s.value, verdict, changes)
				}
			}
		})
	}
}
