// Package agentclient asks a running agent questions, and waits for the answers that a test expects.
// It is apart from agentlab so that the public agenttest need not import the bundled extensions.
package agentclient

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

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
func (c Client) AwaitStatus(what string, ok func(control.Status) bool) control.Status {
	c.t.Helper()
	var err error
	ask := func() (status control.Status) {
		ctx, cancel := context.WithTimeout(context.Background(), testlab.Patience)
		defer cancel()
		status, err = c.Status(ctx)
		return status
	}
	return testlab.Await(c.t, testlab.Patience, what, ask, func(s control.Status) bool { return err == nil && ok(s) })
}

// AgentStatus waits until the agent answers, and returns its status.
func (c Client) AgentStatus() control.Status {
	c.t.Helper()
	return c.AwaitStatus("the agent to answer", func(control.Status) bool { return true })
}

// AwaitReady waits until the agent is ready, and so has no problem.
func (c Client) AwaitReady() control.Status {
	c.t.Helper()
	return c.AwaitStatus("the agent to be ready", func(s control.Status) bool { return s.State == control.Ready })
}

// AwaitProblem waits until the agent's problems have all of these texts in them.
func (c Client) AwaitProblem(parts ...string) {
	c.t.Helper()
	c.AwaitStatus(fmt.Sprintf("a problem with %q", parts), func(s control.Status) bool {
		problems := strings.Join(s.Problems, "\n")
		return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(problems, part) })
	})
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
	for _, b := range c.AgentStatus().Bridges {
		added += b.Added
		deleted += b.Deleted
	}
	return added, deleted
}

// AwaitLink waits until a port's link has a state, both in the list of ports and for the port alone.
func (c Client) AwaitLink(id, state string) {
	c.t.Helper()
	has := func(p control.Port) bool { return p.ID == id && p.Link != nil && p.Link.State == state }
	testlab.Eventually(c.t, fmt.Sprintf("the link of port %s to be %s", id, state), func() bool {
		all, _ := c.DescribePorts(context.Background())
		one, _ := c.Port(context.Background(), id)
		return slices.ContainsFunc(all, has) && has(one.Port)
	})
}
