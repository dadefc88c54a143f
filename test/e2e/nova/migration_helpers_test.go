package nova_test

import (
	"fmt"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

const deadVLAN = 4095

// migration is one attempt at a live migration. Each method is named for Nova's.
type migration struct {
	*cloud
	source, target *compute
}

// bindPortsToHost is the conductor's part.
func (c *cloud) bindPortsToHost(target *compute) migration {
	c.server.AwaitAgent(target.Host)
	c.server.CreateBinding(c.vm.PortID, target.Host)
	return migration{c, c.vm.home, target}
}

// preLiveMigration waits for the event as Nova does for a port that has a hybrid plug on its source.
func (m migration) preLiveMigration() {
	event := m.nova.expect(plugged, m.vm)
	m.target.osVIF("plug", m.vm)
	m.setMigratingTo(m.target.Name)
	event.await()
}

// setMigratingTo writes the port's profile only if that changes it.
func (c *cloud) setMigratingTo(host string) {
	if c.server.Port(c.vm.PortID).Profile.MigratingTo != host {
		c.server.UpdatePort(c.vm.PortID, cloudlab.Port{Profile: &cloudlab.Profile{MigratingTo: host}})
	}
}

// copyMemory lasts until the target has wired the guest's new device.
func (m migration) copyMemory() {
	m.vm.createDomain(m.target)
	testlab.Eventually(m.t, "the target to wire the device", func() bool {
		name := m.vm.switchPort(m.target)
		row := m.target.Switch.Vsctl("get", "Port", name, "tag", "--", "get", "Interface", name, "ofport")
		tag, ofport := 0, 0
		_, err := fmt.Sscan(row, &tag, &ofport)
		return err == nil && tag != deadVLAN && ofport > 0
	})
}

// switchOver is libvirt's part.
func (m migration) switchOver() {
	m.vm.resume(m.target)
	m.vm.Announce()
	m.vm.destroyDomain(m.source)
}

// postLiveMigration includes post_live_migration_at_destination.
func (m migration) postLiveMigration() {
	m.server.ActivateBinding(m.vm.PortID, m.target.Host)
	m.source.osVIF("unplug", m.vm)
	m.setMigratingTo("")
	m.server.DeleteBinding(m.vm.PortID, m.source.Host)
	m.vm.home = m.target
}

// finish takes the steps that follow preLiveMigration.
func (m migration) finish() {
	m.copyMemory()
	m.switchOver()
	m.postLiveMigration()
}
