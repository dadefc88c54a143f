package neutron_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

func TestPorts(t *testing.T) {
	newPair := mixedPair
	if testing.Short() {
		newPair = ownPair
	}
	p := newPair(agentlab.Cloud(t), cloudlab.AgentConfig{L2Population: true}, "vxlan", "vlan")
	h, c, s := p.a, p.server, p.on("vxlan")
	bound := cloudlab.Port{NetworkID: s.ID, Host: h.Name, DeviceOwner: "compute:nova"}

	agentlab.Step(t, "ACTIVE only once wired", func(t *testing.T) {
		b, port := openBus(h), c.CreatePort(bound)
		g := h.NewGuest(c.GuestSpec(port))
		h.Switch.Vswitchd.Freeze()
		defer h.Switch.Vswitchd.Thaw()
		h.Switch.Vsctl("--no-wait", "add-port", "br-int", g.Tap, "--", "set", "Interface", g.Tap, "external_ids:iface-id="+port.ID)
		h.AwaitPort(port.ID, control.PortBuild, "ovs-vswitchd")
		if status, said := c.Port(port.ID).Status, b.said(h, port.ID); status != "DOWN" || len(said) > 0 {
			t.Errorf("before the switch has the port, it is %s and was reported %v", status, said)
		}
		h.Switch.Vswitchd.Thaw()
		b.awaitSaid(h, port.ID, "up")
		h.Settle()
		deliver(g.Link(), s.b.Link(), broadcast(g))
		p.awaitActive(g)
	})

	agentlab.Step(t, "a pair cannot pose as a port on another host", func(t *testing.T) {
		vlan := p.on("vlan")
		victim, virtual := p.b.BootActive(vlan.Network, cloudlab.Port{}).Endpoint(), testlab.NewEndpoint("virtual", 250)
		g := h.BootActive(vlan.Network, cloudlab.Port{AllowedAddressPairs: []cloudlab.AddressPair{
			{IP: victim.IP.String(), MAC: victim.MAC.String()}, {IP: virtual.IP.String(), MAC: virtual.MAC.String()},
		}})
		if passes(g, vlan.b, testlab.ARP(victim, vlan.b.IP)) {
			t.Error("a frame under the other port's MAC address has left the host")
		}
		if !passes(g, vlan.b, testlab.ARP(virtual, vlan.b.IP)) {
			t.Error("a frame under a virtual MAC address has not")
		}
	})

	agentlab.Step(t, "plugged again", func(t *testing.T) {
		g := h.BootActive(s.Network, cloudlab.Port{})
		old := h.Switch.OFPort(g.Tap)
		// In one transaction the port keeps its number. In two, made while the agent is not looking, it gets another.
		for _, replug := range []func(){g.Plug, func() {
			h.Ours.Freeze()
			defer h.Ours.Thaw()
			g.Unplug()
			g.Plug()
		}} {
			b := openBus(h)
			replug()
			b.awaitSaid(h, g.PortID, "down", "up")
			h.Settle()
			deliver(g.Link(), s.b.Link(), broadcast(g))
			p.awaitActive(g)
			s.b.AwaitPing(g.IP)
		}
		if left := h.Flows("br-int", fmt.Sprint("in_port=", old)); len(left) > 0 {
			t.Errorf("flows stay on the old ofport: %q", left)
		}
	})

	agentlab.Step(t, "unknown, unbound and disabled ports are shut", func(t *testing.T) {
		unknown := h.AddGuest(cloudlab.GuestSpec{Addresses: []string{"203.0.113.1/24"}})
		unbound := h.AddGuest(c.GuestSpec(c.CreatePort(cloudlab.Port{NetworkID: s.ID})))
		disabled := h.Boot(s.Network, cloudlab.Port{AdminStateUp: new(false)})
		for _, g := range []*cloudlab.Guest{unknown, unbound, disabled} {
			h.AwaitShut(g)
		}
		assertShut(t, s, unknown, unbound, disabled)
		c.UpdatePort(unbound.PortID, cloudlab.Port{Host: h.Name})
		c.UpdatePort(disabled.PortID, cloudlab.Port{AdminStateUp: new(true)})
		p.awaitActive(unbound, disabled)
		unbound.AwaitPing(disabled.IP)
		s.b.AwaitPing(disabled.IP)
		s.b.AwaitPing(unbound.IP)
	})

	agentlab.Step(t, "admin state, rebinding and deletion", func(t *testing.T) {
		g := h.BootActive(s.Network, cloudlab.Port{})
		for _, change := range [][2]func(){
			{
				func() {
					c.UpdatePort(g.PortID, cloudlab.Port{AdminStateUp: new(false)})
					c.AwaitStatus(g.PortID, "DOWN")
				},
				func() { c.UpdatePort(g.PortID, cloudlab.Port{AdminStateUp: new(true)}) },
			},
			{func() { c.UnbindPort(g.PortID) }, func() { c.UpdatePort(g.PortID, cloudlab.Port{Host: h.Name}) }},
			{func() { c.UpdatePort(g.PortID, cloudlab.Port{Host: p.b.Name}) }, func() { c.UpdatePort(g.PortID, cloudlab.Port{Host: h.Name}) }},
		} {
			change[0]()
			h.AwaitShut(g)
			assertShut(t, s, g)
			change[1]()
			p.awaitActive(g)
			s.b.AwaitPing(g.IP)
		}
		c.Delete("ports", g.PortID)
		h.AwaitShut(g)
		assertShut(t, s, g)
	})

	agentlab.Step(t, "a deleted network leaves no flow", func(t *testing.T) {
		for _, kind := range []string{"gre", "vlan"} {
			network := addNetwork(c, kind)
			// Neutron deletes such ports with their network.
			g, peer := h.BootActive(network, cloudlab.Port{DeviceOwner: "network:dhcp"}), p.b.BootActive(network, cloudlab.Port{DeviceOwner: "network:dhcp"})
			g.AwaitPing(peer.IP)
			vlan := strconv.Itoa(h.AwaitPort(g.PortID, control.PortActive).LocalVLAN)
			c.Delete("networks", network.ID)
			h.AwaitShut(g)
			testlab.Eventually(t, "the flows of local VLAN "+vlan+" to go", func() bool {
				return !slices.ContainsFunc(agentlab.Bridges, func(bridge string) bool {
					return strings.Contains(h.Switch.Ofctl("dump-flows", bridge, "dl_vlan="+vlan), "actions")
				})
			})
			h.AwaitFlows(false, "br-tun", "table=3,tun_id="+strconv.Itoa(network.SegmentationID))
			h.AwaitFlows(false, "br-int", "table=0,dl_vlan="+strconv.Itoa(network.SegmentationID))
			h.awaitTunnels(p.b.TunnelIP, 1)
		}
		p.awaitTraffic()
	})

	agentlab.Step(t, "a port vanishes before it is wired", func(t *testing.T) {
		// An agent that has not heard of the ports has to ask the server, which is made to keep it waiting.
		h.Ours.Stop()
		ports := c.CreatePorts([]cloudlab.Port{bound, bound})
		gone, stays := h.NewGuest(c.GuestSpec(ports[0])), h.NewGuest(c.GuestSpec(ports[1]))
		h.StartOurs()
		b := openBus(h)
		c.Neutron.Freeze()
		defer c.Neutron.Thaw()
		for _, g := range []*cloudlab.Guest{gone, stays} {
			g.Plug()
			h.AwaitPort(g.PortID, control.PortBuild, "details")
		}
		gone.Unplug()
		c.Neutron.Thaw()
		b.awaitSaid(h, gone.PortID, "down")
		p.awaitActive(stays)
		c.AwaitStatus(gone.PortID, "DOWN")
		s.b.AwaitPing(stays.IP)
	})

	agentlab.Step(t, "the segmentation id changes", func(t *testing.T) {
		const changed = 777
		vlan := p.on("vlan")
		c.UpdateNetwork(vlan.ID, cloudlab.Network{SegmentationID: changed})
		wire := h.Link(cloudlab.Physnet1)
		heard := wire.Capture()
		testlab.Eventually(t, "frames to leave with the new id", func() bool {
			vlan.a.Link().Inject(broadcast(vlan.a))
			return len(heard.Matching(func(frame []byte) bool { return testlab.VLANOf(frame) == changed })) > 0
		})
		p.awaitTraffic()
		p.awaitActive(vlan.a)
		h.Settle()
		heard, old := vlan.a.Link().Capture(), testlab.Tagged(broadcast(vlan.b), vlan.SegmentationID)
		wire.Inject(old)
		for range 2 {
			deliver(wire, vlan.a.Link(), testlab.Tagged(broadcast(vlan.b), changed))
		}
		if testlab.Find(heard.Frames(), old) != nil {
			t.Error("the old id still leads to the guest")
		}
		c.UpdateNetwork(vlan.ID, cloudlab.Network{SegmentationID: vlan.SegmentationID})
		p.awaitTraffic()
	})

	agentlab.Step(t, "two segments of one network", p.checkTwoSegments)

	agentlab.Step(t, "unplugged while the agent is dead", func(t *testing.T) {
		g, lost := h.BootActive(s.Network, cloudlab.Port{}), h.BootActive(s.Network, cloudlab.Port{})
		h.Ours.Kill()
		g.Unplug()
		// As after a reboot, this one's row stays without its device.
		h.Switch.Vsctl("set", "Interface", lost.Tap, "type=missing")
		defer lost.Unplug()
		b := openBus(h)
		h.StartOurs()
		c.AwaitStatus(g.PortID, "DOWN")
		c.AwaitStatus(lost.PortID, "DOWN")
		for _, other := range []*cloudlab.Guest{s.a, s.b} {
			if said := b.said(h, other.PortID); slices.Contains(said, "down") {
				t.Errorf("a port that stayed was reported %v", said)
			}
		}
		g.Plug()
		p.awaitActive(g, s.a, s.b)
		s.b.AwaitPing(g.IP)
	})

	agentlab.Step(t, "ancillary bridge", func(t *testing.T) {
		h.Switch.AddBridge("br-ex", "fail_mode=standalone", "external_ids:bridge-id=br-ex")
		defer h.Switch.Vsctl("del-br", "br-ex")
		spec := c.GuestSpec(c.CreatePort(cloudlab.Port{NetworkID: p.on("vlan").ID, Host: h.Name, DeviceOwner: "network:router_gateway"}))
		spec.Bridge = "br-ex"
		flows, g := h.Flows("br-ex"), h.AddGuest(spec)
		p.awaitActive(g)
		if tag := h.Switch.Vsctl("get", "Port", g.Tap, "tag"); tag != "[]" || !slices.Equal(flows, h.Flows("br-ex")) {
			t.Errorf("the port has tag %s, and the bridge %q", tag, h.Flows("br-ex"))
		}
		b := openBus(h)
		g.Plug()
		b.awaitSaid(h, g.PortID, "down", "up")
		p.awaitActive(g)
		g.Unplug()
		c.AwaitStatus(g.PortID, "DOWN")

		mover := h.BootActive(p.on("vlan").Network, cloudlab.Port{})
		b = openBus(h)
		h.Switch.Plug("br-ex", "second", mover.PortID, "")
		b.awaitSaid(h, mover.PortID, "up")
		mover.Unplug()
		b.awaitSaid(h, mover.PortID, "up", "down", "up")
		p.awaitActive(mover)
	})

	agentlab.Step(t, "vhost-user", p.checkVhostUser)
}

