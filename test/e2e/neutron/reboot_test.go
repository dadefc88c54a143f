package neutron_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// outage is a way to lose the control plane. end returns when both agents have left their saved state.
type outage struct{ begin, end func(*pair) }

var (
	// brokerAway ends for one host at a time, so that one on the server's state meets one on saved state.
	brokerAway = outage{
		begin: func(p *pair) {
			p.a.Disconnect()
			p.b.Disconnect()
		},
		end: func(p *pair) {
			for _, h := range []*host{p.a, p.b} {
				h.Reconnect()
				h.AwaitServerState()
			}
		},
	}
	serverStopped = outage{
		begin: func(p *pair) { p.server.Neutron.Kill() },
		end: func(p *pair) {
			p.server.Resume()
			p.a.AwaitServerState()
			p.b.AwaitServerState()
		},
	}
)

func TestRebootWithNoControlPlane(t *testing.T) {
	t.Run("l2population, broker away", func(t *testing.T) { newSite(t, true).reboot(t, brokerAway) })
	t.Run("l2population, server stopped", func(t *testing.T) {
		needLongRun(t)
		newSite(t, true).reboot(t, serverStopped)
	})
	t.Run("full mesh, broker away", func(t *testing.T) {
		needLongRun(t)
		newSite(t, false).reboot(t, brokerAway)
	})
}

const webDSCP = 26

// site is two hosts that reboot. The guests that may have to be shut have no port security, so that no filter hides a leak.
type site struct {
	*pair
	l2population bool
	// The servers are on host a, in group web. The sleeper is unplugged when the hosts go down.
	web, vlanWeb, sleeper *cloudlab.Guest
	// These are in group clients, which leaver is to leave. near is on host a, the others on b, and leaver on the VLAN.
	near, member, leaver *cloudlab.Guest
	// While the hosts are off, a port of each is deleted, and one goes from moved on a to arrived on b. unseen is made then.
	deletedA, deletedB, moved, arrived, unseen *cloudlab.Guest

	webGroup string
}

func newSite(t *testing.T, l2population bool) *site {
	l := agentlab.Cloud(t)
	config := cloudlab.AgentConfig{
		Firewall: "openvswitch", TunnelTypes: []string{"vxlan"}, L2Population: l2population, Extensions: []string{"qos", "dhcp"},
		Extra: "l2pop_grace_period = 8\n" + agentlab.QuickReconnect,
	}
	c := l.Controller
	s := &site{pair: &pair{a: addHost(l, config), b: addHost(l, config), server: c}, l2population: l2population}
	s.a.StartOurs()
	s.b.StartOurs()

	// With one prefix, a stranger on one network could have the address of a member on the other.
	tunnel, vlan := c.AddNetwork(cloudlab.Network{Type: "vxlan"}, prefix), c.AddNetwork(cloudlab.Network{Type: "vlan"}, "203.0.113.128/26")
	clients := c.CreateSecurityGroup(cloudlab.SecurityGroup{}).ID
	s.webGroup = c.CreateSecurityGroup(cloudlab.SecurityGroup{},
		cloudlab.Rule{Protocol: "icmp"}, allowTCP(80, cloudlab.Rule{}), allowTCP(5432, cloudlab.Rule{RemoteGroupID: clients})).ID
	open, client := cloudlab.Port{PortSecurity: new(false)}, cloudlab.Port{SecurityGroups: []string{clients}}
	server := cloudlab.Port{SecurityGroups: []string{s.webGroup}, QoSPolicyID: markingPolicy(t, c)}
	for _, n := range []cloudlab.Network{tunnel, vlan} {
		s.spans = append(s.spans, span{n, s.a.Boot(n, open), s.b.Boot(n, open)})
	}
	s.web, s.vlanWeb, s.sleeper = s.a.Boot(tunnel, server), s.a.Boot(vlan, server), s.a.Boot(tunnel, server)
	s.near, s.member, s.leaver = s.a.Boot(tunnel, client), s.b.Boot(tunnel, client), s.b.Boot(vlan, client)
	s.deletedA, s.deletedB, s.moved = s.a.Boot(tunnel, open), s.b.Boot(tunnel, open), s.a.Boot(tunnel, open)
	s.arrived = s.b.AddGuest(s.moved.GuestSpec)
	s.awaitActive(s.wired()...)
	s.awaitTraffic()
	return s
}

