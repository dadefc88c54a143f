// Package rpcloop is the agent's main loop: it scans the switch, gathers the facts about each port that has changed,
// and carries out what package port decides. It is named after the Python agent's rpc_loop; the RPC itself is in
// internal/source/neutron.
//
// The loop is level-triggered. An event only marks something dirty; a pass reads the present state of what
// is dirty and takes each thing as far as it can go without waiting for anything but a write's
// acknowledgement. So a pass costs in proportion to what changed, and start-up is an ordinary pass with
// everything dirty.
//
// One goroutine owns a Loop's state. Others use its Inspector.
package rpcloop

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/l2agent/l2agent/agent/internal/ancillary"
	"github.com/l2agent/l2agent/agent/internal/extmgr"
	"github.com/l2agent/l2agent/agent/internal/extmgr/ownrows"
	"github.com/l2agent/l2agent/agent/internal/flows/firewall"
	"github.com/l2agent/l2agent/agent/internal/flows/switching"
	"github.com/l2agent/l2agent/agent/internal/history"
	"github.com/l2agent/l2agent/agent/internal/hybrid"
	"github.com/l2agent/l2agent/agent/internal/inspect"
	"github.com/l2agent/l2agent/agent/internal/inspect/drops"
	"github.com/l2agent/l2agent/agent/internal/network"
	"github.com/l2agent/l2agent/agent/internal/reconcile"
	"github.com/l2agent/l2agent/agent/internal/routers"
	"github.com/l2agent/l2agent/agent/internal/topology"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/workqueue"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/ovs/conntrack"
	"github.com/l2agent/l2agent/internal/source"
)

// Loop keeps one host wired.
type Loop struct {
	Options
	inbox   *source.Inbox
	tasks   *reconcile.Tasks
	clock   reconcile.Stopwatch
	state   *inspect.State
	history *history.Recorder
	drops   *drops.Watcher

	// The parts, each with its own state.
	bridges    *topology.Topology
	networks   *network.Manager
	routers    *routers.Routers
	ancillary  *ancillary.Bridges
	trunks     trunks
	extensions *extmgr.Manager
	hooks      hooks
	ownRows    *ownrows.Keeper
	reserved   extmgr.Reserved
	firewall   firewall.Driver
	switching  *switching.Planner
	flusher    *conntrack.Flusher
	iptables   *hybrid.Keeper

	// synced is true from the first full pass on.
	synced             bool
	lastRun            lastRun
	host, reportedHost source.HostStatus
	// applied is the last OVSDB configuration that the switch had applied when the pass began.
	applied int

	interfaces map[string]*iface
	ports      map[string]*localPort
	// byOFPort finds the port that is attached at an ofport.
	byOFPort map[int]*localPort

	dirtyBase                   bool
	dirtyInterfaces, dirtyPorts set.Set[string]
	// due makes ports dirty for timers, retries and other goroutines.
	due *workqueue.Queue[string]
	// awaitingSwitch holds the ports that wait for the switch to apply a write to OVSDB.
	awaitingSwitch set.Set[string]
}

// pass is one turn of the loop.
type pass struct {
	*reconcile.Writes
	now time.Time
	// afterWrite is true once the switch has answered for the pass's flows.
	afterWrite bool
	// closing holds the ports that are to be shown as DOWN by then.
	closing []closingPort
}

// Run sets up the switch and keeps it wired until ctx ends, and returns why it stopped. It leaves all
// flows and rows in place.
func (l *Loop) Run(ctx context.Context) error {
	ctx, stop := context.WithCancelCause(ctx)
	var children sync.WaitGroup
	children.Go(func() {
		if err := l.Source.Run(ctx, l.inbox.Notify); err != nil {
			stop(err)
		}
	})
	err := l.setUp(ctx, &children)
	if err == nil {
		children.Go(func() { l.flusher.Run(ctx) })
		children.Go(func() { l.trunks.Run(ctx) })
		children.Go(func() { l.iptables.Run(ctx) })
		l.serve(ctx)
	}
	stop(err)
	children.Wait()
	return context.Cause(ctx)
}

func (l *Loop) serve(ctx context.Context) {
	poll := time.NewTicker(l.Config.Agent.PollingInterval)
	defer poll.Stop()
	for ctx.Err() == nil {
		// While the switch does not answer, what is dirty stays so, and takes no more room however often it changes.
		if !l.bridges.Backlogged() {
			worked, waited := l.clock.Time(func() { l.runPass(ctx) })
			l.state.CountPass(worked, waited)
		}
		l.reportHost()
		l.recordConnections()
		l.history.EndPass()
		select {
		case <-l.inbox.Bell:
		case <-l.DB.Wake():
		case <-poll.C:
			l.tasks.Retry()
		case <-ctx.Done():
		}
	}
}

