package firewall

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// The evaluator: what security groups mean, with no thought of flows.

func (c *cloud) isPeer(r rule, peer end) bool {
	switch {
	case r.RemoteGroupID != "":
		return slices.ContainsFunc(c.members[r.RemoteGroupID], func(m resource.AddressPair) bool {
			return m.Prefix.Contains(peer.ip) && (m.Prefix.Bits() > 0 || m.MAC == peer.mac)
		})
	case r.RemoteAddressGroupID != "":
		return slices.ContainsFunc(c.addresses[r.RemoteAddressGroupID], func(p netip.Prefix) bool { return p.Contains(peer.ip) })
	}
	return !r.RemotePrefix.IsValid() || r.RemotePrefix.Contains(peer.ip)
}

func (h *host) allows(port pipeline.Port, d resource.Direction, p packet) bool {
	peer := p.src
	if d == resource.Egress {
		peer = p.dst
	}
	if h.Hybrid && d == resource.Egress && p.protocol == protoICMPv6 {
		return true
	}
	for _, id := range port.SecurityGroups {
		for _, r := range h.groups[id].Rules {
			if r.Direction == d && r.IPv6 == peer.ip.Is6() && h.isPeer(r, peer) &&
				(r.Protocol == 0 || r.Protocol == p.protocol) &&
				(r.PortMax == 0 || r.PortMin <= p.dport && p.dport <= r.PortMax) &&
				(!r.ICMPType.Set || r.ICMPType.Value == p.kind) && (!r.ICMPCode.Set || r.ICMPCode.Value == p.code) {
				return true
			}
		}
	}
	return false
}

// verdict says whether a connection's first packet, or its reply, gets through both ends' filters.
func (h *host) verdict(first packet, reply bool) bool {
	side := func(e end, asFirst, asReply resource.Direction) bool {
		port, local := h.ports["port"+e.port[1:]]
		if !local || !port.PortSecurity {
			return true
		}
		stateful := slices.ContainsFunc(port.SecurityGroups, func(id string) bool { return h.groups[id].Stateful })
		if reply && (!stateful || h.Hybrid && asReply == resource.Egress && first.protocol == protoICMPv6) {
			return h.allows(port, asReply, first.reply())
		}
		return h.allows(port, asFirst, first)
	}
	return side(first.src, resource.Egress, resource.Ingress) && side(first.dst, resource.Ingress, resource.Egress)
}

// dice makes random ports, groups and packets from few enough values that they often meet.
type dice struct {
	*rand.Rand
	rules int
	// last is the latest packet.
	last     packet
	portless set.Set[portless]
}

// portless is a connection that only its addresses tell from others.
type portless struct {
	src, dst netip.Addr
	protocol uint8
}

const protoGRE = 47

func newDice(seed uint64) *dice {
	return &dice{Rand: rand.New(rand.NewPCG(seed, 1)), portless: set.Of[portless]()}
}

func pick[T any](d *dice, from ...T) T { return from[d.IntN(len(from))] }

var (
	groupIDs  = []string{"a", "b", "c", "stateless-d", "stateless-e"}
	remoteIDs = []string{"a", "b", "far"}
)

func (d *dice) end(ipv6 bool) end {
	n := pick(d, 1, 2, 3, 4, 5, 17, 18, 130)
	if ipv6 {
		return end6(n)
	}
	return end4(n)
}

func (d *dice) prefix(ipv6 bool) netip.Prefix {
	ip := d.end(ipv6).ip
	return netip.PrefixFrom(ip, ip.BitLen()-pick(d, 0, 0, 1, 2, 5, 8)).Masked()
}

func (d *dice) port() uint16 { return pick[uint16](d, 1, 22, 79, 80, 81, 1023, 1024, 40000, 65535) }

func (d *dice) service(ipv6 bool) (protocol, kind uint8) {
	protocol, kind = pick[uint8](d, protoTCP, protoTCP, protoUDP, protoICMP, protoSCTP, protoGRE), pick[uint8](d, 8, 13)
	if protocol == protoICMP && ipv6 {
		return protoICMPv6, 128
	}
	return protocol, kind
}

func (d *dice) rule() rule {
	d.rules++
	r := rule{ID: fmt.Sprint(d.rules), Direction: pick(d, resource.Ingress, resource.Egress), IPv6: d.IntN(3) == 0}
	if protocol, kind := d.service(r.IPv6); d.IntN(4) > 0 {
		r.Protocol = protocol
		switch {
		case d.IntN(4) == 0 || protocol == protoGRE:
		case protocol == protoICMP || protocol == protoICMPv6:
			r.ICMPType = resource.OptionalByte{Value: pick(d, kind, kind, 0), Set: true}
			r.ICMPCode = pick(d, resource.OptionalByte{}, resource.OptionalByte{Set: true}, resource.OptionalByte{Value: 1, Set: true})
		default:
			a, b := d.port(), d.port()
			r.PortMin, r.PortMax = min(a, b), max(a, b)
		}
	}
	switch d.IntN(5) {
	case 0:
		r.RemotePrefix = d.prefix(r.IPv6)
	case 1, 2:
		r.RemoteGroupID = pick(d, remoteIDs...)
	case 3:
		r.RemoteAddressGroupID = pick(d, remoteIDs...)
	}
	return r
}

