package neutron_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

func TestFreshHost(t *testing.T) {
	l := agentlab.Cloud(t)
	config := cloudlab.AgentConfig{L2Population: true}
	p := &pair{a: addHost(l, config), b: addHost(l, config), server: l.Controller}

	// Host a has no listener for ovsdb_connection. On host b the agent cannot see the switch's sockets.
	p.a.Switch.Vsctl("del-manager")
	testlab.Eventually(t, "the database's port to close", func() bool { return !strings.Contains(p.a.Run("ss", "-nlt"), ":6640") })
	p.b.Ours = p.b.PrepareOurs(agentlab.AgentName, "OVS_RUNDIR="+testlab.TempDir(t))
	p.a.StartOurs()
	p.b.StartOurs()
	p.addNetworks([]string{"vxlan", "vlan"})
	p.boot()

	agentlab.Step(t, "the database's port is opened", func(t *testing.T) {
		if got := p.a.Run("ovs-vsctl", "--db=tcp:127.0.0.1:6640", "get-manager"); got != "ptcp:6640:127.0.0.1" {
			t.Errorf("managers: %q", got)
		}
	})

	agentlab.Step(t, "the switch dials the agent", func(t *testing.T) {
		h := p.b
		if h.Logged("out of reach") != 1 || p.a.Logged("out of reach") != 0 {
			t.Error("want only host b to do without the bridges' sockets")
		}
		ping := p.startPings()
		h.Ours.Kill()
		h.StartOurs()
		ping.stop(t, 0)
		want := h.AllFlows()
		h.RestartSwitch()
		p.awaitTraffic()
		testlab.Eventually(t, "all flows to return", func() bool { return slices.Equal(want, h.AllFlows()) })
		h.Switch.Ofctl("del-flows", "br-tun")
		p.awaitTraffic()
		if diff := cmp.Diff(want, h.AllFlows()); diff != "" {
			t.Errorf("after a repair:\n%s", diff)
		}
	})

	agentlab.Step(t, "the Python agent cannot start beside ours", func(t *testing.T) {
		needLongRun(t)
		h := p.a
		ping, want := p.startPings(), h.AllFlows()
		h.Python.Start()
		defer h.Python.Kill()
		// Neutron 28's does not say that it has failed to listen.
		testlab.Within(t, 4*testlab.Patience, "the Python agent to wait for the switch", func() bool {
			log := h.Python.Log()
			return strings.Contains(log, "Address already in use") || strings.Contains(log, "Bridge br-int has datapath-ID")
		})
		if listeners := h.Run("ss", "-Hltn", "sport = :6633"); listeners != "" {
			t.Errorf("the switch can connect to it: %s", listeners)
		}
		ping.stop(t, 0)
		if diff := cmp.Diff(want, h.AllFlows()); diff != "" {
			t.Errorf("the flows changed:\n%s", diff)
		}
	})

	agentlab.Step(t, "the log file is rotated", func(t *testing.T) {
		h, g := p.a, p.on("vlan").a
		// With a rotation type of its own the agent does not watch the file, so only the signal can move it on.
		h.RestartOurs("[DEFAULT]\nlog_dir = $state_path\nlog_file = ours.log\nlog_rotation_type = size")
		path, console := filepath.Join(h.Dir, "ours.log"), h.Ours.Log()
		wired := func(path string) int {
			text, _ := os.ReadFile(path) // It may not be there yet.
			return testlab.CountLines(string(text), "port wired", g.PortID)
		}
		testlab.Eventually(t, "a line in the log file", func() bool { return wired(path) == 1 })
		testlab.Check(t, os.Rename(path, path+".old"))
		h.Ours.Signal(syscall.SIGHUP)
		testlab.Eventually(t, "a new file", func() bool { _, err := os.Stat(path); return err == nil })
		g.Plug()
		testlab.Eventually(t, "a line in the new file", func() bool { return wired(path) == 1 })
		if wired(path+".old") != 1 || h.Ours.Log() != console {
			t.Errorf("lines went elsewhere too:\n%s", h.Ours.Tail(5))
		}
		p.awaitTraffic()
	})

	agentlab.Step(t, "check-config", func(t *testing.T) {
		out, code := checkConfig(t, p.a.Args...)
		if code != 0 || testlab.CountLines(out, "root_helper", "no effect") != 1 || testlab.CountLines(out, "local_ip", "honoured") != 1 ||
			strings.Contains(out, "lab:lab") {
			t.Errorf("ended with %d:\n%s", code, out)
		}
	})
}

func TestCheckConfigOnDebiansFiles(t *testing.T) {
	testlab.NeedRoot(t)
	testlab.Need(t, cloudlab.PythonAgent)
	stock := []string{"--config-file", "/etc/neutron/neutron.conf", "--config-file", "/etc/neutron/plugins/ml2/openvswitch_agent.ini"}
	site := filepath.Join(t.TempDir(), "site.ini")
	verdict := func(text string) (string, int) {
		testlab.Check(t, os.WriteFile(site, []byte(text), 0o600))
		return checkConfig(t, append(stock, "--config-file", site)...)
	}
	// They turn tunnels on, and leave the address to the operator.
	if out, code := verdict("[ovs]\nlocal_ip =\n"); code != 2 || testlab.CountLines(out, "local_ip", "tunnel_types") == 0 {
		t.Errorf("without local_ip, ended with %d:\n%s", code, out)
	}
	out, code := verdict("[ovs]\nlocal_ip = 198.51.100.1\n[securitygroup]\nfirewall_driver = noop\n")
	if code != 0 || testlab.CountLines(out, "bridge_mappings", "honoured") != 1 || testlab.CountLines(out, "root_helper", "no effect") != 1 ||
		strings.Contains(out, "warning") {
		t.Errorf("ended with %d:\n%s", code, out)
	}
}

func checkConfig(t *testing.T, args ...string) (output string, code int) {
	t.Helper()
	return testlab.RunToExit(t, exec.Command(agentlab.Self(t, agentlab.AgentName), append([]string{"--check-config"}, args...)...))
}
