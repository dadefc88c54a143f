package nova_test

import (
	"io"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

const pingInterval = 50 * time.Millisecond

// reaches reports whether a frame from one guest arrives at another.
func reaches(from, to *cloudlab.Guest, frame []byte) bool {
	capture := to.Link().Capture()
	from.Link().Inject(frame)
	from.AwaitPing(to.IP) // It follows the frame.
	return testlab.Find(capture.Frames(), frame) != nil
}

// connection is a real one, between two guests' kernels.
type connection struct{ client, server net.Conn }

// dial returns false if a TCP connection is not answered in time.
func dial(t *testing.T, from, to *cloudlab.Guest, address netip.AddrPort, limit time.Duration) (c connection, ok bool) {
	listener := to.Listen("tcp", address.String())
	defer listener.Close()
	err := from.Do(func() (err error) {
		c.client, err = net.DialTimeout("tcp", address.String(), limit)
		return err
	})
	if err != nil {
		return c, false
	}
	c.server, err = listener.Accept()
	testlab.Check(t, err)
	t.Cleanup(c.close)
	return c, true
}

func (c connection) close() {
	_ = c.client.Close()
	_ = c.server.Close()
}

// dialUDP makes a connection that has been answered.
func dialUDP(t *testing.T, from, to *cloudlab.Guest) (c connection) {
	server, client := netip.AddrPortFrom(to.IP, openPort), netip.AddrPortFrom(from.IP, 5000)
	open := func(g *cloudlab.Guest, local, remote netip.AddrPort) (conn net.Conn) {
		testlab.Check(t, g.Do(func() (err error) {
			conn, err = net.DialUDP("udp", net.UDPAddrFromAddrPort(local), net.UDPAddrFromAddrPort(remote))
			return err
		}))
		return conn
	}
	c = connection{open(from, client, server), open(to, server, client)}
	t.Cleanup(c.close)
	return c
}

func speak(t *testing.T, from, to net.Conn) {
	t.Helper()
	_, err := from.Write([]byte{1})
	testlab.Check(t, err)
	testlab.Check(t, to.SetReadDeadline(time.Now().Add(testlab.Patience)))
	_, err = io.ReadFull(to, make([]byte, 1))
	if err != nil {
		t.Errorf("%s from %s to %s: %v", from.LocalAddr().Network(), from.LocalAddr(), to.LocalAddr(), err)
	}
}

// connections lie idle. The group allows no new connection from their servers to their clients.
type connections []connection

// openConnections opens some to and from an instance: with the peer, and with any others.
func (c *hybridCloud) openConnections(t *testing.T, vm *instance, others ...*instance) (all connections) {
	ends := []*cloudlab.Guest{c.peer}
	for _, other := range others {
		ends = append(ends, other.Guest)
	}
	for _, far := range ends {
		for _, way := range [][2]*cloudlab.Guest{{far, vm.Guest}, {vm.Guest, far}} {
			for _, address := range []netip.Addr{way[1].IP, way[1].IP6} {
				if address.Is4() || far.IP6.IsValid() {
					conn, ok := dial(t, way[0], way[1], netip.AddrPortFrom(address, openPort), testlab.Patience)
					if !ok {
						t.Fatalf("no connection from %s to %s", way[0].Name, address)
					}
					all = append(all, conn)
				}
			}
		}
	}
	all = append(all, dialUDP(t, vm.Guest, c.peer))
	all.assertOpenIfClientsSpeak(t)
	return all
}

// assertOpen has the servers speak first, where the datapath can be told of connections.
func (all connections) assertOpen(t *testing.T) {
	t.Helper()
	if testlab.KernelDatapath.Present {
		for _, c := range all {
			speak(t, c.server, c.client)
		}
	}
	all.assertOpenIfClientsSpeak(t)
}

func (all connections) assertOpenIfClientsSpeak(t *testing.T) {
	t.Helper()
	for _, c := range all {
		speak(t, c.client, c.server)
		speak(t, c.server, c.client)
	}
}

// knock sends what the instance's filter refuses, both ways and without a pause. It returns a function that stops,
// and checks that none of it has arrived.
func (c *hybridCloud) knock(t *testing.T, vm *instance) (assertShut func()) {
	guest, peer := vm.Endpoint(), c.peer.Endpoint()
	inbound := [][]byte{testlab.UDP(peer, guest, shutPort)}
	outbound := [][]byte{testlab.UDP(guest, peer, shutPort), testlab.UDP(guest.At(strangerIP), peer, openPort)}
	atGuest, atPeer := vm.Link().Capture(), c.peer.Link().Capture()
	fromPeer, fromGuest := c.peer.Link().Sender(), vm.Link().Sender()
	done := make(chan struct{})
	var knocking sync.WaitGroup
	knocking.Go(func() {
		for tick := time.Tick(pingInterval / 2); ; {
			select {
			case <-tick:
				fromPeer(inbound...)
				fromGuest(outbound...)
			case <-done:
				return
			}
		}
	})
	stop := sync.OnceFunc(func() {
		close(done)
		knocking.Wait()
	})
	t.Cleanup(stop)
	return func() {
		t.Helper()
		stop()
		arrived := append(atGuest.Frames(), atPeer.Frames()...)
		for _, frame := range append(inbound, outbound...) {
			if testlab.Find(arrived, frame) != nil {
				t.Errorf("the port was unfiltered for this:\n%s", testlab.Decode(frame))
			}
		}
	}
}
