// Package operating_test tries the programs as an operator meets them: their units, metrics, alerts and dry runs.
package operating_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

const root = "../../.."

var (
	a, b    = testlab.NewEndpoint("a", 1), testlab.NewEndpoint("b", 2)
	network = "networks: [{id: n, network_type: local}]\nports:\n" + a.On("n") + b.On("n")
)

func TestMain(m *testing.M) {
	agentlab.BecomeAgent(func() extensions.Extension { return gauged{} })
	cloudlab.IsolateProgram()
	if os.Geteuid() == 0 && !testlab.UnitOnly() {
		_ = exec.Command(testlab.Program("ip"), "link", "set", "lo", "up").Run() // The tests that need it will say so.
	}
	m.Run()
}

// gauged is an extension that keeps a gauge, as no bundled one does.
type gauged struct{}

func (gauged) Name() string                                      { return "gauged" }
func (gauged) ConsumeAPI(api *extensions.API)                    { api.Gauge("answer", "A number.").Set(42) }
func (gauged) Initialize(context.Context) error                  { return nil }
func (gauged) HandlePort(context.Context, extensions.Port) error { return nil }
func (gauged) DeletePort(context.Context, extensions.Port) error { return nil }

func read(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	testlab.Check(t, err)
	return string(data)
}

// newHost prepares an agent that is to wire a and b.
func newHost(t *testing.T, config string) *agentlab.Host {
	t.Helper()
	h := agentlab.NewHost(t, agentlab.Self(t, agentlab.AgentName))
	h.Configure(config)
	h.Write("network.yaml", network)
	return h
}

// wire plugs a and b into a host whose agent runs, and expects them to talk.
func wire(t *testing.T, h *agentlab.Host) {
	t.Helper()
	h.PlugGuests(a, b)
	h.Control().AwaitActive(a.Name, b.Name)
	if !h.Reaches(a, b) {
		t.Fatal("the guests cannot talk")
	}
}

// awaitMetric waits until a series has a value that ok accepts.
func awaitMetric(t *testing.T, h *agentlab.Host, series string, ok func(float64) bool) {
	t.Helper()
	testlab.Eventually(t, "another value of "+series, func() bool {
		value, err := strconv.ParseFloat(testlab.Metric(t, h.Socket(), series), 64)
		return err == nil && ok(value)
	})
}

func is(want float64) func(float64) bool { return func(v float64) bool { return v == want } }

func positive(v float64) bool { return v > 0 }

// listening returns the TCP addresses on which a process listens.
func listening(t *testing.T, pid int) (addresses []string) {
	t.Helper()
	testlab.Need(t, "ss")
	for line := range strings.Lines(testlab.Run(t, exec.Command(testlab.Program("ss"), "-Hnltp"))) {
		if strings.Contains(line, fmt.Sprintf("pid=%d,", pid)) {
			addresses = append(addresses, strings.Fields(line)[3])
		}
	}
	return addresses
}

// listen returns a TCP socket of the test's own, on which nothing is ever answered.
func listen(t *testing.T) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	testlab.Check(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// neutronConfig is for an agent whose broker never answers.
func neutronConfig(t *testing.T, h *agentlab.Host) string {
	t.Helper()
	controller := listen(t)
	testlab.Check(t, controller.Close())
	return fmt.Sprintf("[DEFAULT]\ntransport_url = rabbit://%s/\n[standalone]\npath =\n[ovs]\novsdb_connection = %s\nof_listen_port = %d\n",
		listen(t).Addr(), h.DB(), controller.Addr().(*net.TCPAddr).Port)
}
