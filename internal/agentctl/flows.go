package agentctl

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/l2agent/l2agent/internal/control"
	"github.com/l2agent/l2agent/internal/flowdump"
	"github.com/l2agent/l2agent/internal/flowmgr"
)

func init() { register((*session).dumpFlows) }

func (s *session) dumpFlows() *cobra.Command {
	var q control.FlowQuery
	cmd := &cobra.Command{
		Use: "dump-flows [BRIDGE]", Short: "Show the switch's flows, each with its owner and what it serves", Args: cobra.MaximumNArgs(1),
		Long: "Show the switch's flows, each with its counters, its owner and what it serves. Stale and foreign flows are marked.\n" +
			"With no agent running, the switch is read directly; stale flows cannot then be told from wanted ones.",
		Example: "  agentctl dump-flows br-int --port web1\n  agentctl dump-flows --owner static_flows --json\n  agentctl dump-flows br-tun --table flood",
		RunE: s.action(func(ctx context.Context, c *control.Client, args []string) error {
			if len(args) == 1 {
				q.Bridge = args[0]
			}
			return s.printFlows(ctx, c, q)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&q.Owner, "owner", "", `only this owner's flows, or "foreign" ones`)
	flags.StringVar(&q.Table, "table", "", "only this table, by number or name")
	flags.StringVar(&q.Port, "port", "", "only flows that serve or name this port: its id or the start of it, its interface, or its ofport")
	flags.StringVar(&s.db.Endpoint, "ovsdb", "", "the database to read if no agent is running (default: db.sock in $OVS_RUNDIR)")
	return cmd
}

func (s *session) printFlows(ctx context.Context, c *control.Client, q control.FlowQuery) error {
	out := bufio.NewWriter(s.stdout)
	asJSON, asText := control.NewFlowWriter(out), &flowTable{out: out}
	each := asText.add
	if s.json {
		each = asJSON.Write
	}
	err := c.DumpFlows(ctx, q, each)
	if errors.Is(err, control.ErrNoAgent) {
		_, _ = fmt.Fprintf(s.stderr, "agentctl: %v; reading the switch directly\n", err)
		err = flowdump.Direct(ctx, s.db, q, each)
	}
	if s.json && (err == nil || asJSON.Count() > 0) {
		return errors.Join(err, asJSON.Close())
	}
	return errors.Join(err, asText.end(), out.Flush())
}

// flowTable prints a line a flow, each whole in itself so that grep leaves something that can be read.
type flowTable struct {
	out   io.Writer
	table *table
}

func (ft *flowTable) add(f control.Flow) {
	if ft.table == nil {
		t := newTable(ft.out, "BRIDGE", "TABLE", "OWNER", "PACKETS", "BYTES", "SERVES", "FLOW")
		ft.table = &t
	}
	owner := f.Owner
	switch flowmgr.State(f.State) {
	case flowmgr.Foreign:
		owner = "FOREIGN " + f.Cookie
	case flowmgr.Stale:
		owner += " STALE"
	case flowmgr.Learned:
		owner += " (learned)"
	}
	var serves string
	if len(f.Serves) > 0 {
		if serves = f.Serves[0]; len(f.Serves) > 1 {
			serves += ", ..."
		}
	}
	ft.table.row(f.Bridge, strings.TrimSpace(number(f.Table)+" "+f.TableName), owner, number(f.Packets), number(f.Bytes), serves, flowText(f))
}

func flowText(f control.Flow) string {
	parts := []string{"priority=" + number(f.Priority)}
	if f.IdleTimeout != 0 {
		parts = append(parts, "idle_timeout="+number(f.IdleTimeout))
	}
	if f.HardTimeout != 0 {
		parts = append(parts, "hard_timeout="+number(f.HardTimeout))
	}
	if f.Match != "" {
		parts = append(parts, f.Match)
	}
	return strings.Join(parts, ",") + " actions=" + f.Actions
}

func (ft *flowTable) end() error {
	if ft.table == nil {
		return nil
	}
	return ft.table.end()
}
