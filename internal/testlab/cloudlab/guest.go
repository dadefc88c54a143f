package cloudlab

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"strconv"

	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/rpc/resource"
)

// GuestSpec describes a guest's one interface.
type GuestSpec struct {
	// PortID and MAC become the port's iface-id and attached-mac. Each is made up if empty.
	PortID, MAC string
	// Addresses have a prefix length, as in "203.0.113.5/24". There is no default route.
	Addresses []string
	// Bridge is br-int by default.
	Bridge string
	// Isolated plugs the port into the dead VLAN, as os-vif's isolate_vif does.
	Isolated bool
}

// Guest stands for a virtual machine: a namespace whose eth0 leads to a host's switch, through a tap device on
// the kernel datapath and a veth pair on the userspace one.
type Guest struct {
	*Node
	GuestSpec
	// Host is where it is plugged.
	Host *Host
	// Tap is the name of its port on the switch.
	Tap string
	// IP and IP6 are its first address of each family, if it has one.
	IP, IP6 netip.Addr
}

// AddGuest makes a guest and plugs it in. It goes when the test ends.
func (h *Host) AddGuest(spec GuestSpec) *Guest {
	h.lab.t.Helper()
	g := h.NewGuest(spec)
	g.Plug()
	return g
}

// NewGuest is AddGuest without the call of [Guest.Plug].
func (h *Host) NewGuest(spec GuestSpec) *Guest {
	l := h.lab
	l.t.Helper()
	l.mu.Lock()
	l.guests++
	n := l.guests
	l.mu.Unlock()
	spec.PortID = cmp.Or(spec.PortID, fmt.Sprintf("%08x-0000-4000-8000-000000000000", n))
	spec.MAC = cmp.Or(spec.MAC, fmt.Sprintf("02:00:00:01:%02x:%02x", n>>8, n&0xff))
	spec.Bridge = cmp.Or(spec.Bridge, "br-int")
	// Unlike Nova's, the name does not come from the id: tests' ids often begin alike.
	g := &Guest{Node: l.newNode(fmt.Sprint("g", n)), GuestSpec: spec, Host: h, Tap: fmt.Sprint("tap", n)}

	// No chatter that a test did not ask for, and quick recovery from a lost ARP.
	g.sysctl("ipv6/conf/default/accept_dad", "0")
	g.sysctl("ipv6/conf/default/router_solicitations", "0")
	if testlab.KernelDatapath.Present {
		g.cableTaps()
	} else {
		h.ip(fmt.Sprintf("link add %s up type veth peer name eth0 address %s mtu %d netns %s", g.Tap, g.MAC, guestMTU, g.Netns))
		g.Run("ethtool", "-K", "eth0", "tx", "off") // the userspace datapath fills in no checksums
	}
	g.sysctl("ipv4/neigh/eth0/retrans_time_ms", "200")
	g.sysctl("ipv6/neigh/eth0/retrans_time_ms", "200")

	script := []string{"link set eth0 up"}
	for _, address := range spec.Addresses {
		prefix, err := netip.ParsePrefix(address)
		l.check(err)
		script = append(script, fmt.Sprintf("address add %s dev eth0", prefix))
		if prefix.Addr().Is4() {
			g.IP = cmp.Or(g.IP, prefix.Addr())
		} else {
			g.IP6 = cmp.Or(g.IP6, prefix.Addr())
		}
	}
	g.ip(script...)
	l.t.Cleanup(func() {
		if sw := g.Host.Switch; sw.OVSDB.Running() {
			sw.OVSDB.Thaw()
			if _, err := sw.TryVsctl("--no-wait", "--if-exists", "del-port", g.Tap); err != nil {
				l.t.Logf("lab: unplug %s: %v", g.Name, err)
			}
		}
	})
	return g
}

