package flowdump

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// selection is a query whose names have been checked. A name that means nothing is an error, as an
// empty dump would be taken for an answer.
type selection struct {
	owner  string
	owners cookie.Records
	stale  bool
	// tables is nil to take all tables.
	tables map[pipeline.Role]flow.Table
	port   *vswitch.Port
}

func (sw Switch) newSelection(q control.FlowQuery, bridges []Bridge) (selection, error) {
	s := selection{owner: strings.ToLower(q.Owner), owners: sw.Owners, stale: q.Stale}
	if err := checkOwner(s.owner, sw.Owners); s.owner != "" && err != nil {
		return s, err
	}
	var err error
	if q.Table != "" {
		s.tables, err = findTable(q.Table, bridges)
		if err != nil {
			return s, err
		}
	}
	if q.Port != "" {
		s.port, err = sw.FindPort(q.Port, bridges[0].Name)
	}
	return s, err
}

func ownerNames(owners cookie.Records) []string {
	return append(slices.Sorted(maps.Values(owners)), string(flowmgr.Foreign))
}

func checkOwner(name string, owners cookie.Records) error {
	if known := ownerNames(owners); !slices.Contains(known, name) {
		return fmt.Errorf("no owner %q; there are: %s", name, strings.Join(known, ", "))
	}
	return nil
}

// Names lists what a query may name.
func (sw Switch) Names() control.Names {
	names := control.Names{Owners: ownerNames(sw.Owners)}
	for _, br := range sw.Bridges {
		names.Bridges = append(names.Bridges, br.Name)
		for t := range flow.MaxTable + 1 {
			if name := br.TableName(t); name != "" && !slices.Contains(names.Tables, name) {
				names.Tables = append(names.Tables, name)
			}
		}
	}
	for _, row := range sw.Ports() {
		if id := row.ExternalIDs[pipeline.PortIDKey]; id != "" {
			names.Ports = append(names.Ports, control.PortName{ID: id, Interface: row.Name})
		}
	}
	return names
}

func findTable(name string, bridges []Bridge) (map[pipeline.Role]flow.Table, error) {
	tables := map[pipeline.Role]flow.Table{}
	var known []string
	for _, br := range bridges {
		for t := range flow.MaxTable + 1 {
			tableName := br.TableName(t)
			if strings.EqualFold(name, tableName) || name == strconv.Itoa(int(t)) {
				tables[br.Role] = t
			}
			if tableName != "" && !slices.Contains(known, tableName) {
				known = append(known, tableName)
			}
		}
	}
	if len(tables) == 0 {
		return nil, fmt.Errorf("no table %q; give a number up to %d, or one of: %s", name, flow.MaxTable, strings.Join(known, ", "))
	}
	return tables, nil
}

func (s selection) selects(br Bridge, r flowmgr.Record) bool {
	if t, ok := s.tables[br.Role]; s.tables != nil && (!ok || t != r.Flow.Table) {
		return false
	}
	if s.stale && r.State != flowmgr.Stale {
		return false
	}
	owner := string(flowmgr.Foreign)
	if id, ours := cookie.OwnerOf(r.Flow.Cookie); ours {
		owner = s.owners.Name(id)
	}
	return (s.owner == "" || s.owner == owner) && (s.port == nil || s.concerns(br, r))
}

// concerns reports whether a flow serves the port, takes packets from it or sends packets to it.
func (s selection) concerns(br Bridge, r flowmgr.Record) bool {
	id := s.port.ExternalIDs[pipeline.PortIDKey]
	if slices.ContainsFunc(r.Scopes, func(sc cookie.Scope) bool { return sc.Kind == cookie.Port && sc.ID == id }) {
		return true
	}
	if br.Name != s.port.Bridge || s.port.OFPort <= 0 {
		return false
	}
	number := flow.OFPort(s.port.OFPort)
	in, _ := r.Flow.Match.InPort()
	return in == number || slices.ContainsFunc(r.Flow.Actions, func(a flow.Action) bool {
		out, ok := a.(flow.Output)
		return ok && out.Port == number
	})
}
