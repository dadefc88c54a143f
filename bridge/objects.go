package bridge

import (
	"context"
	"fmt"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

// MaxNumber is the largest number that [Bridge.ID] takes. There is room for eight for each OpenFlow port.
const MaxNumber = 1<<19 - 1

// ID turns a number of the owner's choosing into the id of one of its groups or meters. It is the same
// after a restart. Past MaxNumber, it is an id that every call refuses.
func (b *Bridge) ID(number uint32) uint32 {
	id, ok := cookie.ObjectID(b.handle().Owner.ID, number)
	if !ok || number > MaxNumber {
		id, _ = cookie.ObjectID(0, 0)
	}
	return id
}

// Meter drops what exceeds a rate. Flows use it with the action [flow.Meter].
type Meter struct {
	// ID comes from Bridge.ID.
	ID uint32
	// Rate is in kilobits a second and Burst in kilobits or, if Packets is set, both are in packets.
	// A Burst of zero is one second's worth.
	Rate, Burst uint32
	Packets     bool
}

// SetMeters replaces a scope's meters. They are kept like flows: mended, replayed, and removed when stale
// or when a port's scope goes. One that several scopes want is as the last of them said, until none does.
// In a callback they are there before its flows, and go after them. The switch deletes the flows that use
// a meter along with it, so drop those first or at the same time.
func (b *Bridge) SetMeters(ctx context.Context, scope Scope, meters ...Meter) error {
	bodies := map[uint32]string{}
	for _, m := range meters {
		if m.Rate == 0 {
			return fmt.Errorf("%s: meter %d: the rate must be above zero", b.Name(), m.ID)
		}
		bodies[m.ID] = openflow.MeterBody(m.Packets, m.Rate, m.Burst)
	}
	return b.setObjects(ctx, scope, openflow.Meter, bodies)
}

// GroupType says which of a group's buckets get a packet.
type GroupType uint8

// The types of group.
const (
	// GroupAll gives each bucket a copy.
	GroupAll GroupType = iota
	// GroupSelect picks one by a hash of the packet, and by weight.
	GroupSelect
	// GroupIndirect has just one.
	GroupIndirect
	// GroupFailover picks the first whose WatchPort is up.
	GroupFailover
)

// Group is a list of buckets. Flows use it with the action [flow.Group].
type Group struct {
	// ID comes from Bridge.ID.
	ID      uint32
	Type    GroupType
	Buckets []Bucket
}

// Bucket is one way out of a group. Its actions are an OpenFlow action set, and cannot learn.
type Bucket struct {
	Actions flow.Actions
	// Weight counts in a GroupSelect, where zero means one.
	Weight    uint16
	WatchPort flow.OFPort
}

// SetGroups replaces a scope's groups, as SetMeters does its meters.
func (b *Bridge) SetGroups(ctx context.Context, scope Scope, groups ...Group) error {
	bodies := map[uint32]string{}
	for _, g := range groups {
		var err error
		bodies[g.ID], err = b.groupBody(g)
		if err != nil {
			return fmt.Errorf("%s: group %d: %w", b.Name(), g.ID, err)
		}
	}
	return b.setObjects(ctx, scope, openflow.Group, bodies)
}

func (b *Bridge) groupBody(g Group) (string, error) {
	buckets := make([]openflow.Bucket, len(g.Buckets))
	for i, bucket := range g.Buckets {
		actions, err := b.handle().BucketActions(bucket.Actions)
		if err != nil {
			return "", err
		}
		buckets[i] = openflow.Bucket{WatchPort: uint32(bucket.WatchPort), Actions: actions}
		if g.Type == GroupSelect {
			buckets[i].Weight = max(bucket.Weight, 1)
		}
	}
	return openflow.GroupBody(uint8(g.Type), buckets)
}

func (b *Bridge) setObjects(ctx context.Context, scope Scope, kind openflow.ObjectKind, bodies map[uint32]string) error {
	return b.edit(ctx, func(c *flowmgr.Change, _ *cookie.Scope) error {
		return c.SetObjects(b.handle().Owner, scope.inner(), kind, bodies)
	})
}

// SendPacket applies actions, such as an output, to an Ethernet frame. It does so at once, also in a callback.
// But a port hears nothing until it is wired, so a frame whose one output is such a port is sent then; the
// last 64 for each port are kept. The frame is the extension's own, and meets no filter.
func (b *Bridge) SendPacket(ctx context.Context, frame []byte, actions ...flow.Action) error {
	return b.handle().SendPacket(ctx, frame, actions)
}
