package standalone_test

import (
	"os"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

// runToEnd runs an agent that is expected to stop by itself.
func (h host) runToEnd(env []string, args ...string) (output string, code int) {
	h.t.Helper()
	cmd := h.Command(agentlab.Self(h.t, agentlab.AgentName), args...)
	cmd.Env = append(cmd.Env, env...)
	return testlab.RunToExit(h.t, cmd)
}

func TestRefusalsAtStart(t *testing.T) {
	h := newHost(t, "", twoLocal+fourPorts)
	for _, c := range []struct {
		config string
		env    []string
		code   int
		want   []string
	}{
		{mappings, nil, 1, []string{"br-phys1", "physnet1", "does not exist", "add-br"}},
		{"[agent]\nextensions = static_flow\n", nil, 2, []string{`"static_flow"`, "first", "static_flows"}},
		{"[securitygroup]\nfirewall_driver = iptables\n", nil, 2, []string{"l2agent.conf:14", `no driver "iptables"`}},
		{"[standalone]\npath =\n[securitygroup]\nfirewall_driver =\n", nil, 2, []string{"firewall_driver", "not set", "openvswitch", "noop"}},
		{"", []string{"OS_AGENT__TUNNEL_TYPES=stt"}, 2, []string{"OS_AGENT__TUNNEL_TYPES", "stt"}},
		{"[agent]\nextensions = static_flows\n[static_flows]\npath =\n", nil, 2, []string{"static_flows", "path"}},
	} {
		h.Configure(c.config)
		if out, code := h.runToEnd(c.env); code != c.code || testlab.CountLines(out, c.want...) == 0 {
			t.Errorf("%q: exit code %d, want %d and a line with %q:\n%s", c.config, code, c.code, c.want, out)
		}
	}
	h.check(h.Vsctl("list-br") == "", "a refused start changed the switch")

	out, code := h.runToEnd(nil, "--version")
	h.check(code == 0 && strings.HasPrefix(out, "l2agent "), "--version: %d, %s", code, out)

	h.Configure("[agent]\ntunel_types = vxlan\n")
	out, code = h.runToEnd(nil, "--check-config")
	h.check(code == 0 && strings.Contains(out, "did you mean"), "--check-config hides a warning: %d, %s", code, out)
	h.Start()
	h.AwaitLog("did you mean", "tunnel_types")
	h.Agent.Stop()
	h.Vsctl("set", "Bridge", "br-int", "external_ids:l2agent-format=2")
	out, code = h.runToEnd(nil)
	h.check(code == 1 && strings.Contains(out, "newer l2agent"), "with a later format on the switch: %d, %s", code, out)
}

func TestSecondAgentIsRefused(t *testing.T) {
	h := newHost(t, "", twoLocal+fourPorts).wire(a1, a2)
	for _, args := range [][]string{nil, {"--state_path", testlab.TempDir(t)}} {
		out, code := h.runToEnd(nil, args...)
		h.check(code == 1 && strings.Contains(out, "another agent is running"), "exit code %d:\n%s", code, out)
	}
	h.wire(b1, b2)
	h.expectReach(b1, b2)
	info, err := os.Stat(h.Socket())
	h.check(err == nil && info.Mode().Perm() == 0o600, "the control socket: %v, %v", info, err)
}

func TestStartsBeforeTheSwitch(t *testing.T) {
	h := newHost(t, "", twoLocal+fourPorts)
	h.Vswitchd.Stop()
	h.OVSDB.Stop()
	h.Agent.Start()
	h.AwaitLog("ovsdb")
	h.OVSDB.Start()
	h.AwaitStatus("the agent to wait for ovs-vswitchd", func(s control.Status) bool { return s.State == control.Starting })
	h.Vswitchd.Start()
	h.wire(a1, a2).expectReach(a1, a2)
}

func TestBadNetworkFileKeepsTheLastGoodState(t *testing.T) {
	h := newHost(t, "", twoLocal+fourPorts).wire(a1, a2)
	for _, bad := range []struct{ content, want string }{
		{"", "empty"}, {twoLocal + a1.On("a") + "  - {id: a2, net", "network.yaml:"}, {twoLocal + a1.On("nowhere"), "network.yaml:5"},
	} {
		h.check(os.WriteFile(h.Path("network.yaml"), []byte(bad.content), 0o600) == nil, "cannot write the file")
		h.AwaitProblem(bad.want)
		h.expectReach(a1, a2)
	}
	h.check(os.WriteFile(h.Path("network.yaml"), []byte(twoLocal+a1.On("a")+a2.On("b")), 0o600) == nil, "cannot write the file")
	h.AwaitLog("port wired", "port=a2", "network=b")
	h.expectCut(a1, a2)
	h.AwaitReady()
}

func TestAncillaryBridge(t *testing.T) {
	h := newHost(t, "", twoLocal+fourPorts)
	h.Vsctl("add-br", "br-ex", "--", "br-set-external-id", "br-ex", "bridge-id", "br-ex", "--", "add-br", "br-other")
	h.Plug("br-ex", "gateway", "gateway", "")
	h.Plug("br-other", "stranger", "stranger", "")
	flows := h.Flows("br-ex")
	h.Start()
	h.AwaitPort("gateway", control.PortActive, "br-ex")
	status := h.AwaitSynced()
	h.check(status.Ports == 1 && status.Bridges[1].Role == "ancillary", "status: %+v", status)
	h.check(h.tag("gateway") == 0 && h.Flows("br-ex") == flows, "the ancillary bridge was changed")
	h.Unplug("gateway")
	h.AwaitStatus("the port to go", func(s control.Status) bool { return s.Ports == 0 })
}
