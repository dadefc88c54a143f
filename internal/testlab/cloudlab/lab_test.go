package cloudlab_test

import (
	"bytes"
	"errors"
	"net/http"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

var cloud = cloudlab.Share(cloudlab.Options{Controller: true})

func TestMain(m *testing.M) {
	defer cloud.Close()
	m.Run()
}

func TestPythonAgentsCarryPingOverVXLAN(t *testing.T) {
	l := cloud.Get(t)
	c, h1, h2 := l.Controller, l.AddHost(), l.AddHost()
	for _, h := range l.Hosts {
		h.StartAgent(cloudlab.PythonAgent, cloudlab.AgentConfig{L2Population: true})
	}
	network := c.AddNetwork(cloudlab.Network{Type: "vxlan"}, "203.0.113.0/24", "2001:db8:1::/64")
	a, b := h1.Boot(network, cloudlab.Port{}), h2.Boot(network, cloudlab.Port{})
	underlay := h1.Link(cloudlab.Underlay).Capture()
	a.AwaitPing(b.IP)
	a.AwaitPing(b.IP6)
	underlay.Await("a VXLAN packet to "+h2.Name, func(frame []byte) bool {
		ip, udp := testlab.Layer[*layers.IPv4](frame), testlab.Layer[*layers.UDP](frame)
		return ip != nil && udp != nil && ip.DstIP.Equal(h2.TunnelIP.AsSlice()) && udp.DstPort == 4789
	})

	c.AwaitStatus(b.PortID, "ACTIVE")
	c.CreateBinding(b.PortID, h1)
	b.MoveTo(h1)
	c.ActivateBinding(b.PortID, h1)
	c.DeleteBinding(b.PortID, h2)
	if got := c.Bindings(b.PortID); len(got) != 1 || got[0].Host != h1.Name {
		t.Errorf("bindings after a migration: %+v", got)
	}
	testlab.Eventually(t, "the migrated guest to answer", func() bool {
		b.Announce()
		return a.PingWithin(b.IP, 200*time.Millisecond)
	})
	if got := c.UnbindPort(b.PortID).VIFType; got != "unbound" {
		t.Errorf("vif_type after unbinding: %s", got)
	}
}

func TestAPI(t *testing.T) {
	l := cloud.Get(t)
	c := l.Controller
	if len(l.Hosts) != 0 {
		t.Errorf("%d hosts outlived their test", len(l.Hosts))
	}
	var network cloudlab.Network
	for _, kind := range []string{"local", "flat", "vlan", "gre", "geneve"} {
		network = c.AddNetwork(cloudlab.Network{Type: kind})
		if network.Type != kind {
			t.Errorf("asked for %s, got %+v", kind, network)
		}
	}
	if *c.UpdateNetwork(network.ID, cloudlab.Network{AdminStateUp: new(false)}).AdminStateUp {
		t.Error("the network is still up")
	}
	addresses := c.CreateAddressGroup("203.0.113.0/25")
	c.AddAddresses(addresses.ID, "203.0.113.200/32")
	c.RemoveAddresses(addresses.ID, "203.0.113.0/25")
	group := c.CreateSecurityGroup(cloudlab.SecurityGroup{}, cloudlab.Rule{Protocol: "icmp", PortMin: new(0), RemoteAddressGroupID: addresses.ID})
	if len(group.Rules) != 3 {
		t.Errorf("want two egress rules and ours, got %+v", group.Rules)
	}
	port := c.CreatePorts([]cloudlab.Port{{NetworkID: network.ID, SecurityGroups: []string{group.ID}}})[0]
	if got := c.UpdatePort(port.ID, cloudlab.Port{SecurityGroups: []string{}}).SecurityGroups; len(port.SecurityGroups) != 1 || len(got) != 0 {
		t.Errorf("groups went from %v to %v", port.SecurityGroups, got)
	}
	c.Delete("ports", port.ID)
	var refusal *cloudlab.APIError
	if err := c.Request(http.MethodGet, "ports/"+port.ID, nil, nil); !errors.As(err, &refusal) || refusal.Status != http.StatusNotFound {
		t.Errorf("reading a deleted port: %v", err)
	}
}

func TestPacketsWithoutAController(t *testing.T) {
	var leftovers []string
	defer func() {
		for _, path := range leftovers {
			if _, err := os.Stat(path); err == nil {
				t.Errorf("%s was left behind", path)
			}
		}
	}()
	t.Run("lab", func(t *testing.T) {
		l := cloudlab.New(t, cloudlab.Options{Hosts: 2})
		h1, h2 := l.Hosts[0], l.Hosts[1]
		a := h1.AddGuest(cloudlab.GuestSpec{Addresses: []string{"203.0.113.1/24"}})
		b := h2.AddGuest(cloudlab.GuestSpec{Addresses: []string{"203.0.113.2/24"}})
		leftovers = []string{l.Dir, "/run/netns/" + l.Fabric.Netns, "/run/netns/" + h1.Netns, "/run/netns/" + a.Netns}
		if a.PingWithin(b.IP, 100*time.Millisecond) {
			t.Fatal("guests reach each other with no tunnel")
		}
		for h, peer := range map[*cloudlab.Host]netip.Addr{h1: h2.TunnelIP6, h2: h1.TunnelIP6} {
			h.Run("ovs-vsctl", "add-port", "br-int", "t", "--", "set", "Interface", "t", "type=geneve", "options:remote_ip="+peer.String())
		}
		a.AwaitPing(b.IP)

		listener := b.Listen("tcp", ":0")
		conn, err := a.Dial("tcp", netip.AddrPortFrom(b.IP, netip.MustParseAddrPort(listener.Addr().String()).Port()).String())
		if err != nil {
			t.Fatal(err)
		}
		_ = conn.Close()

		steady := a.StartPing(b.IP, 2*time.Millisecond)
		steady.AwaitReplies(50)
		if got := steady.Stop(); got.Sent < 50 || got.Lost != 0 || got.Duplicates != 0 {
			t.Errorf("steady ping: %+v", got)
		}
		broken := a.StartPing(b.IP, 2*time.Millisecond)
		b.Unplug()
		testlab.Eventually(t, "losses", func() bool { return broken.Stats().Lost > 50 })
		b.Plug()
		h2.Switch.Vswitchd.Restart()
		broken.AwaitReplies(10)
		if got := broken.Stop(); got.Lost == 0 || got.LongestGap < 50*time.Millisecond {
			t.Errorf("interrupted ping: %+v", got)
		}

		// A tagged frame crosses one physical network intact, and not the other.
		onPhys := h2.AddGuest(cloudlab.GuestSpec{Bridge: "br-phys"}).Link().Capture()
		onPhys2 := h2.AddGuest(cloudlab.GuestSpec{Bridge: "br-phys2"}).Link().Capture()
		sender := h1.AddGuest(cloudlab.GuestSpec{Bridge: "br-phys2"}).Link()
		frame := testlab.Tagged(testlab.TCP(testlab.NewEndpoint("sender", 9), testlab.Everyone, 80), 101)
		same := func(f []byte) bool { return bytes.Equal(f, frame) }
		sender.Inject(frame)
		onPhys2.Await("the frame on physnet2", same)
		if len(onPhys.Matching(same)) != 0 {
			t.Error("a frame on physnet2 reached physnet1")
		}
		h2.Link(cloudlab.Physnet1).Inject(frame)
		onPhys.Await("the frame on physnet1", same)
	})
}
