package sfc_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/agent/agenttest"
	"github.com/l2agent/l2agent/contrib/sfc"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/rpc"
)

const updates = "q-sfc-agent-portflowrule-update"

// chain has a source on the first host, and on the second one function and the destination.
type chain struct {
	t                            *testing.T
	bus                          *agenttest.Bus
	one, two                     *agenttest.Host
	source, in, out, destination agenttest.Port
	understood                   string
	// rules holds the server's answers, by port.
	rules sync.Map
	// asked counts the questions about the source.
	asked atomic.Int32
}

func startChain(t *testing.T) *chain {
	t.Parallel()
	c := &chain{t: t, bus: agenttest.NewBus(t)}
	type question struct {
		PortID string `json:"port_id"`
	}
	c.bus.Serve(rpc.Target{Topic: "q-sfc-plugin"}, map[string]rpc.Handler{
		"get_flowrules_by_host_portid": rpc.Method(func(_ context.Context, q question) (json.RawMessage, error) {
			if q.PortID == "source" {
				c.asked.Add(1)
			}
			rules, _ := c.rules.LoadOrStore(q.PortID, "null")
			return json.RawMessage(rules.(string)), nil
		}),
		"update_flowrules_status": rpc.CastMethod(func(context.Context, struct{}) error { return nil }),
	})
	c.one, c.two = agenttest.StartPair(t, agenttest.Options{
		Bus: c.bus, Config: "[securitygroup]\nfirewall_driver = openvswitch",
		Resources: "security_groups: [{id: web, rules: [{direction: egress, protocol: udp, port_range_min: 79, port_range_max: 81}, " +
			"{direction: ingress, protocol: udp, port_range_min: 80, port_range_max: 81}]}]",
	}, sfc.New)
	const web, open = "security_groups: [web]", "port_security_enabled: false"
	c.source, c.destination = c.one.Plug(agenttest.Port{ID: "source", Fields: web}), c.two.Plug(agenttest.Port{ID: "destination", Fields: web})
	c.in, c.out = c.two.Plug(agenttest.Port{ID: "in", Fields: open}), c.two.Plug(agenttest.Port{ID: "out", Fields: open})
	return c
}

// set gives the server a chain for UDP ports 78 to 80, with a change to the text of its source's rule. The hosts hear of it by a sync.
func (c *chain) set(header string, change ...string) {
	common := fmt.Sprintf(`"nsp": 7, "fwd_path": true, "pc_corr": %q,
		"add_fcs": [{"ethertype": "IPv4", "protocol": "udp", "destination_port_range_min": 78, "destination_port_range_max": 80}]`, header)
	source := fmt.Sprintf(`[{"id": "n1", "node_type": "src_node", "nsi": 255, "egress": "source", "next_group_id": 1,
		"next_hops": [{"in_mac_address": %q, "weight": 1, "net_uuid": "default"}], %s}]`, c.in.MAC, common)
	c.rules.Store("source", strings.NewReplacer(change...).Replace(source))
	function := fmt.Sprintf(`[{"id": "n2", "node_type": "sf_node", "nsi": 254, "ingress": "in", "egress": "out", "pp_corr": %q, %s}]`, c.understood, common)
	c.rules.Store("in", function)
	c.rules.Store("out", function)
	c.one.AwaitListening(updates)
	c.two.AwaitListening(updates)
	c.bus.Disconnect()
	c.bus.Reconnect()
}

func (c *chain) send(port uint16) agenttest.Fate {
	return c.one.Send(c.source, agenttest.UDP(c.source, c.destination, port))
}

// awaitChained sends nothing, as a packet that came too early would leave its connection with the firewall.
func (c *chain) awaitChained() {
	c.t.Helper()
	for h, sign := range map[*agenttest.Host][]string{c.one: {"group:"}, c.two: {"resubmit(,60)", "pop_vlan"}} {
		testlab.Eventually(c.t, "the chain's flows", func() bool {
			flows := strings.Join(h.Flows("sfc"), "\n")
			return !slices.ContainsFunc(sign, func(part string) bool { return !strings.Contains(flows, part) })
		})
	}
	c.one.Settle()
}

// pass has the function send a frame on to the destination.
func (c *chain) pass(frame []byte) agenttest.Fate {
	c.t.Helper()
	if !bytes.HasPrefix(frame, c.in.MAC[:]) || (testlab.Layer[*layers.Ethernet](frame).EthernetType == layers.EthernetTypeIPv4) != (c.understood == "") {
		c.t.Fatalf("the function got %x", frame)
	}
	readdress(frame, c.destination.MAC, c.out.MAC)
	return c.two.Send(c.out, frame)
}

