package ofdial

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"
)

// lingerTries is how often to look whether a Python agent that is stopping has let go of its port.
const lingerTries = 12

// Reservation is a TCP socket that is bound, so that no other program can listen there, and accepts nothing.
type Reservation struct {
	file *os.File
	fd   int
}

// Reserve takes the controller's address, and returns nil if there is none. It fails if another program, most
// likely the Python agent, has it. The address is held even where the .mgmt sockets serve: a Python agent that
// starts later then gets no connection from the switch, and cannot fight us over the flows.
func (d *Dialer) Reserve(ctx context.Context) (*Reservation, error) {
	for try := 1; d.listen.IsValid(); try++ {
		r, err := reserve(d.listen)
		switch {
		case err == nil:
			return r, nil
		case !errors.Is(err, unix.EADDRINUSE):
			return nil, fmt.Errorf("[ovs] of_listen_address: %s: %w", d.listen, err)
		case try == lingerTries || !retries.Sleep(ctx, try):
			return nil, fmt.Errorf("another agent is running on this switch; stop neutron-openvswitch-agent first ([ovs] of_listen_port: %s: %w)", d.listen, err)
		}
	}
	return nil, nil
}

func reserve(at netip.AddrPort) (*Reservation, error) {
	ip := at.Addr().Unmap()
	port := int(at.Port())
	family, address := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: ip.As16(), Port: port})
	if ip.Is4() {
		family, address = unix.AF_INET, &unix.SockaddrInet4{Addr: ip.As4(), Port: port}
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	r := &Reservation{os.NewFile(uintptr(fd), at.String()), fd}
	// Linux remembers of a free port that it was bound with SO_REUSEADDR, and then lets in whoever has both
	// that and SO_REUSEPORT, as the Python agent does. So the option is only for a port that is not free.
	err = unix.Bind(fd, address)
	if errors.Is(err, unix.EADDRINUSE) {
		err = errors.Join(r.share(1), unix.Bind(fd, address), r.share(0))
	}
	if err != nil {
		_ = r.file.Close()
		return nil, err
	}
	return r, nil
}

// share sets SO_REUSEADDR. Binding and listening need it to get past the last agent's closed connections.
// While the socket does not listen, it would let another program past this one too.
func (r *Reservation) share(on int) error {
	return unix.SetsockoptInt(r.fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, on)
}

func (r *Reservation) listen() (net.Listener, error) {
	if err := errors.Join(r.share(1), unix.Listen(r.fd, maxIncoming)); err != nil {
		return nil, err
	}
	return net.FileListener(r.file)
}

// unlisten keeps the address, and the connections that have been accepted.
func (r *Reservation) unlisten() error {
	return errors.Join(r.share(0), unix.Shutdown(r.fd, unix.SHUT_RD))
}

// Serve holds r, which may be nil, until ctx ends. It listens there only from when a .mgmt socket has
// failed until one has answered.
func (d *Dialer) Serve(ctx context.Context, r *Reservation) error {
	if r == nil {
		return nil
	}
	defer func() { _ = r.file.Close() }()
	tried := d.await(ctx, func() bool { return d.missed.Load() || d.reached.Load() })
	if tried && !d.reached.Load() {
		listener, err := r.listen()
		if err != nil {
			return fmt.Errorf("[ovs] of_listen_port: %s: %w", d.listen, err)
		}
		d.log.WithFields(logrus.Fields{"address": d.listen.String(), "run_dir": d.runDir}).
			Info("the bridges' sockets are out of reach; waiting for the switch to connect")
		var incoming sync.WaitGroup
		defer incoming.Wait()
		incoming.Go(func() { d.accept(ctx, listener, &incoming) })
		d.await(ctx, d.reached.Load)
		if err := errors.Join(listener.Close(), r.unlisten()); err != nil {
			d.log.WithError(err).Warn("cannot stop listening for the switch")
		}
	}
	<-ctx.Done()
	return nil
}

// await reports whether done came true before ctx ended.
func (d *Dialer) await(ctx context.Context, done func() bool) bool {
	for !done() {
		select {
		case <-d.changed:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// accept returns when the listener is closed.
func (d *Dialer) accept(ctx context.Context, listener net.Listener, incoming *sync.WaitGroup) {
	slots := make(chan struct{}, maxIncoming)
	for {
		socket, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			retries.Sleep(ctx, 1)
			continue
		}
		select {
		case slots <- struct{}{}:
			incoming.Go(func() {
				d.handshake(ctx, socket)
				<-slots
			})
		default:
			_ = socket.Close()
		}
	}
}
