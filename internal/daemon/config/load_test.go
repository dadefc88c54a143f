package config

import (
	"encoding/json"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
)

var testMachine = machine{hostname: "here", program: "l2agent", canonicalName: func(h string) string { return h + ".example" }}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t *testing.T, path, text string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// chooseNoop meets the one demand that is made of every file for Neutron.
const chooseNoop = "OS_SECURITYGROUP__FIREWALL_DRIVER=noop"

// loadText chooses the firewall for a text that has no word on it.
func loadText(t *testing.T, text string, environ ...string) (*Config, error) {
	t.Helper()
	if !regexp.MustCompile(`firewal+[_-]driver|enable_security_group`).MatchString(text) {
		environ = append(environ, chooseNoop)
	}
	return L2Agent.load([]string{"--config-file", put(t, t.TempDir()+"/a.conf", text)}, environ, testMachine)
}

func report(c *Config) string {
	var b strings.Builder
	c.Report(&b)
	return b.String()
}

func TestSample(t *testing.T) {
	c, err := L2Agent.load([]string{"--config-file=../../../etc/l2agent.conf"}, []string{"OVS_RUNDIR=/run/x"}, testMachine)
	must(t, err)
	equal(t, c.Warnings, nil)
	equal(t, c.OVS.OVSDBConnection, "unix:/run/x/db.sock")
	equal(t, c.OVS.LocalIP, netip.MustParseAddr("198.51.100.1"))
	equal(t, c.SecurityGroup.FirewallDriver, "openvswitch")
	equal(t, c.Agent.ExtensionTimeout, 2*time.Second)
}

func TestPrecedence(t *testing.T) {
	dir := t.TempDir()
	m := testMachine
	m.searchDirs = []string{dir}
	put(t, dir+"/neutron.conf", "[DEFAULT]\nhost = found")
	put(t, dir+"/neutron.conf.d/a.conf", "[DEFAULT]\nhost = found-dir")
	put(t, dir+"/d/2.conf", "[DEFAULT]\nhost = d2\nlogfile = alias")
	put(t, dir+"/d/1.conf", "[DEFAULT]\nhost = d1")
	put(t, dir+"/d/3.conf.bak", "[DEFAULT]\nhost = backup")
	file := put(t, dir+"/f", "[DEFAULT]\nhost = first\nhost = f\nlog_file = f\nlogfile = old\ndebug = yes")
	for _, tc := range []struct{ args, env, host, log string }{
		{"", "", "found-dir", ""},
		{"--config-file " + file, "", "f", "f"},
		{"--config-file " + file + " --config-dir " + dir + "/d", "", "d2", "alias"},
		{"--config-dir=" + dir + "/d --config-f " + file, "", "f", "f"},
		{"--config-file " + file, "OS_DEFAULT__HOST=env OS_DEFAULT__LOG_FILE=env", "env", "env"},
		{"--logfile flag", "OS_DEFAULT__LOG_FILE=env", "found-dir", "flag"},
	} {
		c, err := L2Agent.load(strings.Fields(tc.args+" --nodebug"), append(strings.Fields(tc.env), chooseNoop), m)
		must(t, err)
		equal(t, []string{c.Host, c.Log.File}, []string{tc.host, tc.log})
		equal(t, c.Log.Debug, false)
	}
}

func TestAliasesKeepThePrecedenceOfTheirSource(t *testing.T) {
	for _, tc := range []struct{ text, env, want string }{
		{"logfile = old\nlog_file = new", "", "new"},
		{"log_file = new\nlogfile = old", "", "new"},
		{"log_file = new", "OS_DEFAULT__LOGFILE=env", "env"},
		{"logfile = old", "OS_DEFAULT__LOG_FILE=", ""},
		{"logdir = /d\nlog_file = $log_dir/$logdir", "", "/d//d"},
		{"log_file = $state_path", "", "/var/lib/neutron"},
	} {
		c, err := loadText(t, "[DEFAULT]\n"+tc.text, tc.env)
		must(t, err)
		equal(t, c.Log.File, tc.want)
	}
}

