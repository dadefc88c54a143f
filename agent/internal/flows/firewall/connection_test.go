package firewall

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

func udpIn(port uint16, ipv6 bool) rule {
	return rule{Direction: resource.Ingress, IPv6: ipv6, Protocol: protoUDP, PortMin: port, PortMax: port}
}

func TestRepliesAndRelated(t *testing.T) {
	t.Parallel()
	h := newHost(t, Options{})
	h.setGroup("client", anyOut, anyOut6)
	h.wire(guest(1, "client"), guest(2, "client"))
	var open []packet
	for _, addressed := range []func(int) end{end4, end6} {
		a, b, far, router := addressed(1), addressed(2), addressed(20), addressed(21)
		h.blocked("a reply with no request", h.open(a, far, protoUDP, 53).reply())
		h.blocked("an error about nothing", unreachable(router, h.open(a, far, protoUDP, 53)))
		p := h.connect(a, far, 80)
		h.expect("an error from a router on the way", unreachable(router, p), "p1")
		stray := unreachable(router, p)
		stray.dst.mac = b.mac
		h.blocked("that error, sent to a neighbour", stray)
		open = append(open, p)
	}
	h.apply(h.setGroup("client"))
	for _, p := range open {
		h.ended("the connection", p)
		h.blocked("an error about the ended connection", unreachable(p.dst, p))
	}
	if marked := strings.Count(h.sw.Appctl("dpctl/dump-conntrack", "zone=1"), "mark=1"); marked != len(open) {
		t.Errorf("%d connections bear Neutron's mark for ended ones, want %d", marked, len(open))
	}
	h.apply(h.setGroup("client", anyOut, anyOut6))
	for _, p := range open {
		h.alive("the connection, with its rule back", p)
		h.passes("an error about it", unreachable(p.dst, p))
	}
}

// The log extension asks so. Here a first fragment for which the group says yes also goes to p5.
func TestObserversGetAGroupsVerdictOnFragments(t *testing.T) {
	t.Parallel()
	h := newHost(t, Options{})
	h.setGroup("dns", udpIn(53, false))
	h.wire(guest(1, "dns"))
	observers, err := extensions.WithVerdicts(entry(pipeline.FirewallAccepted, 9, nil, to(200)), 0, "dns")
	h.must(err)
	for _, f := range append(observers, entry(200, 9, match(flow.Reg(0, 1)), flow.Output{Port: 5})) {
		h.sw.Ofctl("add-flow", "br-int", f.String())
	}
	datagram := h.open(end4(20), end4(1), protoUDP, 53)
	if got := h.receivers(uplink, datagram.fragments()...); !slices.Equal(got, []string{"p1", "p5 (1 frames)"}) {
		t.Errorf("received by %v", got)
	}
}

func TestFragmentsMeetARulesPrefix(t *testing.T) {
	t.Parallel()
	h := newHost(t, Options{})
	in, out := udpIn(53, false), udpIn(53, false)
	out.Direction = resource.Egress
	in.RemotePrefix, out.RemotePrefix = netip.PrefixFrom(end4(20).ip, 32), netip.PrefixFrom(end4(21).ip, 32)
	h.setGroup("dns", in, out)
	h.wire(guest(1, "dns"))
	for _, ends := range [][2]end{{end4(20), end4(1)}, {end4(1), end4(21)}} {
		p := h.open(ends[0], ends[1], protoUDP, 53)
		h.expectFrames("the rule's peer", ends[0].port, p.fragments(), ends[1].port)
		h.expectFrames("the reply", ends[1].port, p.reply().fragments(), ends[0].port)
	}
	h.expectFrames("from another", uplink, h.open(end4(21), end4(1), protoUDP, 53).fragments())
	h.expectFrames("to another", "p1", h.open(end4(1), end4(20), protoUDP, 53).fragments())
}

func TestFragments(t *testing.T) {
	t.Parallel()
	h := newHost(t, Options{})
	h.setGroup("dns", udpIn(53, false), udpIn(53, true))
	h.setGroup("out", anyOut, anyOut6)
	h.setGroup("stateless", anyOut, anyOut6, rule{Direction: resource.Ingress, Protocol: protoUDP, PortMax: 10})
	h.wire(guest(1, "dns"), guest(2, "out"), guest(3, "stateless"))
	for i, addressed := range []func(int) end{end4, end6} {
		for _, client := range []end{addressed(20), addressed(2), addressed(3)} {
			p := h.open(client, addressed(1), protoUDP, 53)
			h.expectFrames("an allowed port", client.port, p.fragments(), "p1")
			if client != addressed(3) {
				h.expectFrames("the reply", "p1", p.reply().fragments(), client.port)
			}
			h.expectFrames("another port", client.port, h.open(client, addressed(1), protoUDP, 54).fragments())
		}
		for _, rogue := range []end{addressed(2), addressed(3)} {
			offer := packet{src: rogue, dst: addressed(20), protocol: protoUDP, sport: dhcpVersions[i].server, dport: dhcpVersions[i].client}
			h.expectFrames("a DHCP server's answer", rogue.port, offer.fragments())
		}
	}
	p := h.open(end4(20), end4(1), protoUDP, 53)
	h.passes("a request", p)
	h.passes("its reply", p.reply())
	h.expectFrames("an established connection", uplink, p.fragments(), "p1")
	h.apply(h.setGroup("dns"))
	h.expectFrames("an ended connection", uplink, p.fragments())
	h.expectFrames("its reply", "p1", p.reply().fragments())
	h.passes("a stateless range from port 0", h.open(end4(20), end4(3), protoUDP, 5))
	h.expectFrames("fragments, whose ports read as 0", uplink, h.open(end4(20), end4(3), protoUDP, 54).fragments())
}