// Plug adds the guest's port to the switch as os-vif does: it makes the bridge
// if need be, and replaces a port of the same name in one transaction. While
// ovs-vswitchd is stopped it does not wait for it.
func (g *Guest) Plug() {
	g.lab.t.Helper()
	args := []string{
		"--", "--may-exist", "add-br", g.Bridge, "--", "set", "Bridge", g.Bridge, "datapath_type=" + testlab.Datapath(),
		"--", "--if-exists", "del-port", g.Tap, "--", "add-port", g.Bridge, g.Tap,
	}
	if g.Isolated {
		args = append(args, "tag=4095", "vlan_mode=trunk", "trunks=4095")
	}
	g.vsctl(append(args, "--", "set", "Interface", g.Tap, "external_ids:iface-status=active",
		"external_ids:iface-id="+strconv.Quote(g.PortID), "external_ids:attached-mac="+strconv.Quote(g.MAC))...)
}

// Unplug removes the guest's port from the switch. Plug brings it back, with a new ofport.
func (g *Guest) Unplug() {
	g.lab.t.Helper()
	g.vsctl("--if-exists", "del-port", g.Tap)
}

func (g *Guest) vsctl(args ...string) {
	g.lab.t.Helper()
	if !g.Host.Switch.Vswitchd.Running() {
		args = append([]string{"--no-wait"}, args...)
	}
	g.Host.Switch.Vsctl(args...)
}

// MoveTo unplugs the guest and plugs it in on another host, keeping its
// connections, as a live migration does. It tells Neutron nothing; see also [Guest.Announce].
func (g *Guest) MoveTo(h *Host) {
	g.lab.t.Helper()
	g.Unplug()
	g.Host.ip(fmt.Sprintf("link set %s netns %s", g.Tap, h.Netns))
	h.ip(fmt.Sprintf("link set %s up", g.Tap))
	g.Host = h
	g.Plug()
}

// EthernetTypeRARP is one that gopacket has no name for.
const EthernetTypeRARP layers.EthernetType = 0x8035

// Announce broadcasts the RARP frame with which QEMU teaches switches where a
// migrated guest is. It helps only once the port is wired, so QEMU repeats it.
func (g *Guest) Announce() {
	g.lab.t.Helper()
	const reverseRequest = 3
	self := g.Endpoint()
	noIP := net.IPv4zero.To4()
	g.Link().Inject(testlab.Serialize(testlab.Ethernet(self, testlab.Everyone, EthernetTypeRARP), &layers.ARP{
		AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: reverseRequest,
		SourceHwAddress: self.MAC[:], SourceProtAddress: noIP, DstHwAddress: self.MAC[:], DstProtAddress: noIP,
	}))
}

// Endpoint returns the guest's MAC and IPv4 address, to make frames with.
func (g *Guest) Endpoint() testlab.Endpoint {
	mac, _ := resource.ParseMAC(g.MAC) // The guest's interface has taken it.
	return testlab.Endpoint{Name: g.Name, MAC: mac, IP: g.IP}
}

// Link returns the guest's end of its cable.
func (g *Guest) Link() Link { return Link{Node: g.Node, Device: "eth0"} }

// ForgetNeighbours empties the guest's ARP and neighbour caches.
func (g *Guest) ForgetNeighbours() {
	g.lab.t.Helper()
	g.ip("neigh flush all")
}

// Boot does what Nova does: it waits until the host's agent is known, creates a
// port bound to the host, and plugs a guest with the port's addresses. Fields
// set in port go into the request. It does not wait for the port to be ACTIVE.
func (h *Host) Boot(network Network, port Port) *Guest {
	l := h.lab
	l.t.Helper()
	c := l.Controller
	if c == nil {
		l.t.Fatalf("lab: Boot needs Options.Controller; without one, use AddGuest")
	}
	c.AwaitAgent(h)
	port.NetworkID, port.Host = network.ID, h.Name
	port.DeviceOwner, port.DeviceID = cmp.Or(port.DeviceOwner, "compute:nova"), cmp.Or(port.DeviceID, "guest")
	port = c.CreatePort(port)
	if port.VIFType == "binding_failed" {
		l.t.Fatalf("lab: Neutron cannot bind port %s on a %s network to %s", port.ID, network.Type, h.Name)
	}
	return h.AddGuest(c.GuestSpec(port))
}
