package flowmgr

import (
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

// plan is the difference between the wanted and the installed flows, as one bundle.
type plan struct {
	// deletes go first.
	deletes []openflow.FlowMod
	adds    []write
	removed []*entry
	// evicts is true if some deletes go by a cookie that adds may have too.
	evicts bool
	// invalid holds flows that failed a check before they were sent.
	invalid map[*entry]error
}

type write struct {
	entry  *entry
	cookie flow.Cookie
	body   body
}

// plan works out the writes for the dirty entries, leaving out the wanted flows of those in skip.
func (t *tracker) plan(txs []*transaction, skip map[*entry]error) *plan {
	p := &plan{invalid: map[*entry]error{}}
	t.planLearned(p, txs)
	for _, e := range t.dirty {
		if len(e.claims) > 0 && skip[e] == nil {
			t.planWanted(p, e)
		} else if t.removable(e) {
			p.remove(e)
		}
	}
	return p
}

func (t *tracker) planWanted(p *plan, e *entry) {
	first := e.claims[0]
	winner := first.scope.owner
	if t.holder(e) != winner {
		return
	}
	want, err := t.wanted(e)
	if err != nil {
		p.invalid[e] = err
		return
	}
	if t.installer(e) == winner {
		// Until the owner has synced, more of its scopes may claim this key. The installed flow may be
		// just what they will add up to: it keeps its conjunctions, and its tag.
		if !winner.synced && first.conjunctive {
			if union, err := mergeConjunctions(e.key, []body{want, e.body}); err == nil && !e.confirmed {
				if sameBody(e.body, union) {
					return
				}
				want = union
			}
		}
		if (!winner.synced || e.cookie == first.scope.cookie) && sameBody(e.body, want) {
			e.body, e.confirmed = want, true
			return
		}
	}
	if p.adds == nil {
		p.adds = make([]write, 0, len(t.dirty))
	}
	p.adds = append(p.adds, write{e, first.scope.cookie, want})
}

// removable reports whether the flow installed at e is to go, given that none will take its place.
func (t *tracker) removable(e *entry) bool {
	if e.body == "" || cookie.IsLearned(e.cookie) {
		return false
	}
	if o := t.installer(e); o != nil {
		if slices.ContainsFunc(e.claims, func(c claim) bool { return c.scope.owner == o }) {
			return false
		}
		return o.synced || e.confirmed
	}
	_, ours := cookie.OwnerOf(e.cookie)
	return t.coreSynced && (ours || t.deleteForeign)
}

// nearlyWholeCookie makes the switch look a flow up by its key. Given the whole cookie, it would walk all flows with
// that cookie for each one that is deleted. The bit that is left out is of the tag, so no other owner's flow matches.
const nearlyWholeCookie = ^uint64(1)

// remove deletes by key and cookie, so that a flow that has just taken the key stays.
func (p *plan) remove(e *entry) {
	mod := e.key.mod(openflow.DeleteStrict, e.cookie, "")
	mod.CookieMask = nearlyWholeCookie
	p.deletes = append(p.deletes, mod)
	if legacy, ok := openflow.LegacyNoVLAN(mod.Match); ok && !e.confirmed {
		mod.Match = legacy
		p.deletes = append(p.deletes, mod)
	}
	p.removed = append(p.removed, e)
}

func (t *tracker) planLearned(p *plan, txs []*transaction) {
	obsolete := slices.Clone(t.ended)
	for _, tx := range txs {
		p.deletes = append(p.deletes, tx.unlearn...)
		for _, s := range tx.endedScopes() {
			if s.learns {
				obsolete = append(obsolete, cookie.Learned(s.cookie))
			}
		}
	}
	if t.sweepLearned {
		obsolete = append(obsolete, t.orphanedLearned()...)
	}
	slices.Sort(obsolete)
	for _, c := range slices.Compact(obsolete) {
		p.deletes = append(p.deletes, deleteCookie(c))
	}
}

// orphanedLearned returns the cookies of learned flows that have outlived their scope.
func (t *tracker) orphanedLearned() []flow.Cookie {
	if len(t.learned) == 0 {
		return nil
	}
	live := t.liveLearned()
	var orphans []flow.Cookie
	for c := range t.learned {
		id, _ := cookie.OwnerOf(c)
		if live[c] == nil && t.hasSynced(id) {
			orphans = append(orphans, c)
		}
	}
	return orphans
}

// liveLearned maps the cookies that learned flows may rightly have to their scopes.
func (t *tracker) liveLearned() map[flow.Cookie]*scope {
	live := map[flow.Cookie]*scope{}
	for _, o := range t.owners {
		for _, s := range o.scopes {
			if c := cookie.Learned(s.cookie); len(s.entries) > 0 && (s.learns || live[c] == nil) {
				live[c] = s
			}
		}
	}
	return live
}

func (p *plan) mods() []openflow.FlowMod {
	mods := append(make([]openflow.FlowMod, 0, len(p.deletes)+len(p.adds)), p.deletes...)
	for _, w := range p.adds {
		mods = append(mods, w.entry.key.mod(openflow.Add, w.cookie, w.body))
	}
	return mods
}

// record updates the cache after the switch has taken p.
func (t *tracker) record(p *plan) {
	for _, e := range p.removed {
		e.body, e.cookie, e.confirmed = "", 0, false
	}
	for _, w := range p.adds {
		e := w.entry
		// A flow that still holds conjunctions from before the restart is not wholly this run's.
		inherited := e.body != "" && !e.confirmed && e.claims[0].conjunctive && !e.claims[0].scope.owner.synced
		e.body, e.cookie, e.confirmed = w.body, w.cookie, !inherited
	}
	for _, mod := range p.deletes {
		if mod.Command == openflow.Delete && mod.Table == openflow.AllTables {
			delete(t.learned, flow.Cookie(mod.Cookie))
		}
	}
	t.ended, t.sweepLearned = nil, false
}

// hide takes the flows with these cookies out of the cache, and returns the way to put them back.
func (t *tracker) hide(cookies set.Set[flow.Cookie]) (restore func()) {
	var hidden []write
	if len(cookies) > 0 {
		for _, e := range t.entries {
			if cookies.Has(e.cookie) && e.body != "" {
				hidden = append(hidden, write{e, e.cookie, e.body})
				e.body, e.cookie, e.confirmed = "", 0, false
				t.touch(e)
			}
		}
	}
	return func() {
		for _, w := range hidden {
			w.entry.body, w.entry.cookie = w.body, w.cookie
		}
	}
}
