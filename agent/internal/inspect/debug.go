package inspect

import (
	"context"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/agent/internal/inspect/doctor"
	"github.com/l2agent/l2agent/agent/internal/inspect/trace"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/flowdump"
)

func (in *Inspector) explainer() flowdump.Switch { return in.explainerOf(in.shownBridges()) }

func (in *Inspector) explainerOf(shown []bridge) flowdump.Switch {
	var bridges []flowdump.Bridge
	for _, br := range shown {
		bridges = append(bridges, flowdump.Bridge{Name: br.Name(), Role: br.role, Dump: br.Dump, Request: br.WithConnection})
	}
	sw := flowdump.NewSwitch(in.DB, in.Bridges.Owners.Records, bridges)
	sw.Aliases = in.aliases
	return sw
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
	links, linksErr := in.links(ctx, in.DB.LinkStates)
	host := trace.Host{
		Switch: in.explainer(), RunDir: in.Config.OVS.RunDir, Physical: in.physicalBridges(), Source: in.Source,
		Ports: in.Ports(), Links: links, HasAddress: doctor.HasAddress, Paused: in.SwitchPaused(),
		Name: in.Config.Host, LocalIP: in.Config.OVS.LocalIP,
	}
	host.TryPath = doctor.Host{Config: in.Config, Switch: host.Switch}.TryPath
	result, err := host.Trace(ctx, q)
	if linksErr != nil {
		result.Notes = append(result.Notes, "all links are taken to be up, as their state cannot be read: "+linksErr.Error())
	}
	return result, err
}

// Drops sends the dropped packets until ctx ends.
func (in *Inspector) Drops(ctx context.Context, q control.DropQuery) (<-chan control.Drop, error) {
	if !in.hasSynced() {
		return nil, errFirstSync
	}
	if q.Port == "" {
		return in.DropWatcher.Watch(ctx, "", q.Frames)
	}
	id, err := in.findPortID(q.Port)
	if err != nil {
		return nil, err
	}
	return in.DropWatcher.Watch(ctx, id, q.Frames)
}

// physicalBridges gives each physical network's bridge.
func (in *Inspector) physicalBridges() map[string]string {
	names := map[string]string{}
	for physical, br := range in.Bridges.Physical {
		names[physical] = br.Name()
	}
	return names
}