// Viper has one default for a key, and an alias hides whatever else has its name.
func TestEachKeyHasOneOption(t *testing.T) {
	for _, p := range []*Program{L2Agent, OVNAgent, OVNMonitor} {
		c, _ := p.load(nil, nil, testMachine)
		for _, o := range c.settings.options {
			for _, k := range append(o.aliasKeys(), o.key()) {
				if other := c.settings.byKey[k]; other != o {
					t.Errorf("%s: %s and %s share the key %s", p.Name, o, other, k)
				}
			}
		}
	}
}

func TestSectionHasItsOwnDefaultForASharedOption(t *testing.T) {
	c, err := loadText(t, "[DEFAULT]")
	must(t, err)
	var got string
	must(t, c.Section("DEFAULT", []Option{{Name: "state_path", Default: "/mine", Set: func(s string) error { got = s; return nil }}}))
	equal(t, got, "/mine")
}

func TestFlags(t *testing.T) {
	for args, want := range map[string]string{
		"-h": ErrHelp.Error(), "--version": ErrVersion.Error(), "--config-file": "needs a value", "x.conf": "not a flag",
		"--confg-file=x": "did you mean --config-file?", "--config-file=/nonexistent": "no such file", "--config-dir=/nonexistent": "no such file",
		"--log-config-append=/nonexistent": "no such file", "--json": "--use-json", "--log-date-format=%Q": "%Q is not",
	} {
		if _, err := L2Agent.load([]string{args}, nil, testMachine); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", args, err, want)
		}
	}
}

func TestSpellingsMeanTheSame(t *testing.T) {
	const plain = "[DEFAULT]\nhost = n1\nstate_path = /s/n1$\n[ovs]\nbridge_mappings = b:br-b,a:br-a\n[agent]\nl2_population = true\n"
	utf16 := []byte{0xff, 0xfe}
	for _, c := range []byte(plain) {
		utf16 = append(utf16, c, 0)
	}
	for _, text := range []string{
		plain, string(utf16), "\ufeff" + strings.ReplaceAll(plain, "\n", " \r\n"), strings.ReplaceAll(plain, "\n", "\n\t"),
		"[default]\nHost: 'n1'\n  state_path: /s/${DEFAULT.host}$$\n[ OVS ] ; c\nbridge_mappings =\n  b: br-b,\n  # c\n  a: br-a,\n[AGENT]\nL2_Population=ON",
		plain + "[database]\npassword = $odd${\n[agent]\ndscp =\npolling_interval =\nroot_helper = $x",
	} {
		c, err := loadText(t, text)
		must(t, err)
		equal(t, []string{c.Host, c.StatePath}, []string{"n1", "/s/n1$"})
		equal(t, c.OVS.BridgeMappings, []Mapping{{"b", "br-b"}, {"a", "br-a"}})
		equal(t, c.Agent.L2Population, true)
	}
}

