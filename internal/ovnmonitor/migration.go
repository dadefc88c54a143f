package ovnmonitor

import (
	"context"
	"slices"
	"time"

	"github.com/l2agent/l2agent/internal/backoff"
	"github.com/l2agent/l2agent/internal/ovndb"
)

// raisePause gives every chassis time to answer one nb_cfg before the next. Neutron may take a chassis that is
// two behind for dead, and then binds no port there.
var raisePause = backoff.Policy{First: 5 * time.Second, Max: 5 * time.Second}

// migration is a live migration whose target may not have the port's flows yet. ovn-controller fills
// additional_chassis before it installs them, and its only sign of having done so is its answer to a later nb_cfg.
type migration struct {
	// targets holds the UUIDs of the additional chassis.
	targets []string
	// nbCfg is the first that the targets can have seen only after their claim.
	nbCfg int64
}

// trackMigrations also takes up those that it finds under way, as the last monitor may not have announced them.
func (m *monitor) trackMigrations(changes []ovndb.Change) {
	for _, c := range changes {
		if c.Table == tableBinding && c.Old != nil && c.New.Empty("additional_chassis") {
			delete(m.migrations, c.Old.Text("logical_port"))
		}
	}
	for _, c := range changes {
		if c.Table == tableBinding && !c.New.Empty("additional_chassis") && c.Changed("additional_chassis") {
			next := m.sb.First(tableSBGlobal).Int("nb_cfg") + 1
			m.migrations[c.New.Text("logical_port")] = migration{targets: c.New.Set("additional_chassis"), nbCfg: next}
		}
	}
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
	for term.Err() == nil {
		current := m.nb.First(tableGlobal).Int("nb_cfg")
		if m.awaitedNbCfg() != current+1 {
			select {
			case <-term.Done():
			case <-m.needsRaise:
			}
			continue
		}
		raise := ovndb.Mutate(tableGlobal, ovndb.Increment("nb_cfg", 1), ovndb.Equal("nb_cfg", ovndb.Int(current)))
		_, err := m.nb.Transact(term, ovndb.Assert(lockName), raise)
		if err != nil && term.Err() == nil {
			m.Log.WithError(err).Warn("cannot raise nb_cfg for a live migration; retrying")
		}
		raisePause.Sleep(term, 1)
	}
}

// migrating reports whether a port's migration waits for its target.
func (m *monitor) migrating(port string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, waits := m.migrations[port]
	return waits
}
