package operating_test

import (
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

func TestChecksReadTheFiles(t *testing.T) {
	t.Parallel()
	// With this timeout, a dry run that waited for a correction would never end.
	h := newHost(t, "[DEFAULT]\nrpc_response_timeout = 86400\n[ovs]\nintegration_bridge = br-mine\n[agent]\nextensions = static_flows")
	agent := agentlab.Self(t, agentlab.AgentName)
	const good = "- {bridge: br-mine, flow: 'priority=200,tcp,tp_dst=25,actions=drop'}\n"
	for _, c := range []struct{ file, text, want string }{
		{"network.yaml", "networks: [{id: n, network_typ: local}]", "network.yaml:1*network_typ"},
		{"network.yaml", "ports:\n" + a.On("absent"), "network.yaml:2*absent"},
		{"static-flows.yaml", "{", "static-flows.yaml"},
		{"static-flows.yaml", good + "- {bridge: br-int, flow: 'tcp,tp_dts=25,actions=drop'}", "static-flows.yaml:2*tp_dts"},
		{"static-flows.yaml", good + "- {bridge: br-int, flow: 'priority=200,tcp,tp_dst=25,actions=normal'}", "static-flows.yaml:2*line 1 has the same"},
		{"static-flows.yaml", good + "- {bridge: br-int, flow: 'priority=20,actions=normal'}", "static-flows.yaml:2*bypasses_filters: true"},
		{"static-flows.yaml", good + "- {bridge: br-int, flow: 'table=113,actions=drop'}", "static-flows.yaml:2*table 113*another owner"},
		{"static-flows.yaml", "- {bridge: br-ex, flow: actions=drop}", "static-flows.yaml:1*br-ex"},
		{"static-flows.yaml", "- {bridge: br-tun, flow: actions=drop}", "static-flows.yaml:1*tunnel_types"},
	} {
		h.Write(c.file, c.text)
		for _, flag := range []string{"--check-config", "--dry-run"} {
			if out, code := testlab.RunToExit(t, h.Command(agent, flag)); code != 2 || testlab.CountLines(out, strings.Split(c.want, "*")...) == 0 {
				t.Errorf("%s with %q: exit code %d, want 2 and %q:\n%s", flag, c.text, code, c.want, out)
			}
		}
		h.Write("network.yaml", network)
		h.Write("static-flows.yaml", good)
	}
	testlab.Run(t, h.Command(agent, "--check-config"))
	testlab.Run(t, h.Command(agent, "--dry-run"))
}

func TestDryRunTriesEveryBrokersCertificate(t *testing.T) {
	t.Parallel()
	h, broker := newHost(t, ""), httptest.NewTLSServer(nil)
	defer broker.Close()
	testlab.Need(t, "openssl")
	testlab.Run(t, exec.Command("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=other", "-keyout", h.Path("ca.key"), "-out", h.Path("ca.pem")))
	down := listen(t)
	testlab.Check(t, down.Close())
	h.Configure(neutronConfig(t, h) + "[DEFAULT]\nrpc_response_timeout = 86400\ntransport_url = rabbit://" + down.Addr().String() + "," +
		broker.Listener.Addr().String() + "/\n[oslo_messaging_rabbit]\nssl = true\nssl_ca_file = " + h.Path("ca.pem"))
	dryRun(t, h, 1, broker.Listener.Addr().String()+"*certificate is refused*ssl_ca_file")
}
