package agentctl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/l2agent/l2agent/internal/agentctl/graph"
	"github.com/l2agent/l2agent/internal/base/table"
	"github.com/l2agent/l2agent/internal/daemon/control"
)

func (s *session) pipeline() *cobra.Command {
	var format choice
	cmd := &cobra.Command{
		Use: "pipeline [BRIDGE]", Short: "Show the tables and the links between them, with live counts", Args: cobra.MaximumNArgs(1),
		Long: "Show the tables that have flows and the links between them, each with the packets that its flows have counted.\n" +
			"With no agent running, the switch is read directly.",
		Example:           "  agentctl pipeline br-int\n  agentctl pipeline --format svg > pipeline.svg\n  agentctl pipeline --format dot | dot -Tpdf > pipeline.pdf",
		ValidArgsFunction: firstOnly(s.complete(bridgeNames)),
		PreRunE: func(*cobra.Command, []string) error {
			if s.json && format.value != "text" {
				return errors.New("give either --json or --format")
			}
			return nil
		},
		RunE: s.action(func(ctx context.Context, c *control.Client, args []string) error {
			var b graph.Builder
			if err := s.eachFlow(ctx, c, control.FlowQuery{Bridge: strings.Join(args, "")}, b.Add); err != nil {
				return err
			}
			switch bridges := b.Bridges(); {
			case s.json:
				return printJSON(s.stdout, bridges)
			case format.value == "dot":
				return graph.WriteDOT(s.stdout, bridges)
			case format.value == "svg":
				return graph.WriteSVG(s.stdout, bridges)
			default:
				return s.printer().printPipeline(s.stdout, bridges)
			}
		}),
	}
	format.bind(cmd, cmd.Flags(), "format", "how to show it", "text", "dot", "svg")
	return cmd
}

func (p printer) printPipeline(out io.Writer, bridges []graph.Bridge) error {
	list := p.New(out, "TABLE", "FLOWS", "PACKETS", "OWNERS", "LEADS TO (PACKETS)")
	list.AlignRight = []int{1, 2}
	for _, br := range bridges {
		list.Cells(coloured(br.Name, table.Bold))
		for _, t := range br.Tables {
			packets := coloured(number(t.Packets), table.Faint)
			if t.Packets > 0 {
				packets.Colour = table.Bold
			}
			owners := t.Owners
			if len(owners) > 2 {
				owners = []string{owners[0], fmt.Sprintf("+%d", len(owners)-1)}
			}
			list.Cells(text(fmt.Sprintf("%3d %s", t.Number, t.Name)), text(number(t.Flows)), packets, coloured(strings.Join(owners, ","), table.Cyan), text(t.Ways()))
		}
	}
	return list.Flush()
}
