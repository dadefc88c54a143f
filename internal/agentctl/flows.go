package agentctl

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/flowdump"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
)

func init() { register((*session).dumpFlows) }

const (
	portSyntax  = "a port's id or the start of it, its interface, or its ofport"
	actionsWord = "actions="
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
			return errors.Join(err, s.pen().printFlows(s.stdout, flows))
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

// remark tells the user something that is not part of the answer. It does not repeat itself.
func (s *session) remark(format string, args ...any) {
	if line := plain(fmt.Sprintf(format, args...)); line != s.lastRemark {
		s.lastRemark = line
		_, _ = fmt.Fprintln(s.stderr, "agentctl:", line)
	}
}

func (s *session) direct(ctx context.Context, allBridges bool) (flowdump.Switch, error) {
	db, err := vswitch.Snapshot(ctx, s.db)
	if err != nil {
		return flowdump.Switch{}, err
	}
	return flowdump.Direct(db, s.db.RunDir, allBridges)
}

// eachFlow asks the agent, or else the switch. An error may follow some flows.
func (s *session) eachFlow(ctx context.Context, c *control.Client, q control.FlowQuery, each func(control.Flow)) error {
	err := c.DumpFlows(ctx, q, each)
	if !errors.Is(err, control.ErrNoAgent) {
		return err
	}
	if q.Stale {
		return fmt.Errorf("only the agent knows which flows are stale, and %w", err)
	}
	s.remark("%v; reading the switch directly", err)
	sw, err := s.direct(ctx, q.Bridge != "")
	if err != nil {
		return err
	}
	return sw.Dump(ctx, q, each)
}

func (s *session) readFlows(ctx context.Context, c *control.Client, q control.FlowQuery) (flows []control.Flow, err error) {
	err = s.eachFlow(ctx, c, q, func(f control.Flow) { flows = append(flows, f) })
	return flows, err
}

// printFlows gives a pipe a line a flow, each whole in itself so that grep leaves something that can be read.
// A terminal gets the flows under the titles of their tables, and folded to its width.
func (p pen) printFlows(out io.Writer, flows []control.Flow) error {
	if len(flows) == 0 {
		return nil
	}
	g := p.newFlowGrid(out, "PACKETS", "BYTES")
	for _, f := range flows {
		packets := cell{number(f.Packets), faint}
		if f.Packets > 0 {
			packets.colour = bold
		}
		g.add(f, packets, cell{number(f.Bytes), faint})
	}
	return g.end()
}

// flowGrid lists flows, with two numbers for each.
type flowGrid struct {
	*grid
	title string
}

func (p pen) newFlowGrid(out io.Writer, first, second string) *flowGrid {
	var g *grid
	if p.width == 0 {
		g = p.newGrid(out, "BRIDGE", "TABLE", "OWNER", first, second, "SERVES", "FLOW")
	} else {
		g = p.newGrid(out, first, second, "OWNER", "SERVES", "FLOW")
		g.right = []int{0, 1}
	}
	g.highlight = p.highlightActions
	return &flowGrid{grid: g}
}

func (g *flowGrid) add(f control.Flow, first, second cell) {
	if g.width == 0 {
		g.row(text(f.Bridge), text(tableOf(f)), ownerOf(f), first, second, text(servesOf(f)), text(flowText(f)))
		return
	}
	if title := f.Bridge + ", table " + tableOf(f); title != g.title {
		g.title = title
		g.row(cell{title, bold})
	}
	serves, most := []rune(g.shorten(servesOf(f))), max(g.width/5, 16)
	if len(serves) > most {
		serves = append(serves[:most-1], '~')
	}
	g.row(first, second, ownerOf(f), text(string(serves)), text(flowText(f)))
}

// highlightActions colours what follows "actions=" in a flow's lines.
func (p pen) highlightActions(lines []string) {
	reached := false
	for i, line := range lines {
		if match, actions, found := strings.Cut(line, actionsWord); reached {
			lines[i] = p.paint(green, line)
		} else if reached = found; found && actions == "drop" {
			lines[i] = match + p.paint(red, actionsWord+actions)
		} else if found {
			lines[i] = match + p.paint(green, actionsWord+actions)
		}
	}
}

func tableOf(f control.Flow) string { return strings.TrimSpace(number(f.Table) + " " + f.TableName) }

func ownerOf(f control.Flow) cell {
	switch state := flowmgr.State(f.State); {
	case f.Cookie == "":
		return cell{}
	case f.Owner == "":
		return cell{"FOREIGN " + f.Cookie, yellow}
	case state == flowmgr.Stale:
		return cell{f.Owner + " STALE", red}
	case state == flowmgr.Learned:
		return cell{f.Owner + " (learned)", cyan}
	case pipeline.IsCoreOwner(f.Owner):
		return cell{f.Owner, cyan}
	}
	return cell{f.Owner, magenta}
}

func servesOf(f control.Flow) string {
	switch len(f.Serves) {
	case 0:
		return ""
	case 1:
		return f.Serves[0]
	}
	return f.Serves[0] + ", ..."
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
	return strings.Join(parts, ",") + " " + actionsWord + f.Actions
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
