// Package portqos keeps the policing columns and the QoS and Queue rows that extensions want for their ports.
//
// It is level-triggered: a wish or a change in the database marks a port, and a pass writes the differences
// for all that is marked in one transaction. A row that falls out of use marks itself, and goes in the next
// pass, so it makes no difference whether a wish, an interface or the agent went first.
//
// A Keeper is safe for concurrent use.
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
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/extapi"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
)

var (
	retries = backoff.Policy{First: 100 * time.Millisecond, Max: 10 * time.Second}
	// pace gathers a burst of wishes into few writes, as each has ovs-vswitchd go over all of its ports.
	pace = backoff.Policy{First: 100 * time.Millisecond, Max: 100 * time.Millisecond}
)

// Wish is what one owner wants for one port.
type Wish struct {
	extapi.PortQoS
	Owner, PortID string
	// Interface is the port's name on the switch. OFPort is also the number of its uplink queue.
	Interface string
	OFPort    int
	// Bridge is that of the port's physical network, if it has one.
	Bridge string
}

// wish is a Wish and what stands in its way.
type wish struct {
	Wish
	portErr, uplinkErr error
}

type owner struct {
	rank   int
	synced bool
	wishes map[string]*wish // by port id
	// troubled holds the ids of the ports whose wishes have errors.
	troubled set
}

type set map[string]bool

// Keeper holds the wishes.
type Keeper struct {
	db       *vswitch.Switch
	log      *logrus.Entry
	bell     wake.Bell
	progress wake.Broadcast

	mu     sync.Mutex
	owners map[string]*owner
	// byInterface is in the order of the owners.
	byInterface map[string][]*wish
	// byBridge holds the wishes for an uplink queue. It has an entry for each physical bridge.
	byBridge map[string]map[*wish]bool
	// uplinks finds the bridge of an uplink that has gone.
	uplinks map[string]string
	dirty   dirt
	// spared holds what was left alone as its owner has not synced.
	spared dirt
	// clearing holds, by port, the configuration with which the switch removes its qdisc, while the port waits
	// for that. wereClearing is the same from the pass before.
	clearing, wereClearing map[string]int
	// afterPython is true while settings without a mark count as the Python agent's.
	afterPython bool
	// begun and ended count passes.
	begun, ended int
	err          error
}

// dirt holds the names of ports and of physical bridges, and the UUIDs of rows.
type dirt struct{ ports, bridges, rows set }

func clean() dirt { return dirt{set{}, set{}, set{}} }

func (d dirt) merge(other dirt) {
	maps.Copy(d.ports, other.ports)
	maps.Copy(d.bridges, other.bridges)
	maps.Copy(d.rows, other.rows)
}

// New returns a Keeper for the enabled extensions, in their order, and the physical networks' bridges.
func New(db *vswitch.Switch, owners, bridges []string, log *logrus.Entry) *Keeper {
	k := &Keeper{
		db: db, log: log, bell: wake.NewBell(), owners: map[string]*owner{}, byInterface: map[string][]*wish{},
		byBridge: map[string]map[*wish]bool{}, uplinks: map[string]string{}, dirty: clean(), spared: clean(),
	}
	for rank, name := range owners {
		k.owners[name] = &owner{rank: rank, wishes: map[string]*wish{}, troubled: set{}}
	}
	for _, name := range bridges {
		k.byBridge[name] = map[*wish]bool{}
	}
	return k
}

// FollowPython says that the Python agent ran here last. Call it before Synced.
func (k *Keeper) FollowPython() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.afterPython = true
	for _, bridge := range k.db.Bridges() {
		for _, port := range k.db.Ports(bridge.Name) {
			k.dirty.ports[port.Name] = true
		}
	}
	k.bell.Ring()
}

// Set replaces an owner's wish for a port.
func (k *Keeper) Set(w Wish) {
	k.mu.Lock()
	defer k.mu.Unlock()
	o := k.owners[w.Owner]
	if old := o.wishes[w.PortID]; old != nil && old.Wish == w {
		return
	}
	k.forget(o, w.PortID)
	fresh := &wish{Wish: w}
	o.wishes[w.PortID] = fresh
	k.byInterface[w.Interface] = append(k.byInterface[w.Interface], fresh)
	slices.SortFunc(k.byInterface[w.Interface], k.byRank)
	if w.UplinkMinKbps > 0 && k.byBridge[w.Bridge] != nil {
		k.byBridge[w.Bridge][fresh], k.dirty.bridges[w.Bridge] = true, true
	}
	k.dirty.ports[w.Interface] = true
	k.bell.Ring()
}

func (k *Keeper) byRank(a, b *wish) int { return k.owners[a.Owner].rank - k.owners[b.Owner].rank }

