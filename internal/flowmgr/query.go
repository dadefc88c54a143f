package flowmgr

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

// State is how an installed flow stands to the wanted set.
type State string

// The states.
const (
	Wanted  State = "wanted"
	Learned State = "learned"
	// Stale flows are in our namespace and not wanted.
	Stale   State = "stale"
	Foreign State = "foreign"
)

// Record is a flow as the switch has it now.
type Record struct {
	Flow           flow.Flow
	Packets, Bytes uint64
	Duration       time.Duration
	State          State
	// Scopes lists those that want the flow, or that taught it.
	Scopes []cookie.Scope
}

// Read streams the flows that filter selects from any connection, with no State or Scopes.
func Read(ctx context.Context, conn *openflow.Conn, filter openflow.Filter, each func(Record)) error {
	return conn.Dump(ctx, filter, func(f openflow.Flow) { each(newRecord(f)) })
}

func newRecord(f openflow.Flow) Record {
	k := append(appendKeyHeader(nil, flow.Table(f.Table), f.Priority), f.Match...)
	return Record{Flow: decode(key(k), flow.Cookie(f.Cookie), bodyOf(f)), Packets: f.Packets, Bytes: f.Bytes, Duration: f.Duration}
}

// Dump reads the switch's flows, and says how each stands. It has all of them in hand before it calls
// each, so that a slow caller holds up no one.
func (b *Bridge) Dump(ctx context.Context, filter openflow.Filter, each func(Record)) error {
	flows, err := b.fetch(ctx, filter)
	if err != nil {
		return err
	}
	var live map[flow.Cookie]*scope
	if slices.ContainsFunc(flows, func(f openflow.Flow) bool { return cookie.IsLearned(flow.Cookie(f.Cookie)) }) {
		b.mu.RLock()
		live = b.tracker.liveLearned()
		b.mu.RUnlock()
	}
	o := observer{tracker: b.tracker}
	for _, f := range flows {
		r := newRecord(f)
		b.mu.RLock()
		e, _ := o.lookup(f)
		r.State, r.Scopes = b.tracker.stateOf(e, r.Flow.Cookie, live)
		b.mu.RUnlock()
		each(r)
	}
	return nil
}

// DumpOwn reads an owner's flows that sel selects.
func (b *Bridge) DumpOwn(ctx context.Context, o *Owner, sel flow.Selector, each func(Record)) error {
	sel.Match = sel.Match.Complete()
	if _, err := b.newMatcher(o, sel); err != nil {
		return err
	}
	if err := b.AwaitConnected(ctx); err != nil {
		return err
	}
	filter := openflow.Filter{Cookie: uint64(cookie.For(o.ID, cookie.Scope{})), CookieMask: uint64(cookie.OwnerMask)}
	if len(sel.Tables) == 1 {
		filter.OneTable, filter.Table = true, uint8(sel.Tables[0])
	}
	return b.Dump(ctx, filter, func(r Record) {
		if sel.Selects(r.Flow) {
			each(r)
		}
	})
}

func (t *tracker) stateOf(e *entry, c flow.Cookie, live map[flow.Cookie]*scope) (State, []cookie.Scope) {
	id, ours := cookie.OwnerOf(c)
	if !ours {
		return Foreign, nil
	}
	if s := live[c]; s != nil {
		return Learned, []cookie.Scope{s.name}
	}
	var scopes []cookie.Scope
	if e != nil && !cookie.IsLearned(c) {
		for _, cl := range e.claims {
			if cl.scope.owner.ID == id && !t.waits(e, cl) {
				scopes = append(scopes, cl.scope.name)
			}
		}
	}
	if len(scopes) == 0 {
		return Stale, nil
	}
	return Wanted, scopes
}

// Installed returns the cache's flows in the given tables, in a fixed order: the core's and foreign ones,
// but not those of extensions, which may be very many, nor learned ones.
// It visits every flow, and is meant for start-up.
func (b *Bridge) Installed(tables ...flow.Table) []flow.Flow {
	b.mu.RLock()
	defer b.mu.RUnlock()
	var found []*entry
	for k, e := range b.tracker.entries {
		_, ours := cookie.OwnerOf(e.cookie)
		if o := b.tracker.installer(e); e.body != "" && (!ours || o != nil && !o.Extension) && slices.Contains(tables, k.table()) {
			found = append(found, e)
		}
	}
	slices.SortFunc(found, func(x, y *entry) int { return cmp.Compare(x.key, y.key) })
	flows := make([]flow.Flow, len(found))
	for i, e := range found {
		flows[i] = decode(e.key, e.cookie, e.body)
	}
	return flows
}

// Counters returns the bridge's counters.
func (b *Bridge) Counters() Counters {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.counters
}

// fetch returns the switch's flows, all in hand.
func (b *Bridge) fetch(ctx context.Context, filter openflow.Filter) (flows []openflow.Flow, err error) {
	err = b.WithConnection(ctx, func(ctx context.Context, conn *openflow.Conn) error {
		return conn.Dump(ctx, filter, func(f openflow.Flow) {
			f.Match, f.Instructions = slices.Clone(f.Match), slices.Clone(f.Instructions)
			flows = append(flows, f)
		})
	})
	return flows, err
}
