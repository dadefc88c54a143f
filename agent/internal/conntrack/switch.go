package conntrack

import (
	"context"
	"errors"

	"github.com/l2agent/l2agent/internal/openflow"
)

// Switch is the table as ovs-vswitchd shows it, which is the only way to that of the userspace datapath.
type Switch struct {
	// WithConnection runs a request on the connection to any bridge of the datapath.
	WithConnection func(context.Context, func(context.Context, *openflow.Conn) error) error
}

// Flush asks for one target at a time, so that flows can pass between them.
func (s Switch) Flush(ctx context.Context, targets Targets) error {
	for t := range targets {
		err := s.WithConnection(ctx, func(ctx context.Context, conn *openflow.Conn) error {
			if t.Addr.IsValid() {
				return conn.FlushConnections(ctx, t.Zone, t.Addr)
			}
			return conn.FlushZone(ctx, t.Zone)
		})
		if err != nil && !errors.Is(err, openflow.ErrUnsupported) {
			return err
		}
	}
	return nil
}
