package external_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/l2agent/l2agent/agent/agenttest"
)

// The flow sends back into another network what was on its way to the tunnels, which no flow of the core would.
func TestFlowsOnTheTunnelBridge(t *testing.T) {
	t.Parallel()
	h := agenttest.Start(t, agenttest.Options{
		Config: "tunnel_types = vxlan", External: []string{"x"},
		Resources: "networks:\n  - {id: red, network_type: vxlan, segmentation_id: 1}\n  - {id: blue, network_type: vxlan, segmentation_id: 2}\n",
		Ports:     []agenttest.Port{{ID: "a", Network: "red"}, {ID: "b", Network: "blue"}},
	})
	a, b, c := h.Port("a"), h.Port("b"), connect(t, h, "x")
	vlans := map[string]int{}
	for range 2 {
		m := c.expectRequest("handle_port")
		vlans[m.Params.Port.ID] = m.Params.Port.VLAN
		c.reply(m, `{"flows":{}}`)
	}
	c.reply(c.expectRequest("sync"), "null")
	h.AwaitReady()
	expectBlocked(t, h, a, b, 23, 25, 69, 80)

	set := func(flows string) *client {
		c.send(`{"jsonrpc":"2.0","id":1,"method":"set_flows","params":{"scope":"s","flows":{%s}}}`, flows)
		return c
	}
	set(fmt.Sprintf(`"br-tun":["priority=200,dl_vlan=%d,tcp,tp_dst=80,actions=mod_vlan_vid:%d,in_port"]`, vlans["a"], vlans["b"])).expectAnswer(`"result"`)
	expectBlocked(t, h, a, b, 23, 25, 69)
	set(`"br-tun":["cookie=0x4c32000100000000,actions=drop"]`).expectAnswer(`"error"`, "another owner")
	expectBlocked(t, h, a, b, 23, 25, 69)

	// A bridge that is left out is emptied.
	set(`"br-int":["table=200,actions=drop"]`).expectAnswer(`"result"`)
	expectBlocked(t, h, a, b, 23, 25, 69, 80)
	if flows := h.Flows("x"); len(flows) != 1 || !strings.HasPrefix(flows[0], "br-int") {
		t.Errorf("the flows are %q", flows)
	}
}

// Only the least time is checked, which holds on any machine: a burst of 2,000 tokens is free, and then 1,000 take a second.
func TestAProgramIsSlowedAndLosesNothing(t *testing.T) {
	for name, flood := range map[string]struct {
		count        int
		method, text string
	}{
		"small messages": {3000, "none_such", ""},
		"large messages": {30, "none_such", strings.Repeat("x", 100<<10)},
		"resyncs":        {30, "resync", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := agenttest.Start(t, agenttest.Options{External: []string{"x"}})
			c := connect(t, h, "x")
			c.reply(c.handle(0), "null")
			began := time.Now()
			go func() {
				for id := range flood.count {
					c.send(`{"jsonrpc":"2.0","id":%d,"method":%q,"params":{"text":%q}}`, id, flood.method, flood.text)
				}
			}()
			for id := range flood.count {
				c.expectAnswer(fmt.Sprintf(`"id":%d,`, id))
			}
			if took := time.Since(began); took < 900*time.Millisecond {
				t.Errorf("3,000 tokens were spent in %s", took)
			}
		})
	}
}
