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
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// maxServes bounds the scopes listed for one flow.
const maxServes = 20

// Bridge is a bridge that can be dumped.
type Bridge struct {
	Name string
	Role pipeline.Role
	Dump func(context.Context, openflow.Filter, func(flowmgr.Record)) error
	// Request runs any other exchange with the bridge.
	Request func(context.Context, func(context.Context, *openflow.Conn) error) error
	// externalIDs holds the records of the extensions' tables.
	externalIDs map[string]string
}

// Switch is the bridges that are to be explained, with br-int first.
type Switch struct {
	DB      *vswitch.Switch
	Owners  cookie.Records
	Bridges []Bridge
	// Aliases is nil without an agent.
	Aliases func(portID string) Aliases
}

// NewSwitch reads the names of the extensions' tables, so its result is for one task.
func NewSwitch(db *vswitch.Switch, owners cookie.Records, bridges []Bridge) Switch {
	var records map[string]string
	for i, br := range bridges {
		if br.Role == pipeline.Integration {
			row, _ := db.Bridge(br.Name)
			records = row.ExternalIDs
		}
		if br.Role == pipeline.Integration || br.Role == pipeline.Tunnel {
			bridges[i].externalIDs = records
		}
	}
	return Switch{DB: db, Owners: owners, Bridges: bridges}
}

// Ports returns the rows of all bridges.
func (sw Switch) Ports() []vswitch.Port {
	var rows []vswitch.Port
	for _, br := range sw.DB.Bridges() {
		rows = append(rows, sw.DB.Ports(br.Name)...)
	}
	return rows
}

// TableName is empty for a table that is neither the core's nor allocated to an extension.
func (br Bridge) TableName(t flow.Table) string {
	return cmp.Or(pipeline.TableName(br.Role, t), pipeline.ExtensionTables.Name(br.externalIDs, int(t)))
}

// Dump calls each for the flows that q selects: bridge by bridge, and within one in the order of lookup.
// A bridge that cannot be read does not stop the others.
func (sw Switch) Dump(ctx context.Context, q control.FlowQuery, each func(control.Flow)) error {
	bridges, err := pickBridges(sw.Bridges, q.Bridge)
	if err != nil {
		return err
	}
	sel, err := sw.newSelection(q, bridges)
	if err != nil {
		return err
	}
	scopes := knownScopes(sw.Ports())

	var errs []error
	for _, br := range bridges {
		var flows []control.Flow
		err := br.Dump(ctx, openflow.Filter{}, func(r flowmgr.Record) {
			if _, ours := cookie.OwnerOf(r.Flow.Cookie); ours && len(r.Scopes) == 0 {
				r.Scopes = scopes[cookie.TagOf(r.Flow.Cookie)]
			}
			if sel.selects(br, r) {
				flows = append(flows, sw.Explain(br, r))
			}
		})
		errs = append(errs, err)
		slices.SortFunc(flows, LookupOrder)
		for _, f := range flows {
			each(f)
		}
	}
	return errors.Join(errs...)
}

// LookupOrder compares flows of one bridge.
func LookupOrder(a, b control.Flow) int {
	return cmp.Or(cmp.Compare(a.Table, b.Table), cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.Match, b.Match))
}

func pickBridges(bridges []Bridge, name string) ([]Bridge, error) {
	if name == "" {
		return bridges, nil
	}
	var names []string
	for _, br := range bridges {
		names = append(names, br.Name)
		if br.Name == name {
			return []Bridge{br}, nil
		}
	}
	return nil, fmt.Errorf("no bridge %q; there are: %s", name, strings.Join(names, ", "))
}

// knownScopes finds what a cookie's tag may stand for, from the ports that are plugged in.
func knownScopes(rows []vswitch.Port) map[cookie.Tag][]cookie.Scope {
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

// Explain puts one flow into words.
func (sw Switch) Explain(br Bridge, r flowmgr.Record) control.Flow {
	f := r.Flow
	out := control.Flow{
		Bridge: br.Name, Table: int(f.Table), TableName: br.TableName(f.Table), Priority: int(f.Priority),
		Match: f.Match.String(), Actions: f.Actions.String(), Cookie: fmt.Sprintf("%#x", uint64(f.Cookie)),
		IdleTimeout: int(f.IdleTimeout), HardTimeout: int(f.HardTimeout),
		Packets: r.Packets, Bytes: r.Bytes, DurationSeconds: r.Duration.Seconds(), State: string(r.State),
	}
	if id, ours := cookie.OwnerOf(f.Cookie); ours {
		out.Owner = sw.Owners.Name(id)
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
