package operating_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentclient"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

// The switch, its folder and the agent's files are all root's alone.
func TestAsUserNeutron(t *testing.T) {
	t.Parallel()
	agent, agentctl := agentlab.AsInContainer(t, agentlab.AgentName), agentlab.AsInContainer(t, "agentctl")
	h := agentlab.NewHost(t, agent)
	h.Configure("[DEFAULT]\nlog_file = " + h.Path("own.log") + "\n[securitygroup]\nfirewall_driver = openvswitch")
	const inWeb = "security_groups: [web]"
	h.Write("network.yaml", "networks: [{id: n, network_type: local}]\nports:\n"+a.On("n", inWeb)+b.On("n", inWeb)+
		"security_groups: [{id: web, rules: [{direction: egress}, {direction: ingress, protocol: tcp, port_range_min: 80, port_range_max: 80}]}]\n")
	h.AddBridge("br-int")
	h.PlugGuests(a, b)

	predicted := agentlab.DryRun(t, h.Switch, h.Command(agent, "--dry-run"))
	if predicted.Code != 0 {
		t.Fatalf("the dry run: %s", predicted)
	}
	h.Start()
	h.Control().AwaitActive(a.Name, b.Name)
	predicted.Compare(t, h.Switch)
	if !h.Reaches(a, b) || h.Delivered(a.Name, b.Name, testlab.TCP(a, b, 22)) {
		t.Error("want tcp/80 delivered, and tcp/22 dropped")
	}
	log, err := os.Stat(h.Path("own.log"))
	testlab.Check(t, err)
	if owner := log.Sys().(*syscall.Stat_t).Uid; owner != agentlab.NeutronUID {
		t.Errorf("the agent writes as user %d", owner)
	}

	ask := func(code int, want string, args ...string) string {
		t.Helper()
		out, got := testlab.RunToExit(t, testlab.Command(t.Context(), h.Env(), agentctl, append(args, "--socket", h.Socket())...))
		if got != code || !strings.Contains(out, want) {
			t.Errorf("agentctl %q ended with %d, want %d and %q:\n%s", args, got, code, want, out)
		}
		return out
	}
	ask(0, "delivered", "trace", "--from", a.Name, "--to", b.Name, "--tcp", "80")
	ask(4, "dropped", "trace", "--from", a.Name, "--to", b.Name, "--tcp", "22")
	if out := ask(0, "wrote", "bundle", h.Path("bundle.tar.gz")); strings.Contains(out, "left out") {
		t.Errorf("the bundle is not whole:\n%s", out)
	}
	h.Agent.Stop()
	ask(0, "actions=", "dump-flows")
}

// As in kolla, the database is open to all, and the switch's other sockets only to root.
func TestWithoutCapabilitiesTheRemedyIsNamed(t *testing.T) {
	t.Parallel()
	agent := agentlab.Unprivileged(t, agentlab.AgentName)
	state := filepath.Dir(agent)
	h := agentlab.NewHost(t, agent)
	h.Configure("[DEFAULT]\nstate_path = " + state)
	h.Write("network.yaml", network)
	h.AddBridge("br-int")
	h.PlugGuests(a, b)
	testlab.Run(t, exec.Command("chmod", "a+rwX", h.Dir, h.Path("db.sock"), h.Path(testlab.ConfigFile), h.Path("network.yaml")))
	if f := agentlab.DryRun(t, h.Switch, h.Command(agent, "--dry-run")); f.Code != 1 || !strings.Contains(f.Log, "CAP_DAC_OVERRIDE") {
		t.Errorf("the dry run: %s", f)
	}

	testlab.Check(t, os.Chmod(h.MgmtSocket("br-int"), 0o666))
	h.Agent.Start()
	agentclient.New(t, state).AwaitActive(a.Name, b.Name)
	_, errs, code := agentlab.Agentctl(filepath.Join(state, control.SocketName), "trace", "--from", a.Name, "--to", b.Name)
	if code != 1 || !strings.Contains(errs, "give it CAP_DAC_OVERRIDE") {
		t.Errorf("trace ended with %d: %s", code, errs)
	}
}
