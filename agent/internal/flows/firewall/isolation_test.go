package firewall

import (
	"bytes"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/rpc/resource"
)

// The model of a whole host: who hears a packet, with no thought of flows.

var (
	virtualMAC = resource.MAC{0, 0, 0x5e, 0, 1, 1}
	// gateway is on another host.
	gateway = end4(18)
)

// world is a host, and what its model has to remember.
type world struct {
	*host
	// claimed holds the MAC addresses that may have been learned at a local port.
	claimed set.Set[resource.MAC]
}

func (w *world) portAt(name string) (pipeline.Port, bool) {
	p, wired := w.ports["port"+name[1:]]
	return p, wired
}

func hasAddress(p pipeline.Port, ip netip.Addr, macFits func(resource.MAC) bool) bool {
	own := slices.ContainsFunc(p.FixedIPs, func(f resource.FixedIP) bool { return f.Addr == ip })
	return own && macFits(p.MAC) || slices.ContainsFunc(p.AllowedAddressPairs, func(a resource.AddressPair) bool {
		return a.Prefix.Contains(ip) && macFits(a.MAC)
	})
}

func (w *world) filters(p pipeline.Port) bool { return !w.noop && pipeline.Filtered(p.Port) }

// enters returns the network that a packet gets into, or 0. A partial one lacks a fragment.
func (w *world) enters(p packet, partial bool) uint16 {
	if p.src.port == uplink {
		return p.src.vlan
	}
	from, wired := w.portAt(p.src.port)
	isSource := func(mac resource.MAC) bool { return mac == p.src.mac }
	switch {
	case !wired || p.src.vlan != 0:
		return 0
	case !pipeline.Filtered(from.Port):
	case w.noop && p.src.mac != from.MAC && !slices.Contains(source.PairMACs(from.Port), p.src.mac):
		return 0
	case !w.noop && (partial || !hasAddress(from, p.src.ip, isSource) || !w.allows(from, resource.Egress, p)):
		return 0
	}
	return uint16(from.LocalVLAN)
}

// hearers returns the interfaces that must get a packet, and those that may, depending on what has been learned.
func (w *world) hearers(p packet, partial bool) (must, may []string) {
	vlan := w.enters(p, partial)
	if vlan == 0 {
		return nil, nil
	}
	var ports []pipeline.Port
	for _, port := range w.sortedPorts() {
		if uint16(port.LocalVLAN) == vlan {
			ports = append(ports, port)
		}
	}
	multicast := p.dst.mac[0]&1 != 0
	local := slices.ContainsFunc(ports, func(port pipeline.Port) bool { return port.MAC == p.dst.mac })
	isTarget := func(mac resource.MAC) bool { return multicast || mac == p.dst.mac }
	for _, port := range ports {
		name := end4(int(port.OFPort)).port
		addressed := port.MAC == p.dst.mac || !local && hasAddress(port, p.dst.ip, isTarget)
		switch {
		case name == p.src.port:
		case addressed && w.filters(port) && (partial || !w.allows(port, resource.Ingress, p)):
		case addressed || multicast:
			must = append(must, name)
		case !local && !port.PortSecurity:
			may = append(may, name)
		}
	}

	from, _ := w.portAt(p.src.port)
	// No other host may come to believe that the gateway is here.
	posing := pipeline.Filtered(from.Port) && p.src.mac == gateway.mac
	switch {
	case local || p.src.port == uplink || posing:
	case multicast || !w.claimed.Has(p.dst.mac):
		must = append(must, uplink)
	default:
		may = append(may, uplink)
	}
	return must, may
}

// check sends frames of a packet, looks at every interface, and returns those that got them.
func (w *world) check(p packet, frames [][]byte, partial bool) (got []string) {
	w.t.Helper()
	must, may := w.hearers(p, partial)
	if from, wired := w.portAt(p.src.port); wired && !from.PortSecurity {
		w.claimed.Add(p.src.mac)
	}
	tag := be.AppendUint16([]byte{0x81, 0}, w.enters(p, partial))
	for name, out := range w.exchange(p.src.port, frames...) {
		foreign := slices.ContainsFunc(out, func(f []byte) bool {
			return !bytes.Equal(f[:12], frames[0][:12]) || bytes.Equal(f[12:16], tag) != (name == uplink)
		})
		if foreign || len(out) != len(frames) || !slices.Contains(slices.Concat(must, may), name) {
			w.t.Fatalf("%s got %d frame(s) that it should not after %d of %+v\nports %+v\nintent %+v", name, len(out), len(frames), p, w.ports, w.cloud)
		}
		got = append(got, name)
	}
	for _, name := range must {
		if !slices.Contains(got, name) {
			w.t.Fatalf("%s did not get the %d frame(s) of %+v\nports %+v\nintent %+v", name, len(frames), p, w.ports, w.cloud)
		}
	}
	return got
}

