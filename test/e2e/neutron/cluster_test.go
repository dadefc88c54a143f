package neutron_test

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// brokerPort finds the port in the agent's line about a new connection.
var brokerPort = regexp.MustCompile(`connected to the message bus.*192\.0\.2\.1:(\d+)`)

// brokerNode returns the node of the cluster that the agent last connected to.
func (h *host) brokerNode() int {
	found := brokerPort.FindAllStringSubmatch(h.Ours.Log(), -1)
	port, err := strconv.Atoi(found[len(found)-1][1])
	testlab.Check(h.T, err)
	return port - cloudlab.AMQPPort
}

func TestAClusterLosesANode(t *testing.T) {
	testlab.NeedPlatform(t, testlab.BrokerCluster, testlab.QuorumQueues, testlab.OwnServer)
	l := agentlab.Cloud(t)
	config := cloudlab.AgentConfig{Firewall: "openvswitch", L2Population: true, Extra: eager}
	c, h, other := l.Controller, addHost(l, config), addHost(l, config)
	h.StartOurs()
	other.StartOurs()
	m := newMailServer(h, other)
	client, server := m.web.from, m.web.to
	// The userspace datapath drops tunnelled packets while it rereads the routes, as it does whenever a device comes
	// or goes. So these are plugged in now, and bound later.
	var spares [2]*cloudlab.Guest
	for i := range spares {
		port := cloudlab.Port{NetworkID: c.Port(server.PortID).NetworkID, DeviceOwner: "compute:nova", SecurityGroups: []string{m.group}}
		spares[i] = h.AddGuest(c.GuestSpec(c.CreatePort(port)))
	}
	for _, g := range spares {
		h.AwaitShut(g)
	}
	client.AwaitPing(server.IP)
	ping := pings{"vxlan": client.StartPing(server.IP, pingInterval)}
	ping.flow()
	lost := h.brokerNode()

	// bind needs pushes, calls, their replies, and l2population's casts.
	bind := func(g *cloudlab.Guest) {
		c.UpdatePort(g.PortID, cloudlab.Port{Host: h.Name})
		c.AwaitStatus(g.PortID, "ACTIVE")
		client.AwaitPing(g.IP)
	}

	agentlab.Step(t, "the agent's node dies", func(t *testing.T) {
		rule := m.open()
		m.revoke(t, m.mail, m.web, func() {
			c.Brokers[lost].Kill()
			// This change meets the agent and the server between connections.
			c.Delete("security-group-rules", rule)
			testlab.Within(t, 2*testlab.Patience, "the agent to move to another node", func() bool { return h.brokerNode() != lost })
		})
		h.awaitReadiness(t, true)
		bind(spares[0])
		m.shut(t, m.open())
	})

	agentlab.Step(t, "the node returns", func(t *testing.T) {
		c.Resume()
		m.shut(t, m.open())

		nodes := strings.Split(strings.Trim(strings.TrimPrefix(cloudlab.BrokerURL, "rabbit://"), "/"), ",")
		h.RestartOurs("[DEFAULT]\ntransport_url = rabbit://" + nodes[lost] + "/")
		if got := h.brokerNode(); got != lost {
			t.Fatalf("the agent is on node %d, want %d", got, lost)
		}
		bind(spares[1])
		m.shut(t, m.open())
	})
	ping.stop(t, 0)
}
