package cloudlab

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/testlab"
)

// replyLimit is how late a reply may be before its request counts as lost.
const replyLimit = time.Second

var echoIDs atomic.Uint32

// echo is a raw ICMP socket that talks to one address. The number of a request
// travels in its payload, as the header's field would wrap in minutes.
type echo struct {
	conn  net.PacketConn
	to    netip.Addr
	id    uint16
	reply uint8 // the ICMP type
}

func (n *Node) openEcho(to netip.Addr) *echo {
	n.lab.t.Helper()
	if !to.IsValid() {
		n.lab.t.Fatalf("lab: %s was given no address to ping", n.Name)
	}
	e := &echo{to: to, id: uint16(echoIDs.Add(1)), reply: layers.ICMPv4TypeEchoReply}
	network, local := "ip4:1", "0.0.0.0"
	if to.Is6() {
		network, local = "ip6:58", "::"
		e.reply = layers.ICMPv6TypeEchoReply
	}
	n.lab.check(n.Do(func() (err error) {
		e.conn, err = net.ListenPacket(network, local)
		return err
	}))
	return e
}

func (e *echo) send(number int) {
	payload := make([]byte, 24)
	binary.BigEndian.PutUint32(payload, uint32(number))
	packet := testlab.EchoRequest(e.to, e.id, uint16(number), payload)
	// A request that cannot be sent is simply lost.
	_ = e.conn.SetWriteDeadline(time.Now().Add(replyLimit))
	_, _ = e.conn.WriteTo(packet, &net.IPAddr{IP: e.to.AsSlice(), Zone: e.to.Zone()})
}

// receive returns the number of the next reply, and false once the socket is
// closed or past its deadline.
func (e *echo) receive() (int, bool) {
	packet := make([]byte, 128)
	for {
		n, _, err := e.conn.ReadFrom(packet)
		if errors.Is(err, net.ErrClosed) || errors.Is(err, os.ErrDeadlineExceeded) {
			return 0, false
		}
		var icmp layers.ICMPv4 // ICMPv6's echo header is alike.
		if err != nil || icmp.DecodeFromBytes(packet[:n], gopacket.NilDecodeFeedback) != nil {
			continue
		}
		if icmp.TypeCode.Type() == e.reply && icmp.Id == e.id && len(icmp.Payload) >= 4 {
			return int(binary.BigEndian.Uint32(icmp.Payload)), true
		}
	}
}

// Ping sends one echo request, and reports whether a reply came within a second.
func (n *Node) Ping(to netip.Addr) bool {
	n.lab.t.Helper()
	return n.PingWithin(to, replyLimit)
}

// PingWithin is Ping with a limit of the caller's choice.
func (n *Node) PingWithin(to netip.Addr, limit time.Duration) bool {
	n.lab.t.Helper()
	e := n.openEcho(to)
	defer func() { _ = e.conn.Close() }()
	n.lab.check(e.conn.SetReadDeadline(time.Now().Add(limit)))
	e.send(0)
	_, ok := e.receive()
	return ok
}

// AwaitPing pings until there is a reply, for long enough to let the Python agent start.
func (n *Node) AwaitPing(to netip.Addr) {
	n.lab.t.Helper()
	testlab.Within(n.lab.t, 2*testlab.Patience, fmt.Sprintf("%s to reach %s", n.Name, to), func() bool {
		return n.PingWithin(to, 200*time.Millisecond)
	})
}

// PingStats is the result of a continuous ping.
type PingStats struct {
	Sent, Lost int
	// Duplicates counts second replies, the sign of a loop or a double flood.
	Duplicates int
	// LongestGap is the longest time without a reply. It also shows an outage
	// that loses nothing because requests wait for ARP, and stalls of a busy machine.
	LongestGap time.Duration
}

// Pinger is a continuous ping.
type Pinger struct {
	t      testlab.T
	echo   *echo
	quit   chan struct{}
	sender sync.WaitGroup
	reader sync.WaitGroup
	once   sync.Once

	mu        sync.Mutex
	stats     PingStats
	answered  set.Set[int]
	lastReply time.Time
}

// StartPing sends an echo request every interval, until Stop or the end of the test.
func (n *Node) StartPing(to netip.Addr, interval time.Duration) *Pinger {
	n.lab.t.Helper()
	p := &Pinger{t: n.lab.t, echo: n.openEcho(to), quit: make(chan struct{}), answered: set.Set[int]{}, lastReply: time.Now()}
	p.sender.Go(func() { p.send(interval) })
	p.reader.Go(p.read)
	n.lab.t.Cleanup(func() { p.Stop() })
	return p
}

func (p *Pinger) send(interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for number := 0; ; number++ {
		p.mu.Lock()
		p.stats.Sent++
		p.mu.Unlock()
		p.echo.send(number)
		select {
		case <-ticker.C:
		case <-p.quit:
			return
		}
	}
}

func (p *Pinger) read() {
	for {
		number, ok := p.echo.receive()
		if !ok {
			return
		}
		p.mu.Lock()
		if p.answered.Has(number) {
			p.stats.Duplicates++
		}
		p.answered.Add(number)
		p.stats.LongestGap = max(p.stats.LongestGap, time.Since(p.lastReply))
		p.lastReply = time.Now()
		p.mu.Unlock()
	}
}

// Stats returns the figures so far, in which a request still on its way counts as lost.
func (p *Pinger) Stats() PingStats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := p.stats
	stats.Lost = stats.Sent - len(p.answered)
	return stats
}

// AwaitReplies waits until n more requests have been answered.
func (p *Pinger) AwaitReplies(n int) {
	p.t.Helper()
	replies := func() int { s := p.Stats(); return s.Sent - s.Lost }
	want := replies() + n
	testlab.Eventually(p.t, fmt.Sprintf("%d replies from %s", n, p.echo.to), func() bool { return replies() >= want })
}

// Stop ends the ping, gives the last requests a second to be answered, and returns the figures.
func (p *Pinger) Stop() PingStats {
	p.once.Do(func() {
		close(p.quit)
		p.sender.Wait()
		stopped := time.Now()
		for p.Stats().Lost > 0 && time.Since(stopped) < replyLimit {
			time.Sleep(time.Millisecond)
		}
		_ = p.echo.conn.Close()
		p.reader.Wait()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.stats.LongestGap = max(p.stats.LongestGap, stopped.Sub(p.lastReply))
	})
	return p.Stats()
}
