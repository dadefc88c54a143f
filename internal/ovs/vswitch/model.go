package vswitch

import (
	"maps"
	"reflect"
	"slices"

	"github.com/ovn-org/libovsdb/model"
	wire "github.com/ovn-org/libovsdb/ovsdb"
)

const (
	database = "Open_vSwitch"

	tableSystem     = "Open_vSwitch"
	tableBridge     = "Bridge"
	tableController = "Controller"
	tablePort       = "Port"
	tableInterface  = "Interface"
	tableManager    = "Manager"
	tableQoS        = "QoS"
	tableQueue      = "Queue"
)

// The models hold only the columns that we read, so that any release's schema
// fits. Their maps and slices are replaced and never edited, so copies may share them.

type systemRow struct {
	UUID           string            `ovsdb:"_uuid"`
	CurCfg         int               `ovsdb:"cur_cfg"`
	NextCfg        int               `ovsdb:"next_cfg"`
	DatapathTypes  []string          `ovsdb:"datapath_types"`
	InterfaceTypes []string          `ovsdb:"iface_types"`
	OtherConfig    map[string]string `ovsdb:"other_config"`
	Version        *string           `ovsdb:"ovs_version"`
}

type bridgeRow struct {
	UUID          string            `ovsdb:"_uuid"`
	Name          string            `ovsdb:"name"`
	FailMode      *string           `ovsdb:"fail_mode"`
	DatapathType  string            `ovsdb:"datapath_type"`
	DatapathID    *string           `ovsdb:"datapath_id"`
	Protocols     []string          `ovsdb:"protocols"`
	Controllers   []string          `ovsdb:"controller"`
	McastSnooping bool              `ovsdb:"mcast_snooping_enable"`
	ExternalIDs   map[string]string `ovsdb:"external_ids"`
	OtherConfig   map[string]string `ovsdb:"other_config"`
	// Ports stays empty: the set is large, so mirror.members holds it.
	Ports []string `ovsdb:"ports"`
}

type controllerRow struct {
	UUID   string `ovsdb:"_uuid"`
	Target string `ovsdb:"target"`
	// InactivityProbe is in milliseconds. Unset, it is the switch's default, and 0 means never.
	InactivityProbe *int `ovsdb:"inactivity_probe"`
	// Type, if unset, is "service" for a target that listens and "primary" for one that dials.
	Type *string `ovsdb:"type"`
}

type portRow struct {
	UUID        string            `ovsdb:"_uuid"`
	Name        string            `ovsdb:"name"`
	Interfaces  []string          `ovsdb:"interfaces"`
	Tag         *int              `ovsdb:"tag"`
	VLANMode    *string           `ovsdb:"vlan_mode"`
	Trunks      []int             `ovsdb:"trunks"`
	QoS         *string           `ovsdb:"qos"`
	OtherConfig map[string]string `ovsdb:"other_config"`
}

type interfaceRow struct {
	UUID          string            `ovsdb:"_uuid"`
	Name          string            `ovsdb:"name"`
	Type          string            `ovsdb:"type"`
	OFPort        *int              `ovsdb:"ofport"`
	Error         *string           `ovsdb:"error"`
	ExternalIDs   map[string]string `ovsdb:"external_ids"`
	Options       map[string]string `ovsdb:"options"`
	OtherConfig   map[string]string `ovsdb:"other_config"`
	PolicingRate  int               `ovsdb:"ingress_policing_rate"`
	PolicingBurst int               `ovsdb:"ingress_policing_burst"`
}

type qosRow struct {
	UUID        string            `ovsdb:"_uuid"`
	Type        string            `ovsdb:"type"`
	Queues      map[int]string    `ovsdb:"queues"`
	OtherConfig map[string]string `ovsdb:"other_config"`
	ExternalIDs map[string]string `ovsdb:"external_ids"`
}

type queueRow struct {
	UUID        string            `ovsdb:"_uuid"`
	OtherConfig map[string]string `ovsdb:"other_config"`
	ExternalIDs map[string]string `ovsdb:"external_ids"`
}