func TestAChainAcrossHosts(t *testing.T) {
	for _, kind := range [][2]string{{"mpls", ""}, {"mpls", "mpls"}, {"nsh", ""}, {"nsh", "nsh"}} {
		t.Run(kind[0]+","+kind[1], func(t *testing.T) {
			c := startChain(t)
			c.understood = kind[1]
			c.set(kind[0])
			c.awaitChained()
			for port, delivered := range map[uint16]bool{chainedPort: true, closedPort: false} {
				if fate := c.pass(c.send(port).At(c.in)); delivered {
					fate.ExpectDelivered(c.destination)
				} else {
					fate.ExpectDropped()
				}
			}
			source, destination := testlab.Endpoint{MAC: c.source.MAC, IP: c.source.IP}, testlab.Endpoint{MAC: c.destination.MAC, IP: c.destination.IP}
			answer := testlab.IPFrame(destination, source, layers.IPProtocolUDP, &layers.UDP{SrcPort: chainedPort, DstPort: 40000})
			c.two.Send(c.destination, answer).ExpectDelivered(c.source)
			c.send(plainPort).ExpectDelivered(c.destination)
			c.send(78).ExpectDropped() // The classifier picks it, but the source's groups come first.

			c.bus.Disconnect()
			c.one.Restart()
			c.one.RestartSwitch()
			c.send(chainedPort).ExpectDelivered(c.in)
			c.bus.Reconnect()
			c.one.CheckConformance()
			c.two.CheckConformance()
		})
	}
}

func TestWhatCannotBeChainedIsNamed(t *testing.T) {
	c := startChain(t)
	for _, step := range []struct {
		from, to, problem string
		dropped           bool
	}{
		{`"net_uuid": "default"`, `"net_uuid": "other"`, "on another network", true},
		{`"next_hops"`, `"no_hops"`, "no port pair", true},
		{`"weight": 1`, `"tap_enabled": true`, "tap_enabled", false},
		{`"nsi": 255`, `"branch_info": {"on_add": true}`, "service graphs", false},
		{"IPv4", "IPv6", "only IPv4", false},
	} {
		c.set("mpls", step.from, step.to)
		testlab.Eventually(t, "a problem with "+step.problem, func() bool { return strings.Contains(strings.Join(c.one.Problems(), ""), step.problem) })
		c.one.Settle()
		if fate := c.send(chainedPort); step.dropped {
			fate.ExpectDropped()
		} else {
			fate.ExpectDelivered(c.destination)
		}
	}
}

func TestAFunctionKeepsToItsPortsSecurity(t *testing.T) {
	c := startChain(t)
	c.set("mpls")
	c.awaitChained()
	secure := func(fields string) {
		c.out.Fields = fields
		c.two.Plug(c.out)
	}
	secure("security_groups: [web]")
	c.pass(c.send(chainedPort).At(c.in)).ExpectDropped()
	if problems := fmt.Sprint(c.two.Problems()); !strings.Contains(problems, "sends others' packets") {
		t.Errorf("the problems are %s", problems)
	}
	secure("allowed_address_pairs: [0.0.0.0/0]")
	c.pass(c.send(chainedPort).At(c.in)).ExpectDelivered(c.destination)
	c.two.Send(c.out, agenttest.UDP(c.source, c.destination, chainedPort)).ExpectDropped()
}

func TestTheServersFaultsEndNoChain(t *testing.T) {
	c := startChain(t)
	c.one.Plug(agenttest.Port{ID: "ahead"})
	c.rules.Store("ahead", `"no list"`)
	c.set("mpls", `"weight": 1`, `"weight": 70000`)
	c.awaitChained()

	c.rules.Store("source", "null")
	asked := c.asked.Load()
	c.bus.Disconnect()
	c.bus.Reconnect()
	testlab.Eventually(t, "a first null", func() bool { return c.asked.Load() > asked })
	c.one.Settle()
	// Only a machine that has stalled for seconds has asked three times by now.
	if c.send(chainedPort).At(c.in) == nil && c.asked.Load() < asked+3 {
		t.Error("one null has ended the chain")
	}
	testlab.Eventually(t, "further nulls to end it", func() bool { return c.send(chainedPort).At(c.destination) != nil })
}
