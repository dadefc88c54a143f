// Package extmgr runs extensions, each on a queue of its own, so that none can stop the agent or another.
//
// A queue holds the latest state of each port rather than events, and so never outgrows the ports.
// A Manager is safe for concurrent use, and only its Await methods wait.
package extmgr

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/agent/internal/extmgr/external"
	"github.com/l2agent/l2agent/agent/internal/extmgr/portqos"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/extapi"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc"
)

// Options configures a Manager.
type Options struct {
	// Tun is nil when tunnelling is off.
	Int, Tun *flowmgr.Bridge
	// Physical is by physical network.
	Physical map[string]*flowmgr.Bridge
	DB       *vswitch.Switch
	Config   *config.Config
	Bus      rpc.Bus
	// OnPort is called when WaitingFor may have changed for a port. It must not block.
	OnPort func(portID string)
	// OnSynced is called when an extension has synced. It must not block.
	OnSynced func()
	// Removed holds the owners that are no longer configured. Their flows of a port go with the port.
	Removed []*flowmgr.Owner
	Log     *logrus.Entry
}

// Member is an enabled extension.
type Member struct {
	Extension extensions.Extension
	Owner     *flowmgr.Owner
	Needs     extensions.Needs
	Grant     extapi.Grant
	// required and optional are the operator's word, which beats the extension's.
	required, optional bool
}

// Required reports whether a new port stays closed until the extension has handled it.
func (m Member) Required() bool {
	serviceOnly := m.Needs.ServiceOnly
	if program, ok := m.Extension.(*external.Extension); ok {
		serviceOnly = program.ServiceOnly()
	}
	return m.required || !m.optional && !serviceOnly
}

// Manager hands port events to the extensions.
type Manager struct {
	opts Options
	// timeout is the deadline of a callback.
	timeout time.Duration
	// bridges is the order of a callback's writes: outer bridges first.
	bridges  []*flowmgr.Bridge
	workers  []*worker
	qos      *portqos.Keeper
	progress wake.Broadcast
}

// New returns a manager that calls no extension until Run. It sets each owner's OnConflict and OnPacket.
func New(opts Options, members []Member) *Manager {
	m := &Manager{opts: opts, timeout: opts.Config.Agent.ExtensionTimeout, bridges: slices.Collect(maps.Values(opts.Physical))}
	if opts.Tun != nil {
		m.bridges = append(m.bridges, opts.Tun)
	}
	m.bridges = append(m.bridges, opts.Int)
	m.qos = newKeeper(opts, members)
	for _, member := range members {
		m.workers = append(m.workers, newWorker(m, member))
	}
	return m
}

// Run serves the queues until ctx ends. It waits no longer than the deadline for a stuck extension.
func (m *Manager) Run(ctx context.Context) {
	var wg sync.WaitGroup
	wg.Go(func() { m.qos.Run(ctx) })
	for i, w := range m.workers {
		wg.Go(func() { w.run(ctx) })
		// Extensions start in their configured order, but one that is stuck does not hold back the next.
		m.await(ctx, m.timeout, m.workers[i].triedToStart)
	}
	wg.Wait()
}

// HandlePort queues a new or changed port.
func (m *Manager) HandlePort(p extensions.Port) {
	for _, w := range m.workers {
		w.handlePort(p)
	}
}

// DeletePort queues a port's removal, and drops its flows without waiting for any extension.
func (m *Manager) DeletePort(portID string) {
	for _, w := range m.workers {
		w.dropScope(portID)
		w.deletePort(portID)
	}
	tag := pipeline.PortScope(portID).Tag()
	for _, owner := range m.opts.Removed {
		m.markStale(owner, func(t cookie.Tag) bool { return t == tag })
	}
}

// markStale removes the last run's flows that are picked, though their owner has not synced.
func (m *Manager) markStale(owner *flowmgr.Owner, picks func(cookie.Tag) bool) {
	for _, b := range m.bridges {
		c := b.NewChange()
		c.MarkStale(owner, picks)
		b.Submit(c)
	}
}

// Resync queues every port again.
func (m *Manager) Resync() {
	for _, w := range m.workers {
		w.Resync()
	}
}

// EndFirstPass says that every port that was there at the start has been queued, and names those
// that are as the last run left them. The flows of any other port go now, whether or not their owner ever
// syncs, as they name port numbers and VLANs that will be used again.
func (m *Manager) EndFirstPass(unchanged []string) {
	keep := map[cookie.Tag]bool{}
	for _, id := range unchanged {
		keep[pipeline.PortScope(id).Tag()] = true
	}
	departed := func(t cookie.Tag) bool { return t.Kind() == cookie.Port && !keep[t] }
	for _, owner := range m.opts.Removed {
		m.markStale(owner, departed)
	}
	for _, w := range m.workers {
		m.markStale(w.Owner, departed)
		w.endFirstPass()
	}
}

// WaitingFor names an extension that a new port is still waiting for, or is empty.
// With overdue set, only a required extension counts.
func (m *Manager) WaitingFor(portID string, overdue bool) string {
	for _, w := range m.workers {
		if w.holdsUp(portID, overdue) {
			return w.Owner.Name
		}
	}
	return ""
}

// Synced reports whether every extension has synced.
func (m *Manager) Synced() bool { return m.backlog() == 0 }

// AwaitSynced waits until every extension has synced, or none has got any further within the deadline.
func (m *Manager) AwaitSynced(ctx context.Context) {
	for {
		before := m.backlog()
		m.await(ctx, m.timeout, func() bool { return m.backlog() == 0 })
		if left := m.backlog(); left == 0 || left >= before {
			return
		}
	}
}

// backlog counts the steps that stand between the extensions and their being synced.
func (m *Manager) backlog() int {
	n := 0
	for _, w := range m.workers {
		n += w.backlog()
	}
	return n
}

func (m *Manager) await(ctx context.Context, limit time.Duration, done func() bool) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		progress := m.progress.Next()
		if done() {
			return
		}
		select {
		case <-progress:
		case <-ctx.Done():
			return
		}
	}
}

// Status is the state of one extension.
type Status struct {
	Owner    *flowmgr.Owner
	Required bool
	Synced   bool
	// Problem is empty unless the extension is degraded.
	Problem  string
	Queued   int
	Failures uint64
	Metrics  []*extapi.Metric
}

// Status lists the extensions in their configured order.
func (m *Manager) Status() []Status {
	list := make([]Status, len(m.workers))
	for i, w := range m.workers {
		list[i] = w.status()
		if list[i].Problem == "" {
			list[i].Problem = w.conflictProblem()
		}
	}
	return list
}
