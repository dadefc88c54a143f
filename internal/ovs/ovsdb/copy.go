package ovsdb

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Copy is a database in memory, which stands in for the server in a dry run. It knows [Insert], [Set], [Delete],
// and [Mutate] with [Add] and [Remove], each for a row named by its UUID, and checks no constraint. It is not
// safe for concurrent use.
type Copy struct {
	// Rows is by UUID.
	Rows     map[string]*Row
	schema   schema
	layouts  map[string]*layout
	inserted int
}

// Copy reads tables once. Its rows hold their [Table.Large] column too.
func (c *Conn) Copy(ctx context.Context, wanted map[string]Table) (*Copy, error) {
	found, err := c.schema(ctx)
	if err != nil {
		return nil, err
	}
	layouts, err := found.layouts(wanted)
	if err != nil {
		return nil, err
	}
	db := &Copy{Rows: map[string]*Row{}, schema: found, layouts: layouts}
	load := func(in *json.Decoder) error {
		return eachChange(in, layouts, tables{}.row, func(c Change) {
			row := c.New
			if large := row.layout.large; large != "" {
				row = db.with(row, large, c.toggled)
			}
			db.Rows[row.UUID] = row
		})
	}
	if err := c.monitor(ctx, c.opts.Database, layouts, nil, load, skip); err != nil {
		return nil, err
	}
	return db, nil
}

// Contents returns every row as one that came, as [Conn.Monitor] does.
func (db *Copy) Contents() []Change {
	changes := make([]Change, 0, len(db.Rows))
	for _, row := range db.Rows {
		changes = append(changes, Change{Table: row.Table(), New: row, toggled: row.datum(row.layout.large)})
	}
	return changes
}

// Transact carries out operations, and returns the UUIDs of the rows inserted, in order.
func (db *Copy) Transact(ops ...Op) (inserted []string, err error) {
	var references []string
	for _, op := range ops {
		if op.wire.Op == "insert" {
			db.inserted++
			uuid := fmt.Sprintf("00000000-0000-0000-0000-%012d", db.inserted)
			db.Rows[uuid], _ = db.layouts[op.wire.Table].build(uuid, nil, nil) // With no values, none is bad.
			inserted = append(inserted, uuid)
			references = append(references, Named(op.wire.UUIDName).members[0], Ref(uuid).members[0])
		}
	}
	names := strings.NewReplacer(references...)
	for _, op := range ops {
		if err := db.do(op.wire, names); err != nil {
			return nil, err
		}
	}
	return inserted, nil
}

func (db *Copy) do(op wireOp, names *strings.Replacer) error {
	target := Named(op.UUIDName)
	if len(op.Where) > 0 {
		target = op.Where[0].value
	}
	id, err := resolve(target, names)
	if err != nil {
		return err
	}
	uuid, _ := id.cut()
	row := db.Rows[uuid]
	if row == nil || op.Op == "delete" {
		delete(db.Rows, uuid)
		return nil
	}
	for column, value := range op.Row {
		d, err := resolve(value, names)
		if err != nil {
			return err
		}
		row = db.with(row, column, d)
	}
	for _, m := range op.Mutations {
		d, err := resolve(m.value, names)
		if err != nil {
			return err
		}
		t, _ := db.schema.column(op.Table, m.column)
		isMap := t.value != ""
		all := maps.Collect(row.datum(m.column).entries(isMap))
		for key, value := range d.entries(m.value.isMap) {
			if m.function == "delete" {
				delete(all, key)
				db.collect(t, key)
			} else if _, present := all[key]; !present {
				all[key] = value
			}
		}
		row = db.with(row, m.column, packMap(all, isMap))
	}
	db.Rows[uuid] = row
	return nil
}

// resolve turns a value that is to be sent into what the server would store.
func resolve(v Value, names *strings.Replacer) (datum, error) {
	text, err := v.MarshalJSON()
	if err != nil {
		return "", err
	}
	var value any
	if err := newDecoder(strings.NewReader(names.Replace(string(text)))).Decode(&value); err != nil {
		return "", err
	}
	return parseDatum(value)
}

// with returns a row with one column replaced, or added if it was not read.
func (db *Copy) with(row *Row, column string, d datum) *Row {
	next := &Row{UUID: row.UUID, layout: row.layout, values: slices.Clone(row.values)}
	if i := slices.Index(row.layout.columns, column); i >= 0 {
		next.values[i] = d
		return next
	}
	t, _ := db.schema.column(row.Table(), column)
	next.layout = new(*row.layout)
	next.layout.add(column, t)
	next.values = append(next.values, d)
	return next
}

// collect removes a row that lived only by its reference in a column of type t, and those that lived by it.
func (db *Copy) collect(t columnType, uuid string) {
	row := db.Rows[uuid]
	if t.key != typeUUID || row == nil || db.schema.Tables[row.Table()].IsRoot {
		return
	}
	delete(db.Rows, uuid)
	for i, t := range row.layout.types {
		for member := range row.values[i].entries(t.value != "") {
			db.collect(t, member)
		}
	}
}
