package vswitch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

// Tx gathers writes. Each method compares what is asked with the mirror, as earlier
// methods of the same Tx would leave it, and adds only the operations needed.
//
// A request that cannot be met, such as a port on a missing bridge, is left out so
// that it does not stop the others, and [Tx.Commit] reports it.
type Tx struct {
	s           *Switch
	ops         []ovsdb.Op
	refused     []error
	rows        int // inserted so far
	reconfigure bool

	// The state that ops lead to, where it differs from the mirror. The UUID of
	// a new row is its name within the transaction.
	bridges map[string]*Bridge   // by name
	ports   map[string]*portPlan // by name; nil once deleted
	// Changes to each bridge's ports, by its name. They go out together, as
	// every mutation of that column costs the server its whole length.
	joining, leaving map[string][]string
}

// Begin starts a transaction, which is good for one Commit.
func (s *Switch) Begin() *Tx {
	return &Tx{
		s: s, bridges: map[string]*Bridge{}, ports: map[string]*portPlan{},
		joining: map[string][]string{}, leaving: map[string][]string{},
	}
}

// Empty reports whether Commit would have nothing to write or to report.
func (tx *Tx) Empty() bool { return !tx.writes() && len(tx.refused) == 0 }

func (tx *Tx) writes() bool { return len(tx.ops) > 0 || len(tx.leaving) > 0 || tx.reconfigure }

// Reconfigure has the switch go over all rows even if none changes. Only then does it try a refused port again.
func (tx *Tx) Reconfigure() { tx.reconfigure = true }

func (tx *Tx) refuse(format string, args ...any) {
	tx.refused = append(tx.refused, fmt.Errorf(format, args...))
}

// insert adds a row and returns the name that stands for its UUID.
func (tx *Tx) insert(table string, row ovsdb.Columns) string {
	tx.rows++
	name := "row" + strconv.Itoa(tx.rows)
	tx.ops = append(tx.ops, ovsdb.Insert(table, name, row))
	return name
}

// edit changes a row. If the row has gone by then, nothing happens.
func (tx *Tx) edit(table, uuid string, columns ovsdb.Columns, mutations ovsdb.Mutation) {
	if len(columns) > 0 {
		tx.ops = append(tx.ops, ovsdb.Set(table, columns, byUUID(uuid)))
	}
	if len(mutations) > 0 {
		tx.ops = append(tx.ops, ovsdb.Mutate(table, mutations, byUUID(uuid)))
	}
}

// Commit writes the transaction and returns once the mirror shows it.
// ovs-vswitchd has applied it when System().CurCfg >= cfg. With nothing to
// write, Commit does not touch the database and cfg is 0.
//
// An error with a cfg above 0 names the requests that were left out of a write
// that otherwise succeeded. After a timeout or a lost connection the write may
// or may not have happened: ask for the same again.
func (tx *Tx) Commit(ctx context.Context) (cfg int, err error) {
	if !tx.writes() {
		return 0, errors.Join(tx.refused...)
	}
	ctx, cancel := context.WithTimeout(ctx, tx.s.opts.Timeout)
	defer cancel()
	cfg, err = tx.write(ctx)
	if err != nil {
		tx.refuse("write to OVSDB: %w", err)
	}
	return cfg, errors.Join(tx.refused...)
}

func (tx *Tx) write(ctx context.Context) (cfg int, err error) {
	s := tx.s
	s.mu.RLock()
	conn := s.conn
	root := s.mirror.root
	err = s.err
	s.mu.RUnlock()
	if err != nil {
		return 0, err
	}

	ops := slices.Clone(tx.ops)
	joined := slices.Sorted(maps.Keys(tx.joining))
	for _, name := range joined {
		ops = append(ops, ovsdb.Mutate(tableBridge, ovsdb.Add("ports", ovsdb.RefOrNamed(tx.joining[name]...)), byUUID(tx.bridges[name].UUID)))
	}
	for name, ports := range tx.leaving {
		ops = append(ops, ovsdb.Mutate(tableBridge, ovsdb.Remove("ports", ovsdb.RefOrNamed(ports...)), byUUID(tx.bridges[name].UUID)))
	}
	if s.opts.DryRun {
		return s.writeCopy(ops)
	}
	ops = append(ops,
		ovsdb.Mutate(tableSystem, ovsdb.Increment("next_cfg", 1), byUUID(root)),
		ovsdb.Select(tableSystem, []string{"next_cfg"}, byUUID(root)))

	results, err := conn.Transact(ctx, ops...)
	if err != nil {
		return 0, explain(ctx, conn, err)
	}
	rows := results[len(ops)-1].Rows
	if len(rows) != 1 {
		return 0, errors.New("the database was emptied meanwhile")
	}
	for i, name := range joined {
		if results[len(tx.ops)+i].Count == 0 {
			tx.refuse("add ports to bridge %s: %w", name, ErrNoBridge)
		}
	}
	cfg = int(rows[0].Int("next_cfg"))
	if err := s.awaitMirrored(ctx, conn, cfg); err != nil {
		return 0, err
	}
	return cfg, nil
}

// explain puts a transaction's failure in the terms of this package's callers.
func explain(ctx context.Context, conn *ovsdb.Conn, err error) error {
	refusal, refused := errors.AsType[*ovsdb.Error](err)
	switch {
	case refused && refusal.Op != "":
		return fmt.Errorf("%s in table %s: %w", refusal.Op, refusal.Table, refusal)
	case refused:
		return refusal
	case ctx.Err() != nil:
		return ctx.Err()
	case conn.Lost(err):
		return fmt.Errorf("%w: %w", ErrDisconnected, conn.Err())
	}
	return err
}

// awaitMirrored waits until the mirror shows the write that conn carried.
func (s *Switch) awaitMirrored(ctx context.Context, conn *ovsdb.Conn, cfg int) error {
	mirrored := false
	err := s.await(ctx, func() bool {
		mirrored = s.mirror.nextCfg >= cfg
		return mirrored || s.conn != conn
	})
	if err == nil && !mirrored {
		return ErrDisconnected
	}
	return err
}
