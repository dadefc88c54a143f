package cloudlab

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// OpenTap makes a tap device, which lasts until the test ends. Each Read returns a frame that the node has sent
// through it, and each Write makes one arrive.
func (n *Node) OpenTap(name string) *os.File {
	n.lab.t.Helper()
	tap, err := n.NewTap(name)
	n.lab.check(err)
	n.lab.t.Cleanup(func() { _ = tap.Close() })
	return tap
}

// NewTap is OpenTap for a device that lasts until the caller closes it.
func (n *Node) NewTap(name string) (*os.File, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	var fd int
	err = n.Do(func() error {
		fd, err = unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		return err
	})
	if err != nil {
		return nil, err
	}
	err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// cableTaps gives the host a tap device for the guest, and carries frames between that and the guest's eth0,
// as QEMU does.
func (g *Guest) cableTaps() {
	g.lab.t.Helper()
	outside, inside := g.Host.OpenTap(g.Tap), g.OpenTap("eth0")
	go carry(outside, inside)
	go carry(inside, outside)
	// A long queue stands in for the speed that the carrier lacks.
	const queue = 20000
	g.Host.ip(fmt.Sprintf("link set %s txqueuelen %d up", g.Tap, queue))
	g.ip(fmt.Sprintf("link set eth0 address %s mtu %d txqueuelen %d", g.MAC, guestMTU, queue))
}

// carry ends when from is closed.
func carry(from, to *os.File) {
	frame := make([]byte, 1<<16)
	for {
		n, err := from.Read(frame)
		if err != nil {
			return
		}
		_, _ = to.Write(frame[:n]) // A device that is down loses the frame.
	}
}
