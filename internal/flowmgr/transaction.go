package flowmgr

import (
	"maps"
	"slices"

	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

// transaction is one Change applied to the table, with what it takes to undo it if the switch refuses.
type transaction struct {
	table  *table
	change *Change

	oldClaims []entryClaim
	oldScopes map[*scope][]*entry
	// undos reverses the edits that are not to claims.
	undos   []func()
	objects []*object

	// contested holds the claims made here on keys that others claim or have installed.
	contested []entryClaim
	unlearn   []openflow.FlowMod
}

type entryClaim struct {
	entry *entry
	claim claim
}

// apply makes the edits of c. If one fails, it leaves the table as it was.
func (t *table) apply(c *Change) (*transaction, error) {
	tx := &transaction{table: t, change: c, oldScopes: map[*scope][]*entry{}}
	for _, edit := range c.edits {
		if err := edit(tx); err != nil {
			tx.undo()
			return nil, err
		}
	}
	return tx, nil
}

// scope returns the named scope, creating it if need be, and notes its present members for undo.
func (t *transaction) scope(o *Owner, name cookie.Scope) *scope {
	state := t.table.owners[o.ID]
	s := state.scopes[name]
	if s == nil {
		s = &scope{owner: state, name: name, cookie: cookie.For(o.ID, name)}
		state.scopes[name] = s
	}
	if _, noted := t.oldScopes[s]; !noted {
		t.oldScopes[s] = s.entries
	}
	return s
}

// scopes returns the named scope or, for nil, all of the owner's.
func (t *transaction) scopes(o *Owner, name *cookie.Scope) []*scope {
	if name != nil {
		return []*scope{t.scope(o, *name)}
	}
	var all []*scope
	for name := range maps.Keys(t.table.owners[o.ID].scopes) {
		all = append(all, t.scope(o, name))
	}
	return all
}

// reserve makes room for n claims. Growing step by step would copy a large table several times over.
func (t *transaction) reserve(n int) {
	t.oldClaims = slices.Grow(t.oldClaims, n)
	t.table.dirty = slices.Grow(t.table.dirty, n)
	if old := t.table.entries; n > 2*len(old) {
		t.table.entries = make(map[key]*entry, len(old)+n)
		maps.Copy(t.table.entries, old)
	}
}

func (t *transaction) add(s *scope, flows []encoded) {
	s.entries = slices.Grow(s.entries, len(flows))
	for _, f := range flows {
		t.claim(s, f)
	}
}

func (t *transaction) set(s *scope, flows []encoded) {
	if len(s.entries) == 0 {
		s.entries = make([]*entry, 0, len(flows))
	}
	for _, f := range flows {
		t.claim(s, f).marked = true
	}
	t.removeIf(s, func(e *entry) bool { return !e.marked })
	for _, e := range s.entries {
		e.marked = false
	}
}

// modify gives the picked flows the instructions of pattern. They keep their timeouts.
func (t *transaction) modify(scopes []*scope, p picker, pattern body) error {
	for _, s := range scopes {
		for _, e := range s.entries {
			if !p.picks(s, e) {
				continue
			}
			i, _ := e.find(s)
			f := decode(e.key, 0, e.claims[i].body[:bodyHeader]+pattern[bodyHeader:])
			modified, err := encode(f, s.cookie)
			if err != nil {
				return &FlowError{Bridge: t.change.bridge.name, Flow: f, Err: err}
			}
			t.claim(s, modified)
		}
	}
	return nil
}

func (t *transaction) claim(s *scope, f encoded) *entry {
	e := t.table.entry(f.key)
	s.learns = s.learns || f.learns
	c := claim{scope: s, body: f.body, conjunctive: f.conjunctive}

	i, had := e.find(s)
	if !had {
		s.entries = append(s.entries, e)
	}
	// A refused flow is tried again, so that the caller hears of it.
	if !had || e.claims[i].body != f.body || t.table.refused[e] != nil {
		t.replace(e, c)
	}
	if len(e.claims) > 1 || t.table.holder(e) != s.owner {
		t.contested = append(t.contested, entryClaim{e, c})
	}
	return e
}

func (t *transaction) replace(e *entry, c claim) {
	t.oldClaims = append(t.oldClaims, entryClaim{e, e.setClaim(c)})
	t.table.touch(e)
}

// removeIf withdraws some of a scope's claims. It never writes over the old list of members, which undo needs.
func (t *transaction) removeIf(s *scope, gone func(*entry) bool) {
	first := slices.IndexFunc(s.entries, gone)
	if first < 0 {
		return
	}
	kept := slices.Clone(s.entries[:first])
	for _, e := range s.entries[first:] {
		if gone(e) {
			t.replace(e, claim{scope: s})
		} else {
			kept = append(kept, e)
		}
	}
	s.entries = kept
}

// raise sets a flag that makes more flows stale.
func (t *transaction) raise(flag *bool) {
	if !*flag {
		*flag = true
		t.undos = append(t.undos, func() { *flag = false })
		t.table.sweepStale, t.table.sweepLearned = true, true
	}
}

// undo reverses the transaction. Later ones must have been undone first.
func (t *transaction) undo() {
	for _, old := range slices.Backward(t.oldClaims) {
		old.entry.setClaim(old.claim)
	}
	for s, entries := range t.oldScopes {
		s.entries = entries
	}
	for _, undo := range slices.Backward(t.undos) {
		undo()
	}
}

// culprit returns an entry among the refused ones whose wanted flow this transaction had a hand in.
func (t *transaction) culprit(refused map[*entry]error) *entry {
	for _, old := range t.oldClaims {
		e, s := old.entry, old.claim.scope
		if refused[e] == nil {
			continue
		}
		if i, claims := e.find(s); claims && !t.table.waits(e, e.claims[i]) {
			return e
		}
	}
	return nil
}

// endedScopes returns the scopes that the transaction named and that are now empty.
func (t *transaction) endedScopes() []*scope {
	var ended []*scope
	for s := range t.oldScopes {
		if len(s.entries) == 0 {
			ended = append(ended, s)
		}
	}
	return ended
}