func markingPolicy(t *testing.T, c *cloudlab.Controller) (id string) {
	type policy struct {
		ID   string `json:"id,omitzero"`
		Name string `json:"name"`
	}
	id = cloudlab.Create(c, "qos/policies", "policy", policy{Name: "mark"}).ID
	rule := json.RawMessage(fmt.Sprintf(`{"dscp_marking_rule": {"dscp_mark": %d}}`, webDSCP))
	testlab.Check(t, c.Request(http.MethodPost, "qos/policies/"+id+"/dscp_marking_rules", rule, nil))
	return id
}

// staying returns the guests whose ports are bound to the same host throughout.
func (s *site) staying() []*cloudlab.Guest {
	guests := []*cloudlab.Guest{s.web, s.vlanWeb, s.sleeper, s.near, s.member, s.leaver}
	for _, span := range s.spans {
		guests = append(guests, span.a, span.b)
	}
	return guests
}

func (s *site) leaving() []*cloudlab.Guest { return []*cloudlab.Guest{s.deletedA, s.deletedB, s.moved} }

// wired returns the guests that the hosts know when they go down.
func (s *site) wired() []*cloudlab.Guest { return append(s.staying(), s.leaving()...) }

func portsOn(h *host, guests []*cloudlab.Guest) (ids []string) {
	for _, g := range guests {
		if g.Host == h.Host {
			ids = append(ids, g.PortID)
		}
	}
	return ids
}

// verdicts holds before the hosts have heard of the changes, or after.
func (s *site) verdicts(heard bool) []verdict {
	row := func(what string, from, to *cloudlab.Guest, port uint16, passes bool) verdict {
		return verdict{what: what, connection: connection{over4(from), over4(to), tcpPort(port)}, passes: passes}
	}
	tunnel, vlan := s.on("vxlan"), s.on("vlan")
	return []verdict{
		row("local", tunnel.a, s.web, 80, true),
		row("through the tunnel", tunnel.b, s.web, 80, true),
		row("over the VLAN", vlan.b, s.vlanWeb, 80, true),
		row("local, no rule", tunnel.a, s.web, 22, false),
		row("through the tunnel, no rule", tunnel.b, s.web, 22, false),
		row("over the VLAN, no rule", vlan.b, s.vlanWeb, 22, false),
		row("host b, no rule", s.web, s.member, 80, false),
		row("local member", s.near, s.web, 5432, true),
		row("remote member", s.member, s.web, 5432, true),
		row("no member", tunnel.b, s.web, 5432, false),
		row("plugged in during the outage", s.member, s.sleeper, 5432, true),
		row("plugged in during the outage, no member", tunnel.b, s.sleeper, 5432, false),
		row("revoked before the reboot", tunnel.b, s.web, 25, false),
		row("revoked during the outage", tunnel.b, s.web, 81, !heard),
		row("added during the outage", tunnel.b, s.web, 443, heard),
		row("a member that left during the outage", s.leaver, s.vlanWeb, 5432, !heard),
	}
}

func (s *site) reboot(t *testing.T, o outage) {
	c, tunnel := s.server, s.on("vxlan")
	served := map[endpoint][]uint16{}
	for _, v := range s.verdicts(false) {
		if !slices.Contains(served[v.to], v.port) {
			served[v.to] = append(served[v.to], v.port)
			v.serve()
		}
	}
	s.sleeper.Unplug()
	c.AwaitStatus(s.sleeper.PortID, "DOWN")
	revokedLater := c.CreateRule(allowTCP(81, cloudlab.Rule{GroupID: s.webGroup})).ID
	connection{over4(tunnel.b), over4(s.web), tcpPort(81)}.establish(t)
	s.revokeMail(t)

	var calls *bus
	switchesUp := agentlab.Reboot(func() {
		s.change(revokedLater)
		calls = openBus(s.a)
		o.begin(s.pair)
		for _, g := range s.wired() {
			g.ForgetNeighbours()
		}
	}, s.a.Compute, s.b.Compute)
	for _, from := range []*cloudlab.Guest{s.near, s.member} {
		testlab.Eventually(t, "the first ping", func() bool { return from.PingWithin(s.web.IP, 2*pingInterval) })
		t.Logf("a ping from %s to %s was answered %v after the switches were up", from.Host.Name, s.a.Name, time.Since(switchesUp).Round(time.Millisecond))
	}

	s.sleeper.Plug()
	s.unseen.Plug()
	s.checkOutage(t, time.Since(switchesUp))
	for _, h := range []*host{s.a, s.b} {
		if said := calls.callsFrom(h, "update_device_list"); len(said) > 0 {
			t.Errorf("%s reported from saved state: %+v", h.Name, said)
		}
	}

	ping := s.startPings()
	ping["filtered vxlan"] = s.member.StartPing(s.web.IP, pingInterval)
	ping["filtered vlan"] = s.on("vlan").b.StartPing(s.vlanWeb.IP, pingInterval)
	ping["sleeper's"] = s.member.StartPing(s.sleeper.IP, pingInterval)
	ping.flow()
	o.end(s.pair)
	s.checkReturn(t)
	ping.stop(t, 0)
	calls.awaitSaid(s.a, s.sleeper.PortID, "up")
	for _, g := range s.leaving() {
		if slices.Contains(calls.said(s.hostOf(g), g.PortID), "up") {
			t.Errorf("%s reported a port up that it has lost", g.Host.Name)
		}
	}
}

