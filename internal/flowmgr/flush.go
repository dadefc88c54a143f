package flowmgr

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

// flush applies changes and, given a connection, writes the difference. If the switch refuses
// a flow, the change that brought it is undone and the rest are sent again. An error ends the connection.
// ahead, if not nil, has been filled for these changes.
func (b *Bridge) flush(ctx context.Context, conn *openflow.Conn, changes []*Change, ahead *prefill) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	t := b.tracker
	all := changes
	defer func() {
		for _, c := range all {
			close(c.done)
		}
	}()

	skip := map[*entry]error{}
	for {
		txs := b.applyAll(changes)
		if conn == nil || !b.writable {
			b.keepUnwritten(txs, conn == nil)
			return nil
		}
		blame, err := b.attempt(ctx, conn, txs, skip, ahead)
		if err != nil {
			b.keepUnwritten(txs, true)
			return err
		}
		if blame == nil {
			b.finish(txs, skip)
			return b.deleteObjects(ctx, conn)
		}

		changes = nil
		for _, tx := range txs {
			tx.change.err = blame[tx]
			if tx.change.err == nil {
				changes = append(changes, tx.change)
			}
		}
		for _, tx := range slices.Backward(txs) {
			tx.undo()
		}
		for _, tx := range txs {
			for _, s := range tx.endedScopes() {
				t.forgetIfEmpty(s)
			}
		}
	}
}

// attempt writes what is dirty. If the switch refuses anything, blame is not nil and holds the transactions
// that brought it. What none of them brought is set aside, so that the next attempt gets further.
func (b *Bridge) attempt(ctx context.Context, conn *openflow.Conn, txs []*transaction, skip map[*entry]error, ahead *prefill) (map[*transaction]error, error) {
	if b.tracker.sweepStale {
		b.tracker.touchDiffering()
	}
	blame := map[*transaction]error{}
	objects, err := b.putObjects(ctx, conn)
	if err != nil {
		return nil, err
	}
	for _, tx := range txs {
		for _, obj := range tx.objects {
			if objects[obj] != nil {
				blame[tx] = objects[obj]
			}
		}
	}
	if len(blame) > 0 {
		return blame, nil
	}
	for obj, err := range objects {
		obj.refused = true
		b.log.WithError(err).Debug("a wanted group or meter cannot be installed") // Its flows are reported.
	}

	refused, err := b.write(ctx, conn, txs, skip, ahead)
	if err != nil || len(refused) == 0 {
		return nil, err
	}
	for _, tx := range txs {
		if e := tx.culprit(tx.oldClaims, refused); e != nil {
			blame[tx] = b.flowError(e, refused[e])
		}
	}
	if len(blame) > 0 {
		return blame, nil
	}
	// The flow was wanted before, as during an outage. Whoever asks for it again must not take it for installed.
	for _, tx := range txs {
		if e := tx.culprit(tx.repeated, refused); e != nil {
			blame[tx] = b.flowError(e, refused[e])
		}
	}
	if len(blame) == 0 {
		maps.Copy(skip, refused)
	}
	return blame, nil
}

// unlocked lets go of mu for one exchange with the switch.
func (b *Bridge) unlocked(ctx context.Context, exchange func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, b.opts.RequestTimeout)
	defer cancel()
	b.mu.Unlock()
	defer b.mu.Lock()
	return exchange(ctx)
}

func (b *Bridge) applyAll(changes []*Change) []*transaction {
	var txs []*transaction
	for _, c := range changes {
		if tx, err := b.tracker.apply(c); err != nil {
			c.err = err
		} else {
			txs = append(txs, tx)
		}
	}
	return txs
}

func (b *Bridge) flowError(e *entry, err error) error {
	return &FlowError{Bridge: b.name, Flow: decode(e.key, 0, e.claims[0].body), Err: err}
}

// write sends one bundle, and returns the flows that kept it from being applied. It is called with mu held.
func (b *Bridge) write(ctx context.Context, conn *openflow.Conn, txs []*transaction, skip map[*entry]error, ahead *prefill) (map[*entry]error, error) {
	cookies := b.cookiesToRemove()
	restore := b.tracker.hide(cookies)
	p := b.tracker.plan(txs, skip)
	p.evicts = len(cookies) > 0
	for c := range cookies {
		p.deletes = append(p.deletes, deleteCookie(c))
	}
	if len(p.invalid) > 0 {
		restore()
		return p.invalid, nil
	}
	refused, err := b.commit(ctx, conn, p, ahead)
	if err != nil || len(refused) > 0 {
		restore()
		return refused, err
	}
	b.tellWritten(p, txs)
	b.tracker.record(p)
	b.remove = nil
	return nil, nil
}

// commit sends p. It is called with mu held, and lets go of it while it waits.
func (b *Bridge) commit(ctx context.Context, conn *openflow.Conn, p *plan, ahead *prefill) (map[*entry]error, error) {
	if len(p.deletes)+len(p.adds) == 0 {
		return nil, nil
	}
	err := b.commitQuickly(ctx, conn, p, ahead)
	if errors.Is(err, openflow.ErrNotApplied) {
		err = b.unlocked(ctx, func(ctx context.Context) error { return conn.Commit(ctx, p.mods()) })
	}

	var rejected *openflow.RejectedError
	if errors.As(err, &rejected) {
		refused := map[*entry]error{}
		for _, r := range rejected.Rejections {
			if i := r.Index - len(p.deletes); i >= 0 && i < len(p.adds) {
				refused[p.adds[i].entry] = fmt.Errorf("the switch refused it: %w", r.Err)
			}
		}
		if len(refused) > 0 {
			return refused, nil
		}
	}
	if err != nil {
		return nil, err
	}
	b.counters.Bundles++
	b.counters.Added += uint64(len(p.adds))
	b.counters.Deleted += uint64(len(p.removed))
	return nil, nil
}

