package flowmgr

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

// Owner is a core part or an extension, the same on every bridge.
type Owner struct {
	Name string
	ID   cookie.Owner
	// Rank settles conflicts: the lower wins. No two owners share one.
	Rank int
	// Extension is false for a part of the core.
	Extension bool
	// Guard, if set, can refuse its edits.
	Guard Guard
	// OnConflict, if set, hears of each flow of this owner that begins to wait. It must not block.
	OnConflict func(Conflict)
	// OnPacket, if set, gets the packets that its flows send to ControllerID, as an openflow handler would.
	OnPacket func(openflow.PacketIn)
}

// Change is a list of edits to a bridge's wanted flows that takes effect whole or not at all.
// An edit that returns an error has added nothing to the list.
type Change struct {
	bridge *Bridge
	edits  []func(*transaction) error
	// flows counts those that the edits hold.
	flows int
	// puts holds those flows, and owners all whose flows the edits may touch.
	puts   []put
	owners []cookie.Owner
	// byHandle is true if the change was made through a Handle.
	byHandle bool
	// callback is the scope of the batch that the change belongs to, if any.
	callback cookie.Scope

	done     chan struct{}
	err      error
	conflict *Conflict
}

// put is the flows of one Set or Add.
type put struct {
	owner cookie.Owner
	scope cookie.Scope
	flows []encoded
}

// NewChange returns an empty change.
func (b *Bridge) NewChange() *Change { return &Change{bridge: b, done: make(chan struct{})} }

// Set replaces the flows of a scope. With none, the scope ends, and what it learned goes too.
func (c *Change) Set(o *Owner, s cookie.Scope, flows []flow.Flow) error {
	return c.put(o, s, flows, (*transaction).set)
}

// Add adds flows to a scope, each replacing the scope's flow with the same key.
func (c *Change) Add(o *Owner, s cookie.Scope, flows []flow.Flow) error {
	return c.put(o, s, flows, (*transaction).add)
}

// Drop ends a scope, with its groups and meters.
func (c *Change) Drop(o *Owner, s cookie.Scope) {
	c.editFor(o, func(tx *transaction) {
		tx.set(tx.scope(o, s), nil)
		tx.setObjects(objectScope{o.ID, s, openflow.Group}, nil)
		tx.setObjects(objectScope{o.ID, s, openflow.Meter}, nil)
	})
}

func (c *Change) put(o *Owner, s cookie.Scope, flows []flow.Flow, apply func(*transaction, *scope, []encoded)) error {
	list, err := c.bridge.encodeAll(o, flows, cookie.For(o.ID, s))
	if err != nil {
		return err
	}
	err = c.fill(o, s, len(list), func(tx *transaction) {
		tx.reserve(len(list))
		apply(tx, tx.scope(o, s), list)
	})
	if err != nil {
		return err
	}
	c.flows += len(list)
	c.puts = append(c.puts, put{o.ID, s, list})
	return nil
}

// encodeAll shares a long list among the processors. Its error is that of the first bad flow.
func (b *Bridge) encodeAll(o *Owner, flows []flow.Flow, stamp flow.Cookie) ([]encoded, error) {
	const leastShare = 256
	list := make([]encoded, len(flows))
	errs := make([]error, max(1, min(len(flows)/leastShare, runtime.GOMAXPROCS(0))))
	share := func(n int) {
		for i := n * len(flows) / len(errs); i < (n+1)*len(flows)/len(errs); i++ {
			var err error
			list[i], err = b.encodeFor(o, flows[i], stamp)
			if err != nil {
				errs[n] = err
				return
			}
		}
	}
	var others sync.WaitGroup
	for n := 1; n < len(errs); n++ {
		others.Go(func() { share(n) })
	}
	share(0)
	others.Wait()
	return list, cmp.Or(errs...)
}

// Delete removes the owner's flows that sel selects, from one scope or, if s is nil, from all.
func (c *Change) Delete(o *Owner, s *cookie.Scope, sel flow.Selector) error {
	matcher, err := c.bridge.newMatcher(o, sel)
	if err != nil {
		return err
	}
	c.editFor(o, func(tx *transaction) {
		for _, sc := range tx.scopes(o, s) {
			tx.removeIf(sc, func(e *entry) bool { return matcher.picks(sc, e) })
		}
	})
	return nil
}

// Modify gives the actions of each pattern to the owner's flows in its table that are within its match.
func (c *Change) Modify(o *Owner, s *cookie.Scope, patterns []flow.Flow) error {
	var edits []func(*transaction) error
	for _, f := range patterns {
		pattern, err := c.bridge.encodeFor(o, f, cookie.For(o.ID, cookie.Scope{}))
		if err != nil {
			return err
		}
		matcher, err := c.bridge.newMatcher(o, flow.Selector{Tables: []flow.Table{f.Table}, Match: f.Match})
		if err != nil {
			return err
		}
		edits = append(edits, func(tx *transaction) error { return tx.modify(tx.scopes(o, s), matcher, pattern.body) })
	}
	c.noteOwner(o)
	c.edits = append(c.edits, edits...)
	return nil
}