func (d *dice) changeGroup(c *cloud, id string) source.Change {
	g, known := c.groups[id]
	rules := slices.DeleteFunc(slices.Clone(g.Rules), func(rule) bool { return d.IntN(3) == 0 })
	if len(rules) > 0 && d.IntN(2) == 0 {
		// A file can change a rule and keep its id.
		edited := d.rule()
		edited.ID = rules[0].ID
		rules[0] = edited
	}
	for len(rules) < 10 {
		rules = append(rules, d.rule())
	}
	change := c.setGroup(id, rules...)
	if known && d.IntN(5) == 0 {
		c.groups[id] = source.SecurityGroup{ID: id, Stateful: !g.Stateful, Rules: rules}
	}
	return change
}

func (d *dice) changeRemote(c *cloud, id string) source.Change {
	c.members[id], c.addresses[id] = nil, nil
	for range d.IntN(10) {
		ipv6 := d.IntN(3) == 0
		m := resource.AddressPair{MAC: d.end(ipv6).mac, Prefix: d.prefix(ipv6)}
		if d.IntN(6) == 0 {
			m.Prefix = netip.PrefixFrom(m.Prefix.Addr(), 0).Masked()
		}
		c.members[id], c.addresses[id] = append(c.members[id], m), append(c.addresses[id], d.prefix(ipv6))
	}
	return source.Change{Members: []string{id}, AddressGroups: []string{id}}
}

func (d *dice) guest(n int) pipeline.Port {
	if d.IntN(6) == 0 {
		return unfiltered(n)
	}
	ids := pick(d, groupIDs[:3], groupIDs[:3], groupIDs[3:], groupIDs)
	return guest(n, slices.DeleteFunc(slices.Clone(ids), func(string) bool { return d.IntN(3) == 0 })...)
}

func (d *dice) cloud(c *cloud) {
	for _, id := range groupIDs {
		d.changeGroup(c, id)
	}
	for _, id := range remoteIDs {
		d.changeRemote(c, id)
	}
}

func (d *dice) change(c *cloud) source.Change {
	if d.IntN(2) == 0 {
		return d.changeRemote(c, pick(d, remoteIDs...))
	}
	return d.changeGroup(c, pick(d, groupIDs...))
}

// packet returns the first packet of a new connection. Half of them differ from the last in just one way,
// as it is those that a cached flow is likeliest to take for the same.
func (d *dice) packet(h *host) packet {
	for {
		ipv6 := d.IntN(3) == 0
		alike := d.last.src.ip.IsValid() && d.IntN(2) == 0
		if alike {
			ipv6 = d.last.src.ip.Is6()
		}
		protocol, kind := d.service(ipv6)
		p := h.open(d.end(ipv6), d.end(ipv6), protocol, d.port())
		p.kind = kind
		if alike {
			p = d.blend(d.last, p)
		}
		if p.src.port != p.dst.port && d.isNew(p) {
			d.last = p
			return p
		}
	}
}

// blend returns p with other's source port, and one more thing of other's.
func (d *dice) blend(p, other packet) packet {
	p.sport = other.sport
	switch d.IntN(4) {
	case 0:
		p.src = other.src
	case 1:
		p.dst = other.dst
	case 2:
		p.protocol, p.kind = other.protocol, other.kind
	default:
		p.dport = other.dport
	}
	return p
}

// isNew is false for a second packet between two addresses if conntrack may not know its protocol's ports.
func (d *dice) isNew(p packet) bool {
	if p.protocol != protoSCTP && p.protocol != protoGRE {
		return true
	}
	forth, back := portless{p.src.ip, p.dst.ip, p.protocol}, portless{p.dst.ip, p.src.ip, p.protocol}
	seen := d.portless.Has(forth) || d.portless.Has(back)
	d.portless.Add(forth)
	return !seen
}

// claim returns a frame in which a guest speaks for an address, and whether that and the MAC are its own.
func (d *dice) claim(n int) (frame []byte, honest bool) {
	owner, sender := pick(d, n, n, 1+n%guestPorts, 99), pick(d, n, n, n, 99)
	mac, target := macOf(sender), end6(owner).ip
	switch d.IntN(4) {
	case 0:
		frame = arp(end4(owner).tagged(0).as(mac), broadcast, 0x0806)
	case 1:
		frame = discovery(end6(n).as(mac).at("::"), allNodes, neighbourSolicitation, target).frame()
	default:
		frame = discovery(end6(n).as(mac), allNodes, neighbourAdvertisement, target).frame()
	}
	return frame, owner == n && sender == n
}

