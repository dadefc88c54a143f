package vswitch

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	tableSystem     = "Open_vSwitch"
	tableBridge     = "Bridge"
	tableController = "Controller"
	tablePort       = "Port"
	tableInterface  = "Interface"
	tableManager    = "Manager"
	tableMirror     = "Mirror"
	tableQoS        = "QoS"
	tableQueue      = "Queue"
)

// monitored lists only the columns that are read, so that any release's schema fits. A column that is not
// listed reads as empty.
var monitored = map[string]ovsdb.Table{
	tableSystem: {Columns: []string{"cur_cfg", "next_cfg", "datapath_types", "iface_types", "other_config", "ovs_version"}},
	tableBridge: {Large: "ports", Columns: []string{
		"name", "fail_mode", "datapath_type", "datapath_id", "protocols", "controller", "mirrors", "mcast_snooping_enable", "external_ids", "other_config",
	}},
	tableController: {Columns: []string{"target", "inactivity_probe", "type"}},
	tablePort:       {Columns: []string{"name", "interfaces", "tag", "vlan_mode", "trunks", "qos", "other_config"}},
	tableInterface: {Columns: []string{
		"name", "type", "ofport", "ofport_request", "error", "external_ids", "options", "other_config", "ingress_policing_rate", "ingress_policing_burst",
	}},
	tableMirror: {Columns: []string{"name", "select_src_port", "select_dst_port", "output_port", "snaplen", "external_ids"}},
	tableQoS:    {Columns: []string{"type", "queues", "other_config", "external_ids"}},
	tableQueue:  {Columns: []string{"other_config", "external_ids"}},
}

// System describes the switch as a whole.
type System struct {
	// CurCfg is the last configuration that ovs-vswitchd has applied; see [Tx.Commit].
	CurCfg          int
	DatapathTypes   []string
	InterfaceTypes  []string
	HardwareOffload bool
	// FlowRestoreWait has a switch that starts set up no datapath flow until it is unset.
	FlowRestoreWait bool
	Version         string
}

// Bridge is a Bridge row.
type Bridge struct {
	UUID, Name   string
	FailMode     string
	DatapathType string
	DatapathID   string
	Protocols    []string
	// Controllers are the targets of its Controller rows.
	Controllers   []string
	Mirrors       []Mirror
	McastSnooping bool
	ExternalIDs   map[string]string
	OtherConfig   map[string]string
}

// Port is a Port row joined with its Interface row. A bond has no single
// interface, so for a bond the fields from Interface onwards are zero.
type Port struct {
	// UUID is the Port row's. A port deleted and added again has a new one.
	UUID, Name string
	Bridge     string
	// Tag is 0 if there is none.
	Tag         int
	VLANMode    string
	Trunks      []int
	OtherConfig map[string]string
	// QoS is the UUID of its QoS row, if it has one.
	QoS string

	// Interface is the device's name, which is nearly always Name.
	Interface string
	Type      string
	// OFPort is 0 until ovs-vswitchd has handled the port, and -1 if it failed.
	OFPort int
	// OFPortRequest is 0 if any number will do.
	OFPortRequest int
	Error         string
	ExternalIDs   map[string]string
	Options       map[string]string
	// TxSteering is its other_config:tx-steering.
	TxSteering string
	// PolicingRate and PolicingBurst are in kilobits.
	PolicingRate, PolicingBurst int
}

// TunnelType is empty unless the port is a tunnel of a type that carries networks.
func (p Port) TunnelType() resource.NetworkType {
	if p.Type == "ip6gre" {
		return resource.GRE
	}
	if kind := resource.NetworkType(p.Type); kind.Tunneled() {
		return kind
	}
	return ""
}

// QoS is a QoS row joined with its Queue rows.
type QoS struct {
	UUID, Type  string
	OtherConfig map[string]string
	ExternalIDs map[string]string
	Queues      map[int]Queue
}

// Queue is a Queue row.
type Queue struct {
	UUID        string
	OtherConfig map[string]string
	ExternalIDs map[string]string
}

func (b Bridge) clone() Bridge {
	b.Protocols = slices.Clone(b.Protocols)
	b.Controllers = slices.Clone(b.Controllers)
	b.Mirrors = slices.Clone(b.Mirrors)
	for i, m := range b.Mirrors {
		b.Mirrors[i] = m.clone()
	}
	b.ExternalIDs = maps.Clone(b.ExternalIDs)
	b.OtherConfig = maps.Clone(b.OtherConfig)
	return b
}

