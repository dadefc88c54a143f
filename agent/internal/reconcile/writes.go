// Package reconcile has what the parts of the agent share in a pass of the loop: the pass's writes, and the
// record of what has failed and is to be tried again.
//
// Nothing here is safe for concurrent use unless it says so.
package reconcile

import (
	"context"

	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
)

// Writes gathers the writes of one pass.
type Writes struct {
	// Before is committed ahead of the flows, and After behind them.
	Before, After *Transaction

	clock   *Stopwatch
	changes map[*flowmgr.Bridge][]change
}

type change struct {
	*flowmgr.Change
	done func(error)
}

// NewWrites returns an empty Writes, whose waits for the switch pause clock.
func NewWrites(db *vswitch.Switch, clock *Stopwatch) *Writes {
	return &Writes{
		Before:  &Transaction{Tx: db.Begin(), clock: clock},
		After:   &Transaction{Tx: db.Begin(), clock: clock},
		clock:   clock,
		changes: map[*flowmgr.Bridge][]change{},
	}
}

// Flows plans a change to a bridge's flows, which fails apart from all others. done hears how it went: at once
// if edit fails, and otherwise during SendFlows.
func (w *Writes) Flows(br *flowmgr.Bridge, edit func(*flowmgr.Change) error, done func(error)) {
	c := br.NewChange()
	if err := edit(c); err != nil {
		done(err)
		return
	}
	w.changes[br] = append(w.changes[br], change{c, done})
}

// Always plans a change that cannot fail, such as one that only takes flows away. If the switch is away, the change
// is in force when it returns.
func (w *Writes) Always(br *flowmgr.Bridge, edit func(*flowmgr.Change)) {
	c := br.NewChange()
	edit(c)
	w.changes[br] = append(w.changes[br], change{c, func(error) {}})
}

// Barrier calls done once the bridge has heard of the changes planned so far, or is away.
func (w *Writes) Barrier(br *flowmgr.Bridge, done func()) {
	w.changes[br] = append(w.changes[br], change{br.NewChange(), func(error) { done() }})
}

// SendFlows sends a bridge's changes as one bundle, and waits for it.
func (w *Writes) SendFlows(ctx context.Context, br *flowmgr.Bridge) {
	planned := w.changes[br]
	if len(planned) == 0 || ctx.Err() != nil {
		return
	}
	delete(w.changes, br)
	bundle := make([]*flowmgr.Change, len(planned))
	for i, c := range planned {
		bundle[i] = c.Change
	}
	br.Submit(bundle...)
	for _, c := range planned {
		resume := w.clock.Pause()
		err := c.Wait(ctx)
		resume()
		if ctx.Err() != nil {
			return
		}
		c.done(err)
	}
}

// Transaction is a write to OVSDB, and those who wait for its outcome.
type Transaction struct {
	*vswitch.Tx
	clock *Stopwatch
	done  []func(cfg int, err error)
}

// Then has done called with the configuration number of the write, which is 0 if nothing was written.
// An error beside a number above 0 is about the wishes that were left out.
func (tx *Transaction) Then(done func(cfg int, err error)) { tx.done = append(tx.done, done) }

// Send commits the transaction, and tells those who wait.
func (tx *Transaction) Send(ctx context.Context) {
	var cfg int
	var err error
	if !tx.Empty() && ctx.Err() == nil {
		resume := tx.clock.Pause()
		cfg, err = tx.Commit(ctx)
		resume()
	}
	if ctx.Err() != nil {
		return
	}
	for _, done := range tx.done {
		done(cfg, err)
	}
}
