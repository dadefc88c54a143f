package agentctl

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/l2agent/l2agent/internal/agentctl/router"
	"github.com/l2agent/l2agent/internal/base/table"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/rpc/resource"
)

func (s *session) trace() *cobra.Command {
	var (
		q               control.TraceQuery
		verbose, resume bool
		command         string
	)
	cmd := &cobra.Command{
		Use: "trace --from PORT|IP --to PORT|IP [--tcp N | --udp N | --icmp]", Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		Short: "Show a packet's way through the bridges and conntrack, and its fate",
		Long: "Show the way of a connection's first packet through the bridges, conntrack and this host's routers, and its fate.\n" +
			"The packet is not sent, but the tunnel peer on its way is pinged. Following a router needs root.\n\n" +
			"A PORT is on this host: " + portSyntax + ". Name anything else by its IP address.\n" +
			"The exit code is 4 unless the packet is delivered, or sent towards another host.",
		Example: "  agentctl trace --from web1 --to db1 --tcp 5432\n  agentctl trace --from 203.0.113.9 --to web1 --tcp 22\n" +
			"  agentctl trace --from web1 --to 198.51.100.53 --udp 53 --via 192.0.2.1\n  agentctl trace --from web1 --to web2 --icmp -6 --verbose\n" +
			"  agentctl trace --from web1 --to 192.0.2.21 --tcp 22 --size 1450 --exec 'ssh {host} sudo'",
		DisableFlagsInUseLine: true,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if resume {
				return json.NewDecoder(cmd.InOrStdin()).Decode(&q)
			}
			if q.From == "" || q.To == "" {
				return errors.New("--from and --to are needed")
			}
			if cmd.Flags().Changed("exec") && !strings.Contains(command, hostMark) {
				return errors.New("--exec needs " + hostMark + " where the host's name goes, as in 'ssh {host}'")
			}
			q.Protocol = "icmp"
			for _, protocol := range []string{"tcp", "udp"} {
				if cmd.Flags().Changed(protocol) {
					q.Protocol = protocol
				}
			}
			if q.Protocol == "icmp" && cmd.Flags().Changed("src-port") {
				return errors.New("--src-port needs --tcp or --udp")
			}
			if _, err := resource.ParseMAC(q.SourceMAC); q.SourceMAC != "" && err != nil {
				return fmt.Errorf("--src-mac: %w", err)
			}
			return nil
		},
		RunE: s.action(func(ctx context.Context, c *control.Client, _ []string) error {
			t, err := s.traceHosts(ctx, c, q, command)
			if err != nil {
				return err
			}
			arrives := t.Fate == control.Delivered || t.Fate == control.Sent
			if s.json {
				return answer(arrives, printJSON(s.stdout, t))
			}
			return answer(arrives, s.printTrace(t, verbose))
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&q.From, "from", "", "the sender")
	flags.StringVar(&q.To, "to", "", "the receiver")
	flags.StringVar(&q.Via, "via", "", "the next hop, such as a router: a port, an IP address or a MAC address")
	flags.Var((*portNumber)(&q.Port), "tcp", "a TCP SYN to this `port`")
	flags.Var((*portNumber)(&q.Port), "udp", "a UDP datagram to this `port`")
	flags.Bool("icmp", false, "an echo request; the default")
	flags.BoolVarP(&q.IPv6, "ipv6", "6", false, "use the ports' IPv6 addresses")
	flags.Var((*portNumber)(&q.SourcePort), "src-port", "the source `port` (default 49152)")
	flags.TextVar(&q.SourceIP, "src-ip", netip.Addr{}, "a source `address` in the place of the sender's own")
	flags.StringVar(&q.SourceMAC, "src-mac", "", "a source MAC `address` in the place of the sender's own")
	flags.BoolVarP(&verbose, "verbose", "v", false, "show every lookup, each with its flow")
	flags.IntVar(&q.Size, "size", 0, "the IP packet's size in `bytes`, to check the MTUs on its way")
	flags.StringVar(&command, "exec", "", "follow it to other hosts, by a shell `command` that runs its arguments on {host}")
	flags.BoolVar(&resume, "resume", false, "read a packet that is under way from standard input, as --exec has another host do")
	cmd.MarkFlagsMutuallyExclusive("tcp", "udp", "icmp")
	s.completeFlags(cmd, portNames, "from", "to", "via")
	return cmd
}

func (s *session) printTrace(t control.Trace, verbose bool) error {
	out := s.newTable()
	out.Row(t.Summary)
	for _, note := range t.Notes {
		out.Cells(coloured("note: "+note, table.Yellow))
	}
	if verbose {
		out.Cells(coloured("packet: "+t.Packet, table.Faint))
	}
	out.Row()
	out.Cells(coloured("BRIDGE", table.Faint), coloured("TABLE", table.Faint), coloured("OWNER", table.Faint), coloured("REASON", table.Faint))
	var host string
	for _, step := range t.Steps {
		if step.Host != host {
			host = step.Host
			out.Cells(coloured("on "+host+":", table.Bold))
		}
		if verbose || !step.Minor {
			out.Cells(text(s.printer().shorten(step.Bridge)), text(tableOfStep(step)), ownerOf(step.Flow), text(s.printer().shorten(step.Reason)))
		}
		if verbose && step.Cookie != "" {
			out.Cells(text(" "), text(" "), text(" "), coloured(flowText(step.Flow), table.Faint))
		}
	}
	out.Row()
	if err := out.Flush(); err != nil {
		return err
	}
	_, err := fmt.Fprintln(s.stdout, s.printer().Paint(table.Bold+";"+stateColours[t.Fate], table.Printable(t.Verdict)))
	return err
}

// tableOfStep has no number for a router's step, which is no flow's.
func tableOfStep(step control.TraceStep) string {
	if step.Owner == router.Owner {
		return step.TableName
	}
	return tableOf(step.Flow)
}

// portNumber is a flag for a TCP or UDP port. It is always decimal, so 080 is 80.
type portNumber uint16

func (p *portNumber) String() string { return strconv.Itoa(int(*p)) }
func (*portNumber) Type() string     { return "port" }

func (p *portNumber) Set(text string) error {
	n, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return errors.New("give a port's number, up to 65535")
	}
	*p = portNumber(n)
	return nil
}
