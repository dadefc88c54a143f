package rpcloop

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/agent/internal/flows/switching"
	"github.com/l2agent/l2agent/agent/internal/inspect"
	"github.com/l2agent/l2agent/agent/internal/network"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
)

// lastRun is what the last agent left on br-int. Until the first full pass, ports that were wired before stay
// just as they are, and no flow is removed. After it, this is zero.
type lastRun struct {
	// unanswered holds the ports that had a local VLAN, and whose binding is not known yet.
	unanswered set.Set[string]
	// entries holds the cookie of the entry flow for each ofport.
	entries map[flow.OFPort]flow.Cookie
	// firstRelease is true if the switch is serving ports by the flows of the first release, which need its base flows.
	firstRelease bool
	// drops holds the scopes of the flows that keep the last run's from reaching a stranger.
	drops []cookie.Scope
}

// setUp makes the bridges, starts their flow managers, and looks at what the last agent left.
func (l *Loop) setUp(ctx context.Context, children *sync.WaitGroup) error {
	limited, cancel := context.WithTimeout(ctx, l.Config.OVS.OFConnectTimeout)
	defer cancel()
	if err := l.bridges.Create(limited, l.hooks.records); err != nil {
		return err
	}
	for _, br := range l.bridges.All {
		children.Go(func() { br.Run(ctx) })
	}
	// Extensions work out their flows while the switch lists its own. Their edits wait for the first write.
	children.Go(func() { l.extensions.Run(ctx) })
	if err := l.bridges.AwaitConnected(limited); err != nil {
		return err
	}

	l.addNetworks()
	l.chainHooks()
	l.scan()
	l.noteFormerVLANs()
	python := l.bridges.PythonRanLast()
	if python {
		l.extensions.FollowPython()
		l.state.FollowPython()
	}
	if !l.Config.Agent.DropFlowsOnStart {
		if python {
			l.bridges.BeginTakeover()
		}
		l.findInheritedPorts()
	}
	l.state.SetPhase(inspect.Syncing)
	return nil
}

func (l *Loop) noteFormerVLANs() {
	l.lastRun.unanswered = set.Of[string]()
	for _, i := range l.interfaces {
		if i.row.Tag <= 0 || i.row.Tag >= deadVLAN.Tag || i.networkID() == "" {
			continue
		}
		i.formerVLAN = flow.VLAN(i.row.Tag)
		if i.portID != "" {
			l.lastRun.unanswered.Add(i.portID)
		}
	}
}

// findInheritedPorts finds the ports that the switch is still serving, at the start and if it restarts before
// the first pass. The others have no filter, and go to the dead VLAN like new ones.
func (l *Loop) findInheritedPorts() {
	if l.synced {
		return
	}
	brInt := l.bridges.Int
	if brInt.RunByPython() && !l.bridges.PythonRanLast() {
		l.bridges.AbandonTakeover()
	}
	entries := map[flow.OFPort]flow.Cookie{}
	for _, f := range brInt.Installed(pipeline.Entry) {
		if ofport, ok := f.Match.InPort(); ok && (f.Priority == pipeline.PriorityPortEntry || l.isOperatorsEntry(f.Cookie)) {
			entries[ofport] = f.Cookie
		}
	}
	l.lastRun.entries = entries
	l.lastRun.firstRelease = !brInt.RunByPython() && len(entries) > 0 && len(brInt.Installed(pipeline.Switch)) == 0
	for name, i := range l.interfaces {
		hasEntry := entries[flow.OFPort(i.row.OFPort)] == cookie.For(l.bridges.Owners.Firewall.ID, pipeline.PortScope(i.portID))
		hasTag := i.formerVLAN != 0 && i.row.Tag == int(i.formerVLAN)
		i.inherited = i.portID != "" && i.row.OFPort > 0 && hasTag && (hasEntry || brInt.RunByPython())
		l.dirtyInterfaces.Add(name)
	}
}

// isOperatorsEntry reports whether an entry flow with this cookie is that of one of the operator's ports.
func (l *Loop) isOperatorsEntry(c flow.Cookie) bool {
	owner, ours := cookie.OwnerOf(c)
	return ours && owner == l.bridges.Owners.Forwarding.ID && cookie.TagOf(c).Kind() == cookie.Named
}

