package neutron

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/source/oslo"
	"github.com/l2agent/l2agent/internal/testlab"
)

// FuzzHandlers casts to a running Source, which has a port, a trunk and every kind of resource to listen for.
// The arguments go to each topic that has the method.
func FuzzHandlers(f *testing.F) {
	const table = `{"fdb_entries":{"net":{"network_type":"vxlan","ports":{"198.51.100.2":[["00:00:00:00:00:00","0.0.0.0"],["fa:16:3e:00:00:09","192.0.2.9"]]}}}}`
	f.Add("add_fdb_entries", []byte(table), true)
	f.Add("remove_fdb_entries", []byte(table), false)
	f.Add("update_fdb_entries", []byte(`{"fdb_entries":{"chg_ip":{"net":{"198.51.100.2":{"before":[],"after":[["fa:16:3e:00:00:09","::1"]]}}}}}`), true)
	f.Add("tunnel_update", []byte(`{"tunnel_ip":"198.51.100.3","tunnel_type":"vxlan"}`), true)
	f.Add("tunnel_delete", []byte(`{"tunnel_ip":"198.51.100.2","tunnel_type":"vxlan"}`), true)
	f.Add("dvr_mac_address_update", must(json.Marshal(fields{"dvr_macs": dvrList(1, 2, 3)})), true)
	for _, event := range []string{"updated", "deleted"} {
		f.Add("push", must(json.Marshal(fields{"event_type": event, "resource_list": []json.RawMessage{
			guest("p", 1, "here").object(), primitive("SubPort", "1.0", fields{"port_id": "any", "trunk_id": "t"}),
		}})), true)
	}
	f.Fuzz(func(t *testing.T, method string, args []byte, fanout bool) {
		const options = "l2_population = true\nenable_distributed_routing = true\nextensions = dhcp,qos,log,local_ip"
		simulate(t, options, func(w *world) {
			tw := &trunkWorld{world: w}
			w.update(func() {
				w.bus = &dvrServer{messageBus: trunkBus{scriptedBus{w}, tw}, w: w, own: dvrList(1)[0].MAC, hosts: []int{1, 2}}
				w.WatchTrunks(func(string) {})
			})
			w.pass(time.Minute)
			w.find(modelPort{id: "parent", network: "net", revision: 1, bindings: boundTo("here")})
			tw.setSubports()
			w.FollowTrunk("parent")
			w.pass(0)
			w.fdb("add", true, 2, flood)

			var endpoints map[string]oslo.Endpoint
			w.do(func() { endpoints = maps.Clone(w.endpoints) })
			testlab.BoundAllocations(t, len(args)*len(endpoints))
			for _, topic := range slices.Sorted(maps.Keys(endpoints)) {
				if handler := endpoints[topic].Methods[method]; handler != nil {
					_, _ = handler(w.t.Context(), oslo.Request{Args: args, Fanout: fanout})
				}
			}
			w.pass(10 * time.Second)
			remotes := w.Remotes("net")
			for _, s := range remotes.FDB {
				if s.MAC[0]&1 != 0 || !s.Endpoint.IsValid() || s.Endpoint == w.cfg.OVS.LocalIP {
					t.Errorf("the table has %+v", s)
				}
			}
			if own, others := w.DVRMACs(); own[5] != 1 || slices.Contains(others, own) || slices.Contains(remotes.Flood, w.cfg.OVS.LocalIP) {
				t.Errorf("this host is its own peer: %v among %v, or %v", own, others, remotes.Flood)
			}
		})
	})
}

// FuzzRelatedObjects is for the types that FuzzObjects leaves out.
func FuzzRelatedObjects(f *testing.F) {
	subport := primitive("SubPort", "1.0", fields{"port_id": "p", "trunk_id": "t", "segmentation_type": "vlan", "segmentation_id": 1})
	f.Add([]byte(primitive("Trunk", "1.1", fields{"id": "t", "status": "DOWN", "sub_ports": []json.RawMessage{subport}})))
	kinds := []needKind{needSubnet, needPolicy, needPortLogs, needLocalIPs}
	for _, kind := range kinds {
		f.Add([]byte(primitive(relatedType(kind).name, "1.0", fields{
			"id": "a", "cidr": "192.0.2.0/24", "gateway_ip": "192.0.2.1", "ip_version": 4, "event": "ALL", "resource_type": "security_group",
			"fixed_ip": "192.0.2.5", "fixed_port_id": "p", "local_ip_id": "l",
			"rules": []json.RawMessage{primitive("QosBandwidthLimitRule", "1.5", fields{"id": "r", "max_kbps": 1, "direction": "egress"})},
		})))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		testlab.BoundAllocations(t, len(raw))
		if trunk, err := decodeTrunk(raw); err != nil && trunk.subports != nil || len(trunk.id) > maxIDSize {
			t.Errorf("got %+v, and %v", trunk, err)
		}
		for _, kind := range kinds {
			if d := itemDecoder(kind)(raw); d.err == nil && d.ID == "" {
				t.Errorf("a %s with no id: %+v", relatedType(kind).name, d)
			}
		}
	})
}
