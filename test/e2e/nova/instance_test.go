package nova_test

import (
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// cloud has one instance, two hosts for it to run on, and a peer on a third.
type cloud struct {
	t      testlab.T
	server *cloudlab.Controller
	nova   *events
	hosts  [2]*compute
	vm     *instance
	peer   *cloudlab.Guest
	// policy is the id of the instance's QoS policy, which has no rule between steps.
	policy string
}

// TestInstance is one instance's life. Each step but the last leaves it running, and can be run alone.
func TestInstance(t *testing.T) {
	if testing.Short() {
		t.Skip("this takes minutes; \"make test-matrix\" runs it")
	}
	c := newCloud(agentlab.Cloud(t))
	c.spawn(t)
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"an ingress limit", c.limits},
		{"live migration", c.migrates},
		{"a retry with migrating_to left set", c.retriesWithProfile},
		{"a retry with the port left plugged, and the source's agent down", c.retriesWithPort},
		{"to the Python agent and back", c.migratesBesidePython},
		{"a change of agents", c.changesAgents},
		{"delete", c.deletes},
	} {
		agentlab.Step(t, step.name, step.run)
	}
}

func newCloud(l *cloudlab.Lab) *cloud {
	c := &cloud{t: l.T(), server: l.Controller, nova: serveEvents(l), hosts: [2]*compute{addCompute(l, agentConfig), addCompute(l, agentConfig)}}
	testlab.Need(c.t, "tc")
	third := agentlab.AddCompute(l, agentConfig)
	for _, h := range []*agentlab.Compute{c.hosts[0].Compute, c.hosts[1].Compute, third} {
		h.Ours.Start()
	}
	network := c.server.AddNetwork(cloudlab.Network{Type: "vxlan"}, "203.0.113.0/24")
	group := c.server.CreateSecurityGroup(cloudlab.SecurityGroup{Name: "web"}, cloudlab.Rule{Protocol: "icmp"}, allow("tcp"), allow("udp"))
	c.policy = cloudlab.Create(c.server, "qos/policies", "policy", qosPolicy{Name: "limit"}).ID
	c.peer = third.BootActive(network, cloudlab.Port{})
	c.vm = newInstance(c.hosts[0], network, cloudlab.Port{SecurityGroups: []string{group.ID}, QoSPolicyID: c.policy})
	c.vm.ListenPacket("udp4", ":80") // A closed port would answer.
	return c
}

// other returns the host that the instance is not on.
func (c *cloud) other() *compute {
	if c.vm.home == c.hosts[0] {
		return c.hosts[1]
	}
	return c.hosts[0]
}

// spawn checks that Nova is not told to resume the guest before its device is there.
func (c *cloud) spawn(t *testing.T) {
	h := c.vm.home
	event := c.nova.expect(plugged, c.vm)
	h.osVIF("plug", c.vm)
	h.AwaitPort(c.vm.PortID, control.PortBuild, "cannot open the interface")
	if c.server.Port(c.vm.PortID).Status == "ACTIVE" || event.met() {
		t.Error("a port without a device was reported up")
	}
	c.vm.createDomain(h)
	event.await()
	c.vm.resume(h)
	c.assertServed(t)
}

// destroy is the first half of a hard reboot, and of a delete.
func (c *cloud) destroy() {
	event := c.nova.expect(unplugged, c.vm)
	c.vm.destroyDomain(c.vm.home)
	c.vm.home.osVIF("unplug", c.vm)
	event.await()
	c.vm.home.awaitClean(c.vm)
}

func (c *cloud) limits(t *testing.T) {
	h := c.vm.home
	c.assertAsPlugged(t)
	remove := c.addLimit()
	c.assertLimited(t)

	// nova-compute plugs every port again when it starts.
	h.RestartOurs("")
	h.osVIF("plug", c.vm)
	c.assertLimited(t)

	c.destroy()
	c.spawn(t)
	c.assertLimited(t)

	remove()
	c.assertAsPlugged(t)
}

