package main

import (
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

const subportVLAN = 100

// addTrunk boots a guest with a parent port on one network and a subport on another.
func (c *cloud) addTrunk(h *host, untagged, tagged cloudlab.Network, g *group) (parent, subport *port) {
	parent, subport = c.newPort(untagged), c.newPort(tagged)
	parent.groups, subport.groups, subport.owner = []*group{g}, []*group{g}, "trunk:subport"
	c.register(parent, h, cloudlab.Port{SecurityGroups: parent.groupIDs()})
	subport.socket = &socket{host: h, tap: parent.socket.tap, file: parent.socket.file, vlan: subportVLAN}
	c.register(subport, h, cloudlab.Port{SecurityGroups: subport.groupIDs()})
	c.traffic.locked(func() { parent.socket.subport = subport.socket })

	trunk := c.server.CreateTrunk(cloudlab.Trunk{ParentID: parent.id, Subports: []cloudlab.Subport{{PortID: subport.id, Type: "vlan", VLAN: subportVLAN}}})
	c.server.UpdatePort(parent.id, cloudlab.Port{Host: h.Name, DeviceOwner: parent.owner})
	parent.bridge = trunk.Bridge()
	subport.plugged = true
	c.trunkParent = parent
	h.Switch.Vsctl("add-br", parent.bridge, "--", "set", "Bridge", parent.bridge, "datapath_type=netdev", "other_config:hwaddr=02:00:00:00:00:02")
	parent.plug()
	return parent, subport
}

// rebootTrunk is a hard reboot of the trunk's guest.
func rebootTrunk(c *cloud, h *host) {
	c.trunkParent.unplug()
	c.maybe(c.change, h)
	c.trunkParent.plug()
}
