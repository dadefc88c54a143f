package rpcloop

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/agent/internal/flows/switching"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
)

// startup is the state of the time before the first full pass. Until that pass, ports that were wired
// before are left just as they are, and no flow is removed.
type startup struct {
	// synced is true from the first full pass on.
	synced bool
	// released is true once the bridges that are not held have been opened for writing.
	released bool
	// admitExtensions lets their edits through, once each bridge is either released or held.
	admitExtensions func()
	// expected holds the ports that had a local VLAN at the start, and whose fate is not known yet.
	expected set[string]
	// entries holds the cookie of the entry flow that the last run left for each OpenFlow port.
	entries map[flow.OFPort]flow.Cookie
	// upgrading is true if the switch is serving ports by the flows of the first release, which need its base flows.
	upgrading bool
	// muted holds the scopes of the flows that keep the last run's from reaching a stranger.
	muted []cookie.Scope
}

// setUp makes the bridges, starts their flow managers, and looks at what the last agent left.
func (l *Loop) setUp(ctx context.Context, children *sync.WaitGroup) error {
	limit := l.Config.OVS.OFConnectTimeout
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()

	// Some of these settings wipe a bridge, so they are in force before its flows are read.
	for failures := 1; ; failures++ {
		tx := l.DB.Begin()
		if err := l.ensureBridges(tx); err != nil {
			return err
		}
		cfg, err := tx.Commit(limited)
		if err == nil {
			err = l.DB.AwaitApplied(limited, cfg)
		}
		if err == nil {
			break
		}
		if !portRetries.Sleep(limited, failures) {
			return fmt.Errorf("setting up the bridges: %w; are ovsdb-server and ovs-vswitchd running?", err)
		}
	}
	for _, br := range l.bridges {
		children.Go(func() { br.Run(ctx) })
	}
	// Extensions work out their flows while the switch lists its own. Their edits wait for admitExtensions.
	children.Go(func() { l.extensions.Run(ctx) })
	for _, br := range l.bridges {
		if err := br.AwaitConnected(limited); err != nil {
			return fmt.Errorf("no OpenFlow connection to %s within [ovs] of_connect_timeout (%s); check that ovs-vswitchd runs, "+
				"and that its sockets are in %s (OVS_RUNDIR)", br.name, limit, l.Config.OVS.RunDir)
		}
	}

	l.keepRemovedHooks()
	l.scan()
	l.expected = set[string]{}
	for _, i := range l.interfaces {
		i.noteFormerVLAN()
		if i.formerVLAN != 0 && i.id != "" {
			l.expected.add(i.id)
		}
	}
	if l.pythonRanLast() {
		l.extensions.FollowPython()
		l.holdForTakeover()
	}
	if !l.Config.Agent.DropFlowsOnStart {
		l.survey()
	}
	l.view.setPhase(phaseSyncing)
	return nil
}

// pythonRanLast reports whether the canary on br-int is the Python agent's.
func (l *Loop) pythonRanLast() bool {
	return slices.ContainsFunc(l.brInt.Installed(pipeline.Canary), func(f flow.Flow) bool {
		_, ours := cookie.OwnerOf(f.Cookie)
		return !ours && f.Priority == 0 && len(f.Match) == 0
	})
}

// holdForTakeover leaves the Python agent's flows in charge until ours are complete.
func (l *Loop) holdForTakeover() {
	if l.Config.Agent.DropFlowsOnStart {
		return
	}
	l.Log.Info("the Python agent ran here last; its flows stay until ours are ready")
	for _, br := range l.bridges {
		br.held = len(br.Installed(pipeline.Entry)) > 0
	}
}

// survey finds the ports that the switch is still serving, at the start and if it restarts before the
// first pass. The others have no filter, and go to the dead VLAN like new ones.
func (l *Loop) survey() {
	if l.synced {
		return
	}
	if l.brInt.held && !l.pythonRanLast() {
		for _, br := range l.bridges {
			br.held = false
		}
		l.released, l.dirty.topology = false, true
	}
	l.entries = map[flow.OFPort]flow.Cookie{}
	for _, f := range l.brInt.Installed(pipeline.Entry) {
		if port, ok := f.Match.InPort(); ok && (f.Priority == pipeline.PriorityPortEntry || l.admitsOperator(f.Cookie)) {
			l.entries[port] = f.Cookie
		}
	}
	l.upgrading = !l.brInt.held && len(l.entries) > 0 && len(l.brInt.Installed(pipeline.Switch)) == 0
	for name, i := range l.interfaces {
		ours := l.entries[flow.OFPort(i.row.OFPort)] == cookie.For(l.firewallOwner.ID, pipeline.PortScope(i.id))
		i.inherited = i.id != "" && i.row.OFPort > 0 && i.formerVLAN != 0 && i.row.Tag == int(i.formerVLAN) && (ours || l.brInt.held)
		l.dirty.interfaces.add(name)
	}
}

// admitsOperator reports whether an entry flow with this cookie is that of one of the operator's ports.
func (l *Loop) admitsOperator(c flow.Cookie) bool {
	owner, ours := cookie.OwnerOf(c)
	return ours && owner == l.forwardingOwner.ID && cookie.TagOf(c).Kind() == cookie.Named
}

