package flowmgr

import (
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
)

// Historian hears what happens to a bridge's flows. Its methods must not block, nor call the Bridge.
type Historian interface {
	// Wrote is called for each scope in a bundle that the switch has taken, before the changes' waits end.
	Wrote(Written)
	// Drifted is about others' edits to our flows, and SawForeign about flows that are not ours.
	Drifted(bridge string, e Edits)
	SawForeign(bridge string, e Edits)
}

// Written counts the flows of one scope in a bundle.
type Written struct {
	Owner          *Owner
	Scope          cookie.Scope
	Added, Deleted int
}

// Edits counts the flows that someone else has added, changed or deleted, and has the first few.
type Edits struct {
	Count int
	First []FlowChange
}

func (e *Edits) add(k key, old, now write) {
	e.Count++
	if len(e.First) == driftLines {
		return
	}
	decoded := func(w write) *flow.Flow {
		if w.body == "" {
			return nil
		}
		return new(decode(k, w.cookie, w.body))
	}
	e.First = append(e.First, FlowChange{Old: decoded(old), New: decoded(now)})
}

// tellWritten goes by the transactions, so that it leaves out what only mends the switch. It comes before record.
func (b *Bridge) tellWritten(p *plan, txs []*transaction) {
	if b.opts.Historian == nil {
		return
	}
	for _, w := range p.adds {
		w.entry.marked = true
	}
	for _, e := range p.removed {
		e.marked = true
	}
	var written Written
	var last *scope
	tell := func() {
		if written.Added+written.Deleted > 0 {
			b.opts.Historian.Wrote(written)
		}
	}
	for _, tx := range txs {
		for _, old := range tx.oldClaims {
			e := old.entry
			if s := old.claim.scope; s != last {
				tell()
				last, written = s, Written{Owner: s.owner.Owner, Scope: s.name}
			}
			if e.marked && len(e.claims) > 0 {
				written.Added++
			} else if e.marked {
				written.Deleted++
			}
			e.marked = false
		}
	}
	tell()
	for _, e := range b.tracker.dirty {
		e.marked = false
	}
}

// tellForeign leaves out what a switch that has just been reached, or is restoring its flows, turns out to have.
func (b *Bridge) tellForeign(o *observer) {
	if o.foreign.Count > 0 && b.opts.Historian != nil && b.Connected() && !b.Restoring() {
		b.opts.Historian.SawForeign(b.name, o.foreign)
	}
}

func (b *Bridge) tellDrift(drifted []*entry) {
	var edits Edits
	for _, e := range drifted {
		var wanted write
		if len(e.claims) > 0 {
			wanted = write{cookie: e.claims[0].scope.cookie, body: e.claims[0].body}
		}
		edits.add(e.key, wanted, write{cookie: e.cookie, body: e.body})
	}
	if b.opts.Historian != nil {
		b.opts.Historian.Drifted(b.name, edits)
	}
}