func (p *pair) checkTwoSegments(t *testing.T) {
	type segmented struct {
		ID       string             `json:"id,omitzero"`
		Segments []cloudlab.Network `json:"segments"`
	}
	h, c := p.a, p.server
	network := cloudlab.Create(c, "networks", "network", segmented{Segments: []cloudlab.Network{
		{Type: "vlan", Physical: cloudlab.Physnet2}, {Type: "vlan", Physical: cloudlab.Physnet1},
	}})
	c.CreateSubnet(cloudlab.Subnet{NetworkID: network.ID, CIDR: prefix})
	// The server binds to the first segment that the host can reach.
	var guests [2]*cloudlab.Guest
	for i, mappings := range []string{"physnet1:br-phys", "physnet1:br-phys,physnet2:br-phys2"} {
		h.RestartOurs("[ovs]\nbridge_mappings = " + mappings)
		h.awaitListed("the mappings", func(r reported) bool { return len(r.Mappings) == i+1 })
		guests[1-i] = h.BootActive(cloudlab.Network{ID: network.ID}, cloudlab.Port{})
	}
	tags := func() (tags [2]string) {
		for i, g := range guests {
			segment := network.Segments[i]
			if got := testlab.VLANOf(deliver(g.Link(), h.Link(segment.Physical), broadcast(g))); got != segment.SegmentationID {
				t.Errorf("a frame left for %s with VLAN %d, want %d", segment.Physical, got, segment.SegmentationID)
			}
			deliver(h.Link(segment.Physical), g.Link(), testlab.Tagged(testlab.TCP(testlab.NewEndpoint("far", 1), g.Endpoint(), 80), segment.SegmentationID))
			tags[i] = h.Switch.Vsctl("get", "Port", g.Tap, "tag")
		}
		return tags
	}
	before := tags()
	h.RestartOurs("")
	if after := tags(); before[0] == before[1] || after != before {
		t.Errorf("local VLANs: %v, and after a restart %v", before, after)
	}
}

