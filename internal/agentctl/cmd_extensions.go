package agentctl

import (
	"context"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/l2agent/l2agent/internal/base/table"
	"github.com/l2agent/l2agent/internal/daemon/control"
)

func (s *session) extensions() *cobra.Command {
	return &cobra.Command{
		Use: "extensions", Short: "List the enabled extensions, in the order of their rank", Args: cobra.NoArgs,
		Example: "  agentctl extensions\n  agentctl extensions --json | jq '.[] | {name, problem}'",
		RunE:    s.actionOn(bodies{l2agent: s.agentExtensions, ovnagent: s.ovnAgentExtensions}),
	}
}

func (s *session) agentExtensions(ctx context.Context, c *control.Client, _ []string) error {
	list, err := c.Extensions(ctx)
	if err != nil {
		return err
	}
	if s.json {
		return printJSON(s.stdout, list)
	}
	t := table.New(s.stdout, "EXTENSION", "STATE", "REQUIRED", "BYPASSES", "COOKIE", "FLOWS", "CONFLICTS", "QUEUED", "FAILURES", "PROBLEM")
	var metrics, owned [][]string
	for _, e := range list {
		for _, o := range e.Owns {
			owned = append(owned, []string{e.Name, o.Kind, o.Name, o.Bridge})
		}
		t.Row(e.Name, e.State, strconv.FormatBool(e.Required), strconv.FormatBool(e.BypassesFilters), e.Cookie,
			number(e.Flows), number(e.Conflicts), number(e.Queued), number(e.Failures), e.Problem)
		metrics = append(metrics, metricRows(e.Name, e.Metrics)...)
	}
	err = t.Flush()
	if err == nil && len(owned) > 0 {
		err = s.printBelow(owned, "EXTENSION", "OWNS", "NAME", "BRIDGE")
	}
	if err != nil || len(metrics) == 0 {
		return err
	}
	return s.printMetrics(metrics)
}

func (s *session) ovnAgentExtensions(ctx context.Context, c *control.Client, _ []string) error {
	status, err := c.OVNAgentStatus(ctx)
	if err != nil {
		return err
	}
	if s.json {
		return printJSON(s.stdout, status.Extensions)
	}
	t := table.New(s.stdout, "EXTENSION", "STATE", "QUEUED", "FAILURES", "PROBLEM")
	var metrics [][]string
	for _, e := range status.Extensions {
		t.Row(e.Name, e.State, number(e.Queued), number(e.Failures), strings.Join(e.Problems, "; "))
		metrics = append(metrics, metricRows(e.Name, e.Metrics)...)
	}
	if err := t.Flush(); err != nil {
		return err
	}
	return s.printMetrics(metrics)
}

func metricRows(extension string, metrics []control.Metric) (rows [][]string) {
	for _, m := range metrics {
		rows = append(rows, []string{extension, m.Name, strconv.FormatFloat(m.Value, 'f', -1, 64)})
	}
	return rows
}

func (s *session) printMetrics(rows [][]string) error {
	return s.printBelow(rows, "EXTENSION", "METRIC", "VALUE")
}

// printBelow prints a table that follows another.
func (s *session) printBelow(rows [][]string, headings ...string) error {
	t := table.New(s.stdout)
	t.Row()
	t.Row(headings...)
	for _, row := range rows {
		t.Row(row...)
	}
	return t.Flush()
}
