package ovsdb

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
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
	op.Until, op.Columns, op.Rows, op.Timeout = "!=", []string{"_uuid"}, []Columns{}, new(int)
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

// Result is what an operation gave.
type Result struct {
	// Count is the number of rows that Set, Mutate or Delete matched.
	Count int
	// UUID is that of the row of an Insert.
	UUID string
	// Rows are those of a Select.
	Rows []*Row
}

// Error is the server's refusal. Nothing of the transaction was done.
type Error struct {
	Code    string `json:"error"`
	Details string `json:"details"`
}

func (e *Error) Error() string {
	if e.Details == "" {
		return e.Code
	}
	return e.Code + ": " + e.Details
}

type wireResult struct {
	Error
	Count int       `json:"count"`
	UUID  [2]string `json:"uuid"`
	Rows  []wireRow `json:"rows"`
}

// Transact runs operations, all or none. Without a connection it fails at once. After an error that is not an
// [*Error], the outcome is unknown. On return, the client's rows are at least as new as the transaction.
func (c *Client) Transact(ctx context.Context, ops ...Op) ([]Result, error) {
	c.mu.RLock()
	conn, err := c.conn, c.state.Err
	c.mu.RUnlock()
	if conn == nil {
		return nil, err
	}
	params := []any{c.opts.Database}
	for _, op := range ops {
		params = append(params, op.wire)
	}
	var answers []wireResult
	if err := conn.call(ctx, "transact", params, func(in *json.Decoder) error { return in.Decode(&answers) }); err != nil {
		if conn.ctx.Err() != nil {
			return nil, c.disconnected(err)
		}
		return nil, fmt.Errorf("transaction on %s: %w", c.opts.Database, err)
	}
	// A failure of the commit itself comes after the operations' results.
	for i, answer := range answers {
		if answer.Code != "" && i < len(ops) {
			return nil, fmt.Errorf("%s refused %s: %w", c.opts.Database, strings.TrimSpace(ops[i].wire.Op+" "+ops[i].wire.Table), &answer.Error)
		} else if answer.Code != "" {
			return nil, fmt.Errorf("%s refused the transaction: %w", c.opts.Database, &answer.Error)
		}
	}
	if len(answers) != len(ops) {
		return nil, fmt.Errorf("%s gave %d results for %d operations", c.opts.Database, len(answers), len(ops))
	}
	results := make([]Result, len(ops))
	for i, answer := range answers {
		results[i] = Result{Count: answer.Count, UUID: answer.UUID[1]}
		l := &layout{columns: ops[i].wire.Columns, types: make([]columnType, len(ops[i].wire.Columns))}
		for _, columns := range answer.Rows {
			uuid, _ := parseAtom(columns["_uuid"])
			row, err := l.build(uuid, nil, columns)
			if err != nil {
				return nil, fmt.Errorf("select from %s: %w", ops[i].wire.Table, err)
			}
			results[i].Rows = append(results[i].Rows, row)
		}
	}
	return results, nil
}
