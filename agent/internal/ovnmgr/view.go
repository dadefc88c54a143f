package ovnmgr

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/l2agent/l2agent/internal/extapi/ovnhost"
	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

// view is one declared table: its share of the connection's rows, and what its handler has been told.
type view struct {
	*ovnhost.Table
	w     *worker
	db    *database
	watch *ovsdb.Watch

	// selecting keeps where and the watch alike.
	selecting sync.Mutex
	where     atomic.Pointer[[]ovnhost.Condition]
	// delivered holds each row as the handler knows it. It is under w.mu.
	delivered map[string]*ovsdb.Row
}

var _ ovnhost.View = (*view)(nil)

func newView(w *worker, db *database, t *ovnhost.Table) *view {
	v := &view{Table: t, w: w, db: db, delivered: map[string]*ovsdb.Row{}, watch: db.client.Watch(t.Name, forServer(t.Where), t.Columns...)}
	v.where.Store(&t.Where)
	db.views[t.Name] = append(db.views[t.Name], v)
	t.Attach(v)
	return v
}

func forServer(conditions []ovnhost.Condition) ovsdb.Where {
	var clauses []ovsdb.Clause
	for _, c := range conditions {
		if c.All {
			return ovsdb.Where{}
		}
		clauses = append(clauses, c.Clause)
	}
	return ovsdb.AnyOf(clauses...)
}

// checkConditions holds also for an extension that has a table to itself, so that a second one cannot break it.
func checkConditions(t *ovnhost.Table, conditions []ovnhost.Condition) error {
	for _, c := range conditions {
		if !c.All && c.Column != "_uuid" && !slices.Contains(t.Columns, c.Column) {
			return fmt.Errorf("a condition names the column %s; add a field for it to the row type", c.Column)
		}
	}
	return nil
}

// shared reports whether the connection also holds rows that others have selected.
func (v *view) shared() bool { return len(v.db.views[v.Name]) > 1 }

func (v *view) shows(row *ovsdb.Row) bool {
	return row != nil && (!v.shared() || slices.ContainsFunc(*v.where.Load(), func(c ovnhost.Condition) bool { return c.All || c.Holds(row) }))
}

// Select implements the table's method.
func (v *view) Select(conditions []ovnhost.Condition) {
	if err := checkConditions(v.Table, conditions); err != nil {
		panic(fmt.Sprintf("table %s: %v", v.Name, err))
	}
	v.selecting.Lock()
	defer v.selecting.Unlock()
	same := func(a, b ovnhost.Condition) bool { return a.All == b.All && a.Column == b.Column && a.Test == b.Test }
	if slices.EqualFunc(conditions, *v.where.Load(), same) {
		return
	}
	v.where.Store(&conditions)
	// The server says nothing of rows that it has already sent for another.
	if v.shared() {
		for _, row := range v.db.client.Rows(v.Name) {
			v.rowChanged(row.UUID)
		}
	}
	v.watch.SetWhere(forServer(conditions))
}

// Row implements the table's method.
func (v *view) Row(uuid string) *ovsdb.Row {
	if row := v.db.client.Row(v.Name, uuid); v.shows(row) {
		return row
	}
	return nil
}

// Rows implements the table's method.
func (v *view) Rows() []*ovsdb.Row {
	return slices.DeleteFunc(v.db.client.Rows(v.Name), func(row *ovsdb.Row) bool { return !v.shows(row) })
}

// Exists implements the table's method.
func (v *view) Exists() bool { return v.db.client.Has(v.Name, "_uuid") }

// rowChanged queues a row, unless the handler knows it as it is.
func (v *view) rowChanged(uuid string) {
	if v.Deliver == nil {
		return
	}
	w := v.w
	key := rowKey{v, uuid}
	w.mu.Lock()
	defer w.mu.Unlock()
	if v.Row(uuid) == v.delivered[uuid] && w.delivering != key {
		w.events.Remove(key)
		return
	}
	w.events.Add(key)
}

// checkSchema names what the server's schema should have, and has not.
func (v *view) checkSchema() error {
	if !v.Exists() {
		if v.Optional {
			return nil
		}
		return fmt.Errorf("%s has no table %s; upgrade it, or remove the extension", v.Database, v.Name)
	}
	for _, column := range v.Required {
		if !v.db.client.Has(v.Name, column) {
			return fmt.Errorf("%s has no column %s in %s; upgrade it, or remove the extension", v.Database, column, v.Name)
		}
	}
	return nil
}
