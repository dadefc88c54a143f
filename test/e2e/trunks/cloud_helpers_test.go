package trunks_test

import (
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/testlab/lab"
	"github.com/l2agent/l2agent/internal/testlab/ovstest"
	"github.com/l2agent/l2agent/internal/testlab/stack"
)

// The cloud's security group admits UDP to one of these ports.
const openPort, closedPort = 7000, 7001

// cloud has trunks on host a, and an ordinary guest for each network on host b.
type cloud struct {
	t      lab.T
	server *lab.Controller
	a, b   *stack.Compute
	group  lab.SecurityGroup
	// red is a tunnel network, and blue a VLAN.
	red, blue lab.Network
	peers     map[string]stack.Station
}

var hostConfig = lab.AgentConfig{
	TunnelTypes: []string{"vxlan"}, Firewall: "openvswitch", Extensions: []string{"qos"},
	// The server can bind no port of physnet2.
	Extra: "[ovs]\nbridge_mappings = physnet1:br-phys",
}

func newCloud(l *lab.Lab) *cloud {
	c := &cloud{t: l.T(), server: l.Controller, a: stack.AddCompute(l, hostConfig), b: stack.AddCompute(l, hostConfig), peers: map[string]stack.Station{}}
	c.a.Ours.Start()
	c.b.Ours.Start()
	c.group = c.server.CreateSecurityGroup(lab.SecurityGroup{}, lab.Rule{Protocol: "udp", PortMin: new(openPort), PortMax: new(openPort)})
	c.red = c.server.AddNetwork(lab.Network{Type: "vxlan"}, "203.0.113.0/25")
	c.blue = c.server.AddNetwork(lab.Network{MTU: 1400, Type: "vlan"}, "203.0.113.128/25")
	for _, n := range []lab.Network{c.red, c.blue} {
		g := c.b.BootActive(n, lab.Port{PortSecurity: new(false)})
		c.peers[n.ID] = stack.Station{Guest: g, Port: c.server.Port(g.PortID)}
	}
	return c
}

func (c *cloud) peer(s stack.Station) stack.Station { return c.peers[s.Port.NetworkID] }

// station creates a port, in the cloud's group unless it has no port security.
func (c *cloud) station(n lab.Network, vlan int, port lab.Port) stack.Station {
	port.NetworkID = n.ID
	if port.PortSecurity == nil {
		port.SecurityGroups = []string{c.group.ID}
	}
	return stack.Station{Port: c.server.CreatePort(port), VLAN: vlan}
}

// trunk is a trunk with its guest.
type trunk struct {
	lab.Trunk
	cloud *cloud
	guest *lab.Guest
	// stations has the parent first.
	stations []stack.Station
}

// newTrunk makes a trunk whose guest is on host a, and not plugged in yet.
func (c *cloud) newTrunk(parent stack.Station, subports ...stack.Station) *trunk {
	spec := lab.Trunk{ParentID: parent.Port.ID, Subports: asSubports(subports)}
	t := &trunk{Trunk: c.server.CreateTrunk(spec), cloud: c, stations: append([]stack.Station{parent}, subports...)}
	t.guest = c.a.BootTrunk(t.Trunk)
	for i := range t.stations {
		t.stations[i].Guest = t.guest
	}
	return t
}

func asSubports(stations []stack.Station) (subports []lab.Subport) {
	for _, s := range stations {
		subports = append(subports, s.Subport())
	}
	return subports
}

// add returns the stations as the guest has them.
func (t *trunk) add(stations ...stack.Station) []stack.Station {
	t.cloud.server.AddSubports(t.ID, asSubports(stations)...)
	for i := range stations {
		stations[i].Guest = t.guest
	}
	t.stations = append(t.stations, stations...)
	return stations
}

func (t *trunk) remove(stations ...stack.Station) {
	t.cloud.server.RemoveSubports(t.ID, asSubports(stations)...)
	for _, s := range stations {
		t.stations = slices.DeleteFunc(t.stations, func(other stack.Station) bool { return other.Port.ID == s.Port.ID })
	}
}

// awaitWorking waits until the server has the trunk and its ports as ACTIVE on the guest's host, and each passes frames.
func (t *trunk) awaitWorking() {
	c := t.cloud
	c.server.AwaitTrunk(t.ID, "ACTIVE")
	for _, s := range t.stations {
		ovstest.Within(c.t, 2*ovstest.Patience, "port "+s.Port.ID+" to be ACTIVE on "+t.guest.Host.Name, func() bool {
			p := c.server.Port(s.Port.ID)
			return p.Status == "ACTIVE" && p.Host == t.guest.Host.Name && (s.VLAN == 0 || p.DeviceOwner == "trunk:subport")
		})
		c.awaitTraffic(s)
	}
}

// awaitPatches waits until a host has both patch ports of each of these stations, and no others.
func awaitPatches(h *stack.Compute, stations ...stack.Station) {
	var want []string
	for _, s := range stations {
		kind := "sp"
		if s.VLAN == 0 {
			kind = "tp"
		}
		want = append(want, kind+"i-"+s.Port.ID[:11], kind+"t-"+s.Port.ID[:11])
	}
	slices.Sort(want)
	ovstest.Eventually(h.T, "the patch ports to be "+strings.Join(want, " "), func() bool {
		have := slices.DeleteFunc(strings.Fields(h.Switch.Vsctl("--bare", "--columns=name", "find", "Interface", "type=patch")), func(name string) bool {
			return !strings.HasPrefix(name, "sp") && !strings.HasPrefix(name, "tp")
		})
		return slices.Equal(slices.Sorted(slices.Values(have)), want)
	})
}
