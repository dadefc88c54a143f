package extensions_test

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// The ingress limit is above a tap's nominal 10 Mbit/s.
const qosEgressKbps, qosIngressKbps = 2000, 24000

var qosRules = []qosRule{{MaxKbps: qosEgressKbps}, {Direction: "ingress", MaxKbps: qosIngressKbps}, {DSCP: 26}}

func TestQoS(t *testing.T) {
	l := agentlab.Cloud(t)
	config := cloudlab.AgentConfig{Extensions: []string{"qos"}, Firewall: "openvswitch", Extra: "[ovs]\n" +
		"resource_provider_bandwidths = br-phys:100000:200000\nresource_provider_packet_processing_without_direction = :5000\n"}
	h := startHost(l, config)
	policy := qosNewPolicy(l, qosRules[:2]...)
	markRule := policy.add(l, qosRules[2])
	network := l.Controller.AddNetwork(cloudlab.Network{Type: "vlan", QoSPolicyID: policy.ID}, "203.0.113.0/24", "2001:db8:1::/64")
	group := l.Controller.CreateSecurityGroup(cloudlab.SecurityGroup{}, cloudlab.Rule{}, cloudlab.Rule{EtherType: "IPv6"})
	guest := h.Boot(network, cloudlab.Port{SecurityGroups: []string{group.ID}})
	router, server := h.Boot(network, cloudlab.Port{DeviceOwner: "network:router_interface"}), h.Boot(network, cloudlab.Port{DeviceOwner: "network:dhcp"})
	h.AwaitActive(guest.PortID, router.PortID, server.PortID)

	agentlab.Step(t, "inventories", func(t *testing.T) {
		var reported struct {
			Bandwidths map[string]struct{ Egress, Ingress int } `json:"resource_provider_bandwidths"`
			Packets    map[string]struct{ Any int }             `json:"resource_provider_packet_processing_without_direction"`
			Extensions []string
		}
		qosCheck(t, json.Unmarshal(l.Controller.AwaitAgent(h.Host).Configurations, &reported))
		if b := reported.Bandwidths["br-phys"]; b.Egress != 100000 || b.Ingress != 200000 || reported.Packets[h.Name].Any != 5000 ||
			!slices.Equal(reported.Extensions, []string{"qos"}) {
			t.Fatalf("the server has %+v", reported)
		}
	})
	agentlab.Step(t, "DSCP", func(t *testing.T) {
		qosAwaitMark(t, guest, router, 26)
		qosSend(l, http.MethodPut, markRule, qosRule{DSCP: 46})
		qosAwaitMark(t, guest, router, 46)
	})
	agentlab.Step(t, "E2 bandwidth in each direction", func(t *testing.T) {
		qosAwaitLimit(t, guest, router, qosEgressKbps)
		qosAwaitLimit(t, router, guest, qosIngressKbps)
		meters := h.qosMeters()
		if !strings.Contains(meters, "rate=2000 burst_size=1600") || !strings.Contains(meters, "rate=24000 burst_size=19200") {
			t.Fatalf("the meters are %s", meters)
		}
		h.qosAwaitRows(t, 0)
	})
	agentlab.Step(t, "E3 routers and DHCP servers are exempt", func(t *testing.T) {
		qosAwaitMark(t, router, server, 0)
		qosAwaitMark(t, server, router, 0)
		qosAwaitRate(t, router, server, 4*qosEgressKbps)
		if n := testlab.CountLines(h.qosMeters(), "meter="); n != 2 {
			t.Fatalf("%d meters, want just the guest's two", n)
		}
	})
	agentlab.Step(t, "an unchanged restart writes nothing", func(t *testing.T) {
		h.Ours.Stop()
		writes := func() string { return h.Switch.Vsctl("get", "Open_vSwitch", ".", "next_cfg") }
		before := writes()
		h.StartOurs()
		h.AwaitActive(guest.PortID)
		if added, deleted := h.Written(); added+deleted > 0 || writes() != before {
			t.Fatalf("%d flows added, %d deleted, and next_cfg went from %s to %s", added, deleted, before, writes())
		}
	})
	for _, direction := range []string{"egress", "ingress"} {
		agentlab.Step(t, "packet rate, "+direction, func(t *testing.T) {
			from, to := guest, router
			if direction == "ingress" {
				from, to = to, from
			}
			// The port's own policy replaces the network's.
			l.Controller.UpdatePort(guest.PortID, cloudlab.Port{QoSPolicyID: qosNewPolicy(l, qosRule{Direction: direction, MaxKpps: 1}).ID})
			qosAwaitMark(t, guest, router, 0)
			h.Switch.Appctl("revalidator/purge")
			arrived, took := qosFlood(t, from, to)
			t.Logf("%d of %d packets in %s", arrived, qosOffered, took)
			if most := 1100 + int(took.Milliseconds()); arrived < 500 || arrived > most {
				t.Fatalf("want 500 to %d", most)
			}
			qosDetach(l, guest)
			qosAwaitMark(t, guest, router, 46)
		})
	}
	h.Ours.Stop()
	config.Extra += "qos_meter_bandwidth = false\n"
	h.Configure(config)
	h.StartOurs()
	agentlab.Step(t, "E2 with a queue and policing", func(t *testing.T) {
		h.qosAwaitRows(t, 2)
		qosAwaitLimit(t, router, guest, qosIngressKbps)
		queue := h.Switch.Vsctl("get", "Queue", h.Switch.Vsctl("get", "QoS", guest.Tap, "queues:0"), "other_config")
		policing := h.qosPolicing(guest) + "/" + h.Switch.Vsctl("get", "Interface", guest.Tap, "ingress_policing_burst")
		if queue != `{burst="0", max-rate="24000000"}` || policing != "2000/1600" || strings.Contains(h.qosMeters(), "meter=") {
			t.Fatalf("the queue has %s, policing is %s, and the meters are %s", queue, policing, h.qosMeters())
		}
	})
	agentlab.Step(t, "E4 the interface goes first", func(t *testing.T) {
		h.qosAwaitRows(t, 2)
		guest.Unplug()
		l.Controller.Delete("ports", guest.PortID)
		h.qosAwaitRows(t, 0)
		testlab.Eventually(t, "the marking flow to go", func() bool {
			return !strings.Contains(h.Switch.Ofctl("-OOpenFlow13", "dump-flows", "br-int"), "ip_dscp")
		})
		h.AwaitStatus("the agent to be ready", func(s control.Status) bool { return s.State == control.Ready })
		if n := testlab.CountLines(h.Ours.Log(), "ERROR", "qos"); n > 0 {
			t.Fatalf("the extension logged %d errors", n)
		}
	})
}