// rewire gives an interface a new port on either network, or none.
func (w *world) rewire(d *dice, n int) {
	w.unwire(guest(n).ID)
	p := guest(n, pick(d, "a", "b", "open", "open"))
	switch d.IntN(8) {
	case 0:
		return
	case 1:
		p = unfiltered(n)
	default:
		for range d.IntN(3) {
			mac := pick(d, p.MAC, virtualMAC, virtualMAC, gateway.mac, macOf(1+n%guestPorts))
			p.AllowedAddressPairs = append(p.AllowedAddressPairs, pair(mac, end4(100).ip), pair(mac, end6(100).ip))
		}
		if d.IntN(6) == 0 {
			p.AllowedAddressPairs = append(p.AllowedAddressPairs, resource.AddressPair{MAC: p.MAC, Prefix: netip.MustParsePrefix("0.0.0.0/0")})
		}
	}
	p.LocalVLAN = pick(d, p.LocalVLAN, p.LocalVLAN, 2)
	p.NetworkID = fmt.Sprint("net", p.LocalVLAN)
	w.wire(p)
}

// packet returns the first of a new connection, with honest addresses or not.
func (w *world) packet(d *dice) packet {
	addressed := pick(d, end4, end4, end6)
	src, dst := addressed(pick(d, 1, 2, 3, 4, 5, 17, 18)), addressed(pick(d, 1, 2, 3, 4, 5, 17, 18, 100, 100))
	if src.port == uplink {
		src.vlan = pick[uint16](d, 1, 1, 2, 3)
	}
	switch d.IntN(12) {
	case 0:
		src.ip = addressed(pick(d, 1, 2, 3, 17)).ip
	case 1:
		src.mac = macOf(pick(d, 1, 2, 3, 17))
	case 2, 3:
		src.mac, src.ip = pick(d, virtualMAC, gateway.mac), addressed(100).ip
	case 4:
		src.vlan = pick[uint16](d, 1, 2)
	case 5:
		src.port = "bare"
	}
	if dst.ip == addressed(100).ip || d.IntN(4) == 0 {
		dst.mac = pick(d, virtualMAC, virtualMAC, gateway.mac, broadcast, macOf(1))
	}
	if src.ip == dst.ip || src.mac == dst.mac {
		return w.packet(d)
	}
	return w.open(src, dst, protoUDP, d.port())
}

// passTime lets the fragments that conntrack holds expire. The kernel's datapath has a real clock, and drops them.
func (h *host) passTime() {
	if !testlab.KernelDatapath.Present {
		h.sw.Appctl("time/warp", "16000")
	}
}

func TestNoInterfaceHearsWhatTheModelDoesNotSendThere(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			w := &world{host: newHostWith(t, hostOptions{noop: seed == 3, direct: seed == 2}), claimed: set.Of[resource.MAC]()}
			d := newDice(seed)
			d.cloud(w.cloud)
			w.setGroup("open", anyIn, anyOut, anyIn6, anyOut6)
			for n := 1; n <= guestPorts; n++ {
				w.rewire(d, n)
			}
			counts := map[string]int{}
			for round := range 10 {
				stopped := round%4 == 3
				if stopped {
					w.stop()
				}
				for range 30 {
					p := w.packet(d)
					kind, frames := "whole", [][]byte{p.frame()}
					switch d.IntN(6) {
					case 0, 1:
						kind, frames = "fragments", p.fragments()
					case 2:
						kind, frames = "partial", [][]byte{p.fragments()[d.IntN(2)]}
					}
					got := w.check(p, frames, kind == "partial")
					counts[fmt.Sprint(kind, " ", len(got) > 0)]++
				}
				w.passTime()
				if stopped {
					w.start()
					w.wire(w.sortedPorts()...)
					w.sync()
				}
				w.rewire(d, 1+d.IntN(guestPorts))
				w.rewire(d, 1+d.IntN(guestPorts))
			}
			for _, kind := range []string{"whole", "fragments"} {
				if counts[kind+" true"] == 0 || counts[kind+" false"] == 0 {
					t.Errorf("the %s packets all had one fate: %v", kind, counts)
				}
			}
			t.Log(counts)
		})
	}
}

