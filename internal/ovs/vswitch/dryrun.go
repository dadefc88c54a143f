package vswitch

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

// lastFreeOFPort is the highest number that the switch gives a port that asks for none.
const lastFreeOFPort = 32767

// dryRun writes to a copy of the database, and does there what ovs-vswitchd would.
type dryRun struct {
	db *ovsdb.Copy
	// found is the database as it was read.
	found      *mirror
	lastOFPort int
}

func (s *Switch) runDry(ctx context.Context, e endpoint) error {
	db, err := s.readOnce(ctx, e)
	if err != nil {
		return fmt.Errorf("%w; check [ovs] ovsdb_connection", err)
	}
	d := &dryRun{db: db, found: newMirror(db.Contents())}
	for _, row := range db.Rows {
		if ofport := int(row.Int("ofport")); ofport <= lastFreeOFPort {
			d.lastOFPort = max(d.lastOFPort, ofport)
		}
	}
	s.change(func() {
		s.replaceMirror(d.found)
		s.dryRun = d
		s.err = nil
		s.unread.connection = true
	})
	<-ctx.Done()
	return nil
}

// writeCopy carries out a transaction on the copy, and returns its configuration, which is applied at once.
func (s *Switch) writeCopy(ops []ovsdb.Op) (cfg int, err error) {
	s.change(func() {
		cfg = s.mirror.nextCfg + 1
		err = s.dryRun.write(ops, cfg)
		s.replaceMirror(newMirror(s.dryRun.db.Contents()))
	})
	if err != nil {
		return 0, err
	}
	return cfg, nil
}

func (d *dryRun) write(ops []ovsdb.Op, cfg int) error {
	inserted, err := d.db.Transact(ops...)
	if err != nil {
		return err
	}
	applied := []ovsdb.Op{ovsdb.Set(tableSystem, ovsdb.Columns{"next_cfg": ovsdb.Int(cfg), "cur_cfg": ovsdb.Int(cfg)}, byUUID(d.found.root))}
	for _, uuid := range inserted {
		if row := d.db.Rows[uuid]; row != nil && row.Table() == tableInterface {
			d.lastOFPort++
			ofport := cmp.Or(int(row.Int("ofport_request")), d.lastOFPort)
			applied = append(applied, ovsdb.Set(tableInterface, ovsdb.Columns{"ofport": ovsdb.Int(ofport)}, byUUID(uuid)))
		}
	}
	_, err = d.db.Transact(applied...)
	return err
}

// OnlyInCopy reports whether a bridge is one that the writes of a dry run would have made.
func (s *Switch) OnlyInCopy(bridge string) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	_, found := s.dryRun.found.bridges[bridge]
	return !found
}

// PortsAsFound is Ports before the writes of a dry run.
func (s *Switch) PortsAsFound(bridge string) []Port {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.dryRun.found.portsOf(bridge)
}

// Preview describes, a line for each row and sorted, what the writes of a dry run would have done.
func (s *Switch) Preview() (lines []string) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	d := s.dryRun
	for uuid, old := range d.found.rows {
		if d.db.Rows[uuid] == nil {
			lines = append(lines, "- "+old.Table()+" "+d.spell(uuid))
		}
	}
	for uuid, row := range d.db.Rows {
		old := d.found.rows[uuid]
		changes := describeChanges(d.settings(old), d.settings(row))
		line := strings.TrimSpace(row.Table() + " " + d.spell(uuid) + " " + strings.Join(changes, " "))
		if old == nil {
			lines = append(lines, "+ "+line)
		} else if len(changes) > 0 {
			lines = append(lines, "~ "+line)
		}
	}
	slices.SortFunc(lines, func(a, b string) int { return strings.Compare(a[2:], b[2:]) })
	return lines
}

func describeChanges(before, after map[string]string) (changes []string) {
	names := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	for _, name := range sortedSet(names) {
		switch was, is := before[name], after[name]; was {
		case is:
		case "":
			changes = append(changes, name+"="+is)
		default:
			changes = append(changes, fmt.Sprintf("%s=%s (was %s)", name, cmp.Or(is, "[]"), was))
		}
	}
	return changes
}

// settings spells a row's columns as ovs-vsctl takes them, less defaults and what only ties rows together or is
// the switch's own.
func (d *dryRun) settings(row *ovsdb.Row) map[string]string {
	if row == nil || row.Table() == tableSystem {
		return nil
	}
	settings := map[string]string{}
	for column, isMap := range row.Columns() {
		members := row.Set(column)
		switch {
		case slices.Contains([]string{"name", "target", "ports", "interfaces", "ofport"}, column):
		case isMap:
			for key, value := range row.Map(column) {
				settings[column+":"+d.spell(key)] = d.spell(value)
			}
		case len(members) == 1 && slices.Contains([]string{"", "false", "0"}, members[0]):
		default:
			for i, member := range members {
				members[i] = d.spell(member)
			}
			settings[column] = strings.Join(sortedSet(members), ",")
		}
	}
	return settings
}

// spell writes an atom, and in place of a UUID the name of its row, if that has one.
func (d *dryRun) spell(atom string) string {
	row := cmp.Or(d.db.Rows[atom], d.found.rows[atom])
	atom = cmp.Or(row.Text("name"), row.Text("target"), atom)
	if atom == "" || strings.ContainsFunc(atom, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return fmt.Sprintf("%q", atom)
	}
	return atom
}