func models() map[string]model.Model {
	return map[string]model.Model{
		tableSystem: &systemRow{}, tableBridge: &bridgeRow{}, tableController: &controllerRow{},
		tablePort: &portRow{}, tableInterface: &interfaceRow{}, tableQoS: &qosRow{}, tableQueue: &queueRow{},
	}
}

// monitorRequests subscribes to the models' columns.
func monitorRequests() map[string]wire.MonitorRequest {
	requests := map[string]wire.MonitorRequest{}
	for table, m := range models() {
		var columns []string
		for field := range reflect.TypeOf(m).Elem().Fields() {
			if column := field.Tag.Get("ovsdb"); column != "_uuid" {
				columns = append(columns, column)
			}
		}
		requests[table] = wire.MonitorRequest{Columns: columns}
	}
	return requests
}

// columnsOf returns the columns that an update carries, and false for a delete.
func columnsOf(u *wire.RowUpdate2) (wire.Row, bool) {
	if u != nil {
		for _, row := range []*wire.Row{u.Modify, u.Insert, u.Initial} {
			if row != nil {
				return *row, true
			}
		}
	}
	return nil, false
}

// patch applies the columns of an update2 notification to a model. Single
// values arrive whole, and sets and maps as differences; a new row is its
// difference from the zero value.
func patch[Row any](row Row, uuid string, columns wire.Row) Row {
	v := reflect.ValueOf(&row).Elem()
	v.FieldByName("UUID").SetString(uuid)
	for i := range v.NumField() {
		value, ok := columns[v.Type().Field(i).Tag.Get("ovsdb")]
		if !ok {
			continue
		}
		switch field := v.Field(i).Addr().Interface().(type) {
		case *string:
			*field = text(value)
		case *int:
			*field = number(value)
		case *bool:
			*field = value == true
		case **string:
			*field = optional(value, text)
		case **int:
			*field = optional(value, number)
		case *[]string:
			*field = toggle(*field, value, text)
		case *[]int:
			*field = toggle(*field, value, number)
		case *map[string]string:
			*field = patchMap(*field, value, text)
		case *map[int]string:
			*field = patchMap(*field, value, number)
		}
	}
	return row
}

func text(atom any) string {
	if uuid, ok := atom.(wire.UUID); ok {
		return uuid.GoUUID
	}
	s, _ := atom.(string)
	return s
}

func number(atom any) int {
	n, _ := atom.(float64)
	return int(n)
}

// atoms lists a set, which arrives bare when it has one member.
func atoms(value any) []any {
	if set, ok := value.(wire.OvsSet); ok {
		return set.GoSet
	}
	return []any{value}
}

func optional[V any](value any, convert func(any) V) *V {
	if all := atoms(value); len(all) > 0 {
		return new(convert(all[0]))
	}
	return nil
}

// toggle returns the sorted members that are in only one of set and diff.
func toggle[V int | string](set []V, diff any, convert func(any) V) []V {
	all := slices.Clone(set)
	for _, atom := range atoms(diff) {
		all = append(all, convert(atom))
	}
	slices.Sort(all)
	var result []V
	for i := 0; i < len(all); i++ {
		if i+1 < len(all) && all[i] == all[i+1] {
			i++
		} else {
			result = append(result, all[i])
		}
	}
	return result
}

// patchMap removes the pairs of diff that old has, and sets the others.
func patchMap[K comparable](old map[K]string, diff any, key func(any) K) map[K]string {
	pairs, _ := diff.(wire.OvsMap)
	result := make(map[K]string, len(old)+len(pairs.GoMap))
	maps.Copy(result, old)
	for k, v := range pairs.GoMap {
		if was, ok := old[key(k)]; ok && was == text(v) {
			delete(result, key(k))
		} else {
			result[key(k)] = text(v)
		}
	}
	if len(result) == 0 {
		return nil
	}
	return result
}

func orZero[V any](p *V) (v V) {
	if p != nil {
		v = *p
	}
	return v
}
