package ovsdb

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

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
	// Op and Table are those of the operation at fault, if it was one.
	Op    string `json:"-"`
	Table string `json:"-"`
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

// Transact runs operations, all or none. After an error that is not an [*Error], the outcome is unknown.
func (c *Conn) Transact(ctx context.Context, ops ...Op) ([]Result, error) {
	database := c.opts.Database
	params := []any{database}
	for _, op := range ops {
		params = append(params, op.wire)
	}
	var answers []wireResult
	err := c.call(ctx, "transact", params, func(in *json.Decoder) error { return in.Decode(&answers) })
	if err != nil {
		return nil, fmt.Errorf("transaction on %s: %w", database, err)
	}
	for i, answer := range answers {
		refusal := &answer.Error
		switch {
		case refusal.Code == "":
		case i < len(ops):
			refusal.Op = ops[i].wire.Op
			refusal.Table = ops[i].wire.Table
			return nil, fmt.Errorf("%s refused %s: %w", database, strings.TrimSpace(refusal.Op+" "+refusal.Table), refusal)
		default: // A failure of the commit itself comes after the operations' results.
			return nil, fmt.Errorf("%s refused the transaction: %w", database, refusal)
		}
	}
	if len(answers) != len(ops) {
		return nil, fmt.Errorf("%s gave %d results for %d operations", database, len(answers), len(ops))
	}
	results := make([]Result, len(ops))
	for i, answer := range answers {
		results[i], err = answer.result(ops[i].wire)
		if err != nil {
			return nil, err
		}
	}
	return results, nil
}

// Lost reports whether a request's error comes of the connection having ended.
func (c *Conn) Lost(err error) bool {
	_, refused := errors.AsType[*Error](err)
	return err != nil && !refused && c.Err() != nil
}

func (w wireResult) result(op wireOp) (Result, error) {
	result := Result{Count: w.Count, UUID: w.UUID[1]}
	l := &layout{table: op.Table, columns: op.Columns, types: make([]columnType, len(op.Columns))}
	for _, columns := range w.Rows {
		uuid, _ := parseAtom(columns["_uuid"])
		row, err := l.build(uuid, nil, columns)
		if err != nil {
			return Result{}, fmt.Errorf("select from %s: %w", op.Table, err)
		}
		result.Rows = append(result.Rows, row)
	}
	return result, nil
}
