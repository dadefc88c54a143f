package config

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func loadOVNAgent(t *testing.T, program, text string) (*Config, error) {
	t.Helper()
	m := testMachine
	m.program = program
	return OVNAgent.load([]string{"--config-file", put(t, t.TempDir()+"/a.conf", text)}, nil, m)
}

func TestOVNAgent(t *testing.T) {
	c, err := loadOVNAgent(t, "ovnagent", `[DEFAULT]
extensions = metadata
transport_url = amqp://not-used
[ovn]
ovn_sb_connection = tcp:192.0.2.1, unix:/run/sb.sock,tcp:[2001:db8::1]:16642
ovsdb_probe_interval = 1500
ovn_metadata_enabled = true
ovn_nb_connektion = tcp:192.0.2.1
`)
	must(t, err)
	if want := []string{"tcp:192.0.2.1:6642", "unix:/run/sb.sock", "tcp:[2001:db8::1]:16642"}; !slices.Equal(c.OVN.Southbound.Endpoints, want) {
		t.Errorf("endpoints %q, want %q", c.OVN.Southbound.Endpoints, want)
	}
	if !slices.Equal(c.Agent.Extensions, []string{"metadata"}) || c.OVN.ProbeInterval != 1500*time.Millisecond {
		t.Errorf("extensions %q, probe interval %v", c.Agent.Extensions, c.OVN.ProbeInterval)
	}
	if len(c.Warnings) != 1 || !strings.Contains(c.Warnings[0], "did you mean [ovn] ovn_nb_connection") {
		t.Errorf("warnings %q", c.Warnings)
	}

	c, err = loadOVNAgent(t, metadataAgent, "[DEFAULT]\n")
	must(t, err)
	if !slices.Equal(c.Agent.Extensions, []string{"metadata"}) {
		t.Errorf("under the metadata agent's name the extensions are %q", c.Agent.Extensions)
	}

	for value, want := range map[string]string{
		"ssl:192.0.2.1": "needs ovn_sb_private_key, ovn_sb_certificate and ovn_sb_ca_cert in [ovn]",
		"tcp:":          "is not one of unix:PATH",
		",":             "names no server",
	} {
		if _, err := loadOVNAgent(t, "ovnagent", "[ovn]\novn_sb_connection = "+value); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", value, err, want)
		}
	}
}
