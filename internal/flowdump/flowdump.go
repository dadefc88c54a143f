// Package flowdump explains a switch's flows: whose each is, its table's name, and what it serves.
// The agent and agentctl both use it, so that a dump reads the same with no agent running.
package flowdump

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/control"
	"github.com/l2agent/l2agent/internal/cookie"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/openflow"
	"github.com/l2agent/l2agent/internal/ovsdb"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// maxServes bounds the scopes listed for one flow.
const maxServes = 20

// Bridge is a bridge that can be dumped.
type Bridge struct {
	Name string
	Role pipeline.Role
	Dump func(context.Context, openflow.Filter, func(flowmgr.Record)) error
	// externalIDs holds the records of the extensions' tables.
	externalIDs map[string]string
}

func (br Bridge) tableName(t flow.Table) string {
	return cmp.Or(pipeline.TableName(br.Role, t), pipeline.ExtensionTables.Name(br.externalIDs, int(t)))
}

// Dump calls each for the flows that q selects: bridge by bridge, and within one in the order of lookup.
// A bridge that cannot be read does not stop the others.
func Dump(ctx context.Context, db *ovsdb.Switch, owners cookie.Records, bridges []Bridge, q control.FlowQuery, each func(control.Flow)) error {
	bridges, err := pickBridges(bridges, q.Bridge)
	if err != nil {
		return err
	}
	for i, br := range bridges {
		row, _ := db.Bridge(br.Name)
		bridges[i].externalIDs = row.ExternalIDs
	}
	var rows []ovsdb.Port
	for _, br := range db.Bridges() {
		rows = append(rows, db.Ports(br.Name)...)
	}
	sel, err := newSelection(q, owners, bridges, rows)
	if err != nil {
		return err
	}
	scopes := knownScopes(rows)

	var errs []error
	for _, br := range bridges {
		var flows []control.Flow
		err := br.Dump(ctx, openflow.Filter{}, func(r flowmgr.Record) {
			if _, ours := cookie.OwnerOf(r.Flow.Cookie); ours && len(r.Scopes) == 0 {
				r.Scopes = scopes[cookie.TagOf(r.Flow.Cookie)]
			}
			if sel.selects(br, r) {
				flows = append(flows, explain(br, owners, r))
			}
		})
		errs = append(errs, err)
		slices.SortFunc(flows, func(a, b control.Flow) int {
			return cmp.Or(cmp.Compare(a.Table, b.Table), cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.Match, b.Match))
		})
		for _, f := range flows {
			each(f)
		}
	}
	return errors.Join(errs...)
}

func pickBridges(bridges []Bridge, name string) ([]Bridge, error) {
	if name == "" {
		return bridges, nil
	}
	var names []string
	for _, br := range bridges {
		if names = append(names, br.Name); br.Name == name {
			return []Bridge{br}, nil
		}
	}
	return nil, fmt.Errorf("no bridge %q; there are: %s", name, strings.Join(names, ", "))
}

// knownScopes finds what a cookie's tag may stand for, from the ports that are plugged in.
func knownScopes(rows []ovsdb.Port) map[cookie.Tag][]cookie.Scope {
	scopes := map[cookie.Tag][]cookie.Scope{}
	for _, row := range rows {
		for _, s := range []cookie.Scope{
			pipeline.PortScope(row.ExternalIDs[pipeline.PortIDKey]), {Kind: cookie.Network, ID: row.OtherConfig[pipeline.NetworkIDKey]},
		} {
			if s.ID != "" && !slices.Contains(scopes[s.Tag()], s) {
				scopes[s.Tag()] = append(scopes[s.Tag()], s)
			}
		}
	}
	return scopes
}

func explain(br Bridge, owners cookie.Records, r flowmgr.Record) control.Flow {
	f := r.Flow
	out := control.Flow{
		Bridge: br.Name, Table: int(f.Table), TableName: br.tableName(f.Table), Priority: int(f.Priority),
		Match: f.Match.String(), Actions: f.Actions.String(), Cookie: fmt.Sprintf("%#x", uint64(f.Cookie)),
		IdleTimeout: int(f.IdleTimeout), HardTimeout: int(f.HardTimeout),
		Packets: r.Packets, Bytes: r.Bytes, DurationSeconds: r.Duration.Seconds(), State: string(r.State),
	}
	if id, ours := cookie.OwnerOf(f.Cookie); ours {
		out.Owner = owners.Name(id)
	}
	for i, s := range r.Scopes {
		switch {
		case i == maxServes:
			out.Serves = append(out.Serves, fmt.Sprintf("and %d more", len(r.Scopes)-i))
			return out
		case s.Kind == cookie.Global:
			continue
		case s.Kind == cookie.Port:
			out.Port = cmp.Or(out.Port, s.ID)
		case s.Kind == cookie.Network:
			out.Network = cmp.Or(out.Network, s.ID)
		}
		out.Serves = append(out.Serves, describe(s))
	}
	return out
}

func describe(s cookie.Scope) string {
	text := s.ID
	if s.Kind != cookie.Named {
		text = s.Kind.String() + " " + s.ID
	}
	if s.Part != "" {
		text += " (" + s.Part + ")"
	}
	return text
}
