package agentctl

import (
	"context"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
)

func init() { register((*session).diff, (*session).resync) }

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
			return answer(same, s.pen().printDiff(s.stdout, diffs))
		}),
	}
}

func (p pen) printDiff(out io.Writer, diffs []control.Difference) error {
	if len(diffs) == 0 {
		return nil
	}
	g := p.newGrid(out, "STATE", "BRIDGE", "TABLE", "OWNER", "SERVES", "FLOW")
	g.highlight = p.highlightActions
	under := func(line string) {
		g.row(append(slices.Repeat([]cell{text(" ")}, 5), cell{line, faint})...)
	}
	for _, d := range diffs {
		state := cell{d.State, red}
		if d.State == string(flowmgr.Foreign) {
			state.colour = yellow
		}
		d.State = "" // It has a column of its own.
		g.row(state, text(d.Bridge), text(tableOf(d.Flow)), ownerOf(d.Flow), text(p.shorten(servesOf(d.Flow))), text(flowText(d.Flow)))
		if d.Installed != nil {
			under("installed: cookie=" + d.Installed.Cookie + "," + flowText(*d.Installed))
		}
		if d.Reason != "" {
			under(d.Reason)
		}
	}
	return g.end()
}

func (s *session) resync() *cobra.Command {
	return &cobra.Command{
		Use: "resync", Short: "Have the agent go over everything again", Args: cobra.NoArgs,
		Long: "Have the agent read the switch anew, make all flows again and hand every port to the extensions again.\n" +
			"It writes only what differs, so traffic is not disturbed. It also asks Neutron for everything again, and does not wait for those answers.",
		Example: "  agentctl resync && agentctl diff",
		RunE: s.action(func(ctx context.Context, c *control.Client, _ []string) error {
			written, err := c.Resync(ctx)
			if err != nil {
				return err
			}
			if s.json {
				return printJSON(s.stdout, written)
			}
			t := newTable(s.stdout, "BRIDGE", "ADDED", "DELETED")
			for _, b := range written {
				t.row(b.Bridge, number(b.Added), number(b.Deleted))
			}
			return t.end()
		}),
	}
}
