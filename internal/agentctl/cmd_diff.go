package agentctl

import (
	"context"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/l2agent/l2agent/internal/base/table"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
)

func (s *session) diff() *cobra.Command {
	return &cobra.Command{
		Use: "diff", Short: "Compare the flows that the agent wants with those on the switch", Args: cobra.NoArgs,
		Long: "Compare the flows that the agent wants with a fresh dump of the switch. The exit code is 4 if they differ in more than foreign flows.\n\n" +
			"  missing  wanted, and not installed\n  changed  wanted, and something else is in its place\n" +
			"  waiting  wanted, and another owner has its table, priority and match\n  stale    ours, and no longer wanted\n  foreign  not ours, and left alone",
		Example: "  agentctl diff\n  agentctl diff >/dev/null || agentctl resync",
		RunE: s.action(func(ctx context.Context, c *control.Client, _ []string) error {
			diffs, err := c.Diff(ctx)
			if err != nil {
				return err
			}
			same := !slices.ContainsFunc(diffs, func(d control.Difference) bool { return d.State != string(flowmgr.Foreign) })
			if s.json {
				return answer(same, printJSON(s.stdout, diffs))
			}
			if same {
				defer s.remark("the switch has every wanted flow, and no stale one")
			}
			return answer(same, s.printer().printDiff(s.stdout, diffs))
		}),
	}
}

func (p printer) printDiff(out io.Writer, diffs []control.Difference) error {
	if len(diffs) == 0 {
		return nil
	}
	t := p.New(out, "STATE", "BRIDGE", "TABLE", "OWNER", "SERVES", "FLOW")
	t.Highlight = p.highlightActions
	under := func(line string) {
		t.Cells(append(slices.Repeat([]table.Cell{text(" ")}, 5), coloured(line, table.Faint))...)
	}
	for _, d := range diffs {
		state := coloured(d.State, table.Red)
		if d.State == string(flowmgr.Foreign) {
			state.Colour = table.Yellow
		}
		d.State = "" // It has a column of its own.
		t.Cells(state, text(d.Bridge), text(tableOf(d.Flow)), ownerOf(d.Flow), text(p.shorten(servesOf(d.Flow))), text(flowText(d.Flow)))
		if d.Installed != nil {
			under("installed: cookie=" + d.Installed.Cookie + "," + flowText(*d.Installed))
		}
		if d.Reason != "" {
			under(d.Reason)
		}
	}
	return t.Flush()
}
