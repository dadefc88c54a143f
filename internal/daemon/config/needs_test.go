package config

import (
	"strings"
	"testing"
	"time"
)

// reportOf loads a program's settings, which may have faults, and returns the report.
func reportOf(t *testing.T, p *Program, text string) string {
	t.Helper()
	c, _ := p.load([]string{"--config-file", put(t, t.TempDir()+"/a.conf", text)}, nil, testMachine)
	return report(c)
}

// The options that shape the switch are judged by a dry run, in test/e2e/operating.
func TestWholePartsOfTheTableAreIdle(t *testing.T) {
	isBus := func(o Declaration) bool {
		return o.Section == rabbitGroup || strings.HasPrefix(o.Name, "rpc_") || o.Name == "control_exchange"
	}
	for _, c := range []struct {
		program *Program
		mode    string
		picks   func(Declaration) bool
	}{
		{L2Agent, "[standalone]\npath = x", isBus},
		{L2Agent, "[agent]\nreport_interval = 0", func(o Declaration) bool { return strings.HasPrefix(o.Name, "resource_provider_") }},
		{L2Agent, "", func(o Declaration) bool { return strings.HasPrefix(o.Name, "ssl_") }},
		{OVNAgent, "", func(o Declaration) bool { return strings.Contains(o.Name, "rotat") || strings.Contains(o.Name, "cert") }},
		{OVNMonitor, "", isBus},
		{OVNMonitor, "", func(o Declaration) bool { return o.Section == "nova" }},
	} {
		for _, o := range c.program.Declarations() {
			if !c.picks(o) {
				continue
			}
			if got := reportOf(t, c.program, c.mode+"\n["+o.Section+"]\n"+o.Name+" = "+o.Default); !strings.Contains(got, "no effect: it needs") {
				t.Errorf("%s:\n%s", c.program.Name, got)
			}
		}
	}
}

func TestAnOptionIsHonouredOnceItsNeedIsMet(t *testing.T) {
	for _, c := range []struct {
		program      *Program
		option, need string
	}{
		{L2Agent, "[ovs]\nvhostuser_socket_dir = /x", "datapath_type = netdev"},
		{L2Agent, "[securitygroup]\nfirewall_driver = noop\npermitted_ethertypes = 0x4008", "firewall_driver =\n[standalone]\npath = x\n[agent]\ntunnel_types = gre"},
		{L2Agent, "[agent]\ntunnel_types = gre\narp_responder = true", "l2_population = true"},
		{L2Agent, "[agent]\ntunnel_types = gre\nl2pop_grace_period = 1", "l2_population = true"},
		{L2Agent, "[ovs]\nvhostuser_socket_dir = /x\ndatapath_type = netdev\n[agent]\nreport_interval = 0", "[agent]\nreport_interval = 1"},
		{L2Agent, "[agent]\ntunnel_types = gre\ntunnel_csum = true", "tunnel_types = gre, geneve"},
		{L2Agent, "[agent]\nextension_timeout = 1", "extensions = qos"},
		{L2Agent, "[oslo_messaging_rabbit]\nssl_version = TLSv1_3", "[DEFAULT]\ntransport_url = rabbit://h/?ssl=1"},
		{L2Agent, "[oslo_messaging_rabbit]\nprocessname = x", "use_queue_manager = true"},
		{OVNAgent, "[monitoring]\npprof = true", "listen = 127.0.0.1:1"},
		{OVNMonitor, "[nova]\nregion_name = x", "auth_url = http://h\nuser_id = u\npassword = p"},
	} {
		option := c.option + "\n[ovs]\nlocal_ip = 192.0.2.1\n" + c.option[:strings.Index(c.option, "\n")+1]
		equal(t, strings.Count(reportOf(t, c.program, option), "no effect"), 1)
		equal(t, strings.Count(reportOf(t, c.program, option+c.need), "no effect"), 0)
	}
}

func TestTheQueryOverridesAFile(t *testing.T) {
	got := reportOf(t, L2Agent, "[DEFAULT]\ntransport_url = rabbit://h/?ssl=1\n[oslo_messaging_rabbit]\nssl = false")
	equal(t, strings.Contains(got, "ssl = false: overridden by the query"), true)
}

func TestEdgesMeanWhatNeutronSays(t *testing.T) {
	c, err := loadText(t, "[DEFAULT]\nrpc_response_timeout = 7\n[agent]\nquitting_rpc_timeout = 0\npolling_interval = 0\nreport_interval = 2147483647\n"+
		"[ovs]\nbridge_mac_table_size = 4294967296\nof_inactivity_probe = 0\n[oslo_messaging_rabbit]\nrabbit_retry_backoff = 2147483647")
	must(t, err)
	equal(t, []time.Duration{c.Agent.QuittingRPCTimeout, c.Agent.PollingInterval, c.Agent.ReportInterval, c.OVS.OFInactivityProbe, c.Rabbit.RetryBackoff},
		[]time.Duration{7 * time.Second, shortest, longest, 0, 30 * time.Second})
	equal(t, c.OVS.BridgeMACTableSize, 1_000_000)
	c, err = OVNAgent.load([]string{"--config-file", put(t, t.TempDir()+"/a.conf", "[ovn]\novsdb_probe_interval = 1")}, nil, testMachine)
	must(t, err)
	equal(t, c.OVN.ProbeInterval, time.Second)
}
