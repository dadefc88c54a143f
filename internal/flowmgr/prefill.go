package flowmgr

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

// The switch reads 50 messages of a connection in each turn of its loop, and visits every port in each turn. So a
// large bundle can take seconds to fill. An extension's is filled before its changes are applied to the tracker,
// which serves the other owners meanwhile. What is filled is a guess, and is committed only if the plan bears it out.

const (
	// largeWrite is the least number of flows for which a bundle is filled ahead.
	largeWrite = 1000
	// Another request may wait behind a chunk and a half, and each chunk costs an exchange. So a chunk grows from leastChunk
	// flows for as long as the switch reads it within chunkTime.
	leastChunk, mostChunk = 240, 16 * leastChunk
	chunkTime             = 10 * time.Millisecond
)

// prefill is a bundle that is filled ahead for some changes of one owner.
type prefill struct {
	changes []*Change
	cancel  context.CancelFunc
	// done is closed by fill, which has the rest to itself until then.
	done   chan struct{}
	bundle *openflow.Bundle
	sent   []stamped
}

// stamped is a flow as it is written.
type stamped struct {
	key    key
	body   body
	cookie flow.Cookie
}

// flushWaiting writes the changes that are due, and rings for more if it leaves any that could be.
func (b *Bridge) flushWaiting(ctx context.Context, conn *openflow.Conn) error {
	if b.prefill != nil {
		return b.flushBesidePrefill(ctx, conn)
	}
	if !b.writable || conn.ReadOnly() {
		return b.flush(ctx, conn, b.takeChanges(everything), nil)
	}
	if err := b.flush(ctx, conn, b.takeChanges(beforeLarge), nil); err != nil {
		return err
	}
	if large := b.takeChanges(leadingLarge); len(large) > 0 {
		b.startPrefill(ctx, conn, large)
		b.work.Ring()
	}
	return nil
}

func (b *Bridge) flushBesidePrefill(ctx context.Context, conn *openflow.Conn) error {
	f := b.prefill
	writer := f.changes[0].owners[0]
	if err := b.flush(ctx, conn, b.takeChanges(overtaking(writer)), nil); err != nil {
		return err
	}
	select {
	case <-f.done:
	default:
		return nil
	}
	b.prefill = nil
	defer f.close()
	b.work.Ring()
	return b.flush(ctx, conn, f.changes, f)
}

func (b *Bridge) startPrefill(ctx context.Context, conn *openflow.Conn, changes []*Change) {
	ctx, cancel := context.WithTimeout(ctx, b.opts.RequestTimeout)
	f := &prefill{changes: changes, cancel: cancel, done: make(chan struct{}), bundle: conn.NewBundle()}
	b.prefill = f
	go func() {
		_ = b.fill(ctx, f) // The bundle keeps the error, and will not commit.
		close(f.done)
		b.work.Ring()
	}()
}

// abandonPrefill is for a connection that has ended.
func (b *Bridge) abandonPrefill() {
	if f := b.prefill; f != nil {
		b.prefill = nil
		f.close()
		b.putBack(f.changes)
	}
}

func (f *prefill) close() {
	f.cancel()
	<-f.done
	f.bundle.Close()
}

// fill sends the flows that the changes are likely to add. It runs beside Run.
func (b *Bridge) fill(ctx context.Context, f *prefill) error {
	puts, flows := b.changingPuts(f.changes)
	f.sent = make([]stamped, 0, flows)
	var chunk []openflow.FlowMod
	size := leastChunk
	began := time.Now()
	for s := range b.likelyAdds(puts) {
		f.sent = append(f.sent, s)
		chunk = append(chunk, s.key.mod(openflow.Add, s.cookie, s.body))
		if len(chunk) < size {
			continue
		}
		if err := f.bundle.Add(ctx, chunk); err != nil {
			return err
		}
		chunk = chunk[:0]
		size = nextChunkSize(size, time.Since(began))
		began = time.Now()
	}
	if err := f.bundle.Add(ctx, chunk); err != nil {
		return err
	}
	return f.bundle.Sync(ctx)
}

// nextChunkSize at most doubles, since took is about the chunk before the last.
func nextChunkSize(size int, took time.Duration) int {
	switch {
	case took > chunkTime:
		return max(size/2, leastChunk)
	case took < chunkTime/4:
		return min(size*2, mostChunk)
	}
	return size
}

// changingPuts leaves out the puts that, to judge by a sample, write next to nothing, as after a restart.
func (b *Bridge) changingPuts(changes []*Change) (puts []put, flows int) {
	const stride = 61 // A prime, as flows tend to come in regular groups.
	for _, c := range changes {
		for _, put := range c.puts {
			for i := 0; i < len(put.flows); i += stride {
				if b.wouldWrite(put, put.flows[i]) {
					puts = append(puts, put)
					flows += len(put.flows)
					break
				}
			}
		}
	}
	return puts, flows
}

// likelyAdds yields the flows that would be written just as they are, were the puts applied now.
func (b *Bridge) likelyAdds(puts []put) iter.Seq[stamped] {
	return func(yield func(stamped) bool) {
		for _, put := range puts {
			stamp := cookie.For(put.owner, put.scope)
			for _, f := range put.flows {
				if b.wouldWrite(put, f) && !yield(stamped{f.key, f.body, stamp}) {
					return
				}
			}
		}
	}
}

// wouldWrite reports whether f is new or changed, at a key that no one else has a say in.
func (b *Bridge) wouldWrite(put put, f encoded) bool {
	if f.conjunctive {
		return false // It may be merged with others.
	}
	b.mu.RLock()
	defer b.mu.RUnlock()
	t := b.tracker
	e := t.entries[f.key]
	if e == nil {
		return true
	}
	self := t.owners[put.owner]
	contested := slices.ContainsFunc(e.claims, func(c claim) bool { return c.scope.owner != self || c.scope.name != put.scope })
	return !contested && t.installer(e) == self && !sameBody(e.body, f.body)
}

// remainder returns what is left to send of p. It reports false if p lacks a flow that was sent.
func (f *prefill) remainder(p *plan) (*plan, bool) {
	rest := &plan{deletes: p.deletes}
	// A plan has its adds in the order of the edits, so one walk over both is enough unless a flow was set twice.
	sent := f.sent
	for _, w := range p.adds {
		if len(sent) > 0 && sent[0] == w.stamped() {
			sent = sent[1:]
		} else {
			rest.adds = append(rest.adds, w)
		}
	}
	if len(sent) == 0 {
		return rest, true
	}
	unplanned := set.Of(f.sent...)
	rest.adds = nil
	for _, w := range p.adds {
		if !unplanned.Has(w.stamped()) {
			rest.adds = append(rest.adds, w)
		}
		delete(unplanned, w.stamped())
	}
	return rest, len(unplanned) == 0
}

func (w write) stamped() stamped { return stamped{w.entry.key, w.body, w.cookie} }

// commit completes the bundle to p, and commits it. If the error matches openflow.ErrNotApplied, p is still to be
// written. The deletes of p come after some of its adds, which is the same as long as they pick other flows.
func (f *prefill) commit(ctx context.Context, p *plan) error {
	defer f.bundle.Close()
	rest, ok := f.remainder(p)
	if !ok || len(f.sent) == 0 || p.evicts {
		return openflow.ErrNotApplied
	}
	if err := f.bundle.Add(ctx, rest.mods()); err != nil {
		return err
	}
	return f.bundle.Commit(ctx)
}
