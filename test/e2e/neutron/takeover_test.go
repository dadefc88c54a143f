package neutron_test

import (
	"encoding/binary"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// tradePlaces moves host b from the Python agent to ours and back, twice. Ours runs there as in a container.
func (p *pair) tradePlaces(t *testing.T) {
	p.b.UseProgram(agentlab.AsInContainer(t, agentlab.AgentName))
	s := p.spans[0]
	disabled := p.b.BootActive(s.Network, cloudlab.Port{})
	p.server.UpdatePort(disabled.PortID, cloudlab.Port{AdminStateUp: new(false)})
	p.server.AwaitStatus(disabled.PortID, "DOWN")
	p.b.Switch.Vsctl("wait-until", "Port", disabled.Tap, "tag=4095")

	agentlab.Step(t, "no start beside the Python agent", func(t *testing.T) {
		h := p.b
		rows := h.Rows()
		h.Ours.Start()
		if err := h.Ours.Wait(); err == nil || h.Logged("stop neutron-openvswitch-agent first") == 0 {
			t.Errorf("the agent ended with %v", err)
		}
		if ours, _ := agentlab.ByAuthor(h.AllFlows()); len(ours) > 0 || !cmp.Equal(rows, h.Rows()) {
			t.Errorf("it changed the switch: %q\n%s", ours, cmp.Diff(rows, h.Rows()))
		}
	})
	move := func(name string, f func(*testing.T)) {
		agentlab.Step(t, name, func(t *testing.T) {
			f(t)
			assertShut(t, s, disabled)
		})
	}
	move("takeover, as a dry run foretells it", func(t *testing.T) {
		predicted := p.dryRun(t)
		p.takeOver(t)
		predicted.Compare(t, p.b.Switch)
		p.b.checkListeners(t)
	})
	move("hand-back", p.handBack)
	move("interrupted takeover", p.interruptTakeover)
	move("second hand-back", p.handBack)
	agentlab.Step(t, "the Python agent opens a port that ours had shut", func(*testing.T) {
		p.server.UpdatePort(disabled.PortID, cloudlab.Port{AdminStateUp: new(true)})
		s.a.AwaitPing(disabled.IP)
	})
}

func (p *pair) takeOver(t *testing.T) {
	h := p.b
	ping, rows := p.startPings(), h.Rows()
	h.StopPython()
	p.finishTakeover(t, ping, rows)
}

func (p *pair) finishTakeover(t *testing.T, ping pings, rows []string) {
	h := p.b
	h.StartOurs()
	for _, s := range p.spans {
		h.AwaitActive(s.b.PortID)
		deliver(s.b.Link(), s.a.Link(), broadcast(s.b))
		deliver(s.a.Link(), s.b.Link(), broadcast(s.a))
	}
	agentlab.AwaitOwnTunnelPorts(t, h.Switch)
	ping.stop(t, 0)
	if _, left := agentlab.ByAuthor(h.AllFlows()); len(left) > 0 {
		t.Errorf("flows of the Python agent are left:\n%s", strings.Join(left, "\n"))
	}
	status := h.AgentStatus()
	if len(status.Problems) > 0 || slices.ContainsFunc(status.Bridges, func(b control.Bridge) bool { return b.Foreign+b.Stale > 0 }) {
		t.Errorf("%+v", status)
	}
	if diff := cmp.Diff(rows, h.Rows(), agentlab.IgnoreTunnelPorts); diff != "" {
		t.Errorf("ports changed:\n%s", diff)
	}
}

func (p *pair) handBack(t *testing.T) {
	h := p.b
	if !h.Ours.Running() {
		p.takeOver(t)
	}
	ping, rows := p.startPings(), h.Rows()
	h.Ours.Stop()
	h.StartPython()()
	h.AwaitHandBack()
	p.awaitTraffic()
	ping.stop(t, time.Second-pingInterval)
	if diff := cmp.Diff(rows, h.Rows(), agentlab.IgnoreTunnelPorts); diff != "" {
		t.Errorf("ports changed:\n%s", diff)
	}
}

// interruptTakeover kills the agent when it has swapped the outer bridges, but not br-int.
func (p *pair) interruptTakeover(t *testing.T) {
	h := p.b
	ping, rows := p.startPings(), h.Rows()
	h.StopPython()
	// A later release's agent leaves some of ours in place at a hand-back.
	left, _ := agentlab.ByAuthor(h.Flows("br-int"))
	runDir := testlab.TempDir(t)
	var withheld atomic.Bool
	for _, bridge := range agentlab.Bridges {
		relayOpenFlow(t, filepath.Join(runDir, bridge+".mgmt"), h.Switch.MgmtSocket(bridge), func(kind byte) bool {
			const bundleControl = 33
			if bridge == "br-int" && kind == bundleControl {
				withheld.Store(true)
				return false
			}
			return true
		})
	}
	doomed := h.PrepareOurs(agentlab.AgentName, "OVS_RUNDIR="+runDir)
	doomed.Start()
	testlab.Eventually(t, "the agent to turn to br-int", withheld.Load)
	doomed.Kill()
	for _, bridge := range agentlab.Bridges {
		if ours, others := agentlab.ByAuthor(h.Flows(bridge)); bridge != "br-int" && (len(ours) == 0 || len(others) > 0) {
			t.Errorf("%s has %d flows of ours and %d others", bridge, len(ours), len(others))
		}
	}
	if now, _ := agentlab.ByAuthor(h.Flows("br-int")); !slices.Equal(now, left) {
		t.Errorf("our flows on br-int changed:\n%s", cmp.Diff(left, now))
	}
	p.awaitTraffic()
	p.finishTakeover(t, ping, rows)
}

// relayOpenFlow leads from one socket to another. From the first message to the switch whose type pass refuses,
// a connection's messages go nowhere.
func relayOpenFlow(t *testing.T, from, to string, pass func(kind byte) bool) {
	listener, err := net.Listen("unix", from)
	testlab.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	relay := func(agent net.Conn) {
		defer func() { _ = agent.Close() }()
		bridge, err := net.Dial("unix", to)
		if err != nil {
			return
		}
		defer func() { _ = bridge.Close() }()
		go func() { _, _ = io.Copy(agent, bridge) }()
		for header := make([]byte, 4); ; {
			if _, err := io.ReadFull(agent, header); err != nil || !pass(header[1]) {
				_, _ = io.Copy(io.Discard, agent)
				return
			}
			_, _ = bridge.Write(header) // A failure shows in the next read.
			_, _ = io.CopyN(bridge, agent, int64(binary.BigEndian.Uint16(header[2:]))-int64(len(header)))
		}
	}
	go func() {
		for {
			agent, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(agent)
		}
	}()
}