func TestQoSChangesAgents(t *testing.T) {
	l := agentlab.Cloud(t)
	testlab.Need(t, cloudlab.PythonAgent)
	h := addHost(l, cloudlab.AgentConfig{Extensions: []string{"qos"}})
	python := h.Prepare("python", cloudlab.PythonAgent, h.Args...)
	python.Start()
	policy := qosNewPolicy(l, qosRules...)
	network := l.Controller.AddNetwork(cloudlab.Network{Type: "vlan"}, "203.0.113.0/24")
	kept, freed, peer := h.Boot(network, cloudlab.Port{QoSPolicyID: policy.ID}), h.Boot(network, cloudlab.Port{QoSPolicyID: policy.ID}), h.Boot(network, cloudlab.Port{})
	for _, g := range []*cloudlab.Guest{kept, freed, peer} {
		l.Controller.AwaitStatus(g.PortID, "ACTIVE")
	}
	qosAwaitMark(t, freed, peer, 26)
	h.qosAwaitRows(t, 4)
	if h.qosPolicing(kept) != "2000" || h.qosPolicing(freed) != "2000" {
		t.Fatal("the Python agent does not police")
	}

	agentlab.Step(t, "takeover, with a policy removed meanwhile", func(t *testing.T) {
		python.Kill()
		qosDetach(l, freed)
		h.StartOurs()
		h.qosAwaitRows(t, 0)
		if h.qosPolicing(kept) != "0" || h.qosPolicing(freed) != "0" {
			t.Fatal("policing is left beside the meter")
		}
		qosAwaitMark(t, kept, peer, 26)
		qosAwaitMark(t, freed, peer, 0)
		qosAwaitLimit(t, kept, peer, qosEgressKbps)
		qosAwaitRate(t, freed, peer, 4*qosEgressKbps)
	})
	agentlab.Step(t, "hand-back, with the policy moved meanwhile", func(t *testing.T) {
		// With this, there are rows of ours to clear up, as on the kernel's datapath.
		h.Ours.Stop()
		h.Configure(cloudlab.AgentConfig{Extensions: []string{"qos"}, Extra: "[ovs]\nqos_meter_bandwidth = false\n"})
		h.StartOurs()
		h.qosAwaitRows(t, 2)
		h.Ours.Stop()
		qosDetach(l, kept)
		l.Controller.UpdatePort(freed.PortID, cloudlab.Port{QoSPolicyID: policy.ID})
		passes := func() int { return testlab.CountLines(python.Log(), "rpc_loop - iteration:0 completed") }
		before := passes() // Its last run may have been killed in its first pass.
		python.Start()
		testlab.Within(t, 6*testlab.Patience, "the Python agent's first pass", func() bool { return passes() > before })
		qosAwaitMark(t, freed, peer, 26)
		qosAwaitMark(t, kept, peer, 0)
		h.qosAwaitRows(t, 2)
		if h.qosPolicing(freed) != "2000" || h.qosPolicing(kept) != "0" || h.Switch.Vsctl("get", "Port", kept.Tap, "qos") != "[]" {
			t.Fatal("the Python agent's rows do not follow the policy")
		}
	})
}