func TestFaults(t *testing.T) {
	for text, wants := range map[string][]string{
		"\n[x]\n" + strings.Repeat("a=1\n", maxEntries+1): {"limit of 5000 options"},
		"x = 1\n[ovs\nwords":                              {"a.conf:1: an option comes before", "a.conf:2: a section's name", "a.conf:3: expected name"},
		"[agent]\ndscp = 64\nvxlan_udp_port = 70000\nl2_population = true # c\ntunnel_types = vxlan\nrequired_extensions = x": {
			":2: [agent] dscp", ":3: [agent] vxlan_udp_port", "a line of its own", "set [ovs] local_ip", ":6: [agent] required_extensions",
		},
		"[agent]\nextensions = a\noptional_extensions = b":                          {":3: [agent] optional_extensions: b is not loaded"},
		"[agent]\nextensions = a\noptional_extensions = a\nrequired_extensions = A": {"a is in required_extensions too"},
		"[agent]\nbaremetal_smartnic = True":                                        {":2: [agent] baremetal_smartnic: this agent cannot"},
		"[securitygroup]\nfirewall_driver = iptables":                               {`no driver "iptables"`},
		"[securitygroup]\nfirewal_driver = openvswitch":                             {":2:", "did you mean [securitygroup] firewall_driver?"},
		"[security_group]\nfirewall-driver = openvswitch":                           {"did you mean [securitygroup] firewall_driver?"},
		"[agent]\nfirewall_driver = openvswitch":                                    {"did you mean [securitygroup] firewall_driver?"},
		"[securitygroup]\nenable_ipset = 1\n  firewall_driver = other":              {`no driver "other"`},
		"[agent]\nextensions = " + strings.Repeat("a,", maxItems):                   {"over the limit"},
		"[ovs]\nbridge_mappings = a:x,b:x":                                          {"mapped twice"},
		"[ovs]\nbridge_mappings = a:x\n b:y":                                        {"separate items with commas"},
		"[ovs]\novsdb_connection = ssl:127.0.0.1:6640":                              {"needs ssl_key_file"},
		"[ovs]\nresource_provider_bandwidths = br-x:1:2":                            {"not a bridge of bridge_mappings"},
		"[DEFAULT]\nhost = $state_path\nstate_path = $host":                         {"form a loop"},
		"[DEFAULT]\nhost = $nope":                                                   {"$nope names no option"},
		"[DEFAULT]\ntransport_url = rabbit://h/?kombu_compression=gzip":             {"cannot honour kombu_compression"},
		"[oslo_messaging_rabbit]\nrabbit_stream_fanout = 1":                         {"needs rabbit_transient_quorum_queue"},
	} {
		c, err := loadText(t, text)
		for _, want := range wants {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%q: got %v, want %s", text, err, want)
			}
		}
		if text[0] == '[' && !strings.Contains(report(c), "REFUSED") {
			t.Errorf("%q: the report is\n%s", text, report(c))
		}
	}
}

func TestSecretsStayOut(t *testing.T) {
	for _, line := range []string{
		"transport_url = rabbit://u:hunter2@h/", "transport_url = rabbit://u:a$hunter2@h/", "transport_url = rabbit://u:a?hunter2@h/",
		"transport_url = rabbit://u:hunter2/x@h/", "transport_url = amqp://u:hunter2@h/", "transport_url rabbit://u:hunter2@h/",
		"transport_url = rabbit://u:\nhunter2@h:5672/", "transport_url = rabbit://u:hunter2@h\ndebug = $transport_url",
		"password = hunter2\ndebug = $password", "transport_uri = rabbit://u:hunter2@h", "hunter2",
	} {
		c, err := loadText(t, "[DEFAULT]\n"+line)
		if out := errors.Join(err, errors.New(report(c)+strings.Join(c.Warnings, ""))).Error(); strings.Contains(out, "hunter2") {
			t.Errorf("%q shows the secret:\n%s", line, out)
		}
	}
}

