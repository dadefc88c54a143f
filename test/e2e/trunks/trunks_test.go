package trunks_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentclient"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// TestTrunks follows one guest. Each step can be run alone, and all but the last leave its trunk as they found it.
func TestTrunks(t *testing.T) {
	c := newCloud(agentlab.Cloud(t))
	// The parent is unfiltered, so that the firewall hides no leak. Guests often give a subport its parent's MAC.
	parent := c.newVIF(c.red, 0, cloudlab.Port{PortSecurity: new(false)})
	tr := c.newTrunk(parent, c.newVIF(c.blue, 100, cloudlab.Port{MAC: parent.Port.MAC}), c.newVIF(c.red, 4094, cloudlab.Port{}))
	// os-vif makes the bridge, and libvirt adds the interface later.
	c.a.Switch.Vsctl("add-br", tr.Bridge(), "--", "set", "Bridge", tr.Bridge(), "datapath_type="+testlab.Datapath())
	c.a.Switch.Vsctl("wait-until", "Port", tr.Bridge(), "tag=4095")
	tr.guest.Plug()
	tr.awaitWorking()

	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"frames for no subport", tr.strayFrames},
		{"security groups and extensions", tr.filters},
		{"the guest's link", tr.showLink},
		{"subports come and go", tr.changeSubports},
		{"subports that cannot be wired", tr.degrade},
		{"kill -9 under traffic", tr.killAgent},
		{"changes while the agent is down", tr.changeWhileDown},
		{"hard reboot", tr.reboot},
		{"switch restart", tr.restartSwitch},
		{"trunk_enabled off", tr.turnOff},
		{"sockets that the agent may not open", tr.loseSockets},
		{"hand-back and takeover", tr.tradePlaces},
		{"migration", tr.migrate},
	} {
		agentlab.Step(t, step.name, func(t *testing.T) {
			if !c.a.Ours.Running() {
				c.a.StartOurs()
			}
			step.run(t)
		})
	}
}

func (tr *trunk) strayFrames(t *testing.T) {
	c, parent := tr.cloud, tr.vifs[0]
	tr.assertNoStrays(t)
	flood := func() []byte { return testlab.ARP(parent.Addresses(), c.peer(parent).Addresses().IP) }
	c.assertDropped(t, parent, c.peer(parent), map[string][]byte{
		"the dead VLAN's tag":       testlab.Tagged(flood(), 4095),
		"a tag behind an empty one": testlab.Tagged(testlab.Tagged(flood(), 100), 0),
	}, tr.everywhereElse()...)
}

func (tr *trunk) showLink(*testing.T) {
	for _, state := range []string{"down", "up"} {
		tr.cloud.a.Run("ip", "link", "set", tr.guest.Tap, state)
		for _, vif := range tr.vifs {
			tr.cloud.a.AwaitLink(vif.Port.ID, state)
		}
	}
	tr.awaitWorking()
}

// everywhereElse lists where a stray frame could show: the wires, the other guests, and the host's own end of the bridge.
func (tr *trunk) everywhereElse() []cloudlab.Link {
	c := tr.cloud
	c.a.Run("ip", "link", "set", tr.Bridge(), "up")
	return []cloudlab.Link{
		c.a.Link(cloudlab.Underlay), c.a.Link(cloudlab.Physnet1), c.peers[c.blue.ID].Guest.Link(), {Node: c.a.Node, Device: tr.Bridge()},
	}
}

// assertNoStrays checks the tags that no subport has, among them those that mean something on br-int or the wire.
func (tr *trunk) assertNoStrays(t *testing.T, more ...int) {
	c, parent := tr.cloud, tr.vifs[0]
	frames := map[string][]byte{}
	for _, vlan := range append(more, 1, 2, c.blue.SegmentationID, 999) {
		if !slices.ContainsFunc(tr.vifs, func(s cloudlab.VIF) bool { return s.VLAN == vlan }) {
			frames[fmt.Sprint("a broadcast on VLAN ", vlan)] = testlab.Tagged(testlab.ARP(parent.Addresses(), c.peer(parent).Addresses().IP), vlan)
			frames[fmt.Sprint("a datagram on VLAN ", vlan)] = testlab.Tagged(parent.Datagram(c.peer(parent), openPort), vlan)
		}
	}
	c.assertDropped(t, parent, c.peer(parent), frames, tr.everywhereElse()...)
}

