package neutron

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/source/oslo"
	"github.com/l2agent/l2agent/rpc/resource"
)

// syncSpread, for each peer, is the time over which hosts spread their tunnel_sync after a fault. Each
// such call makes the server send a message to every host.
const syncSpread = 20 * time.Millisecond

// mesh holds the other hosts' tunnel endpoints.
type mesh struct {
	// enabled is false with l2population, unless an extension needs all peers. Then tunnel_sync only registers this host.
	enabled bool
	local   netip.Addr
	cache   *cache
	types   map[resource.NetworkType]*peers
}

type peers struct {
	// sorted is replaced and never changed, since readers share it.
	sorted   []netip.Addr
	complete bool
	// wanted is set when a tunnel_sync is to be sent.
	wanted bool
	retry  retry
	// overtaking holds, while one is in flight, the endpoints that have come (true) or gone since.
	overtaking map[netip.Addr]bool
}

func newMesh(cfg *config.Config, c *cache) *mesh {
	m := &mesh{local: cfg.OVS.LocalIP, cache: c, types: map[resource.NetworkType]*peers{}}
	for _, t := range cfg.Agent.TunnelTypes {
		m.types[t] = &peers{wanted: true, complete: true}
	}
	if !cfg.Agent.L2Population {
		m.enable()
	}
	return m
}

func (m *mesh) enable() {
	m.enabled = len(m.types) > 0
	for _, p := range m.types {
		p.complete = false
	}
}

func (m *mesh) read(t resource.NetworkType) ([]netip.Addr, bool) {
	if p := m.types[t]; p != nil {
		return slices.Clip(p.sorted), p.complete
	}
	return nil, true
}

func (m *mesh) resync(now time.Time) {
	for _, p := range m.types {
		p.wanted = p.wanted || m.enabled
		p.retry = retry{at: now.Add(rand.N(time.Duration(len(p.sorted))*syncSpread + 1))}
	}
}

// set adds or removes an endpoint.
func (m *mesh) set(t resource.NetworkType, addr netip.Addr, present bool) {
	p := m.types[t]
	if p == nil || !m.enabled || addr == m.local {
		return
	}
	if p.overtaking != nil {
		p.overtaking[addr] = present
	}
	switch i, found := slices.BinarySearchFunc(p.sorted, addr, netip.Addr.Compare); {
	case found == present:
		return
	case present:
		p.sorted = slices.Insert(slices.Clone(p.sorted), i, addr)
	default:
		p.sorted = slices.Delete(slices.Clone(p.sorted), i, i+1)
	}
	m.cache.changes.peers = true
}

// replace takes the server's list of endpoints.
func (m *mesh) replace(p *peers, all []netip.Addr) {
	if !m.enabled {
		return
	}
	for addr := range p.overtaking {
		all = append(all, addr)
	}
	all = slices.DeleteFunc(all, func(addr netip.Addr) bool {
		present, overtaken := p.overtaking[addr]
		return addr == m.local || overtaken && !present
	})
	slices.SortFunc(all, netip.Addr.Compare)
	all = slices.Compact(all)
	if !p.complete || !slices.Equal(all, p.sorted) {
		p.sorted = all
		p.complete = true
		m.cache.changes.peers = true
	}
}

// parseEndpoint reads an address that a tunnel from local can reach.
func parseEndpoint(text string, local netip.Addr) (netip.Addr, error) {
	addr, err := parseAddr(text)
	if err == nil && (addr.Is4() != local.Is4() || addr.IsUnspecified() || addr.IsMulticast()) {
		err = fmt.Errorf("no tunnel can lead from local_ip %s to %s", local, addr)
	}
	return addr, err
}

type tunnelArgs struct {
	IP   string               `json:"tunnel_ip"`
	Type resource.NetworkType `json:"tunnel_type"`
	Host string               `json:"host,omitempty"`
}

func (s *Source) nextTunnelSync(a *alarm) job {
	for t, p := range s.mesh.types {
		if !p.wanted || !a.due(p.retry.at) {
			continue
		}
		p.wanted = false
		p.overtaking = map[netip.Addr]bool{}
		return func(ctx context.Context) {
			all, err := s.tunnelSync(ctx, t)
			s.update(func() {
				if err != nil {
					p.wanted = true
					p.retry.fail(time.Now())
				} else {
					s.mesh.replace(p, all)
				}
				p.overtaking = nil
			})
		}
	}
	return nil
}

func (s *Source) tunnelSync(ctx context.Context, t resource.NetworkType) (all []netip.Addr, err error) {
	var result struct {
		Tunnels []struct {
			IP string `json:"ip_address"`
		} `json:"tunnels"`
	}
	local := s.cfg.OVS.LocalIP
	args := tunnelArgs{IP: local.String(), Type: t, Host: s.cfg.Host}
	if err := s.call(ctx, oslo.Target{Topic: pluginTopic, Version: "1.4"}, "tunnel_sync", args, &result); err != nil {
		return nil, err
	}
	if len(result.Tunnels) == 0 { // our own endpoint is always listed
		s.bus.Drop("tunnel_sync", errNoResult)
		return nil, errNoResult
	}
	for _, tunnel := range result.Tunnels {
		if addr, err := parseEndpoint(tunnel.IP, local); err != nil {
			s.bus.Drop("tunnel_sync", err)
		} else {
			all = append(all, addr)
		}
	}
	return all, nil
}

func (s *Source) tunnelUpdate(args tunnelArgs, r oslo.Request) error {
	addr, err := parseEndpoint(args.IP, s.cfg.OVS.LocalIP)
	if err == nil {
		s.updateCache(r, func() { s.mesh.set(args.Type, addr, true) })
	}
	return err
}

func (s *Source) tunnelDelete(args tunnelArgs, r oslo.Request) error {
	addr, err := parseAddr(args.IP)
	if err == nil {
		s.updateCache(r, func() {
			s.mesh.set(args.Type, addr, false)
			s.l2pop.dropEndpoint(args.Type, addr)
		})
	}
	return err
}