// removeOldFlows removes the last run's flows for a port whose ofport is now another interface's. They go
// by number, so the newcomer would pass for that port.
func (l *Loop) removeOldFlows(w *pass, i *iface) {
	ofport := flow.OFPort(i.row.OFPort)
	entry, found := l.lastRun.entries[ofport]
	_, ours := cookie.OwnerOf(entry)
	if l.synced || !found || !ours || i.inherited || i.isOperators() && l.isOperatorsEntry(entry) {
		return
	}
	delete(l.lastRun.entries, ofport)
	scope := cookie.Scope{Part: fmt.Sprint("former port ", ofport)}
	l.lastRun.drops = append(l.lastRun.drops, scope)
	owners := &l.bridges.Owners
	edit := func(c *flowmgr.Change) error {
		for _, owner := range slices.Concat(owners.Configured, owners.Removed) {
			c.MarkStale(owner, func(t cookie.Tag) bool { return t == cookie.TagOf(entry) })
		}
		return c.Set(owners.Forwarding, scope, []flow.Flow{switching.DropOutput(ofport)})
	}
	w.Flows(l.bridges.Int.Bridge, edit, func(error) {})
}

// readyForFirstPass reports whether enough is known to make every flow that was there before. A pass over
// some of the ports would shrink the flows that ports share.
func (l *Loop) readyForFirstPass() bool {
	health := l.Source.Health()
	onSavedState := !health.SavedAt.IsZero()
	if !l.bridges.Writable() || !health.Ready && !onSavedState || !l.DB.Connected() || !l.bridges.Int.Connected() {
		return false
	}
	for id := range l.lastRun.unanswered {
		p := l.ports[id]
		if p == nil || l.Source.Port(id).State != source.Pending {
			delete(l.lastRun.unanswered, id)
			continue
		}
		// No answer may come for days, so a port that the saved state lacks holds the others up only if it would lose by them.
		if !onSavedState || slices.ContainsFunc(p.interfaces, func(i *iface) bool { return i.inherited }) {
			return false
		}
	}
	return true
}

func (l *Loop) beginFirstPass() {
	l.synced = true
	l.firewall.Adopt(l.bridges.Int.Installed)
	var former []network.FormerVLAN
	for id, p := range l.ports {
		i, b := p.chosen(), l.Source.Port(id)
		if i != nil && i.formerVLAN != 0 && b.State == source.Bound && b.Port.NetworkID == i.networkID() {
			former = append(former, network.FormerVLAN{Network: network.KeyOf(b.Port), VLAN: i.formerVLAN})
		}
	}
	l.networks.BeginFirstPass(former)
	l.invalidateInterfaces()
}

// removeStaleFlows has the core's stale flows removed in the same bundles that bring its wanted ones.
func (l *Loop) removeStaleFlows(w *pass) {
	owners := &l.bridges.Owners
	for _, br := range l.bridges.All {
		w.Always(br.Bridge, func(c *flowmgr.Change) {
			for _, scope := range l.lastRun.drops {
				c.Drop(owners.Forwarding, scope)
			}
			for _, owner := range owners.Configured {
				if !owner.Extension {
					c.Synced(owner)
				}
			}
			c.CoreSynced()
		})
	}
}

func (l *Loop) endFirstPass(ctx context.Context) {
	var adopted []string
	for id, p := range l.ports {
		if p.at != nil && p.at.adopted {
			adopted = append(adopted, id)
		}
	}
	l.extensions.EndFirstPass(adopted)
	if l.bridges.TakingOver() {
		resume := l.clock.Pause()
		l.extensions.AwaitSynced(ctx)
		l.bridges.FinishTakeover(ctx)
		resume()
	}
	if ctx.Err() != nil {
		return
	}
	l.syncIptables(ctx)
	l.clearPortFlags(ctx)
	l.networks.EndFirstPass()
	l.lastRun = lastRun{}
	for _, br := range l.bridges.All {
		if foreign := br.Foreign(); foreign > 0 {
			l.Log.WithFields(logrus.Fields{"bridge": br.Name(), "flows": foreign}).
				Warn("the bridge has flows that are not ours; they stay, and agentctl dump-flows marks them")
		}
	}
	l.Log.WithFields(logrus.Fields{"ports": len(l.ports), "networks": l.networks.Len()}).Info("first pass done")
	l.history.Note(control.EventAgent, "", fmt.Sprintf("first pass done, with %d ports", len(l.ports)))
	l.state.SetPhase(inspect.Synced)
	l.OnSynced()
}

// clearPortFlags opens any port that the first release had shut by its OpenFlow flags when it was stopped.
func (l *Loop) clearPortFlags(ctx context.Context) {
	var ofports []uint32
	for _, i := range l.interfaces {
		if i.portID != "" && i.row.OFPort > 0 {
			ofports = append(ofports, uint32(i.row.OFPort))
		}
	}
	limited, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	resume := l.clock.Pause()
	err := l.bridges.Int.WithConnection(limited, func(ctx context.Context, conn *openflow.Conn) error { return conn.OpenPorts(ctx, ofports) })
	resume()
	l.tasks.FlowsDone("port flags", err, func() { l.clearPortFlags(ctx) })
}
