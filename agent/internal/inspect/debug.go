package inspect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/agent/internal/inspect/trace"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/flowdump"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
)

var _ control.Debugger = (*Inspector)(nil)

func (in *Inspector) explainer() flowdump.Switch { return in.explainerOf(in.shownBridges()) }

func (in *Inspector) explainerOf(shown []bridge) flowdump.Switch {
	var bridges []flowdump.Bridge
	for _, br := range shown {
		bridges = append(bridges, flowdump.Bridge{Name: br.Name(), Role: br.role, Dump: br.Dump, Request: br.WithConnection})
	}
	return flowdump.NewSwitch(in.DB, in.Bridges.Owners.Records, bridges)
}

// DumpFlows reads the switch's flows, and says how each stands with the agent.
func (in *Inspector) DumpFlows(ctx context.Context, q control.FlowQuery, each func(control.Flow)) error {
	return in.explainer().Dump(ctx, q, each)
}

// Names lists what a query may name.
func (in *Inspector) Names() control.Names { return in.explainer().Names() }

// Settings says how the agent is configured.
func (in *Inspector) Settings() control.Settings {
	var report strings.Builder
	in.Config.Report(&report)
	return control.Settings{Files: in.Config.Files, LogFile: in.Config.Log.Path(), RunDir: in.Config.OVS.RunDir, Report: report.String()}
}

// Port describes one port.
func (in *Inspector) Port(name string) (control.PortDetail, error) {
	if name == "" {
		return control.PortDetail{}, errors.New("the port's name is empty")
	}
	detail, found := in.State.portDetail(name)
	if !found {
		row, err := flowdump.FindPort(name, in.Bridges.Int.Name(), in.explainer().Ports())
		if err != nil {
			return detail, err
		}
		detail, found = in.State.portDetail(row.ExternalIDs[pipeline.PortIDKey])
		if !found {
			return detail, fmt.Errorf("interface %s on %s is no port of this agent: that takes an external_ids:%s, on %s",
				row.Name, row.Bridge, pipeline.PortIDKey, in.Bridges.Int.Name())
		}
	}
	if b := in.Source.Port(detail.ID); b.State == source.Bound {
		detail.DeviceOwner, detail.Filtered = b.Port.DeviceOwner, pipeline.Filtered(b.Port)
		for _, ip := range b.Port.FixedIPs {
			detail.Addresses = append(detail.Addresses, control.FixedIP{Addr: ip.Addr, SubnetID: ip.SubnetID})
		}
		for _, pair := range b.Port.AllowedAddressPairs {
			detail.AddressPairs = append(detail.AddressPairs, control.AddressPair{Prefix: pair.Prefix, MAC: pair.MAC.String()})
		}
		for _, id := range b.Port.SecurityGroups {
			group, _ := in.Source.SecurityGroup(id)
			detail.SecurityGroups = append(detail.SecurityGroups, control.Group{ID: id, Name: group.Name})
		}
	}
	return detail, nil
}

// Diff compares each bridge's flows with the wanted ones.
func (in *Inspector) Diff(ctx context.Context) ([]control.Difference, error) {
	shown := in.shownBridges()
	sw, all := in.explainerOf(shown), []control.Difference{}
	for i, br := range sw.Bridges {
		diffs, err := shown[i].Diff(ctx)
		if err != nil {
			return nil, err
		}
		first := len(all)
		for _, d := range diffs {
			out := control.Difference{Flow: sw.Explain(br, d.Record), Reason: d.Reason}
			if d.Installed != nil {
				out.Installed = new(sw.Explain(br, flowmgr.Record{Flow: *d.Installed, State: flowmgr.Changed}))
			}
			all = append(all, out)
		}
		slices.SortFunc(all[first:], func(a, b control.Difference) int { return flowdump.LookupOrder(a.Flow, b.Flow) })
	}
	return all, nil
}

// Trace finds what would become of a packet.
func (in *Inspector) Trace(ctx context.Context, q control.TraceQuery) (control.Trace, error) {
	host := trace.Host{Switch: in.explainer(), RunDir: in.Config.OVS.RunDir, Physical: map[string]string{}, Source: in.Source, Ports: in.Ports(), Paused: in.SwitchPaused()}
	for name, br := range in.Bridges.Physical {
		host.Physical[name] = br.Name()
	}
	return host.Trace(ctx, q)
}
