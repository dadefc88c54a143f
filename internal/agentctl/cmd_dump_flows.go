package agentctl

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/daemon/control"
)

func (s *session) dumpFlows() *cobra.Command {
	var (
		q      control.FlowQuery
		format choice
		w      watch
	)
	cmd := &cobra.Command{
		Use: "dump-flows [BRIDGE]", Short: "Show the switch's flows, each with its owner and what it serves", Args: cobra.MaximumNArgs(1),
		Long: "Show the switch's flows, each with its counters, its owner and what it serves. Stale and foreign flows are marked.\n" +
			"With no agent running, the switch is read directly; stale flows cannot then be told from wanted ones.",
		Example: "  agentctl dump-flows br-int --port web1\n  agentctl dump-flows --watch --owner firewall\n  agentctl dump-flows --stale\n" +
			"  agentctl dump-flows br-tun --table flood --json\n  agentctl dump-flows br-int --format ofctl > br-int.flows",
		ValidArgsFunction: firstOnly(s.complete(bridgeNames)),
		PreRunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case format.value == "ofctl" && len(args) == 0:
				return errors.New("--format ofctl needs a BRIDGE, as ovs-ofctl writes to one")
			case format.value == "ofctl" && (s.json || w.on):
				return errors.New("--format ofctl goes with neither --json nor --watch")
			case !w.on && (cmd.Flags().Changed("interval") || cmd.Flags().Changed("count")):
				return errors.New("--interval and --count are for --watch")
			case w.interval < minInterval:
				return fmt.Errorf("--interval must be at least %s", minInterval)
			}
			return nil
		},
		RunE: s.action(func(ctx context.Context, c *control.Client, args []string) error {
			if len(args) == 1 {
				q.Bridge = args[0]
			}
			switch {
			case w.on:
				return s.watchFlows(ctx, c, q, w)
			case s.json:
				out := control.NewFlowWriter(bufio.NewWriter(s.stdout))
				err := s.eachFlow(ctx, c, q, out.Write)
				if err == nil || out.Count() > 0 {
					err = errors.Join(err, out.Close())
				}
				return err
			}
			flows, err := s.readFlows(ctx, c, q)
			if format.value == "ofctl" {
				return errors.Join(err, printForOfctl(s.stdout, flows))
			}
			if err == nil && len(flows) == 0 {
				s.remark("no flow matches")
			}
			return errors.Join(err, s.printer().printFlows(s.stdout, flows))
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&q.Owner, "owner", "", `only this owner's flows, or "foreign" ones`)
	flags.StringVar(&q.Table, "table", "", "only this table, by number or name")
	flags.StringVar(&q.Port, "port", "", "only flows that serve or name this port: "+portSyntax)
	flags.BoolVar(&q.Stale, "stale", false, "only flows that are ours and no longer wanted")
	format.bind(cmd, flags, "format", `ofctl is what "ovs-ofctl -O OpenFlow14 add-flows" reads`, "text", "ofctl")
	flags.BoolVarP(&w.on, "watch", "w", false, "keep showing the flows whose counters move")
	flags.DurationVar(&w.interval, "interval", time.Second, "the time between two looks of --watch")
	flags.UintVar(&w.count, "count", 0, "end --watch after this many intervals")
	s.completeFlags(cmd, ownerNames, "owner")
	s.completeFlags(cmd, tableNames, "table")
	s.completeFlags(cmd, portNames, "port")
	return cmd
}

// printForOfctl comments out a flow that it cannot vouch for, and then fails, as the rest is no whole copy.
func printForOfctl(w io.Writer, flows []control.Flow) error {
	out, unreadable := bufio.NewWriter(w), 0
	for _, f := range flows {
		line := fmt.Sprintf("cookie=%s,table=%d,%s", f.Cookie, f.Table, flowText(f))
		if _, err := flow.Parse(line); err != nil {
			line = "# " + line
			unreadable++
		}
		_, _ = out.WriteString(line + "\n")
	}
	if err := out.Flush(); err != nil || unreadable == 0 {
		return err
	}
	return fmt.Errorf("%d flow(s) use a field or action that only ovs-ofctl can print, and are commented out", unreadable)
}
