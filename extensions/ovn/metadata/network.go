package metadata

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"
)

// networkState is a network that is served, or is being set up. It belongs to the callbacks.
type networkState struct {
	server *server
	// applied is what the namespace holds, as long as verified is set.
	applied  plan
	verified bool
	// index is that of the veth's inner end, and inode that of the namespace. Listeners are tied to both.
	index int
	inode uint64
}

var errIPv6 = errors.New("only IPv4 is served")

// inFamily marks an error that need not keep IPv4 from working.
func inFamily(address netip.Addr, err error) error {
	if address.Is6() {
		return fmt.Errorf("%w: %w", errIPv6, err)
	}
	return err
}

// schedule has a network brought to what it should be.
func (e *extension) schedule(network string) {
	if network != "" {
		e.api.Schedule("network "+network, func(ctx context.Context) error { return e.reconcile(ctx, network) })
	}
}

// audit looks at every namespace afresh, also those that an earlier agent has left.
func (e *extension) audit() {
	e.api.Schedule("audit", func(context.Context) error {
		_, wanted := e.directory.inUse()
		present, err := networksWithNamespace()
		for _, s := range e.networks {
			s.verified = false
		}
		for _, network := range slices.Concat(wanted, present, slices.Collect(maps.Keys(e.networks))) {
			e.schedule(network)
		}
		return err
	})
}

func (e *extension) reconcile(ctx context.Context, network string) error {
	defer func() { e.served.Set(float64(len(e.networks))) }()
	p, err := e.directory.plan(network, &e.settings, hostHasIPv6())
	switch {
	case err == nil:
		err = e.provision(ctx, network, p)
		if errors.Is(err, errIPv6) {
			p, _ = e.directory.plan(network, &e.settings, false) // The directory has not changed.
			return errors.Join(err, e.provision(ctx, network, p))
		}
		return err
	case !errors.Is(err, errNoGuest) && !errors.Is(err, errNoMetadataPort):
		return err
	case e.chassis == "":
		e.chassisMissed = true // Without the row, the database cannot say which ports are here.
		return nil
	case time.Now().Before(e.keepUntil):
		return nil
	}
	return e.tearDown(ctx, network, err)
}

// sharesVeth names another network whose veth would have the same name.
func (e *extension) sharesVeth(network string) string {
	name, _ := vethNames(network)
	for other := range e.networks {
		if its, _ := vethNames(other); its == name && other != network {
			return other
		}
	}
	return ""
}

func (e *extension) provision(ctx context.Context, network string, p plan) error {
	if other := e.sharesVeth(network); other != "" {
		return fmt.Errorf("its id begins like that of network %s, so their devices would have the same name; move the guests of one to another host", other)
	}
	s := e.networks[network]
	if s == nil {
		s = &networkState{server: newServer(e.proxy, network)}
		e.networks[network] = s
	}
	if relink := !s.verified || !s.applied.sameLink(p); relink || !maps.Equal(s.applied.pins, p.pins) {
		s.verified = false
		if err := e.build(ctx, network, s, p, relink); err != nil {
			return err
		}
		if s.applied.port == "" {
			e.api.Log().WithField("network", network).Info("serving metadata")
		}
		s.applied = p
		s.verified = true
	}
	outer, _ := vethNames(network)
	return e.plug(ctx, outer, p.port)
}

func (e *extension) build(ctx context.Context, network string, s *networkState, p plan, relink bool) error {
	ns, err := ensureNamespace(network)
	if err != nil {
		return fmt.Errorf("making its namespace: %w", err)
	}
	defer func() { _ = ns.Close() }()
	if relink {
		index, err := ensureVeth(ns, network, p, func(device string) error { return e.release(ctx, device) })
		if err != nil {
			return err
		}
		info, err := ns.Stat()
		if err != nil {
			return err
		}
		if inode := info.Sys().(*syscall.Stat_t).Ino; index != s.index || inode != s.inode {
			s.server.close()
			s.server = newServer(e.proxy, network)
			s.index = index
			s.inode = inode
		}
	}
	if err := ns.do(func() error { return setPins(s.index, p.pins) }); err != nil {
		return err
	}
	s.server.pins.Store(&p.pins)

	for address := range s.server.listeners {
		if !slices.Contains(p.listen, address) || !s.server.listensOn(address) {
			s.server.stopListening(address)
		}
	}
	for _, address := range p.listen {
		if s.server.listensOn(address) {
			continue
		}
		// HAProxy goes at the last moment, so that guests are hardly ever refused.
		if err := e.endHAProxy(ctx, network, ns); err != nil {
			return err
		}
		_, inner := vethNames(network)
		socket, err := listen(ctx, ns, inner, netip.AddrPortFrom(address, uint16(e.settings.listenPort)))
		if err != nil {
			return inFamily(address, err)
		}
		s.server.serve(address, socket)
	}
	return nil
}

// listen ties the socket to the device, which a link-local address needs.
func listen(ctx context.Context, ns namespace, device string, address netip.AddrPort) (socket net.Listener, err error) {
	config := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) (err error) {
		return errors.Join(c.Control(func(fd uintptr) { err = syscall.BindToDevice(int(fd), device) }), err)
	}}
	config.SetMultipathTCP(false) // Its further paths would come from addresses that nobody has checked.
	// The sockets of a killed HAProxy close a moment after it has left the namespace.
	for range 20 {
		err = ns.do(func() (err error) {
			socket, err = config.Listen(ctx, "tcp", address.String())
			return err
		})
		if !errors.Is(err, syscall.EADDRINUSE) {
			return socket, err
		}
		time.Sleep(5 * time.Millisecond)
	}
	return nil, fmt.Errorf("%w; the holder is not the HAProxy of its pid file: find it with \"ip netns pids\", and end it", err)
}

func (e *extension) endHAProxy(ctx context.Context, network string, ns namespace) error {
	pid, err := leftoverHAProxy(e.api.Host().StatePath, e.settings.pidDir, network).end(ctx, ns)
	if pid != 0 {
		e.api.Log().WithField("network", network).WithField("pid", pid).Info("ended the Python agent's HAProxy")
	}
	return err
}

// tearDown removes the namespace last, as that is how a later run finds work that was left half done.
func (e *extension) tearDown(ctx context.Context, network string, reason error) error {
	s := e.networks[network]
	ns, err := openNamespace(network)
	if err == nil {
		defer func() { _ = ns.Close() }()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if s == nil && !hasNamespaceFile(network) {
		return nil
	}
	if s != nil {
		s.server.close()
		s.server = newServer(e.proxy, network)
		s.verified = false
	}
	if err := e.endHAProxy(ctx, network, ns); err != nil {
		return err
	}
	if outer, _ := vethNames(network); e.sharesVeth(network) == "" {
		if err := e.unplug(ctx, outer); err != nil {
			return err
		}
		if err := removeVeth(outer); err != nil {
			return err
		}
	}
	if err := removeNamespace(network); err != nil {
		return err
	}
	delete(e.networks, network)
	e.api.Log().WithField("network", network).WithField("reason", reason.Error()).Info("metadata namespace removed")
	return nil
}

// stop keeps the namespace for the next agent, without the pins, which nobody would keep up to date.
func (s *networkState) stop(network string) error {
	s.server.close()
	ns, err := openNamespace(network)
	if err != nil || s.index == 0 {
		return errors.Join(ignore(err, fs.ErrNotExist), ignore(ns.Close(), fs.ErrInvalid))
	}
	defer func() { _ = ns.Close() }()
	return ns.do(func() error { return setPins(s.index, nil) })
}
