package agentlab

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
)

// These are INI text for an agent that meets an outage.
const (
	// NoSavedState makes it wait for its server.
	NoSavedState = "[agent]\nsaved_state_max_age = 0\n"
	// QuickReconnect keeps its pauses between tries at the broker short.
	QuickReconnect = "[oslo_messaging_rabbit]\nrabbit_interval_max = 2\n"
)

// Reboot kills the hosts' agents and switches, calls whileOff, and starts the switches and our agents.
// Flows and connections are lost. Files, guests and other programs stay.
// It returns when the last switch came up, and does not wait for the agents.
func Reboot(whileOff func(), hosts ...*Compute) (switchesUp time.Time) {
	for _, h := range hosts {
		h.Ours.Kill()
		h.Python.Kill()
	}
	for _, h := range hosts {
		h.KillSwitch()
	}
	whileOff()
	for _, h := range hosts {
		h.StartSwitch()
	}
	switchesUp = time.Now()
	for _, h := range hosts {
		h.Ours.Start()
	}
	return switchesUp
}

// AwaitSavedState waits until the agent runs these ports on saved state, and no others, and checks its status.
func (h *Compute) AwaitSavedState(portIDs ...string) control.Status {
	h.T.Helper()
	want := slices.Sorted(slices.Values(portIDs))
	testlab.Await(h.T, testlab.Patience, h.Name+" to run on saved state the ports "+strings.Join(want, " "), h.portsOnSavedState,
		func(got []string) bool { return slices.Equal(got, want) })
	h.AwaitProblem("saved state")
	s := h.AgentStatus()
	if s.State != control.Degraded || s.Synced || s.Source.Ready || s.Source.SavedStateAgeSeconds == nil {
		h.T.Fatalf("%s runs on saved state, and its status is %+v", h.Name, s)
	}
	return s
}

// AwaitServerState waits until the agent is ready and uses no saved state.
func (h *Compute) AwaitServerState() {
	h.T.Helper()
	testlab.Await(h.T, 3*testlab.Patience, h.Name+" to leave saved state", h.AgentStatus, func(s control.Status) bool {
		return s.State == control.Ready && s.Source.SavedStateAgeSeconds == nil
	})
	if left := h.portsOnSavedState(); len(left) > 0 {
		h.T.Fatalf("%s is ready, and runs %q on saved state", h.Name, left)
	}
}

// portsOnSavedState returns the sorted ids of the ACTIVE ones, or none if the agent does not answer.
func (h *Compute) portsOnSavedState() (ids []string) {
	ports, _ := h.Ports(context.Background())
	for _, p := range ports {
		if p.SavedState && p.State == control.PortActive {
			ids = append(ids, p.ID)
		}
	}
	slices.Sort(ids)
	return ids
}

// AssertVerified fails the test if "agentctl verify" finds a difference.
func (h *Compute) AssertVerified() {
	h.T.Helper()
	out, errs, code := Agentctl(h.Switch.Path(control.SocketName), "verify")
	if code != 0 {
		h.T.Fatalf("on %s, agentctl verify ended with %d:\n%s%s", h.Name, code, out, errs)
	}
}