func TestWarnings(t *testing.T) {
	for text, want := range map[string]string{
		"":                                                    "is empty",
		"[fwaas]\nfirewall_l2_driver = ovs":                   "",
		"[agent]\ntunnel_type = vxlan":                        "did you mean [agent] tunnel_types?",
		"[agent]\nlocal_ip = 192.0.2.1":                       "did you mean [ovs] local_ip?",
		"[agnet]\nextensions = x":                             "did you mean [agent] extensions?",
		"[stand_alone]\npath = x":                             "did you mean [standalone] path?",
		"[securitygroup]\nwhatever = x":                       "not an option of this section",
		"[agent]\ndscp = 1\n tunnel_csum = 1":                 "is indented",
		"[DEFAULT]\nlog_file = x # y":                         "a line of its own",
		"[vxlan]\nlocal_ip = x\n[ovn]\novsdb_timeout = 1":     "",
		"[oslo_messaging_notifications]\ntransport_url = x":   "",
		"[mine]\npath = x\nhost = y\n[DEFAULT]\nuse_ssl = no": "",
	} {
		c, err := loadText(t, text)
		must(t, err)
		if got := strings.Join(c.Warnings, "\n"); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

// The stock files list every real option, commented out. None may look like a mistake.
func TestNeutronsOwnOptions(t *testing.T) {
	stock := []string{"/etc/neutron/neutron.conf", "/etc/neutron/plugins/ml2/openvswitch_agent.ini", "/etc/neutron/plugins/ml2/ml2_conf.ini",
		"/etc/neutron/plugins/ml2/sriov_agent.ini", "/etc/neutron/l3_agent.ini", "/etc/neutron/dhcp_agent.ini"}
	for _, path := range stock {
		data, err := os.ReadFile(path)
		if errors.Is(err, os.ErrPermission) || err != nil && os.Getenv("CI") != "true" {
			t.Skipf("neutron-common's files are out of reach: %v", err)
		}
		must(t, err)
		text := regexp.MustCompile(`(?m)^#(\w+ =)`).ReplaceAllString(string(data), "$1")
		text = regexp.MustCompile(`(?m)^.*<None>$`).ReplaceAllStringFunc(text, func(s string) string { return strings.TrimSuffix(s, "<None>") })
		c, err := loadText(t, text, chooseNoop, "OS_OVS__LOCAL_IP=192.0.2.1", "OS_DEFAULT__HOST=h")
		must(t, err)
		equal(t, c.Warnings, nil)
		for _, e := range c.settings.entries {
			if e.owner == nil && (e.group == rabbitGroup || path == stock[1] && e.group != "dhcp" && e.group != "network_log") {
				t.Errorf("%s is missing from the table", e)
			}
		}
	}
}

func TestRabbitAndPlacement(t *testing.T) {
	c, err := loadText(t, `[DEFAULT]
transport_url = rabbit://u:p$$@[2001:db8::1]:5671,u:p@b/v?ssl=1&heartbeat_timeout_threshold=7
[oslo_messaging_rabbit]
ssl = false
rabbit_quroum_max_memory_bytes = 5
[ovs]
bridge_mappings = a:br-a,b:br-b
resource_provider_bandwidths = br-a:10:,br-b
resource_provider_hypervisors = br-b:other
resource_provider_packet_processing_without_direction = :7
`)
	must(t, err)
	equal(t, c.Rabbit.SSL && c.Rabbit.HeartbeatTimeout == 7*time.Second && c.Rabbit.QuorumMaxMemoryBytes == 5, true)
	equal(t, strings.HasPrefix(c.RPC.TransportURL, "rabbit://u:p$@["), true)
	p := c.OVS.ResourceProvider
	got, err := json.Marshal([]any{p.Bandwidths, p.Hypervisors, p.PacketProcessingWithDirection, p.PacketProcessingWithoutDirection, p.InventoryDefaults})
	must(t, err)
	equal(t, string(got), `[{"br-a":{"egress":10,"ingress":null},"br-b":{"egress":null,"ingress":null}},{"br-a":"here.example","br-b":"other"},`+
		`{},{"here":{"any":7}},{"allocation_ratio":1,"min_unit":1,"reserved":0,"step_size":1}]`)
}

func TestSectionAndReport(t *testing.T) {
	c, err := loadText(t, "[ext]\npath = $state_path/f\nrate = 1\nlimt = 2\nbad = x\n[agent]\nroot_helper = sudo", "OS_EXT__RATE=3")
	must(t, err)
	got := map[string]string{}
	keep := func(name, def string) Option {
		return Option{Name: name, Default: def, Set: func(s string) error { got[name] = s; return nil }}
	}
	err = c.Section("ext", []Option{
		keep("path", ""), keep("rate", "9"), keep("limit", "4"), keep("unset", ""),
		{Name: "bad", Set: func(string) error { return errors.New("no good") }}, {Name: "needed", Help: "The file.", Required: true},
	})
	equal(t, got, map[string]string{"path": "/var/lib/neutron/f", "rate": "3", "limit": "4"})
	out := errors.Join(err, errors.New(report(c)+strings.Join(c.Warnings, ""))).Error()
	for _, want := range []string{
		"a.conf:5: [ext] bad: no good", "[ext] needed: it must be set. The file.", "a.conf:4: [ext] limt is ignored; did you mean [ext] limit?",
		"a.conf:2: [ext] path = $state_path/f: honoured", "rate = 1: overridden by OS_EXT__RATE", "root_helper: no effect: ",
	} {
		if !strings.Contains(out, want) {
			t.Errorf("%q is not in\n%s", want, out)
		}
	}
}

func TestSectionClaimsANamesake(t *testing.T) {
	c, err := loadText(t, "[ext]\nreport_interval = 1")
	must(t, err)
	must(t, c.Section("ext", []Option{{Name: "report_interval"}}))
	equal(t, len(c.Warnings), 0)
}

func FuzzRead(f *testing.F) {
	f.Add([]byte("[DEFAULT]\nhost = $state_path\ntransport_url = rabbit://u:p@h:1/?ssl=1\n[ovs]\nbridge_mappings: a:b,\n c:d\n[agent]\narp_responder=1\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		testlab.BoundAllocations(t, len(data))
		c := &Config{}
		s := newSettings(table(c, testMachine))
		c.settings = s
		_ = s.read("a.conf", data)
		for _, o := range s.options {
			_ = s.apply(o)
		}
		c.OVS.SSLKeyFile = "" // Random text must not name files to open.
		_, _, _ = c.applyQuery(), c.review(s.options), c.check(L2Agent, testMachine)
		if got := strings.Count(report(c), "\n"); got != len(s.entries) {
			t.Fatalf("%d lines for %d entries", got, len(s.entries))
		}
	})
}

func TestFirewallDriverSpellings(t *testing.T) {
	for _, name := range []string{"openvswitch", "neutron.agent.linux.openvswitch_firewall.OVSFirewallDriver"} {
		c, err := loadText(t, "[securitygroup]\nfirewall_driver = "+name)
		must(t, err)
		equal(t, c.SecurityGroup.FirewallDriver, "openvswitch")
	}
	for _, name := range []string{"iptables_hybrid", "neutron.agent.linux.iptables_firewall.OVSHybridIptablesFirewallDriver"} {
		c, err := loadText(t, "[securitygroup]\nfirewall_driver = "+name)
		must(t, err)
		equal(t, c.SecurityGroup.Hybrid() && c.SecurityGroup.Enforced(), true)
	}
}

func TestWithoutSecurityGroupsAnyDriverWillDo(t *testing.T) {
	for _, name := range []string{"iptables", "iptables_hybrid", "some.vendor.Driver"} {
		c, err := loadText(t, "[securitygroup]\nenable_security_group = false\nfirewall_driver = "+name)
		must(t, err)
		equal(t, c.SecurityGroup.Enforced(), false)
		equal(t, c.SecurityGroup.Hybrid(), name == "iptables_hybrid")
	}
}

func TestSnoopingCannotLeadMulticastPastTheHybridDriver(t *testing.T) {
	c, err := loadText(t, "[ovs]\nigmp_snooping_enable = true\n[securitygroup]\nfirewall_driver = iptables_hybrid")
	must(t, err)
	equal(t, c.OVS.IGMPSnooping, false)
	equal(t, strings.Contains(strings.Join(c.Warnings, "\n"), "igmp_snooping_enable has no effect with iptables_hybrid"), true)
	equal(t, strings.Contains(report(c), "igmp_snooping_enable = true: no effect"), true)
}

func TestOnlyNeutronsGroupsNeedADriverToBeNamed(t *testing.T) {
	for text, refused := range map[string]bool{
		"enable_security_group = true":              true,
		"firewall_driver =":                         true,
		"firewall_driver = noop":                    false,
		"enable_security_group = false":             false,
		"firewall_driver =\n[standalone]\npath = x": false,
	} {
		_, err := loadText(t, "[securitygroup]\n"+text)
		if (err != nil) != refused || refused && !regexp.MustCompile("firewall_driver.*openvswitch.*noop").MatchString(err.Error()) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}