// disinherit removes the last run's flows for a port whose number is now another interface's. They go
// by number, so the newcomer would pass for that port.
func (l *Loop) disinherit(w *work, i *iface) {
	number := flow.OFPort(i.row.OFPort)
	entry, found := l.entries[number]
	if _, ours := cookie.OwnerOf(entry); l.synced || !found || !ours || i.inherited || i.unmanaged() && l.admitsOperator(entry) {
		return
	}
	delete(l.entries, number)
	scope := cookie.Scope{Part: fmt.Sprint("former port ", number)}
	l.muted = append(l.muted, scope)
	w.write(l.brInt, func(c *flowmgr.Change) error {
		for _, owner := range slices.Concat(l.owners, l.removed.owners) {
			c.MarkStale(owner, func(t cookie.Tag) bool { return t == cookie.TagOf(entry) })
		}
		return c.Set(l.forwardingOwner, scope, []flow.Flow{switching.DropOutput(number)})
	}, func(error) {})
}

// releaseBridges opens the bridges that are not held, with their base flows in the same bundle.
func (l *Loop) releaseBridges(w *work) {
	if l.released {
		return
	}
	l.released = true
	var evict flowmgr.CookieFilter
	if l.Config.Agent.DropFlowsOnStart {
		evict = func(flow.Table, flow.Cookie) bool { return true }
	}
	for _, br := range l.bridges {
		if !br.held {
			w.remove(br, func(c *flowmgr.Change) { c.EnableWrites(evict) })
		}
	}
}

// readyForFirstPass reports whether enough is known to make every flow that was there before. A pass over
// some of the ports would shrink the flows that ports share.
func (l *Loop) readyForFirstPass() bool {
	if !l.released || !l.Source.Health().Ready || !l.DB.Connected() || !l.brInt.Connected() {
		return false
	}
	for id := range l.expected {
		if l.ports[id] != nil && l.Source.Port(id).State == source.Pending {
			return false
		}
		delete(l.expected, id)
	}
	return true
}

func (l *Loop) beginFirstPass() {
	l.synced = true
	l.firewall.Adopt(l.brInt.Installed)
	l.recoverVLANs()
	l.recoverRemotes()
	l.tunnels.meshDirty = true
	l.dirty.interfaces.add(slices.Collect(maps.Keys(l.interfaces))...)
	l.dirty.ports.add(slices.Collect(maps.Keys(l.ports))...)
}

// sweepStale has the core's stale flows removed in the same bundles that bring its wanted ones.
func (l *Loop) sweepStale(w *work) {
	for _, br := range l.bridges {
		w.remove(br, func(c *flowmgr.Change) {
			for _, scope := range l.muted {
				c.Drop(l.forwardingOwner, scope)
			}
			c.Synced(l.forwardingOwner)
			c.Synced(l.firewallOwner)
			l.routers.synced(c)
			c.CoreSynced()
		})
	}
}

func (l *Loop) endFirstPass(ctx context.Context) {
	var unchanged []string
	for id, p := range l.ports {
		if p.at != nil && !p.at.rewired {
			unchanged = append(unchanged, id)
		}
	}
	l.extensions.EndFirstPass(unchanged)
	if slices.ContainsFunc(l.bridges, func(br *bridge) bool { return br.held }) {
		l.takeOver(ctx)
	}
	if ctx.Err() != nil {
		return
	}
	l.clearFlags(ctx)
	l.forgetRecovered()
	l.listInheritedConnections()
	for _, br := range l.bridges {
		if foreign := br.Foreign(); foreign > 0 {
			l.Log.WithFields(logrus.Fields{"bridge": br.name, "flows": foreign}).
				Warn("the bridge has flows that are not ours; they stay, and agentctl dump-flows marks them")
		}
	}
	l.Log.WithFields(logrus.Fields{"ports": len(l.ports), "networks": len(l.networksByKey)}).Info("first pass done")
	l.view.setPhase(phaseSynced)
	l.OnSynced()
}

// clearFlags opens any port that the first release had shut by its OpenFlow flags when it was stopped.
func (l *Loop) clearFlags(ctx context.Context) {
	var numbers []uint32
	for _, i := range l.interfaces {
		if i.id != "" && i.row.OFPort > 0 {
			numbers = append(numbers, uint32(i.row.OFPort))
		}
	}
	err := l.request(ctx, func(ctx context.Context, conn *openflow.Conn) error { return conn.OpenPorts(ctx, numbers) })
	l.flowOutcome("port flags", err, func() { l.clearFlags(ctx) })
}

// takeOver swaps each held bridge's flows for ours in one bundle. br-int, with the canary, comes last,
// so that an interrupted takeover is taken up again.
func (l *Loop) takeOver(ctx context.Context) {
	defer l.pause()()
	l.extensions.AwaitSynced(ctx)
	for _, br := range l.bridges {
		if !br.held || ctx.Err() != nil {
			continue
		}
		c := br.NewChange()
		c.EnableWrites(func(t flow.Table, c flow.Cookie) bool {
			_, ours := cookie.OwnerOf(c)
			return !ours && pipeline.SweptByNeutron(br.role, t)
		})
		br.Submit(c)
		if err := c.Wait(ctx); err != nil && !errors.Is(err, context.Canceled) {
			l.Log.WithError(err).WithField("bridge", br.name).Warn("the bridge is taken over when it answers")
		}
		br.held = false
	}
	l.dirty.topology = true
	l.inbox.bell.Ring()
	l.Log.Info("took over from the Python agent")
}
