package agentctl

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/l2agent/l2agent/internal/base/table"
	"github.com/l2agent/l2agent/internal/daemon/control"
)

func (s *session) status() *cobra.Command {
	return &cobra.Command{
		Use: "status", Short: "Show the agent's health, and its bridges", Args: cobra.NoArgs,
		Long:    "Show the agent's health, and its bridges. The exit code is 4 unless it is ready.",
		Example: "  agentctl status\n  until agentctl status >/dev/null; do sleep 1; done\n  agentctl status --json | jq .problems",
		RunE:    s.actionOn(bodies{l2agent: s.agentStatus, ovnagent: s.ovnAgentStatus, ovnmonitor: s.monitorStatus}),
	}
}

func (s *session) agentStatus(ctx context.Context, c *control.Client, _ []string) error {
	status, err := c.Status(ctx)
	if err != nil {
		return err
	}
	if s.json {
		return answer(status.State == control.Ready, printJSON(s.stdout, status))
	}
	return answer(status.State == control.Ready, s.printStatus(status))
}

func (s *session) printStatus(status control.Status) error {
	source := status.Source.Kind
	if !status.Source.Ready {
		source += ", not reached yet"
	}
	if status.Source.Dropped > 0 {
		source += fmt.Sprintf(", %d bad input(s) refused", status.Source.Dropped)
	}
	uptime := time.Duration(status.UptimeSeconds) * time.Second
	t := table.New(s.stdout, "State:", status.State)
	t.Row("Agent:", fmt.Sprintf("%s on %s, pid %d, up %s", status.Version, status.Host, status.PID, uptime))
	t.Row("Source:", source)
	t.Row("Ports:", fmt.Sprintf("%d, of which %d active", status.Ports, status.ActivePorts))
	for _, problem := range status.Problems {
		t.Row("Problem:", problem)
	}
	for _, f := range status.Findings {
		if f.Severity == control.Notice {
			t.Row("Notice:", f.Cause)
		}
	}
	t.Row()
	if err := t.Flush(); err != nil {
		return err
	}
	t = table.New(s.stdout, "BRIDGE", "ROLE", "CONNECTED", "FLOWS", "MISSING", "STALE", "FOREIGN", "ADDED", "DELETED", "DRIFT")
	for _, b := range status.Bridges {
		t.Row(b.Name, b.Role, strconv.FormatBool(b.Connected), number(b.Flows), number(b.Missing), number(b.Stale), number(b.Foreign),
			number(b.Added), number(b.Deleted), number(b.Drift))
	}
	return t.Flush()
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
	t := table.New(s.stdout, "State:", status.State)
	t.Row("Agent:", fmt.Sprintf("ovnagent %s on %s, pid %d, up %s", status.Version, status.Host, status.PID, uptime))
	for _, e := range status.Extensions {
		t.Row("Extension:", e.Name+", "+e.State)
	}
	for _, problem := range status.Problems {
		t.Row("Problem:", problem)
	}
	t.Row()
	if err := t.Flush(); err != nil {
		return err
	}
	t = table.New(s.stdout, "DATABASE", "CONNECTED", "ENDPOINT", "ROWS", "CONNECTIONS")
	for _, db := range status.Databases {
		t.Row(db.Name, strconv.FormatBool(db.Connected), db.Endpoint, number(db.Rows), number(db.Connections))
	}
	return answer(status.State == control.Ready, t.Flush())
}

func (s *session) monitorStatus(ctx context.Context, c *control.Client, _ []string) error {
	status, err := control.Get[control.MonitorStatus](ctx, c, control.RouteMonitorStatus)
	if err != nil {
		return err
	}
	well := status.State == control.Ready || status.State == control.Watching
	if s.json {
		return answer(well, printJSON(s.stdout, status))
	}
	role := "standby"
	if status.HoldsLock {
		role = "holds the lock"
	} else if len(status.Sinks) == 0 {
		role = "reports to nobody, as no sink is on"
	}
	t := table.New(s.stdout, "State:", status.State)
	t.Row("Monitor:", fmt.Sprintf("%s on %s, pid %d, up %s", status.Version, status.Host, status.PID, time.Duration(status.UptimeSeconds)*time.Second))
	t.Row("Role:", role)
	t.Row("Northbound:", status.Northbound.Endpoint)
	t.Row("Southbound:", status.Southbound.Endpoint)
	t.Row("Ports:", fmt.Sprintf("%d, of which %d active", status.Ports, status.ActivePorts))
	for _, sink := range status.Sinks {
		t.Row("Sink:", fmt.Sprintf("%s: %d pending, %d delivered, %d dropped, %d failed requests", sink.Name, sink.Pending, sink.Delivered, sink.Dropped, sink.Failures))
	}
	for _, problem := range status.Problems {
		t.Row("Problem:", problem)
	}
	return answer(well, t.Flush())
}
