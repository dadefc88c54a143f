package rpcloop

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/l2agent/l2agent/agent/internal/extmgr"
	"github.com/l2agent/l2agent/agent/internal/inspect/trace"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/flowdump"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
)

// Like those in status.go, the methods in this file may be called from any goroutine.
var _ control.Debugger = (*Loop)(nil)

func (l *Loop) explainer() flowdump.Switch { return l.explainerOf(l.shownBridges()) }

func (l *Loop) explainerOf(shown []*bridge) flowdump.Switch {
	var bridges []flowdump.Bridge
	for _, br := range shown {
		bridges = append(bridges, flowdump.Bridge{Name: br.name, Role: br.role, Dump: br.Dump, Request: br.WithConnection})
	}
	return flowdump.NewSwitch(l.DB, l.records, bridges)
}

// DumpFlows reads the switch's flows, and says how each stands with the agent.
func (l *Loop) DumpFlows(ctx context.Context, q control.FlowQuery, each func(control.Flow)) error {
	return l.explainer().Dump(ctx, q, each)
}

// Names lists what a query may name.
func (l *Loop) Names() control.Names { return l.explainer().Names() }

// Settings says how the agent is configured.
func (l *Loop) Settings() control.Settings {
	var report strings.Builder
	l.Config.Report(&report)
	return control.Settings{Files: l.Config.Files, LogFile: l.Config.Log.Path(), RunDir: l.Config.OVS.RunDir, Report: report.String()}
}

// Port describes one port.
func (l *Loop) Port(name string) (control.PortDetail, error) {
	if name == "" {
		return control.PortDetail{}, errors.New("the port's name is empty")
	}
	detail, found := l.portByID(name)
	if !found {
		row, err := flowdump.FindPort(name, l.brInt.name, l.explainer().Ports())
		if err != nil {
			return detail, err
		}
		detail, found = l.portByID(row.ExternalIDs[pipeline.PortIDKey])
		if !found {
			return detail, fmt.Errorf("interface %s on %s is no port of this agent: that takes an external_ids:%s, on %s",
				row.Name, row.Bridge, pipeline.PortIDKey, l.brInt.name)
		}
	}
	if b := l.Source.Port(detail.ID); b.State == source.Bound {
		detail.DeviceOwner, detail.Filtered = b.Port.DeviceOwner, pipeline.Filtered(b.Port)
		for _, ip := range b.Port.FixedIPs {
			detail.Addresses = append(detail.Addresses, control.FixedIP{Addr: ip.Addr, SubnetID: ip.SubnetID})
		}
		for _, pair := range b.Port.AllowedAddressPairs {
			detail.AddressPairs = append(detail.AddressPairs, control.AddressPair{Prefix: pair.Prefix, MAC: pair.MAC.String()})
		}
		for _, id := range b.Port.SecurityGroups {
			group, _ := l.Source.SecurityGroup(id)
			detail.SecurityGroups = append(detail.SecurityGroups, control.Group{ID: id, Name: group.Name})
		}
	}
	return detail, nil
}

func (l *Loop) portByID(id string) (detail control.PortDetail, found bool) {
	l.view.update(func() {
		detail.Port, found = l.view.ports[id]
		detail.Steps = l.view.journal.histories[id].steps()
	})
	return detail, found
}

// Diff compares each bridge's flows with the wanted ones.
func (l *Loop) Diff(ctx context.Context) ([]control.Difference, error) {
	shown := l.shownBridges()
	sw, all := l.explainerOf(shown), []control.Difference{}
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
func (l *Loop) Trace(ctx context.Context, q control.TraceQuery) (control.Trace, error) {
	host := trace.Host{Switch: l.explainer(), RunDir: l.Config.OVS.RunDir, Physical: map[string]string{}, Source: l.Source, Ports: l.Ports(), Paused: l.SwitchPaused()}
	for name, br := range l.physical {
		host.Physical[name] = br.name
	}
	return host.Trace(ctx, q)
}

// Resync reads the switch anew, makes all flows again, and hands every port to the extensions again. A Source
// that can be asked again is, but its answers are not waited for.
func (l *Loop) Resync(ctx context.Context) ([]control.Resynced, error) {
	if !l.hasSynced() {
		return nil, control.Refusal(`the agent is still at its first sync; "agentctl status" says what it waits for`)
	}
	l.Log.Info("resyncing at an operator's request")
	before := make([]flowmgr.Counters, len(l.bridges))
	for i, br := range l.bridges {
		before[i] = br.Counters()
	}
	if source, ok := l.Source.(interface{ Resync() }); ok {
		source.Resync()
	}
	l.inbox.notify(source.Change{All: true})
	if err := l.awaitRest(ctx); err != nil {
		return nil, err
	}
	var written []control.Resynced
	for i, br := range slices.Backward(l.bridges) {
		if err := br.Audit(ctx); err != nil {
			return nil, err
		}
		now := br.Counters()
		written = append(written, control.Resynced{Bridge: br.name, Added: now.Added - before[i].Added, Deleted: now.Deleted - before[i].Deleted})
	}
	return written, nil
}

func (l *Loop) hasSynced() (synced bool) {
	l.view.update(func() { synced = l.view.phase == phaseSynced })
	return synced
}

// awaitRest waits for a whole pass, and for the extensions that are in health to empty their queues.
func (l *Loop) awaitRest(ctx context.Context) error {
	passes := func() (n uint64) {
		l.view.update(func() { n = l.view.passes })
		return n
	}
	busy := func(s extmgr.Status) bool { return s.Queued > 0 && s.Problem == "" }
	// The first to end may have begun too early.
	for enough := passes() + 2; passes() < enough || slices.ContainsFunc(l.extensions.Status(), busy); {
		l.inbox.bell.Ring()
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return fmt.Errorf("the resync goes on: %w", context.Cause(ctx))
		}
	}
	return nil
}

// Purge removes the flows of an owner that is no longer configured, or foreign ones.
func (l *Loop) Purge(ctx context.Context, q control.PurgeQuery) (control.Purged, error) {
	i := slices.IndexFunc(l.owners, func(o *flowmgr.Owner) bool { return o.Name == q.Owner })
	switch {
	case i >= 0 && l.owners[i].Extension:
		return control.Purged{}, control.Refusal("extension " + q.Owner + " is enabled, and the agent would put its flows back at once; " +
			"take it out of [agent] extensions and restart the agent, which removes them")
	case i >= 0 || pipeline.IsCoreOwner(q.Owner):
		return control.Purged{}, control.Refusal(q.Owner + " is part of the running agent, which would put its flows back at once; " +
			`to have them made anew, use "agentctl resync"`)
	case q.Owner == string(flowmgr.Foreign) && !l.hasSynced():
		return control.Purged{}, control.Refusal("the agent has not synced yet, so foreign flows may be all that serves the guests")
	}
	purged, err := l.explainer().Purge(ctx, q)
	if _, refused := errors.AsType[control.Refusal](err); q.DryRun || refused {
		return purged, err
	}
	if err == nil {
		l.Log.WithField("owner", q.Owner).WithField("flows", len(purged.Flows)).Warn("flows purged at an operator's request")
	}
	// The switch does not tell a connection of its own changes.
	for _, br := range l.bridges {
		if auditErr := br.Audit(ctx); err == nil {
			err = auditErr
		}
	}
	return purged, err
}