func TestHeldFragmentsReachNoOtherNetwork(t *testing.T) {
	t.Parallel()
	h := newHost(t, Options{})
	h.setGroup("client", anyOut)
	h.setGroup("open", anyIn, anyOut)
	h.setGroup("stateless", anyIn, anyOut)
	others := []pipeline.Port{guest(3, "open"), guest(4, "open"), guest(5, "stateless")}
	for i := range others {
		others[i].NetworkID, others[i].LocalVLAN = "other", 2
	}
	h.wire(append(others, guest(1, "client"), guest(2, "client"))...)

	for _, next := range []func() (string, [][]byte){
		func() (string, [][]byte) {
			return "p4", [][]byte{h.open(end4(3), end4(4), protoTCP, 80).frame()}
		},
		func() (string, [][]byte) { return "p4", h.open(end4(3), end4(4), protoUDP, 53).fragments() },
		func() (string, [][]byte) { return "p5", h.open(end4(3), end4(5), protoUDP, 53).fragments() },
	} {
		for range 3 {
			h.expectFrames("a refused datagram", "p1", h.open(end4(1), end4(2), protoUDP, 53).fragments())
			h.expectFrames("a first fragment", "p1", h.open(end4(1), end4(2), protoUDP, 53).fragments()[:1])
		}
		h.passTime()
		receiver, frames := next()
		h.expectFrames("a connection on the other network", "p3", frames, receiver)
	}
}

func TestForgedConnectionOpensNoPort(t *testing.T) {
	t.Parallel()
	h := newHost(t, Options{})
	h.setGroup("client", anyOut, tcpIn(80))
	h.setGroup("open", anyIn, anyOut)
	victim, accomplice := end4(1), end4(2)
	forgers := []pipeline.Port{guest(4, "open"), guest(5, "open")}
	for i, p := range forgers {
		forgers[i].AllowedAddressPairs = []resource.AddressPair{pair(p.MAC, victim.ip)}
	}
	h.wire(append(forgers, guest(1, "client"), guest(2, "open"), unfiltered(3))...)

	for _, senders := range [][]int{{3}, {20}, {4}, {4, 5}} {
		honest := h.open(victim, accomplice, protoUDP, 4444)
		for _, n := range senders {
			forged := honest
			forged.src = end4(n).at(victim.ip.String())
			h.passes("a request in the victim's name", forged)
		}
		h.blocked(fmt.Sprint("the reply to ", senders), honest.reply())
		h.passes("the victim's own request", honest)
		h.passes("the reply to that", honest.reply())
	}

	// This connection is recorded on its way out of the host, and never meets the victim's rules.
	detour := h.open(accomplice, victim.as(macOf(20)), protoTCP, 22)
	h.expect("a packet for the victim's address that goes elsewhere", detour, uplink)
	detour.dst = victim
	h.blocked("an error about it", unreachable(accomplice, detour.reply()))
	served := h.connect(end4(20), victim, 80)
	h.expect("an error about a connection that the victim serves", unreachable(end4(21), served.reply()), "p1")
}

func TestPairTakesNothingFromTheRealHolder(t *testing.T) {
	t.Parallel()
	for _, noop := range []bool{false, true} {
		h := newHostWith(t, hostOptions{noop: noop})
		h.setGroup("open", anyIn, anyOut)
		vip := gateway.at("192.0.2.77")
		thief := guest(2, "open")
		thief.AllowedAddressPairs = []resource.AddressPair{pair(gateway.mac, vip.ip)}
		h.wire(guest(1, "open"), thief)
		h.expect("a packet for the gateway", h.open(end4(1), gateway.at("203.0.113.1"), protoUDP, 53), uplink)
		h.expect("one for the pair's address", h.open(end4(1), vip, protoUDP, 53), "p2", uplink)
		vip.port, vip.vlan = "p2", 0
		h.expectFrames("the pair's announcement", "p2", [][]byte{arp(vip, broadcast, 0x0806)}, "p1")
		h.expect("the gateway's next packet", h.open(end4(1), gateway, protoUDP, 53), uplink)
	}
}

func TestFramesFollowAMigratingGuest(t *testing.T) {
	t.Parallel()
	for _, noop := range []bool{false, true} {
		h := newHostWith(t, hostOptions{noop: noop})
		h.setGroup("web", tcpIn(80), anyOut)
		moving := guest(2, "web")
		moving.Migrating = true
		h.wire(guest(1, "web"), moving)
		here, there := end4(2), end4(20).as(moving.MAC)
		h.expect("before it has been heard of", h.open(end4(1), here, protoTCP, 80), "p2", uplink)
		h.receivers(uplink, arp(there, broadcast, 0x0806))
		h.changed = true
		h.expect("while it is on the other host", h.open(end4(1), here, protoTCP, 80), uplink)
		h.receivers("p2", arp(here, broadcast, etherTypeRARP))
		h.changed = true
		h.expect("once it is here", h.open(end4(1), here, protoTCP, 80), "p2")
		if !noop {
			h.blocked("a closed port", h.open(end4(1), here, protoTCP, 22))
		}
	}
}
