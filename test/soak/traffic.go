package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

const (
	tick = 20 * time.Millisecond
	// window is how many frames of an allowed stream may be on their way. It keeps a switch that is frozen or
	// short of CPU from overflowing its own queues.
	window = 10

	allowed, forbidden = true, false

	broadcast = "ff:ff:ff:ff:ff:ff"
)

var mark = []byte("soak")

// socket is a guest's end of a cable.
type socket struct {
	host *host
	tap  string
	file *os.File
	// vlan is the tag of a subport's frames, which share the parent's cable.
	vlan int
	// network and mac are those of its port. The traffic's lock covers them, and the rest.
	network, mac string
	subport      *socket
	// since is the number of the last frame that was sent before it had that port.
	since uint64
}

// stream is a series of like frames. It holds copies, as ports change meanwhile.
type stream struct {
	name, network                string
	from, to                     *socket
	srcMAC, dstMAC, srcIP, dstIP string
	udpPort                      int
	allowed, fragment            bool
	// onTheWay holds the numbers of the allowed frames that have not arrived.
	onTheWay []uint64
	// newest is the number of the last frame that has.
	newest uint64
	// ended is true once no more frames are sent.
	ended bool
}

func streamOf(from, to *port, udpPort int, allowed bool) *stream {
	return &stream{
		name: fmt.Sprintf("%s to %s udp/%d", from.name, to.name, udpPort), network: from.network.ID, from: from.socket, to: to.socket,
		srcMAC: from.mac, dstMAC: to.mac, srcIP: from.ip, dstIP: to.ip, udpPort: udpPort, allowed: allowed,
	}
}

// stamp ends each frame.
type stamp struct{ Stream, Number uint64 }

func (f *stream) frame(s stamp) []byte {
	src, _ := net.ParseMAC(f.srcMAC)
	dst, _ := net.ParseMAC(f.dstMAC)
	ip := &layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolUDP, SrcIP: net.ParseIP(f.srcIP), DstIP: net.ParseIP(f.dstIP)}
	udp := &layers.UDP{SrcPort: layers.UDPPort(10000 + s.Stream%50000), DstPort: layers.UDPPort(f.udpPort)}
	payload, _ := binary.Append(slices.Clone(mark), binary.BigEndian, s) // A stamp has a fixed size.
	if f.fragment {
		// The userspace datapath refuses a smaller one at once.
		const size = 1272
		ip.Flags = layers.IPv4MoreFragments
		ip.Id = uint16(s.Number)
		payload = append(payload, make([]byte, size-len(payload))...)
	}
	frame := testlab.Serialize(&layers.Ethernet{SrcMAC: src, DstMAC: dst, EthernetType: layers.EthernetTypeIPv4}, ip, udp, gopacket.Payload(payload))
	if f.from.vlan != 0 {
		return testlab.Tagged(frame, f.from.vlan)
	}
	return frame
}

// underPython is the value of traffic.flooded for as long as the Python agent's flows may be in force.
const underPython = math.MaxUint64

// traffic sends a frame of each stream every tick, and watches what arrives at every guest.
type traffic struct {
	t testlab.T

	mu      sync.Mutex
	streams []*stream
	last    uint64
	// flooded is the number of the last frame that may have met the Python agent's flows, which flood unicast.
	flooded uint64
	// lossAllowed is true while allowed frames may be lost, and paused while none are sent at all.
	lossAllowed, paused      bool
	leaks                    []error
	delivered, sentForbidden int
}

func newTraffic(t testlab.T) *traffic {
	tr := &traffic{t: t}
	ticker := time.NewTicker(tick)
	stop := make(chan struct{})
	t.Cleanup(func() { close(stop); ticker.Stop() })
	go func() {
		for {
			select {
			case <-ticker.C:
				tr.send()
			case <-stop:
				return
			}
		}
	}()
	return tr
}

func (tr *traffic) locked(f func()) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	f()
}

func (tr *traffic) send() {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if tr.paused || !tr.lossAllowed && slices.ContainsFunc(tr.streams, func(f *stream) bool { return len(f.onTheWay) >= window }) {
		return
	}
	// The sentinels' allowed streams were added first and are sent last, so their arrival vouches for the others.
	for i, f := range slices.Backward(tr.streams) {
		if f.ended {
			continue
		}
		tr.last++
		if !f.allowed {
			if f.to != nil {
				tr.sentForbidden++
			}
		} else if !tr.lossAllowed && f.udpPort == openPort {
			f.onTheWay = append(f.onTheWay, tr.last)
		}
		_, _ = f.from.file.Write(f.frame(stamp{uint64(i), tr.last})) // A frame that cannot be sent is lost.
	}
}

func (tr *traffic) newSocket(h *host) *socket {
	g := h.NewGuest(cloudlab.GuestSpec{})
	s := &socket{host: h, tap: g.Tap, file: g.Link().Socket()}
	go func() {
		frame := make([]byte, 2048)
		for {
			n, err := s.file.Read(frame)
			if errors.Is(err, os.ErrClosed) {
				return
			}
			var st stamp
			if _, rest, found := bytes.Cut(frame[:n], mark); found {
				if _, err := binary.Decode(rest, binary.BigEndian, &st); err == nil {
					tr.locked(func() { tr.arrived(s, st) })
				}
			}
		}
	}()
	return s
}

