// Package ovnmgr gives the OVN agent's extensions their rows, over one connection to each database that any of
// them needs. Package extrun runs each of them on a queue of its own.
//
// A queue holds the rows that have changed rather than the changes, and so never outgrows the rows.
// A Manager is safe for concurrent use.
package ovnmgr

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/agent/internal/extrun"
	"github.com/l2agent/l2agent/extensions/ovn"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/extapi/ovnhost"
	"github.com/l2agent/l2agent/internal/extapi/sealed"
	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

var databaseNames = []string{ovsdb.OpenVSwitch, ovsdb.Northbound, ovsdb.Southbound}

// Member is an enabled extension.
type Member struct {
	Extension ovn.Extension
	tables    []*ovnhost.Table
}

// Load makes the extensions that cfg enables, in its order, gives them their options and asks for their tables.
func Load(cfg *config.Config, definitions []ovn.Definition) ([]Member, error) {
	picked, err := extrun.Pick(cfg, definitions)
	errs := []error{err}
	var members []Member
	for _, ext := range picked {
		if err := extrun.Configure(cfg, ext); err != nil {
			errs = append(errs, err)
			continue
		}
		m, err := declare(ext)
		if err != nil {
			errs = append(errs, fmt.Errorf("extension %s: %w", ext.Name(), err))
		}
		members = append(members, m)
	}
	return members, errors.Join(errs...)
}

func declare(ext ovn.Extension) (Member, error) {
	m := Member{Extension: ext}
	for _, declaration := range ext.Tables() {
		t := sealed.Open(&declaration)
		err := t.Err
		if t.Name == "" || !slices.Contains(databaseNames, t.Database) {
			err = errors.New("it needs a Name, and ovn.Local, ovn.Northbound or ovn.Southbound as its Database")
		} else if err == nil {
			err = checkConditions(t, t.Where)
		}
		if err != nil {
			return m, fmt.Errorf("table %q: %w", t.Name, err)
		}
		m.tables = append(m.tables, t)
	}
	return m, nil
}

// Manager joins the databases and the extensions.
type Manager struct {
	cfg       *config.Config
	log       *logrus.Entry
	databases []*database
	workers   []*worker
	// changed is called when Status may have changed for the better. It must not block.
	changed func()
}

// New returns a manager that calls no extension and connects to nothing until Run.
func New(cfg *config.Config, members []Member, log *logrus.Entry, changed func()) (*Manager, error) {
	m := &Manager{cfg: cfg, log: log, changed: changed}
	for _, name := range databaseNames {
		needs := func(member Member) bool {
			return slices.ContainsFunc(member.tables, func(t *ovnhost.Table) bool { return t.Database == name })
		}
		if slices.ContainsFunc(members, needs) {
			db, err := newDatabase(name, cfg, log)
			if err != nil {
				return nil, err
			}
			m.databases = append(m.databases, db)
		}
	}
	for _, member := range members {
		m.workers = append(m.workers, newWorker(m, member))
	}
	return m, nil
}

// Run serves the queues until ctx ends. It waits no longer than the deadline for a stuck extension.
func (m *Manager) Run(ctx context.Context) {
	var workers, connections sync.WaitGroup
	for _, w := range m.workers {
		workers.Go(func() { w.run(ctx) })
		w.AwaitFirstTry(ctx)
	}
	// The connections outlive the extensions, whose Stop may need them.
	connected, disconnect := context.WithCancel(context.WithoutCancel(ctx))
	for _, db := range m.databases {
		connections.Go(func() { db.client.Run(connected) })
	}
	<-ctx.Done()
	workers.Wait()
	disconnect()
	connections.Wait()
}

// Databases lists those that are needed.
func (m *Manager) Databases() []control.OVNDatabase {
	list := []control.OVNDatabase{}
	for _, db := range m.databases {
		list = append(list, db.status())
	}
	return list
}

// Extensions lists them in their configured order.
func (m *Manager) Extensions() []control.OVNExtension {
	list := []control.OVNExtension{}
	for _, w := range m.workers {
		list = append(list, w.status())
	}
	return list
}
