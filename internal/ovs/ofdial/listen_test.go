package ofdial

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// python listens as the Python agent does, with SO_REUSEADDR and SO_REUSEPORT.
var python = net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) (err error) {
	return errors.Join(c.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) }), err)
}}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// connect leaves a closed connection lingering on the listener's port.
func connect(t *testing.T, l net.Listener) {
	t.Helper()
	near, err := net.Dial("tcp", l.Addr().String())
	must(t, err)
	far, err := l.Accept()
	must(t, err)
	must(t, errors.Join(far.Close(), near.Close()))
}

func TestReservation(t *testing.T) {
	for _, lingering := range []bool{false, true} {
		t.Run(fmt.Sprint("lingering=", lingering), func(t *testing.T) {
			last, err := python.Listen(t.Context(), "tcp", "127.0.0.1:0")
			must(t, err)
			address := last.Addr().String()
			if lingering {
				connect(t, last)
			}
			if _, err := reserve(netip.MustParseAddrPort(address)); err == nil {
				t.Fatal("reserved a port on which another listens")
			}
			must(t, last.Close())

			r, err := reserve(netip.MustParseAddrPort(address))
			must(t, err)
			expectHeld := func() {
				t.Helper()
				if _, err := net.Dial("tcp", address); err == nil {
					t.Fatal("the reservation takes connections")
				}
				if _, err := python.Listen(t.Context(), "tcp", address); err == nil {
					t.Fatal("another program can listen there")
				}
			}
			expectHeld()
			listener, err := r.listen()
			must(t, err)
			connect(t, listener)
			must(t, errors.Join(listener.Close(), r.unlisten()))
			expectHeld()

			must(t, r.file.Close())
			next, err := python.Listen(t.Context(), "tcp", address)
			must(t, err)
			must(t, next.Close())
		})
	}
}
