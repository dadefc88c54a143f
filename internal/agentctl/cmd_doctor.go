package agentctl

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/l2agent/l2agent/internal/base/table"
	"github.com/l2agent/l2agent/internal/daemon/control"
)

func (s *session) doctor() *cobra.Command {
	return &cobra.Command{
		Use: "doctor", Short: "Look for what cuts guests off, and say how to mend it", Args: cobra.NoArgs,
		Long: "Check the agent, uplinks, the underlay, guests' links, foreign flows, conntrack and the datapath. It pings the tunnel peers, and changes nothing.\n" +
			"The exit code is 4 if there is a fault. A notice is about something that may be meant, such as a disabled port.",
		Example: "  agentctl doctor\n  agentctl doctor --json | jq -r '.findings[].cause'",
		RunE: s.action(func(ctx context.Context, c *control.Client, _ []string) error {
			d, err := c.Doctor(ctx)
			if err != nil {
				return err
			}
			healthy := !slices.ContainsFunc(d.Findings, func(f control.Finding) bool { return f.Severity == control.Fault })
			if s.json {
				return answer(healthy, printJSON(s.stdout, d))
			}
			return answer(healthy, s.printDiagnosis(d, healthy))
		}),
	}
}

func (s *session) printDiagnosis(d control.Diagnosis, healthy bool) error {
	var out strings.Builder
	for _, f := range d.Findings {
		if f.Figures != "" {
			f.Cause += " (" + f.Figures + ")"
		}
		fmt.Fprintf(&out, "%s: %s\n  remedy: %s\n", s.printer().Paint(stateColours[f.Severity], f.Severity), table.Printable(f.Cause), table.Printable(f.Remedy))
	}
	for _, what := range d.Unchecked {
		fmt.Fprintf(&out, "not checked: %s\n", table.Printable(what))
	}
	if healthy {
		out.WriteString("no fault was found\n")
	}
	_, err := fmt.Fprint(s.stdout, out.String())
	return err
}
