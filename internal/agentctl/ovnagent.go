package agentctl

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/control"
)

func init() {
	registerVariant(ovnagent, "status", (*session).ovnAgentStatus)
	registerVariant(ovnagent, "extensions", (*session).ovnAgentExtensions)
}

func (s *session) ovnAgentStatus(ctx context.Context, c *control.Client, _ []string) error {
	status, err := c.OVNAgentStatus(ctx)
	if err != nil {
		return err
	}
	if s.json {
		return answer(status.State == control.Ready, printJSON(s.stdout, status))
	}
	uptime := time.Duration(status.UptimeSeconds) * time.Second
	t := newTable(s.stdout, "State:", status.State)
	t.row("Agent:", fmt.Sprintf("ovnagent %s on %s, pid %d, up %s", status.Version, status.Host, status.PID, uptime))
	for _, e := range status.Extensions {
		t.row("Extension:", e.Name+", "+e.State)
	}
	for _, problem := range status.Problems {
		t.row("Problem:", problem)
	}
	t.row()
	if err := t.end(); err != nil {
		return err
	}
	t = newTable(s.stdout, "DATABASE", "CONNECTED", "ENDPOINT", "ROWS", "CONNECTIONS")
	for _, db := range status.Databases {
		t.row(db.Name, strconv.FormatBool(db.Connected), db.Endpoint, number(db.Rows), number(db.Connections))
	}
	return answer(status.State == control.Ready, t.end())
}

func (s *session) ovnAgentExtensions(ctx context.Context, c *control.Client, _ []string) error {
	status, err := c.OVNAgentStatus(ctx)
	if err != nil {
		return err
	}
	if s.json {
		return printJSON(s.stdout, status.Extensions)
	}
	t := newTable(s.stdout, "EXTENSION", "STATE", "QUEUED", "FAILURES", "PROBLEM")
	for _, e := range status.Extensions {
		t.row(e.Name, e.State, number(e.Queued), number(e.Failures), strings.Join(e.Problems, "; "))
	}
	t.row()
	t.row("EXTENSION", "METRIC", "VALUE")
	for _, e := range status.Extensions {
		for _, m := range e.Metrics {
			t.row(e.Name, m.Name, strconv.FormatFloat(m.Value, 'f', -1, 64))
		}
	}
	return t.end()
}