func (tr *trunk) filters(t *testing.T) {
	c, sub := tr.cloud, tr.vifs[1]
	peer := c.peer(sub)
	c.assertDropped(t, peer, sub, map[string][]byte{"a datagram that no rule admits": peer.Datagram(sub, closedPort)})
	forged := sub
	forged.Port.FixedIPs = []cloudlab.FixedIP{{IP: "203.0.113.254"}}
	c.assertDropped(t, sub, peer, map[string][]byte{"a forged address": forged.Datagram(peer, openPort)})
	c.server.CreateRule(cloudlab.Rule{GroupID: c.group.ID, Protocol: "udp", PortMin: new(closedPort), PortMax: new(closedPort)})
	c.deliver(peer, sub, closedPort)

	const mark = 26
	type named struct {
		ID   string `json:"id,omitzero"`
		Name string `json:"name"`
	}
	policy := cloudlab.Create(c.server, "qos/policies", "policy", named{Name: "mark"})
	rule := json.RawMessage(fmt.Sprintf(`{"dscp_marking_rule": {"dscp_mark": %d}}`, mark))
	testlab.Check(t, c.server.Request(http.MethodPost, "qos/policies/"+policy.ID+"/dscp_marking_rules", rule, nil))
	c.server.UpdatePort(sub.Port.ID, cloudlab.Port{QoSPolicyID: policy.ID})
	markOf := func(s cloudlab.VIF) uint8 {
		return testlab.Layer[*layers.IPv4](c.deliver(s, c.peer(s), openPort)).TOS >> 2
	}
	testlab.Eventually(t, "the qos extension to mark the subport's packets", func() bool { return markOf(sub) == mark })
	if got := markOf(tr.vifs[0]); got != 0 {
		t.Errorf("the parent's packets have DSCP %d", got)
	}
}

func (tr *trunk) changeSubports(t *testing.T) {
	c := tr.cloud
	stop := c.startStream(t, tr.vifs)
	added := tr.add(c.newVIF(c.blue, 200, cloudlab.Port{PortSecurity: new(false)}))[0]
	tr.awaitWorking()
	c.a.AwaitFlows(true, tr.Bridge(), "dl_vlan=200")

	tr.remove(added)
	c.server.AwaitStatus(added.Port.ID, "DOWN")
	awaitPatches(c.a, tr.vifs...)
	tr.awaitWorking()
	c.a.AwaitFlows(false, tr.Bridge(), "dl_vlan=200")
	tr.assertNoStrays(t, added.VLAN)
	tr.assertRemoved(t, added)
	if lost := stop(); lost > 0 {
		t.Errorf("the other ports lost %d frames in a row", lost)
	}
}

func (tr *trunk) degrade(t *testing.T) {
	c := tr.cloud
	unbindable := c.newVIF(c.server.AddNetwork(cloudlab.Network{MTU: 1400, Type: "vlan", Physical: cloudlab.Physnet2}, "203.0.113.0/24"), 300, cloudlab.Port{})
	blocked, good := c.newVIF(c.red, 301, cloudlab.Port{}), c.newVIF(c.red, 302, cloudlab.Port{})
	// The server binds them in the order of their ids, and stops at the first failure.
	for good.Port.ID < unbindable.Port.ID {
		unbindable, good = c.newVIF(cloudlab.Network{ID: unbindable.Port.NetworkID}, 300, cloudlab.Port{}), c.newVIF(c.red, 302, cloudlab.Port{})
	}
	squatter := "spt-" + blocked.Port.ID[:11]
	c.a.Switch.Vsctl("add-port", "br-phys2", squatter, "--", "set", "Interface", squatter, "type=internal")
	c.server.AddSubports(tr.ID, unbindable.Subport(), blocked.Subport(), good.Subport())
	blocked.Guest, good.Guest = tr.guest, tr.guest

	c.server.AwaitTrunk(tr.ID, "DEGRADED")
	for _, s := range append([]cloudlab.VIF{good}, tr.vifs...) {
		c.awaitTraffic(s)
	}
	for id, reason := range map[string]string{unbindable.Port.ID: "failed to bind", blocked.Port.ID: "has the name " + squatter} {
		if c.a.Logged("a trunk's port cannot be wired", tr.ID, id, reason) == 0 {
			t.Errorf("the log does not say %q of %s", reason, id)
		}
	}
	c.a.AwaitProblem("2 port(s) cannot be wired")

	c.a.Switch.Vsctl("del-port", squatter)
	c.awaitTraffic(blocked)
	c.server.RemoveSubports(tr.ID, unbindable.Subport())
	c.server.AwaitTrunk(tr.ID, "ACTIVE")
	c.a.AwaitStatus("no problems", func(s control.Status) bool { return len(s.Problems) == 0 })
	c.server.RemoveSubports(tr.ID, blocked.Subport(), good.Subport())
	awaitPatches(c.a, tr.vifs...)
	tr.awaitWorking()
}

