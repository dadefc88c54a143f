package cloudlab

import (
	"os"

	"golang.org/x/sys/unix"
)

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
