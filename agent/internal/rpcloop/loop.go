// Package rpcloop is the agent's main loop: it scans the switch for ports, looks them up in the Source,
// and wires them.
//
// The loop is level-triggered. An event only marks something dirty; a pass reads the present state of what
// is dirty and takes each thing as far as it can go without waiting for anything but a write's
// acknowledgement. So a pass costs in proportion to what changed, and start-up is an ordinary pass with
// everything dirty.
//
// One goroutine owns a Loop's state. Only the methods in status.go, metrics.go and preview.go may be called from others.
package rpcloop

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/agent/internal/extmgr"
	"github.com/l2agent/l2agent/agent/internal/flows/firewall"
	"github.com/l2agent/l2agent/agent/internal/flows/stages"
	"github.com/l2agent/l2agent/agent/internal/flows/switching"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/daemon"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/conntrack"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/source"
)

// Options holds what a Loop works with.
type Options struct {
	Config *config.Config
	// DB is connected, and kept running by the caller.
	DB         *vswitch.Switch
	Source     source.Source
	Extensions []extmgr.Member
	// Dial makes one attempt to reach a bridge.
	Dial func(ctx context.Context, bridge string, h openflow.Handlers) (*openflow.Conn, error)
	// Controller is the target of the Controller row that each bridge is to have, if any.
	Controller string
	// OnSynced is called once, at the end of the first full pass.
	OnSynced func()
	// Watchdog, if set, is kicked while a pass is at work.
	Watchdog *daemon.Watchdog
	Log      *logrus.Entry
}

// Loop keeps one host wired.
type Loop struct {
	Options
	inbox inbox
	view  view

	records                        cookie.Records
	owners                         []*flowmgr.Owner
	forwardingOwner, firewallOwner *flowmgr.Owner
	// bridges has the outer bridges first and br-int last, which is the order of writing.
	bridges      []*bridge
	brInt, brTun *bridge
	physical     map[string]*bridge
	firewall     firewall.Driver
	switching    *switching.Planner
	flusher      *conntrack.Flusher
	extensions   *extmgr.Manager
	hooks        stages.Chains
	removed      removedExtensions
	// allotments holds the records of the extensions' tables and registers.
	allotments map[string]string

	startup
	host, reportedHost source.HostStatus
	// applied is the last OVSDB configuration that the switch had applied when the pass began.
	applied int

	interfaces map[string]*iface
	ports      map[string]*port
	// holders finds the port that has flows for an OpenFlow port number.
	holders map[int]*port
	networks
	tunnels   tunnels
	relearned []relearned
	ancillary ancillary
	routers   *routers
	trunks    trunks

	dirty dirty
	// awaiting holds the ports that wait for the switch to apply an OVSDB write.
	awaiting set[string]
	// flushing holds the ports that wait for old connections to be removed.
	flushing set[string]
	// failing holds the ports that are in back-off.
	failing   set[string]
	numbering *numbering
	// retries marks dirty again what has failed, ports aside. It runs at the next poll or reconnection.
	retries map[string]func()
	// retried names what the present pass is trying again. It may find that there is nothing left to do.
	retried set[string]
	// waited is how long the present pass has waited for the switch.
	waited time.Duration
}

type dirty struct {
	topology, base    bool
	interfaces, ports set[string]
}

