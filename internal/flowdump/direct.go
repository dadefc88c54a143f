package flowdump

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/l2agent/l2agent/internal/control"
	"github.com/l2agent/l2agent/internal/cookie"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/openflow"
	"github.com/l2agent/l2agent/internal/ovsdb"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// Direct is Dump without an agent: it reads the switch whose sockets are in opts.RunDir, and writes nothing.
// Unless q names a bridge, it takes those that an agent has managed, or all if there are none.
func Direct(ctx context.Context, opts ovsdb.Options, q control.FlowQuery, each func(control.Flow)) error {
	db, err := ovsdb.Snapshot(ctx, opts)
	if err != nil {
		return err
	}
	rows := db.Bridges()
	unmanaged := func(row ovsdb.Bridge) bool { return row.ExternalIDs[pipeline.RoleKey] == "" }
	if managed := slices.DeleteFunc(slices.Clone(rows), unmanaged); q.Bridge == "" && len(managed) > 0 {
		rows = managed
	}
	if len(rows) == 0 {
		return errors.New("the switch has no bridge")
	}
	// br-int comes first, in the dump and in the naming of owners.
	rank := func(row ovsdb.Bridge) int {
		order := []pipeline.Role{"", pipeline.Physical, pipeline.Tunnel, pipeline.Integration}
		return -slices.Index(order, pipeline.Role(row.ExternalIDs[pipeline.RoleKey]))
	}
	slices.SortStableFunc(rows, func(a, b ovsdb.Bridge) int { return cmp.Compare(rank(a), rank(b)) })

	owners := cookie.Records{}
	var bridges []Bridge
	for _, row := range rows {
		if err := owners.Read(row.ExternalIDs); err != nil {
			return fmt.Errorf("bridge %s: %w", row.Name, err)
		}
		bridges = append(bridges, Bridge{
			Name: row.Name, Role: pipeline.Role(row.ExternalIDs[pipeline.RoleKey]),
			Dump: func(ctx context.Context, filter openflow.Filter, each func(flowmgr.Record)) error {
				return read(ctx, filepath.Join(opts.RunDir, row.Name+".mgmt"), filter, each)
			},
		})
	}
	return Dump(ctx, db, owners, bridges, q, each)
}

func read(ctx context.Context, socket string, filter openflow.Filter, each func(flowmgr.Record)) error {
	conn, err := openflow.Dial(ctx, socket, openflow.Handlers{})
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	return flowmgr.Read(ctx, conn, filter, func(r flowmgr.Record) {
		switch _, ours := cookie.OwnerOf(r.Flow.Cookie); {
		case !ours:
			r.State = flowmgr.Foreign
		case cookie.IsLearned(r.Flow.Cookie):
			r.State = flowmgr.Learned
		default:
			r.State = control.Unchecked
		}
		each(r)
	})
}
