// Package rig runs a standalone agent on a private, rootless switch, for tests, benchmarks and the demo.
package rig

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/control"
	"github.com/l2agent/l2agent/internal/ovstest"
)

// HostName is the agent's name in network files, and LocalIP its tunnel address.
const (
	HostName = "node1"
	LocalIP  = "198.51.100.1"
)

// Host is a switch, an agent and the agent's files.
type Host struct {
	*ovstest.Switch
	Agent *ovstest.Process
	t     ovstest.T
}

// NewHost starts a switch, and prepares program to run as its agent with no network and no options.
func NewHost(t ovstest.T, program string) *Host {
	t.Helper()
	h := &Host{Switch: ovstest.Start(t), t: t}
	h.Configure("")
	h.Write("network.yaml", "networks: []\n")
	h.Write("static-flows.yaml", "[]\n")
	h.Agent = ovstest.NewProcess(t, h.Path("agent.log"), func() *exec.Cmd { return h.Command(program) }, nil)
	CheckLog(t, h.Agent)
	return h
}

// Command prepares a program that takes the agent's configuration.
func (h *Host) Command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, append([]string{"--config-file", h.Path("l2agent.conf")}, args...)...)
	cmd.Env = append(os.Environ(), h.Env()...)
	return cmd
}

// Configure writes the configuration for the agent's next start: the rig's own lines, and then extra.
func (h *Host) Configure(extra string) {
	h.t.Helper()
	h.Write("l2agent.conf", fmt.Sprintf("[DEFAULT]\nhost = %s\nstate_path = %s\n[standalone]\npath = %s\n[static_flows]\npath = %s\n"+
		"[ovs]\nlocal_ip = %s\n%s\n", HostName, h.Dir, h.Path("network.yaml"), h.Path("static-flows.yaml"), LocalIP, extra))
}

// Socket returns the path of the control socket.
func (h *Host) Socket() string { return h.Path(control.SocketName) }

// Control returns the way to ask the agent.
func (h *Host) Control() Control { return NewControl(h.t, h.Dir) }

// Start starts the agent, and waits until it and its extensions have synced.
func (h *Host) Start() {
	h.t.Helper()
	h.Agent.Start()
	h.Control().AwaitSynced()
}

// AwaitLog waits until the agent's log has a line with all of these parts.
func (h *Host) AwaitLog(parts ...string) {
	h.t.Helper()
	ovstest.Eventually(h.t, fmt.Sprintf("a log line with %q", parts), func() bool { return CountLines(h.Agent.Log(), parts...) > 0 })
}

// CountLines counts the lines of text that have all of the parts.
func CountLines(text string, parts ...string) int {
	n := 0
	for line := range strings.Lines(text) {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			n++
		}
	}
	return n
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

// Control asks an agent through its socket, and fails the test if there is no answer.
type Control struct {
	*control.Client
	t ovstest.T
}

// NewControl returns a Control for the agent with this state_path.
func NewControl(t ovstest.T, statePath string) Control {
	return Control{control.NewClient(filepath.Join(statePath, control.SocketName)), t}
}

// AwaitStatus waits until the agent answers with a status that ok accepts, and returns it.
func (c Control) AwaitStatus(what string, ok func(control.Status) bool) (status control.Status) {
	c.t.Helper()
	ovstest.Eventually(c.t, what, func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), ovstest.Patience)
		defer cancel()
		var err error
		status, err = c.Status(ctx)
		return err == nil && ok(status)
	})
	return status
}

// AwaitSynced waits until the agent and its extensions have synced.
func (c Control) AwaitSynced() control.Status {
	c.t.Helper()
	return c.AwaitStatus("the agent to sync", func(s control.Status) bool { return s.Synced })
}

// AwaitPort waits until a port is in a state and its reason has all of the parts, and returns it.
func (c Control) AwaitPort(id, state string, reason ...string) (port control.Port) {
	c.t.Helper()
	ovstest.Eventually(c.t, fmt.Sprintf("port %s to be %s %q", id, state, reason), func() bool {
		ports, _ := c.Ports(context.Background())
		i := slices.IndexFunc(ports, func(p control.Port) bool { return p.ID == id })
		if i >= 0 {
			port = ports[i]
		}
		return i >= 0 && port.State == state && CountLines(port.Reason+"\n", reason...) > 0
	})
	return port
}

// AwaitActive waits until all of these ports are wired.
func (c Control) AwaitActive(ids ...string) {
	c.t.Helper()
	for _, id := range ids {
		c.AwaitPort(id, control.PortActive)
	}
}

// Written returns how many flows the agent has added and deleted since it started, on all bridges.
func (c Control) Written() (added, deleted uint64) {
	c.t.Helper()
	for _, b := range c.AwaitStatus("the agent to answer", func(control.Status) bool { return true }).Bridges {
		added, deleted = added+b.Added, deleted+b.Deleted
	}
	return added, deleted
}
