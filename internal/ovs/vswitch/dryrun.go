package vswitch

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	wire "github.com/ovn-org/libovsdb/ovsdb"
)

// privateCopy stands in for ovsdb-server and ovs-vswitchd in a dry run. It holds rows as they are on the
// wire, so that it serves whichever columns the models have.
type privateCopy struct {
	// found is the database as it was read. The rows of both are replaced and never edited.
	found, rows map[string]rawRow
	// first is the mirror of found.
	first      *mirror
	made       int
	lastOFPort int
}

// rawRow is a row, which is known by its UUID.
type rawRow struct {
	table   string
	columns wire.Row
}

// runDry reads the database and hangs up, so that no write can reach it.
func (s *Switch) runDry(ctx context.Context, e endpoint) error {
	var initial wire.TableUpdates2
	c, err := dial(ctx, e, s.opts)
	if err == nil {
		err = c.call("monitor_cond", wire.NewMonitorArgs(database, lockName, monitorRequests()), &initial)
		c.close()
	}
	if err != nil {
		return fmt.Errorf("read OVSDB at %s: %w; check [ovs] ovsdb_connection", s.opts.Endpoint, err)
	}
	p := &privateCopy{found: map[string]rawRow{}}
	for table, updates := range initial {
		for uuid, u := range updates {
			columns, _ := columnsOf(u)
			p.found[uuid] = rawRow{table, columns}
			p.lastOFPort = max(p.lastOFPort, number(columns["ofport"])%localOFPort)
		}
	}
	p.rows = maps.Clone(p.found)
	s.change(func() {
		s.copy, s.err, s.dirty.connection = p, nil, true
		s.showCopy()
		p.first = s.mirror
	})
	<-ctx.Done()
	return nil
}

// localOFPort is the number of a bridge's own port.
const localOFPort = 65534

func (s *Switch) showCopy() {
	all := wire.TableUpdates2{}
	for uuid, row := range s.copy.rows {
		if all[row.table] == nil {
			all[row.table] = wire.TableUpdate2{}
		}
		all[row.table][uuid] = &wire.RowUpdate2{Initial: new(maps.Clone(row.columns))}
	}
	fresh := newMirror()
	fresh.apply(all, &dirt{})
	fresh.succeed(s.mirror, &s.dirty)
	s.mirror = fresh
}

// writeCopy carries out a transaction on the copy, and returns its configuration, which is applied at once.
func (s *Switch) writeCopy(ops []wire.Operation) (cfg int) {
	s.change(func() {
		p, names := s.copy, map[string]string{}
		for _, op := range ops {
			if op.Op == wire.OperationInsert {
				p.made++
				names[op.UUIDName] = fmt.Sprintf("00000000-0000-0000-0000-%012d", p.made)
			}
		}
		for _, op := range ops {
			p.do(op, names)
		}
		cfg = s.mirror.root.NextCfg + 1
		p.set(s.mirror.root.UUID, wire.Row{"next_cfg": float64(cfg), "cur_cfg": float64(cfg)})
		s.showCopy()
	})
	return cfg
}

func (p *privateCopy) do(op wire.Operation, names map[string]string) {
	uuid := names[op.UUIDName]
	if len(op.Where) > 0 {
		uuid = text(received(op.Where[0].Value, names))
	}
	changed := wire.Row{}
	for column, value := range op.Row {
		changed[column] = received(value, names)
	}
	switch op.Op {
	case wire.OperationInsert:
		p.rows[uuid] = (rawRow{op.Table, wire.Row{}})
		if op.Table == tableInterface {
			p.lastOFPort++
			changed["ofport"] = float64(p.lastOFPort)
		}
		p.set(uuid, changed)
	case wire.OperationUpdate:
		p.set(uuid, changed)
	case wire.OperationMutate:
		for _, m := range op.Mutations {
			value := received(m.Value, names)
			p.set(uuid, wire.Row{m.Column: mutated(p.rows[uuid].columns[m.Column], m.Mutator, value)})
			if m.Mutator == wire.MutateOperationDelete {
				p.collect(value)
			}
		}
	case wire.OperationDelete:
		delete(p.rows, uuid)
	}
}

func (p *privateCopy) set(uuid string, changed wire.Row) {
	if row, ok := p.rows[uuid]; ok {
		row.columns = maps.Clone(row.columns)
		maps.Copy(row.columns, changed)
		p.rows[uuid] = row
	}
}

// collect removes the rows that live only by the references in value.
func (p *privateCopy) collect(value any) {
	for _, atom := range atoms(value) {
		ref, _ := atom.(wire.UUID)
		if row, ok := p.rows[ref.GoUUID]; ok && row.table != tableQoS && row.table != tableQueue {
			delete(p.rows, ref.GoUUID)
			for _, column := range row.columns {
				p.collect(column)
			}
		}
	}
}

