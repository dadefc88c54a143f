package main

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/l2agent/l2agent/internal/ovndb"
	"github.com/l2agent/l2agent/internal/ovntest"
	"github.com/l2agent/l2agent/internal/ovstest"
)

const portsPerNetwork = 250

// cloud is the two databases, filled as Neutron, ovn-northd and ovn-controller would fill them.
type cloud struct {
	*ovntest.OVN
	t              ovstest.T
	ports, chassis int
}

func (c *cloud) check(err error) {
	if err != nil {
		c.t.Fatalf("%v", err)
	}
}

// id makes a UUID for the nth thing of a kind.
func id(kind, n int) string { return fmt.Sprintf("%08x-0000-4000-8000-%012x", n, kind) }

func newCloud(t ovstest.T, ports, chassis int) *cloud {
	c := &cloud{OVN: ovntest.Start(t, ovntest.Options{NoNorthd: true}), t: t, ports: ports, chassis: chassis}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	connect := func(db *ovntest.Database) func(...ovndb.Op) []ovndb.Result {
		client := ovndb.New(ovndb.Options{Database: db.Name, Endpoints: db.Endpoints()})
		running.Go(func() { client.Run(ctx) })
		c.check(client.Await(ctx, client.Settled))
		return func(ops ...ovndb.Op) []ovndb.Result {
			results, err := client.Transact(ctx, ops...)
			c.check(err)
			return results
		}
	}
	nb, sb := connect(c.NB), connect(c.SB)

	var hosts []string
	for n := range chassis {
		hosts = append(hosts, sb(chassisRows(n)...)[0].UUID)
	}
	for network := 0; network*portsPerNetwork < ports; network++ {
		var north []ovndb.Op
		var names []string
		south := []ovndb.Op{ovndb.Insert("Datapath_Binding", "datapath", ovndb.Columns{"tunnel_key": ovndb.Int(int64(network + 1))})}
		for n := network * portsPerNetwork; n < min((network+1)*portsPerNetwork, ports); n++ {
			port, binding := portRows(n, hosts[n%chassis])
			names = append(names, fmt.Sprint("port", n))
			north, south = append(north, ovndb.Insert("Logical_Switch_Port", names[len(names)-1], port)), append(south, ovndb.Insert("Port_Binding", "", binding))
		}
		nb(append(north, ovndb.Insert("Logical_Switch", "", ovndb.Columns{"ports": ovndb.Named(names...)}))...)
		sb(south...)
	}
	return c
}

func chassisRows(n int) []ovndb.Op {
	name := ovndb.Text(id(1, n))
	return []ovndb.Op{
		ovndb.Insert("Chassis", "chassis", ovndb.Columns{
			"name": name, "hostname": ovndb.Text(fmt.Sprintf("compute-%d.cloud.example", n)), "encaps": ovndb.Named("encap"),
			"other_config": ovndb.Map(map[string]string{
				"ovn-bridge-mappings": "physnet1:br-ex,physnet2:br-vlan", "ovn-cms-options": "availability-zones=az1", "datapath-type": "system",
				"iface-types":        "afxdp,bareudp,erspan,geneve,gre,gtpu,internal,ip6erspan,ip6gre,lisp,patch,stt,system,tap,vxlan",
				"ct-no-masked-label": "true", "is-interconn": "false", "mac-binding-timestamp": "true", "ovn-chassis-mac-mappings": "", "ovn-ct-lb-related": "true",
				"ovn-enable-lflow-cache": "true", "ovn-monitor-all": "false", "ovn-trim-limit-lflow-cache": "", "port-up-notif": "true",
			}),
		}),
		ovndb.Insert("Encap", "encap", ovndb.Columns{"type": ovndb.Text("geneve"), "ip": ovndb.Text(fmt.Sprintf("2001:db8::%x:%x", n>>16, n&0xffff)), "chassis_name": name}),
		ovndb.Insert("Chassis_Private", "", ovndb.Columns{
			"name": name, "chassis": ovndb.Named("chassis"), "nb_cfg_timestamp": ovndb.Int(time.Now().UnixMilli()),
			"external_ids": ovndb.Map(map[string]string{"neutron:ovn-metadata-id": id(2, n), "neutron:ovn-metadata-sb-cfg": "0"}),
		}),
	}
}

func portRows(n int, chassis string) (port, binding ovndb.Columns) {
	network, ip := n/portsPerNetwork, fmt.Sprint("203.0.113.", n%portsPerNetwork+2)
	address := ovndb.Text(fmt.Sprintf("fa:16:3e:%02x:%02x:%02x %s", byte(n>>16), byte(n>>8), byte(n), ip))
	port = ovndb.Columns{
		"up": ovndb.Bool(true), "port_security": address,
		"options": ovndb.Map(map[string]string{"mcast_flood_reports": "true", "requested-chassis": "compute.cloud.example"}),
		"external_ids": ovndb.Map(map[string]string{
			"neutron:cidrs": ip + "/24", "neutron:device_id": id(3, n), "neutron:device_owner": "compute:nova", "neutron:network_name": "neutron-" + id(4, network),
			"neutron:port_name": "", "neutron:project_id": fmt.Sprintf("%032x", network), "neutron:revision_number": "4", "neutron:security_group_ids": id(5, network),
			"neutron:subnet_pool_addr_scope4": "", "neutron:subnet_pool_addr_scope6": "", "neutron:vnic_type": "normal",
		}),
	}
	binding = maps.Clone(port)
	port["name"], port["addresses"], port["enabled"] = ovndb.Text(id(6, n)), address, ovndb.Bool(true)
	binding["logical_port"], binding["mac"], binding["chassis"] = port["name"], address, ovndb.Ref(chassis)
	binding["datapath"], binding["tunnel_key"] = ovndb.Named("datapath"), ovndb.Int(int64(n%portsPerNetwork+1))
	return port, binding
}
