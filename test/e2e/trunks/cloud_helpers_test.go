package trunks_test

import (
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// The cloud's security group admits UDP to one of these ports.
const openPort, closedPort = 7000, 7001

// cloud has trunks on host a, and an ordinary guest for each network on host b. Host a's agent is not root.
type cloud struct {
	t      testlab.T
	server *cloudlab.Controller
	a, b   *agentlab.Compute
	group  cloudlab.SecurityGroup
	// red is a tunnel network, and blue a VLAN.
	red, blue cloudlab.Network
	peers     map[string]cloudlab.VIF
}

var hostConfig = cloudlab.AgentConfig{
	TunnelTypes: []string{"vxlan"}, Firewall: "openvswitch", Extensions: []string{"qos"},
	// The server can bind no port of physnet2.
	Extra: "[ovs]\nbridge_mappings = physnet1:br-phys",
}

func newCloud(l *cloudlab.Lab) *cloud {
	c := &cloud{t: l.T(), server: l.Controller, a: agentlab.AddCompute(l, hostConfig), b: agentlab.AddCompute(l, hostConfig), peers: map[string]cloudlab.VIF{}}
	c.a.UseProgram(agentlab.AsInContainer(c.t, agentlab.AgentName))
	c.a.Ours.Start()
	c.b.Ours.Start()
	c.group = c.server.CreateSecurityGroup(cloudlab.SecurityGroup{}, cloudlab.Rule{Protocol: "udp", PortMin: new(openPort), PortMax: new(openPort)})
	c.red = c.server.AddNetwork(cloudlab.Network{Type: "vxlan"}, "203.0.113.0/25")
	c.blue = c.server.AddNetwork(cloudlab.Network{MTU: 1400, Type: "vlan"}, "203.0.113.128/25")
	for _, n := range []cloudlab.Network{c.red, c.blue} {
		g := c.b.BootActive(n, cloudlab.Port{PortSecurity: new(false)})
		c.peers[n.ID] = cloudlab.VIF{Guest: g, Port: c.server.Port(g.PortID)}
	}
	return c
}

func (c *cloud) peer(s cloudlab.VIF) cloudlab.VIF { return c.peers[s.Port.NetworkID] }

// newVIF creates a port, in the cloud's group unless it has no port security.
func (c *cloud) newVIF(n cloudlab.Network, vlan int, port cloudlab.Port) cloudlab.VIF {
	port.NetworkID = n.ID
	if port.PortSecurity == nil {
		port.SecurityGroups = []string{c.group.ID}
	}
	return cloudlab.VIF{Port: c.server.CreatePort(port), VLAN: vlan}
}

// trunk is a trunk with its guest.
type trunk struct {
	cloudlab.Trunk
	cloud *cloud
	guest *cloudlab.Guest
	// vifs has the parent first.
	vifs []cloudlab.VIF
}

// newTrunk makes a trunk whose guest is on host a, and not plugged in yet.
func (c *cloud) newTrunk(parent cloudlab.VIF, subports ...cloudlab.VIF) *trunk {
	spec := cloudlab.Trunk{ParentID: parent.Port.ID, Subports: asSubports(subports)}
	t := &trunk{Trunk: c.server.CreateTrunk(spec), cloud: c, vifs: append([]cloudlab.VIF{parent}, subports...)}
	t.guest = c.a.BootTrunk(t.Trunk)
	for i := range t.vifs {
		t.vifs[i].Guest = t.guest
	}
	return t
}

func asSubports(vifs []cloudlab.VIF) (subports []cloudlab.Subport) {
	for _, s := range vifs {
		subports = append(subports, s.Subport())
	}
	return subports
}

// add returns the VIFs as the guest has them.
func (t *trunk) add(vifs ...cloudlab.VIF) []cloudlab.VIF {
	t.cloud.server.AddSubports(t.ID, asSubports(vifs)...)
	for i := range vifs {
		vifs[i].Guest = t.guest
	}
	t.vifs = append(t.vifs, vifs...)
	return vifs
}

func (t *trunk) remove(vifs ...cloudlab.VIF) {
	t.cloud.server.RemoveSubports(t.ID, asSubports(vifs)...)
	for _, s := range vifs {
		t.vifs = slices.DeleteFunc(t.vifs, func(other cloudlab.VIF) bool { return other.Port.ID == s.Port.ID })
	}
}

// awaitWorking waits until the server has the trunk and its ports as ACTIVE on the guest's host, and each passes frames.
func (t *trunk) awaitWorking() {
	c := t.cloud
	c.server.AwaitTrunk(t.ID, "ACTIVE")
	for _, s := range t.vifs {
		testlab.Within(c.t, 2*testlab.Patience, "port "+s.Port.ID+" to be ACTIVE on "+t.guest.Host.Name, func() bool {
			p := c.server.Port(s.Port.ID)
			return p.Status == "ACTIVE" && p.Host == t.guest.Host.Name && (s.VLAN == 0 || p.DeviceOwner == "trunk:subport")
		})
		c.awaitTraffic(s)
	}
}

// awaitPatches waits until a host has both patch ports of each of these VIFs, and no others.
func awaitPatches(h *agentlab.Compute, vifs ...cloudlab.VIF) {
	var want []string
	for _, s := range vifs {
		kind := "sp"
		if s.VLAN == 0 {
			kind = "tp"
		}
		want = append(want, kind+"i-"+s.Port.ID[:11], kind+"t-"+s.Port.ID[:11])
	}
	slices.Sort(want)
	testlab.Eventually(h.T, "the patch ports to be "+strings.Join(want, " "), func() bool {
		have := slices.DeleteFunc(strings.Fields(h.Switch.Vsctl("--bare", "--columns=name", "find", "Interface", "type=patch")), func(name string) bool {
			return !strings.HasPrefix(name, "sp") && !strings.HasPrefix(name, "tp")
		})
		return slices.Equal(slices.Sorted(slices.Values(have)), want)
	})
}
