// Package portqos keeps the policing columns and the QoS and Queue rows that extensions want for their ports.
//
// It is level-triggered: a request or a change in the database marks a port, and a pass writes the differences
// for all that is marked in one transaction. A row that falls out of use marks itself, and goes in the next
// pass, so it makes no difference whether a request, an interface or the agent went first.
//
// A Reconciler is safe for concurrent use.
package portqos

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/base/backoff"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/extapi"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
)

var (
	retries = backoff.Policy{First: 100 * time.Millisecond, Max: 10 * time.Second}
	// writeInterval gathers a burst of requests into few writes, as each has ovs-vswitchd go over all of its ports.
	writeInterval = backoff.Policy{First: 100 * time.Millisecond, Max: 100 * time.Millisecond}
)

// Request is what one owner wants for one port.
type Request struct {
	extapi.PortQoS
	Owner, PortID string
	// Interface is the port's name on the switch. OFPort is also the number of its uplink queue.
	Interface string
	OFPort    int
	// Bridge is that of the port's physical network, if it has one.
	Bridge string
}

// request is a Request and what stands in its way.
type request struct {
	Request
	portErr, uplinkErr error
}

type owner struct {
	rank     int
	synced   bool
	requests map[string]*request // by port id
	// failing holds the ids of the ports whose requests have errors.
	failing set.Set[string]
}

// Reconciler holds the requests.
type Reconciler struct {
	db       *vswitch.Switch
	log      *logrus.Entry
	bell     wake.Bell
	progress wake.Broadcast

	mu     sync.Mutex
	owners map[string]*owner
	// byInterface is in the order of the owners.
	byInterface map[string][]*request
	// byBridge holds the requests for an uplink queue. It has an entry for each physical bridge.
	byBridge map[string]set.Set[*request]
	// uplinks finds the bridge of an uplink that has gone.
	uplinks map[string]string
	dirty   changes
	// deferred holds what was left alone as its owner has not synced.
	deferred changes
	// clearing holds, by port, the configuration with which the switch removes its qdisc, while the port waits
	// for that. wereClearing is the same from the pass before.
	clearing, wereClearing map[string]int
	// afterPython is true while settings without a mark count as the Python agent's.
	afterPython bool
	// begun and ended count passes.
	begun, ended int
	err          error
}

// changes holds the names of ports and of physical bridges, and the UUIDs of rows.
type changes struct{ ports, bridges, rows set.Set[string] }

func newChanges() changes { return changes{set.Of[string](), set.Of[string](), set.Of[string]()} }

func (c changes) merge(other changes) {
	maps.Copy(c.ports, other.ports)
	maps.Copy(c.bridges, other.bridges)
	maps.Copy(c.rows, other.rows)
}

// New returns a Reconciler for the enabled extensions, in their order, and the physical networks' bridges.
func New(db *vswitch.Switch, owners, bridges []string, log *logrus.Entry) *Reconciler {
	r := &Reconciler{
		db: db, log: log, bell: wake.NewBell(), owners: map[string]*owner{}, byInterface: map[string][]*request{},
		byBridge: map[string]set.Set[*request]{}, uplinks: map[string]string{}, dirty: newChanges(), deferred: newChanges(),
	}
	for rank, name := range owners {
		r.owners[name] = &owner{rank: rank, requests: map[string]*request{}, failing: set.Of[string]()}
	}
	for _, name := range bridges {
		r.byBridge[name] = set.Of[*request]()
	}
	return r
}

// FollowPython says that the Python agent ran here last. Call it before Synced.
func (r *Reconciler) FollowPython() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.afterPython = true
	for _, bridge := range r.db.Bridges() {
		for _, port := range r.db.Ports(bridge.Name) {
			r.dirty.ports.Add(port.Name)
		}
	}
	r.bell.Ring()
}

// Set replaces an owner's request for a port.
func (r *Reconciler) Set(req Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	o := r.owners[req.Owner]
	if old := o.requests[req.PortID]; old != nil && old.Request == req {
		return
	}
	r.forget(o, req.PortID)
	fresh := &request{Request: req}
	o.requests[req.PortID] = fresh
	r.byInterface[req.Interface] = append(r.byInterface[req.Interface], fresh)
	slices.SortFunc(r.byInterface[req.Interface], r.byRank)
	if req.UplinkMinKbps > 0 && r.byBridge[req.Bridge] != nil {
		r.byBridge[req.Bridge].Add(fresh)
		r.dirty.bridges.Add(req.Bridge)
	}
	r.dirty.ports.Add(req.Interface)
	r.bell.Ring()
}

func (r *Reconciler) byRank(a, b *request) int {
	return r.owners[a.Owner].rank - r.owners[b.Owner].rank
}

