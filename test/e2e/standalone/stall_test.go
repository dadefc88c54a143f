package standalone_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
)

func TestChangesWaitForAStalledSwitch(t *testing.T) {
	// Every change sets all of the network's flows to other hosts, three for each port.
	describe := func(remotes int) string {
		var ports strings.Builder
		for i := range remotes {
			fmt.Fprintf(&ports, "  - {id: far%d, network_id: a, host: far, mac_address: 'fa:16:3e:01:%02x:%02x', fixed_ips: [198.18.%[2]d.%[3]d]}\n", i, i/200, 1+i%200)
		}
		return "hosts: [{name: " + testlab.HostName + ", tunnel_ip: " + testlab.LocalIP + "}, {name: far, tunnel_ip: 198.51.100.2}]\n" +
			"networks: [{id: a, network_type: vxlan, segmentation_id: 5}]\nports:\n" + a1.On("a") + a2.On("a") + ports.String()
	}
	const config = "of_inactivity_probe = 1\n[agent]\ntunnel_types = vxlan\nl2_population = true\narp_responder = true\n"
	remotes := 1000
	h := newHost(t, config, describe(remotes)).wire(a1, a2)
	h.Vswitchd.Freeze()
	h.AwaitProblem("bridge br-tun: no answer")
	h.AwaitStatus("the agent to stop planning", func(s control.Status) bool {
		remotes++
		h.Write("network.yaml", describe(remotes))
		return testlab.CountLines(fmt.Sprint(s.Problems), "too many changes wait") > 0
	})

	h.Write("network.yaml", describe(1))
	h.Vswitchd.Thaw()
	h.awaitFlows(1, "br-tun", "dl_dst=fa:16:3e:01:")
	h.AwaitReady()
	h.expectReach(a1, a2)
}
