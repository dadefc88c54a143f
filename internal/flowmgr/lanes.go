package flowmgr

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

// The switch reads 50 messages of each connection in a turn, so further connections, the lanes, fill their bundles
// side by side. Those cannot commit as one. So table 0 is closed by one flow before the first commits, and opened by
// the last bundle, which has all of table 0. No packet meets the states in between, but none is forwarded either,
// which is why only a bridge that serves no one is written so.

const (
	laneCount = 16
	// leastSpread is the least number of flows that is worth the connections.
	leastSpread = 2000
	// leastPorts is where the turns saved begin to outweigh the monitor's reports of what the lanes wrote.
	leastPorts = 500
)

// Lanes lets a Bridge spread a large write over further connections. Its functions are called by Run.
type Lanes struct {
	// Dial makes one more connection to the bridge.
	Dial func(context.Context) (*openflow.Conn, error)
	// Ports counts the ports of the whole switch. It must not call the Bridge.
	Ports func() int
	// Unused reports that no one would miss the bridge's forwarding, although it has flows.
	Unused func() bool
}

// closeEntry drops all packets. Its cookie is ours but no owner's, so if a write is cut short, the flow is stale. It
// then goes in the bundle that completes the core's flows, in this run or the next, and no sooner.
var closeEntry = openflow.FlowMod{Command: openflow.Add, Priority: math.MaxUint16, Cookie: uint64(cookie.For(0, cookie.Scope{}))}

// spread is a plan, divided among the connections.
type spread struct {
	// shared holds the adds that any lane may take, and last the rest.
	shared, last []openflow.FlowMod
	// emptyBridge is true if the bridge has no flow yet.
	emptyBridge bool
}

// planSpread returns nil unless p can be spread, and is large enough. It is called with mu held.
func (b *Bridge) planSpread(conn *openflow.Conn, p *plan) *spread {
	t := b.tracker
	if b.opts.Lanes == nil || len(p.adds) < leastSpread || p.evicts || !t.coreSynced {
		return nil
	}
	// A switch that waits for its saved flows may have them put in the place of closeEntry.
	if b.Restoring() {
		return nil
	}
	if conn.ReadOnly() || conn.OverTCP() || b.opts.Lanes.Ports() < leastPorts {
		return nil
	}
	installed, onlyCore := t.countInstalled()
	if !onlyCore || t.entries[key(appendKeyHeader(nil, 0, closeEntry.Priority))] != nil {
		return nil
	}
	s := &spread{last: slices.Clone(p.deletes), emptyBridge: installed == 0}
	for _, w := range p.adds {
		e := w.entry
		mod := e.key.mod(openflow.Add, w.cookie, w.body)
		// A lane's flows must be new, so that deleting them undoes it. And they must be of an owner that has synced
		// by the time that closeEntry is stale, so that after a crash they go with it.
		if e.key.table() != 0 && e.body == "" && !e.claims[0].scope.owner.Extension {
			s.shared = append(s.shared, mod)
		} else {
			s.last = append(s.last, mod)
		}
	}
	if len(s.shared) < max(leastSpread, len(s.last)) {
		return nil
	}
	s.last = append(s.last, deletion(closeEntry))
	return s
}

// HasOnlyCoreFlows reports whether the switch has no flow of an extension, nor a foreign one. It visits every flow.
func (b *Bridge) HasOnlyCoreFlows() bool {
	b.mu.RLock()
	defer b.mu.RUnlock()
	_, onlyCore := b.tracker.countInstalled()
	return onlyCore
}

// countInstalled stops counting at the first flow that is not the core's.
func (t *tracker) countInstalled() (n int, onlyCore bool) {
	for _, e := range t.entries {
		if e.body == "" {
			continue
		}
		n++
		if o := t.installer(e); o == nil || o.Extension {
			return n, false
		}
	}
	return n, true
}

// deletion returns the mod that undoes an add.
func deletion(add openflow.FlowMod) openflow.FlowMod {
	add.Command = openflow.DeleteStrict
	add.CookieMask = nearlyWholeCookie
	return add
}

