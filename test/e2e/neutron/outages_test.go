package neutron_test

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/l2agent/l2agent/internal/agentctl"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// eager keeps the agent's pauses from growing with the length of an outage.
const eager = "[DEFAULT]\nrpc_response_timeout = 10\n" + agentlab.QuickReconnect

func TestOutages(t *testing.T) {
	p := ownPair(agentlab.Cloud(t), cloudlab.AgentConfig{L2Population: true, Extra: eager}, "vxlan", "vlan")
	h, c, s := p.a, p.server, p.on("vxlan")

	agentlab.Step(t, "a broker restart, and a change meanwhile", func(t *testing.T) {
		g := h.BootActive(s.Network, cloudlab.Port{})
		ping := p.startPings()
		c.RabbitMQ.Kill()
		defer c.Resume()
		h.AwaitProblem("cut off from the message bus")

		// Repair needs no server.
		want := h.Flows("br-int", fmt.Sprint("in_port=", h.Switch.OFPort(g.Tap)))
		h.Switch.Ofctl("del-flows", "br-int", fmt.Sprint("in_port=", h.Switch.OFPort(g.Tap)))
		s.b.AwaitPing(g.IP)
		if diff := cmp.Diff(want, h.Flows("br-int", fmt.Sprint("in_port=", h.Switch.OFPort(g.Tap)))); diff != "" {
			t.Errorf("after the repair:\n%s", diff)
		}

		// The agent has no queue when the change is announced.
		h.Ours.Freeze()
		defer h.Ours.Thaw()
		c.Resume()
		c.UpdatePort(g.PortID, cloudlab.Port{AdminStateUp: new(false)})
		h.Ours.Thaw()
		h.AwaitShut(g)
		assertShut(t, s, g)
		c.UpdatePort(g.PortID, cloudlab.Port{AdminStateUp: new(true)})
		s.b.AwaitPing(g.IP)
		ping.stop(t, 0)
	})

	agentlab.Step(t, "a start without the database, the server or the broker", p.checkStartAlone)

	agentlab.Step(t, "revived", func(t *testing.T) {
		g := h.BootActive(s.Network, cloudlab.Port{})
		s.b.AwaitPing(g.IP)
		c.SQL(fmt.Sprintf("UPDATE ports p JOIN standardattributes a ON a.id = p.standard_attr_id "+
			"SET p.admin_state_up = 0, a.revision_number = a.revision_number + 1 WHERE p.id = '%s'", g.PortID))
		testlab.Eventually(t, "the agent to be revived", func() bool {
			c.SQL(fmt.Sprintf("UPDATE agents SET heartbeat_timestamp = '2020-01-01' WHERE host = '%s'", h.Name))
			return h.Logged("resyncing", "for dead") > 0
		})
		h.AwaitShut(g)
		assertShut(t, s, g)
	})

	agentlab.Step(t, "no heartbeat while the switch is dead", func(t *testing.T) {
		h.Switch.Vswitchd.Kill()
		defer h.Switch.Vswitchd.Start()
		h.AwaitProblem("no answer from ovs-vswitchd")
		// The other host's reports, at the same interval, are the clock.
		b := openBus(h)
		beats := func(other int) int {
			testlab.Eventually(t, "the other host's reports", func() bool { return len(b.callsFrom(p.b, "report_state")) >= other })
			return len(b.callsFrom(h, "report_state"))
		}
		before := beats(2)
		if after := beats(4); after > before {
			t.Errorf("%d reports were sent", after-before)
		}
		h.RestartSwitch()
		testlab.Eventually(t, "reports to resume", func() bool { return beats(0) > before })
		p.awaitTraffic()
	})

	agentlab.Step(t, "malformed messages", func(t *testing.T) {
		b, before, warnings := openBus(h), h.AgentStatus().Source.Dropped, h.Logged("message dropped")
		bodies := []string{
			"not JSON",
			`{"oslo.version": "2.0", "oslo.message": "{\"method\": "}`,
			`{"method": "add_fdb_entries", "args": {"fdb_entries": [1]}}`,
		}
		for _, body := range bodies {
			b.publish(exchange, l2popTopic+"."+h.Name, []byte(body))
		}
		want := before + uint64(len(bodies))
		h.AwaitStatus("the messages to be counted", func(s control.Status) bool { return s.Source.Dropped == want })
		var out bytes.Buffer
		code := agentctl.Run([]string{"--config-file", h.Dir + "/neutron.conf", "status"}, &out, &out)
		if code != 0 || !strings.Contains(out.String(), fmt.Sprint(want, " bad input")) {
			t.Errorf("agentctl status ended with %d:\n%s", code, &out)
		}
		testlab.Eventually(t, "each to be logged", func() bool { return h.Logged("message dropped") == warnings+len(bodies) })
		remote := testlab.NewEndpoint("next", 250)
		b.tell(h, map[string]fdb{s.ID: entries(s.Network, p.b.TunnelIP, remote)})
		testlab.Eventually(t, "the next message to be heeded", func() bool { return answeredLocally(s.a, remote) })
	})

	agentlab.Step(t, "deployers' probes", func(t *testing.T) {
		h.Ours.Stop()
		defer h.StartOurs()
		agent := h.PrepareOurs(cloudlab.PythonAgent)
		agent.Start()
		defer agent.Stop()
		h.AwaitSynced()
		failure := openBus(h).call("q-agent-notifier-tunnel-update."+h.Name, message{Method: "pod_health_probe_method_ignore_errors"})
		if !strings.Contains(failure, "Endpoint does not support RPC method") {
			t.Errorf("the liveness probe got %q", failure)
		}
		// Some go by the command line, and some by the name as the kernel cuts it.
		command, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", agent.PID()))
		testlab.Check(t, err)
		sockets := h.Run("ss", "-ntp", "state", "established")
		if !bytes.Contains(command, []byte(cloudlab.PythonAgent)) || testlab.CountLines(sockets, ":5672", fmt.Sprintf(`"neutron-openvsw",pid=%d,`, agent.PID())) != 1 {
			t.Errorf("command line %q; sockets:\n%s", command, sockets)
		}
		if show := h.Switch.Vsctl("show"); !strings.Contains(show, "Bridge br-int") || strings.Contains(show, "error:") {
			t.Errorf("the readiness probe sees:\n%s", show)
		}
	})
}

