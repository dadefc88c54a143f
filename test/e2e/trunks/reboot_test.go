package trunks_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

func TestRebootWithNoControlPlane(t *testing.T) {
	c := newCloud(agentlab.Cloud(t))
	parent := c.newVIF(c.red, 0, cloudlab.Port{PortSecurity: new(false)})
	tr := c.newTrunk(parent, c.newVIF(c.blue, 100, cloudlab.Port{MAC: parent.Port.MAC}), c.newVIF(c.red, 101, cloudlab.Port{}))
	tr.guest.Plug()
	tr.awaitWorking()
	for _, h := range []*agentlab.Compute{c.a, c.b} {
		h.Reconfigure(agentlab.QuickReconnect)
	}

	agentlab.Step(t, "broker away", func(t *testing.T) {
		tr.rebootAlone(t, func() {
			c.a.Disconnect()
			c.b.Disconnect()
		}, func() {
			c.a.Reconnect()
			c.b.Reconnect()
		})
	})
	// Only here could a report from saved state get as far as the broker.
	agentlab.Step(t, "server frozen", func(t *testing.T) {
		testlab.NeedPlatform(t, testlab.OwnServer)
		tr.rebootAlone(t, c.server.Neutron.Freeze, c.server.Neutron.Thaw)
	})
}

// rebootAlone reboots both hosts into an outage. The trunk loses one subport just before, and one meanwhile.
func (tr *trunk) rebootAlone(t *testing.T, beginOutage, endOutage func()) {
	c := tr.cloud
	open := cloudlab.Port{PortSecurity: new(false)}
	added := tr.add(c.newVIF(c.blue, 200, open), c.newVIF(c.blue, 201, open))
	early, late := added[0], added[1]
	tr.awaitWorking()
	tr.remove(early)
	awaitPatches(c.a, tr.vifs...)
	// If the report of that were still on its way, it would leave the trunk ACTIVE, with nothing to report after the outage.
	c.server.AwaitTrunk(tr.ID, "ACTIVE")

	saved := slices.Clone(tr.vifs)
	var calls func(method string) int
	switchesUp := agentlab.Reboot(func() {
		tr.remove(late)
		calls = c.countCalls()
		beginOutage()
	}, c.a, c.b)
	defer endOutage()
	c.deliver(late, c.peer(late), openPort)
	t.Logf("a subport's frame crossed the hosts %v after the switches were up", time.Since(switchesUp).Round(time.Millisecond))
	var ids []string
	for _, s := range saved {
		c.awaitTraffic(s)
		ids = append(ids, s.Port.ID)
	}
	c.a.AwaitSavedState(ids...)
	awaitPatches(c.a, saved...)
	c.a.AwaitFlows(true, tr.Bridge(), fmt.Sprint("dl_vlan=", late.VLAN))
	tr.assertFiltered(t)
	tr.assertRemoved(t, early)
	for _, method := range []string{"update_trunk_status", "update_subport_bindings", "update_device_list"} {
		if n := calls(method); n > 0 {
			t.Errorf("%d calls of %s came from saved state", n, method)
		}
	}

	stop := c.startStream(t, tr.vifs)
	endOutage()
	c.a.AwaitServerState()
	c.b.AwaitServerState()
	awaitPatches(c.a, tr.vifs...)
	tr.awaitWorking()
	if calls("update_trunk_status") == 0 {
		t.Error("the trunk is ACTIVE, and no call was heard that says so")
	}
	tr.assertFiltered(t)
	c.server.AwaitStatus(late.Port.ID, "DOWN")
	tr.assertRemoved(t, early)
	tr.assertRemoved(t, late)
	c.a.AssertVerified()
	if lost := stop(); lost > 0 {
		t.Errorf("the server's return lost %d frames in a row", lost)
	}
}

func (tr *trunk) assertFiltered(t *testing.T) {
	t.Helper()
	c := tr.cloud
	for _, sub := range tr.vifs[1:] {
		peer := c.peer(sub)
		c.assertDropped(t, peer, sub, map[string][]byte{"a datagram that no rule admits": peer.Datagram(sub, closedPort)})
	}
}

// assertRemoved checks both directions of a former subport on the blue network.
func (tr *trunk) assertRemoved(t *testing.T, gone cloudlab.VIF) {
	t.Helper()
	c, stays, peer := tr.cloud, tr.vifs[1], tr.cloud.peer(gone)
	c.assertDropped(t, stays, peer, map[string][]byte{"a removed subport's datagram": gone.Datagram(peer, openPort)})
	// Its address is now unknown, and so floods the network. The guest may hear that on its other port there.
	heard := tr.guest.Link().Capture()
	peer.Guest.Link().Inject(peer.Datagram(gone, openPort), testlab.ARP(peer.Addresses(), gone.Addresses().IP))
	c.deliver(peer, stays, openPort)
	if len(heard.Matching(func(frame []byte) bool { return testlab.VLANOf(frame) == gone.VLAN })) > 0 {
		t.Errorf("the guest gets frames on VLAN %d, which has no subport", gone.VLAN)
	}
}

// countCalls counts, by method, the calls that reach the broker for the server from now on.
func (c *cloud) countCalls() func(method string) int {
	conn, err := amqp.DialConfig(cloudlab.AMQPURL, amqp.Config{Dial: c.server.Dial})
	testlab.Check(c.t, err)
	c.t.Cleanup(func() { _ = conn.Close() })
	channel, err := conn.Channel()
	testlab.Check(c.t, err)
	queue, err := channel.QueueDeclare("", false, false, true, false, nil)
	testlab.Check(c.t, err)
	for _, topic := range []string{"q-plugin", "trunk"} {
		testlab.Check(c.t, channel.QueueBind(queue.Name, topic, "neutron", false, nil))
	}
	var calls strings.Builder
	return func(method string) int {
		for {
			delivery, ok, err := channel.Get(queue.Name, true)
			testlab.Check(c.t, err)
			if !ok {
				return strings.Count(calls.String(), method)
			}
			calls.Write(delivery.Body)
		}
	}
}