// commitSpread writes s. If the error matches openflow.ErrNotApplied, the bridge is as it was. After any other, it
// may be closed, and its flows have to be read anew.
func (b *Bridge) commitSpread(ctx context.Context, conn *openflow.Conn, s *spread) error {
	lanes := b.opts.Lanes
	inUse := func() bool { return !s.emptyBridge && !lanes.Unused() }
	if inUse() {
		return openflow.ErrNotApplied
	}
	parts := slices.Collect(slices.Chunk(s.shared, (len(s.shared)+laneCount-1)/laneCount))
	conns, err := dialLanes(ctx, lanes, len(parts))
	defer closeLanes(conns)
	if err != nil {
		return fmt.Errorf("%w: %w", openflow.ErrNotApplied, err)
	}
	var bundles []*openflow.Bundle
	for _, lane := range conns {
		bundles = append(bundles, lane.NewBundle())
	}
	last := conn.NewBundle()
	defer last.Close()
	if err := fillAll(ctx, append(bundles, last), append(parts, s.last)); err != nil {
		return err
	}
	// Filling can take seconds, in which a write to another bridge may have brought this one into use.
	if inUse() {
		return openflow.ErrNotApplied
	}

	// If conn still answers, the switch has not restarted, so the lanes lead to the bridge that it closes.
	if err := conn.Commit(ctx, []openflow.FlowMod{closeEntry}); err != nil {
		return notAppliedIfRefused(err)
	}
	b.log.WithField("flows", len(s.shared)).Debug("table 0 is closed while several connections write the flows")
	b.expectEchoes(len(s.shared))
	err = commitAll(ctx, bundles)
	if err == nil {
		err = last.Commit(ctx)
	}
	if errors.Is(err, openflow.ErrNotApplied) {
		return b.undoSpread(ctx, conn, s)
	}
	return err
}

func notAppliedIfRefused(err error) error {
	if _, refused := errors.AsType[*openflow.RejectedError](err); refused {
		return openflow.ErrNotApplied
	}
	return err
}

// dialLanes returns the connections that it could make, even with an error.
func dialLanes(ctx context.Context, lanes *Lanes, n int) ([]*openflow.Conn, error) {
	conns := make([]*openflow.Conn, n)
	errs := inParallel(n, func(i int) (err error) {
		conns[i], err = lanes.Dial(ctx)
		return err
	})
	return slices.DeleteFunc(conns, func(c *openflow.Conn) bool { return c == nil }), errors.Join(errs...)
}

// closeLanes also discards the bundles that are open on them.
func closeLanes(conns []*openflow.Conn) {
	for _, conn := range conns {
		_ = conn.Close()
	}
}

func fillAll(ctx context.Context, bundles []*openflow.Bundle, parts [][]openflow.FlowMod) error {
	return errors.Join(inParallel(len(bundles), func(i int) error {
		if err := bundles[i].Add(ctx, parts[i]); err != nil {
			return err
		}
		return bundles[i].Sync(ctx)
	})...)
}

// commitAll gives an error that matches openflow.ErrNotApplied only if the outcome of every bundle is known.
func commitAll(ctx context.Context, bundles []*openflow.Bundle) error {
	errs := inParallel(len(bundles), func(i int) error { return bundles[i].Commit(ctx) })
	for _, err := range errs {
		if err != nil && !errors.Is(err, openflow.ErrNotApplied) {
			return err
		}
	}
	return errors.Join(errs...)
}

func inParallel(n int, do func(i int) error) []error {
	errs := make([]error, n)
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { errs[i] = do(i) })
	}
	all.Wait()
	return errs
}

// undoSpread removes what the lanes wrote, and opens the bridge, in one bundle.
func (b *Bridge) undoSpread(ctx context.Context, conn *openflow.Conn, s *spread) error {
	mods := []openflow.FlowMod{deletion(closeEntry)}
	for _, add := range s.shared {
		mods = append(mods, deletion(add))
	}
	// The monitor has reported the lanes' adds, and will not report these deletes.
	b.distrustEvents()
	if err := conn.Commit(ctx, mods); err != nil {
		// Not wrapped, as the caller would take a refusal to be about its plan.
		return errors.New("undo a write that was refused in part: " + err.Error())
	}
	return openflow.ErrNotApplied
}

// expectEchoes makes room for the monitor's reports of n flows that lanes write.
func (b *Bridge) expectEchoes(n int) {
	b.inbox.Lock()
	defer b.inbox.Unlock()
	b.inbox.echoes += n
}

// distrustEvents has a dump take the place of the events that are waiting.
func (b *Bridge) distrustEvents() {
	b.inbox.Lock()
	defer b.inbox.Unlock()
	b.inbox.overflow = true
}

// takeInEchoes applies the reports of what lanes wrote, if any are due. They agree with the cache now, but would
// pass for drift after the next write.
func (b *Bridge) takeInEchoes(ctx context.Context, conn *openflow.Conn) error {
	b.inbox.Lock()
	due := b.inbox.echoes > 0
	b.inbox.Unlock()
	if !due {
		return nil
	}
	// The switch pauses a monitor that lags. It has sent the backlog by the first answer, and resumes at the end of a
	// turn, which may be that of the second.
	for range 3 {
		if err := ping(ctx, conn, b.opts.RequestTimeout); err != nil {
			return err
		}
	}
	drifted, err := b.catchUp(ctx, conn)
	if len(drifted) > 0 {
		b.reportDrift(drifted)
	}
	b.work.Ring()
	return err
}
