package main

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

const portsPerNetwork = 250

// cloud is the two databases, filled as Neutron, ovn-northd and ovn-controller would fill them.
type cloud struct {
	*cloudlab.OVN
	t              testlab.T
	ports, chassis int
}

// id makes a UUID for the nth thing of a kind.
func id(kind, n int) string { return fmt.Sprintf("%08x-0000-4000-8000-%012x", n, kind) }

func newCloud(t testlab.T, ports, chassis int) *cloud {
	c := &cloud{OVN: cloudlab.StartOVN(t, cloudlab.OVNOptions{NoNorthd: true}), t: t, ports: ports, chassis: chassis}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	connect := func(db *cloudlab.Database) func(...ovsdb.Op) []ovsdb.Result {
		client := ovsdb.New(ovsdb.Options{Database: db.Name, Endpoints: db.Endpoints()})
		running.Go(func() { client.Run(ctx) })
		testlab.Check(c.t, client.Await(ctx, client.Settled))
		return func(ops ...ovsdb.Op) []ovsdb.Result {
			results, err := client.Transact(ctx, ops...)
			testlab.Check(c.t, err)
			return results
		}
	}
	nb, sb := connect(c.NB), connect(c.SB)

	var hosts []string
	for n := range chassis {
		hosts = append(hosts, sb(chassisRows(n)...)[0].UUID)
	}
	for network := 0; network*portsPerNetwork < ports; network++ {
		var north []ovsdb.Op
		var names []string
		south := []ovsdb.Op{ovsdb.Insert("Datapath_Binding", "datapath", ovsdb.Columns{"tunnel_key": ovsdb.Int(int64(network + 1))})}
		for n := network * portsPerNetwork; n < min((network+1)*portsPerNetwork, ports); n++ {
			port, binding := portRows(n, hosts[n%chassis])
			names = append(names, fmt.Sprint("port", n))
			north, south = append(north, ovsdb.Insert("Logical_Switch_Port", names[len(names)-1], port)), append(south, ovsdb.Insert("Port_Binding", "", binding))
		}
		nb(append(north, ovsdb.Insert("Logical_Switch", "", ovsdb.Columns{"ports": ovsdb.Named(names...)}))...)
		sb(south...)
	}
	return c
}

func chassisRows(n int) []ovsdb.Op {
	name := ovsdb.Text(id(1, n))
	return []ovsdb.Op{
		ovsdb.Insert("Chassis", "chassis", ovsdb.Columns{
			"name": name, "hostname": ovsdb.Text(fmt.Sprintf("compute-%d.cloud.example", n)), "encaps": ovsdb.Named("encap"),
			"other_config": ovsdb.Map(map[string]string{
				"ovn-bridge-mappings": "physnet1:br-ex,physnet2:br-vlan", "ovn-cms-options": "availability-zones=az1", "datapath-type": "system",
				"iface-types":        "afxdp,bareudp,erspan,geneve,gre,gtpu,internal,ip6erspan,ip6gre,lisp,patch,stt,system,tap,vxlan",
				"ct-no-masked-label": "true", "is-interconn": "false", "mac-binding-timestamp": "true", "ovn-chassis-mac-mappings": "", "ovn-ct-lb-related": "true",
				"ovn-enable-lflow-cache": "true", "ovn-monitor-all": "false", "ovn-trim-limit-lflow-cache": "", "port-up-notif": "true",
			}),
		}),
		ovsdb.Insert("Encap", "encap", ovsdb.Columns{"type": ovsdb.Text("geneve"), "ip": ovsdb.Text(fmt.Sprintf("2001:db8::%x:%x", n>>16, n&0xffff)), "chassis_name": name}),
		ovsdb.Insert("Chassis_Private", "", ovsdb.Columns{
			"name": name, "chassis": ovsdb.Named("chassis"), "nb_cfg_timestamp": ovsdb.Int(time.Now().UnixMilli()),
			"external_ids": ovsdb.Map(map[string]string{"neutron:ovn-metadata-id": id(2, n), "neutron:ovn-metadata-sb-cfg": "0"}),
		}),
	}
}

func portRows(n int, chassis string) (port, binding ovsdb.Columns) {
	network := n / portsPerNetwork
	ip := fmt.Sprint("203.0.113.", n%portsPerNetwork+2)
	address := ovsdb.Text(fmt.Sprintf("fa:16:3e:%02x:%02x:%02x %s", byte(n>>16), byte(n>>8), byte(n), ip))
	port = ovsdb.Columns{
		"up": ovsdb.Bool(true), "port_security": address,
		"options": ovsdb.Map(map[string]string{"mcast_flood_reports": "true", "requested-chassis": "compute.cloud.example"}),
		"external_ids": ovsdb.Map(map[string]string{
			"neutron:cidrs": ip + "/24", "neutron:device_id": id(3, n), "neutron:device_owner": "compute:nova", "neutron:network_name": "neutron-" + id(4, network),
			"neutron:port_name": "", "neutron:project_id": fmt.Sprintf("%032x", network), "neutron:revision_number": "4", "neutron:security_group_ids": id(5, network),
			"neutron:subnet_pool_addr_scope4": "", "neutron:subnet_pool_addr_scope6": "", "neutron:vnic_type": "normal",
		}),
	}
	binding = maps.Clone(port)
	port["name"] = ovsdb.Text(id(6, n))
	port["addresses"] = address
	port["enabled"] = ovsdb.Bool(true)
	binding["logical_port"] = port["name"]
	binding["mac"] = address
	binding["chassis"] = ovsdb.Ref(chassis)
	binding["datapath"] = ovsdb.Named("datapath")
	binding["tunnel_key"] = ovsdb.Int(int64(n%portsPerNetwork + 1))
	return port, binding
}