func (p Port) clone() Port {
	p.Trunks = slices.Clone(p.Trunks)
	p.OtherConfig = maps.Clone(p.OtherConfig)
	p.ExternalIDs = maps.Clone(p.ExternalIDs)
	p.Options = maps.Clone(p.Options)
	return p
}

func systemOf(row *ovsdb.Row) System {
	return System{
		CurCfg:          int(row.Int("cur_cfg")),
		DatapathTypes:   row.Set("datapath_types"),
		InterfaceTypes:  row.Set("iface_types"),
		HardwareOffload: strings.EqualFold(row.Key("other_config", "hw-offload"), "true"),
		FlowRestoreWait: strings.EqualFold(row.Key("other_config", "flow-restore-wait"), "true"),
		Version:         row.Text("ovs_version"),
	}
}

func (m *mirror) joinBridge(row *ovsdb.Row) Bridge {
	b := Bridge{
		UUID:          row.UUID,
		Name:          row.Text("name"),
		FailMode:      row.Text("fail_mode"),
		DatapathType:  row.Text("datapath_type"),
		DatapathID:    m.datapathIDs[row.UUID],
		Protocols:     row.Set("protocols"),
		McastSnooping: row.Bool("mcast_snooping_enable"),
		ExternalIDs:   mapOrNil(row, "external_ids"),
		OtherConfig:   mapOrNil(row, "other_config"),
	}
	for _, uuid := range row.Set("controller") {
		b.Controllers = append(b.Controllers, m.rows[uuid].Text("target"))
	}
	slices.Sort(b.Controllers)
	for _, uuid := range sortedSet(row.Set("mirrors")) {
		b.Mirrors = append(b.Mirrors, mirrorOf(m.rows[uuid]))
	}
	return b
}

// joinPort needs no check for missing rows: the server keeps references whole, and
// removes a Port that no bridge holds.
func (m *mirror) joinPort(row *ovsdb.Row) Port {
	var iface *ovsdb.Row
	if all := row.Set("interfaces"); len(all) == 1 {
		iface = m.rows[all[0]]
	}
	return Port{
		UUID:        row.UUID,
		Name:        row.Text("name"),
		Bridge:      m.rows[m.bridgeOf[row.UUID]].Text("name"),
		Tag:         int(row.Int("tag")),
		VLANMode:    row.Text("vlan_mode"),
		Trunks:      integers(row, "trunks"),
		OtherConfig: mapOrNil(row, "other_config"),
		QoS:         row.Text("qos"),

		Interface:     iface.Text("name"),
		Type:          iface.Text("type"),
		OFPort:        int(iface.Int("ofport")),
		OFPortRequest: int(iface.Int("ofport_request")),
		Error:         iface.Text("error"),
		ExternalIDs:   mapOrNil(iface, "external_ids"),
		Options:       mapOrNil(iface, "options"),
		TxSteering:    iface.Key("other_config", txSteeringKey),
		PolicingRate:  int(iface.Int("ingress_policing_rate")),
		PolicingBurst: int(iface.Int("ingress_policing_burst")),
	}
}

func (m *mirror) joinQoS(row *ovsdb.Row) QoS {
	q := QoS{
		UUID:        row.UUID,
		Type:        row.Text("type"),
		OtherConfig: mapOrNil(row, "other_config"),
		ExternalIDs: mapOrNil(row, "external_ids"),
		Queues:      map[int]Queue{},
	}
	for number, uuid := range row.Map("queues") {
		q.Queues[integer(number)], _ = m.queue(uuid)
	}
	return q
}

func (m *mirror) queue(uuid string) (Queue, bool) {
	row := m.row(tableQueue, uuid)
	if row == nil {
		return Queue{}, false
	}
	return Queue{UUID: uuid, OtherConfig: mapOrNil(row, "other_config"), ExternalIDs: mapOrNil(row, "external_ids")}, true
}

func mapOrNil(row *ovsdb.Row, column string) map[string]string {
	if row.Empty(column) {
		return nil
	}
	return row.Map(column)
}

// integers returns a set's members in order.
func integers(row *ovsdb.Row, column string) []int {
	var all []int
	for _, member := range row.Set(column) {
		all = append(all, integer(member))
	}
	slices.Sort(all)
	return all
}

func integer(atom string) int {
	n, _ := strconv.Atoi(atom) // The server keeps to its schema.
	return n
}
