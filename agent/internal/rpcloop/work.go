package rpcloop

import (
	"context"
	"slices"
	"time"

	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
)

// work gathers the writes of one pass.
type work struct {
	// before is committed ahead of the flows, and after behind them.
	before, after *transaction
	changes       map[*bridge][]pendingChange
	// filtered holds the ports whose flows are in place, and that are due for their tag.
	filtered []*port
}

type pendingChange struct {
	change *flowmgr.Change
	done   func(error)
}

// transaction is an OVSDB write, and those who wait for its outcome.
type transaction struct {
	*vswitch.Tx
	done []func(cfg int, err error)
}

func (l *Loop) newWork() *work {
	return &work{
		before: &transaction{Tx: l.DB.Begin()}, after: &transaction{Tx: l.DB.Begin()}, changes: map[*bridge][]pendingChange{},
	}
}

func (tx *transaction) then(done func(cfg int, err error)) { tx.done = append(tx.done, done) }

// write plans a change to a bridge's flows, which fails apart from all others. done hears how it went.
func (w *work) write(br *bridge, edit func(*flowmgr.Change) error, done func(error)) {
	c := br.NewChange()
	if err := edit(c); err != nil {
		done(err)
		return
	}
	w.changes[br] = append(w.changes[br], pendingChange{c, done})
}

// remove plans a change that only takes flows away. The switch refuses no such change, and if it is
// away, the flows are not there when it returns.
func (w *work) remove(br *bridge, edit func(*flowmgr.Change)) {
	w.write(br, func(c *flowmgr.Change) error { edit(c); return nil }, func(error) {})
}

// backlogged reports whether passes have to wait for a switch that does not answer. What is dirty stays so, and
// takes no more room however often it changes.
func (l *Loop) backlogged() bool {
	return slices.ContainsFunc(l.bridges, func(br *bridge) bool { return br.Backlogged() })
}

// flush sends each bridge's changes as one bundle, and waits for it before turning to the next bridge.
func (l *Loop) flush(ctx context.Context, w *work) {
	for _, br := range l.bridges {
		pending := w.changes[br]
		if len(pending) == 0 {
			continue
		}
		delete(w.changes, br)
		changes := make([]*flowmgr.Change, len(pending))
		for i, p := range pending {
			changes[i] = p.change
		}
		br.Submit(changes...)
		for _, p := range pending {
			resume := l.pause()
			err := p.change.Wait(ctx)
			resume()
			if ctx.Err() != nil {
				return
			}
			p.done(err)
		}
	}
}

// commit tells those who wait the configuration number of the write, which is 0 if nothing was written.
func (l *Loop) commit(ctx context.Context, tx *transaction) {
	var cfg int
	var err error
	if !tx.Empty() && ctx.Err() == nil {
		resume := l.pause()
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

// timePass runs a pass, during which the loop counts as stuck unless it gets on or pauses.
func (l *Loop) timePass(pass func()) {
	l.Watchdog.Kick()
	defer l.Watchdog.Pause()
	began := time.Now()
	l.waited = 0
	pass()
	l.view.countPass(time.Since(began)-l.waited, l.waited)
}

// pause marks a wait for the switch or for extensions, which is neither work nor a sign of being stuck.
func (l *Loop) pause() (resume func()) {
	l.Watchdog.Pause()
	began := time.Now()
	return func() {
		l.waited += time.Since(began)
		l.Watchdog.Kick()
	}
}
