package ovsdb

import (
	"errors"
	"maps"
	"slices"
)

var errInvalidValue = errors.New("a value holds a malformed UUID, a NUL or text that is not UTF-8")

// Columns holds values by column.
type Columns map[string]Value

// Op is one operation of a transaction. Its clauses must all hold; with none, it takes every row.
type Op struct {
	wire wireOp
}

type wireOp struct {
	Op        string    `json:"op"`
	Table     string    `json:"table,omitzero"`
	Where     []Clause  `json:"where,omitzero"`
	Row       Columns   `json:"row,omitzero"`
	Rows      []Columns `json:"rows,omitzero"`
	Columns   []string  `json:"columns,omitzero"`
	Mutations []Clause  `json:"mutations,omitzero"`
	UUIDName  string    `json:"uuid-name,omitzero"`
	Until     string    `json:"until,omitzero"`
	Timeout   *int      `json:"timeout,omitzero"`
	Lock      string    `json:"lock,omitzero"`
}

func on(op, table string, where []Clause) wireOp {
	return wireOp{Op: op, Table: table, Where: append([]Clause{}, where...)}
}

// Insert adds a row. Other operations can refer to it by [Named], unless name is empty.
func Insert(table, name string, row Columns) Op {
	if row == nil {
		row = Columns{}
	}
	return Op{wireOp{Op: "insert", Table: table, UUIDName: name, Row: row}}
}

// Set replaces columns. Matching no row is no error: see Result.Count, or [Exists].
func Set(table string, row Columns, where ...Clause) Op {
	op := on("update", table, where)
	op.Row = row
	return Op{op}
}

// Delete removes rows.
func Delete(table string, where ...Clause) Op { return Op{on("delete", table, where)} }

// Select reads rows, watched or not.
func Select(table string, columns []string, where ...Clause) Op {
	op := on("select", table, where)
	op.Columns = slices.Compact(slices.Sorted(slices.Values(append([]string{"_uuid"}, columns...))))
	return Op{op}
}

// Exists fails the transaction, with the code "timed out", unless a row matches.
func Exists(table string, where ...Clause) Op {
	op := on("wait", table, where)
	op.Until = "!="
	op.Columns = []string{"_uuid"}
	op.Rows = []Columns{}
	op.Timeout = new(0)
	return Op{op}
}

// Assert fails the transaction, with the code "not owner", unless the connection holds a lock.
func Assert(lock string) Op { return Op{wireOp{Op: "assert", Lock: lock}} }

// Mutation edits a column in place.
type Mutation []Clause

// Mutate edits rows.
func Mutate(table string, mutation Mutation, where ...Clause) Op {
	op := on("mutate", table, where)
	op.Mutations = append([]Clause{}, mutation...)
	return Op{op}
}

// Add puts members into a set.
func Add(column string, v Value) Mutation { return Mutation{{column, "insert", v}} }

// Remove takes members out of a set, or keys, given as [Text], out of a map.
func Remove(column string, v Value) Mutation { return Mutation{{column, "delete", v}} }

// Increment adds to an integer.
func Increment(column string, by int64) Mutation { return Mutation{{column, "+=", Int(by)}} }

// SetKeys sets some keys of a map, and leaves the others.
func SetKeys(column string, m map[string]string) Mutation {
	return append(Remove(column, Text(slices.Collect(maps.Keys(m))...)), Add(column, Map(m))...)
}
