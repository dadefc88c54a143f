package metadata

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/l2agent/l2agent/extensions/ovn"
)

// auditInterval bounds the life of damage that causes no event, such as a removed address.
const auditInterval = time.Minute

// Run watches the host's devices, as the switch does not always notice that one has gone.
func (e *extension) Run(ctx context.Context) error {
	updates := make(chan netlink.LinkUpdate)
	done := make(chan struct{})
	if err := netlink.LinkSubscribe(updates, done); err != nil {
		return fmt.Errorf("watching devices: %w", err)
	}
	defer func() {
		close(done)
		for range updates { // The reader ends only once it has been heard out.
		}
	}()
	ticker := time.NewTicker(auditInterval)
	defer ticker.Stop()
	for {
		select {
		case u, ok := <-updates:
			if !ok {
				e.audit()
				return errors.New("changes of devices were lost")
			}
			if u.Header.Type == unix.RTM_DELLINK || u.Change&unix.IFF_UP != 0 && u.Attrs().Flags&net.FlagUp == 0 {
				e.deviceLost(u.Attrs().Name)
			}
		case <-ticker.C:
			e.audit()
		case <-ctx.Done():
			return nil
		}
	}
}

func (e *extension) deviceLost(name string) {
	if strings.HasPrefix(name, "tap") && strings.HasSuffix(name, "0") {
		e.api.Schedule("device "+name, func(context.Context) error {
			e.recheck(name, true)
			return nil
		})
	}
}

// interfaceChanged mends a port that somebody has removed or altered.
func (e *extension) interfaceChanged(_ context.Context, event ovn.Event[interfaceRow]) error {
	e.recheck(event.Row().Name, event.New != nil && event.New.OFPort < 0)
	return nil
}

// recheck schedules the network that has this device, if there is one.
func (e *extension) recheck(device string, damaged bool) {
	for network, s := range e.networks {
		if outer, _ := vethNames(network); outer == device {
			s.verified = s.verified && !damaged
			e.schedule(network)
		}
	}
}
