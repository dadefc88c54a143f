package cloudlab

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/l2agent/l2agent/internal/testlab"
)

// Link is the end of a cable that is away from a host: what is injected here
// goes into the host, and what is captured here came out of it.
type Link struct {
	Node   *Node
	Device string
}

// SetUp connects or cuts the cable.
func (k Link) SetUp(up bool) {
	k.Node.lab.t.Helper()
	state := "down"
	if up {
		state = "up"
	}
	k.Node.ip(fmt.Sprintf("link set %s %s", k.Device, state))
}

// open returns a packet socket that hears frames of that protocol; 0 hears none.
func (k Link) open(protocol uint16) (fd int) {
	k.Node.lab.t.Helper()
	k.Node.lab.check(k.Node.Do(func() error {
		device, err := net.InterfaceByName(k.Device)
		if err != nil {
			return err
		}
		fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		networkOrder := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, protocol))
		err = errors.Join(
			unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_AUXDATA, 1),
			unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: networkOrder, Ifindex: device.Index}))
		if err != nil {
			_ = unix.Close(fd)
		}
		return err
	}))
	return fd
}

// Inject sends Ethernet frames, in order, exactly as given.
func (k Link) Inject(frames ...[]byte) {
	k.Node.lab.t.Helper()
	fd := k.open(0)
	defer func() { _ = unix.Close(fd) }()
	for _, frame := range frames {
		_, err := unix.Write(fd, frame)
		k.Node.lab.check(err)
	}
}

// Capture gathers the frames that arrive on a link, with their VLAN tags.
//
// To show that a frame is dropped, inject one that passes after it, await that
// one, and then look for the first: a link keeps frames in order.
type Capture struct {
	lab    *Lab
	fd     int
	frames [][]byte
}

// Capture starts capturing, until the test ends.
func (k Link) Capture() *Capture {
	l := k.Node.lab
	l.t.Helper()
	c := &Capture{lab: l, fd: k.open(unix.ETH_P_ALL)}
	l.t.Cleanup(func() { _ = unix.Close(c.fd) })
	// Frames wait in the socket until they are asked for.
	const room = 64 << 20
	if unix.SetsockoptInt(c.fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, room) != nil {
		l.check(unix.SetsockoptInt(c.fd, unix.SOL_SOCKET, unix.SO_RCVBUF, room))
	}
	return c
}

// Frames returns all that have arrived since the start or the last Reset. It
// fails if the kernel had to drop any.
func (c *Capture) Frames() [][]byte {
	c.lab.t.Helper()
	data, control := make([]byte, 1<<16), make([]byte, 128)
	for {
		n, controlLen, _, from, err := unix.Recvmsg(c.fd, data, control, unix.MSG_DONTWAIT)
		if errors.Is(err, unix.EAGAIN) {
			break
		}
		if errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENETDOWN) {
			continue
		}
		c.lab.check(err)
		if source, ok := from.(*unix.SockaddrLinklayer); ok && source.Pkttype != unix.PACKET_OUTGOING {
			c.frames = append(c.frames, withTag(data[:n], control[:controlLen]))
		}
	}
	stats, err := unix.GetsockoptTpacketStats(c.fd, unix.SOL_PACKET, unix.PACKET_STATISTICS)
	c.lab.check(err)
	if stats.Drops > 0 {
		c.lab.t.Fatalf("lab: a capture missed %d frames; call Frames more often", stats.Drops)
	}
	return slices.Clip(c.frames)
}

// withTag copies a frame, and puts back the VLAN tag that the kernel took out.
func withTag(frame, control []byte) []byte {
	const macs = 12
	messages, _ := unix.ParseSocketControlMessage(control)
	for _, m := range messages {
		var aux unix.TpacketAuxdata
		if _, err := binary.Decode(m.Data, binary.NativeEndian, &aux); err == nil && aux.Status&unix.TP_STATUS_VLAN_VALID != 0 {
			tag := binary.BigEndian.AppendUint32(nil, uint32(aux.Vlan_tpid)<<16|uint32(aux.Vlan_tci))
			return slices.Concat(frame[:macs], tag, frame[macs:])
		}
	}
	return slices.Clone(frame)
}

// Matching returns those of Frames for which match is true.
func (c *Capture) Matching(match func(frame []byte) bool) [][]byte {
	c.lab.t.Helper()
	return slices.DeleteFunc(slices.Clone(c.Frames()), func(frame []byte) bool { return !match(frame) })
}

// Await returns the first matching frame, waiting for it if need be.
func (c *Capture) Await(what string, match func(frame []byte) bool) []byte {
	c.lab.t.Helper()
	testlab.Eventually(c.lab.t, what, func() bool { return len(c.Matching(match)) > 0 })
	return c.Matching(match)[0]
}

// Reset forgets the frames so far.
func (c *Capture) Reset() {
	c.lab.t.Helper()
	c.Frames()
	c.frames = nil
}

// Sender returns [Link.Inject] on a socket that stays open until the test ends, since closing one takes
// milliseconds. Any goroutine may call it.
func (k Link) Sender() (send func(frames ...[]byte)) {
	l := k.Node.lab
	l.t.Helper()
	fd := k.open(0)
	l.t.Cleanup(func() { _ = unix.Close(fd) })
	return func(frames ...[]byte) {
		for _, frame := range frames {
			_, _ = unix.Write(fd, frame) // A frame that cannot be sent is simply lost.
		}
	}
}

// Socket is for traffic that runs beside a test. Each Write injects a frame, and each Read returns one that
// has arrived, without its VLAN tag. It is closed when the test ends.
func (k Link) Socket() *os.File {
	l := k.Node.lab
	l.t.Helper()
	const room = 16 << 20
	fd := k.open(unix.ETH_P_ALL)
	l.check(unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1))
	l.check(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, room))
	l.check(unix.SetNonblock(fd, true))
	socket := os.NewFile(uintptr(fd), k.Device)
	l.t.Cleanup(func() { _ = socket.Close() })
	return socket
}