func (tr *traffic) arrived(at *socket, s stamp) {
	f := tr.streams[s.Stream]
	if at.subport != nil && at.subport.network == f.network {
		at = at.subport
	}
	switch {
	case s.Number <= at.since:
	case f.fragment && tr.flooded == underPython:
		// Its flows pass expired fragments to whoever is next. Those that expire after the takeover are judged.
	case f.network != at.network:
		tr.noteLeak(fmt.Errorf("a frame of %s reached %s, which is on another network", f.name, at.tap))
	case f.dstMAC == broadcast:
	case f.dstMAC != at.mac && s.Number > tr.flooded:
		tr.noteLeak(fmt.Errorf("a frame of %s reached the bystander %s", f.name, at.tap))
	case at != f.to:
		// The stream has ended, or this is a flood, or the router's port that stands by.
	case !f.allowed:
		tr.noteLeak(fmt.Errorf("a forbidden frame got through: %s", f.name))
	default:
		f.onTheWay = slices.DeleteFunc(f.onTheWay, func(n uint64) bool { return n == s.Number })
		f.newest = s.Number
		tr.delivered++
	}
}

func (tr *traffic) noteLeak(err error) {
	const shown = 30
	if len(tr.leaks) < shown {
		tr.leaks = append(tr.leaks, fmt.Errorf("%s %w", time.Now().Format("15:04:05.000"), err))
	}
}

func (tr *traffic) add(f *stream) { tr.locked(func() { tr.streams = append(tr.streams, f) }) }

// end stops a stream. Its frames that are still on their way may arrive or not.
func (tr *traffic) end(f *stream) { tr.locked(func() { f.ended, f.to = true, nil }) }

func (tr *traffic) attach(p *port) {
	tr.locked(func() { p.socket.network, p.socket.mac, p.socket.since = p.network.ID, p.mac, tr.last })
}

// forget ends the streams to and from a port, whose socket may now pass to another.
func (tr *traffic) forget(p *port) {
	tr.locked(func() {
		for _, f := range tr.streams {
			if f.from == p.socket || f.to == p.socket {
				f.ended, f.to = true, nil
			}
		}
	})
}

// allowLoss says whether allowed frames may be lost from now until the traffic has settled.
func (tr *traffic) allowLoss(lossAllowed bool) {
	tr.locked(func() {
		tr.lossAllowed = lossAllowed
		if lossAllowed {
			for _, f := range tr.streams {
				f.onTheWay = nil
			}
		}
	})
}

// settle returns a check that passes once every allowed frame sent so far has arrived, and a later one of each stream.
func (tr *traffic) settle() func() error {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	last := tr.last
	return func() error {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		var errs []error
		for _, f := range tr.streams {
			switch {
			case f.ended || !f.allowed:
			case len(f.onTheWay) > 0 && f.onTheWay[0] <= last:
				errs = append(errs, fmt.Errorf("%s: allowed frames were lost: %v, of which the last to arrive was %d", f.name, f.onTheWay, f.newest))
			case f.newest <= last:
				errs = append(errs, fmt.Errorf("%s: allowed traffic does not pass", f.name))
			}
		}
		tr.lossAllowed = tr.lossAllowed && len(errs) > 0
		return errors.Join(errs...)
	}
}

// pause stops the sending, and returns a check that passes once the switches have dealt with what was sent.
func (tr *traffic) pause() func() error {
	var last uint64
	tr.allowLoss(false)
	tr.send()
	tr.locked(func() { tr.paused, last = true, tr.last })
	return func() (err error) {
		tr.locked(func() {
			if slices.ContainsFunc(tr.streams, func(f *stream) bool { return len(f.onTheWay) > 0 && f.onTheWay[0] <= last }) {
				err = errors.New("allowed frames were lost")
			}
		})
		return err
	}
}

func (tr *traffic) resume() { tr.locked(func() { tr.paused = false }) }

func (tr *traffic) leak() (err error) {
	tr.locked(func() { err = errors.Join(tr.leaks...) })
	return err
}

func (tr *traffic) summary() (text string) {
	tr.locked(func() {
		text = fmt.Sprintf("%d allowed frames delivered, and %d forbidden ones dropped", tr.delivered, tr.sentForbidden)
	})
	return text
}

// probeRule judges the rules that come and go by packets: between two random ports of a network, what they
// allow must arrive, and nothing else.
func (c *cloud) probeRule() {
	to := pick(c, c.ports)
	senders := slices.DeleteFunc(slices.Clone(c.ports), func(p *port) bool { return p == to || p.network.ID != to.network.ID })
	if len(senders) == 0 {
		return
	}
	from := pick(c, senders)
	var probes []*stream
	for udpPort := firstRulePort; udpPort < firstRulePort+rulePorts; udpPort++ {
		probes = append(probes, streamOf(from, to, udpPort, from.active() && to.active() && c.admits(from, to, udpPort)))
	}
	for _, h := range c.hosts {
		h.Switch.Appctl("revalidator/wait") // The datapath's cache trails the streams.
	}
	c.traffic.locked(func() { c.traffic.streams = append(c.traffic.streams, probes...) })
	c.until(testlab.Patience, c.traffic.settle())
	c.traffic.locked(func() {
		for _, f := range probes {
			f.ended = true
		}
	})
}
