// Package bridge is an extension's way to a bridge's flows, hardened by cookie.
//
// Every call edits the set of flows that its owner wants. The agent installs that set, mends it, replays
// it after a restart of the switch, and removes what is no longer in it. No call reaches another owner's
// flow: adds are stamped with the owner's cookie, and modifies, deletes and dumps see only flows that have it.
// An extension writes only to its own tables and the shared ones, and only with a declaration round the filters; see
// [ErrForeignTable] and [ErrBypassesFilters].
//
// # Callbacks and scopes
//
// Each flow belongs to a [Scope]. When a method is given the context of one of the extension's callbacks,
// it only checks and notes the edit. All edits of the callback go out as one atomic difference for each
// bridge when it returns nil, so deleting a flow and adding it again writes nothing. In HandlePort and
// DeletePort, AddFlow, ModFlow and DeleteFlows work within the port's scope; in other callbacks, within
// the zero Scope.
//
// With any other context, a call returns when the switch has acknowledged it. AddFlow then adds to the
// zero Scope, and ModFlow and DeleteFlows look at all of the owner's scopes. If the context ends while
// the edit is on its way, the edit may still take effect.
//
// A Bridge is safe for concurrent use.
package bridge

import (
	"context"
	"time"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/extapi/sealed"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
)

// Bridge is one owner's view of one bridge. An extension gets it from its API object.
type Bridge struct{ sealedHandle }

type sealedHandle = sealed.Field[flowmgr.Handle]

func (b *Bridge) handle() *flowmgr.Handle { return sealed.Open(&b.sealedHandle) }

func (b *Bridge) edit(ctx context.Context, edit func(*flowmgr.Change, *cookie.Scope) error) error {
	return public(b.handle().Edit(ctx, edit))
}

// Name returns the bridge's name on this host.
func (b *Bridge) Name() string { return b.handle().Bridge.Name() }

// Cookie returns what the cookies of the owner's flows have in common. It is the same after a restart.
func (b *Bridge) Cookie() (value, mask flow.Cookie) {
	return cookie.For(b.handle().Owner.ID, cookie.Scope{}), cookie.OwnerMask
}

// AddFlow adds flows. Each replaces the flow with the same table, priority and match in its scope.
// A flow that is already there as given is not written, so adding it again does not renew its timeouts.
func (b *Bridge) AddFlow(ctx context.Context, flows ...Flow) error {
	list, err := b.typed(flows)
	if err != nil {
		return err
	}
	return b.edit(ctx, func(c *flowmgr.Change, s *cookie.Scope) error {
		if s == nil {
			s = &cookie.Scope{}
		}
		return c.Add(b.handle().Owner, *s, list)
	})
}

// SetFlows replaces all that a scope had. With no flows it empties the scope, and removes what the
// scope's learn actions have taught the switch.
func (b *Bridge) SetFlows(ctx context.Context, scope Scope, flows ...Flow) error {
	list, err := b.typed(flows)
	if err != nil {
		return err
	}
	return b.edit(ctx, func(c *flowmgr.Change, _ *cookie.Scope) error { return c.Set(b.handle().Owner, scope.inner(), list) })
}

// ModFlow gives the actions of f to the owner's flows in f's table whose match is f's or narrower,
// whatever their priority, as "ovs-ofctl mod-flows" does. It adds no flow.
func (b *Bridge) ModFlow(ctx context.Context, f Flow) error {
	list, err := b.typed([]Flow{f})
	if err != nil {
		return err
	}
	return b.edit(ctx, func(c *flowmgr.Change, s *cookie.Scope) error { return c.Modify(b.handle().Owner, s, list) })
}

// DeleteFlows removes the owner's flows that sel selects; nil selects all of them.
func (b *Bridge) DeleteFlows(ctx context.Context, sel Selector) error {
	typed, err := b.selector(sel)
	if err != nil {
		return err
	}
	return b.edit(ctx, func(c *flowmgr.Change, s *cookie.Scope) error { return c.Delete(b.handle().Owner, s, typed) })
}

// Flush sends the edits that a callback has made on this bridge so far, and returns the switch's answer,
// for a callback that wants to act on it. The wait does not count against the callback's deadline. Outside a
// callback it does nothing.
func (b *Bridge) Flush(ctx context.Context) error { return public(b.handle().Flush(ctx)) }

// FlowStats is a flow on the switch, with its counters.
type FlowStats struct {
	Flow           flow.Flow
	Packets, Bytes uint64
	Duration       time.Duration
}

// DumpFlows asks the switch for the owner's flows that sel selects, in any scope; nil selects all of
// them. Edits that wait for a callback to return are not there yet.
func (b *Bridge) DumpFlows(ctx context.Context, sel Selector) ([]FlowStats, error) {
	typed, err := b.selector(sel)
	if err != nil {
		return nil, err
	}
	var flows []FlowStats
	err = b.handle().Bridge.DumpOwn(ctx, b.handle().Owner, typed, func(r flowmgr.Record) {
		flows = append(flows, FlowStats{Flow: r.Flow, Packets: r.Packets, Bytes: r.Bytes, Duration: r.Duration})
	})
	return flows, err
}

// Scope names a set of an owner's flows that is replaced as a whole. The zero Scope is for flows that
// serve the whole host.
//
// Several scopes may want the same flow, and it stays until the last lets go. If their flows differ only
// in conjunction actions, those are merged; any other difference is a [Conflict].
type Scope struct{ sealedScope }

type sealedScope = sealed.Field[cookie.Scope]

func newScope(kind cookie.Kind, id string) Scope {
	return *sealed.New[Scope](cookie.Scope{Kind: kind, ID: id})
}

func (s Scope) inner() cookie.Scope { return *sealed.Open(&s.sealedScope) }

// PortScope is emptied by the agent when the port goes, and takes nothing after that; see [ErrPortGone].
func PortScope(portID string) Scope { return newScope(cookie.Port, portID) }

// NetworkScope is for flows that serve a network. Its owner empties it.
func NetworkScope(networkID string) Scope { return newScope(cookie.Network, networkID) }

// NamedScope is for any other set of flows. Its owner empties it.
func NamedScope(name string) Scope { return newScope(cookie.Named, name) }