// commitQuickly tries the ways to send a large plan. If the error matches openflow.ErrNotApplied, p is still to be sent.
func (b *Bridge) commitQuickly(ctx context.Context, conn *openflow.Conn, p *plan, ahead *prefill) error {
	if ahead != nil {
		return b.unlocked(ctx, func(ctx context.Context) error { return ahead.commit(ctx, p) })
	}
	if s := b.planSpread(conn, p); s != nil {
		return b.unlocked(ctx, func(ctx context.Context) error { return b.commitSpread(ctx, conn, s) })
	}
	return openflow.ErrNotApplied
}

// cookiesToRemove returns the cookies that EnableWrites asked to have removed.
func (b *Bridge) cookiesToRemove() set.Set[flow.Cookie] {
	if b.remove == nil {
		return nil
	}
	cookies := set.Of[flow.Cookie]()
	for _, e := range b.tracker.entries {
		if e.body != "" && b.remove(e.key.table(), e.cookie) {
			cookies.Add(e.cookie)
		}
	}
	for c := range b.tracker.learned {
		if b.remove(0, c) {
			cookies.Add(c)
		}
	}
	return cookies
}

// keepUnwritten leaves changes in the wanted set that could not be written. Their entries stay dirty.
func (b *Bridge) keepUnwritten(txs []*transaction, disconnected bool) {
	t := b.tracker
	for _, tx := range txs {
		if disconnected {
			tx.change.err = b.disconnected()
		}
		for _, s := range tx.endedScopes() {
			if s.learns {
				t.ended = append(t.ended, cookie.Learned(s.cookie))
			}
			t.forgetIfEmpty(s)
		}
		// Forgetting all that the scope learned is as safe as forgetting a part, and takes no more room
		// however long the switch is away.
		for _, mod := range tx.unlearn {
			t.ended = append(t.ended, flow.Cookie(mod.Cookie))
		}
	}
	slices.Sort(t.ended)
	t.ended = slices.Compact(t.ended)
	t.forgetUnwritten(txs)
}

// finish reports the conflicts and refusals of a write that the switch has taken, and leaves no entry dirty.
func (b *Bridge) finish(txs []*transaction, skipped map[*entry]error) {
	t := b.tracker
	for _, tx := range txs {
		for _, made := range tx.contested {
			if i, still := made.entry.find(made.claim.scope); still && t.waits(made.entry, made.entry.claims[i]) {
				tx.change.conflict = b.conflict(made.entry, made.entry.claims[i])
				break
			}
		}
		for _, s := range tx.endedScopes() {
			t.forgetIfEmpty(s)
		}
	}
	for _, e := range t.dirty {
		e.dirty = false
		b.noteRefusal(e, skipped[e])
		b.tellLosers(e)
		if len(e.claims) == 0 && (e.body == "" || cookie.IsLearned(e.cookie)) {
			delete(t.entries, e.key)
		} else {
			t.count(e)
		}
	}
	t.dirty, t.sweepStale = nil, false
}

func (b *Bridge) noteRefusal(e *entry, err error) {
	if err == nil || len(e.claims) == 0 {
		delete(b.tracker.refused, e)
		return
	}
	if b.tracker.refused[e] == nil {
		b.log.WithField("owner", e.claims[0].scope.owner.Name).WithError(b.flowError(e, err)).
			Error("a wanted flow cannot be installed; retrying")
	}
	b.tracker.refused[e] = err
}

// retryRefused tries each refused flow alone, as a bundle would reveal only one refusal at a time.
func (b *Bridge) retryRefused(ctx context.Context, conn *openflow.Conn) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, e := range slices.Collect(maps.Keys(b.tracker.refused)) {
		p := &plan{invalid: map[*entry]error{}}
		b.tracker.planWanted(p, e)
		refused, err := b.commit(ctx, conn, p, nil)
		if err != nil {
			return err
		}
		if len(refused)+len(p.invalid) == 0 {
			b.tracker.record(p)
			delete(b.tracker.refused, e)
		}
	}
	return nil
}

func (b *Bridge) conflict(e *entry, c claim) *Conflict {
	return &Conflict{Bridge: b.name, Flow: decode(e.key, 0, c.body), Loser: c.scope.owner.Name, Winner: b.tracker.holder(e).Name}
}

func (b *Bridge) tellLosers(e *entry) {
	for i, c := range e.claims {
		waits := b.tracker.waits(e, c)
		e.claims[i].told = waits
		if !waits || c.told {
			continue
		}
		conflict := b.conflict(e, c)
		b.log.WithFields(logrus.Fields{"owner": conflict.Loser, "winner": conflict.Winner, "flow": brief(conflict.Flow)}).
			Warn("flow conflict: the flow waits until its table, priority and match are free")
		if tell := c.scope.owner.OnConflict; tell != nil {
			tell(*conflict)
		}
	}
}
