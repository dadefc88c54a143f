package standalone_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
)

const savedHead = "saved-state/head.json"

// allowing has all four guests on one network, and lets them reach each other's TCP ports.
func allowing(tcpPorts ...int) string {
	text := twoLocal
	for _, g := range []testlab.Endpoint{a1, a2, b1, b2} {
		text += g.On("a", "security_groups: [web]")
	}
	text += "security_groups:\n  - id: web\n    rules:\n      - {direction: egress}\n"
	for _, port := range tcpPorts {
		text += fmt.Sprintf("      - {direction: ingress, protocol: tcp, port_range_min: %d, port_range_max: %[1]d, remote_group_id: web}\n", port)
	}
	return text
}

func (h host) lets(from, to testlab.Endpoint, tcpPort uint16) bool {
	return h.Delivered(from.Name, to.Name, testlab.TCP(from, to, tcpPort))
}

// powerCut ends the agent and the switch, and starts them again with no network file.
func (h host) powerCut(meanwhile func()) {
	h.t.Helper()
	h.Agent.Kill()
	h.Vswitchd.Kill()
	h.check(os.RemoveAll(h.Path("network.yaml")) == nil, "the file stays")
	h.Vswitchd.Start()
	meanwhile()
	h.Agent.Start()
}

func TestGuestsComeBackWithoutTheirFile(t *testing.T) {
	h := newHost(t, withFirewall, allowing(22, 80)).wire(a1, a2, b1)
	h.Unplug(b1.Name)
	h.AwaitLog("port removed", "port=b1")
	h.check(h.lets(a1, a2, 22), "the rule was never in force")
	h.Write("network.yaml", allowing(80))
	testlab.Eventually(t, "the rule to be revoked", func() bool { return !h.lets(a1, a2, 22) })

	h.powerCut(func() { h.PlugGuests(b2) })
	h.AwaitActive(a1.Name, a2.Name)
	h.PlugGuests(b1)
	h.check(h.AwaitPort(b1.Name, control.PortActive, "runs on saved state").SavedState, "the port is not marked")
	for _, g := range []testlab.Endpoint{a2, b1} {
		h.check(h.lets(a1, g, 80) && !h.lets(a1, g, 22), "%s is not filtered by the last rules", g.Name)
	}
	h.expectCut(a1, b2)
	h.AwaitProblem("3 port(s) run on saved state that is", "network.yaml")
	status := h.AgentStatus()
	h.check(status.State == control.Degraded && !status.Synced && status.Source.SavedStateAgeSeconds != nil, "status: %+v", status)

	// A second cut finds the state as good as the first did.
	h.powerCut(func() {})
	h.AwaitActive(a1.Name, a2.Name, b1.Name)
	_, deleted := h.Written()
	h.Write("network.yaml", allowing(80))
	h.AwaitReady()
	h.check(!h.AwaitPort(a1.Name, control.PortActive).SavedState, "the port is still marked")
	h.AwaitActive(b2.Name)
	h.check(h.lets(a1, a2, 80) && h.lets(a1, b2, 80) && !h.lets(a1, a2, 22), "the file is not in force")
	_, deletedNow := h.Written()
	h.check(deletedNow == deleted, "the file's return cost %d flows", deletedNow-deleted)
}

func TestTheFileOverrulesSavedState(t *testing.T) {
	h := newHost(t, withFirewall, allowing(22, 80)).wire(a1, a2, b1)
	h.powerCut(func() { h.Write("network.yaml", "networks: [\n") })
	h.AwaitActive(a1.Name, a2.Name, b1.Name)
	h.check(h.lets(a1, a2, 22) && h.lets(a1, b1, 80), "the saved rules are not in force")
	h.Write("network.yaml", strings.Replace(allowing(80), b1.On("a", "security_groups: [web]"), "", 1))
	h.AwaitPort(b1.Name, control.PortDown)
	h.check(h.lets(a1, a2, 80) && !h.lets(a1, a2, 22), "the file's rules are not in force")
	h.expectCut(a1, b1)
}

func TestSavedStateThatCannotBeTrusted(t *testing.T) {
	editHead := func(h host, old, replacement string) {
		text, err := os.ReadFile(h.Path(savedHead))
		h.check(err == nil && strings.Contains(string(text), old), "%s: %v", text, err)
		h.Write(savedHead, strings.Replace(string(text), old, replacement, 1))
	}
	for reason, spoil := range map[string]func(host){
		"torn or corrupt":       func(h host) { editHead(h, `"parts"`, `"party"`) },
		"has format 2":          func(h host) { editHead(h, `"version":1`, `"version":2`) },
		"over the limit":        func(h host) { h.check(os.Truncate(h.Path(savedHead), 1<<30) == nil, "not grown") },
		"another agent has run": func(h host) { h.Vsctl("set", "Bridge", "br-int", "other_config:mac-table-size=50000") },
		"saved for host":        func(h host) { h.Configure(withFirewall + "[DEFAULT]\nhost = node2\n") },
		"under other settings":  func(h host) { h.Configure("") },
	} {
		t.Run(reason, func(t *testing.T) {
			h := newHost(t, withFirewall, allowing(80)).wire(a1, a2)
			h.Agent.Stop()
			h.powerCut(func() { spoil(h) })
			h.AwaitLog("saved state set aside", reason)
			h.AwaitProblem("the saved state is not used", reason)
			h.awaitDead(a1.Name)
			h.expectCut(a1, a2)
			_, err := os.Stat(h.Path("saved-state.refused/head.json"))
			h.check(err == nil, "%v", err)

			h.Agent.Stop()
			h.Configure(withFirewall)
			h.Write("network.yaml", allowing(80))
			h.Start()
			h.AwaitActive(a1.Name, a2.Name)
			h.Agent.Stop()
			h.powerCut(func() {})
			h.AwaitActive(a1.Name, a2.Name)
			h.expectReach(a1, a2)
		})
	}
}

func TestARunThatSavesNothingOutdatesTheState(t *testing.T) {
	h := newHost(t, withFirewall, allowing(80)).wire(a1, a2)
	h.Agent.Stop()
	h.check(os.Rename(h.Path("saved-state"), h.Path("backup")) == nil, "no state")
	h.Configure(withFirewall + "[agent]\nsaved_state_max_age = 0\n")
	h.Start()
	h.expectReach(a1, a2)
	h.Agent.Stop()
	h.Configure(withFirewall)
	h.powerCut(func() { h.check(os.Rename(h.Path("backup"), h.Path("saved-state")) == nil, "a state was saved") })
	h.AwaitLog("saved state set aside", "another agent has run")
	h.awaitDead(a1.Name)
	h.expectCut(a1, a2)
}

func TestAnAgentThatStartsBesideOursOutdatesTheState(t *testing.T) {
	h := newHost(t, withFirewall, allowing(80)).wire(a1, a2)
	h.Vsctl("set", "Bridge", "br-int", "other_config:mac-table-size=50000")
	h.AwaitProblem("stop any other agent")
	h.expectReach(a1, a2)
	h.powerCut(func() {})
	h.AwaitLog("saved state set aside", "another agent has run")
	h.awaitDead(a1.Name)
	h.expectCut(a1, a2)
}