// New checks the switch against the configuration, and returns a Loop that does nothing until Run.
func New(opts Options) (*Loop, error) {
	l := &Loop{
		Options: opts, inbox: inbox{bell: wake.NewBell(), news: noNews()}, view: newView(), numbering: newNumbering(),
		physical: map[string]*bridge{}, interfaces: map[string]*iface{}, ports: map[string]*port{}, holders: map[int]*port{},
		networks: newNetworks(), tunnels: newTunnels(), ancillary: newAncillary(),
		dirty:    dirty{topology: true, interfaces: set[string]{}, ports: set[string]{}},
		awaiting: set[string]{}, flushing: set[string]{}, failing: set[string]{}, retries: map[string]func(){}, retried: set[string]{},
	}
	if err := l.listBridges(); err != nil {
		return nil, err
	}
	owners, err := l.allocateOwners()
	if err != nil {
		return nil, err
	}
	l.owners, l.forwardingOwner, l.firewallOwner = owners, owners[0], owners[1]
	l.findRemovedExtensions()
	l.firewall = l.newFirewall()
	l.switching = l.newSwitching()
	l.routers, err = l.newRouters()
	if err != nil {
		return nil, err
	}
	l.trunks, err = l.newTrunks()
	if err != nil {
		return nil, err
	}

	cfg := opts.Config
	gate := make(chan struct{})
	l.admitExtensions = sync.OnceFunc(func() { close(gate) })
	for _, br := range l.bridges {
		br.Bridge = flowmgr.New(flowmgr.Options{
			Name: br.name, Owners: slices.Concat(owners, l.removed.owners), DeleteForeign: cfg.Agent.DeleteForeignFlows, Packets: br == l.brInt && len(opts.Extensions) > 0,
			RequestTimeout: cfg.OVS.OFRequestTimeout, ProbeInterval: cfg.OVS.OFInactivityProbe, FlowRestoreWait: opts.DB.FlowRestoreWait,
			Dial: func(ctx context.Context, h openflow.Handlers) (*openflow.Conn, error) {
				return l.dial(ctx, br.name, h)
			},
			OnState: l.inbox.bell.Ring, Gate: gate, RunDir: cfg.OVS.RunDir, Log: opts.Log,
		})
	}
	for i := range opts.Extensions {
		opts.Extensions[i].Owner = owners[len(l.coreOwners())+i]
	}
	row, _ := l.DB.Bridge(l.brInt.name)
	l.hooks, l.allotments, err = extmgr.Allot(opts.Extensions, row.ExternalIDs)
	if err != nil {
		return nil, err
	}
	l.Source.Subscribe(extmgr.Resources(opts.Extensions)...)
	extOpts := extmgr.Options{
		Int: l.brInt.Bridge, Physical: map[string]*flowmgr.Bridge{}, DB: l.DB, Config: cfg, Bus: l.Source.Bus(), OnPort: l.inbox.port, Log: opts.Log,
		OnSynced: l.inbox.bell.Ring, Removed: l.removed.owners,
	}
	for name, br := range l.physical {
		extOpts.Physical[name] = br.Bridge
	}
	if l.brTun != nil {
		extOpts.Tun = l.brTun.Bridge
	}
	l.extensions = extmgr.New(extOpts, opts.Extensions)
	return l, nil
}

// allocateOwners returns the core's owners and then the extensions', under their recorded numbers.
func (l *Loop) allocateOwners() ([]*flowmgr.Owner, error) {
	l.records = cookie.Records{}
	for _, br := range slices.Backward(l.bridges) {
		row, _ := l.DB.Bridge(br.name)
		if err := l.records.Read(row.ExternalIDs); err != nil {
			return nil, fmt.Errorf("bridge %s: %w", br.name, err)
		}
	}
	names := l.coreOwners()
	for _, ext := range l.Extensions {
		names = append(names, ext.Extension.Name())
	}
	var owners []*flowmgr.Owner
	for rank, name := range names {
		id, err := l.records.Allocate(name)
		if err != nil {
			return nil, err
		}
		owners = append(owners, &flowmgr.Owner{Name: name, ID: id, Rank: rank, Extension: rank >= len(l.coreOwners())})
	}
	return owners, nil
}

// Run sets up the switch and keeps it wired until ctx ends, and returns why it stopped. It leaves all
// flows and rows in place.
func (l *Loop) Run(ctx context.Context) error {
	ctx, stop := context.WithCancelCause(ctx)
	var children sync.WaitGroup
	children.Go(func() {
		if err := l.Source.Run(ctx, l.inbox.notify); err != nil {
			stop(err)
		}
	})
	err := l.setUp(ctx, &children)
	if err == nil {
		l.flusher = l.newFlusher()
		children.Go(func() { l.flusher.Run(ctx) })
		children.Go(func() { l.trunks.Run(ctx) })
		l.serve(ctx)
	}
	stop(err)
	children.Wait()
	return context.Cause(ctx)
}

// exchangeTimeout is for how long an exchange with br-int that is not about flows may hold the loop up.
const exchangeTimeout = 10 * time.Second

func (l *Loop) serve(ctx context.Context) {
	poll := time.NewTicker(l.Config.Agent.PollingInterval)
	defer poll.Stop()
	for ctx.Err() == nil {
		if l.backlogged() {
			l.reportHost()
		} else {
			l.timePass(func() { l.pass(ctx) })
		}
		select {
		case <-l.inbox.bell:
		case <-l.DB.Wake():
		case <-poll.C:
			l.runRetries()
		case <-ctx.Done():
		}
	}
}

