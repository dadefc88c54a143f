package agentctl

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/control"
)

func (s *session) showPort(ctx context.Context, c *control.Client, name string) error {
	p, err := c.Port(ctx, name)
	if err != nil {
		return err
	}
	if s.json {
		return answer(p.State == control.PortActive, printJSON(s.stdout, p))
	}
	g := s.newGrid()
	field := func(label, value string) {
		if value != "" {
			g.row(text(label+":"), text(value))
		}
	}
	field("Port", p.ID)
	g.row(text("State:"), cell{p.State, stateColours[p.State]})
	field("Reason", p.Reason)
	field("Interface", fmt.Sprintf("%s, ofport %d", p.Interface, p.OFPort))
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
	g.row(text(""))
	if err := g.end(); err != nil {
		return err
	}
	return answer(p.State == control.PortActive, s.printSteps(p.Steps))
}

func (s *session) printSteps(steps []control.PortStep) error {
	g := s.newGrid("BEGAN", "TOOK", "STATE", "STEP")
	g.right = []int{1}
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
		g.row(text(step.Began.Local().Format("Jan _2 15:04:05.000")), text(took), cell{step.State, stateColours[step.State]}, text(what))
	}
	return g.end()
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
