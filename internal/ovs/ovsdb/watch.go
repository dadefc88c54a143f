package ovsdb

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"
)

// Where chooses the rows to watch. The zero value is all of them.
type Where struct {
	some    bool
	clauses []Clause
}

// AnyOf chooses the rows that meet at least one clause, and so none if there is no clause. OVSDB has no "and"
// for monitors. A clause on a column that the server lacks, or that has another type, is met by no row.
func AnyOf(clauses ...Clause) Where { return Where{some: true, clauses: slices.Clone(clauses)} }

// Watch is one user's interest in a table.
type Watch struct {
	client  *Client
	table   string
	columns []string
	where   Where // under client.mu
}

// Watch adds to what the client holds, which is the union of its watches' columns and rows: a user also sees
// those that another asked for. Tables and columns that the server lacks stay empty. It panics after Run.
func (c *Client) Watch(table string, where Where, columns ...string) *Watch {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.started {
		panic("ovsdb: Watch after Run")
	}
	w := &Watch{client: c, table: table, columns: slices.Clone(columns), where: where}
	c.watches = append(c.watches, w)
	return w
}

// SetWhere changes the watch's rows, now or at the next connection. It does not wait: see [Client.Settled].
// Repeating the present condition does nothing.
func (w *Watch) SetWhere(where Where) {
	c := w.client
	c.mu.Lock()
	defer c.mu.Unlock()
	same := func(a, b Clause) bool {
		return a.column == b.column && a.function == b.function && a.value.isMap == b.value.isMap && slices.Equal(a.value.members, b.value.members)
	}
	if where.some != w.where.some || !slices.EqualFunc(where.clauses, w.where.clauses, same) {
		w.where = where
		c.wanted++
		c.rewatch.Ring()
	}
}

// watchedLayouts returns the watched tables and columns that a schema has.
func (c *Client) watchedLayouts(s schema) map[string]*layout {
	layouts := map[string]*layout{}
	for _, w := range c.watches {
		if _, ok := s.Tables[w.table]; !ok {
			c.opts.Log.WithField("table", w.table).Info("the server's schema has no such table; it stays empty")
			continue
		}
		l := layouts[w.table]
		if l == nil {
			l = &layout{table: w.table, columns: []string{}}
			layouts[w.table] = l
		}
		for _, column := range w.columns {
			if t, ok := s.column(w.table, column); !ok {
				c.opts.Log.WithFields(logrus.Fields{"table": w.table, "column": column}).Debug("the server's schema has no such column; it stays empty")
			} else if column != "_uuid" && !slices.Contains(l.columns, column) {
				l.add(column, t)
			}
		}
	}
	return layouts
}

// conditions returns the JSON of each table's condition, and the count of changes that they reflect.
func (c *Client) conditions(s schema) (map[string]json.RawMessage, uint64) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	clauses := map[string][]string{}
	whole := map[string]bool{} // by watched table, whether every row is
	for _, w := range c.watches {
		whole[w.table] = whole[w.table] || !w.where.some
		for _, clause := range w.where.clauses {
			t, ok := s.column(w.table, clause.column)
			if !ok {
				continue
			}
			text, err := clause.MarshalJSON()
			if err != nil || !clause.value.fits(t) {
				c.opts.Log.WithFields(logrus.Fields{"table": w.table, "column": clause.column}).Warn("a condition's value does not fit its column; no row meets it")
				continue
			}
			clauses[w.table] = append(clauses[w.table], string(text))
		}
	}
	conditions := map[string]json.RawMessage{}
	for table, all := range whole {
		if _, ok := s.Tables[table]; !ok {
			continue
		}
		list := slices.Compact(slices.Sorted(slices.Values(clauses[table])))
		if all {
			list = []string{"true"}
		} else if len(list) == 0 {
			list = []string{"false"}
		}
		conditions[table] = json.RawMessage("[" + strings.Join(list, ",") + "]")
	}
	return conditions, c.wanted
}