// The packets follow each other through the datapath's cache, which is never emptied.
func TestSwitchAgreesWithEvaluator(t *testing.T) {
	for seed := range uint64(10) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			h, d := newHostWith(t, hostOptions{Options: Options{Hybrid: seed >= 8}, direct: seed%2 == 1}), newDice(seed)
			d.cloud(h.cloud)
			for n := 1; n <= guestPorts; n++ {
				h.wire(d.guest(n))
			}
			counts := map[string]int{}
			check := func(kind string, first packet, reply bool) bool {
				p, want := first, h.verdict(first, reply)
				if reply {
					p = first.reply()
				}
				if got := h.arrives(p); got != want {
					t.Fatalf("%s packet %+v: delivered %v, want %v\nports %+v\nintent %+v", kind, p, got, want, h.ports, h.cloud)
				}
				counts[fmt.Sprint(kind, " ", want)]++
				return want
			}
			checkClaim := func(n int) {
				frame, honest := d.claim(n)
				want := honest || !h.ports[guest(n).ID].PortSecurity
				if got := slices.Contains(h.receivers(end4(n).port, frame), uplink); got != want {
					t.Fatalf("frame %x of guest %d: delivered %v, want %v", frame, n, got, want)
				}
				counts[fmt.Sprint("claim ", want)]++
			}
			for range 12 {
				var open []packet
				for range 30 {
					p := d.packet(h)
					if check("first", p, false) && check("reply", p, true) && h.tracks(p) && p.protocol != protoSCTP {
						p.syn, p.ack = false, true
						open = append(open, p)
					}
				}
				for range 10 {
					checkClaim(1 + d.IntN(guestPorts))
				}
				for range 3 {
					h.apply(d.change(h.cloud))
				}
				h.wire(d.guest(1 + d.IntN(guestPorts)))
				for _, p := range open {
					check("later reply", p, true)
					check("later", p, false)
				}
			}
			for _, kind := range []string{"first", "reply", "later", "later reply", "claim"} {
				if counts[kind+" true"] == 0 || counts[kind+" false"] == 0 && kind != "reply" {
					t.Errorf("the %s packets all had one verdict: %v", kind, counts)
				}
			}
			lookups := cacheHits.FindStringSubmatch(h.sw.Appctl("dpctl/show"))
			if lookups == nil || lookups[1] == "0" {
				t.Errorf("no packet met a cached flow: %q", lookups)
			}
			t.Log(counts, lookups)
		})
	}
}

var cacheHits = regexp.MustCompile(`lookups: hit:(\d+)`)

// tracks reports whether a stateful port is at either end, so that conntrack knows the connection.
func (h *host) tracks(p packet) bool {
	return slices.ContainsFunc([]end{p.src, p.dst}, func(e end) bool {
		return slices.ContainsFunc(h.ports["port"+e.port[1:]].SecurityGroups, func(id string) bool { return h.groups[id].Stateful })
	})
}

// wanted is the text of the flows in each scope.
type wanted map[cookie.Scope][]string

func (w wanted) set(updates ...pipeline.Update) {
	for _, u := range updates {
		delete(w, u.Scope)
		for _, f := range u.Flows {
			w[u.Scope] = append(w[u.Scope], f.String())
		}
	}
}

func (w wanted) setPort(d *Planner, p pipeline.Port) {
	w.set(pipeline.Update{Scope: pipeline.PortScope(p.ID), Flows: d.SetPort(p)})
}

func TestIncrementalEqualsAfresh(t *testing.T) {
	d, c := newDice(7), newCloud()
	d.cloud(c)
	driver := New(Options{}, c)
	got, ports := wanted{}, map[string]pipeline.Port{}
	invalidate := func(change source.Change) {
		for _, id := range driver.Invalidate(change) {
			got.setPort(driver, ports[id])
		}
	}
	for step := range 200 {
		for range 1 + d.IntN(4) {
			switch p := d.guest(1 + d.IntN(3)); d.IntN(4) {
			case 0:
				ports[p.ID] = p
				got.setPort(driver, p)
			case 1:
				delete(ports, p.ID)
				delete(got, pipeline.PortScope(p.ID))
				driver.RemovePort(p.ID)
			default:
				invalidate(d.change(c))
			}
		}
		for d.IntN(5) == 0 {
			driver.Shared() // The switch refuses it.
			if d.IntN(2) == 0 {
				d.change(c)
			}
			invalidate(source.Change{All: true})
		}
		got.set(driver.Shared()...)

		fresh := New(Options{}, c)
		want := wanted{}
		for _, p := range ports {
			want.setPort(fresh, p)
		}
		want.set(fresh.Shared()...)
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatalf("step %d (-afresh +incremental):\n%s", step, diff)
		}
	}
	for id := range ports {
		driver.RemovePort(id)
	}
	driver.Shared()
	if left := len(driver.ports) + len(driver.usage) + len(driver.groups) + len(driver.remotes) + len(driver.ids.owner); left != 0 {
		t.Errorf("with no ports the driver still remembers %d things", left)
	}
}
