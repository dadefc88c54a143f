package operating_test

import (
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
)

func TestGuestsStayConnectedFromYAMLToNeutronAndBack(t *testing.T) {
	t.Parallel()
	const tunnels = "[ovs]\nlocal_ip = 127.0.0.1\n[agent]\ntunnel_types = vxlan\n"
	h := newHost(t, tunnels)
	h.Write("network.yaml", "networks: [{id: n, network_type: vxlan, segmentation_id: 5}]\nports:\n"+a.On("n")+b.On("n"))
	h.Start()
	wire(t, h)
	// No agent would put this one back after a wipe.
	for _, bridge := range []string{"br-int", "br-tun"} {
		h.Ofctl("add-flow", bridge, "table=250,cookie=7,actions=drop")
	}
	flows := func() string { return h.Flows("br-int") + h.Flows("br-tun") }
	before := flows()
	expectUntouched := func(when string) {
		t.Helper()
		h.Vsctl("set", "Open_vSwitch", ".", "external_ids:applied="+when) // Returns once the switch has caught up.
		h.Appctl("revalidator/purge")
		if flows() != before || !h.Reaches(a, b) {
			t.Fatalf("%s, the guests cannot talk or the flows have changed:\n%s", when, flows())
		}
	}

	h.Agent.Stop()
	h.Configure(tunnels + neutronConfig(t, h))
	h.Agent.Start()
	testlab.Eventually(t, "br-int to have a primary controller", func() bool {
		kind, _ := h.TryVsctl("get", "Controller", "br-int", "type")
		return kind == "primary"
	})
	expectUntouched("under-neutron")

	h.Agent.Stop()
	h.Configure(tunnels)
	h.Start()
	h.Control().AwaitActive(a.Name, b.Name)
	expectUntouched("back-under-yaml")
}