// awaitVerdict waits until the agent that start launches has looked the trunk over.
func (tr *trunk) awaitVerdict(start func()) {
	h := tr.cloud.a
	verdicts := func() int { return h.Logged("trunk status", tr.ID, "ACTIVE") }
	before := verdicts()
	start()
	testlab.Eventually(h.T, "the agent to find the trunk wired", func() bool { return verdicts() > before })
	h.AwaitStatus("the trunk's flows to be in", func(s control.Status) bool {
		return slices.ContainsFunc(s.Bridges, func(b control.Bridge) bool {
			return b.Name == tr.Bridge() && b.Connected && b.Flows > 0 && b.Missing+b.Stale == 0
		})
	})
}

func (tr *trunk) killAgent(t *testing.T) {
	c := tr.cloud
	state := func() []string {
		return append(c.a.Rows(), "writes to OVSDB: "+c.a.Switch.Vsctl("get", "Open_vSwitch", ".", "next_cfg"),
			"revision of the trunk: "+c.server.SQL(fmt.Sprintf(
				"select revision_number from standardattributes a, trunks t where a.id = t.standard_attr_id and t.id = '%s'", tr.ID)))
	}
	stop, before := c.startStream(t, tr.vifs), state()
	c.a.Ours.Kill()
	tr.awaitVerdict(c.a.StartOurs)
	if lost := stop(); lost > 0 {
		t.Errorf("%d frames in a row were lost", lost)
	}
	if added, deleted := c.a.Written(); added+deleted > 0 {
		t.Errorf("the restart added %d flows and deleted %d", added, deleted)
	}
	if diff := cmp.Diff(before, state()); diff != "" {
		t.Errorf("the restart wrote:\n%s", diff)
	}
}

// changeWhileDown is D5.
func (tr *trunk) changeWhileDown(t *testing.T) {
	c := tr.cloud
	other := c.newTrunk(c.newVIF(c.red, 0, cloudlab.Port{}), c.newVIF(c.blue, 100, cloudlab.Port{}), c.newVIF(c.blue, 101, cloudlab.Port{}))
	other.guest.Plug()
	added := tr.add(c.newVIF(c.red, 400, cloudlab.Port{}), c.newVIF(c.blue, 401, cloudlab.Port{}))
	lost, retagged := added[0], added[1]
	other.awaitWorking()
	tr.awaitWorking()

	c.a.Ours.Stop()
	moved := other.vifs[2]
	other.remove(moved)
	c.a.Switch.Vsctl("del-br", other.Bridge())
	tr.remove(lost, retagged)
	retagged.VLAN = lost.VLAN
	gained := tr.add(retagged, moved, c.newVIF(c.red, 402, cloudlab.Port{}))
	c.a.StartOurs()

	awaitPatches(c.a, tr.vifs...)
	tr.awaitWorking()
	for _, s := range []cloudlab.VIF{lost, other.vifs[0], other.vifs[1]} {
		c.server.AwaitStatus(s.Port.ID, "DOWN")
	}
	c.a.AwaitFlows(false, tr.Bridge(), "dl_vlan=401")
	tr.assertNoStrays(t, 401)
	tr.remove(gained...)
	awaitPatches(c.a, tr.vifs...)
	tr.awaitWorking()
}

// reboot is D6.
func (tr *trunk) reboot(t *testing.T) {
	c, sw := tr.cloud, tr.cloud.a.Switch
	awaitGone := func() {
		awaitPatches(c.a)
		for _, s := range tr.vifs {
			c.server.AwaitStatus(s.Port.ID, "DOWN")
		}
	}
	bridge := sw.Vsctl("get", "Bridge", tr.Bridge(), "_uuid")
	tr.guest.Unplug()
	awaitGone()
	// os-vif's isolate_vif shuts the interface whichever bridge it is on.
	tr.guest.Isolated = true
	tr.guest.Plug()
	tr.guest.Isolated = false
	tr.awaitWorking()
	if sw.Vsctl("get", "Bridge", tr.Bridge(), "_uuid") != bridge {
		t.Errorf("the guest's bridge was deleted")
	}

	sw.Vsctl("del-br", tr.Bridge())
	awaitGone()
	tr.guest.Plug()
	tr.awaitWorking()

	// Nova waits for the parent to come up anew, even if the agent never saw it away.
	for _, unplug := range [][]string{{"del-br", tr.Bridge()}, {"del-port", tr.guest.Tap}} {
		wirings := func() int { return c.a.Logged("port wired", tr.ParentID) }
		before := wirings()
		c.a.Ours.Freeze()
		sw.Vsctl(unplug...)
		tr.guest.Plug()
		c.a.Ours.Thaw()
		testlab.Eventually(t, "the parent to be wired again", func() bool { return wirings() > before })
		tr.awaitWorking()
	}
	awaitPatches(c.a, tr.vifs...)
	c.a.AwaitStatus("no problems", func(s control.Status) bool { return len(s.Problems) == 0 })
}