func (s *site) hostOf(g *cloudlab.Guest) *host {
	if g.Host == s.a.Host {
		return s.a
	}
	return s.b
}

// revokeMail opens tcp/25, and returns as soon as host a's flows have shut it again.
func (s *site) revokeMail(t *testing.T) {
	rule := s.server.CreateRule(allowTCP(25, cloudlab.Rule{GroupID: s.webGroup}))
	connection{over4(s.on("vxlan").b), over4(s.web), tcpPort(25)}.establish(t)
	(&firewallHost{host: s.a}).change(func() { s.server.Delete("security-group-rules", rule.ID) })
}

// change is what the hosts miss.
func (s *site) change(revoked string) {
	c := s.server
	c.UpdatePort(s.moved.PortID, cloudlab.Port{Host: s.b.Name})
	unseen := c.CreatePort(cloudlab.Port{NetworkID: s.on("vxlan").ID, Host: s.a.Name, DeviceOwner: "compute:nova", PortSecurity: new(false)})
	s.unseen = s.a.NewGuest(c.GuestSpec(unseen))
	c.Delete("ports", s.deletedA.PortID)
	c.Delete("ports", s.deletedB.PortID)
	c.Delete("security-group-rules", revoked)
	c.CreateRule(allowTCP(443, cloudlab.Rule{GroupID: s.webGroup}))
	c.UpdatePort(s.leaver.PortID, cloudlab.Port{SecurityGroups: []string{c.CreateSecurityGroup(cloudlab.SecurityGroup{}).ID}})
}

func (s *site) checkOutage(t *testing.T, sinceBoot time.Duration) {
	tunnel := s.on("vxlan")
	for _, h := range []*host{s.a, s.b} {
		status := h.AwaitSavedState(portsOn(h, s.wired())...)
		if age := *status.Source.SavedStateAgeSeconds; age < sinceBoot.Seconds() {
			t.Errorf("%s gives the age %.1f s to a state from before its boot, %v ago", h.Name, age, sinceBoot)
		}
		h.awaitReadiness(t, false)
		if h.Logged("running on saved state") == 0 {
			t.Errorf("the log of %s does not speak of saved state", h.Name)
		}
	}
	s.a.AwaitPort(s.web.PortID, control.PortActive, "runs on saved state")
	s.awaitTraffic()
	judge(t, s.verdicts(false), false)
	s.checkExtensions(t)
	for _, g := range s.leaving() {
		tunnel.a.AwaitPing(g.IP)
		tunnel.b.AwaitPing(g.IP)
	}
	for _, g := range []*cloudlab.Guest{s.unseen, s.arrived} {
		g.Host.Switch.Vsctl("wait-until", "Port", g.Tap, "tag=4095")
		s.hostOf(g).Settle()
	}
	assertShut(t, tunnel, s.unseen, s.arrived)
	if s.l2population && (!answeredLocally(tunnel.a, s.deletedB.Endpoint()) || !answeredLocally(tunnel.b, s.deletedA.Endpoint())) {
		t.Error("the saved l2population entries are not in force")
	}
}

func (s *site) checkReturn(t *testing.T) {
	tunnel := s.on("vxlan")
	for _, g := range s.leaving() {
		s.hostOf(g).AwaitShut(g)
	}
	assertShut(t, tunnel, s.leaving()...)
	// The server has every port's report to work through, which takes minutes on a busy machine.
	for _, g := range append(s.staying(), s.arrived, s.unseen) {
		testlab.Within(t, 8*testlab.Patience, "port "+g.PortID+" to be ACTIVE", func() bool { return s.server.Port(g.PortID).Status == "ACTIVE" })
	}
	judge(t, s.verdicts(true), false)
	s.checkExtensions(t)
	if s.l2population {
		// Neither host has heard of these deletions, so the entries go when its grace period ends.
		testlab.Eventually(t, "the saved l2population entries to go", func() bool {
			return !answeredLocally(tunnel.a, s.deletedB.Endpoint()) && !answeredLocally(tunnel.b, s.deletedA.Endpoint())
		})
	}
	s.awaitTraffic()
	tunnel.b.AwaitPing(s.unseen.IP)
	s.arrived.Announce()
	tunnel.a.AwaitPing(s.arrived.IP)
	s.a.AssertVerified()
	s.b.AssertVerified()
}

