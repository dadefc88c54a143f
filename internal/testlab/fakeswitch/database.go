package fakeswitch

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
)

// schema has the columns of ovs-vswitchd.conf.db(5) that the agent reads.
const (
	text     = `{"type": "string"}`
	number   = `{"type": "integer"}`
	boolean  = `{"type": "boolean"}`
	optText  = `{"type": {"key": "string", "min": 0}}`
	optInt   = `{"type": {"key": "integer", "min": 0}}`
	optRef   = `{"type": {"key": "uuid", "min": 0}}`
	texts    = `{"type": {"key": "string", "min": 0, "max": "unlimited"}}`
	numbers  = `{"type": {"key": "integer", "min": 0, "max": "unlimited"}}`
	refs     = `{"type": {"key": "uuid", "min": 0, "max": "unlimited"}}`
	textMap  = `{"type": {"key": "string", "value": "string", "min": 0, "max": "unlimited"}}`
	queueMap = `{"type": {"key": "integer", "value": "uuid", "min": 0, "max": "unlimited"}}`
	common   = `"other_config": ` + textMap + `, "external_ids": ` + textMap

	schema = `{"tables": {
		"Open_vSwitch": {"isRoot": true, "columns": {"cur_cfg": ` + number + `, "next_cfg": ` + number + `, "bridges": ` + refs + `,
			"datapath_types": ` + texts + `, "iface_types": ` + texts + `, "ovs_version": ` + optText + `, ` + common + `}},
		"Bridge": {"columns": {"name": ` + text + `, "ports": ` + refs + `, "fail_mode": ` + optText + `, "datapath_type": ` + text + `,
			"datapath_id": ` + optText + `, "protocols": ` + texts + `, "controller": ` + refs + `, "mirrors": ` + refs + `, "mcast_snooping_enable": ` + boolean + `, ` + common + `}},
		"Controller": {"columns": {"target": ` + text + `, "inactivity_probe": ` + optInt + `, "type": ` + optText + `, ` + common + `}},
		"Port": {"columns": {"name": ` + text + `, "interfaces": ` + refs + `, "tag": ` + optInt + `, "vlan_mode": ` + optText + `,
			"trunks": ` + numbers + `, "qos": ` + optRef + `, ` + common + `}},
		"Interface": {"columns": {"name": ` + text + `, "type": ` + text + `, "ofport": ` + optInt + `, "ofport_request": ` + optInt + `, "error": ` + optText + `,
			"options": ` + textMap + `, "ingress_policing_rate": ` + number + `, "ingress_policing_burst": ` + number + `, ` + common + `}},
		"Mirror": {"columns": {"name": ` + text + `, "select_src_port": ` + refs + `, "select_dst_port": ` + refs + `, "output_port": ` + optRef + `,
			"snaplen": ` + optInt + `, ` + common + `}},
		"QoS": {"isRoot": true, "columns": {"type": ` + text + `, "queues": ` + queueMap + `, ` + common + `}},
		"Queue": {"isRoot": true, "columns": {` + common + `}}
	}}`
	contents = `{"Open_vSwitch": {"11111111-1111-1111-1111-111111111111": {"initial": {}}}}`
)

// EmptyDatabase lets one client read an Open_vSwitch database without bridges, and returns the endpoint. That is all
// that the dry-run mode of package vswitch needs, which then keeps the database in memory and plays the switch.
// Call it outside a synctest bubble, as it listens on a socket.
func EmptyDatabase(t testing.TB) (endpoint string) {
	t.Helper()
	// A test's own folder may have a longer name than a socket can.
	dir, err := os.MkdirTemp("", "ovsdb")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	path := filepath.Join(dir, "db.sock")
	listener, err := net.Listen("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		if conn, err := listener.Accept(); err == nil {
			serveReads(conn)
		}
	}()
	return "unix:" + path
}

func serveReads(conn net.Conn) {
	defer conn.Close()
	results := map[string]string{"get_schema": schema, "monitor_cond": contents}
	for in := json.NewDecoder(conn); ; {
		var request struct {
			ID     json.RawMessage
			Method string
		}
		if err := in.Decode(&request); err != nil {
			return
		}
		if _, err := fmt.Fprintf(conn, `{"id": %s, "error": null, "result": %s}`, request.ID, results[request.Method]); err != nil {
			return
		}
	}
}
