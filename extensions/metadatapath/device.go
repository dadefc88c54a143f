package metadatapath

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	lookInterval = 200 * time.Millisecond
	// devicePatience is for a start, at which the agent makes the device in its first pass.
	devicePatience = 5 * time.Second
)

var errDeviceReplaced = errors.New("the device has been made anew")

// Run listens on the device for as long as it lasts, and then on its successor.
func (e *extension) Run(ctx context.Context) error {
	if e.api.Host().DryRun {
		return nil
	}
	for {
		link, err := awaitDevice(ctx)
		if err == nil {
			err = e.serveOn(ctx, link)
		}
		if !errors.Is(err, errDeviceReplaced) {
			return fmt.Errorf("%s: %w", device, err)
		}
	}
}

func awaitDevice(ctx context.Context) (netlink.Link, error) {
	ctx, cancel := context.WithTimeout(ctx, devicePatience)
	defer cancel()
	for {
		link, err := netlink.LinkByName(device)
		if err == nil {
			return link, nil
		}
		select {
		case <-time.After(lookInterval):
		case <-ctx.Done():
			return nil, err
		}
	}
}

func (e *extension) serveOn(ctx context.Context, link netlink.Link) error {
	// The device is up only while the port is ours. Another program on it, such as the Python agent's HAProxy,
	// would take each guest for whoever had its alias before.
	defer func() { _ = netlink.LinkSetDown(link) }() // If that fails, it has gone or was never ours to raise.
	// Whoever reaches the host by another device must not pass for a guest.
	onDevice := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) (err error) {
		failure := socket.Control(func(fd uintptr) {
			err = errors.Join(unix.BindToDevice(int(fd), device), unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_FREEBIND, 1),
				unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(resendLimit.Milliseconds())))
		})
		return errors.Join(failure, err)
	}}
	listener, err := onDevice.Listen(ctx, "tcp4", e.listenAddress().String())
	if err != nil {
		return fmt.Errorf("%w; stop what has the port, give the agent CAP_NET_BIND_SERVICE, or set [metadata] host_proxy_listen_port", err)
	}
	defer func() { _ = listener.Close() }()
	if err := e.configure(link); err != nil {
		return fmt.Errorf("%w; the agent needs CAP_NET_ADMIN", err)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return e.proxy.serve(ctx, listener) })
	group.Go(func() error { return e.keepConfigured(ctx, link.Attrs().Index) })
	return group.Wait()
}

// configure changes only what is wrong.
func (e *extension) configure(link netlink.Link) error {
	var errs []error
	if link.Attrs().HardwareAddr.String() != hostMAC.String() {
		errs = append(errs, netlink.LinkSetHardwareAddr(link, hostMAC[:]))
	}
	if link.Attrs().Flags&net.FlagUp == 0 {
		errs = append(errs, netlink.LinkSetUp(link))
	}
	address := &net.IPNet{IP: e.hostAddress().AsSlice(), Mask: net.CIDRMask(e.prefix.Bits(), 32)}
	if err := netlink.AddrAdd(link, &netlink.Addr{IPNet: address}); !errors.Is(err, unix.EEXIST) {
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func (e *extension) keepConfigured(ctx context.Context, index int) error {
	for {
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return ctx.Err()
		}
		link, err := netlink.LinkByName(device)
		if err != nil || link.Attrs().Index != index {
			return errDeviceReplaced
		}
		if err := e.configure(link); err != nil {
			return err
		}
	}
}