// Drop takes back an owner's wish for a port.
func (k *Keeper) Drop(owner, portID string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.forget(k.owners[owner], portID)
}

func (k *Keeper) forget(o *owner, portID string) {
	w := o.wishes[portID]
	if w == nil {
		return
	}
	delete(o.wishes, portID)
	delete(o.troubled, portID)
	k.byInterface[w.Interface] = slices.DeleteFunc(k.byInterface[w.Interface], func(other *wish) bool { return other == w })
	if len(k.byInterface[w.Interface]) == 0 {
		delete(k.byInterface, w.Interface)
	}
	if k.byBridge[w.Bridge][w] {
		delete(k.byBridge[w.Bridge], w)
		k.dirty.bridges[w.Bridge] = true
	}
	k.dirty.ports[w.Interface] = true
	k.bell.Ring()
}

// Synced says that an owner has stated all that it wants, and waits for one attempt to remove the rest.
func (k *Keeper) Synced(ctx context.Context, owner string) {
	k.mu.Lock()
	k.owners[owner].synced = true
	k.dirty.merge(k.spared)
	k.spared = clean()
	pass := k.begun + 1
	k.mu.Unlock()
	k.bell.Ring()
	for ctx.Err() == nil {
		next := k.progress.Next()
		k.mu.Lock()
		done := k.ended >= pass || k.err != nil
		k.mu.Unlock()
		if done {
			return
		}
		select {
		case <-next:
		case <-ctx.Done():
		}
	}
}

// Problems returns why an owner's wishes are not met, by port id. The empty id stands for all ports.
func (k *Keeper) Problems(owner string) map[string]error {
	k.mu.Lock()
	defer k.mu.Unlock()
	o, problems := k.owners[owner], map[string]error{}
	for id := range o.troubled {
		problems[id] = both(o.wishes[id].portErr, o.wishes[id].uplinkErr)
	}
	if k.err != nil && len(o.wishes) > 0 {
		problems[""] = k.err
	}
	return problems
}

// both joins errors on one line.
func both(a, b error) error {
	if a == nil || b == nil {
		return errors.Join(a, b)
	}
	return fmt.Errorf("%w; %w", a, b)
}

// judge records one of a wish's errors, and logs it if it is new.
func (k *Keeper) judge(w *wish, slot *error, err error) {
	if err != nil && (*slot == nil || (*slot).Error() != err.Error()) {
		k.log.WithFields(logrus.Fields{"extension": w.Owner, "port": w.PortID}).WithError(err).Error("a port's QoS is not in force")
	}
	*slot = err
	if troubled := k.owners[w.Owner].troubled; w.portErr != nil || w.uplinkErr != nil {
		troubled[w.PortID] = true
	} else {
		delete(troubled, w.PortID)
	}
}

// Run keeps the database as wanted until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	for failures := 0; ctx.Err() == nil; {
		busy, err := k.pass(ctx)
		if err != nil {
			failures++
			if errors.Is(err, vswitch.ErrDisconnected) {
				failures = 1
				_ = k.db.AwaitConnected(ctx) // It fails only when ctx ends.
			}
			retries.Sleep(ctx, failures)
			continue
		}
		failures = 0
		if busy {
			pace.Sleep(ctx, 1)
		}
		select {
		case <-k.bell:
		case <-k.db.QoSWake():
		case <-ctx.Done():
		}
	}
}

// pass reports whether it has written, or has to look again at what the switch has applied.
func (k *Keeper) pass(ctx context.Context) (busy bool, err error) {
	changes, tx := k.db.TakeQoSChanges(), k.db.Begin()
	k.mu.Lock()
	k.begun++
	work := k.dirty
	k.dirty = clean()
	for _, name := range changes.Ports {
		work.ports[name] = true
	}
	for _, uuid := range changes.Rows {
		work.rows[uuid] = true
	}
	k.plan(tx, work)
	adopted := k.owners[neutronOwner] != nil && k.owners[neutronOwner].synced
	k.mu.Unlock()

	cfg, err := tx.Commit(ctx)

	defer k.progress.Send()
	k.mu.Lock()
	defer k.mu.Unlock()
	if err != nil {
		k.dirty.merge(work)
		if k.err == nil && ctx.Err() == nil && !errors.Is(err, vswitch.ErrDisconnected) {
			k.log.WithError(err).Error("cannot write QoS settings; retrying")
		}
	} else if adopted {
		k.afterPython = false
	}
	k.ended, k.err = k.begun, err
	if len(k.clearing) > 0 {
		k.bell.Ring()
	}
	return cfg > 0 || len(k.clearing) > 0, err
}
