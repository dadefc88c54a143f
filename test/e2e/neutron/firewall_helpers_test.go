package neutron_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// attemptLimit is how long one try at a connection waits. Those that should pass are tried again.
const attemptLimit = 500 * time.Millisecond

// endpoint is a guest at one of its addresses.
type endpoint struct {
	*cloudlab.Guest
	addr netip.Addr
}

func over4(g *cloudlab.Guest) endpoint { return endpoint{g, g.IP} }
func over6(g *cloudlab.Guest) endpoint { return endpoint{g, g.IP6} }

// alias gives a guest a further address, which it uses only when told to.
func alias(g *cloudlab.Guest, address string) endpoint {
	addr := netip.MustParseAddr(address)
	g.Run("ip", "address", "add", netip.PrefixFrom(addr, addr.BitLen()).String(), "dev", "eth0", "preferred_lft", "0")
	return endpoint{g, addr}
}

// service is what a connection asks for. A size past the MTU makes fragments.
type service struct {
	protocol string
	port     uint16
	size     int
}

func tcpPort(port uint16) service { return service{protocol: "tcp", port: port} }
func udpPort(port uint16) service { return service{protocol: "udp", port: port} }

var echoRequest = service{protocol: "icmp"}

// connection is a real one, between two guests' kernels.
type connection struct {
	from, to endpoint
	service
}

func (c connection) target() netip.AddrPort { return netip.AddrPortFrom(c.to.addr, c.port) }

// serve makes the far end send back what it gets, until the test ends.
func (c connection) serve() {
	switch c.protocol {
	case "tcp":
		listener := c.to.Listen("tcp", c.target().String())
		go func() {
			for {
				conn, err := listener.Accept()
				if err != nil {
					return
				}
				go func() {
					_, _ = io.Copy(conn, conn) // The client judges.
					_ = conn.Close()
				}()
			}
		}()
	case "udp":
		conn := c.to.ListenPacket("udp", c.target().String())
		go func() {
			for buffer := make([]byte, 1<<16); ; {
				n, peer, err := conn.ReadFrom(buffer)
				if err != nil {
					return
				}
				_, _ = conn.WriteTo(buffer[:n], peer) // The client judges.
			}
		}()
	}
}

func (c connection) dial(limit time.Duration) (conn net.Conn, err error) {
	dialer, network, address := net.Dialer{Timeout: limit}, c.protocol, c.target().String()
	switch source := c.from.addr.AsSlice(); c.protocol {
	case "tcp":
		dialer.LocalAddr = &net.TCPAddr{IP: source}
	case "udp":
		dialer.LocalAddr = &net.UDPAddr{IP: source}
	default:
		dialer.LocalAddr, network, address = &net.IPAddr{IP: source}, "ip4:1", c.to.addr.String()
		if c.to.addr.Is6() {
			network = "ip6:58"
		}
	}
	err = c.from.Do(func() (err error) {
		conn, err = dialer.Dial(network, address)
		return err
	})
	return conn, err
}

// attempt reports whether a new connection gets an answer. An error is a fault of the test, not a verdict.
func (c connection) attempt() (bool, error) {
	conn, err := c.dial(attemptLimit)
	if timeout := net.Error(nil); errors.As(err, &timeout) && timeout.Timeout() || errors.Is(err, syscall.EHOSTUNREACH) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer func() { _ = conn.Close() }()
	if c.protocol != "icmp" {
		return c.protocol == "tcp" || echoed(conn, c.size, attemptLimit), nil
	}
	token := []byte(rand.Text())
	request := testlab.EchoRequest(c.to.addr, uint16(echoIDs.Add(1)), 0, token)
	return answered(conn, request, token, attemptLimit), nil
}

var echoIDs atomic.Uint32

// echoed reports whether a message with this much padding comes back.
func echoed(conn net.Conn, padding int, limit time.Duration) bool {
	token := []byte(rand.Text())
	return answered(conn, append(make([]byte, padding), token...), token, limit)
}

func answered(conn net.Conn, request, token []byte, limit time.Duration) bool {
	if err := conn.SetDeadline(time.Now().Add(limit)); err != nil {
		return false
	}
	_, err := conn.Write(request)
	var got []byte
	for buffer := make([]byte, 1<<16); err == nil && !bytes.Contains(got, token); {
		var n int
		n, err = conn.Read(buffer)
		got = append(got, buffer[:n]...)
	}
	return bytes.Contains(got, token)
}

// attemptAll tries connections side by side.
func attemptAll(t *testing.T, all ...connection) []bool {
	t.Helper()
	passed, errs := make([]bool, len(all)), make([]error, len(all))
	var attempts sync.WaitGroup
	for i, c := range all {
		attempts.Go(func() { passed[i], errs[i] = c.attempt() })
	}
	attempts.Wait()
	testlab.Check(t, errors.Join(errs...))
	return passed
}

// establish waits until a TCP connection is allowed, and keeps it open.
func (c connection) establish(t *testing.T) net.Conn {
	t.Helper()
	testlab.Eventually(t, "a connection to "+c.target().String(), func() bool { return attemptAll(t, c)[0] })
	conn, err := c.dial(testlab.Patience)
	testlab.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	assertOpen(t, conn)
	return conn
}

func assertOpen(t *testing.T, conns ...net.Conn) {
	t.Helper()
	for _, conn := range conns {
		if !echoed(conn, 0, testlab.Patience) {
			t.Errorf("the connection from %s to %s has stopped", conn.LocalAddr(), conn.RemoteAddr())
		}
	}
}

// keepBusy uses connections without a pause. It returns a function that stops, and checks that they lasted.
func keepBusy(t *testing.T, conns ...net.Conn) (stop func()) {
	var users sync.WaitGroup
	var done atomic.Bool
	for _, conn := range conns {
		users.Go(func() {
			for tick := time.Tick(pingInterval); !done.Load(); <-tick {
				if !echoed(conn, 0, 2*testlab.Patience) {
					return
				}
			}
		})
	}
	halt := func() {
		done.Store(true)
		users.Wait()
	}
	t.Cleanup(halt)
	return func() {
		t.Helper()
		halt()
		assertOpen(t, conns...)
	}
}

// knock sends UDP datagrams without a pause until the test ends, and counts those that arrive.
func (c connection) knock(t *testing.T) *atomic.Int64 {
	t.Helper()
	var arrived atomic.Int64
	listener := c.to.ListenPacket("udp", c.target().String())
	go func() {
		for buffer := make([]byte, 64); ; arrived.Add(1) {
			if _, _, err := listener.ReadFrom(buffer); err != nil {
				return
			}
		}
	}()
	conn, err := c.dial(testlab.Patience)
	testlab.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	go func() {
		for range time.Tick(5 * time.Millisecond) {
			if _, err := conn.Write([]byte("knock")); errors.Is(err, net.ErrClosed) {
				return
			}
		}
	}()
	return &arrived
}
