package topology

import (
	"fmt"
	"maps"
	"slices"

	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// Owners is those who have flows on the bridges, under the numbers that the switch has on record for them.
type Owners struct {
	Records cookie.Records
	// DVR is nil with distributed routing off, and its flows are then stale.
	Forwarding, Firewall, DVR *flowmgr.Owner
	Extensions                []*flowmgr.Owner
	// Configured is all of the above, by rank.
	Configured []*flowmgr.Owner
	// Removed holds the extensions that ran here and are no longer configured. They rank last, so that a
	// successor's flow replaces theirs under the same key.
	Removed []*flowmgr.Owner
}

func (t *Topology) allocateOwners() error {
	o := &t.Owners
	o.Records = cookie.Records{}
	for _, br := range slices.Backward(t.All) {
		row, _ := t.opts.DB.Bridge(br.name)
		if err := o.Records.Read(row.ExternalIDs); err != nil {
			return fmt.Errorf("bridge %s: %w", br.name, err)
		}
	}

	core := []string{pipeline.ForwardingOwner, pipeline.FirewallOwner}
	if t.opts.Config.Agent.DistributedRouting {
		core = append(core, pipeline.DVROwner)
	}
	for rank, name := range slices.Concat(core, t.opts.Extensions) {
		id, err := o.Records.Allocate(name)
		if err != nil {
			return err
		}
		o.Configured = append(o.Configured, &flowmgr.Owner{Name: name, ID: id, Rank: rank, Extension: rank >= len(core)})
	}
	o.Forwarding = o.Named(pipeline.ForwardingOwner)
	o.Firewall = o.Named(pipeline.FirewallOwner)
	o.DVR = o.Named(pipeline.DVROwner)
	o.Extensions = o.Configured[len(core):]

	for _, id := range slices.Sorted(maps.Keys(o.Records)) {
		name := o.Records[id]
		configured := slices.ContainsFunc(o.Configured, func(owner *flowmgr.Owner) bool { return owner.ID == id })
		if !configured && !pipeline.IsCoreOwner(name) {
			rank := len(o.Configured) + len(o.Removed)
			o.Removed = append(o.Removed, &flowmgr.Owner{Name: name, ID: id, Rank: rank, Extension: true})
		}
	}
	return nil
}

// Named returns the configured owner of this name, or nil.
func (o *Owners) Named(name string) *flowmgr.Owner {
	for _, owner := range o.Configured {
		if owner.Name == name {
			return owner
		}
	}
	return nil
}
