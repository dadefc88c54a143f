package flowmgr

import (
	"cmp"
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

// tracker is all that is known about one bridge's flows. It does no I/O.
type tracker struct {
	entries map[key]*entry
	owners  map[cookie.Owner]*owner
	// dirty holds the entries whose two sides may differ.
	dirty []*entry
	// irregular holds the entries that are neither dirty nor simply as wanted. The rest are only counted, by their owner.
	irregular set.Set[*entry]
	// learned holds the cookies of learned flows found by the last dump. The flows themselves are the
	// switch's business.
	learned set.Set[flow.Cookie]
	// refused holds wanted flows that the switch will not take although no change is to blame, such as
	// one whose group has been deleted.
	refused map[*entry]error
	// ended holds the learned cookies of scopes that have ended since the last write.
	ended []flow.Cookie

	objects      map[openflow.ObjectID]*object
	objectScopes map[objectScope][]uint32
	dirtyObjects set.Set[*object]

	amendment Amendment

	coreSynced    bool
	deleteForeign bool
	// sweepStale asks the next write to look at every entry, and sweepLearned for learned flows whose scope is gone.
	sweepStale, sweepLearned bool
	// sawForeign is true if the switch has ever reported a flow that is not ours.
	sawForeign bool
}

// owner is an Owner's state on one bridge.
type owner struct {
	*Owner
	scopes map[cookie.Scope]*scope
	synced bool
	// counted is the number of its entries that are simply as wanted.
	counted int
	// learning counts the learn actions of an extension's claims, by the level that they write to.
	learning map[level]int
}

type scope struct {
	owner   *owner
	name    cookie.Scope
	cookie  flow.Cookie
	entries []*entry
	learns  bool
}

// entry is one key: who wants what there, and what the switch has.
type entry struct {
	key key
	// claims is sorted with the winner first.
	claims []claim
	// only backs claims while there is just one, as there nearly always is.
	only [1]claim

	// body is empty if the switch has no flow at this key.
	body   body
	cookie flow.Cookie
	// confirmed is true if the installed flow has been wanted during this run. Such a flow goes as
	// soon as it is not, whether or not its owner has synced.
	confirmed bool
	dirty     bool
	// marked is scratch space for one walk over entries, and false between walks.
	marked bool
	// countedBy is the owner that has counted the entry, or 0.
	countedBy cookie.Owner
}

type claim struct {
	scope       *scope
	body        body
	conjunctive bool
	learns      bool
	// told is true while the claim waits and its owner knows.
	told bool
}

func newTracker(owners []*Owner, deleteForeign bool) *tracker {
	t := &tracker{
		entries:       map[key]*entry{},
		irregular:     set.Of[*entry](),
		owners:        map[cookie.Owner]*owner{},
		learned:       set.Of[flow.Cookie](),
		refused:       map[*entry]error{},
		objects:       map[openflow.ObjectID]*object{},
		objectScopes:  map[objectScope][]uint32{},
		dirtyObjects:  set.Of[*object](),
		deleteForeign: deleteForeign,
	}
	for _, o := range owners {
		t.owners[o.ID] = &owner{Owner: o, scopes: map[cookie.Scope]*scope{}, learning: map[level]int{}}
	}
	return t
}

func (t *tracker) entry(k key) *entry {
	e := t.entries[k]
	if e == nil {
		e = &entry{key: k}
		t.entries[k] = e
	}
	return e
}

func (t *tracker) touch(e *entry) {
	if !e.dirty {
		e.dirty = true
		t.dirty = append(t.dirty, e)
		t.uncount(e)
	}
}

// touchDiffering marks every entry and object that an owner's sync may have freed to be written.
func (t *tracker) touchDiffering() {
	for _, obj := range t.objects {
		if obj.wanted != obj.installed {
			t.dirtyObjects.Add(obj)
		}
	}
	for _, e := range t.entries {
		switch {
		case len(e.claims) == 0 && !t.removable(e):
		case len(e.claims) == 1 && e.cookie == e.claims[0].scope.cookie && e.body == e.claims[0].body:
		default:
			t.touch(e)
		}
	}
}

// hasSynced reports whether all that an owner wants is known. For one that is no longer configured, the core decides.
func (t *tracker) hasSynced(id cookie.Owner) bool {
	if o := t.owners[id]; o != nil {
		return o.synced
	}
	return t.coreSynced
}

// installer returns the configured owner whose flow is installed at e, if any.
func (t *tracker) installer(e *entry) *owner {
	id, ours := cookie.OwnerOf(e.cookie)
	if e.body == "" || !ours || cookie.IsLearned(e.cookie) {
		return nil
	}
	return t.owners[id]
}

// holder returns the owner that has the right to a claimed key. That is the winner of the claims, unless
// an owner of higher rank had it before the restart and has yet to say whether it still wants it.
func (t *tracker) holder(e *entry) *owner {
	winner := e.claims[0].scope.owner
	if o := t.installer(e); o != nil && !o.synced && !e.confirmed && o.Rank < winner.Rank {
		return o
	}
	return winner
}

// waits reports whether a claim on e is kept off the switch by another.
func (t *tracker) waits(e *entry, c claim) bool {
	first := e.claims[0]
	return c.scope.owner != t.holder(e) || c.body != first.body && (!c.conjunctive || !first.conjunctive)
}

// find returns the position of a scope's claim, or where it would go.
func (e *entry) find(s *scope) (int, bool) {
	return slices.BinarySearchFunc(e.claims, s, func(c claim, s *scope) int {
		a := c.scope
		if a == s {
			return 0
		}
		return cmp.Or(cmp.Compare(a.owner.Rank, s.owner.Rank), cmp.Compare(a.name.Kind, s.name.Kind),
			cmp.Compare(a.name.ID, s.name.ID), cmp.Compare(a.name.Part, s.name.Part))
	})
}

// setClaim puts c in the place of its scope's claim, or removes that if c has no body, and returns the
// claim that would undo it.
func (e *entry) setClaim(c claim) claim {
	old := claim{scope: c.scope}
	switch i, found := e.find(c.scope); {
	case found && c.body == "":
		old = e.claims[i]
		e.claims = slices.Delete(e.claims, i, i+1)
	case found:
		old, e.claims[i] = e.claims[i], c
	case c.body != "" && len(e.claims) == 0:
		e.claims = append(e.only[:0], c)
	case c.body != "":
		e.claims = slices.Insert(e.claims, i, c)
		e.only[0] = claim{}
	}
	old.countLearning(-1)
	c.countLearning(+1)
	return old
}

// claimed returns the body that the claims on e add up to.
func (e *entry) claimed() (body, error) {
	first := e.claims[0]
	if !first.conjunctive || len(e.claims) == 1 {
		return first.body, nil
	}
	var bodies []body
	for _, c := range e.claims {
		if c.scope.owner == first.scope.owner && c.conjunctive {
			bodies = append(bodies, c.body)
		}
	}
	return mergeConjunctions(e.key, bodies)
}

// forgetUnwritten drops the entries of flows that were wanted and given up again with no write in between.
func (t *tracker) forgetUnwritten(txs []*transaction) {
	forgot := false
	for _, tx := range txs {
		for _, old := range tx.oldClaims {
			if e := old.entry; len(e.claims) == 0 && e.body == "" {
				delete(t.entries, e.key)
				delete(t.refused, e)
				e.dirty = false
				forgot = true
			}
		}
	}
	if forgot {
		t.dirty = slices.DeleteFunc(t.dirty, func(e *entry) bool { return !e.dirty })
	}
}

func (t *tracker) forgetIfEmpty(s *scope) {
	if len(s.entries) == 0 {
		delete(s.owner.scopes, s.name)
	}
}
