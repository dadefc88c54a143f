// Package ovnmonitor is the OVN monitor: it turns Logical_Switch_Port.up into a status for Neutron and Nova,
// and keeps the agent cache. Its only write is to raise nb_cfg for a live migration.
//
// Every monitor follows both databases and answers questions. Only the holder of the lock delivers reports,
// and a monitor without a sink never asks for the lock.
package ovnmonitor

import (
	"context"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/daemon"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/ovnmonitor/agents"
	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

const (
	lockName      = "neutron_ovn_event_lock"
	tableGlobal   = "NB_Global"
	tableSBGlobal = "SB_Global"
	// maxRetry is far below ovsdb_retry_max_interval's default, which is meant for thousands of hosts. Monitors
	// are few, and guests wait for them.
	maxRetry = 2 * time.Second
)

// Program describes the monitor to package daemon.
func Program() daemon.Program {
	return daemon.Program{Name: config.OVNMonitor.Name, Usage: config.OVNMonitor.Usage(), Load: config.OVNMonitor.Load, New: newMonitor}
}

type monitor struct {
	*daemon.Process
	nb, sb  *ovsdb.Client
	sinks   []*sink
	metrics metrics
	started time.Time
	// needsRaise rings while a migration waits.
	needsRaise wake.Bell

	// mu is taken before any outbox's.
	mu          sync.Mutex
	states      map[*ovsdb.Client]ovsdb.State
	ports       map[string]port
	activePorts int
	// moving holds the active ports that have left their chassis, or whose new one is not ready.
	moving set.Set[string]
	// migrations is by port.
	migrations map[string]migration
	// raisedAt is when the Northbound nb_cfg was last seen to change.
	raisedAt time.Time
	cache    *agents.Cache
	// term lasts for as long as the lock is held, and is nil on a standby.
	term    context.Context
	endTerm context.CancelFunc
}

func newMonitor(p *daemon.Process) (daemon.Service, error) {
	m := &monitor{
		Process: p, started: time.Now(), needsRaise: wake.NewBell(),
		ports: map[string]port{}, moving: set.Of[string](), migrations: map[string]migration{},
	}
	toNeutron := p.Config.RPC.HasBroker()
	toNova := p.Config.Nova.Enabled()
	northbound := ovsdb.Options{Database: ovsdb.Northbound, OnUpdate: m.northbound}
	if toNeutron || toNova {
		northbound.Lock = lockName
	}
	var err error
	m.nb, err = m.client(p.Config.OVN.Northbound, northbound)
	if err != nil {
		return nil, err
	}
	m.sb, err = m.client(p.Config.OVN.Southbound, ovsdb.Options{Database: ovsdb.Southbound, OnUpdate: m.southbound})
	if err != nil {
		return nil, err
	}
	m.states = map[*ovsdb.Client]ovsdb.State{m.nb: m.nb.State(), m.sb: m.sb.State()}
	m.nb.Watch(tableGlobal, ovsdb.Where{}, "nb_cfg")
	m.sb.Watch(tableSBGlobal, ovsdb.Where{}, "nb_cfg")
	m.watchPorts()
	m.cache = agents.New(m.sb, m.agentEvent)
	if toNeutron {
		s, err := newNeutronSink(m)
		if err != nil {
			return nil, err
		}
		m.sinks = append(m.sinks, s)
	}
	if toNova {
		s, err := newNovaSink(m)
		if err != nil {
			return nil, err
		}
		m.sinks = append(m.sinks, s)
	}
	m.registerMetrics()
	p.Handle(control.MonitorRoutes(m))
	return m, nil
}

func (m *monitor) client(db config.OVNDatabase, opts ovsdb.Options) (_ *ovsdb.Client, err error) {
	o := m.Config.OVN
	opts.Endpoints = db.Endpoints
	opts.Timeout = o.Timeout
	opts.Probe = o.ProbeInterval
	opts.RetryMax = min(o.RetryMaxInterval, maxRetry)
	opts.Log = m.Log
	opts.TLS, err = db.TLS()
	return ovsdb.New(opts), err
}

// Run implements daemon.Service.
func (m *monitor) Run(ctx context.Context) error {
	// The sinks' background work ends last, so that it can record all that was seen and delivered.
	late, end := context.WithCancel(context.WithoutCancel(ctx))
	var work, background sync.WaitGroup
	work.Go(func() { m.nb.Run(ctx) })
	work.Go(func() { m.sb.Run(ctx) })
	if len(m.sinks) == 0 {
		m.Log.Info("no sink is on; this monitor only watches, and leaves the lock to others")
	} else {
		work.Go(func() { m.eachTerm(ctx, m.raiseForMigrations) })
	}
	for _, s := range m.sinks {
		s.log.Info("the holder of the lock reports to this sink")
		background.Go(func() { s.run(late) })
		work.Go(func() { m.eachTerm(ctx, func(term context.Context) { s.drain(term, m.nb, m.migrating) }) })
	}
	work.Wait()
	end()
	background.Wait()
	return nil
}

// eachTerm calls work each time that the lock is won, until ctx ends. work returns when the term ends.
func (m *monitor) eachTerm(ctx context.Context, work func(term context.Context)) {
	for term := m.awaitTerm(ctx); term != nil; term = m.awaitTerm(ctx) {
		work(term)
	}
}

// awaitTerm returns nil once ctx has ended.
func (m *monitor) awaitTerm(ctx context.Context) (term context.Context) {
	err := m.nb.Await(ctx, func() bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		term = m.term
		return term != nil
	})
	if err != nil || ctx.Err() != nil {
		return nil
	}
	return term
}

func (m *monitor) northbound(u ovsdb.Update) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.applyPorts(u.Changes)
	m.noteRaise(u.Changes)
	if u.Reload && !m.states[m.nb].Loaded {
		for _, s := range m.sinks {
			s.loaded(m.ports)
		}
	}
	switch {
	case u.State.Locked && m.term == nil:
		m.Log.WithField("ports", len(m.ports)).Info("holding the lock; syncing")
		m.metrics.takeovers.Inc()
		m.term, m.endTerm = context.WithCancel(context.Background())
		for _, s := range m.sinks {
			s.tookOver(m.ports)
		}
	case !u.State.Locked && m.term != nil:
		m.Log.Info("no longer holding the lock")
		m.endTerm()
		m.term = nil
		for _, s := range m.sinks {
			s.steppedDown()
		}
	}
	m.setState(m.nb, u.State)
	m.advanceMigrations()
}

func (m *monitor) southbound(u ovsdb.Update) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.cache.Apply(u.Changes)
	m.trackMigrations(u.Changes)
	m.applyBindings(u.Changes)
	m.setState(m.sb, u.State)
	m.advanceMigrations()
}

func (m *monitor) setState(c *ovsdb.Client, state ovsdb.State) {
	if state.Connected != m.states[c].Connected {
		m.HealthChanged()
	}
	m.states[c] = state
}

func (m *monitor) agentEvent(e agents.Event, id string) {
	m.metrics.agentEvents.WithLabelValues(string(e)).Inc()
	level := logrus.InfoLevel
	if e == agents.Write || e == agents.Heartbeat {
		level = logrus.DebugLevel
	}
	m.Log.WithFields(logrus.Fields{"event": e, "agent": id}).Log(level, "agent changed")
}