// checkStartAlone takes the controller apart piece by piece, and starts the agents at each stage.
// Host a has no saved state, and host b runs on its own.
func (p *pair) checkStartAlone(t *testing.T) {
	needLongRun(t)
	h, c := p.a, p.server
	ping := p.startPings()
	// After a first pass, nothing is left of earlier steps' guests.
	h.RestartOurs("")
	h.Ours.Stop()
	clean, saved := h.AllFlows(), p.b.AllFlows()
	for _, bridge := range agentlab.Bridges {
		h.Switch.Ofctl("add-flow", bridge, fmt.Sprintf("cookie=%#x,priority=77,in_port=999,actions=drop", uint64(agentlab.CookieOf(h.Flows(bridge)[0]))))
	}
	planted := h.AllFlows()
	h.Reconfigure(agentlab.NoSavedState + "[DEFAULT]\nrpc_response_timeout = 2")
	defer h.Reconfigure("")
	defer c.Resume()
	for _, daemon := range []*testlab.Process{c.MariaDB, c.Neutron, c.RabbitMQ} {
		h.Ours.Stop()
		p.b.Ours.Stop()
		if daemon == c.MariaDB {
			daemon.Stop()
		} else {
			daemon.Kill()
		}
		h.Ours.Start()
		p.b.Ours.Start()
		h.AwaitStatus("the agent to give up a first try", func(s control.Status) bool {
			return s.State == control.Syncing && len(s.Problems) > 0 && !strings.Contains(s.Problems[0], "not connected yet")
		})
		h.Switch.Ofctl("del-flows", "br-int", "table=23")
		h.AwaitFlows(true, "br-int", "table=23")
		p.b.AwaitSavedState(p.on("vxlan").b.PortID, p.on("vlan").b.PortID)
		ping.flow()
		if diff := cmp.Diff(saved, p.b.AllFlows()); diff != "" {
			t.Errorf("on saved state, without the writer of %s:\n%s", daemon.LogFile, diff)
		}
		if diff, status := cmp.Diff(planted, h.AllFlows()), h.AgentStatus(); diff != "" || status.Synced {
			t.Errorf("without the writer of %s: %+v\n%s", daemon.LogFile, status, diff)
		}
	}
	c.Resume()
	testlab.Within(t, 3*testlab.Patience, "the planted flows to go", func() bool { return slices.Equal(clean, h.AllFlows()) })
	h.AwaitSynced()
	p.b.AwaitServerState()
	ping.stop(t, 0)
}