func (c *cloud) migrates(t *testing.T) {
	remove := c.addLimit()
	assertOpen := c.connect(t)
	m := c.bindPortsToHost(c.other())
	m.preLiveMigration()
	m.copyMemory()
	c.assertServed(t)
	assertOpen()

	m.switchOver()
	m.postLiveMigration()
	c.assertServed(t)
	assertOpen()
	c.assertLimited(t)
	m.source.awaitClean(c.vm)
	remove()
	c.assertAsPlugged(t)
}

// failWithProfileSet is an attempt that is undone but for the port's profile, as when Neutron refuses Nova's update.
// It returns once the source has nothing more to say.
func (c *cloud) failWithProfileSet(t *testing.T, target *compute) {
	c.bindPortsToHost(target)
	event := c.nova.expect(plugged, c.vm)
	c.setMigratingTo(target.Name)
	event.await()
	c.server.DeleteBinding(c.vm.PortID, target.Host)
	c.assertServed(t)
}

// retriesWithProfile gives the source no reason to report, so only the target can cause the event.
func (c *cloud) retriesWithProfile(t *testing.T) {
	c.failWithProfileSet(t, c.other())
	m := c.bindPortsToHost(c.other())
	m.preLiveMigration()
	m.finish()
	c.assertServed(t)
	m.source.awaitClean(c.vm)
}

// retriesWithPort follows a rollback with shared storage, in which Nova does not unplug the target's port.
func (c *cloud) retriesWithPort(t *testing.T) {
	assertOpen := c.connect(t)
	m := c.bindPortsToHost(c.other())
	m.preLiveMigration()
	// The userspace datapath never lets go of a device that is destroyed, so there this attempt ends earlier.
	if testlab.KernelDatapath.Present {
		m.copyMemory()
		c.vm.destroyDomain(m.target)
	}
	c.setMigratingTo("")
	c.server.DeleteBinding(c.vm.PortID, m.target.Host)
	m.target.AwaitPort(c.vm.PortID, control.PortDown, "bound to host")
	c.assertServed(t)
	assertOpen()

	m.source.Ours.Stop()
	m = c.bindPortsToHost(m.target)
	m.preLiveMigration()
	m.finish()
	c.assertServed(t)
	assertOpen()
	m.source.StartOurs()
	m.source.awaitClean(c.vm)
}

// migratesBesidePython retries only the way back, as Neutron 28's agent does not answer a retry.
func (c *cloud) migratesBesidePython(t *testing.T) {
	testlab.NeedPlatform(t, testlab.UserspaceDatapath)
	theirs := c.other()
	theirs.Ours.Stop()
	theirs.StartPython()()
	assertOpen := c.connect(t)
	for range 2 {
		if c.other() != theirs {
			c.failWithProfileSet(t, c.other())
		}
		m := c.bindPortsToHost(c.other())
		m.preLiveMigration()
		m.finish()
		c.assertServed(t)
		assertOpen()
	}
	theirs.StopPython()
	theirs.StartOurs()
}

// changesAgents has each agent end a limit that the other has set. Only the kernel datapath has os-vif's row.
func (c *cloud) changesAgents(t *testing.T) {
	testlab.NeedPlatform(t, testlab.KernelDatapath, testlab.CurrentRelease)
	h := c.vm.home
	remove := c.addLimit()
	c.assertLimited(t)

	h.Ours.Stop()
	h.Reconfigure(slowPython)
	h.StartPython()()
	c.assertLimited(t)
	remove()
	testlab.Eventually(t, "the Python agent to end the limit", func() bool { return h.qosType(c.vm) == "" })
	testlab.Eventually(t, "a flood to pass", c.floodPasses)
	remove = c.addLimit()
	c.assertLimited(t)

	h.StopPython()
	h.RestartOurs("")
	c.assertLimited(t)
	remove()
	c.assertAsPlugged(t)
}

// slowPython lets that agent run under emulation.
const slowPython = `[agent]
report_interval = 60
[ovs]
ovsdb_timeout = 300
of_inactivity_probe = 300
[oslo_messaging_rabbit]
heartbeat_timeout_threshold = 0`

func (c *cloud) deletes(t *testing.T) {
	c.addLimit()
	c.assertLimited(t)
	c.destroy()
}
