package doctor

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"github.com/l2agent/l2agent/internal/base/set"
)

const (
	smallProbe, maxProbe = 84, 65535
	// sendBuffer has room for all probes, as those for a neighbour who is gone wait in it for seconds.
	sendBuffer = 8 << 20
	pingRounds = 3
	// pingWait is how long a round waits for its answers.
	pingWait = 500 * time.Millisecond
	// pingPace is the pause after each ping, in which answers are read.
	pingPace   = time.Millisecond
	echoHeader = 8
)

// probe is an echo request, in an IP packet of some size that may not be fragmented.
type probe struct {
	peer netip.Addr
	size int
}

func ipHeader(ip netip.Addr) int {
	if ip.Is6() {
		return 40
	}
	return 20
}

// pinger sends probes, whose places in the list are their sequence numbers. The peer's kernel answers, whatever its agent.
type pinger struct {
	conn           net.PacketConn
	id             uint16
	request, reply uint8
	probes         []probe
	answered       set.Set[probe]
	buffer         []byte
}

// ping returns the probes that were answered in any of a few rounds.
func ping(ctx context.Context, local netip.Addr, probes []probe) (set.Set[probe], error) {
	if len(probes) == 0 {
		return nil, nil
	}
	p := &pinger{
		id: uint16(rand.Uint32()), request: layers.ICMPv4TypeEchoRequest, reply: layers.ICMPv4TypeEchoReply,
		probes: probes, answered: set.Of[probe](), buffer: make([]byte, 1<<16),
	}
	// "Probe" forbids fragments, and disregards what the kernel remembers of a path.
	network, level, option := "ip4:1", unix.IPPROTO_IP, unix.IP_MTU_DISCOVER
	if local.Is6() {
		network, level, option = "ip6:58", unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER
		p.request, p.reply = layers.ICMPv6TypeEchoRequest, layers.ICMPv6TypeEchoReply
	}
	unfragmented := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) (err error) {
		controlErr := socket.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, sendBuffer) // Then send tells if the room runs out.
			err = unix.SetsockoptInt(int(fd), level, option, unix.IP_PMTUDISC_PROBE)
		})
		return cmp.Or(controlErr, err)
	}}
	conn, err := unfragmented.ListenPacket(ctx, network, local.String())
	if errors.Is(err, unix.EPERM) {
		return nil, errors.New("the agent may not ping; give it CAP_NET_RAW")
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	p.conn = conn

	for round := range pingRounds {
		err := cmp.Or(p.round(), ctx.Err())
		if err != nil && round == 0 {
			return nil, err
		}
		if err != nil {
			break
		}
	}
	return p.answered, nil
}

// round tries the probes that are not answered yet.
func (p *pinger) round() error {
	for i, probe := range p.probes {
		if p.answered.Has(probe) {
			continue
		}
		if err := p.send(i); err != nil {
			return err
		}
		p.listen(pingPace)
	}
	p.listen(pingWait)
	return nil
}

// send treats a probe that the kernel refuses, such as one over the device's MTU, as lost.
func (p *pinger) send(i int) error {
	probe := p.probes[i]
	packet := gopacket.NewSerializeBuffer()
	// ICMPv6's echo is laid out alike, and the kernel writes its checksum.
	_ = gopacket.SerializeLayers(packet, gopacket.SerializeOptions{ComputeChecksums: probe.peer.Is4()},
		&layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(p.request, 0), Id: p.id, Seq: uint16(i)},
		make(gopacket.Payload, probe.size-ipHeader(probe.peer)-echoHeader))
	_ = p.conn.SetWriteDeadline(time.Now().Add(pingWait))
	_, err := p.conn.WriteTo(packet.Bytes(), &net.IPAddr{IP: probe.peer.AsSlice()})
	if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, unix.ENOBUFS) {
		return errors.New("the pings that wait for their neighbours have filled the socket")
	}
	return nil
}

// listen returns early once all probes are answered.
func (p *pinger) listen(limit time.Duration) {
	_ = p.conn.SetReadDeadline(time.Now().Add(limit))
	for len(p.answered) < len(p.probes) {
		n, from, err := p.conn.ReadFrom(p.buffer)
		if err != nil {
			return
		}
		var echo layers.ICMPv4
		if echo.DecodeFromBytes(p.buffer[:n], gopacket.NilDecodeFeedback) != nil {
			continue
		}
		ours := echo.TypeCode.Type() == p.reply && echo.Id == p.id && int(echo.Seq) < len(p.probes)
		if ours && from.String() == p.probes[echo.Seq].peer.String() {
			p.answered.Add(p.probes[echo.Seq])
		}
	}
}