// Unlearn removes the flows that a scope has taught the switch, in one table, within a match.
func (c *Change) Unlearn(o *Owner, s cookie.Scope, table flow.Table, match flow.Match) error {
	wire, err := match.AppendBinary(nil)
	if err != nil {
		return &FlowError{Bridge: c.bridge.name, Flow: flow.Flow{Table: table, Match: match}, Err: err}
	}
	mod := deleteCookie(cookie.Learned(cookie.For(o.ID, s)))
	mod.Table, mod.Match = uint8(table), string(wire)
	c.editFor(o, func(tx *transaction) { tx.unlearn = append(tx.unlearn, mod) })
	return nil
}

// MarkStale makes stale at once those of an owner's flows from the last run whose tag is picked, even though
// the owner has not synced. It is for flows of ports that are gone, whose numbers others will get.
func (c *Change) MarkStale(o *Owner, picks func(cookie.Tag) bool) {
	c.editFor(o, func(tx *transaction) {
		state := tx.tracker.owners[o.ID]
		if state.synced {
			return
		}
		for _, e := range tx.tracker.entries {
			if tx.tracker.installer(e) == state && picks(cookie.TagOf(e.cookie)) {
				e.confirmed = true
				tx.tracker.touch(e)
			}
		}
	})
}

// Synced says that all that the owner wants is now known, so its other installed flows are stale.
func (c *Change) Synced(o *Owner) {
	c.editFor(o, func(tx *transaction) { tx.markSynced(&tx.tracker.owners[o.ID].synced) })
}

// CoreSynced says that the flows of owners that are no longer configured may go.
func (c *Change) CoreSynced() {
	c.edit(func(tx *transaction) { tx.markSynced(&tx.tracker.coreSynced) })
}

// EnableWrites lets the bridge be written to. In the same bundle as all that is wanted so far, it removes the
// flows that remove picks, if that is not nil. It cannot be undone, so it takes a change of its own.
func (c *Change) EnableWrites(remove CookieFilter) {
	c.edit(func(*transaction) {
		if b := c.bridge; !b.writable {
			b.writable = true
			b.remove = remove
		}
	})
}

func (c *Change) edit(f func(*transaction)) {
	c.edits = append(c.edits, func(tx *transaction) error { f(tx); return nil })
}

// editFor adds an edit to one owner's flows.
func (c *Change) editFor(o *Owner, f func(*transaction)) {
	c.noteOwner(o)
	c.edit(f)
}

func (c *Change) noteOwner(o *Owner) {
	if !slices.Contains(c.owners, o.ID) {
		c.owners = append(c.owners, o.ID)
	}
}

// Wait returns once the switch has acknowledged a submitted change, or the change has failed.
// If the switch is away or ctx ends first, the change still goes ahead.
func (c *Change) Wait(ctx context.Context) error {
	for {
		changed := c.bridge.StateChanged()
		select {
		case <-c.done:
			return c.err
		default:
		}
		if !c.bridge.Connected() {
			return c.bridge.disconnected()
		}
		select {
		case <-c.done:
		case <-changed:
		case <-ctx.Done():
			return fmt.Errorf("%s: waiting for the switch: %w", c.bridge.name, context.Cause(ctx))
		}
	}
}

// Commit submits the change and waits for it, through any outage of the switch.
// A *Conflict is no failure: the change is in force, but one of its flows waits for its key.
func (c *Change) Commit(ctx context.Context) error {
	for {
		c.bridge.Submit(c)
		err := c.Wait(ctx)
		if err == nil && c.conflict != nil {
			return c.conflict
		}
		if !isDisconnected(err) {
			return err
		}
		if err := c.bridge.AwaitConnected(ctx); err != nil {
			return err
		}
		// Edits are idempotent, and going through them again finds out what the switch makes of them.
		c = &Change{bridge: c.bridge, edits: c.edits, flows: c.flows, puts: c.puts, owners: c.owners, byHandle: c.byHandle, done: make(chan struct{})}
	}
}

func deleteCookie(c flow.Cookie) openflow.FlowMod {
	return openflow.FlowMod{Command: openflow.Delete, Table: openflow.AllTables, Cookie: uint64(c), CookieMask: ^uint64(0)}
}

// matcher tests flows against a selector that has been checked and copied.
type matcher struct {
	sel   flow.Selector
	match key
}

func (b *Bridge) newMatcher(o *Owner, sel flow.Selector) (matcher, error) {
	own := cookie.For(o.ID, cookie.Scope{})
	if (sel.Cookie^own)&sel.CookieMask&cookie.OwnerMask != 0 {
		return matcher{}, fmt.Errorf("%s: %w: %#x/%#x; leave the cookie out to select among your own flows",
			b.name, ErrForeignCookie, uint64(sel.Cookie), uint64(sel.CookieMask))
	}
	sel.Match = sel.Match.Complete()
	wire, err := sel.Match.AppendBinary(nil)
	if err != nil {
		return matcher{}, fmt.Errorf("%s: match %s: %w", b.name, sel.Match, err)
	}
	sel.Match, sel.Tables = slices.Clone(sel.Match), slices.Clone(sel.Tables)
	return matcher{sel, key(wire)}, nil
}

func (p matcher) picks(sc *scope, e *entry) bool {
	// Most flows can be ruled out without decoding them.
	if len(p.sel.Tables) > 0 && !slices.Contains(p.sel.Tables, e.key.table()) || p.sel.Strict && e.key[keyHeader:] != p.match {
		return false
	}
	return p.sel.Selects(decode(e.key, sc.cookie, ""))
}
