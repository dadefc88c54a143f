package cloudlab

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/testlab"
)

// maxHosts is what the management subnet has room for.
const maxHosts = 240

// Host is a compute host. It starts with the bridges br-under, br-phys and
// br-phys2; br-int and br-tun are the agent's to make.
type Host struct {
	*Node
	// Switch is its Open vSwitch, whose database also listens on 127.0.0.1:6640 inside the host.
	Switch *testlab.Switch
	// TunnelIP and TunnelIP6 are its addresses on the underlay.
	TunnelIP, TunnelIP6 netip.Addr

	underlayMAC string
}

// AddHost adds a host, which goes when the test ends.
func (l *Lab) AddHost() *Host {
	l.t.Helper()
	l.hosts++
	if l.hosts > maxHosts {
		l.t.Fatalf("lab: one lab can make only %d hosts", maxHosts)
	}
	n := l.hosts
	h := &Host{
		Node:        l.newNode(fmt.Sprint("h", n)),
		TunnelIP:    netip.MustParseAddr(fmt.Sprint("198.51.100.", n)),
		TunnelIP6:   netip.MustParseAddr(fmt.Sprint("2001:db8:100::", n)),
		underlayMAC: fmt.Sprintf("02:00:00:00:64:%02x", n),
	}
	// The kernel still sees what arrives on a userspace switch's ports. Keep it
	// from answering there, and from sending anything of its own.
	h.sysctl("ipv6/conf/default/disable_ipv6", "1")
	h.sysctl("ipv4/conf/all/arp_ignore", "1")
	h.sysctl("ipv4/conf/default/rp_filter", "1")
	h.sysctl("ipv4/conf/all/rp_filter", "1")
	h.sysctl("ipv4/ip_forward", "0")

	var inside, outside []string
	for _, segment := range segments {
		far := h.Link(segment).Device
		outside = append(outside,
			fmt.Sprintf("link add %s mtu %d master %s up type veth peer name %s mtu %[2]d netns %[5]s", far, fabricMTU, segment, segment, h.Netns))
		inside = append(inside, fmt.Sprintf("link set %s up", segment))
	}
	l.Fabric.ip(outside...)
	h.ip(append(inside, fmt.Sprintf("address add 192.0.2.%d/24 dev %s", 10+n, Management))...)

	h.Switch = testlab.StartSwitchWith(l.t, testlab.SwitchOptions{Dir: h.Dir, Netns: h.Netns})
	h.env = h.Switch.Env()
	// A Manager row, not a --remote: the Python agent would add the row, and the
	// server would then hang up on it, costing it ten seconds.
	args := []string{
		"--", "--id=@m", "create", "Manager", `target="ptcp:6640:127.0.0.1"`, "inactivity_probe=10000",
		"--", "add", "Open_vSwitch", ".", "manager_options", "@m",
	}
	for bridge, segment := range map[string]Segment{"br-under": Underlay, "br-phys": Physnet1, "br-phys2": Physnet2} {
		args = append(args, "--", "add-br", bridge, "--", "set", "Bridge", bridge, "datapath_type="+testlab.Datapath(),
			"--", "add-port", bridge, string(segment))
	}
	h.Switch.Vsctl(append(args, "--", "set", "Bridge", "br-under", "other_config:hwaddr="+h.underlayMAC)...)

	// The userspace datapath tunnels only through a bridge of its own.
	h.sysctl("ipv6/conf/br-under/accept_dad", "0")
	h.sysctl("ipv6/conf/br-under/disable_ipv6", "0")
	h.ip("link set br-under up",
		fmt.Sprintf("address add %s/24 dev br-under", h.TunnelIP),
		fmt.Sprintf("address add %s/64 dev br-under nodad", h.TunnelIP6))
	for _, peer := range l.Hosts {
		h.introduce(peer)
		peer.introduce(h)
	}

	l.Hosts = append(l.Hosts, h)
	l.t.Cleanup(func() {
		l.Hosts = slices.DeleteFunc(slices.Clone(l.Hosts), func(other *Host) bool { return other == h })
	})
	return h
}

// introduce saves the first tunnelled packet, which the userspace datapath would drop while
// it looks for the peer's MAC. A restarted ovs-vswitchd does have to look.
func (h *Host) introduce(peer *Host) {
	h.lab.t.Helper()
	if testlab.UserspaceDatapath.Present && h.Switch.Vswitchd.Running() {
		h.Switch.Appctl("tnl/neigh/set", "br-under", peer.TunnelIP.String(), peer.underlayMAC)
		h.Switch.Appctl("tnl/neigh/set", "br-under", peer.TunnelIP6.String(), peer.underlayMAC)
	}
}

// RestartSwitch kills ovs-vswitchd, which loses every flow, and starts it again.
func (h *Host) RestartSwitch() {
	h.lab.t.Helper()
	h.Switch.Vswitchd.Kill()
	h.Switch.Vswitchd.Start()
	h.introducePeers()
}

