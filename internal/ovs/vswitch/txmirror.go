package vswitch

import (
	"maps"
	"reflect"
	"slices"

	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

// Mirror is a Mirror row. It names ports by the UUIDs of their Port rows.
type Mirror struct {
	UUID, Name string
	// From and To are sorted, and hold the ports whose incoming and outgoing frames are copied.
	From, To []string
	Output   string
	// MaxLen is 0 if copies are whole.
	MaxLen      int
	ExternalIDs map[string]string
}

func (m Mirror) clone() Mirror {
	m.From = slices.Clone(m.From)
	m.To = slices.Clone(m.To)
	m.ExternalIDs = maps.Clone(m.ExternalIDs)
	return m
}

func mirrorOf(row *ovsdb.Row) Mirror {
	return Mirror{
		UUID: row.UUID, Name: row.Text("name"), From: sortedSet(row.Set("select_src_port")), To: sortedSet(row.Set("select_dst_port")),
		Output: row.Text("output_port"), MaxLen: int(row.Int("snaplen")), ExternalIDs: mapOrNil(row, "external_ids"),
	}
}

// PutMirror corrects the bridge's mirror that has want's UUID, or adds one if that is empty.
func (tx *Tx) PutMirror(bridge string, want Mirror) {
	b := tx.bridge(bridge)
	if b == nil {
		tx.refuse("mirror %s: bridge %s: %w", want.Name, bridge, ErrNoBridge)
		return
	}
	want.From = sortedSet(want.From)
	want.To = sortedSet(want.To)
	if slices.ContainsFunc(b.Mirrors, func(have Mirror) bool { return reflect.DeepEqual(have, want) }) {
		return
	}
	columns := ovsdb.Columns{
		"name": text(want.Name), "select_src_port": ovsdb.RefOrNamed(want.From...), "select_dst_port": ovsdb.RefOrNamed(want.To...),
		"output_port": ovsdb.RefOrNamed(want.Output), "snaplen": ovsdb.Int(unlessZero(want.MaxLen)...), "external_ids": textMap(want.ExternalIDs),
	}
	if want.UUID != "" {
		tx.edit(tableMirror, want.UUID, columns, nil)
		return
	}
	uuid := tx.insert(tableMirror, columns)
	tx.edit(tableBridge, b.UUID, nil, ovsdb.Add("mirrors", ovsdb.Named(uuid)))
}

// DeleteMirror removes a bridge's mirror, by its UUID.
func (tx *Tx) DeleteMirror(bridge, uuid string) {
	if b := tx.bridge(bridge); b != nil {
		tx.edit(tableBridge, b.UUID, nil, ovsdb.Remove("mirrors", ovsdb.RefOrNamed(uuid)))
	}
}
