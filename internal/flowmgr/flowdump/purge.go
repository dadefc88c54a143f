package flowdump

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/ovs/owned"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// Purge removes an owner's flows, groups and meters, and then its mirrors, ports and bridges. The caller has made sure that no agent wants them.
// It reads all bridges before it writes to any, and a dry run is refused whenever the real one would be.
func (sw Switch) Purge(ctx context.Context, q control.PurgeQuery) (control.Purged, error) {
	purged := control.Purged{DryRun: q.DryRun, Flows: []control.Flow{}, Objects: []control.Object{}}
	if err := cmp.Or(checkOwner(q.Owner, sw.Owners), sw.checkHarm(q)); err != nil {
		return purged, err
	}
	removals := make([]removal, len(sw.Bridges))
	for i, br := range sw.Bridges {
		var err error
		removals[i], err = sw.findOwned(ctx, br, q.Owner, &purged)
		if err != nil {
			return purged, fmt.Errorf("nothing was removed: %w", err)
		}
	}
	tx := sw.DB.Begin()
	for _, row := range owned.Remove(tx, sw.DB, q.Owner) {
		purged.Owned = append(purged.Owned, control.Owned(row))
	}
	if q.DryRun {
		return purged, nil
	}
	// br-int goes first, so that guests are shut in before the outer bridges change.
	for i, br := range sw.Bridges {
		if err := br.Request(ctx, removals[i].send); err != nil {
			return purged, fmt.Errorf("the purge stopped at %s; run it again: %w", br.Name, err)
		}
	}
	if _, err := tx.Commit(ctx); err != nil {
		return purged, fmt.Errorf("only the flows were removed; run the purge again: %w", err)
	}
	return purged, nil
}

func (sw Switch) checkHarm(q control.PurgeQuery) error {
	const remedy = "; add --force if that is what you want"
	switch {
	case q.Force:
	case q.Owner == string(flowmgr.Foreign):
		return control.Refusal("foreign flows are another program's, such as the Python agent's, and nothing will put them back" + remedy)
	case pipeline.IsCoreOwner(q.Owner):
		return control.Refusal(q.Owner + " is part of the core: without its flows, guests are cut off until an agent starts" + remedy)
	}
	if !slices.ContainsFunc(sw.Bridges, func(br Bridge) bool { return br.Role != "" }) {
		return control.Refusal("l2agent has never managed a bridge of this switch; use ovs-ofctl del-flows")
	}
	return nil
}

// removal is what is to go from one bridge.
type removal struct {
	flows   []openflow.FlowMod
	objects []openflow.ObjectMod
}

func (sw Switch) findOwned(ctx context.Context, br Bridge, owner string, purged *control.Purged) (r removal, err error) {
	cookies := set.Of[flow.Cookie]()
	first := len(purged.Flows)
	selected := selection{owner: owner, owners: sw.Owners}
	err = br.Dump(ctx, openflow.Filter{}, func(record flowmgr.Record) {
		if selected.selects(br, record) {
			cookies.Add(record.Flow.Cookie)
			purged.Flows = append(purged.Flows, sw.Explain(br, record))
		}
	})
	if err != nil {
		return r, err
	}
	slices.SortFunc(purged.Flows[first:], LookupOrder)
	for c := range cookies {
		r.flows = append(r.flows, openflow.FlowMod{Command: openflow.Delete, Table: openflow.AllTables, Cookie: uint64(c), CookieMask: ^uint64(0)})
	}
	err = br.Request(ctx, func(ctx context.Context, conn *openflow.Conn) error {
		objects, err := conn.Objects(ctx)
		for _, id := range slices.SortedFunc(maps.Keys(objects), func(a, b openflow.ObjectID) int {
			return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.ID, b.ID))
		}) {
			if number, ours := cookie.ObjectOwner(id.ID); ours && sw.Owners.Name(number) == owner {
				r.objects = append(r.objects, openflow.ObjectMod{ObjectID: id})
				purged.Objects = append(purged.Objects, control.Object{Bridge: br.Name, Kind: id.Kind.String(), ID: id.ID})
			}
		}
		return err
	})
	return r, err
}

func (r removal) send(ctx context.Context, conn *openflow.Conn) error {
	if len(r.flows) > 0 {
		if err := conn.Commit(ctx, r.flows); err != nil {
			return err
		}
	}
	if len(r.objects) == 0 {
		return nil
	}
	refusals, err := conn.ModObjects(ctx, r.objects)
	return errors.Join(append(slices.Collect(maps.Values(refusals)), err)...)
}
