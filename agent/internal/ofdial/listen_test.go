package ofdial

import (
	"net"
	"net/netip"
	"testing"
)

func TestReservation(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	// An agent that has just left: its end of a connection lingers on the port.
	last, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	address := last.Addr().String()
	connect := func(l net.Listener) {
		t.Helper()
		near, err := net.Dial("tcp", address)
		must(err)
		far, err := l.Accept()
		must(err)
		must(far.Close())
		must(near.Close())
	}
	connect(last)
	if _, err := reserve(netip.MustParseAddrPort(address)); err == nil {
		t.Fatal("reserved a port on which another listens")
	}
	must(last.Close())

	r, err := reserve(netip.MustParseAddrPort(address))
	must(err)
	expectHeld := func() {
		t.Helper()
		if _, err := net.Dial("tcp", address); err == nil {
			t.Fatal("the reservation takes connections")
		}
		if _, err := net.Listen("tcp", address); err == nil {
			t.Fatal("another program can listen there")
		}
	}
	expectHeld()
	listener, err := r.listen()
	must(err)
	connect(listener)
	must(listener.Close())
	must(r.unlisten())
	expectHeld()

	must(r.file.Close())
	next, err := net.Listen("tcp", address)
	must(err)
	must(next.Close())
}
