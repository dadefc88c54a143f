package conntrack

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/ovs/unixctl"
)

const (
	// maxListed bounds the table that the switch is asked for, as it comes in one reply.
	maxListed   = 100_000
	listTimeout = 30 * time.Second
)

// Switch is the table as ovs-vswitchd shows it, which is the only way to that of the userspace datapath.
type Switch struct {
	// WithConnection runs a request on the connection to any bridge of the datapath.
	WithConnection func(context.Context, func(context.Context, *openflow.Conn) error) error
	RunDir         string
	DatapathType   string
}

// StallsSwitch is true.
func (Switch) StallsSwitch() bool { return true }

// Flush asks for one target at a time, so that flows can pass between them.
func (s Switch) Flush(ctx context.Context, targets set.Set[Target]) Failures {
	failed := Failures{}
	for t := range targets {
		err := s.WithConnection(ctx, func(ctx context.Context, conn *openflow.Conn) error {
			if t.Addr.IsValid() {
				return conn.FlushConnections(ctx, t.Zone, t.Addr)
			}
			return conn.FlushZone(ctx, t.Zone)
		})
		if err != nil && !errors.Is(err, openflow.ErrUnsupported) {
			failed[t] = err
		}
	}
	return failed
}

// List goes by the switch's control socket, as OpenFlow has no such request.
func (s Switch) List(ctx context.Context, each func(Target)) error {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	datapath := s.DatapathType + "@ovs-" + s.DatapathType
	size, err := unixctl.Vswitchd(ctx, s.RunDir, "dpctl/ct-get-nconns", datapath)
	if err != nil {
		return err
	}
	count, err := strconv.Atoi(size)
	if err != nil || count > maxListed {
		return fmt.Errorf("datapath %s has %.20s connections, and the limit for a list is %d", datapath, size, maxListed)
	}
	table, err := unixctl.Vswitchd(ctx, s.RunDir, "dpctl/dump-conntrack", datapath)
	if err != nil {
		return err
	}
	for line := range strings.Lines(table) {
		for _, t := range parseConnection(line) {
			each(t)
		}
	}
	return nil
}

// parseConnection returns the addresses in a line such as "udp,orig=(src=A,dst=B,...),reply=(...),zone=1".
func parseConnection(line string) []Target {
	var zone uint64
	var targets []Target
	for field := range strings.FieldsFuncSeq(line, func(r rune) bool { return strings.ContainsRune(",()\n", r) }) {
		name, value, _ := strings.Cut(field, "=")
		switch name {
		case "zone":
			zone, _ = strconv.ParseUint(value, 10, 16) // The switch's are well formed.
		case "src", "dst":
			addr, _ := netip.ParseAddr(value)
			targets = append(targets, Target{Addr: addr})
		}
	}
	if zone == 0 {
		return nil
	}
	for i := range targets {
		targets[i].Zone = uint16(zone)
	}
	return targets
}
