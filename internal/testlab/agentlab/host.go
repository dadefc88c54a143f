// Package agentlab runs our agent as a process. A [Host] has a standalone agent on a private switch, and needs
// no root. A [Compute] is a host of a cloudlab, which either our agent or the Python one can run; a suite of
// those shares one Neutron server, through [Main] and [Cloud].
package agentlab

import (
	"context"
	"fmt"
	"os/exec"
	"strings"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentclient"
)

// Host is a switch, an agent and the agent's files.
type Host struct {
	*testlab.Switch
	Agent *testlab.Process
	t     testlab.T
}

// NewHost starts a switch, and prepares program to run as its agent with no network and no firewall.
func NewHost(t testlab.T, program string) *Host {
	t.Helper()
	h := &Host{Switch: testlab.StartSwitch(t), t: t}
	h.Configure("")
	h.Write(testlab.NetworkFile, "networks: []\n")
	h.Write("static-flows.yaml", "[]\n")
	h.Agent = testlab.NewProcess(t, h.Path("agent.log"), func() *exec.Cmd { return h.Command(program) }, nil)
	CheckLog(t, h.Agent)
	return h
}

// Command prepares a program that takes the agent's configuration.
func (h *Host) Command(program string, args ...string) *exec.Cmd {
	return testlab.Command(context.Background(), h.Env(), program, append([]string{"--config-file", h.Path(testlab.ConfigFile)}, args...)...)
}

// Configure writes the configuration for the agent's next start: the lab's own lines, and then extra.
// The firewall is noop unless extra says otherwise; an empty firewall_driver gives the agent's default.
func (h *Host) Configure(extra string) {
	h.t.Helper()
	testlab.ConfigureAgent(h.Switch, "[securitygroup]\nfirewall_driver = noop\n[static_flows]\npath = "+h.Path("static-flows.yaml")+"\n[ovs]\n"+extra)
}

// Socket returns the path of the control socket.
func (h *Host) Socket() string { return h.Path(control.SocketName) }

// Control returns the way to ask the agent.
func (h *Host) Control() agentclient.Client { return agentclient.New(h.t, h.Dir) }

// Start starts the agent, and waits until it and its extensions have synced.
func (h *Host) Start() {
	h.t.Helper()
	h.Agent.Start()
	h.Control().AwaitSynced()
}

// AwaitLog waits until the agent's log has a line with all of these parts.
func (h *Host) AwaitLog(parts ...string) {
	h.t.Helper()
	testlab.Eventually(h.t, fmt.Sprintf("a log line with %q", parts), func() bool { return testlab.CountLines(h.Agent.Log(), parts...) > 0 })
}

// CheckLog fails the test at its end if the agent met a data race or crashed.
func CheckLog(t testlab.T, agent *testlab.Process) {
	t.Cleanup(func() {
		for _, sign := range []string{"WARNING: DATA RACE", "\npanic: ", "\nfatal error: "} {
			if _, after, found := strings.Cut(agent.Log(), sign); found {
				t.Fatalf("the agent's log has %s%s", sign, after[:min(len(after), 6000)])
			}
		}
	})
}

// PlugGuests adds the guests' interfaces to br-int in one transaction.
func (h *Host) PlugGuests(guests ...testlab.Endpoint) {
	h.t.Helper()
	var args []string
	for _, g := range guests {
		args = append(args, h.PlugArgs("br-int", g.Name, g.Name, g.MAC.String())...)
	}
	h.Vsctl(args...)
}

// Delivered sends a frame in by one interface and reports whether it came out of another, tagged or not.
func (h *Host) Delivered(from, to string, frame []byte) bool {
	h.t.Helper()
	h.Send(from, frame)
	return testlab.Find(h.Received(to), frame) != nil
}

// Reaches reports whether a TCP segment from one guest gets to another.
func (h *Host) Reaches(from, to testlab.Endpoint) bool {
	h.t.Helper()
	return h.Delivered(from.Name, to.Name, testlab.TCP(from, to, 80))
}