func TestZonesKeepNetworksApart(t *testing.T) {
	t.Parallel()
	h := newHost(t, Options{})
	h.setGroup("client", anyOut)
	twin := guest(1, "client")
	twin.ID, twin.NetworkID, twin.OFPort, twin.LocalVLAN = "twin", "net2", 2, 2
	h.wire(guest(1, "client"), twin)

	p := h.open(end4(1), end4(20), protoUDP, 53)
	h.passes("the request", p)
	q := p
	q.src.port, q.dst.vlan = "p2", 2
	h.blocked("the reply, on the other network", q.reply())
	h.expect("the reply", p.reply(), "p1")
	h.expect("the same request on the other network", q, uplink)
	h.expect("its reply", q.reply(), "p2")
}

func TestStatelessGroups(t *testing.T) {
	t.Parallel()
	h := newHost(t, Options{})
	h.setGroup("stateless", tcpIn(80))
	h.wire(guest(1, "stateless"))
	p := h.open(end4(20), end4(1), protoTCP, 80)
	h.passes("the request", p)
	h.blocked("a reply with no rule of its own", p.reply())
	h.apply(h.setGroup("stateless", tcpIn(80), anyOut))
	h.passes("a reply with a rule", p.reply())
	if got := h.sw.Appctl("dpctl/dump-conntrack"); got != "" {
		t.Errorf("a stateless port left entries in conntrack: %s", got)
	}
}

// S1, S3, S4 and S5.
func TestRemovalEndsOnlyWhatItAllowed(t *testing.T) {
	t.Parallel()
	h := newHost(t, Options{})
	server, both, onlyRed, onlyBlue, local := end4(1), end4(20), end4(21), end4(22), end4(2)
	h.setMembers("red", both, onlyRed, local)
	h.setMembers("blue", both, onlyBlue)
	h.setGroup("one", from("red", tcpIn(80)), tcpIn(22), anyOut)
	h.setGroup("two", from("blue", tcpIn(80)))
	h.setGroup("client", anyOut)
	h.wire(guest(1, "one", "two"), guest(2, "client"))
	viaBoth, viaRed, viaBlue := h.connect(both, server, 80), h.connect(onlyRed, server, 80), h.connect(onlyBlue, server, 80)
	viaLocal, ssh := h.connect(local, server, 80), h.connect(both, server, 22)
	h.blocked("a stranger", h.open(end4(23), server, protoTCP, 80))

	bundles := h.bridge.Counters().Bundles
	h.apply(h.setGroup("one", from("red", tcpIn(80)), tcpIn(22), anyOut, tcpIn(443)))
	if c := h.bridge.Counters(); c.Bundles != bundles+1 || c.Deleted != 0 {
		t.Errorf("an unrelated rule took %d bundles and %d deletions, want 1 and 0", c.Bundles-bundles, c.Deleted)
	}

	h.apply(h.setMembers("red", both, onlyRed))
	h.ended("a local member that left", viaLocal)
	h.alive("a member that stayed", viaRed)

	h.apply(h.setGroup("one", tcpIn(22), anyOut))
	h.ended("the deleted rule's connection", viaRed)
	h.alive("one that the other group allows too", viaBoth)
	h.alive("the other group's", viaBlue)
	if strings.Contains(h.dump(), onlyRed.ip.String()) {
		t.Error("the members of a group that no rule names still have flows")
	}

	h.apply(h.setMembers("blue"))
	h.ended("a member of a deleted group", viaBlue)
	h.alive("another rule's connection", ssh)
	h.wire(guest(1, "two"))
	h.ended("a connection of a group that the port left", ssh)
}

func TestNewPortInheritsNoConnection(t *testing.T) {
	t.Parallel()
	h := newHost(t, Options{})
	h.setGroup("client", anyOut)
	old := guest(1, "client")
	old.AllowedAddressPairs = []resource.AddressPair{{MAC: old.MAC, Prefix: netip.MustParsePrefix("198.51.100.0/24")}}
	h.wire(old, unfiltered(2))
	src := end4(1).at("198.51.100.7")
	far, near := h.connect(src, end4(20), 80), h.connect(src, end4(2), 80)

	h.unwire(old.ID)
	old.ID = "successor"
	h.wire(old)
	h.blocked("a reply from another host to the old port", far.reply())
	h.blocked("a reply from this host to the old port", near.reply())
	h.passes("the new port takes the connection up", far)
	h.passes("and then has its replies", far.reply())
}

func TestGuestRoutesForItsNeighbour(t *testing.T) {
	t.Parallel()
	h := newHost(t, Options{})
	h.setGroup("client", anyOut)
	h.setGroup("router", anyIn, anyOut)
	router := guest(2, "router")
	router.AllowedAddressPairs = []resource.AddressPair{{MAC: router.MAC, Prefix: netip.MustParsePrefix("0.0.0.0/0")}}
	h.wire(guest(1, "client"), router)

	first := h.open(end4(1), end4(2).at("203.0.113.1"), protoUDP, 53)
	second := first
	second.src, second.dst = end4(2).at("192.0.2.1"), end4(20).at("203.0.113.1")
	for range 2 {
		h.passes("to the router", first)
		h.passes("from the router", second)
		h.passes("back to the router", second.reply())
		h.passes("back to the client", first.reply())
	}
}
