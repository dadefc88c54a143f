package neutron_test

import (
	"bytes"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

const (
	// Every network has the same prefixes, so that only the agents keep them apart. Made-up guests use the
	// gateway's address, .1, or those above this prefix, which Neutron gives to no port.
	prefix, prefix6 = "203.0.113.0/25", "2001:db8:1::/64"
	pingInterval    = 10 * time.Millisecond
)

var (
	tunnelTypes = []string{"vxlan", "gre", "geneve"}
	allTypes    = []string{"vxlan", "gre", "geneve", "vlan", "flat"}
)

// span is a network with a guest on each of two hosts.
type span struct {
	cloudlab.Network
	a, b *cloudlab.Guest
}

// pair is two hosts, and a span of each of some types between them.
type pair struct {
	a, b   *host
	server *cloudlab.Controller
	spans  []span
}

// flatNetwork is made once, as a physical network has room for only one.
var flatNetwork cloudlab.Network

func addNetwork(c *cloudlab.Controller, kind string) cloudlab.Network {
	if kind != "flat" {
		return c.AddNetwork(cloudlab.Network{Type: kind}, prefix)
	}
	if flatNetwork.ID == "" {
		flatNetwork = c.AddNetwork(cloudlab.Network{Type: kind, Physical: cloudlab.Physnet2}, prefix)
	}
	return flatNetwork
}

// mixedPair has our agent on host a and the Python agent on host b.
func mixedPair(l *cloudlab.Lab, config cloudlab.AgentConfig, types ...string) *pair {
	p := &pair{a: addHost(l, config), b: addHost(l, config), server: l.Controller}
	started := p.b.StartPython()
	p.a.StartOurs()
	p.addNetworks(types)
	started()
	p.boot()
	return p
}

// ownPair has our agent on both hosts, and is far quicker to make.
func ownPair(l *cloudlab.Lab, config cloudlab.AgentConfig, types ...string) *pair {
	p := &pair{a: addHost(l, config), b: addHost(l, config), server: l.Controller}
	p.a.StartOurs()
	p.b.StartOurs()
	p.addNetworks(types)
	p.boot()
	return p
}

func (p *pair) addNetworks(types []string) {
	for _, kind := range types {
		p.spans = append(p.spans, span{Network: addNetwork(p.server, kind)})
	}
}

func (p *pair) boot() {
	for i := range p.spans {
		s := &p.spans[i]
		s.a, s.b = p.a.Boot(s.Network, cloudlab.Port{}), p.b.Boot(s.Network, cloudlab.Port{})
	}
	for _, s := range p.spans {
		p.awaitActive(s.a, s.b)
	}
	p.awaitTraffic()
}

func (p *pair) awaitActive(guests ...*cloudlab.Guest) {
	for _, g := range guests {
		p.server.AwaitStatus(g.PortID, "ACTIVE")
	}
}

// on returns the span of a type.
func (p *pair) on(kind string) span {
	return p.spans[slices.IndexFunc(p.spans, func(s span) bool { return s.Type == kind })]
}

// awaitTraffic waits until every span carries broadcast and unicast both ways.
func (p *pair) awaitTraffic() {
	for _, s := range p.spans {
		awaitBroadcast(p.a.T, s.a, s.b)
		awaitBroadcast(p.a.T, s.b, s.a)
		s.a.AwaitPing(s.b.IP)
	}
}

// pings is a fast ping across each span.
type pings map[string]*cloudlab.Pinger

func (p *pair) startPings() pings {
	all := pings{}
	for _, s := range p.spans {
		s.a.AwaitPing(s.b.IP)
		all[s.Type] = s.a.StartPing(s.b.IP, pingInterval)
	}
	all.flow()
	return all
}

// flow waits until some more requests have been answered.
func (all pings) flow() {
	for _, ping := range all {
		ping.AwaitReplies(10)
	}
}

// stop fails the test if a ping lost more than an outage of this length would cost it.
func (all pings) stop(t *testing.T, outage time.Duration) {
	t.Helper()
	all.flow()
	for kind, ping := range all {
		switch got := ping.Stop(); {
		case time.Duration(got.Lost)*pingInterval > outage || got.Duplicates > 0:
			t.Errorf("ping on the %s network: %+v", kind, got)
		case got.Lost > 0:
			t.Logf("ping on the %s network: %+v", kind, got)
		}
	}
}

func broadcast(from *cloudlab.Guest) []byte {
	return testlab.TCP(from.Endpoint(), testlab.Everyone, 67)
}

func copyOf(sent []byte) func([]byte) bool {
	return func(frame []byte) bool { return testlab.Find([][]byte{frame}, sent) != nil }
}

// awaitBroadcast repeats a broadcast until one arrives.
func awaitBroadcast(t testlab.T, from, to *cloudlab.Guest) {
	heard, frame := to.Link().Capture(), broadcast(from)
	testlab.Within(t, 2*testlab.Patience, fmt.Sprintf("a broadcast from %s to reach %s", from.Name, to.Name), func() bool {
		from.Link().Inject(frame)
		return testlab.Find(heard.Frames(), frame) != nil
	})
}

// deliver sends a frame once, and returns it as it arrives.
func deliver(from, to cloudlab.Link, frame []byte) []byte {
	heard := to.Capture()
	from.Inject(frame)
	return heard.Await(fmt.Sprintf("a frame from %s to reach %s", from.Node.Name, to.Node.Name), copyOf(frame))
}

// passes reports whether a frame gets through, going by a later one from the same guest that must.
func passes(from, to *cloudlab.Guest, frame []byte) bool {
	heard := to.Link().Capture()
	from.Link().Inject(frame)
	// The switch may reorder frames that it reads together, but not past a whole round.
	for range 2 {
		deliver(from.Link(), to.Link(), broadcast(from))
	}
	return testlab.Find(heard.Frames(), frame) != nil
}

// assertShut checks that guests can neither send nor receive, while the span's own broadcasts pass.
func assertShut(t *testing.T, s span, guests ...*cloudlab.Guest) {
	t.Helper()
	var sent [][]byte
	heard := map[*cloudlab.Guest]*cloudlab.Capture{s.a: s.a.Link().Capture(), s.b: s.b.Link().Capture()}
	for _, g := range guests {
		heard[g] = g.Link().Capture()
	}
	for _, g := range guests {
		sent = append(sent, broadcast(g), testlab.Tagged(broadcast(g), 4095))
		g.Link().Inject(sent[len(sent)-2:]...)
	}
	for range 2 {
		deliver(s.a.Link(), s.b.Link(), broadcast(s.a))
		deliver(s.b.Link(), s.a.Link(), broadcast(s.b))
	}
	for g, capture := range heard {
		frames := capture.Frames()
		if slices.Contains(guests, g) && len(frames) > 0 {
			t.Errorf("%s should be shut, and received %x", g.Name, frames[0])
		}
		if slices.ContainsFunc(sent, func(frame []byte) bool { return testlab.Find(frames, frame) != nil }) {
			t.Errorf("%s heard a guest that should be shut", g.Name)
		}
	}
}

// advertisement returns an unsolicited neighbour advertisement.
func advertisement(from testlab.Endpoint, target netip.Addr) []byte {
	return testlab.Advertisement(from.At(target), testlab.AllNodes, target, 0)
}

// outer describes a frame on the underlay or a physical network: its kind of segment, the segment's id, and for
// a tunnel the endpoint that it goes to.
func outer(frame []byte) (kind string, id int, to netip.Addr) {
	for _, layer := range testlab.Decode(frame).Layers() {
		switch l := layer.(type) {
		case *layers.IPv4:
			to, _ = netip.AddrFromSlice(l.DstIP)
		case *layers.IPv6:
			to, _ = netip.AddrFromSlice(l.DstIP)
		case *layers.Dot1Q:
			return "vlan", int(l.VLANIdentifier), netip.Addr{}
		case *layers.VXLAN:
			return "vxlan", int(l.VNI), to
		case *layers.GRE:
			return "gre", int(l.Key), to
		case *layers.Geneve:
			return "geneve", int(l.VNI), to
		}
	}
	return "flat", 0, netip.Addr{}
}

// endpointsOf sends a frame from a guest and returns, sorted, the endpoints that it was tunnelled to.
func endpointsOf(from *cloudlab.Guest, frame []byte) (endpoints []netip.Addr) {
	underlay := from.Host.Link(cloudlab.Underlay)
	heard := underlay.Capture()
	from.Link().Inject(frame)
	for range 2 {
		deliver(from.Link(), underlay, broadcast(from))
	}
	for _, tunnelled := range heard.Matching(copyOf(frame)) {
		_, _, to := outer(tunnelled)
		endpoints = append(endpoints, to)
	}
	slices.SortFunc(endpoints, netip.Addr.Compare)
	return endpoints
}

// arpReplyFrom matches an ARP reply with a remote guest's addresses.
func arpReplyFrom(remote testlab.Endpoint) func([]byte) bool {
	return func(frame []byte) bool {
		arp := testlab.Layer[*layers.ARP](frame)
		return arp != nil && arp.Operation == layers.ARPReply &&
			bytes.Equal(arp.SourceHwAddress, remote.MAC[:]) && bytes.Equal(arp.SourceProtAddress, remote.IP.AsSlice())
	}
}

// answeredLocally reports whether a guest's ARP request for a remote guest stays on its host, and then awaits the reply.
func answeredLocally(from *cloudlab.Guest, remote testlab.Endpoint) bool {
	heard := from.Link().Capture()
	if len(endpointsOf(from, testlab.ARP(from.Endpoint(), remote.IP))) > 0 {
		return false
	}
	heard.Await("the responder's answer for "+remote.IP.String(), arpReplyFrom(remote))
	return true
}
