// Package testhost configures and questions a standalone agent on a private switch. The public test kit
// and the project's own suites share it.
package testhost

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab/ovstest"
)

// Name is the agent's name in network files, and LocalIP its tunnel address.
const (
	Name    = "node1"
	LocalIP = "198.51.100.1"
)

// The agent's files, in the switch's folder.
const (
	ConfigFile  = "l2agent.conf"
	NetworkFile = "network.yaml"
)

// Configure writes the configuration for the agent's next start: the lines that tie it to s, and then extra.
func Configure(s *ovstest.Switch, extra string) {
	s.Write(ConfigFile, fmt.Sprintf("[DEFAULT]\nhost = %s\nstate_path = %s\n[standalone]\npath = %s\n[ovs]\nlocal_ip = %s\n%s\n",
		Name, s.Dir, s.Path(NetworkFile), LocalIP, extra))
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
