package config

import (
	"strings"
	"testing"
)

func TestDistributedRouting(t *testing.T) {
	const on, tunnels = "[agent]\nenable_distributed_routing = true\n", "tunnel_types = vxlan\n[ovs]\nlocal_ip = 198.51.100.1\n"
	for text, responder := range map[string]bool{on: false, on + "l2_population = true\n" + tunnels: true} {
		c, err := loadText(t, text)
		must(t, err)
		equal(t, []bool{c.Agent.DistributedRouting, c.Agent.ARPResponder}, []bool{true, responder})
	}
	for text, remedy := range map[string]string{on + tunnels: "set [agent] l2_population", on + "[standalone]\npath = /x": "remove [standalone] path"} {
		_, err := loadText(t, text)
		if err == nil || !strings.Contains(err.Error(), ":2: [agent] enable_distributed_routing") || !strings.Contains(err.Error(), remedy) {
			t.Errorf("%q: %v", text, err)
		}
	}
}