// checkVhostUser goes as far as a switch without DPDK allows.
func (p *pair) checkVhostUser(t *testing.T) {
	const kind, name = "dpdkvhostuserclient", "vhu1"
	h, c, s := p.a, p.server, p.on("vxlan")
	// The switch would put its own list back at once.
	h.Switch.Vswitchd.Freeze()
	defer h.Switch.Vswitchd.Thaw()
	h.Switch.Vsctl("--no-wait", "add", "Open_vSwitch", ".", "iface_types", kind)
	h.awaitListed(kind, func(r reported) bool { return slices.Contains(r.Capabilities.InterfaceTypes, kind) })
	port := c.CreatePort(cloudlab.Port{NetworkID: s.ID, Host: h.Name, DeviceOwner: "compute:nova"})
	h.Switch.Vswitchd.Thaw()
	if port.VIFType != "vhostuser" {
		t.Errorf("vif_type is %s", port.VIFType)
	}

	// The interface has no ofport until it gets a type that this switch can open.
	b := openBus(h)
	plug := append(h.Switch.PlugArgs("br-int", name, port.ID, port.MAC), "--", "set", "Interface", name, "type="+kind)
	h.Switch.Vsctl(append([]string{"--no-wait"}, plug...)...) // If it waits, Open vSwitch 4.0's takes the outcome for an error.
	defer h.Switch.Unplug(name)
	h.AwaitPort(port.ID, control.PortBuild, "cannot open")
	if said := b.said(h, port.ID); len(said) > 0 {
		t.Errorf("with no ofport, the port was reported %v", said)
	}
	h.Switch.Vsctl("set", "Interface", name, "type=dummy")
	c.AwaitStatus(port.ID, "ACTIVE")
	g := h.NewGuest(c.GuestSpec(port))
	heard, out, in := s.b.Link().Capture(), broadcast(g), testlab.TCP(s.b.Endpoint(), g.Endpoint(), 80)
	h.Switch.Send(name, out)
	heard.Await("a frame from the interface", copyOf(out))
	s.b.Link().Inject(in)
	testlab.Eventually(t, "a frame to reach the interface", func() bool { return testlab.Find(h.Switch.Received(name), in) != nil })
}
