package ovnmgr

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

// localRetryMax is short, as a database on the same host has few clients to overwhelm it.
const localRetryMax = 2 * time.Second

// database is a connection, and who listens to it. Views and workers do not change once it runs.
type database struct {
	name    string
	client  *ovsdb.Client
	views   map[string][]*view
	workers []*worker

	mu sync.Mutex
	// lost is zero while there is a connection. Unlike the client's own state, it and loaded change only
	// once the events of a new connection have been queued.
	lost        time.Time
	loaded      bool
	connections uint64
}

func find(databases []*database, name string) *database {
	if i := slices.IndexFunc(databases, func(db *database) bool { return db.name == name }); i >= 0 {
		return databases[i]
	}
	return nil
}

func newDatabase(name string, cfg *config.Config, log *logrus.Entry) (*database, error) {
	db := &database{name: name, views: map[string][]*view{}, lost: time.Now()}
	opts := ovsdb.Options{
		Database: name, Timeout: cfg.OVN.Timeout, Probe: cfg.OVN.ProbeInterval, RetryMax: cfg.OVN.RetryMaxInterval, Log: log, OnUpdate: db.update,
	}
	var err error
	switch name {
	case ovsdb.OpenVSwitch:
		opts.Endpoints = []string{cfg.OVS.OVSDBConnection}
		opts.Timeout = cfg.OVS.OVSDBTimeout
		opts.RetryMax = localRetryMax
		opts.TLS, err = cfg.OVS.TLS()
	case ovsdb.Northbound:
		opts.Endpoints = cfg.OVN.Northbound.Endpoints
		opts.TLS, err = cfg.OVN.Northbound.TLS()
	default:
		opts.Endpoints = cfg.OVN.Southbound.Endpoints
		opts.TLS, err = cfg.OVN.Southbound.TLS()
	}
	if err == nil && len(opts.Endpoints) == 0 {
		err = fmt.Errorf("[ovn] ovn_nb_connection names no server, and an extension needs %s", name)
	}
	db.client = ovsdb.New(opts)
	return db, err
}

func (db *database) update(u ovsdb.Update) {
	for _, change := range u.Changes {
		for _, v := range db.views[change.Table] {
			v.rowChanged(change.Row().UUID)
		}
	}
	if u.Reload {
		for _, w := range db.workers {
			w.checkSchema(db)
		}
	}
	db.mu.Lock()
	if u.Reload {
		db.lost = time.Time{}
		db.loaded = true
		db.connections++
	} else if !u.State.Connected && db.lost.IsZero() {
		db.lost = time.Now()
	}
	db.mu.Unlock()
	for _, w := range db.workers {
		w.Bell.Ring()
	}
}

func (db *database) outOfTouch() time.Duration {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.lost.IsZero() {
		return 0
	}
	return max(time.Since(db.lost), 1)
}

func (db *database) isLoaded() bool {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.loaded
}

// isCurrent reports whether all that the selections ask for has arrived, and has been queued.
func (db *database) isCurrent() bool { return db.client.Settled() && db.outOfTouch() == 0 }

func (db *database) status() control.OVNDatabase {
	state := db.client.State()
	s := control.OVNDatabase{Name: db.name, Connected: state.Connected, Endpoint: state.Endpoint}
	if state.Err != nil {
		s.Problem = state.Err.Error()
	}
	for table := range db.views {
		s.Rows += len(db.client.Rows(table))
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	s.Connections = db.connections
	return s
}
