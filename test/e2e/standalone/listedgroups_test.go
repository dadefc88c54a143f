package standalone_test

import (
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
)

const (
	noDriver = "[securitygroup]\nfirewall_driver =\n"
	onlyHTTP = "security_groups:\n  - {id: http, rules: [{direction: ingress, protocol: tcp, port_range_min: 80, port_range_max: 80}]}\n"
)

func TestWithNoDriverListedGroupsAreEnforced(t *testing.T) {
	network := func(fields ...string) string {
		return twoLocal + a1.On("a") + a2.On("a", fields...) + b1.On("a") + b2.On("b") + onlyHTTP
	}
	h := newHost(t, noDriver, twoLocal+a1.On("a")+a2.On("a")+b1.On("a")+b2.On("b")).wire(a1, a2, b1, b2)
	expectAsUnderNoop := func(from, to testlab.Endpoint) {
		t.Helper()
		otherIP, otherMAC := from, from
		otherIP.IP, otherMAC.MAC = outsider.IP, outsider.MAC
		h.check(!h.drops(from, to, 22) && !h.drops(to, from, 22) && !h.drops(otherIP, to, 22), "a port with no groups is filtered")
		h.check(h.Delivered(from.Name, to.Name, testlab.ARP(from, to.IP)), "true ARP is dropped")
		h.check(!h.Delivered(from.Name, to.Name, testlab.ARP(otherIP, to.IP)), "forged ARP is delivered")
		h.check(h.drops(otherMAC, to, 22), "a forged MAC address is delivered")
		h.expectCut(from, b2)
	}
	expectAsUnderNoop(a1, a2)

	h.Write("network.yaml", network("security_groups: [http]"))
	testlab.Eventually(t, "port 22 to shut", func() bool { return h.drops(a1, a2, 22) })
	h.check(!h.drops(a1, a2, 80), "the group's rule allows nothing")
	h.check(h.drops(a2, a1, 22), "a group without egress rules lets its port connect")
	expectAsUnderNoop(a1, b1)

	h.Agent.Stop()
	h.Start()
	h.AwaitReady()
	h.expectWritten(0, 0)
	h.check(h.drops(a1, a2, 22) && !h.drops(a1, a2, 80), "a restart changed the verdicts")

	h.Write("network.yaml", network())
	testlab.Eventually(t, "port 22 to open", func() bool { return !h.drops(a1, a2, 22) })
	expectAsUnderNoop(a2, a1)
}

func TestANamedDriverHoldsForEveryPort(t *testing.T) {
	network := twoLocal + a1.On("a", "port_security_enabled: false") + a2.On("a", "security_groups: [http]") + b1.On("a") + onlyHTTP
	h := newHost(t, "[securitygroup]\nfirewall_driver = noop\n", network).wire(a1, a2, b1)
	h.check(!h.drops(a1, a2, 22) && !h.drops(a1, b1, 22), "noop filters a port")
	h.Agent.Stop()
	h.Configure(withFirewall)
	h.Start()
	h.check(h.drops(a1, a2, 22) && h.drops(a1, b1, 22) && !h.drops(a1, a2, 80), "openvswitch does not filter both ports by their groups")
}