// checkExtensions looks for qos's mark and dhcp's offer.
func (s *site) checkExtensions(t *testing.T) {
	peer := s.on("vxlan").b
	for _, g := range []*cloudlab.Guest{s.web, s.sleeper} {
		self := g.Endpoint()
		testlab.Eventually(t, "a mark on the packets of "+g.Name, func() bool {
			marked := deliver(g.Link(), peer.Link(), testlab.UDP(self, peer.Endpoint(), 9))
			return testlab.Layer[*layers.IPv4](marked).TOS>>2 == webDSCP
		})
		discover := testlab.IPFrame(self.At(netip.IPv4Unspecified()), testlab.Everyone.At(netip.MustParseAddr("255.255.255.255")), layers.IPProtocolUDP,
			&layers.UDP{SrcPort: 68, DstPort: 67}, &layers.DHCPv4{
				Operation: layers.DHCPOpRequest, HardwareType: layers.LinkTypeEthernet, ClientHWAddr: self.MAC[:],
				Options: layers.DHCPOptions{layers.NewDHCPOption(layers.DHCPOptMessageType, []byte{byte(layers.DHCPMsgTypeDiscover)})},
			})
		heard := g.Link().Capture()
		testlab.Eventually(t, "a DHCP offer for "+g.Name, func() bool {
			g.Link().Inject(discover)
			return slices.ContainsFunc(heard.Frames(), func(frame []byte) bool {
				offer := testlab.Layer[*layers.DHCPv4](frame)
				return offer != nil && offer.YourClientIP.Equal(g.IP.AsSlice())
			})
		})
	}
}

// TestRebootAfterThePythonAgent has it run on host a alone. Host b shows what saved state would have done.
func TestRebootAfterThePythonAgent(t *testing.T) {
	needLongRun(t)
	p := ownPair(agentlab.Cloud(t), cloudlab.AgentConfig{Firewall: "openvswitch", Extra: agentlab.QuickReconnect}, "vxlan")
	h, s := p.a, p.on("vxlan")
	m := newMailServer(h, h)
	rule := m.open()
	m.mail.establish(t)
	open := cloudlab.Port{PortSecurity: new(false)}
	closed := []*cloudlab.Guest{h.BootActive(s.Network, open), h.BootActive(s.Network, open), s.a, m.web.from.Guest, m.web.to.Guest}
	spared := span{s.Network, p.b.BootActive(s.Network, open), p.b.BootActive(s.Network, open)}

	h.Ours.Stop()
	h.StartPython()()
	h.AwaitHandBack()
	m.mail.establish(t)
	p.server.Delete("security-group-rules", rule)
	testlab.Eventually(t, "the Python agent to shut tcp/25", func() bool { return !attemptAll(t, m.mail)[0] })

	var heard []*cloudlab.Capture
	agentlab.Reboot(func() {
		brokerAway.begin(p)
		for _, g := range closed {
			heard = append(heard, g.Link().Capture())
		}
	}, h.Compute, p.b.Compute)
	for _, g := range closed {
		g.StartPing(closed[0].IP, pingInterval)
	}
	p.b.AwaitSavedState(s.b.PortID, spared.a.PortID, spared.b.PortID)
	// An agent turns to its saved state within 5 s.
	status := h.AwaitStatus("the agent to have waited for the server", func(s control.Status) bool { return s.UptimeSeconds > 7 })
	if status.State != control.Syncing || status.ActivePorts > 0 || status.Source.SavedStateAgeSeconds != nil {
		t.Errorf("%+v", status)
	}
	if _, err := os.Stat(h.Switch.Path("saved-state.refused")); err != nil || h.Logged("saved state set aside") != 1 {
		t.Errorf("the state was not set aside (%v):\n%s", err, h.Ours.Tail(10))
	}
	assertShut(t, spared, closed...)
	for i, capture := range heard {
		if frames := capture.Frames(); len(frames) > 0 {
			t.Errorf("%s received %x on a host that should be closed", closed[i].Name, frames[0])
		}
	}

	brokerAway.end(p)
	p.awaitTraffic()
	m.web.establish(t)
	if attemptAll(t, m.mail)[0] {
		t.Error("a rule that the Python agent had revoked is in force")
	}
}
