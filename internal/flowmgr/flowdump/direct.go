package flowdump

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// Direct reaches the switch whose sockets are in runDir without an agent. Unless all is set, it takes the
// bridges that an agent has managed, if there are any.
func Direct(db *vswitch.Switch, runDir string, all bool) (Switch, error) {
	rows := db.Bridges()
	unmanaged := func(row vswitch.Bridge) bool { return row.ExternalIDs[pipeline.RoleKey] == "" }
	if managed := slices.DeleteFunc(slices.Clone(rows), unmanaged); !all && len(managed) > 0 {
		rows = managed
	}
	if len(rows) == 0 {
		return Switch{}, errors.New("the switch has no bridge")
	}
	// br-int comes first, in the dump and in the naming of owners.
	rank := func(row vswitch.Bridge) int {
		order := []pipeline.Role{"", pipeline.Extension, pipeline.Physical, pipeline.Tunnel, pipeline.Integration}
		return -slices.Index(order, pipeline.Role(row.ExternalIDs[pipeline.RoleKey]))
	}
	slices.SortStableFunc(rows, func(a, b vswitch.Bridge) int { return cmp.Compare(rank(a), rank(b)) })

	owners := cookie.Records{}
	var bridges []Bridge
	for _, row := range rows {
		if err := owners.Read(row.ExternalIDs); err != nil {
			return Switch{}, fmt.Errorf("bridge %s: %w", row.Name, err)
		}
		request := func(ctx context.Context, exchange func(context.Context, *openflow.Conn) error) error {
			conn, err := openflow.Dial(ctx, filepath.Join(runDir, row.Name+".mgmt"), openflow.Handlers{})
			if err != nil {
				return err
			}
			defer func() { _ = conn.Close() }()
			return exchange(ctx, conn)
		}
		bridges = append(bridges, Bridge{
			Name: row.Name, Role: pipeline.Role(row.ExternalIDs[pipeline.RoleKey]), Request: request,
			Dump: func(ctx context.Context, filter openflow.Filter, each func(flowmgr.Record)) error {
				return request(ctx, func(ctx context.Context, conn *openflow.Conn) error { return read(ctx, conn, filter, each) })
			},
		})
	}
	return NewSwitch(db, owners, bridges), nil
}

func read(ctx context.Context, conn *openflow.Conn, filter openflow.Filter, each func(flowmgr.Record)) error {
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
