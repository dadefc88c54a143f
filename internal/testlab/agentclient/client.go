// Package agentclient asks a running agent questions, and waits for the answers that a test expects.
// It is apart from agentlab so that the public agenttest need not import the bundled extensions.
package agentclient

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
)

// Client asks an agent through its socket, and fails the test if there is no answer.
type Client struct {
	*control.Client
	t testlab.T
}

// New returns a Client for the agent with this state_path.
func New(t testlab.T, statePath string) Client {
	return Client{control.NewClient(filepath.Join(statePath, control.SocketName)), t}
}

// AwaitStatus waits until the agent answers with a status that ok accepts, and returns it.
func (c Client) AwaitStatus(what string, ok func(control.Status) bool) (status control.Status) {
	c.t.Helper()
	testlab.Eventually(c.t, what, func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), testlab.Patience)
		defer cancel()
		var err error
		status, err = c.Status(ctx)
		return err == nil && ok(status)
	})
	return status
}

// AwaitSynced waits until the agent and its extensions have synced.
func (c Client) AwaitSynced() control.Status {
	c.t.Helper()
	return c.AwaitStatus("the agent to sync", func(s control.Status) bool { return s.Synced })
}

// AwaitPort waits until a port is in a state and its reason has all of the parts, and returns it.
func (c Client) AwaitPort(id, state string, reason ...string) (port control.Port) {
	c.t.Helper()
	testlab.Eventually(c.t, fmt.Sprintf("port %s to be %s %q", id, state, reason), func() bool {
		ports, _ := c.Ports(context.Background())
		i := slices.IndexFunc(ports, func(p control.Port) bool { return p.ID == id })
		if i >= 0 {
			port = ports[i]
		}
		return i >= 0 && port.State == state && testlab.CountLines(port.Reason+"\n", reason...) > 0
	})
	return port
}

// AwaitActive waits until all of these ports are wired.
func (c Client) AwaitActive(ids ...string) {
	c.t.Helper()
	for _, id := range ids {
		c.AwaitPort(id, control.PortActive)
	}
}

// Written returns how many flows the agent has added and deleted since it started, on all bridges.
func (c Client) Written() (added, deleted uint64) {
	c.t.Helper()
	for _, b := range c.AwaitStatus("the agent to answer", func(control.Status) bool { return true }).Bridges {
		added, deleted = added+b.Added, deleted+b.Deleted
	}
	return added, deleted
}
