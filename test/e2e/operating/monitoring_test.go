package operating_test

import (
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

func awaitAnswer(t *testing.T, h *agentlab.Host, path string, want int, text string) {
	t.Helper()
	testlab.Eventually(t, path+" to answer with "+text, func() bool {
		status, body := testlab.Get(t, "unix", h.Socket(), path)
		return status == want && strings.Contains(body, text)
	})
}

func TestMetricsAndHealthFollowTheHost(t *testing.T) {
	t.Parallel()
	h := newHost(t, "[agent]\nextensions = static_flows")
	h.Write("static-flows.yaml", "- {bridge: br-int, each_port: true, flow: 'table=0,priority=200,in_port={ofport},udp,actions=drop'}\n")
	h.Start()
	wire(t, h)
	awaitAnswer(t, h, "/readyz", http.StatusOK, `"state":"ready"`)
	awaitAnswer(t, h, "/debug/pprof/goroutine?debug=1", http.StatusOK, "rpcloop")
	awaitMetric(t, h, `l2agent_ports{state="ACTIVE"}`, is(2))
	awaitMetric(t, h, "l2agent_port_wiring_seconds_count", is(2))
	awaitMetric(t, h, "l2agent_loop_pass_seconds_sum", positive)
	awaitMetric(t, h, `l2agent_flows{bridge="br-int",owner="static_flows"}`, is(2))
	awaitMetric(t, h, `l2agent_extension_healthy{extension="static_flows"}`, is(1))
	if open := listening(t, h.Agent.PID()); len(open) > 0 {
		t.Errorf("the agent listens on %s", open)
	}

	h.Ofctl("del-flows", "br-int", "udp")
	h.Ofctl("add-flow", "br-int", "table=200,actions=drop")
	awaitMetric(t, h, `l2agent_drift_total{bridge="br-int"}`, is(2))
	awaitMetric(t, h, `l2agent_flows_foreign{bridge="br-int"}`, is(1))

	// Neither a bad extension nor a bad file keeps ports from being wired.
	h.Write("static-flows.yaml", "{")
	h.Write("network.yaml", "{")
	awaitMetric(t, h, `l2agent_extension_healthy{extension="static_flows"}`, is(0))
	awaitMetric(t, h, "l2agent_source_healthy", is(0))
	awaitAnswer(t, h, "/readyz", http.StatusOK, `"state":"degraded"`)

	h.Vswitchd.Kill()
	awaitMetric(t, h, `l2agent_bridge_connected{bridge="br-int"}`, is(0))
	awaitAnswer(t, h, "/readyz", http.StatusServiceUnavailable, "ovs-vswitchd")
	awaitAnswer(t, h, "/healthz", http.StatusOK, "ovs-vswitchd")
	h.Vswitchd.Start()
	awaitMetric(t, h, "l2agent_ready", is(1))
}

func TestTCPServesOnlyWhatIsConfigured(t *testing.T) {
	t.Parallel()
	h := newHost(t, "")
	for option, pprof := range map[string]int{"": http.StatusNotFound, "pprof = yes": http.StatusOK} {
		h.Configure("[monitoring]\nlisten = 127.0.0.1:0\n" + option)
		h.Start()
		open := listening(t, h.Agent.PID())
		if len(open) != 1 {
			t.Fatalf("the agent listens on %q", open)
		}
		for path, want := range map[string]int{"/metrics": 200, "/healthz": 200, "/readyz": 200, "/debug/pprof/heap": pprof, "/v1/ports": 404} {
			if got, body := testlab.Get(t, "tcp", open[0], path); got != want {
				t.Errorf("with %q, %s answers %d: %.200s", option, path, got, body)
			}
		}
		h.Agent.Stop()
	}
	for _, address := range []string{"9776", listen(t).Addr().String()} {
		h.Configure("[monitoring]\nlisten = " + address)
		if out, err := h.Command(agentlab.Self(t, agentlab.AgentName)).CombinedOutput(); err == nil || !strings.Contains(string(out), "[monitoring] listen") {
			t.Errorf("with %s: %v\n%s", address, err, out)
		}
	}
}

func TestHangUpReloadsTheLogLevel(t *testing.T) {
	t.Parallel()
	h := newHost(t, "")
	h.Start()
	reload := func(debug string, answer ...string) {
		h.Configure("[DEFAULT]\ndebug = " + debug)
		h.Agent.Signal(syscall.SIGHUP)
		h.AwaitLog(answer...)
	}
	logsDebug := func(g testlab.Endpoint) bool {
		h.PlugGuests(g)
		h.AwaitLog("port wired", "port="+g.Name)
		return testlab.CountLines(h.Agent.Log(), "port waits", "port="+g.Name) > 0
	}
	reload("true", "log level changed", "debug=true")
	reload("perhaps", "the log level stays", "perhaps")
	if !logsDebug(a) {
		t.Error("no debug messages")
	}
	reload("false", "log level changed", "debug=false")
	if logsDebug(b) {
		t.Error("debug messages go on")
	}
}