func (tr *trunk) restartSwitch(t *testing.T) {
	c := tr.cloud
	c.a.AwaitFlows(true, tr.Bridge(), "dl_vlan=100")
	flows := c.a.Flows(tr.Bridge())
	c.a.RestartSwitch()
	tr.awaitWorking()
	testlab.Eventually(t, "the trunk's flows to return", func() bool { return slices.Equal(flows, c.a.Flows(tr.Bridge())) })
	tr.strayFrames(t)

	// A bridge comes back with NORMAL alone. Here br-int has its flows already, which is the worst case.
	c.a.Ours.Stop()
	c.a.Switch.Ofctl("del-flows", tr.Bridge(), "cookie=0x4c32000000000000/0xffff000000000000")
	for _, s := range tr.vifs {
		c.awaitTraffic(s)
	}
	tr.assertNoStrays(t)
	tr.awaitVerdict(c.a.StartOurs)
}

func (tr *trunk) turnOff(t *testing.T) {
	c := tr.cloud
	c.a.RestartOurs("[ovs]\ntrunk_enabled = false")
	before := slices.Clone(tr.vifs)
	added := tr.add(c.newVIF(c.red, 500, cloudlab.Port{}))
	// A port that is plugged in later shows that the agent has had its chance.
	c.a.BootActive(c.red, cloudlab.Port{})
	awaitPatches(c.a, before...)
	c.server.AwaitTrunk(tr.ID, "DOWN")
	c.awaitTraffic(tr.vifs[1])

	c.a.RestartOurs("")
	tr.awaitWorking()
	tr.remove(added...)
	awaitPatches(c.a, tr.vifs...)
	tr.awaitWorking()
}

// loseSockets runs the agent without capabilities. It sees root's sockets, and the switch has to dial it.
func (tr *trunk) loseSockets(t *testing.T) {
	testlab.NeedPlatform(t, testlab.Feature{Name: "a run without -short", Present: !testing.Short()})
	c, h := tr.cloud, tr.cloud.a
	program := agentlab.Unprivileged(t, agentlab.AgentName)
	h.Run("chmod", "a+rX", filepath.Dir(h.Dir), h.Dir, h.Args[1], h.Args[3], h.Args[5])
	state := filepath.Dir(program)
	h.Ours.Stop()
	h.Start("unprivileged", program, slices.Concat(h.Args, []string{"--state_path", state})...)
	agent := agentclient.New(t, state)
	agent.AwaitSynced()
	added := tr.add(c.newVIF(c.red, 650, cloudlab.Port{}))
	tr.awaitWorking()
	status := agent.AgentStatus()
	if status.State != control.Ready || slices.ContainsFunc(status.Bridges, func(b control.Bridge) bool { return !b.Connected }) {
		t.Errorf("%+v", status)
	}
	tr.remove(added...)
	awaitPatches(h, tr.vifs...)
}

