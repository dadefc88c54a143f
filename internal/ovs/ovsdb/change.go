package ovsdb

import (
	"encoding/json"
	"fmt"
)

// Change is a row that came (Old is nil), went (New is nil) or changed. A row also comes and goes by
// starting and ceasing to meet the conditions.
type Change struct {
	Table    string
	Old, New *Row
	toggled  datum
}

// Row returns the row as it was last seen.
func (c Change) Row() *Row {
	if c.New != nil {
		return c.New
	}
	return c.Old
}

// Changed reports whether a column differs. Every column of a row that came or went does.
func (c Change) Changed(column string) bool {
	return c.Old == nil || c.New == nil || c.Old.datum(column) != c.New.datum(column)
}

// Toggled returns the members that came into the [Table.Large] column or left it: all of them for a row that
// came, and none for one that went. If nothing else changed, Old and New are the same pointer.
func (c Change) Toggled() []string { return c.toggled.members() }

// tables holds rows by table and UUID.
type tables map[string]map[string]*Row

func newTables(layouts map[string]*layout) tables {
	t := tables{}
	for table := range layouts {
		t[table] = map[string]*Row{}
	}
	return t
}

func (t tables) row(table, uuid string) *Row { return t[table][uuid] }

func (t tables) apply(changes []Change) {
	for _, c := range changes {
		if c.New == nil {
			delete(t[c.Table], c.Old.UUID)
		} else {
			t[c.Table][c.New.UUID] = c.New
		}
	}
}

// readChanges puts the rows that went first, so that an index by name survives a row's replacement.
func readChanges(in *json.Decoder, layouts map[string]*layout, held func(table, uuid string) *Row) ([]Change, error) {
	var gone, others []Change
	err := eachChange(in, layouts, held, func(c Change) {
		if c.New == nil {
			gone = append(gone, c)
		} else {
			others = append(others, c)
		}
	})
	return append(gone, others...), err
}

// eachChange reads <table-updates2>, and reports what differs from the rows held.
func eachChange(in *json.Decoder, layouts map[string]*layout, held func(table, uuid string) *Row, each func(Change)) error {
	return members(in, func(table string) error {
		l := layouts[table]
		if l == nil {
			return skip(in)
		}
		return members(in, func(uuid string) error {
			c, err := l.readChange(in, uuid, held(table, uuid))
			if err != nil {
				return err
			}
			if c.Old != c.New || c.toggled != "" {
				each(c)
			}
			return nil
		})
	})
}

// readChange reads <row-update2>. If the row's columns stay as they are, New is old.
func (l *layout) readChange(in *json.Decoder, uuid string, old *Row) (Change, error) {
	c := Change{Table: l.table, Old: old}
	var sent struct{ Initial, Insert, Modify wireRow }
	err := in.Decode(&sent)
	if err != nil {
		return c, err
	}
	var columns wireRow
	var base *Row
	switch {
	case sent.Initial != nil:
		columns = sent.Initial
	case sent.Insert != nil:
		columns = sent.Insert
	case sent.Modify == nil:
		return c, nil
	case old == nil:
		return c, fmt.Errorf("the server changed row %s of %s, which it never sent", uuid, l.table)
	default:
		columns = sent.Modify
		base = old
		uuid = old.UUID // so that the versions of a row share one string
	}
	c.New, err = l.build(uuid, base, columns)
	if err != nil {
		return c, err
	}
	if old != nil && old.equal(c.New) {
		c.New = old
	}
	if value, ok := columns[l.large]; ok && l.large != "" {
		c.toggled, err = parseDatum(value)
	}
	return c, err
}