// Drop takes back an owner's request for a port.
func (r *Reconciler) Drop(owner, portID string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.forget(r.owners[owner], portID)
}

func (r *Reconciler) forget(o *owner, portID string) {
	req := o.requests[portID]
	if req == nil {
		return
	}
	delete(o.requests, portID)
	delete(o.failing, portID)
	r.byInterface[req.Interface] = slices.DeleteFunc(r.byInterface[req.Interface], func(other *request) bool { return other == req })
	if len(r.byInterface[req.Interface]) == 0 {
		delete(r.byInterface, req.Interface)
	}
	if r.byBridge[req.Bridge].Has(req) {
		delete(r.byBridge[req.Bridge], req)
		r.dirty.bridges.Add(req.Bridge)
	}
	r.dirty.ports.Add(req.Interface)
	r.bell.Ring()
}

// Synced says that an owner has stated all that it wants, and waits for one attempt to remove the rest.
func (r *Reconciler) Synced(ctx context.Context, owner string) {
	r.mu.Lock()
	r.owners[owner].synced = true
	r.dirty.merge(r.deferred)
	r.deferred = newChanges()
	pass := r.begun + 1
	r.mu.Unlock()
	r.bell.Ring()
	for ctx.Err() == nil {
		next := r.progress.Next()
		r.mu.Lock()
		done := r.ended >= pass || r.err != nil
		r.mu.Unlock()
		if done {
			return
		}
		select {
		case <-next:
		case <-ctx.Done():
		}
	}
}

// Problems returns why an owner's requests are not met, by port id. The empty id stands for all ports.
func (r *Reconciler) Problems(owner string) map[string]error {
	r.mu.Lock()
	defer r.mu.Unlock()
	o := r.owners[owner]
	problems := map[string]error{}
	for id := range o.failing {
		problems[id] = joinErrors(o.requests[id].portErr, o.requests[id].uplinkErr)
	}
	if r.err != nil && len(o.requests) > 0 {
		problems[""] = r.err
	}
	return problems
}

// joinErrors puts errors on one line.
func joinErrors(a, b error) error {
	if a == nil || b == nil {
		return errors.Join(a, b)
	}
	return fmt.Errorf("%w; %w", a, b)
}

// record sets one of a request's errors, and logs it if it is new.
func (r *Reconciler) record(req *request, slot *error, err error) {
	if err != nil && (*slot == nil || (*slot).Error() != err.Error()) {
		r.log.WithFields(logrus.Fields{"extension": req.Owner, "port": req.PortID}).WithError(err).Error("a port's QoS is not in force")
	}
	*slot = err
	if failing := r.owners[req.Owner].failing; req.portErr != nil || req.uplinkErr != nil {
		failing.Add(req.PortID)
	} else {
		delete(failing, req.PortID)
	}
}

// Run keeps the database as wanted until ctx ends.
func (r *Reconciler) Run(ctx context.Context) {
	for failures := 0; ctx.Err() == nil; {
		busy, err := r.pass(ctx)
		if err != nil {
			failures++
			if errors.Is(err, vswitch.ErrDisconnected) {
				failures = 1
				_ = r.db.AwaitConnected(ctx) // It fails only when ctx ends.
			}
			retries.Sleep(ctx, failures)
			continue
		}
		failures = 0
		if busy {
			writeInterval.Sleep(ctx, 1)
		}
		select {
		case <-r.bell:
		case <-r.db.QoSWake():
		case <-ctx.Done():
		}
	}
}

// pass reports whether it has written, or has to look again at what the switch has applied.
func (r *Reconciler) pass(ctx context.Context) (busy bool, err error) {
	changed := r.db.TakeQoSChanges()
	tx := r.db.Begin()
	r.mu.Lock()
	r.begun++
	work := r.dirty
	r.dirty = newChanges()
	work.ports.Add(changed.Ports...)
	work.rows.Add(changed.Rows...)
	r.plan(tx, work)
	adopted := r.owners[neutronOwner] != nil && r.owners[neutronOwner].synced
	r.mu.Unlock()

	cfg, err := tx.Commit(ctx)

	defer r.progress.Send()
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		r.dirty.merge(work)
		if r.err == nil && ctx.Err() == nil && !errors.Is(err, vswitch.ErrDisconnected) {
			r.log.WithError(err).Error("cannot write QoS settings; retrying")
		}
	} else if adopted {
		r.afterPython = false
	}
	r.ended = r.begun
	r.err = err
	if len(r.clearing) > 0 {
		r.bell.Ring()
	}
	return cfg > 0 || len(r.clearing) > 0, err
}