// pass does all that can be done now. Nothing is atomic across bridges and OVSDB, so its order is what
// matters: the outer bridges, br-int with each port's filter and its way in and out, and then the tag.
func (l *Loop) pass(ctx context.Context) {
	l.scan()
	l.readNews()
	w := l.newWork()
	l.watchConnections(w)

	l.linkBridges(w)
	first := !l.synced && l.readyForFirstPass()
	if first {
		l.beginFirstPass()
	}
	l.guardInterfaces(w)
	if l.synced {
		l.dropRemovedExtensions(w)
		l.processPorts(w)
		l.processNetworks(w)
		l.syncTunnels(w)
		l.writeRemotes(w)
		l.unlearnAgain(w)
		l.writeSharedFilters(w)
		l.routers.write(w)
	} else {
		l.showWaiting()
	}
	l.writeSwitching(w)
	if first {
		l.sweepStale(w)
	}

	l.commit(ctx, w.before)
	l.flush(ctx, w)
	l.numbering.publish()
	l.admitExtensions()
	if first {
		l.endFirstPass(ctx)
	}
	l.releaseFrames(ctx, w)
	l.tagPorts(w)
	l.commit(ctx, w.after)
	l.reportHost()
	for what := range take(&l.retried) {
		if l.retries[what] == nil {
			l.view.setProblem(what, nil)
		}
	}
}

// readNews turns what the Source and the extensions have said into dirty marks.
func (l *Loop) readNews() {
	n := l.inbox.take()
	maps.Copy(l.dirty.ports, n.ports)
	change := source.Change{
		All: n.all, SecurityGroups: sorted(n.groups), Members: sorted(n.members), AddressGroups: sorted(n.addressGroups),
	}
	l.refilter(l.firewall.Invalidate(change))
	if n.all {
		l.dirty.ports.add(slices.Collect(maps.Keys(l.ports))...)
		l.markNetworks(func(*network) bool { return true })
		l.switching.Invalidate()
		l.extensions.Resync()
	}
	l.tunnels.meshDirty = l.tunnels.meshDirty || n.all || n.peers
	l.routers.hear(n.all || n.peers)
	for id := range n.remotes {
		l.dirtyRemotes.add(l.networksByID[id]...)
	}
}

// watchConnections gives everything that has failed a new try when a part of the switch comes back.
func (l *Loop) watchConnections(w *work) {
	for _, br := range l.bridges {
		connected, connections := br.Connected(), br.Counters().Connections
		if connected && (!br.wasConnected || connections != br.connections) {
			l.recover()
			l.flusher.RetryNow()
		}
		if br == l.brInt && connections != br.connections && br.connections > 0 {
			l.host.SwitchRestarts++
			// Extensions may have things on the switch besides flows.
			l.extensions.Resync()
			l.survey()
		}
		if br == l.brInt && br.wasConnected && (!connected || connections != br.connections) {
			l.closeUnhandled(w)
		}
		br.wasConnected, br.connections = connected, connections
	}
}

func (l *Loop) recover() {
	l.runRetries()
	for id := range l.failing {
		l.retryNow(l.ports[id])
	}
}

func (l *Loop) runRetries() {
	for what, retry := range l.retries {
		delete(l.retries, what)
		l.retried.add(what)
		retry()
	}
}

// outcome records how a piece of work other than a port went. A failure is logged when it is new, shown
// by status, and has retry called later.
func (l *Loop) outcome(what string, err error, retry func()) {
	if l.view.setProblem(what, err) {
		l.Log.WithField("task", what).WithError(err).Error("task failed; retrying")
	}
	if err != nil {
		l.retries[what] = retry
	}
}

func (l *Loop) reportHost() {
	now := l.host
	now.SwitchUp, now.Synced = l.DB.Connected() && l.brInt.Connected(), l.synced
	now.Devices = len(l.ports) + len(l.ancillary.ports)
	l.host = now
	if !equalHosts(now, l.reportedHost) {
		l.reportedHost = now
		l.Source.SetHost(now)
	}
}

func equalHosts(a, b source.HostStatus) bool {
	return a.SwitchUp == b.SwitchUp && a.Synced == b.Synced && a.SwitchRestarts == b.SwitchRestarts && a.Devices == b.Devices &&
		slices.Equal(a.DatapathTypes, b.DatapathTypes) && slices.Equal(a.InterfaceTypes, b.InterfaceTypes)
}

func sorted(s set[string]) []string { return slices.Sorted(maps.Keys(s)) }
