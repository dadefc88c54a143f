package ovn

import (
	"cmp"
	"context"
	"iter"
	"reflect"

	"github.com/l2agent/l2agent/internal/extapi/ovnhost"
	"github.com/l2agent/l2agent/internal/extapi/sealed"
	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

// Database is one of the three that the agent can connect to.
type Database string

// The databases.
const (
	// Local is this host's Open vSwitch database.
	Local      Database = "Open_vSwitch"
	Northbound Database = "OVN_Northbound"
	Southbound Database = "OVN_Southbound"
)

// UUID names a row. The empty UUID is no row.
type UUID string

// Table is some columns of some rows of a table. Set its fields before [Table.Declare], and leave them alone
// afterwards. Its methods are for use from ConsumeAPI on, and are safe for concurrent use. They show the
// database as last heard, which may be ahead of the events.
//
// R is a struct whose tagged fields are the columns:
//
//	type binding struct {
//		Name    string     `ovsdb:"logical_port"`
//		Chassis ovn.UUID   `ovsdb:"chassis"`                        // empty if the column is
//		Up      *bool      `ovsdb:"up"`                             // nil if the column is empty
//		Others  []ovn.UUID `ovsdb:"additional_chassis,optional"`    // older schemas lack it
//		Owner   string     `ovsdb:"external_ids:neutron:device_id"` // one key of a map
//	}
//
// A field is a string, a UUID, a bool, an int, an int64 or a float64, a pointer to one, a slice of them, or a
// map from one to another. If the server lacks a column that is not marked optional, the extension is
// degraded and gets no callbacks until the schema has it.
type Table[R any] struct {
	Database Database
	Name     string
	// Optional lets the server lack the table, which is then empty.
	Optional bool
	// Where is the first selection, as for [Table.Select]. It is [All] for every row, and nil for none.
	Where []Condition
	// OnEvent, if set, is told when a row comes, goes, or changes in a field of R. What happened while the
	// agent was disconnected arrives in the same way. Changes to a row whose event is still waiting join it.
	OnEvent func(context.Context, Event[R]) error

	codec codec
	view  ovnhost.View
}

// Event is a row that has come (Old is nil), gone (New is nil) or changed. A row also comes and goes by entering
// and leaving the selection. Old is what the last successful event of the row gave as New.
//
// The rows are copies, which the handler may keep.
type Event[R any] struct {
	UUID     UUID
	Old, New *R
}

// Row returns the row as it was last seen.
func (e Event[R]) Row() *R { return cmp.Or(e.New, e.Old) }

// Declaration is a Table, as [Extension.Tables] lists it.
type Declaration struct{ sealedTable }

type sealedTable = sealed.Field[ovnhost.Table]

// Declare returns the table's entry for [Extension.Tables].
func (t *Table[R]) Declare() Declaration {
	d := ovnhost.Table{
		Database: string(t.Database), Name: t.Name, Optional: t.Optional, Where: conditions(t.Where),
		Attach:  func(view ovnhost.View) { t.view = view },
		Differs: func(before, after *ovsdb.Row) bool { return !reflect.DeepEqual(t.decode(before), t.decode(after)) },
	}
	t.codec, d.Err = newCodec(reflect.TypeFor[R]())
	d.Columns, d.Required = t.codec.columns()
	if t.OnEvent != nil {
		d.Deliver = func(ctx context.Context, uuid string, before, after *ovsdb.Row) error {
			return t.OnEvent(ctx, Event[R]{UUID: UUID(uuid), Old: t.decode(before), New: t.decode(after)})
		}
	}
	return Declaration{sealedTable: *sealed.New[sealedTable](d)}
}

func (t *Table[R]) decode(row *ovsdb.Row) *R {
	if row == nil {
		return nil
	}
	r := new(R)
	t.codec.decode(row, reflect.ValueOf(r).Elem())
	return r
}

func (t *Table[R]) attached() ovnhost.View {
	if t.view == nil {
		panic("table " + t.Name + " is used before ConsumeAPI, or is not among the extension's Tables")
	}
	return t.view
}

// Select replaces the selection by the rows that meet at least one of the conditions; OVSDB has no "and".
// The server sends no other rows. It returns at once, and the difference arrives as events.
// It panics if a condition's column is not a field of R.
func (t *Table[R]) Select(anyOf ...Condition) { t.attached().Select(conditions(anyOf)) }

// Get returns a copy of a selected row.
func (t *Table[R]) Get(id UUID) (row R, ok bool) {
	if r := t.decode(t.attached().Row(string(id))); r != nil {
		return *r, true
	}
	return row, false
}

// Rows yields copies of the selected rows, in no order.
func (t *Table[R]) Rows() iter.Seq2[UUID, R] {
	return func(yield func(UUID, R) bool) {
		for _, row := range t.attached().Rows() {
			if !yield(UUID(row.UUID), *t.decode(row)) {
				return
			}
		}
	}
}

// Find goes through Rows, and returns one for which match is true.
func (t *Table[R]) Find(match func(R) bool) (id UUID, row R, ok bool) {
	for id, row := range t.Rows() {
		if match(row) {
			return id, row, true
		}
	}
	return "", row, false
}

// Exists reports whether the server's schema has the table.
func (t *Table[R]) Exists() bool { return t.attached().Exists() }

// OpenVSwitch is a row type for the table Open_vSwitch of the Local database, which has one row.
type OpenVSwitch struct {
	// Chassis is this host's name in the Southbound database.
	Chassis string `ovsdb:"external_ids:system-id"`
	// OVNBridge is empty for the default; see IntegrationBridge.
	OVNBridge string `ovsdb:"external_ids:ovn-bridge"`
}

// IntegrationBridge returns the name of ovn-controller's bridge.
func (o OpenVSwitch) IntegrationBridge() string { return cmp.Or(o.OVNBridge, "br-int") }