func (tr *trunk) tradePlaces(t *testing.T) {
	testlab.NeedPlatform(t, testlab.UserspaceDatapath) // The Python agent takes too long under emulation.
	c, h := tr.cloud, tr.cloud.a
	stop := c.startStream(t, tr.vifs)
	replaced := tr.add(c.newVIF(c.red, 600, cloudlab.Port{}))
	tr.awaitWorking()
	rows := h.Rows()
	h.Ours.Stop()
	h.StartPython()()
	tr.awaitWorking()
	if lost := stop(); lost > int(time.Second/streamInterval) {
		t.Errorf("the hand-back lost %d frames in a row", lost)
	}
	if diff := cmp.Diff(rows, withoutTagZero(h.Rows()), agentlab.IgnoreTunnelPorts); diff != "" {
		t.Errorf("the hand-back changed ports:\n%s", diff)
	}

	// Our flows stay on the trunk bridge, and must stand in the way of nothing that the Python agent does.
	tr.remove(replaced...)
	awaitPatches(h, tr.vifs...)
	added := tr.add(c.newVIF(c.blue, replaced[0].VLAN, cloudlab.Port{}), c.newVIF(c.red, 601, cloudlab.Port{}))
	other := c.newTrunk(c.newVIF(c.red, 0, cloudlab.Port{PortSecurity: new(false)}), c.newVIF(c.blue, 100, cloudlab.Port{}))
	other.guest.Plug()
	tr.awaitWorking()
	other.awaitWorking()

	stop, rows = c.startStream(t, slices.Concat(tr.vifs, other.vifs)), h.Rows()
	h.StopPython()
	if report := h.DryRun().Report; !strings.Contains(report, "flow "+other.Bridge()+" + ") {
		t.Errorf("the dry run leaves out the new trunk's flows:\n%s", report)
	}
	other.awaitVerdict(func() { tr.awaitVerdict(h.StartOurs) })
	if lost := stop(); lost > 0 {
		t.Errorf("the takeover lost %d frames in a row", lost)
	}
	ownPort := func(row string) bool { return strings.HasPrefix(row, other.Bridge()) }
	if diff := cmp.Diff(slices.DeleteFunc(rows, ownPort), slices.DeleteFunc(h.Rows(), ownPort), agentlab.IgnoreTunnelPorts); diff != "" {
		t.Errorf("the takeover changed ports:\n%s", diff)
	}
	other.strayFrames(t)

	h.Switch.Vsctl("del-br", other.Bridge())
	tr.remove(added...)
	awaitPatches(h, tr.vifs...)
	tr.awaitWorking()
}

// withoutTagZero undoes the tag=0 that later releases' agents give a parent's patch port. On an access port it means
// the same as no tag.
func withoutTagZero(rows []string) []string {
	for i, row := range rows {
		if untagged, ok := strings.CutSuffix(row, ",0"); ok && strings.HasPrefix(row, "tpt-") {
			rows[i] = untagged + ",[]"
		}
	}
	return rows
}

func (tr *trunk) migrate(t *testing.T) {
	// The peers are on neither host: those on the target would reach its idle interface, as with any port.
	c, target := tr.cloud, agentlab.AddCompute(agentlab.Cloud(t), hostConfig)
	target.StartOurs()
	c.server.AwaitAgent(target.Host)
	plugIdle := func(h *agentlab.Compute) {
		g := h.NewGuest(tr.guest.GuestSpec)
		g.Link().SetUp(false)
		g.Plug()
	}
	setTarget := func(host string) {
		c.server.UpdatePort(tr.ParentID, cloudlab.Port{Profile: &cloudlab.Profile{MigratingTo: host}})
	}
	// Nova plugs an interface on the target while the guest still runs on the source.
	prepare := func() {
		c.server.CreateBinding(tr.ParentID, target.Host)
		plugIdle(target)
		setTarget(target.Name)
		awaitPatches(target, tr.vifs...)
		for _, s := range tr.vifs[1:] {
			testlab.Eventually(t, "a subport to be bound to the target", func() bool { return c.server.Port(s.Port.ID).Host == target.Name })
			target.AwaitActive(s.Port.ID)
		}
	}
	stop := c.startStream(t, tr.vifs)
	prepare()
	// The migration is called off, and the source gets its subports back.
	target.Switch.Vsctl("del-br", tr.Bridge())
	setTarget("")
	c.server.DeleteBinding(tr.ParentID, target.Host)
	awaitPatches(target)
	tr.awaitWorking()
	if lost := stop(); lost > 0 {
		t.Errorf("the guest on the source lost %d frames in a row", lost)
	}

	prepare()
	// An interface stays behind on the source, as after an evacuation.
	plugIdle(c.a)
	tr.guest.MoveTo(target.Host)
	t.Cleanup(func() { tr.guest.Host = c.a.Host })
	c.server.ActivateBinding(tr.ParentID, target.Host)
	c.server.DeleteBinding(tr.ParentID, c.a.Host)
	setTarget("")
	awaitPatches(c.a, tr.vifs[0])
	c.a.AwaitPort(tr.ParentID, control.PortDown)
	tr.awaitWorking()
	c.a.Switch.Vsctl("del-br", tr.Bridge())
	awaitPatches(c.a)
	tr.awaitWorking()
}
