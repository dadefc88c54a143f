package config

import (
	"slices"
	"strings"
	"testing"
)

func TestEachKnownExtensionHasItsOwnDifference(t *testing.T) {
	for _, name := range []string{"dhcp", "log", "metadata_path", "sfc", "taas"} {
		cfg, err := loadText(t, "[agent]\nextensions = "+name)
		must(t, err)
		if !slices.ContainsFunc(cfg.Differences, func(d Difference) bool { return strings.Contains(d.Message, "extensions: "+name+" ") }) {
			t.Errorf("%s: got %+v", name, cfg.Differences)
		}
	}
}

// Each case has settings that trigger a difference, and further ones that settle it.
func TestDifferencesFollowFromTheFiles(t *testing.T) {
	const tunnels = "[ovs]\nlocal_ip = 192.0.2.1\n[agent]\ntunnel_types = gre\n"
	for _, c := range []struct{ option, trigger, settled string }{
		{"igmp_snooping_enable", "[ovs]\nigmp_snooping_enable = true\nigmp_flood = true", "igmp_flood_unregistered = false"},
		{"tunnel_csum", tunnels + "tunnel_csum = true", "tunnel_types = vxlan"},
		{"ssl_ca_file", "[oslo_messaging_rabbit]\nssl_ca_file = /ca\n[DEFAULT]\ntransport_url = rabbit://h/?ssl=1", "transport_url = rabbit://h/?ssl=1&ssl_enforce_hostname_verification=1"},
		{"firewall_driver", "[securitygroup]\nfirewall_driver = openvswitch", "enable_security_group = false"},
		{"firewall_driver", "[securitygroup]\nfirewall_driver = iptables_hybrid", "enable_security_group = false"},
		{"extensions", "[agent]\nextensions = qos\n[ovs]\ndatapath_type = netdev", "qos_meter_bandwidth = false"},
		{"extensions", "[agent]\nextensions = dhcp", "extensions = dns_forwarder, fdb, local_ip, qos"},
		{"extensions", "[agent]\nextensions = log", "extensions ="},
		{"extensions", "[agent]\nextensions = static_flows", "[standalone]\npath = x"},
		{"log_dir", "[DEFAULT]\nlog_dir = /l", "log_file = agent.log"},
		{"use_journal", "[DEFAULT]\nuse_journal = true", "use_journal = false"},
		{"use_json", "[DEFAULT]\nuse_json = true", "use_json = false"},
		{"logging_default_format_string", "[DEFAULT]\nlogging_default_format_string = %(message)s", "logging_default_format_string ="},
		{"default_log_levels", "[DEFAULT]\ndefault_log_levels = amqp=WARN,neutron=DEBUG", "default_log_levels = neutron_lib=DEBUG"},
		{"rate_limit_burst", "[DEFAULT]\nrate_limit_burst = 5\nrate_limit_interval = 1", "rate_limit_interval = 0"},
		{"debug", "[default]\ndebug = true", "[DEFAULT]\ndebug = true"},
		{"l2_population", "[AGENT]\nL2_Population = true", "l2_population = true"},
		{"host", "[DEFAULT]\nhost = a\n  # why", "host = a\n# why"},
	} {
		for text, want := range map[string][]string{c.trigger: {c.option}, c.trigger + "\n" + c.settled: nil} {
			cfg, err := loadText(t, text)
			must(t, err)
			var got []string
			for _, d := range cfg.Differences {
				if !d.Harmless {
					got = append(got, d.Option[strings.Index(d.Option, " ")+1:])
				}
			}
			if !slices.Equal(got, want) {
				t.Errorf("%q: got %q, want %q", text, got, want)
			}
		}
	}
}

func TestUnderThePythonAgentsNameTheLogKeepsIt(t *testing.T) {
	m := testMachine
	m.program = "neutron-openvswitch-agent"
	c, err := L2Agent.load([]string{"--log-dir=/l", "--use-syslog"}, []string{chooseNoop}, m)
	must(t, err)
	equal(t, c.Differences, nil)
}
