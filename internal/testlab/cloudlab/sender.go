package cloudlab

import "golang.org/x/sys/unix"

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
