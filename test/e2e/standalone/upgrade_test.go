package standalone_test

import (
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
)

// plugForUpgrade adds the interfaces one by one, so that they get the numbers that the stored flows name.
func (h host) plugForUpgrade() (mine testlab.Endpoint) {
	h.Vsctl("add-br", "br-phys1")
	h.Plug("br-phys1", "up1", "", "")
	h.wire(a1).wire(a2).wire(outsider)
	mine = testlab.NewEndpoint("mine", 8)
	h.Plug("br-int", mine.Name, "", "", "--", "set", "Port", mine.Name, "tag=1")
	testlab.Eventually(h.t, "the operator's port to be let in", func() bool { return h.Reaches(mine, outsider) })
	return mine
}

const upgradeMappings = "[ovs]\nbridge_mappings = physnet1:br-phys1\n"

var upgradeNetwork = providers + outsider.On("a", "port_security_enabled: false") + a1.On("a", inWeb) + a2.On("a", inWeb) + webGroup

// The files hold br-int's flows as the first release wrote them for this host.
func TestUpgradeFromTheFirstReleaseWhileTheSourceIsAway(t *testing.T) {
	t.Parallel()
	for _, driver := range []string{"noop", "openvswitch"} {
		t.Run(driver, func(t *testing.T) {
			h := newHost(t, upgradeMappings+"[securitygroup]\nfirewall_driver = "+driver+"\n", upgradeNetwork)
			mine := h.plugForUpgrade()
			h.Agent.Stop()
			h.Ofctl("del-flows", "br-int")
			h.Ofctl("add-flows", "br-int", "testdata/first-release-"+driver+".flows")
			works := func() {
				t.Helper()
				h.expectReach(a1, a2)
				h.expectReach(outsider, a1)
				h.expectReach(mine, outsider)
				h.check(h.Delivered(a1.Name, "up1", testlab.TCP(a1, b1, 80)), "nothing leaves the host")
				h.check(h.Delivered("up1", a2.Name, testlab.Tagged(testlab.ARP(b1, a2.IP), 210)), "no broadcast comes in")
				h.check(h.Delivered(a1.Name, a2.Name, testlab.TCP(a1, a2, 22)) == (driver == "noop"), "the groups are not as they were")
			}
			works()

			h.loseSource()
			h.Agent.Start()
			h.AwaitPort(a1.Name, control.PortBuild, "not synced")
			h.awaitFlows(1, "br-int", "table=0", "priority=2,in_port=1 ")
			works()

			h.Write("network.yaml", upgradeNetwork)
			h.AwaitReady()
			h.awaitFlows(0, "br-int", "NORMAL")
			works()
		})
	}
}
