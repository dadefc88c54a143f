package ovnmonitor

import (
	"context"
	"slices"
	"time"

	"github.com/l2agent/l2agent/internal/base/backoff"
	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

// raisePause is the least age of an nb_cfg that the monitor raises, whoever set it. A metadata agent holds its
// answer back for up to 10 s, and Neutron may take an agent that is two behind for dead.
const raisePause = 12 * time.Second

// migration is a live migration whose target may not have the port's flows yet. ovn-controller fills
// additional_chassis before it installs them, and its only sign of having done so is its answer to a later nb_cfg.
type migration struct {
	// targets holds the UUIDs of the chassis that the port is moving to.
	targets []string
	// nbCfg is the first that the targets can have seen only after their claim.
	nbCfg int64
}

// targetsOf returns the additional chassis that have claimed a binding and are still asked to. Only a chassis
// itself withdraws its claim, so that of a dead one outlasts the migration. ovn-northd withdraws the request.
func targetsOf(binding *ovsdb.Row) (targets []string) {
	for _, uuid := range binding.Set("additional_chassis") {
		if slices.Contains(binding.Set("requested_additional_chassis"), uuid) {
			targets = append(targets, uuid)
		}
	}
	slices.Sort(targets)
	return targets
}

// trackMigrations also takes up those that it finds under way, as the last monitor may not have announced them.
func (m *monitor) trackMigrations(changes []ovsdb.Change) {
	for _, c := range changes {
		if c.Table == tableBinding && c.Old != nil && len(targetsOf(c.New)) == 0 {
			delete(m.migrations, c.Old.Text("logical_port"))
		}
	}
	for _, c := range changes {
		if c.Table != tableBinding {
			continue
		}
		targets := targetsOf(c.New)
		if len(targets) > 0 && !slices.Equal(targets, targetsOf(c.Old)) {
			next := m.sb.First(tableSBGlobal).Int("nb_cfg") + 1
			m.migrations[c.New.Text("logical_port")] = migration{targets: targets, nbCfg: next}
		}
	}
}

// noteRaise takes the first nb_cfg that it sees for a new one, as its age is unknown.
func (m *monitor) noteRaise(changes []ovsdb.Change) {
	for _, c := range changes {
		if c.Table == tableGlobal && (c.Old == nil || c.Changed("nb_cfg")) {
			m.raisedAt = time.Now()
		}
	}
}

// untilNextRaise returns how long the agents may still take to answer the present nb_cfg.
func (m *monitor) untilNextRaise() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return raisePause - time.Since(m.raisedAt)
}

// advanceMigrations announces the ports whose targets have answered. Nova then starts to move the guest.
func (m *monitor) advanceMigrations() {
	if !m.states[m.nb].Loaded {
		return
	}
	for id, pending := range m.migrations {
		if slices.ContainsFunc(pending.targets, func(uuid string) bool { return m.cache.NbCfg(uuid) < pending.nbCfg }) {
			m.needsRaise.Ring()
			continue
		}
		delete(m.migrations, id)
		if p := m.ports[id]; p.active() {
			m.announce(p, "port is ready on the target of its migration")
		}
	}
}

// awaitedNbCfg returns the highest that a migration waits for, or 0.
func (m *monitor) awaitedNbCfg() (nbCfg int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, pending := range m.migrations {
		nbCfg = max(nbCfg, pending.nbCfg)
	}
	return nbCfg
}

// raiseForMigrations raises nb_cfg whenever a migration needs it and neutron-server has not, until term ends.
func (m *monitor) raiseForMigrations(term context.Context) {
	failures := 0
	for term.Err() == nil {
		current := m.nb.First(tableGlobal).Int("nb_cfg")
		if m.awaitedNbCfg() != current+1 {
			select {
			case <-term.Done():
			case <-m.needsRaise:
			}
			continue
		}
		if pause := m.untilNextRaise(); pause > 0 {
			backoff.Policy{First: pause, Max: pause}.Sleep(term, 1)
			continue
		}
		raise := ovsdb.Mutate(tableGlobal, ovsdb.Increment("nb_cfg", 1), ovsdb.Equal("nb_cfg", ovsdb.Int(current)))
		_, err := m.nb.Transact(term, ovsdb.Assert(lockName), raise)
		if err == nil {
			failures = 0
		} else if term.Err() == nil {
			failures++
			m.Log.WithError(err).Warn("cannot raise nb_cfg for a live migration; retrying")
		}
		retry.Sleep(term, failures+1)
	}
}

// migrating reports whether a port's migration waits for its target.
func (m *monitor) migrating(port string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, waits := m.migrations[port]
	return waits
}