// runPass does all that can be done now. Nothing is atomic across bridges and OVSDB, so its order is what
// matters: the outer bridges, br-int with each port's filter and its way in and out, and then the tag.
func (l *Loop) runPass(ctx context.Context) {
	l.scan()
	l.readInbox()
	w := &pass{Writes: reconcile.NewWrites(l.DB, &l.clock), now: time.Now()}
	l.watchConnections(w)

	// Plan.
	bridgesChecked := l.bridges.Sync(w.Writes)
	l.dirtyBase = l.dirtyBase || bridgesChecked
	first := !l.synced && l.readyForFirstPass()
	if first {
		l.beginFirstPass()
	}
	l.syncInterfaces(w)
	l.removeRowsOfRemoved(w)
	l.dropRemovedExtensions(w)
	open := l.syncPorts(w)
	if l.synced {
		l.networks.Sync(w.Writes)
		l.writeSecurityGroups(w)
		l.routers.Sync(w.Writes)
		l.ownRows.Sync(w.Writes, l.tasks)
	}
	l.writeSwitching(w)
	if first {
		l.removeStaleFlows(w)
	}

	// Write.
	w.Before.Send(ctx)
	if first {
		l.keepConnections(ctx)
	}
	l.bridges.SendFlows(ctx, w.Writes)
	if first {
		l.endFirstPass(ctx)
	}
	l.syncIptables(ctx)

	// Tag and report the ports whose flows are in.
	w.afterWrite = true
	l.showClosed(w)
	l.releaseFrames(ctx, open)
	for _, p := range open {
		l.advance(w, p)
	}
	w.After.Send(ctx)
	l.tasks.EndPass()
}

// readInbox turns what the Source has said into dirty marks.
func (l *Loop) readInbox() {
	c := l.inbox.Take()
	l.history.ReadShared(c)
	l.dirtyPorts.Add(c.Ports...)
	l.invalidateFlows(l.firewall.Invalidate(c)...)
	for _, id := range c.Remotes {
		l.networks.InvalidateRemotes(id)
		l.extensions.InvalidateRemotes(id)
	}
	if c.All || c.Peers {
		l.networks.InvalidateMesh()
		l.routers.InvalidateMACs()
	}
	if c.All {
		l.dirtyPorts.Add(l.portIDs()...)
		l.networks.InvalidateAll()
		l.switching.Invalidate()
		l.iptables.Check()
		l.extensions.Resync()
	}
}

// watchConnections follows the bridges as they are lost and reached.
func (l *Loop) watchConnections(w *pass) {
	for _, br := range l.bridges.All {
		reached, lost, restarted := br.Poll()
		if reached {
			l.retryAll()
			l.flusher.RetryNow()
		}
		if br == l.bridges.Int && restarted {
			l.host.SwitchRestarts++
			l.history.Link(control.EventSwitch, br.Name(), noAnswer)
			// Extensions may have things on the switch besides flows.
			l.extensions.Resync()
			l.findInheritedPorts()
		}
		if br == l.bridges.Int && lost {
			l.closeUnprotectedPorts(w)
		}
	}
}

// retryAll gives everything that has failed a new try, as a part of the switch has come back.
func (l *Loop) retryAll() {
	l.tasks.Retry()
	l.retryPorts(l.due.Failing()...)
}

func (l *Loop) portIDs() []string { return slices.Collect(maps.Keys(l.ports)) }

func (l *Loop) reportHost() {
	l.host.SwitchUp = l.DB.Connected() && l.bridges.Int.Connected()
	l.host.Synced = l.synced
	l.host.Devices = len(l.ports) + l.ancillary.Len()
	if !equalHosts(l.host, l.reportedHost) {
		l.reportedHost = l.host
		l.Source.SetHost(l.host)
	}
}

func equalHosts(a, b source.HostStatus) bool {
	return a.SwitchUp == b.SwitchUp && a.Synced == b.Synced && a.SwitchRestarts == b.SwitchRestarts && a.Devices == b.Devices &&
		slices.Equal(a.DatapathTypes, b.DatapathTypes) && slices.Equal(a.InterfaceTypes, b.InterfaceTypes)
}