// received turns a value that is to be sent into what the server would send back.
func received(value any, names map[string]string) any {
	switch v := value.(type) {
	case int:
		return float64(v)
	case wire.UUID:
		return wire.UUID{GoUUID: cmp.Or(names[v.GoUUID], v.GoUUID)}
	case wire.OvsSet:
		var members wire.OvsSet
		for _, atom := range v.GoSet {
			members.GoSet = append(members.GoSet, received(atom, names))
		}
		return members
	case wire.OvsMap:
		pairs := wire.OvsMap{GoMap: map[any]any{}}
		for k, atom := range v.GoMap {
			pairs.GoMap[received(k, names)] = received(atom, names)
		}
		return pairs
	}
	return value
}

// mutated inserts into or deletes from a set or a map. have is nil for an empty one.
func mutated(have any, how wire.Mutator, value any) any {
	old, isMap := have.(wire.OvsMap)
	if fresh, addsPairs := value.(wire.OvsMap); isMap || addsPairs {
		pairs := map[any]any{}
		if how == wire.MutateOperationInsert {
			maps.Copy(pairs, fresh.GoMap)
		}
		maps.Copy(pairs, old.GoMap)
		if how == wire.MutateOperationDelete && !addsPairs {
			for _, k := range atoms(value) {
				delete(pairs, k)
			}
		}
		return wire.OvsMap{GoMap: pairs}
	}
	var members []any
	if have != nil {
		members = slices.DeleteFunc(slices.Clone(atoms(have)), func(atom any) bool { return slices.Contains(atoms(value), atom) })
	}
	if how == wire.MutateOperationInsert {
		members = append(members, atoms(value)...)
	}
	return wire.OvsSet{GoSet: members}
}

// Preview describes, a line for each row and sorted, what the writes of a dry run would have done.
func (s *Switch) Preview() (lines []string) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	p := s.copy
	for uuid, old := range p.found {
		if _, stays := p.rows[uuid]; !stays {
			lines = append(lines, "- "+old.table+" "+p.name(uuid))
		}
	}
	for uuid, row := range p.rows {
		old, existed := p.found[uuid]
		before, after := p.flatten(old), p.flatten(row)
		names := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
		var changes []string
		for _, name := range sortedSet(names) {
			switch was, is := before[name], after[name]; was {
			case is:
			case "":
				changes = append(changes, name+"="+is)
			default:
				changes = append(changes, fmt.Sprintf("%s=%s (was %s)", name, cmp.Or(is, "[]"), was))
			}
		}
		sign := "+ "
		if existed {
			sign = "~ "
		}
		if !existed || len(changes) > 0 {
			lines = append(lines, strings.TrimSpace(sign+row.table+" "+p.name(uuid)+" "+strings.Join(changes, " ")))
		}
	}
	slices.SortFunc(lines, func(a, b string) int { return strings.Compare(a[2:], b[2:]) })
	return lines
}

// OnlyInCopy reports whether a bridge is one that the writes of a dry run would have made.
func (s *Switch) OnlyInCopy(bridge string) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	_, found := s.copy.first.bridges[bridge]
	return !found
}

// PortsAsFound is Ports before the writes of a dry run.
func (s *Switch) PortsAsFound(bridge string) []Port {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return (&Switch{mirror: s.copy.first}).Ports(bridge)
}

func (p *privateCopy) name(uuid string) string {
	for _, row := range []rawRow{p.rows[uuid], p.found[uuid]} {
		if name := cmp.Or(text(row.columns["name"]), text(row.columns["target"])); name != "" {
			return p.spell(name)
		}
	}
	return uuid
}

// flatten spells a row's settings as ovs-vsctl takes them, less what only ties rows together or is the switch's own.
func (p *privateCopy) flatten(row rawRow) map[string]string {
	flat := map[string]string{}
	for column, value := range row.columns {
		pairs, isMap := value.(wire.OvsMap)
		switch {
		case row.table == tableSystem || slices.Contains([]string{"name", "target", "ports", "interfaces", "ofport"}, column):
		case isMap:
			for k, atom := range pairs.GoMap {
				flat[column+":"+p.spell(k)] = p.spell(atom)
			}
		case value != "" && value != false && value != 0.0:
			var members []string
			for _, atom := range atoms(value) {
				members = append(members, p.spell(atom))
			}
			flat[column] = strings.Join(sortedSet(members), ",")
		}
	}
	return flat
}

func (p *privateCopy) spell(atom any) string {
	switch v := atom.(type) {
	case wire.UUID:
		return p.name(v.GoUUID)
	case float64:
		return fmt.Sprint(int64(v))
	case string:
		if v == "" || strings.ContainsFunc(v, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return fmt.Sprintf("%q", v)
		}
	}
	return fmt.Sprint(atom)
}
