// Package ovnmonitor_test runs the OVN monitor as a process, and asks it through agentctl.
package ovnmonitor_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

func TestMain(m *testing.M) {
	agentlab.BecomeAgent()
	m.Run()
}

type monitor struct {
	*testlab.Process
	t   *testing.T
	dir string
}

// newMonitor describes a monitor without starting it. The prefix is a command to run it under.
func newMonitor(t *testing.T, o *cloudlab.OVN, settings string, prefix ...string) *monitor {
	t.Helper()
	m := &monitor{t: t, dir: testlab.TempDir(t)}
	conf := filepath.Join(m.dir, "monitor.conf")
	text := fmt.Sprintf("[DEFAULT]\nstate_path = %s\n[ovn]\novn_nb_connection = %s\novn_sb_connection = %s\n%s\n", m.dir, o.NB.Remote(), o.SB.Remote(), settings)
	testlab.WriteFile(t, conf, text)
	argv := append(prefix, agentlab.Self(t, "ovnmonitor"), "--config-file", conf, "--config-dir", testlab.TempDir(t))
	m.Process = testlab.NewProcess(t, filepath.Join(m.dir, "log"), func() *exec.Cmd { return exec.Command(argv[0], argv[1:]...) }, func() bool {
		status, err := control.Get[control.MonitorStatus](t.Context(), control.NewClient(m.socket()), control.RouteMonitorStatus)
		return err == nil && status.State != control.Starting
	})
	t.Cleanup(func() {
		if strings.Contains(m.Log(), "DATA RACE") || strings.Contains(m.Log(), password) {
			t.Errorf("the log shows a race or the password:\n%s", m.Log())
		}
	})
	return m
}

func startMonitor(t *testing.T, o *cloudlab.OVN, settings string, prefix ...string) *monitor {
	t.Helper()
	m := newMonitor(t, o, settings, prefix...)
	m.Start()
	return m
}

func (m *monitor) socket() string { return filepath.Join(m.dir, "ovnmonitor.sock") }

func (m *monitor) tryCtl(args ...string) (stdout, stderr string, code int) {
	return agentlab.Agentctl(m.socket(), args...)
}

func (m *monitor) ctl(args ...string) string {
	m.t.Helper()
	out, errs, code := m.tryCtl(args...)
	if code != 0 {
		m.t.Fatalf("agentctl %v: exit code %d: %s", args, code, errs)
	}
	return out
}

func ask[T any](m *monitor, args ...string) (answer T) {
	m.t.Helper()
	if err := json.Unmarshal([]byte(m.ctl(append(args, "--json")...)), &answer); err != nil {
		m.t.Fatal(err)
	}
	return answer
}

func (m *monitor) status() (status control.MonitorStatus) {
	m.t.Helper()
	out, errs, code := m.tryCtl("status", "--json")
	if err := json.Unmarshal([]byte(out), &status); err != nil || (code == 0) != (status.State == control.Ready || status.State == control.Watching) {
		m.t.Fatalf("agentctl status: exit code %d in state %q: %v %s", code, status.State, err, errs)
	}
	return status
}

// awaitIdle waits until the monitor holds the lock and owes nothing.
func (m *monitor) awaitIdle() {
	m.t.Helper()
	testlab.Within(m.t, 3*testlab.Patience, "the lock, and nothing pending", func() bool {
		status := m.status()
		for _, sink := range status.Sinks {
			if sink.Pending > 0 {
				return false
			}
		}
		return status.HoldsLock
	})
}

// awaitTable waits until a command prints these rows below its heading, whatever their spacing.
func (m *monitor) awaitTable(command string, rows ...string) {
	m.t.Helper()
	await(m.t, "agentctl "+command, strings.Join(rows, "\n"), func() string {
		lines := strings.Split(strings.TrimSpace(m.ctl(command)), "\n")[1:]
		for i, line := range lines {
			lines[i] = strings.Join(strings.Fields(line), " ")
		}
		return strings.Join(lines, "\n")
	})
}

func (m *monitor) awaitPort(id, status string) {
	m.t.Helper()
	await(m.t, "port "+id, status, func() string {
		for _, p := range ask[[]control.LogicalPort](m, "ports") {
			if p.ID == id {
				return p.Status
			}
		}
		return "absent"
	})
}

func (m *monitor) awaitMetric(series, want string) {
	m.t.Helper()
	await(m.t, series, want, func() string { return testlab.Metric(m.t, m.socket(), "ovnmonitor_"+series) })
}

// await waits for exactly this text.
func await(t *testing.T, what, want string, get func() string) {
	t.Helper()
	testlab.Await(t, 2*testlab.Patience, fmt.Sprintf("%s to be %q", what, want), get, func(got string) bool { return got == want })
}

const server = "5e7fe700-0000-4000-8000-000000000001"

// addPorts adds ports of one instance.
func addPorts(o *cloudlab.OVN, names ...string) {
	args := []string{"--may-exist", "ls-add", "net"}
	for _, name := range names {
		args = append(args, "--", "lsp-add", "net", name, "--", "set", "Logical_Switch_Port", name,
			`external_ids:"neutron:device_owner"="compute:nova"`, `external_ids:"neutron:device_id"=`+server, `external_ids:"neutron:network_name"=neutron-net`)
	}
	o.Nbctl(append([]string{"--"}, args...)...)
}

// setUp does ovn-northd's part, in one transaction, for tests that run without it.
func setUp(o *cloudlab.OVN, up bool, names ...string) {
	var args []string
	for _, name := range names {
		args = append(args, "--", "set", "Logical_Switch_Port", name, fmt.Sprint("up=", up))
	}
	o.Nbctl(args...)
}
