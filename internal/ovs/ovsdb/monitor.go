package ovsdb

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

var errEarlyUpdate = errors.New("the server sent changes before the first contents")

// Table says what to read of a table. The server's schema must have all of it.
type Table struct {
	Columns []string
	// Large names one more column: a set so large that to rewrite it for each member that comes or goes would
	// cost too much. A monitor's rows leave it out, and [Change.Toggled] says how it changed.
	Large string
}

// Monitor follows whole tables, for as long as its connection lasts. It belongs to one goroutine.
type Monitor struct {
	conn    *Conn
	updates chan []Change
}

// Monitor returns every row of the tables as one that came, and the way to their later changes. A connection
// can have one monitor, and stands still while an update waits for [Monitor.Next].
func (c *Conn) Monitor(ctx context.Context, wanted map[string]Table) ([]Change, *Monitor, error) {
	found, err := c.schema(ctx)
	if err != nil {
		return nil, nil, err
	}
	layouts, err := found.layouts(wanted)
	if err != nil {
		return nil, nil, err
	}
	m := &Monitor{conn: c, updates: make(chan []Change)}
	var contents []Change
	var rows tables
	load := func(in *json.Decoder) (err error) {
		rows = newTables(layouts)
		contents, err = readChanges(in, layouts, rows.row)
		rows.apply(contents)
		return err
	}
	update := func(in *json.Decoder) error {
		if rows == nil {
			return errEarlyUpdate
		}
		changes, err := readChanges(in, layouts, rows.row)
		if err != nil {
			return err
		}
		rows.apply(changes)
		select {
		case m.updates <- changes:
		case <-c.Done():
		}
		return nil
	}
	if err := c.monitor(ctx, c.opts.Database, layouts, nil, load, update); err != nil {
		return nil, nil, err
	}
	return contents, m, nil
}

// Next waits for an update, which holds whole transactions. Rows that went come first. It fails when the
// connection ends.
func (m *Monitor) Next() ([]Change, error) {
	select {
	case changes := <-m.updates:
		return changes, nil
	case <-m.conn.Done():
		return nil, m.conn.Err()
	}
}

func (s schema) layouts(wanted map[string]Table) (map[string]*layout, error) {
	layouts := map[string]*layout{}
	for name, table := range wanted {
		l := &layout{table: name, large: table.Large}
		for _, column := range table.Columns {
			t, ok := s.column(name, column)
			if !ok {
				return nil, fmt.Errorf("the server's schema has no column %s in table %s", column, name)
			}
			l.add(column, t)
		}
		layouts[name] = l
	}
	return layouts, nil
}

type monitorRequest struct {
	Columns []string        `json:"columns,omitzero"`
	Where   json.RawMessage `json:"where,omitzero"`
}

// monitor subscribes to a database. The reader runs load for the first contents, and update for each change.
func (c *Conn) monitor(ctx context.Context, database string, layouts map[string]*layout, conditions map[string]json.RawMessage, load, update decode) error {
	requests := map[string][]monitorRequest{}
	for table, l := range layouts {
		columns := l.columns
		if l.large != "" {
			columns = append(slices.Clip(columns), l.large)
		}
		requests[table] = []monitorRequest{{Columns: columns, Where: conditions[table]}}
	}
	c.mu.Lock()
	c.monitors[database] = update
	c.mu.Unlock()
	return c.call(ctx, "monitor_cond", []any{database, database, requests}, load)
}

// readUpdate reads the parameters of update2: the monitor's name, and the changes.
func (c *Conn) readUpdate(in *json.Decoder) error {
	if err := delimiter(in, '['); err != nil {
		return err
	}
	var name string
	if err := in.Decode(&name); err != nil {
		return err
	}
	c.mu.Lock()
	update := c.monitors[name]
	c.mu.Unlock()
	if update == nil {
		return fmt.Errorf("the server sent changes for the unknown monitor %.40q", name)
	}
	if err := update(in); err != nil {
		return err
	}
	return delimiter(in, ']')
}
