package ovn

import (
	"maps"
	"strings"

	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

const newPrefix = "@"

// NewUUID names a row that a transaction inserts, within that transaction. The name is made of letters, digits
// and underscores, and begins with a letter.
func NewUUID(name string) UUID { return UUID(newPrefix + name) }

// Operation is one step of [API.Transact].
type Operation struct{ ops []ovsdb.Op }

// Change is an edit of one column. Those made by Set and Clear come before the others of their operation.
type Change struct {
	columns  ovsdb.Columns
	mutation ovsdb.Mutation
}

// Set makes v the only value of a column.
func Set[A Atom](column string, v A) Change { return Change{columns: ovsdb.Columns{column: value(v)}} }

// Clear empties an optional column or a set.
func Clear(column string) Change { return Change{columns: ovsdb.Columns{column: {}}} }

// Add puts a member into a set.
func Add[A Atom](column string, v A) Change { return Change{mutation: ovsdb.Add(column, value(v))} }

// Remove takes a member out of a set.
func Remove[A Atom](column string, v A) Change {
	return Change{mutation: ovsdb.Remove(column, value(v))}
}

// Increment adds one to an integer.
func Increment(column string) Change { return Change{mutation: ovsdb.Increment(column, 1)} }

// SetKey sets one key of a map of strings, and leaves the others.
func SetKey(column, key, v string) Change {
	return Change{mutation: ovsdb.SetKeys(column, map[string]string{key: v})}
}

// RemoveKey takes one key out of a map of strings.
func RemoveKey(column, key string) Change { return Remove(column, key) }

func merge(changes []Change) Change {
	all := Change{columns: ovsdb.Columns{}}
	for _, c := range changes {
		maps.Copy(all.columns, c.columns)
		all.mutation = append(all.mutation, c.mutation...)
	}
	return all
}

// Insert adds a row, under an id from [NewUUID]. In most tables the same transaction must refer to it, or
// the server drops it.
func Insert(table string, id UUID, changes ...Change) Operation {
	all := merge(changes)
	ops := []ovsdb.Op{ovsdb.Insert(table, strings.TrimPrefix(string(id), newPrefix), all.columns)}
	if len(all.mutation) > 0 {
		ops = append(ops, ovsdb.Mutate(table, all.mutation, is(id)))
	}
	return Operation{ops}
}

// Update edits a row. If the row is gone, the transaction fails.
func Update(table string, id UUID, changes ...Change) Operation {
	all := merge(changes)
	ops := []ovsdb.Op{ovsdb.Exists(table, is(id))}
	if len(all.columns) > 0 {
		ops = append(ops, ovsdb.Set(table, all.columns, is(id)))
	}
	if len(all.mutation) > 0 {
		ops = append(ops, ovsdb.Mutate(table, all.mutation, is(id)))
	}
	return Operation{ops}
}

// Delete removes a row, if it is still there.
func Delete(table string, id UUID) Operation {
	return Operation{[]ovsdb.Op{ovsdb.Delete(table, is(id))}}
}

func is(id UUID) ovsdb.Clause { return ovsdb.Equal("_uuid", value(id)) }
