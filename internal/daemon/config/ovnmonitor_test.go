package config

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestManualOfOVNMonitor(t *testing.T) {
	checkManual(t, OVNMonitor, "docs/reference/ovnmonitor-options.md")
}

func TestOVNMonitor(t *testing.T) {
	load := func(text string) (*Config, error) {
		return OVNMonitor.load([]string{"--config-file", "../../../etc/ovnmonitor.conf", "--config-file", put(t, t.TempDir()+"/a.conf", text)}, nil, testMachine)
	}
	c, err := load("[keystone_authtoken]\nauth_url = http://192.0.2.1\nproject_name = service\n[nova]\nauth_type = v3token\n")
	must(t, err)
	if c.RPC.HasBroker() || c.Nova.Enabled() || len(c.Warnings) > 0 {
		t.Errorf("without addresses: broker %v, Nova %v, warnings %q", c.RPC.HasBroker(), c.Nova.Enabled(), c.Warnings)
	}

	const good = "[nova]\nauth_url = http://192.0.2.1:5000\nusername = nova\npassword = s3cret\ntenant_name = service\ndefault_domain_id = default\n"
	c, err = load(good)
	must(t, err)
	var report strings.Builder
	c.Report(&report)
	if !c.Nova.Enabled() || c.Nova.ProjectDomain.ID != "default" || strings.Contains(report.String(), "s3cret") {
		t.Errorf("enabled %v, project domain %v, report:\n%s", c.Nova.Enabled(), c.Nova.ProjectDomain, &report)
	}

	// The packaged service reads neutron-server's files, and must not do that server's work unasked.
	defaults, err := os.ReadFile("../../../packaging/default/ovnmonitor")
	must(t, err)
	servers := put(t, t.TempDir()+"/neutron.conf", "[DEFAULT]\ntransport_url = rabbit://192.0.2.1/\nnotify_nova_on_port_status_changes = true\n"+good)
	for _, environment := range [][]string{nil, regexp.MustCompile(`(?m)^OS_.*$`).FindAllString(string(defaults), -1)} {
		c, err = OVNMonitor.load([]string{"--config-file", servers}, environment, testMachine)
		must(t, err)
		if on := environment == nil; c.RPC.HasBroker() != on || c.Nova.Enabled() != on {
			t.Errorf("with %q: broker %v, Nova %v", environment, c.RPC.HasBroker(), c.Nova.Enabled())
		}
	}

	for line, want := range map[string]string{
		"auth_url = 192.0.2.1":                  "write it like https://",
		"auth_url = http://u:s3cret@192.0.2.1":  "write it like https://",
		"auth_url = http://192.0.2.1:5000/v2.0": "write it like https://",
		"auth_type = v3token":                   "is not supported",
		"auth_type = v3applicationcredential":   "application_credential_secret",
		"auth_section = keystone_authtoken":     "cannot be honoured",
		"password =":                            "Keystone needs it",
		"default_domain_id =":                   "user_domain_name",
		"system_scope = all":                    "one scope",
	} {
		if _, err := load(good + line); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}
