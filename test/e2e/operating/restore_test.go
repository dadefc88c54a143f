package operating_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

const (
	ovsSave   = "/usr/share/openvswitch/scripts/ovs-save"
	brIntLost = `l2agent_drift_total{bridge="br-int"}`
	// dropFlow is a static flow that the tests' own packets do not meet.
	dropFlow = "- {bridge: br-int, flow: 'table=0,priority=200,udp,tp_dst=9,actions=drop'}\n"
)

// filteredHost has a and b wired, behind the firewall.
func filteredHost(t *testing.T) *agentlab.Host {
	t.Helper()
	testlab.Need(t, ovsSave)
	h := newHost(t, "[agent]\ntunnel_types = vxlan\nextensions = static_flows, dhcp\n[securitygroup]\nfirewall_driver = openvswitch")
	h.Write("network.yaml", "networks: [{id: n, network_type: vxlan, segmentation_id: 5}]\n"+
		"security_groups: [{id: open, rules: [{direction: ingress}, {direction: egress}]}]\nports:\n"+
		a.On("n", "security_groups: [open]")+b.On("n", "security_groups: [open]"))
	h.Start()
	wire(t, h)
	return h
}

// saveFlows does the first step of "ovs-ctl restart", and returns the one that restores the flows.
func saveFlows(t *testing.T, h *agentlab.Host) (restore func()) {
	t.Helper()
	script, err := h.Run(ovsSave, "save-flows", "br-int", "br-tun")
	testlab.Check(t, err)
	return func() {
		_, err := h.Run("sh", "-c", script)
		testlab.Check(t, err)
	}
}

func setRestoreWait(h *agentlab.Host) {
	h.Vsctl("set", "Open_vSwitch", ".", "other_config:flow-restore-wait=true")
}

func removeRestoreWait(h *agentlab.Host) {
	h.Vsctl("remove", "Open_vSwitch", ".", "other_config", "flow-restore-wait")
}

// expectOnlyRealDrift deletes a flow, which the agent hears of after all that came before, and expects it alone to count.
func expectOnlyRealDrift(t *testing.T, h *agentlab.Host) {
	t.Helper()
	_, err := h.Control().Resync(t.Context())
	testlab.Check(t, err)
	if strings.Contains(h.Agent.Log(), "someone changed") {
		t.Errorf("a false alarm:\n%s", h.Agent.Tail(10))
	}
	h.Ofctl("--strict", "del-flows", "br-int", "table=0,priority=200,udp,tp_dst=9")
	awaitMetric(t, h, brIntLost, is(1))
	h.AwaitLog("someone changed a flow of ours", "tp_dst=9")
}

func awaitDropFlow(t *testing.T, h *agentlab.Host) {
	t.Helper()
	testlab.Eventually(t, "the static flow", func() bool { return h.Flows("br-int", "table=0,udp,tp_dst=9") != "" })
}

func TestFlowsPutBackAsTheyWereAreNoDrift(t *testing.T) {
	t.Parallel()
	h := filteredHost(t)
	h.Write("static-flows.yaml", dropFlow+"- {bridge: br-int, flow: 'table=0,priority=201,ip,nw_frag=later,actions=drop'}\n")
	awaitDropFlow(t, h)
	saveFlows(t, h)()
	expectOnlyRealDrift(t, h)
}

func TestRestartWithSavedFlowsIsNoDrift(t *testing.T) {
	t.Parallel()
	h := filteredHost(t)
	restore := saveFlows(t, h)
	h.OVSDB.Restart()
	setRestoreWait(h)
	h.Appctl("exit")
	testlab.Check(t, h.Vswitchd.Wait())
	h.Vswitchd.Start()
	// The saved flows lack this one, so restoring them deletes it.
	h.Write("static-flows.yaml", dropFlow)
	awaitDropFlow(t, h)
	restore()
	removeRestoreWait(h)
	awaitAnswer(t, h, "/readyz", http.StatusOK, `"state":"ready"`)
	awaitDropFlow(t, h)
	expectOnlyRealDrift(t, h)
	if !h.Reaches(a, b) {
		t.Error("the guests cannot talk")
	}
}

func TestFlowRestoreWaitLeftSet(t *testing.T) {
	t.Parallel()
	h := filteredHost(t)
	expect := func(status int, problem, fate string) {
		t.Helper()
		awaitAnswer(t, h, "/readyz", status, problem)
		trace, err := h.Control().Trace(t.Context(), control.TraceQuery{From: a.Name, To: b.Name, Protocol: "tcp", Port: 80})
		testlab.Check(t, err)
		if delivered := h.Reaches(a, b); trace.Fate != fate || delivered != (fate == control.Delivered) {
			t.Errorf("want %s; the packet arrived: %t; the trace says %s", fate, delivered, trace.Verdict)
		}
	}
	setRestoreWait(h)
	expect(http.StatusOK, "flow-restore-wait is set, so the switch will pass no", control.Delivered)
	h.Agent.Stop()
	h.Start()
	h.Control().AwaitActive(a.Name, b.Name)
	expect(http.StatusOK, "flow-restore-wait is set, so the switch will pass no", control.Delivered)
	h.Vswitchd.Restart()
	awaitMetric(t, h, `l2agent_bridge_connections_total{bridge="br-int"}`, is(2))
	awaitMetric(t, h, `l2agent_flows_missing{bridge="br-int"}`, is(0))
	expect(http.StatusServiceUnavailable, "flow-restore-wait is set, so the switch passes no", control.Dropped)
	awaitMetric(t, h, "l2agent_flow_restore_wait", is(1))
	removeRestoreWait(h)
	expect(http.StatusOK, `"state":"ready"`, control.Delivered)
	awaitMetric(t, h, "l2agent_flow_restore_wait", is(0))
}
