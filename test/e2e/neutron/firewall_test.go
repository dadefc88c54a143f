package neutron_test

import (
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// firewallHost is a host whose firewall is under test, with either agent, and peers on another host.
type firewallHost struct {
	*host
	// On the host: web has two groups, near is in clients, strict has few egress rules and an address
	// pair, stateless has a stateless group, and open has no port security.
	web, near, strict, stateless, open *cloudlab.Guest
	// On the other host: member is in clients, and stranger has no port security.
	member, stranger *cloudlab.Guest
	// The stranger's addresses in a rule's prefix and in the address group.
	inPrefix, inPrefix6, listed, listed6 endpoint
	// paired is in strict's address pair, and forged is not.
	paired, forged endpoint

	webGroup, strictGroup, clients, addressGroup string
}

func allowPorts(protocol string, first, last int, r cloudlab.Rule) cloudlab.Rule {
	r.Protocol, r.PortMin, r.PortMax = protocol, &first, &last
	return r
}

func allowTCP(port int, r cloudlab.Rule) cloudlab.Rule { return allowPorts("tcp", port, port, r) }

// newFirewallHost leaves the Python agent running on the host.
func newFirewallHost(l *cloudlab.Lab) *firewallHost {
	config := cloudlab.AgentConfig{Firewall: "openvswitch", TunnelTypes: []string{"vxlan"}}
	g, other, c := &firewallHost{host: addHost(l, config)}, addHost(l, config), l.Controller
	started := g.StartPython()
	other.StartOurs()

	network := c.AddNetwork(cloudlab.Network{}, prefix, prefix6)
	group := func(stateful bool, rules ...cloudlab.Rule) string {
		made := c.CreateSecurityGroup(cloudlab.SecurityGroup{Stateful: &stateful})
		for _, r := range rules {
			if r.Direction == "egress" {
				for _, byDefault := range made.Rules {
					c.Delete("security-group-rules", byDefault.ID)
				}
				made.Rules = nil
			}
			r.GroupID = made.ID
			c.CreateRule(r)
		}
		return made.ID
	}
	const v6 = "IPv6"
	g.addressGroup = c.CreateAddressGroup("203.0.113.110/32", "2001:db8:1::110/128").ID
	g.clients = group(true)
	g.webGroup = group(true,
		allowTCP(80, cloudlab.Rule{}), allowPorts("udp", 53, 53, cloudlab.Rule{}), allowPorts("udp", 54, 54, cloudlab.Rule{EtherType: v6}),
		allowPorts("tcp", 8001, 8100, cloudlab.Rule{}),
		allowTCP(22, cloudlab.Rule{RemotePrefix: "203.0.113.96/29"}), allowTCP(22, cloudlab.Rule{EtherType: v6, RemotePrefix: "2001:db8:1::100/124"}),
		allowTCP(5432, cloudlab.Rule{RemoteGroupID: g.clients}), allowTCP(5432, cloudlab.Rule{EtherType: v6, RemoteGroupID: g.clients}),
		allowTCP(873, cloudlab.Rule{RemoteAddressGroupID: g.addressGroup}), allowTCP(873, cloudlab.Rule{EtherType: v6, RemoteAddressGroupID: g.addressGroup}))
	second := group(true, allowTCP(443, cloudlab.Rule{EtherType: v6}),
		cloudlab.Rule{Protocol: "icmp", PortMin: new(8), RemoteGroupID: g.clients}, cloudlab.Rule{EtherType: v6, Protocol: "ipv6-icmp", RemoteGroupID: g.clients})
	g.strictGroup = group(true, allowTCP(80, cloudlab.Rule{}), cloudlab.Rule{Protocol: "icmp", PortMin: new(13)},
		allowTCP(25, cloudlab.Rule{Direction: "egress", RemotePrefix: "203.0.113.96/29"}), allowTCP(80, cloudlab.Rule{Direction: "egress", RemoteGroupID: g.webGroup}))
	stateless := group(false, allowTCP(80, cloudlab.Rule{}), allowPorts("udp", 53, 53, cloudlab.Rule{}), cloudlab.Rule{Direction: "egress", Protocol: "tcp"})

	var guests []*cloudlab.Guest
	boot := func(h *host, port cloudlab.Port, groups ...string) *cloudlab.Guest {
		n := 10 + len(guests)
		port.FixedIPs = []cloudlab.FixedIP{{IP: fmt.Sprint("203.0.113.", n)}, {IP: fmt.Sprint("2001:db8:1::", n)}}
		port.SecurityGroups, port.PortSecurity = groups, new(len(groups) > 0)
		guests = append(guests, h.Boot(network, port))
		return guests[len(guests)-1]
	}
	g.member, g.stranger = boot(other, cloudlab.Port{}, g.clients), boot(other, cloudlab.Port{})
	started()
	g.web, g.near = boot(g.host, cloudlab.Port{}, g.webGroup, second), boot(g.host, cloudlab.Port{}, g.clients)
	g.strict = boot(g.host, cloudlab.Port{AllowedAddressPairs: []cloudlab.AddressPair{{IP: "203.0.113.64/30"}}}, g.strictGroup)
	g.stateless, g.open = boot(g.host, cloudlab.Port{}, stateless), boot(g.host, cloudlab.Port{})
	g.inPrefix, g.inPrefix6 = alias(g.stranger, "203.0.113.100"), alias(g.stranger, "2001:db8:1::101")
	g.listed, g.listed6 = alias(g.stranger, "203.0.113.110"), alias(g.stranger, "2001:db8:1::110")
	g.paired, g.forged = alias(g.strict, "203.0.113.65"), alias(g.strict, "203.0.113.68")
	for _, guest := range guests {
		c.AwaitStatus(guest.PortID, "ACTIVE")
	}
	g.AwaitPythonRest()
	g.Settle()
	return g
}

// verdict is a row of the table that both agents are held to.
type verdict struct {
	what string
	connection
	passes bool
	// differs is the case in docs/reference/differences.md by which the Python agent does the opposite.
	differs string
}

func (g *firewallHost) verdicts() []verdict {
	pass := func(what string, from, to endpoint, s service) verdict {
		return verdict{what: what, connection: connection{from, to, s}, passes: true}
	}
	drop := func(what string, from, to endpoint, s service) verdict {
		return verdict{what: what, connection: connection{from, to, s}}
	}
	unlikePython := func(differs string, v verdict) verdict {
		v.differs = differs
		return v
	}
	web, web6, stranger, stranger6 := over4(g.web), over6(g.web), over4(g.stranger), over6(g.stranger)
	member, near, strict, stateless, open := over4(g.member), over4(g.near), over4(g.strict), over4(g.stateless), over4(g.open)
	return []verdict{
		pass("TCP port", stranger, web, tcpPort(80)),
		drop("another TCP port", stranger, web, tcpPort(81)),
		drop("UDP to a TCP rule's port", stranger, web, udpPort(80)),
		drop("IPv6 to an IPv4 rule's port", stranger6, web6, tcpPort(80)),
		pass("UDP port", stranger, web, udpPort(53)),
		pass("UDP port, IPv6", stranger6, web6, udpPort(54)),
		drop("IPv4 to an IPv6 rule's port", stranger, web, udpPort(54)),
		unlikePython("Fragments and a rule with ports", pass("UDP in fragments", stranger, web, service{"udp", 53, 3000})),
		drop("UDP in fragments to another port", stranger, web, service{"udp", 54, 3000}),

		drop("below a range", stranger, web, tcpPort(8000)),
		pass("first of a range", stranger, web, tcpPort(8001)),
		pass("last of a range", stranger, web, tcpPort(8100)),
		drop("above a range", stranger, web, tcpPort(8101)),

		pass("inside a prefix", g.inPrefix, web, tcpPort(22)),
		drop("outside a prefix", g.listed, web, tcpPort(22)),
		pass("inside a prefix, IPv6", g.inPrefix6, web6, tcpPort(22)),
		drop("outside a prefix, IPv6", g.listed6, web6, tcpPort(22)),

		pass("member on the other host", member, web, tcpPort(5432)),
		pass("member on the other host, IPv6", over6(g.member), web6, tcpPort(5432)),
		pass("member on this host", near, web, tcpPort(5432)),
		drop("member, to another port", member, web, tcpPort(873)),
		drop("no member", stranger, web, tcpPort(5432)),
		drop("no member, IPv6", stranger6, web6, tcpPort(5432)),

		pass("in an address group", g.listed, web, tcpPort(873)),
		pass("in an address group, IPv6", g.listed6, web6, tcpPort(873)),
		drop("not in an address group", g.inPrefix, web, tcpPort(873)),
		drop("not in an address group, IPv6", g.inPrefix6, web6, tcpPort(873)),

		pass("second group", stranger6, web6, tcpPort(443)),
		pass("ICMP type from a member", member, web, echoRequest),
		pass("ICMPv6 from a member", over6(g.member), web6, echoRequest),
		drop("ICMP from no member", stranger, web, echoRequest),
		drop("ICMPv6 from no member", stranger6, web6, echoRequest),
		drop("another ICMP type", stranger, strict, echoRequest),

		pass("default egress, TCP", near, stranger, tcpPort(26)),
		pass("default egress, UDP over IPv6", over6(g.near), stranger6, udpPort(26)),
		pass("default egress, ICMP", near, stranger, echoRequest),
		drop("no ingress rule", stranger, near, tcpPort(80)),
		pass("egress to a prefix", strict, g.inPrefix, tcpPort(25)),
		drop("egress outside a prefix", strict, g.listed, tcpPort(25)),
		pass("egress to a remote group", strict, web, tcpPort(80)),
		drop("egress outside a remote group", strict, open, tcpPort(80)),
		drop("ingress allows, and local egress does not", strict, web, tcpPort(8001)),
		pass("replies need no egress rule", stranger, strict, tcpPort(80)),

		pass("from an address pair", g.paired, g.inPrefix, tcpPort(25)),
		pass("to an address pair", stranger, g.paired, tcpPort(80)),
		drop("to an address pair, another port", stranger, g.paired, tcpPort(81)),
		drop("from outside an address pair", g.forged, g.inPrefix, tcpPort(25)),

		pass("stateless, with a rule each way", stranger, stateless, tcpPort(80)),
		drop("stateless, another port", stranger, stateless, tcpPort(81)),
		unlikePython("Stateless groups", drop("stateless, no egress rule for the reply", stranger, stateless, udpPort(53))),
		unlikePython("Stateless groups", drop("stateless, no ingress rule for the reply", stateless, stranger, tcpPort(26))),

		pass("to a port without port security", stranger, open, tcpPort(80)),
		pass("to a port without port security, ICMPv6", over6(g.near), over6(g.open), echoRequest),
		pass("from a port without port security", open, web, tcpPort(80)),
		drop("from a port without port security, to another port", open, web, tcpPort(81)),
	}
}

// judge tries the whole table until all that should pass has, and then once more. Nothing else may ever pass.
func judge(t *testing.T, table []verdict, python bool) {
	var all []connection
	var want []bool
	for _, v := range table {
		all, want = append(all, v.connection), append(want, v.passes != (python && v.differs != ""))
	}
	got := make([]bool, len(table))
	round := func() (complete bool) {
		complete = true
		for i, passed := range attemptAll(t, all...) {
			got[i] = got[i] || passed
			complete = complete && (got[i] || !want[i])
		}
		return complete
	}
	for deadline := time.Now().Add(testlab.Patience); time.Now().Before(deadline); {
		if round() {
			break
		}
	}
	round()
	for i, v := range table {
		if got[i] != want[i] {
			t.Errorf("%s (%s from %s to %s): passes = %t, want %t", v.what, v.protocol, v.from.addr, v.target(), got[i], want[i])
		}
	}
}

func TestFirewall(t *testing.T) {
	g := newFirewallHost(agentlab.Cloud(t))
	table, served := g.verdicts(), set.Set[string]{}
	for _, v := range table {
		if key := v.protocol + v.target().String(); !served.Has(key) {
			served.Add(key)
			v.serve()
		}
	}
	agentlab.Step(t, "the table, with the Python agent", func(t *testing.T) { judge(t, table, true) })

	// These connections stay open, and these two probes are refused, through all that follows.
	web, stranger := over4(g.web), over4(g.stranger)
	var lasting []net.Conn
	for _, c := range []connection{
		{stranger, web, tcpPort(80)},
		{over6(g.near), over6(g.web), tcpPort(5432)},
		{over4(g.near), stranger, tcpPort(26)},
		{g.paired, g.inPrefix, tcpPort(25)},
	} {
		lasting = append(lasting, c.establish(t))
	}
	probes := map[string]*atomic.Int64{
		"ingress": connection{stranger, web, udpPort(9)}.knock(t), "egress": connection{over4(g.strict), stranger, udpPort(9)}.knock(t),
	}
	undisturbed := func(name string, f func(*testing.T)) {
		agentlab.Step(t, name, func(t *testing.T) {
			stop := keepBusy(t, lasting...)
			f(t)
			stop()
			for direction, arrived := range probes {
				if n := arrived.Swap(0); n > 0 {
					t.Errorf("%d forbidden %s packets got through", n, direction)
				}
			}
		})
	}
	withOurs := func(name string, f func(*testing.T)) {
		undisturbed(name, func(t *testing.T) {
			if !g.Ours.Running() {
				g.takeOver(t)
			}
			f(t)
		})
	}
	undisturbed("takeover", g.takeOver)
	withOurs("the table, with our agent", func(t *testing.T) { judge(t, table, false) })
	withOurs("S1 an unrelated rule comes and goes", g.unrelatedRule)
	withOurs("S5 a rule is deleted", g.deleteRule)
	withOurs("S4 a member leaves", g.removeMember)
	withOurs("an address leaves its group", g.removeAddress)
	withOurs("a port trades its group for an equal one", g.tradeGroups)
	withOurs("kill -9", g.killAgent)
	withOurs("hand-back", func(t *testing.T) {
		needLongRun(t)
		g.handBack(t)
	})
	agentlab.Step(t, "the probes arrive once they are allowed", func(t *testing.T) {
		g.Server.CreateRule(allowPorts("udp", 9, 9, cloudlab.Rule{GroupID: g.webGroup}))
		g.Server.CreateRule(allowPorts("udp", 9, 9, cloudlab.Rule{GroupID: g.strictGroup, Direction: "egress"}))
		for direction, arrived := range probes {
			testlab.Within(t, 2*testlab.Patience, "the "+direction+" probe", func() bool { return arrived.Load() > 0 })
		}
	})
}

// losslessly runs f beside a fast ping that the rules allow.
func (g *firewallHost) losslessly(t *testing.T, f func()) {
	t.Helper()
	g.near.AwaitPing(g.web.IP)
	g.member.AwaitPing(g.web.IP)
	ping := pings{"local": g.near.StartPing(g.web.IP, pingInterval), "vxlan": g.member.StartPing(g.web.IP, pingInterval)}
	ping.flow()
	f()
	ping.stop(t, 0)
}

// change makes a request of the server, and waits until the switch has acted on it.
func (g *firewallHost) change(request func()) {
	before := g.Flows("br-int")
	request()
	testlab.Eventually(g.T, "the flows to change", func() bool { return !slices.Equal(before, g.Flows("br-int")) })
	g.Settle()
}

func (g *firewallHost) takeOver(t *testing.T) {
	g.losslessly(t, func() {
		predicted := g.DryRun()
		g.StopPython()
		g.StartOurs()
		g.AwaitActive(g.web.PortID, g.near.PortID, g.strict.PortID, g.stateless.PortID, g.open.PortID)
		predicted.Compare(t, g.Switch)
		g.Settle()
	})
	if _, left := agentlab.ByAuthor(g.Flows("br-int")); len(left) > 0 {
		t.Errorf("flows of the Python agent are left: %q", left)
	}
}

// handBack has the Python agent revoke a rule, and then takes over again. What ours left behind must not bring it back.
func (g *firewallHost) handBack(t *testing.T) {
	doomed, spared := connection{over4(g.stranger), over4(g.web), tcpPort(81)}, connection{over4(g.stranger), over4(g.web), tcpPort(80)}
	rule := g.Server.CreateRule(allowTCP(81, cloudlab.Rule{GroupID: g.webGroup}))
	doomed.establish(t)
	g.Ours.Stop()
	g.StartPython()()
	g.AwaitHandBack()
	doomed.establish(t)
	g.Server.Delete("security-group-rules", rule.ID)
	testlab.Eventually(t, "the Python agent to shut the port", func() bool { return !attemptAll(t, doomed)[0] })
	g.AwaitPythonRest()
	g.takeOver(t)
	spared.establish(t)
	if attemptAll(t, doomed)[0] {
		t.Error("a rule that was deleted between two takeovers is in force")
	}
}

func (g *firewallHost) unrelatedRule(t *testing.T) {
	before := g.Flows("br-int")
	g.losslessly(t, func() {
		var r cloudlab.Rule
		g.change(func() {
			r = g.Server.CreateRule(allowPorts("udp", 10, 999, cloudlab.Rule{GroupID: g.webGroup, RemoteGroupID: g.strictGroup}))
		})
		g.change(func() { g.Server.Delete("security-group-rules", r.ID) })
	})
	if diff := cmp.Diff(before, g.Flows("br-int")); diff != "" {
		t.Errorf("the rule left a trace:\n%s", diff)
	}
}

// revoke checks that a request stops one open connection and new ones like it, and spares another.
func (g *firewallHost) revoke(t *testing.T, doomed, spared connection, request func()) {
	t.Helper()
	ended, kept := doomed.establish(t), spared.establish(t)
	g.change(request)
	assertOpen(t, kept)
	if echoed(ended, 0, attemptLimit) || attemptAll(t, doomed)[0] {
		t.Errorf("%s still reaches %s", doomed.from.addr, doomed.target())
	}
	assertOpen(t, kept, spared.establish(t))
}

func (g *firewallHost) deleteRule(t *testing.T) {
	doomed, spared := connection{over4(g.stranger), over4(g.web), tcpPort(81)}, connection{over4(g.member), over4(g.web), tcpPort(81)}
	wide := g.Server.CreateRule(allowTCP(81, cloudlab.Rule{GroupID: g.webGroup}))
	doomed.establish(t)
	g.change(func() {
		g.Server.CreateRule(allowTCP(81, cloudlab.Rule{GroupID: g.webGroup, RemoteGroupID: g.clients}))
	})
	g.revoke(t, doomed, spared, func() { g.Server.Delete("security-group-rules", wide.ID) })
}

// removeMember uses a group that has members only on the other host.
func (g *firewallHost) removeMember(t *testing.T) {
	doomed, spared := connection{over4(g.member), over4(g.web), tcpPort(8000)}, connection{over4(g.member), over4(g.web), tcpPort(5432)}
	admins := g.Server.CreateSecurityGroup(cloudlab.SecurityGroup{}).ID
	join := func(groups ...string) { g.Server.UpdatePort(g.member.PortID, cloudlab.Port{SecurityGroups: groups}) }
	g.change(func() { g.Server.CreateRule(allowTCP(8000, cloudlab.Rule{GroupID: g.webGroup, RemoteGroupID: admins})) })
	before := g.Flows("br-int")
	join(g.clients, admins)
	g.revoke(t, doomed, spared, func() { join(g.clients) })
	if diff := cmp.Diff(before, g.Flows("br-int")); diff != "" {
		t.Errorf("the member left a trace:\n%s", diff)
	}
	// The server deletes the rule with the group that it names.
	g.change(func() { g.Server.Delete("security-groups", admins) })
}

func (g *firewallHost) removeAddress(t *testing.T) {
	doomed, spared := connection{g.inPrefix, over4(g.web), tcpPort(873)}, connection{g.listed, over4(g.web), tcpPort(873)}
	g.Server.AddAddresses(g.addressGroup, "203.0.113.100/31")
	g.revoke(t, doomed, spared, func() { g.Server.RemoveAddresses(g.addressGroup, "203.0.113.100/31") })
}

// tradeGroups has the Source forget a group while the port's flows still use it.
func (g *firewallHost) tradeGroups(t *testing.T) {
	var groups [2]string
	for i := range groups {
		groups[i] = g.Server.CreateSecurityGroup(cloudlab.SecurityGroup{}, cloudlab.Rule{Protocol: "icmp", RemoteGroupID: g.clients}).ID
	}
	join := func(group string) {
		g.change(func() { g.Server.UpdatePort(g.near.PortID, cloudlab.Port{SecurityGroups: []string{g.clients, group}}) })
	}
	join(groups[0])
	g.member.AwaitPing(g.near.IP)
	ping := pings{"vxlan": g.member.StartPing(g.near.IP, pingInterval)}
	ping.flow()
	join(groups[1])
	ping.stop(t, 0)
}

func (g *firewallHost) killAgent(t *testing.T) {
	g.losslessly(t, func() {
		g.Ours.Kill()
		g.StartOurs()
		g.AwaitActive(g.web.PortID, g.near.PortID, g.strict.PortID, g.stateless.PortID, g.open.PortID)
	})
	if added, deleted := g.Written(); added+deleted > 0 {
		t.Errorf("the restart added %d flows and deleted %d", added, deleted)
	}
}
