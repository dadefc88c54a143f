package rpcloop

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/l2agent/l2agent/agent/internal/extmgr"
	"github.com/l2agent/l2agent/agent/internal/flows/stages"
	"github.com/l2agent/l2agent/agent/internal/port"
	"github.com/l2agent/l2agent/agent/internal/topology"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// exchangeTimeout is for how long an exchange with br-int that is not about flows may hold the loop up.
const exchangeTimeout = 10 * time.Second

// hooks is the tables of extensions that packets are led through.
//
// Any configured extension may be a removed one under a new name, so the flows and hooks of those that were
// removed stay in force until all have synced.
type hooks struct {
	// chains is in force, and configured is what it will be without the removed extensions.
	chains, configured stages.Chains
	keepingRemoved     bool
	// removingRows is true while their bridges, ports and mirrors are due to go.
	removingRows bool
	// records holds br-int's external_ids that say who has which tables and registers.
	records map[string]string
}

func (l *Loop) addExtensions() (err error) {
	owners := &l.bridges.Owners
	for i := range l.Extensions {
		l.Extensions[i].Owner = owners.Extensions[i]
	}
	row, _ := l.DB.Bridge(l.bridges.Int.Name())
	l.hooks.configured, l.hooks.records, err = extmgr.Allot(l.Extensions, row.ExternalIDs)
	if err != nil {
		return err
	}
	l.reserved, err = extmgr.Reserve(l.Extensions, row.ExternalIDs, l.vlansInUse().Has, l.hooks.records)
	if err != nil {
		return err
	}
	tlvMap, err := extmgr.MapOptions(l.Extensions, row.ExternalIDs, l.hooks.records)
	if err != nil {
		return err
	}
	l.bridges.SetTLVMap(tlvMap)
	l.hooks.keepingRemoved = len(owners.Removed) > 0
	l.state.SetRemovedInForce(l.hooks.keepingRemoved)
	l.Source.Subscribe(extmgr.Resources(l.Extensions)...)

	opts := extmgr.Options{
		Int: l.bridges.Int.Bridge, Physical: map[string]*flowmgr.Bridge{}, DB: l.DB, Config: l.Config, Bus: l.Bus, Log: l.Log,
		OnPort: func(id string) { l.due.Add(id) }, OnSynced: l.inbox.Bell.Ring, Removed: owners.Removed, Remotes: l.Source.Remotes,
	}
	for name, br := range l.bridges.Physical {
		opts.Physical[name] = br.Bridge
	}
	if l.bridges.Tun != nil {
		opts.Tun = l.bridges.Tun.Bridge
	}
	opts.Own = map[string]*flowmgr.Bridge{}
	for _, br := range l.bridges.Own {
		opts.Own[br.Name()] = br.Bridge
	}
	l.ownRows = l.newRowKeeper()
	opts.Rows = l.ownRows
	l.extensions = extmgr.New(opts, l.Extensions)
	return nil
}

// setStageFlows adds the flows that lead from hook to hook to a change of a bridge.
func (l *Loop) setStageFlows(c *flowmgr.Change, br *topology.Bridge) error {
	var flows []flow.Flow
	switch br {
	case l.bridges.Int:
		flows = l.hooks.chains.Flows()
	case l.bridges.Tun:
		flows = l.hooks.chains.TunnelFlows()
	}
	return c.Set(l.bridges.Owners.Forwarding, cookie.Scope{Kind: cookie.Named, ID: "stages"}, flows)
}

// chainHooks puts the removed extensions' hooks, if the last run led packets through them, behind the configured ones.
func (l *Loop) chainHooks() {
	l.hooks.chains = maps.Clone(l.hooks.configured)
	row, _ := l.DB.Bridge(l.bridges.Int.Name())
	for _, owner := range l.bridges.Owners.Removed {
		for stage, hook := range extmgr.RecordedHooks(owner.Name, row.ExternalIDs) {
			br := l.bridges.Int
			if pipeline.StageRole(stage) == pipeline.Tunnel {
				br = l.bridges.Tun
			}
			if br != nil && len(br.Installed(hook.Next)) > 0 {
				l.hooks.chains[stage] = append(slices.Clip(l.hooks.chains[stage]), hook)
			}
		}
	}
}

// dropRemovedExtensions takes their flows and hooks away, once that is due.
func (l *Loop) dropRemovedExtensions(w *pass) {
	if !l.synced || !l.hooks.keepingRemoved || !l.extensions.Synced() {
		return
	}
	for _, br := range l.bridges.All {
		w.Always(br.Bridge, func(c *flowmgr.Change) {
			for _, owner := range l.bridges.Owners.Removed {
				c.Synced(owner)
			}
		})
	}
	l.hooks.removingRows = true
	l.inbox.Bell.Ring()
	if !maps.EqualFunc(l.hooks.chains, l.hooks.configured, slices.Equal) {
		l.hooks.chains = l.hooks.configured
		l.invalidateFlows(l.portIDs()...)
	}
	for _, br := range l.bridges.All {
		edit := func(c *flowmgr.Change) error { return l.setStageFlows(c, br) }
		w.Flows(br.Bridge, edit, func(err error) {
			l.tasks.FlowsDone("hooks of extensions on "+br.Name(), err, l.bridges.Invalidate)
			if br == l.bridges.Int {
				l.hooks.keepingRemoved = false
				l.state.SetRemovedInForce(false)
			}
		})
	}
}

// releaseFrames sends the frames that extensions had for ports before those were wired.
func (l *Loop) releaseFrames(ctx context.Context, open []*localPort) {
	var wired []flow.OFPort
	for _, p := range open {
		if p.at.flows == port.FlowsInstalled {
			wired = append(wired, p.at.OFPort)
		}
	}
	if len(wired) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	resume := l.clock.Pause()
	defer resume()
	if err := l.bridges.Int.ReleaseFrames(ctx, wired); err != nil {
		l.Log.WithError(err).Warn("a frame that an extension sent to a new port is lost")
	}
}
