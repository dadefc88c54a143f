// Package rig runs a standalone agent on a private, rootless switch, for tests, benchmarks and the demo.
package rig

import (
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab/ovstest"
	"github.com/l2agent/l2agent/internal/testlab/testhost"
)

// HostName is the agent's name in network files, and LocalIP its tunnel address.
const (
	HostName = testhost.Name
	LocalIP  = testhost.LocalIP
)

// Host is a switch, an agent and the agent's files.
type Host struct {
	*ovstest.Switch
	Agent *ovstest.Process
	t     ovstest.T
}

// NewHost starts a switch, and prepares program to run as its agent with no network and no firewall.
func NewHost(t ovstest.T, program string) *Host {
	t.Helper()
	h := &Host{Switch: ovstest.Start(t), t: t}
	h.Configure("")
	h.Write(testhost.NetworkFile, "networks: []\n")
	h.Write("static-flows.yaml", "[]\n")
	h.Agent = ovstest.NewProcess(t, h.Path("agent.log"), func() *exec.Cmd { return h.Command(program) }, nil)
	CheckLog(t, h.Agent)
	return h
}

// Command prepares a program that takes the agent's configuration.
func (h *Host) Command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, append([]string{"--config-file", h.Path(testhost.ConfigFile)}, args...)...)
	cmd.Env = append(os.Environ(), h.Env()...)
	return cmd
}

// Configure writes the configuration for the agent's next start: the rig's own lines, and then extra.
// The firewall is noop unless extra says otherwise; an empty firewall_driver gives the agent's default.
func (h *Host) Configure(extra string) {
	h.t.Helper()
	testhost.Configure(h.Switch, "[securitygroup]\nfirewall_driver = noop\n[static_flows]\npath = "+h.Path("static-flows.yaml")+"\n[ovs]\n"+extra)
}

// Socket returns the path of the control socket.
func (h *Host) Socket() string { return h.Path(control.SocketName) }

// Control returns the way to ask the agent.
func (h *Host) Control() testhost.Control { return testhost.NewControl(h.t, h.Dir) }

// Start starts the agent, and waits until it and its extensions have synced.
func (h *Host) Start() {
	h.t.Helper()
	h.Agent.Start()
	h.Control().AwaitSynced()
}

// AwaitLog waits until the agent's log has a line with all of these parts.
func (h *Host) AwaitLog(parts ...string) {
	h.t.Helper()
	ovstest.Eventually(h.t, fmt.Sprintf("a log line with %q", parts), func() bool { return testhost.CountLines(h.Agent.Log(), parts...) > 0 })
}

// CheckLog fails the test at its end if the agent met a data race or crashed.
func CheckLog(t ovstest.T, agent *ovstest.Process) {
	t.Cleanup(func() {
		for _, sign := range []string{"WARNING: DATA RACE", "\npanic: ", "\nfatal error: "} {
			if _, after, found := strings.Cut(agent.Log(), sign); found {
				t.Fatalf("the agent's log has %s%s", sign, after[:min(len(after), 6000)])
			}
		}
	})
}
