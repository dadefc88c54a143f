// Package neutron is the Source that takes the desired state from neutron-server, over the RPC interface of
// Neutron's own Open vSwitch agent. It works with unmodified servers from Zed on.
//
// One lock guards a few plain state machines: the cache of objects, the queue of status reports, the
// tunnel peers and the l2population tables. Workers ask them for jobs, and call the server without the lock.
package neutron

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/base/workqueue"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/internal/source/oslo"
	"github.com/l2agent/l2agent/rpc/resource"
)

// messageBus is what the Source needs of an oslo.Bus.
type messageBus interface {
	Serve(oslo.Endpoint)
	Run(ctx context.Context, link func(error))
	Call(ctx context.Context, to oslo.Target, method string, args, result any) error
	Join(ctx context.Context, e oslo.Endpoint) error
	Drop(origin string, reason error)
	Dropped() uint64
}

// Source is a source.Source that is fed by neutron-server.
type Source struct {
	cfg          *config.Config
	log          *logrus.Entry
	bus          messageBus
	extensionBus extensionBus

	// wakeup is sent when a worker may have something to do.
	wakeup wake.Broadcast
	// timers is the bell of all queues, which ring it when a retry or a check falls due.
	timers wake.Bell

	mu          sync.Mutex
	changes     changes
	cache       *cache
	reports     *reports
	portListing portListing
	l2pop       *l2pop
	mesh        *mesh
	dvr         dvrMACs
	trunks      trunks
	state       agentState
	mending     mending
	// subscriptions holds the types whose pushes are listened to, by name.
	subscriptions map[string]*subscription
	calls

	// link is nil while the bus is up.
	link            error
	connectedBefore bool
	reconnections   uint64
}

var _ source.Server = (*Source)(nil)

// New checks the settings of the message bus. It connects to nothing.
func New(cfg *config.Config, log *logrus.Entry) (*Source, error) {
	bus, err := oslo.New(cfg, log)
	if err != nil {
		return nil, err
	}
	s := newSource(cfg, log, bus)
	s.extensionBus = s.lend(bus)
	if cfg.DryRun {
		s.prepareDryRun()
	}
	return s, nil
}

func newSource(cfg *config.Config, log *logrus.Entry, bus messageBus) *Source {
	s := &Source{
		cfg: cfg, log: log, bus: bus,
		timers:        wake.NewBell(),
		changes:       noChanges(),
		subscriptions: map[string]*subscription{},
		link:          errors.New("not connected yet"),
		calls:         calls{returnedTypes: set.Of[string](), timeouts: map[string]time.Duration{}, problems: map[string]string{}},
	}
	s.cache = newCache(cfg.SecurityGroup.Enforced(), &s.changes, s.timers, log)
	s.l2pop = newL2pop(cfg, s.cache, s.timers)
	s.mesh = newMesh(cfg, s.cache)
	s.reports = newReports(s.cache, s.l2pop, max(cfg.RPC.ResourcesProcessingStep, 1), s.timers)
	s.trunks.retries = workqueue.New[*trunk](retryAfter, s.timers)
	s.subscribe()
	s.watchDVR()
	return s
}

// Run implements source.Source. When ctx ends it delivers the waiting reports, for at most
// quitting_rpc_timeout. It may be called once.
func (s *Source) Run(ctx context.Context, notify func(source.Change)) error {
	// The bus and the reporters outlive ctx.
	lasting, stop := context.WithCancel(context.WithoutCancel(ctx))
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()

	start := func(ctx context.Context, count int, next func(*alarm) job) {
		for range count {
			workers.Go(func() { s.work(ctx, s.whenConnected(next)) })
		}
	}
	workers.Go(func() { s.bus.Run(lasting, s.linkChanged) })
	workers.Go(func() { s.relayTimers(lasting) })
	start(lasting, reporters, s.nextReport)
	start(ctx, pullers, s.nextPull)
	start(ctx, trunkWorkers, s.nextTrunkCall)
	start(ctx, 1, s.nextAliveCheck)
	start(ctx, 1, s.nextHeartbeat)
	start(ctx, 1, s.nextJoin)
	start(ctx, 1, s.versionProbe())
	start(ctx, 1, s.nextTunnelSync)
	start(ctx, 1, s.nextSweep)
	start(ctx, 1, s.nextRemovalCheck)
	start(ctx, 1, s.nextListing)
	start(ctx, 1, s.nextDVRSync)
	start(ctx, 1, s.timedResync())
	start(ctx, 1, s.nextMended)
	s.work(ctx, func(*alarm) job {
		if s.changes.empty() {
			return nil
		}
		change := s.changes.take()
		return func(context.Context) { notify(change) }
	})
	s.flush(lasting)
	return nil
}

// update changes the state under the lock, and wakes the workers.
func (s *Source) update(change func()) { s.updateFor(nil, change) }

// updateFor is update for what these requests have led to.
func (s *Source) updateFor(requests requestIDs, change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.cache.requests.begin(requests)()
	change()
	s.settle()
	s.wakeWorkers()
}

