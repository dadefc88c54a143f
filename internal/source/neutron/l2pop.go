package neutron

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/base/workqueue"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// A table that is sent to this host ahead of its first port is held, within these limits.
const (
	maxEarlyTables = 64
	earlyTableLife = time.Minute
)

// l2pop holds the tables of the tunnel networks that have a port here.
//
// The server has no call that reads a table. It casts one in answer to "up" with refresh_tunnels, as
// a plain addition, and not at all if it is empty. So a table counts as whole a grace period after that call.
type l2pop struct {
	enabled bool
	local   netip.Addr
	grace   time.Duration
	cache   *cache

	tables map[string]*table
	// early holds the tables that have no port, and needRefresh those that need a refresh.
	early, needRefresh map[string]*table
	// sweeping holds those whose grace period is running.
	sweeping map[string]*table
	byPort   map[string]*table

	pendingRemovals map[removalKey]*pendingRemoval
	// removalsDue hands out the keys of pendingRemovals as their grace periods end.
	removalsDue *workqueue.Queue[removalKey]
}

func newL2pop(cfg *config.Config, c *cache, checkDue wake.Bell) *l2pop {
	return &l2pop{
		enabled: cfg.Agent.L2Population && len(cfg.Agent.TunnelTypes) > 0,
		local:   cfg.OVS.LocalIP, grace: cfg.Agent.L2PopGracePeriod, cache: c,
		tables: map[string]*table{}, early: map[string]*table{}, needRefresh: map[string]*table{},
		sweeping: map[string]*table{}, byPort: map[string]*table{},
		pendingRemovals: map[removalKey]*pendingRemoval{}, removalsDue: workqueue.New[removalKey](retryAfter, checkDue),
	}
}

func (l *l2pop) read(network string) source.Remotes {
	if t := l.tables[network]; t != nil {
		return t.read()
	}
	return source.Remotes{Complete: !l.enabled}
}

func (l *l2pop) note(t *table, changed bool) {
	if !changed {
		return
	}
	t.view = nil
	if len(t.ports) > 0 {
		l.cache.markChanged(l.cache.changes.remotes, source.KindNetwork, t.network)
	}
}

// portChanged keeps the tables in step with the local ports.
func (l *l2pop) portChanged(id string) {
	if !l.enabled {
		return
	}
	var t *table
	if p := l.cache.local[id]; p != nil && p.unbound == "" && p.Segment.Type.Tunneled() {
		t = l.open(p.NetworkID)
		t.kind = p.Segment.Type
	}
	if old := l.byPort[id]; old != nil && old != t {
		delete(l.byPort, id)
		delete(old.ports, id)
		l.unplug(old, id)
		if len(old.ports) == 0 {
			delete(l.tables, old.network)
		}
	}
	if t == nil {
		return
	}
	l.byPort[id] = t
	t.ports.Add(id)
	if !l.cache.plugged(id) {
		l.unplug(t, id)
		return
	}
	if len(t.plugged) == 0 {
		l.want(t)
	}
	t.plugged.Add(id)
}

func (l *l2pop) unplug(t *table, id string) {
	delete(t.plugged, id)
	if len(t.plugged) == 0 {
		delete(l.needRefresh, t.network)
		delete(l.sweeping, t.network)
	}
}

func (l *l2pop) open(network string) *table {
	if l.tables[network] == nil {
		t := l.early[network]
		if t == nil || time.Now().After(t.expires) {
			t = newTable(network)
		}
		delete(l.early, network)
		l.tables[network] = t
	}
	return l.tables[network]
}

// find returns the table that a message is about, or nil if it does not concern this host.
func (l *l2pop) find(network string, addressedToUs bool) *table {
	if t := l.tables[network]; t != nil {
		return t
	}
	now := time.Now()
	maps.DeleteFunc(l.early, func(_ string, t *table) bool { return now.After(t.expires) })
	if addressedToUs && l.early[network] == nil && len(l.early) < maxEarlyTables && len(network) <= maxIDSize {
		l.early[network] = newTable(network)
		l.early[network].expires = now.Add(earlyTableLife)
	}
	return l.early[network]
}

func (l *l2pop) add(t *table, e fdbEntry) {
	if e.Endpoint == l.local {
		l.note(t, t.claim(e))
	} else {
		l.note(t, t.add(e, l.cache.tick()))
	}
}

func (l *l2pop) dropEndpoint(kind resource.NetworkType, endpoint netip.Addr) {
	for _, t := range l.tables {
		if t.kind == kind {
			l.note(t, t.dropEndpoint(endpoint))
		}
	}
}

func (l *l2pop) want(t *table) {
	t.wanted = l.cache.tick()
	t.unobtainableSince = time.Time{}
	l.needRefresh[t.network] = t
	delete(l.sweeping, t.network)
}

