//go:build upgrade

package hosts_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// "make test-upgrade" builds the earlier agent.
func TestUpgradeUnderTraffic(t *testing.T) {
	for _, config := range []cloudlab.AgentConfig{{}, {L2Population: true}} {
		t.Run(fmt.Sprint("l2_population=", config.L2Population), func(t *testing.T) {
			config.Firewall = "openvswitch"
			c := newCloudOf(t, os.Getenv("L2AGENT_EARLIER"), 2, config)
			c.rules = "{direction: ingress}, {direction: egress}"
			c.addTunnelNetworks(0, 1)
			c.add(network{kind: "vlan", physical: cloudlab.Physnet2, segment: 100}, 0, 1)
			c.publish()
			c.awaitPings()

			pings := c.startPings(c.networks...)
			for _, h := range c.hosts {
				h.agent.Stop()
				config.Standalone = h.WriteFile("network.yaml", c.description())
				h.agent = h.StartAgent(agentlab.Self(t, agentlab.AgentName), config)
				agentlab.CheckLog(t, h.agent)
				h.control.AwaitSynced()
				h.awaitIdle()
				agentlab.AwaitOwnTunnelPorts(t, h.Switch)
				c.checkBroadcasts()
			}
			c.checkNoLoss(pings)
			c.checkUnicast()
		})
	}
}
