package neutron

import (
	"context"
	"encoding/json"
	"net/netip"

	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/internal/source/oslo"
	"github.com/l2agent/l2agent/rpc/resource"
)

// lookUp is a pull for an operator. Its outcome says nothing of the agent's health, and nothing of it is kept.
func lookUp[T any](ctx context.Context, s *Source, args pullArgs, read func(json.RawMessage) decoded[T]) (values []T, err error) {
	var objects []json.RawMessage
	err = s.bus.Call(ctx, oslo.Target{Topic: pluginTopic, Version: "1.1"}, pullMethod, args, &objects)
	for _, raw := range objects {
		if d := read(raw); d.err == nil {
			values = append(values, d.value)
		}
	}
	return values, err
}

// Locate implements source.Directory. The server cannot filter by IP address, so without a MAC it sends the network's ports.
func (s *Source) Locate(ctx context.Context, networkID string, mac resource.MAC, ip netip.Addr) (source.Located, error) {
	f := filter{Networks: []string{networkID}}
	if mac != (resource.MAC{}) {
		f.MACs = []string{mac.String()}
	}
	found, err := lookUp(ctx, s, pullArgs{Type: portType.name, Filter: f}, s.decodePort)
	ports := make([]resource.Port, len(found))
	for i, p := range found {
		ports[i] = p.Port
	}
	located := source.Locate(ports, mac, ip, func(i int) string { return found[i].host })
	if err == nil && located.PortID == "" && f.MACs != nil && ip.IsValid() {
		// It may be a pair's.
		return s.Locate(ctx, networkID, resource.MAC{}, ip)
	}
	return located, err
}

// Subnets implements source.Directory.
func (s *Source) Subnets(ctx context.Context, p resource.Port) (subnets []resource.Subnet, err error) {
	var f filter
	for _, ip := range p.FixedIPs {
		f.IDs = append(f.IDs, ip.SubnetID)
	}
	if len(f.IDs) == 0 {
		return nil, nil
	}
	items, err := lookUp(ctx, s, pullArgs{Type: subnetType.name, Filter: f}, decodeSubnet)
	for _, item := range items {
		subnets = append(subnets, item.subnet)
	}
	return subnets, err
}

// NotUp implements source.Directory.
func (s *Source) NotUp(ctx context.Context) (ids []string, err error) {
	args := s.listingArgs()
	args.Filter.Statuses = []string{"DOWN", "BUILD"}
	ports, err := lookUp(ctx, s, args, s.decodePort)
	for _, p := range ports {
		if p.boundToOVS {
			ids = append(ids, p.placement.ID)
		}
	}
	return ids, err
}
