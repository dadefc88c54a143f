package agentctl

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/l2agent/l2agent/internal/daemon/control"
)

func init() { register((*session).status, (*session).ports, (*session).extensions) }

func (s *session) status() *cobra.Command {
	return &cobra.Command{
		Use: "status", Short: "Show the agent's health, and its bridges", Args: cobra.NoArgs,
		Long:    "Show the agent's health, and its bridges. The exit code is 4 unless it is ready.",
		Example: "  agentctl status\n  until agentctl status >/dev/null; do sleep 1; done\n  agentctl status --json | jq .problems",
		RunE: s.action(func(ctx context.Context, c *control.Client, _ []string) error {
			status, err := c.Status(ctx)
			if err != nil {
				return err
			}
			if s.json {
				return answer(status.State == control.Ready, printJSON(s.stdout, status))
			}
			return answer(status.State == control.Ready, s.printStatus(status))
		}),
	}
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
	t := newTable(s.stdout, "State:", status.State)
	t.row("Agent:", fmt.Sprintf("%s on %s, pid %d, up %s", status.Version, status.Host, status.PID, uptime))
	t.row("Source:", source)
	t.row("Ports:", fmt.Sprintf("%d, of which %d active", status.Ports, status.ActivePorts))
	for _, problem := range status.Problems {
		t.row("Problem:", problem)
	}
	t.row()
	if err := t.end(); err != nil {
		return err
	}
	t = newTable(s.stdout, "BRIDGE", "ROLE", "CONNECTED", "FLOWS", "MISSING", "STALE", "FOREIGN", "ADDED", "DELETED", "DRIFT")
	for _, b := range status.Bridges {
		t.row(b.Name, b.Role, strconv.FormatBool(b.Connected), number(b.Flows), number(b.Missing), number(b.Stale), number(b.Foreign),
			number(b.Added), number(b.Deleted), number(b.Drift))
	}
	return t.end()
}

func (s *session) ports() *cobra.Command {
	return &cobra.Command{
		Use: "ports [PORT]", Short: "List the ports that are plugged in, and why any is not ACTIVE", Args: cobra.MaximumNArgs(1),
		Long: "List the ports that are plugged in, and why any is not ACTIVE.\n\n" +
			"With " + portSyntax + ", show that port and how long each step of its wiring took. The exit code is then 4 unless it is ACTIVE.",
		Example:           "  agentctl ports\n  agentctl ports tap3f2a9c01-7b\n  agentctl ports --json | jq '.[] | select(.state != \"ACTIVE\")'",
		ValidArgsFunction: firstOnly(s.complete(portNames)),
		RunE: s.action(func(ctx context.Context, c *control.Client, args []string) error {
			if len(args) == 1 {
				return s.showPort(ctx, c, args[0])
			}
			ports, err := c.Ports(ctx)
			if err != nil {
				return err
			}
			if s.json {
				return printJSON(s.stdout, ports)
			}
			t := s.newGrid("PORT", "INTERFACE", "OFPORT", "STATE", "NETWORK", "SEGMENT", "VLAN", "REASON")
			for _, p := range ports {
				segment := strings.TrimSpace(p.NetworkType + " " + optional(p.SegmentationID))
				t.row(text(t.shorten(p.ID)), text(p.Interface), text(optional(p.OFPort)), cell{p.State, stateColours[p.State]},
					text(t.shorten(p.Network)), text(segment), text(optional(p.LocalVLAN)), text(p.Reason))
			}
			return t.end()
		}),
	}
}

func (s *session) extensions() *cobra.Command {
	return &cobra.Command{
		Use: "extensions", Short: "List the enabled extensions, in the order of their rank", Args: cobra.NoArgs,
		Example: "  agentctl extensions\n  agentctl extensions --json | jq '.[] | {name, problem}'",
		RunE: s.action(func(ctx context.Context, c *control.Client, _ []string) error {
			list, err := c.Extensions(ctx)
			if err != nil {
				return err
			}
			if s.json {
				return printJSON(s.stdout, list)
			}
			t := newTable(s.stdout, "EXTENSION", "STATE", "REQUIRED", "COOKIE", "FLOWS", "CONFLICTS", "QUEUED", "FAILURES", "PROBLEM")
			for _, e := range list {
				t.row(e.Name, e.State, strconv.FormatBool(e.Required), e.Cookie, number(e.Flows), number(e.Conflicts), number(e.Queued),
					number(e.Failures), e.Problem)
			}
			heading := []string{"EXTENSION", "METRIC", "VALUE"}
			for _, e := range list {
				for _, m := range e.Metrics {
					if heading != nil {
						t.row()
						t.row(heading...)
						heading = nil
					}
					t.row(e.Name, m.Name, strconv.FormatFloat(m.Value, 'f', -1, 64))
				}
			}
			return t.end()
		}),
	}
}
