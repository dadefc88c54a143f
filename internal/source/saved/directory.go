package saved

import (
	"context"
	"net/netip"

	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// What is only for operators is not saved.

// Label implements source.Labeller.
func (s *Source) Label(portID string) source.Label { return s.live.Label(portID) }

// Unplugged implements source.Labeller.
func (s *Source) Unplugged() []string { return s.live.Unplugged() }

// Locate implements source.Directory.
func (s *Source) Locate(ctx context.Context, networkID string, mac resource.MAC, ip netip.Addr) (source.Located, error) {
	return s.live.Locate(ctx, networkID, mac, ip)
}

// Subnets implements source.Directory.
func (s *Source) Subnets(ctx context.Context, p resource.Port) ([]resource.Subnet, error) {
	return s.live.Subnets(ctx, p)
}

// NotUp implements source.Directory.
func (s *Source) NotUp(ctx context.Context) ([]string, error) { return s.live.NotUp(ctx) }
