package standalone

import (
	"context"
	"net/netip"

	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// Locate implements source.Directory.
func (s *Source) Locate(_ context.Context, networkID string, mac resource.MAC, ip netip.Addr) (source.Located, error) {
	m, err := s.readModel()
	if err != nil {
		return source.Located{}, err
	}
	var ports []resource.Port
	var hosts []string
	for _, p := range m.ports {
		if p.NetworkID == networkID {
			ports = append(ports, p.Port)
			hosts = append(hosts, p.host)
		}
	}
	return source.Locate(ports, mac, ip, func(i int) string { return hosts[i] }), nil
}

// Subnets implements source.Directory.
func (s *Source) Subnets(_ context.Context, p resource.Port) ([]resource.Subnet, error) {
	v, _ := s.current()
	return v.subnets[p.ID], nil
}

// NotUp implements source.Directory. Unplugged lacks none.
func (*Source) NotUp(context.Context) ([]string, error) { return nil, nil }