func (h *Host) introducePeers() {
	h.lab.t.Helper()
	for _, peer := range h.lab.Hosts {
		if peer != h {
			h.introduce(peer)
		}
	}
}

// KillSwitch kills both of the switch's daemons, and leaves it only its database.
func (h *Host) KillSwitch() {
	h.lab.t.Helper()
	h.Switch.Vswitchd.Kill()
	h.Switch.OVSDB.Kill()
}

// StartSwitch follows KillSwitch. The switch has no flow and knows no connection.
func (h *Host) StartSwitch() {
	h.lab.t.Helper()
	h.Switch.OVSDB.Start()
	h.Switch.Vswitchd.Start()
	if testlab.KernelDatapath.Present {
		// These outlive the daemons, though not a real reboot.
		h.Switch.Appctl("revalidator/purge")
		h.Switch.Appctl("dpctl/flush-conntrack")
	}
	h.introducePeers()
}

// Disconnect puts the controller out of the host's reach. The host's own device stays up, as the userspace datapath
// drops tunnelled packets whenever a device changes.
func (h *Host) Disconnect() {
	h.lab.t.Helper()
	h.lab.Fabric.ip(fmt.Sprintf("link set %s nomaster", h.Link(Management).Device))
}

// Reconnect undoes Disconnect.
func (h *Host) Reconnect() {
	h.lab.t.Helper()
	h.lab.Fabric.ip(fmt.Sprintf("link set %s master %s", h.Link(Management).Device, Management))
}

// Link returns the far end of the host's cable to a segment. Inside the host,
// the device has the segment's name.
func (h *Host) Link(segment Segment) Link {
	return Link{Node: h.lab.Fabric, Device: h.Name + "-" + string(segment)}
}

// PythonAgent is Neutron's own agent, as a program for [Host.StartAgent].
const PythonAgent = "neutron-openvswitch-agent"

// AgentConfig holds the settings that tests vary. Both physical networks are always mapped.
type AgentConfig struct {
	// TunnelTypes are vxlan, gre and geneve if nil; an empty slice means none.
	TunnelTypes []string
	// IPv6Tunnels makes TunnelIP6 the local_ip. The server takes it only with [ml2] overlay_ip_version = 6.
	IPv6Tunnels bool
	// L2Population also turns on the ARP responder.
	L2Population bool
	// Firewall is the firewall_driver; the default is noop.
	Firewall   string
	Extensions []string
	// Standalone is the [standalone] path. Without it the agent is pointed at the controller.
	Standalone string
	// Extra is INI text, with its section headers, that overrides all the rest.
	Extra string
}

// Configure writes an agent's configuration files and returns the arguments
// that name them. Their paths never change, so an agent that is restarted reads
// the new settings. The state_path is the host's Dir.
func (h *Host) Configure(c AgentConfig) []string {
	h.lab.t.Helper()
	if c.TunnelTypes == nil {
		c.TunnelTypes = []string{"vxlan", "gre", "geneve"}
	}
	localIP := h.TunnelIP
	if c.IPv6Tunnels {
		localIP = h.TunnelIP6
	}
	source := "transport_url = " + BrokerURL
	if c.Standalone != "" {
		source = "[standalone]\npath = " + c.Standalone
	}
	common := fmt.Sprintf(`[DEFAULT]
host = %s
state_path = %s
%s
[oslo_concurrency]
lock_path = %[2]s
`, h.Name, h.Dir, source) + h.QueueOptions()
	agent := fmt.Sprintf(`[agent]
root_helper = env
tunnel_types = %s
l2_population = %t
arp_responder = %[2]t
extensions = %s
[ovs]
ovsdb_connection = tcp:127.0.0.1:6640
datapath_type = %s
local_ip = %s
bridge_mappings = physnet1:br-phys,physnet2:br-phys2
[securitygroup]
firewall_driver = %s
`, strings.Join(c.TunnelTypes, ","), c.L2Population, strings.Join(c.Extensions, ","), testlab.Datapath(), localIP, cmp.Or(c.Firewall, "noop"))
	args := []string{
		"--config-file", h.WriteFile("neutron.conf", common),
		"--config-file", h.WriteFile("openvswitch_agent.ini", agent),
	}
	return append(args, "--config-file", h.WriteFile("extra.ini", cmp.Or(c.Extra, "[DEFAULT]")+"\n"))
}

// StartAgent configures and starts an agent, and does not wait for it. Every
// agent of a host adds to the same agent.log.
func (h *Host) StartAgent(program string, c AgentConfig) *testlab.Process {
	h.lab.t.Helper()
	testlab.Need(h.lab.t, program)
	return h.Start("agent", program, h.Configure(c)...)
}
