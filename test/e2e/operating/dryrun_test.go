package operating_test

import (
	"os"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

// dryRun expects an exit code, and a line with each of the texts. A * stands for anything.
func dryRun(t *testing.T, h *agentlab.Host, code int, texts ...string) agentlab.DryRunResult {
	t.Helper()
	f := agentlab.DryRun(t, h.Switch, h.Command(agentlab.Self(t, agentlab.AgentName), "--dry-run", "--log-file", h.Path("unwanted.log")))
	for _, text := range texts {
		if f.Code != code || testlab.CountLines(f.Report+f.Log, strings.Split(text, "*")...) == 0 {
			t.Fatalf("want exit code %d and %q, got %s", code, text, f)
		}
	}
	if _, err := os.Stat(h.Path("unwanted.log")); err == nil {
		t.Error("the dry run opened the log file")
	}
	return f
}

func TestDryRun(t *testing.T) {
	t.Parallel()
	const config = "[agent]\ntunnel_types = vxlan\nextensions = qos, dhcp, outside\nexternal_extensions = outside\n[securitygroup]\nfirewall_driver = openvswitch\n"
	h := newHost(t, config)
	dryRun(t, h, 0, "row + Bridge br-int*fail_mode=secure", "row + Interface patch-tun*options:peer=patch-int", "br-tun:*0 removed", "ports: 0 of 0", "not asked: outside")

	h.Configure("[agent]\nextensions = qos")
	h.Write("network.yaml", "networks: [{id: n, network_type: local}]\nqos_policies: [{id: q, rules: [{type: bandwidth_limit, direction: ingress, max_kbps: 1000}, "+
		"{type: packet_rate_limit, max_kpps: 5}]}]\nports:\n"+a.On("n", "qos_policy_id: q")+b.On("n"))
	h.AddBridge("br-int")
	h.PlugGuests(a, b)
	predicted := dryRun(t, h, 0, "row ~ Port a *tag=1", "row + Queue*max-rate=1000000", `port "a"*ACTIVE`, "1 groups or meters", "ports: 2 of 2")
	if h.Reaches(a, b) {
		t.Fatal("the dry run wired the guests")
	}
	h.Start()
	h.Control().AwaitActive(a.Name, b.Name)
	predicted.Compare(t, h.Switch)

	// Beside a running agent, whose lock and socket it leaves alone.
	dryRun(t, h, 0, "br-int: 0 flows added, 0 removed, 0 changed, 0 given our cookie", "OVSDB: 0 rows")
	h.Write("other.yaml", "networks: [{id: n, network_type: local}]\nports:\n"+b.On("n"))
	h.Configure("[standalone]\npath = " + h.Path("other.yaml"))
	dryRun(t, h, 3, `WOULD SHUT "a"`, `port "a"*DOWN`, "row ~ Port a *tag=4095 (was 1)", "row - QoS")
	if status := h.Control().AwaitSynced(); status.State != control.Ready || !h.Reaches(b, a) {
		t.Errorf("the running agent: %+v", status)
	}

	h.Configure(neutronConfig(t, h) + "[DEFAULT]\nrpc_response_timeout = 3")
	dryRun(t, h, 1, "dry run: no progress*message bus")
	h.Configure("[ovs]\novsdb_connection = unix:" + h.Path("absent.sock"))
	dryRun(t, h, 1, "absent.sock*[ovs] ovsdb_connection")
}