func (l *l2pop) refreshAll() {
	for _, t := range l.tables {
		if len(t.plugged) > 0 {
			l.want(t)
		}
	}
}

func (l *l2pop) refreshEnded(t *table, began stamp, delivered bool, now time.Time) {
	t.refreshing = false
	if delivered && began > t.wanted && l.needRefresh[t.network] == t {
		delete(l.needRefresh, t.network)
		l.sweeping[t.network] = t
		t.refreshed = began
		t.sweep = retry{at: now.Add(l.grace)}
	}
}

func (l *l2pop) finish(t *table) {
	was := t.complete
	t.complete = true
	l.note(t, !was)
}

// finishUnobtainable calls a table complete when no port here can bring it, as when all are administratively
// down or still migrating. The refresh stays wanted.
func (l *l2pop) finishUnobtainable(a *alarm) {
	for _, t := range l.needRefresh {
		if t.complete {
			continue
		}
		able := false
		for id := range t.plugged {
			p := l.cache.local[id]
			able = able || p.bringsTable() || p.rebinding
		}
		if able {
			t.unobtainableSince = time.Time{}
			continue
		}
		if t.unobtainableSince.IsZero() {
			t.unobtainableSince = a.now
		}
		if a.due(t.unobtainableSince.Add(l.grace)) && !l.cache.anyPending() {
			l.finish(t)
		}
	}
}

// anyPending reports whether a port that is plugged in may yet turn out to be on any network.
func (c *cache) anyPending() bool {
	for id, fp := range c.followed {
		if !fp.unplugged && c.local[id] == nil && fp.absent == "" {
			return true
		}
	}
	return false
}

// nextSweep ends the grace periods that are over.
func (s *Source) nextSweep(a *alarm) job {
	l := s.l2pop
	before := len(s.changes.remotes)
	defer func() {
		if len(s.changes.remotes) > before {
			s.wakeWorkers()
		}
	}()
	if s.state.host.Synced {
		l.finishUnobtainable(a)
	}
	var check job
	for _, t := range l.sweeping {
		if !a.due(t.sweep.at) {
			continue
		}
		l.finish(t)
		if unconfirmed := t.heardBefore(t.refreshed); len(unconfirmed) > 0 {
			check = s.checkUnconfirmed(t, unconfirmed)
			continue
		}
		delete(l.sweeping, t.network)
		l.note(t, t.dropUnconfirmed(t.refreshed, nil))
	}
	return check
}

// checkUnconfirmed asks the server about the remote ports that a refresh did not bring, and drops those that
// are gone. A table leaves out ports that are wired but not ACTIVE, and may itself be late.
func (s *Source) checkUnconfirmed(t *table, unconfirmed []fdbEntry) job {
	l, refreshed, wasActive := s.l2pop, t.refreshed, maps.Clone(t.wasActive)
	return func(ctx context.Context) {
		alive, err := s.aliveElsewhere(ctx, t.network, unconfirmed, wasActive)
		s.update(func() {
			switch {
			case l.sweeping[t.network] != t || t.refreshed != refreshed:
			case err != nil:
				t.sweep.fail(time.Now())
			default:
				delete(l.sweeping, t.network)
				l.note(t, t.dropUnconfirmed(refreshed, func(e fdbEntry) bool { return alive.Has(fdbEntry{MAC: e.MAC, IP: e.IP}) }))
			}
		})
	}
}

// aliveElsewhere returns the addresses, without endpoints, of the entries' ports that other hosts may have wired.
// A wired port is DOWN until its DHCP server is ready too; but for one that was ACTIVE, DOWN means a removal that we missed.
func (s *Source) aliveElsewhere(ctx context.Context, network string, entries []fdbEntry, wasActive set.Set[resource.MAC]) (set.Set[fdbEntry], error) {
	macs := set.Of[string]()
	for _, e := range entries {
		macs.Add(e.MAC.String())
	}
	alive := set.Of[fdbEntry]()
	for chunk := range slices.Chunk(set.Sorted(macs), batchSize[needPort]) {
		objects, err := s.bulkPull(ctx, pullArgs{
			Type:   portType.name,
			Filter: filter{Networks: []string{network}, MACs: chunk},
		})
		if err != nil {
			return nil, err
		}
		for _, d := range decodeAll(s, portType, objects, s.decodePort) {
			if p := d.value; d.err == nil && p.AdminStateUp && !p.boundHere && (p.rebinding || p.segmentID != "" && (!p.down || !wasActive.Has(p.MAC))) {
				alive.Add(fdbEntry{MAC: p.MAC})
				for _, ip := range p.FixedIPs {
					alive.Add(fdbEntry{MAC: p.MAC, IP: ip.Addr})
				}
			}
		}
	}
	return alive, nil
}
