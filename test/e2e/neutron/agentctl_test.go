package neutron_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

func TestAgentctlSpeaksOfTheServersGroups(t *testing.T) {
	l := agentlab.Cloud(t)
	h, c := addHost(l, cloudlab.AgentConfig{Firewall: "openvswitch", TunnelTypes: []string{"vxlan"}}), l.Controller
	h.StartOurs()
	network, web := c.AddNetwork(cloudlab.Network{}, prefix), c.CreateSecurityGroup(cloudlab.SecurityGroup{Name: "web"})
	c.CreateRule(cloudlab.Rule{GroupID: web.ID, Protocol: "icmp"})
	port := cloudlab.Port{SecurityGroups: []string{web.ID}}
	a, b := h.BootActive(network, port), h.BootActive(network, port)
	a.AwaitPing(b.IP)

	run := func(code int, want string, args ...string) {
		t.Helper()
		out, errs, got := agentlab.Agentctl(h.Dir+"/"+control.SocketName, args...)
		if got != code || !strings.Contains(out+errs, want) {
			t.Errorf("agentctl %q ended with %d, want %d and %q:\n%s", args, got, code, want, out+errs)
		}
	}
	run(0, "of group web ("+web.ID+") allows icmp echo\n", "trace", "--from", a.PortID[:8], "--to", b.PortID[:8])
	run(4, "dropped: no ingress rule of group web ("+web.ID+") allows tcp/22", "trace", "--from", a.PortID, "--to", b.IP.String(), "--tcp", "22")
	run(0, "installing its flows", "ports", a.PortID)
	run(0, "br-int", "resync")
	testlab.Eventually(t, "the server to be asked again", func() bool { return h.Logged("resyncing with the server", "an operator asked") == 1 })
	a.AwaitPing(b.IP)
	run(0, "every wanted flow", "diff")

	agentlab.Step(t, "a lost push is named and mended", func(t *testing.T) {
		c.CreateRule(allowTCP(80, cloudlab.Rule{GroupID: web.ID}))
		mail := c.CreateRule(allowTCP(25, cloudlab.Rule{GroupID: web.ID}))
		doomed, spared := connection{over4(a), over4(b), tcpPort(25)}, connection{over4(a), over4(b), tcpPort(80)}
		doomed.serve()
		spared.serve()
		doomed.establish(t)
		spared.establish(t)
		run(0, "not checked: l2population", "verify")

		c.SQL("DELETE FROM securitygrouprules WHERE id = '" + mail.ID + "'")
		flows := h.AllFlows()
		run(4, "rule "+mail.ID, "verify")
		if !slices.Equal(flows, h.AllFlows()) {
			t.Error("verify changed the flows")
		}
		doomed.establish(t)

		run(0, "rule "+mail.ID, "resync", "--json")
		if attemptAll(t, doomed)[0] {
			t.Error("tcp/25 is still open after the resync")
		}
		spared.establish(t)
		run(0, `"differences": []`, "verify", "--json")
	})
}