// updateCache is update for the cloud's broadcasts, most of which do not concern this host and wake no one.
func (s *Source) updateCache(r oslo.Request, change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.cache.requests.begin(requestIDs(nil).with(requestIDs{r.ID}))()
	change()
	if s.settle() || !s.changes.empty() || len(s.cache.needs.open) > 0 {
		s.wakeWorkers()
	}
}

// settle passes on what has changed in the cache, and reports whether a local port was touched.
func (s *Source) settle() bool {
	touched := s.cache.settle()
	for id := range touched {
		s.l2pop.portChanged(id)
		s.reports.portChanged(id)
	}
	s.trunks.portsChanged(s.cache, touched)
	return len(touched) > 0
}

func (s *Source) linkChanged(err error) {
	s.update(func() {
		s.link = err
		if err != nil {
			s.l2pop.refreshAll() // a table that was on its way may be lost
			return
		}
		if s.connectedBefore {
			s.reconnections++
			// The extensions' listeners sync by themselves, once their own queues are back.
			s.resyncOwn("the message bus is back")
		}
		s.connectedBefore = true
		s.cache.needs.retryNow()
		s.reports.retryNow()
		s.state.retryNow()
	})
}

func (s *Source) resync(reason string) {
	s.resyncOwn(reason)
	if s.extensionBus.Bus != nil {
		s.extensionBus.Resync()
	}
}

func (s *Source) resyncOwn(reason string) {
	s.log.WithField("reason", reason).Info("resyncing with the server")
	s.cache.resync()
	s.portListing.resync()
	s.trunks.resync()
	s.l2pop.refreshAll()
	s.mesh.resync(time.Now())
	s.dvr.resync(time.Now())
}

// Health implements source.Source.
func (s *Source) Health() source.Health {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := source.Health{Ready: s.ready && !s.dvr.lacking(), Dropped: s.bus.Dropped(), Mended: s.mending.count, Reconnections: s.reconnections, Behind: !s.cache.needs.answered()}
	h.Problem = s.versionProblem()
	if s.link != nil {
		h.Problem = "cut off from the message bus: " + s.link.Error()
	}
	h.Disconnected = h.Problem != ""
	if !h.Disconnected {
		h.Problem = s.serverProblem()
	}
	return h
}

// Follow implements source.Source.
func (s *Source) Follow(portIDs ...string) {
	s.update(func() {
		for _, id := range portIDs {
			s.cache.follow(id)
		}
	})
}

// Keep is Follow for ports that are not plugged in. The server hears of them what it would if they were forgotten.
func (s *Source) Keep(portIDs ...string) {
	s.update(func() {
		for _, id := range portIDs {
			s.cache.setFollowed(id, false)
		}
	})
}

// Forget implements source.Source.
func (s *Source) Forget(portIDs ...string) {
	s.update(func() {
		for _, id := range portIDs {
			s.cache.forget(id)
		}
	})
}

// Port implements source.Source.
func (s *Source) Port(id string) source.Binding {
	s.mu.Lock()
	defer s.mu.Unlock()
	if fp := s.cache.followed[id]; fp != nil {
		return fp.binding
	}
	return source.Binding{}
}

// SecurityGroup implements source.Source. With the noop firewall it knows no group.
func (s *Source) SecurityGroup(id string) (source.SecurityGroup, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if g := s.cache.groups[id]; g != nil && g.loaded {
		return g.view, true
	}
	return source.SecurityGroup{}, false
}

// Members implements source.Source.
func (s *Source) Members(groupID string) []resource.AddressPair {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m := s.cache.members[groupID]; m != nil {
		return m.read()
	}
	return nil
}

// AddressGroup implements source.Source.
func (s *Source) AddressGroup(id string) []netip.Prefix {
	s.mu.Lock()
	defer s.mu.Unlock()
	if g := s.cache.addressGroups[id]; g != nil {
		return g.prefixes
	}
	return nil
}

// Loaded reports whether Members or AddressGroup has the answer for an id. A Change follows when it turns true.
func (s *Source) Loaded(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	members, addresses := s.cache.members[id], s.cache.addressGroups[id]
	return members != nil && members.loaded || addresses != nil && addresses.loaded
}

// Peers implements source.Source. With l2population there is no mesh, and so there are no peers.
func (s *Source) Peers(t resource.NetworkType) (peers []netip.Addr, complete bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.mesh.read(t)
}

// Remotes implements source.Source.
func (s *Source) Remotes(networkID string) source.Remotes {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.l2pop.read(networkID)
}

// Report implements source.Source.
func (s *Source) Report(status source.PortStatus) {
	s.update(func() { s.reports.add(status) })
}

// SetHost implements source.Source.
func (s *Source) SetHost(host source.HostStatus) {
	host.DatapathTypes = slices.Clone(host.DatapathTypes)
	host.InterfaceTypes = slices.Clone(host.InterfaceTypes)
	s.update(func() {
		if host.SwitchRestarts > s.state.host.SwitchRestarts {
			s.l2pop.refreshAll()
		}
		if host.Synced {
			s.reports.hostSynced()
		}
		s.state.setHost(host, len(s.cfg.Agent.TunnelTypes) > 0)
	})
}
