package standalone_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket/layers"
	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
)

func permutations(items []string) [][]string {
	if len(items) < 2 {
		return [][]string{items}
	}
	var all [][]string
	for i, first := range items {
		for _, rest := range permutations(slices.Concat(items[:i], items[i+1:])) {
			all = append(all, append([]string{first}, rest...))
		}
	}
	return all
}

// One port has a QoS policy, a lease, a log and a filter, and talks to a local address.
func TestAllExtensionsTogetherInEveryOrder(t *testing.T) {
	const limits = "{type: bandwidth_limit, max_kbps: 100000}, {type: bandwidth_limit, direction: ingress, max_kbps: 100000}, "
	h := newHost(t, "", strings.Replace(localIPNetwork(cache), "segmentation_id: 210", "segmentation_id: 210, qos_policy_id: gold", 1)+
		"subnets: [{id: a4, network_id: a, cidr: 203.0.113.0/24}]\nlogs: [{id: audit, target_id: a1}]\n"+
		"qos_policies: [{id: gold, rules: ["+limits+qosMark+", "+qosPackets+"]}]\n").addUplinks()

	for i, order := range permutations([]string{"qos", "dhcp", "log", "local_ip"}) {
		t.Log(order)
		h.Agent.Kill()
		h.Configure(mappings + dhcpSettings + "[ovs]\nqos_meter_bandwidth = true\n[securitygroup]\nfirewall_driver = openvswitch\n" +
			"[network_log]\nlocal_output_log_base = " + h.Path("events.log") + "\n" +
			fmt.Sprintf("[local_ip]\nstatic_nat = %t\n[agent]\nextensions = %s\n", i >= 12, strings.Join(order, ",")))
		h.Start()
		if i == 0 {
			h.PlugGuests(a1, cache)
		}
		h.AwaitActive(a1.Name, cache.Name)
		if i%4 == 0 {
			written := h.Vsctl("get", "Open_vSwitch", ".", "next_cfg")
			h.Agent.Kill()
			h.Start()
			h.AwaitActive(a1.Name, cache.Name)
			h.expectWritten(0, 0)
			h.check(h.Vsctl("get", "Open_vSwitch", ".", "next_cfg") == written, "the restart wrote to OVSDB")
		}

		offer := h.dhcpAsk(a1, dhcpAnyServer, dhcpv4.MessageTypeDiscover)
		h.check(offer.YourIPAddr.String() == a1.IP.String(), "the offer is of %s", offer.YourIPAddr)

		client := uint16(20000 + i)
		request := localIPFrame(layers.IPProtocolTCP, a1, origin, client, false)
		h.Send(a1.Name, request)
		got := testlab.Find(h.Received(cache.Name), request)
		const tosAt, destinationAt = 15, 30
		h.check(got != nil && got[tosAt]>>2 == 46 && bytes.HasPrefix(got[destinationAt:], cache.IP.AsSlice()), "not marked and translated: %x", got)
		h.expectAddressed(cache, a1, localIPFrame(layers.IPProtocolTCP, cache, a1, client, true), origin.IP)
		h.logAwait("action=ACCEPT", "vm_port=a1", fmt.Sprint("src_port=", client))

		h.check(h.drops(cache, a1, client), "the firewall lets a closed port be reached")
		h.logAwait("action=DROP", "vm_port=a1", fmt.Sprint("dst_port=", client))
		h.AwaitStatus("the agent to be ready", func(s control.Status) bool { return s.State == control.Ready })
	}
}
