package neutron

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/internal/source/oslo"
	"github.com/l2agent/l2agent/rpc/resource"
)

// Subscribe implements source.Source.
func (s *Source) Subscribe(kinds ...resource.Kind) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cache.related = newRelatedCache(slices.Clone(kinds)...)
	if slices.Contains(kinds, source.AllPeers) {
		s.mesh.enable()
	}
	s.serveTunnelUpdates()
	for kind, need := range map[resource.Kind]needKind{
		resource.Subnets: needSubnet, resource.QoSPolicies: needPolicy, resource.Logs: needPortLogs, resource.LocalIPs: needLocalIPs,
	} {
		if slices.Contains(kinds, kind) {
			s.watchRelated(need)
		}
	}
}

// watchRelated is like watch, for types whose deletions say more than an id.
func (s *Source) watchRelated(kind needKind) {
	t := relatedType(kind)
	s.servePushes(t, cast(func(args pushArgs, r oslo.Request) error {
		switch args.Event {
		case "created", "updated":
			items := decodeAll(s, t, args.Objects, itemDecoder(kind))
			s.updateCache(r, func() {
				for _, d := range items {
					s.cache.putItem(d)
				}
			})
		case "deleted":
			keys := make([]needKey, len(args.Objects))
			for i, raw := range args.Objects {
				keys[i] = itemDecoder(kind)(raw).value.query
			}
			s.updateCache(r, func() {
				for _, key := range keys {
					s.cache.deleteItem(key)
				}
			})
		default:
			return fmt.Errorf("event_type %.20q is not known", args.Event)
		}
		return nil
	}))
}

// watchNetworks serves two readers: ports need a network's segments, and extensions the rest.
func (s *Source) watchNetworks() {
	type both struct {
		segments []wireSegment
		item     decoded[item]
	}
	c := s.cache
	read := func(raw json.RawMessage) decoded[both] {
		d := decodeNetwork(raw)
		whole := decoded[both]{identity: d.identity, value: both{segments: d.value}, err: d.err}
		if c.related.followsNetworks() {
			whole.value.item = decodeNetworkItem(raw)
		}
		return whole
	}
	watch(s, networkType, read, func(d decoded[both]) {
		c.putNetwork(d.value.segments)
		c.putItem(d.value.item)
	}, c.deleteNetwork)
}

func (p *pull) relatedArgs() pullArgs {
	var f filter
	switch p.kind {
	case needPortLogs:
		f.Targets = p.ids
	case needGroupLogs:
		f.Resources = p.ids
	case needProjectLogs:
		f.Projects = p.ids
	case needLocalIPs:
		f.FixedPorts = p.ids
	default:
		f.IDs = p.ids
	}
	return pullArgs{Type: relatedType(p.kind).name, Filter: f}
}

func (s *Source) pullRelated(ctx context.Context, p *pull) {
	args := p.relatedArgs()
	objects, err := s.bulkPull(ctx, args)
	switch {
	case lacksPlugin(args, err):
		s.update(func() { s.cache.lackType(p, err) })
	case err != nil:
		s.pullFailed(p, args.Type, err)
	default:
		items := decodeAll(s, relatedType(p.kind), objects, itemDecoder(p.kind))
		s.updateFor(p.requests, func() { s.cache.applyRelated(p, items) })
	}
}

// lacksPlugin reports whether a call failed because the server has no such resource at all. No other
// failure may count as "none": that would lift every limit whenever the server's database stumbles.
func lacksPlugin(args any, err error) bool {
	pull, _ := args.(pullArgs)
	remote, ok := errors.AsType[*oslo.RemoteError](err)
	return ok && slices.Contains([]string{policyType.name, logType.name, associationType.name}, pull.Type) &&
		slices.Contains([]string{"InvalidResourceTypeClass", "CallbackNotFound"}, remote.Class)
}
