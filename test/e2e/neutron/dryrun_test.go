package neutron_test

import (
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

// dryRun runs beside host b's Python agent, under traffic, and watches the broker meanwhile.
func (p *pair) dryRun(t *testing.T) agentlab.DryRunResult {
	h := p.b
	spy, watcher, ping := openBus(h), openBus(h), p.startPings()
	ctx, stop := context.WithCancel(t.Context())
	var watching sync.WaitGroup
	defer watching.Wait()
	defer stop()
	watching.Go(func() {
		for tick := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-tick {
			// Both agents read this queue, whatever their settings.
			q, err := watcher.channel.QueueDeclarePassive("q-agent-notifier-tunnel-update."+h.Name, false, false, false, false, nil)
			if err != nil || q.Consumers != 1 {
				t.Errorf("the Python agent's queue has %d consumers: %v", q.Consumers, err)
				return
			}
		}
	})
	f := h.DryRun()
	stop()
	ping.stop(t, 0)

	// The dry run is known by its reply queue: no other caller greets the server by now.
	calls := spy.take(spy.copies)
	first := slices.IndexFunc(calls, func(m message) bool { return m.Method == "has_alive_neutron_server" })
	if first < 0 {
		t.Fatalf("the dry run did not reach the server: %s", f)
	}
	for _, m := range calls {
		if (m.ReplyTo == calls[first].ReplyTo || m.ReplyTo == "") && m.Method != "bulk_pull" && m.Method != "has_alive_neutron_server" {
			t.Errorf("the dry run sent %s", m.Method)
		}
	}
	for _, s := range p.spans {
		if testlab.CountLines(f.Report, s.b.PortID, "ACTIVE, local VLAN "+h.Switch.Vsctl("get", "Port", s.b.Tap, "tag")) != 1 {
			t.Errorf("port %s would not keep its VLAN: %s", s.b.PortID, f)
		}
	}
	// Only the tunnel ports are replaced.
	others := regexp.MustCompile(`(?m)^row (- \w+ |\+ \w+ l2agent-)(gre|vxlan|geneve)\b`).ReplaceAllString(f.Report, "")
	if testlab.CountLines(f.Report, "sent to the server", "report_state") != 1 || testlab.CountLines(others, "row - ")+testlab.CountLines(others, "row + ") > 0 {
		t.Errorf("%s", f)
	}
	t.Logf("%s", f)
	return f
}

// checkListeners expects our agent to have no listening TCP socket, and the metrics of its bus.
func (h *host) checkListeners(t *testing.T) {
	if out := h.Run("ss", "-Hnltp"); strings.Contains(out, fmt.Sprintf("pid=%d,", h.Ours.PID())) || !strings.Contains(out, "ovsdb-server") {
		t.Errorf("listening:\n%s", out)
	}
	_, metrics := testlab.Get(t, "unix", filepath.Join(h.Dir, control.SocketName), "/metrics")
	for _, line := range []string{"l2agent_bus_connected 1", "l2agent_bus_connections_total 1", `l2agent_bus_call_seconds_count{method="bulk_pull"}`} {
		if !strings.Contains(metrics, "\n"+line) {
			t.Errorf("no metric %s", line)
		}
	}
}
