package flowmgr

import (
	"maps"
	"slices"

	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

// transaction is one Change applied to the tracker, with what it takes to undo it if the switch refuses.
type transaction struct {
	tracker *tracker
	change  *Change

	oldClaims []entryClaim
	oldScopes map[*scope][]*entry
	// undos reverses the edits that are not to claims.
	undos   []func()
	objects []*object

	// repeated holds the claims that were already as asked for here, but were still to be written.
	repeated []entryClaim
	// contested holds the claims made here on keys that others claim or have installed.
	contested []entryClaim
	unlearn   []openflow.FlowMod
	newLevels []newLevel
}

type entryClaim struct {
	entry *entry
	claim claim
}

// apply makes the edits of c. If one fails, it leaves the tracker as it was.
func (t *tracker) apply(c *Change) (*transaction, error) {
	tx := &transaction{tracker: t, change: c, oldScopes: map[*scope][]*entry{}}
	for _, edit := range c.edits {
		if err := edit(tx); err != nil {
			tx.undo()
			return nil, err
		}
	}
	if err := tx.checkLearning(); err != nil {
		tx.undo()
		return nil, err
	}
	return tx, nil
}

// scope returns the named scope, creating it if need be, and notes its present members for undo.
func (tx *transaction) scope(o *Owner, name cookie.Scope) *scope {
	state := tx.tracker.owners[o.ID]
	s := state.scopes[name]
	if s == nil {
		s = &scope{owner: state, name: name, cookie: cookie.For(o.ID, name)}
		state.scopes[name] = s
	}
	if _, noted := tx.oldScopes[s]; !noted {
		tx.oldScopes[s] = s.entries
	}
	return s
}

// scopes returns the named scope or, for nil, all of the owner's.
func (tx *transaction) scopes(o *Owner, name *cookie.Scope) []*scope {
	if name != nil {
		return []*scope{tx.scope(o, *name)}
	}
	var all []*scope
	for name := range maps.Keys(tx.tracker.owners[o.ID].scopes) {
		all = append(all, tx.scope(o, name))
	}
	return all
}

// reserve makes room for n claims. Growing step by step would copy a large map several times over.
func (tx *transaction) reserve(n int) {
	tx.oldClaims = slices.Grow(tx.oldClaims, n)
	tx.tracker.dirty = slices.Grow(tx.tracker.dirty, n)
	if old := tx.tracker.entries; n > 2*len(old) {
		tx.tracker.entries = make(map[key]*entry, len(old)+n)
		maps.Copy(tx.tracker.entries, old)
	}
}

func (tx *transaction) add(s *scope, flows []encoded) {
	s.entries = slices.Grow(s.entries, len(flows))
	for _, f := range flows {
		tx.claim(s, f)
	}
}

func (tx *transaction) set(s *scope, flows []encoded) {
	if len(s.entries) == 0 {
		s.entries = make([]*entry, 0, len(flows))
	}
	for _, f := range flows {
		tx.claim(s, f).marked = true
	}
	tx.removeIf(s, func(e *entry) bool { return !e.marked })
	for _, e := range s.entries {
		e.marked = false
	}
}

// modify gives the picked flows the instructions of pattern. They keep their timeouts.
func (tx *transaction) modify(scopes []*scope, p matcher, pattern body) error {
	for _, s := range scopes {
		for _, e := range s.entries {
			if !p.picks(s, e) {
				continue
			}
			i, _ := e.find(s)
			f := decode(e.key, 0, e.claims[i].body[:bodyHeader]+pattern[bodyHeader:])
			modified, err := encode(f, s.cookie)
			if err != nil {
				return &FlowError{Bridge: tx.change.bridge.name, Flow: f, Err: err}
			}
			tx.claim(s, modified)
		}
	}
	return nil
}

func (tx *transaction) claim(s *scope, f encoded) *entry {
	e := tx.tracker.entry(f.key)
	s.learns = s.learns || f.learns
	c := claim{scope: s, body: f.body, conjunctive: f.conjunctive, learns: f.learns}

	i, had := e.find(s)
	if !had {
		s.entries = append(s.entries, e)
	}
	// A refused flow is tried again, so that the caller hears of it.
	if !had || e.claims[i].body != f.body || tx.tracker.refused[e] != nil {
		tx.noteNewLevels(e, c)
		tx.replace(e, c)
	} else if e.dirty {
		tx.repeated = append(tx.repeated, entryClaim{e, c})
	}
	if len(e.claims) > 1 || tx.tracker.holder(e) != s.owner {
		tx.contested = append(tx.contested, entryClaim{e, c})
	}
	return e
}

func (tx *transaction) replace(e *entry, c claim) {
	tx.oldClaims = append(tx.oldClaims, entryClaim{e, e.setClaim(c)})
	tx.tracker.touch(e)
}

// removeIf withdraws some of a scope's claims. It never writes over the old list of members, which undo needs.
func (tx *transaction) removeIf(s *scope, gone func(*entry) bool) {
	first := slices.IndexFunc(s.entries, gone)
	if first < 0 {
		return
	}
	kept := slices.Clone(s.entries[:first])
	for _, e := range s.entries[first:] {
		if gone(e) {
			tx.replace(e, claim{scope: s})
		} else {
			kept = append(kept, e)
		}
	}
	s.entries = kept
}

// markSynced sets one of the flags that make more flows stale.
func (tx *transaction) markSynced(flag *bool) {
	if !*flag {
		*flag = true
		tx.undos = append(tx.undos, func() { *flag = false })
		tx.tracker.sweepStale, tx.tracker.sweepLearned = true, true
	}
}

// undo reverses the transaction. Later ones must have been undone first.
func (tx *transaction) undo() {
	for _, old := range slices.Backward(tx.oldClaims) {
		old.entry.setClaim(old.claim)
	}
	for s, entries := range tx.oldScopes {
		s.entries = entries
	}
	for _, undo := range slices.Backward(tx.undos) {
		undo()
	}
}

// culprit returns an entry among the refused ones whose wanted flow one of these claims has a hand in.
func (tx *transaction) culprit(among []entryClaim, refused map[*entry]error) *entry {
	for _, made := range among {
		e, s := made.entry, made.claim.scope
		if refused[e] == nil {
			continue
		}
		if i, claims := e.find(s); claims && !tx.tracker.waits(e, e.claims[i]) {
			return e
		}
	}
	return nil
}

// endedScopes returns the scopes that the transaction named and that are now empty.
func (tx *transaction) endedScopes() []*scope {
	var ended []*scope
	for s := range tx.oldScopes {
		if len(s.entries) == 0 {
			ended = append(ended, s)
		}
	}
	return ended
}
