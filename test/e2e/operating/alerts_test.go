package operating_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
)

const alerts, dashboard = "etc/monitoring/alerts.yaml", "etc/monitoring/dashboard.json"

func TestAlertsAndDashboard(t *testing.T) {
	t.Parallel()
	testlab.Need(t, "promtool")
	testlab.Run(t, exec.Command("promtool", "test", "rules", "testdata/alerts_test.yaml"))

	var board struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	testlab.Check(t, json.Unmarshal([]byte(read(t, root, dashboard)), &board))
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, panel := range board.Panels {
		for j, target := range panel.Targets {
			rules += fmt.Sprintf("  - {record: panel_%d_%d, expr: %q}\n", i, j, strings.ReplaceAll(target.Expr, "$__rate_interval", "5m"))
		}
	}
	path := filepath.Join(t.TempDir(), "rules.yaml")
	testlab.Check(t, os.WriteFile(path, []byte(rules), 0o600))
	if out := testlab.Run(t, exec.Command("promtool", "check", "rules", path)); strings.Contains(out, " 0 rules") {
		t.Error(out)
	}
}

// checkMetrics expects the daemons at these sockets to have, between them, each of the program's metrics that is
// named in the alerts, the dashboard or the manual.
func checkMetrics(t *testing.T, program string, sockets ...string) {
	t.Helper()
	testlab.Need(t, "promtool")
	var all string
	for _, socket := range sockets {
		_, metrics := testlab.Get(t, "unix", socket, "/metrics")
		lint := exec.Command("promtool", "check", "metrics")
		lint.Stdin = strings.NewReader(metrics)
		testlab.Run(t, lint)
		all += metrics
	}
	for _, file := range []string{alerts, dashboard, "docs/reference/metrics.md"} {
		names := regexp.MustCompile(`\b(`+program+`|process|go)_[a-z][a-z_]+`).FindAllString(read(t, root, file), -1)
		if len(names) == 0 {
			t.Errorf("%s names no metric of %s", file, program)
		}
		for _, name := range names {
			if !regexp.MustCompile(`(?m)^(# TYPE )?` + name + `[ {]`).MatchString(all) {
				t.Errorf("%s names %s, which does not exist", file, name)
			}
		}
	}
}

func TestNamedMetricsOfTheL2AgentExist(t *testing.T) {
	t.Parallel()
	standalone := newHost(t, "[agent]\nextensions = dhcp, gauged")
	standalone.Start()
	awaitMetric(t, standalone, `l2agent_extension_value{extension="gauged",name="answer"}`, is(42))
	onBus := newHost(t, "")
	onBus.Configure(neutronConfig(t, onBus))
	onBus.Agent.Start()
	awaitMetric(t, onBus, `l2agent_bridge_connected{bridge="br-int"}`, is(1))
	awaitMetric(t, onBus, "l2agent_bus_connected", is(0))
	awaitMetric(t, onBus, "l2agent_ready", is(0))
	if open := listening(t, onBus.Agent.PID()); len(open) > 0 {
		t.Errorf("the agent listens on %s", open)
	}
	checkMetrics(t, "l2agent", standalone.Socket(), onBus.Socket())
}
