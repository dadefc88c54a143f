package agentctl

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/l2agent/l2agent/internal/daemon/control"
)

func (s *session) ports() *cobra.Command {
	return &cobra.Command{
		Use: "ports [PORT]", Short: "List the ports that are plugged in, and why any is not ACTIVE", Args: cobra.MaximumNArgs(1),
		Long: "List the ports that are plugged in, and why any is not ACTIVE.\n\n" +
			"With " + portSyntax + ", show that port and how long each step of its wiring took. The exit code is then 4 unless it is ACTIVE.",
		Example:           "  agentctl ports\n  agentctl ports tap3f2a9c01-7b\n  agentctl ports --json | jq '.[] | select(.state != \"ACTIVE\")'",
		ValidArgsFunction: firstOnly(s.complete(portNames)),
		RunE:              s.actionOn(bodies{l2agent: s.agentPorts, ovnmonitor: s.monitorPorts}),
	}
}

func (s *session) agentPorts(ctx context.Context, c *control.Client, args []string) error {
	if len(args) == 1 {
		return s.showPort(ctx, c, args[0])
	}
	ports, err := c.DescribePorts(ctx)
	if err != nil {
		return err
	}
	if s.json {
		return printJSON(s.stdout, ports)
	}
	t := s.newTable("PORT", "INTERFACE", "OFPORT", "STATE", "NETWORK", "SEGMENT", "VLAN", "INSTANCE", "PROJECT", "LINK", "MTU", "RX", "TX", "REASON")
	for _, p := range ports {
		segment := strings.TrimSpace(p.NetworkType + " " + optional(p.SegmentationID))
		link := cmp.Or(p.Link, &control.Link{})
		t.Cells(text(s.printer().shorten(p.ID)), text(p.Interface), text(optional(p.OFPort)), coloured(p.State, stateColours[p.State]),
			text(s.printer().shorten(p.Network)), text(segment), text(optional(p.LocalVLAN)), text(s.printer().shorten(p.DeviceID)), text(s.printer().shorten(p.Project)),
			coloured(link.State, stateColours[link.State]), text(optional(link.MTU)), text(optional(link.RxPackets)), text(optional(link.TxPackets)), text(p.Reason))
	}
	return t.Flush()
}

func (s *session) showPort(ctx context.Context, c *control.Client, name string) error {
	p, err := c.Port(ctx, name)
	if err != nil {
		return err
	}
	if s.json {
		return answer(p.State == control.PortActive, printJSON(s.stdout, p))
	}
	t := s.newTable()
	field := func(label, value string) {
		if value != "" {
			t.Row(label+":", value)
		}
	}
	field("Port", p.ID)
	field("Name", p.Name)
	t.Cells(text("State:"), coloured(p.State, stateColours[p.State]))
	field("Reason", p.Reason)
	field("Interface", fmt.Sprintf("%s, ofport %d", p.Interface, p.OFPort))
	if l := p.Link; l != nil {
		field("Link", l.State)
		field("MTU", optional(l.MTU))
		field("From the guest", fmt.Sprintf("%d packets, %d bytes, %d dropped", l.RxPackets, l.RxBytes, l.RxDropped))
		field("To the guest", fmt.Sprintf("%d packets, %d bytes, %d dropped", l.TxPackets, l.TxBytes, l.TxDropped))
	}
	field("Instance", p.DeviceID)
	field("Project", p.Project)
	if p.Network != "" {
		network := strings.TrimSpace(p.Network + ", " + p.NetworkType + " " + optional(p.SegmentationID))
		if p.LocalVLAN != 0 {
			network += ", local VLAN " + number(p.LocalVLAN)
		}
		field("Network", network)
		field("Device owner", p.DeviceOwner)
		field("Addresses", strings.Join(append([]string{p.MAC}, words(p.Addresses)...), ", "))
		field("Address pairs", strings.Join(words(p.AddressPairs), ", "))
		if !p.Filtered {
			field("Security", "off: the port is not filtered")
		} else {
			field("Security groups", strings.Join(words(p.SecurityGroups), ", "))
		}
	}
	t.Row()
	if err := t.Flush(); err != nil {
		return err
	}
	return answer(p.State == control.PortActive, s.printSteps(p.Steps))
}

func (s *session) printSteps(steps []control.PortStep) error {
	t := s.newTable("BEGAN", "TOOK", "STATE", "STEP")
	t.AlignRight = []int{1}
	var building float64
	for i, step := range steps {
		took, what := duration(step.Seconds), step.Reason
		if i == len(steps)-1 {
			took += " so far"
		}
		if step.State == control.PortActive && building > 0 {
			what = "wired in " + duration(building)
		}
		building += step.Seconds
		if step.State == control.PortActive || step.State == control.PortDown {
			building = 0
		}
		t.Cells(text(step.Began.Local().Format("Jan _2 15:04:05.000")), text(took), coloured(step.State, stateColours[step.State]), text(what))
	}
	return t.Flush()
}

func duration(seconds float64) string {
	switch {
	case seconds < 1:
		return fmt.Sprintf("%.1fms", seconds*1000)
	case seconds < 60:
		return fmt.Sprintf("%.1fs", seconds)
	}
	return (time.Duration(seconds) * time.Second).String()
}

func words[T fmt.Stringer](items []T) (all []string) {
	for _, item := range items {
		all = append(all, item.String())
	}
	return all
}

func (s *session) monitorPorts(ctx context.Context, c *control.Client, _ []string) error {
	heading := []string{"PORT", "STATUS", "ENABLED", "TYPE", "HOST", "NETWORK", "OWNER", "DEVICE"}
	return listFromMonitor(ctx, s, c, control.RouteMonitorPorts, heading, func(p control.LogicalPort) []string {
		return []string{p.ID, p.Status, strconv.FormatBool(p.Enabled), p.Type, p.Host, p.NetworkID, p.DeviceOwner, p.DeviceID}
	})
}
