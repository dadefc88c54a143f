package neutron

import (
	"context"
	"encoding/json"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
	"github.com/l2agent/l2agent/rpc"
	"github.com/l2agent/l2agent/rpc/resource"
)

func TestServerRelated(t *testing.T) {
	ctl := cloud.Get(t).Controller
	d, began := drive(t, ctl, allExtensions), time.Now()
	defer func() { t.Log("without the start of the server:", time.Since(began)) }()
	create := func(path, key string, f fields) string { return cloudlab.Create(ctl, path, key, f)["id"].(string) }
	send := func(method, path, key string, f fields) {
		var reply map[string]fields
		must(0, ctl.Request(method, path, fields{key: f}, &reply))
		f["id"] = reply[key]["id"]
	}
	ip, prefix := netip.MustParseAddr, netip.MustParsePrefix

	policy, own := create("qos/policies", "policy", fields{}), create("qos/policies", "policy", fields{})
	rule := func(policy, kind string, f fields) string {
		path := "qos/policies/" + policy + "/" + kind + "_rules"
		send("POST", path, kind+"_rule", f)
		return path + "/" + f["id"].(string)
	}
	bandwidth := rule(policy, "bandwidth_limit", fields{"max_kbps": 1000, "max_burst_kbps": 800})
	rule(policy, "packet_rate_limit", fields{"max_kpps": 5, "max_burst_kpps": 2, "direction": "ingress"})
	rule(own, "minimum_bandwidth", fields{"min_kbps": 10})
	network := ctl.AddNetwork(cloudlab.Network{Type: "vlan", SegmentationID: 150, MTU: 1400, QoSPolicyID: policy})
	subnet := create("subnets", "subnet", fields{"network_id": network.ID, "cidr": "203.0.113.0/24", "ip_version": 4,
		"dns_nameservers": []string{"192.0.2.9", "192.0.2.1"}, "host_routes": []fields{{"destination": "198.51.100.0/24", "nexthop": "203.0.113.254"}}})
	group := ctl.CreateSecurityGroup(cloudlab.SecurityGroup{})
	p, other := d.create(network, cloudlab.Port{SecurityGroups: []string{group.ID}}), d.create(network, cloudlab.Port{QoSPolicyID: own})
	newLog := func(f fields) string {
		f["resource_type"] = "security_group"
		return create("log/logs", "log", f)
	}
	byGroup := resource.Log{ID: newLog(fields{"resource_id": group.ID, "event": "DROP"}), ProjectID: "lab", Dropped: true, SecurityGroupID: group.ID}
	want := resource.Related{
		Network: resource.Network{ID: network.ID, MTU: 1400},
		Subnets: []resource.Subnet{{ID: subnet, Prefix: prefix("203.0.113.0/24"), Gateway: ip("203.0.113.1"), EnableDHCP: true,
			DNSNameservers: []netip.Addr{ip("192.0.2.9"), ip("192.0.2.1")},
			HostRoutes:     []resource.Route{{Destination: prefix("198.51.100.0/24"), NextHop: ip("203.0.113.254")}}}},
		QoSPolicy: &resource.QoSPolicy{ID: policy, Egress: resource.QoSRules{MaxKbps: 1000, MaxBurstKb: 800}, Ingress: resource.QoSRules{MaxKpps: 5, MaxBurstKp: 2}},
		Logs:      []resource.Log{byGroup},
	}
	reaches := func(what string) {
		t.Helper()
		slices.SortFunc(want.Logs, func(a, b resource.Log) int { return strings.Compare(a.ID, b.ID) })
		defer func() { equal(t, d.Port(p.ID).Related, want) }()
		d.await(what, func() bool { return reflect.DeepEqual(d.Port(p.ID).Related, want) })
	}
	d.Follow(p.ID, other.ID)
	equal(t, d.awaitState(other.ID, source.Bound).Related.QoSPolicy, &resource.QoSPolicy{ID: own, Egress: resource.QoSRules{MinKbps: 10}})
	d.awaitState(p.ID, source.Bound)
	reaches("all that was there")

	d.await("the other port's notice", func() bool { return d.timesTold(other.ID) > 0 })
	told := d.timesTold(other.ID)
	rule(policy, "dscp_marking", fields{"dscp_mark": 0})
	want.QoSPolicy.DSCP.Set = true
	reaches("new rules")
	must(0, ctl.Request("DELETE", bandwidth, nil, nil))
	want.QoSPolicy.Egress = resource.QoSRules{}
	reaches("a rule's deletion")
	send("PUT", "networks/"+network.ID, "network", fields{"qos_policy_id": nil})
	last := want.QoSPolicy
	want.QoSPolicy = nil
	reaches("the removal of the network's policy")
	send("PUT", "networks/"+network.ID, "network", fields{"qos_policy_id": policy})
	want.QoSPolicy = last
	reaches("its return")

	local := create("local_ips", "local_ip", fields{"network_id": network.ID, "local_ip_address": "203.0.113.253"})
	send("POST", "local_ips/"+local+"/port_associations", "port_association", fields{"fixed_port_id": p.ID})
	want.LocalIPs = []resource.LocalIP{{ID: local, Addr: ip("203.0.113.253"), FixedIP: ip(p.FixedIPs[0].IP)}}
	reaches("a local IP")
	ctl.Delete("local_ips/"+local+"/port_associations", p.ID)
	want.LocalIPs = nil
	reaches("its removal")

	newLog(fields{"project_id": "stranger"})
	byPort := resource.Log{ID: newLog(fields{"target_id": p.ID, "event": "ACCEPT"}), ProjectID: "lab", Accepted: true}
	want.Logs = append(want.Logs, byPort)
	reaches("a log of the port")
	equal(t, d.timesTold(other.ID), told)
	byProject := resource.Log{ID: newLog(fields{}), ProjectID: "lab", Accepted: true, Dropped: true}
	want.Logs = append(want.Logs, byProject)
	reaches("a log of the project")

	// The server's own answer, which is also a call through the Bus.
	for _, id := range []string{p.ID, other.ID} {
		var theirs []identity
		must(0, json.Unmarshal(must(d.Bus().Call(t.Context(), rpc.Target{Topic: "logging-plugin", Namespace: "logging-plugin"},
			"get_sg_log_info_for_port", must(json.Marshal(fields{"port_id": id})))), &theirs))
		var ours []identity
		for _, log := range d.Port(id).Related.Logs {
			ours = append(ours, identity{ID: log.ID})
		}
		slices.SortFunc(theirs, func(a, b identity) int { return strings.Compare(a.ID, b.ID) })
		equal(t, ours, theirs)
	}
	send("PUT", "log/logs/"+byPort.ID, "log", fields{"enabled": false})
	ctl.Delete("log/logs", byProject.ID)
	want.Logs = []resource.Log{byGroup}
	reaches("a log disabled, and one deleted")

	// The server's casts reach a topic that is served through the Bus.
	ctx, cancel := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	defer serving.Wait()
	defer cancel()
	heard, topic := make(chan json.RawMessage, 100), rpc.Target{Topic: "q-agent-notifier-network-update", Server: d.host, Version: "1.4"}
	serving.Go(func() {
		must(0, d.Bus().Serve(ctx, topic, map[string]rpc.Handler{
			"echo": func(_ context.Context, args json.RawMessage) (json.RawMessage, error) { return args, nil },
			"network_update": func(_ context.Context, args json.RawMessage) (json.RawMessage, error) {
				heard <- args
				return nil, nil
			},
		}))
	})
	d.await("the listener", func() bool {
		result, _ := d.Bus().Call(ctx, topic, "echo", []byte(`{"a":1}`))
		return string(result) == `{"a":1}`
	})
	send("PUT", "subnets/"+subnet, "subnet", fields{"gateway_ip": nil, "host_routes": []fields{}})
	send("PUT", "ports/"+p.ID, "port", fields{"extra_dhcp_opts": []fields{{"opt_name": "tftp-server", "opt_value": "192.0.2.7"}}})
	ctl.UpdateNetwork(network.ID, cloudlab.Network{MTU: 1300, AdminStateUp: new(false)})
	want.Network.MTU, want.Subnets[0].Gateway, want.Subnets[0].HostRoutes = 1300, netip.Addr{}, nil
	reaches("changes to the subnet and the network")
	d.await("the DHCP option", func() bool {
		return slices.Equal(d.Port(p.ID).Port.DHCPOptions, []resource.DHCPOption{{Name: "tftp-server", Value: "192.0.2.7"}})
	})
	d.await("the server's cast", func() bool { return len(heard) > 0 && strings.Contains(string(<-heard), network.ID) })

	// No push tells of this, so only a resync can find it.
	ctl.SQL("DELETE FROM logs")
	d.setCut(false)
	want.Logs = nil
	reaches("the resync")
}
