package neutron

import (
	"context"
	"encoding/json"
	"net/netip"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/source/oslo"
)

// filter selects objects. It must never be empty, which would select the whole cloud.
type filter struct {
	IDs      []string `json:"id,omitempty"`
	Groups   []string `json:"security_group_ids,omitempty"`
	Networks []string `json:"network_id,omitempty"`
	MACs     []string `json:"mac_address,omitempty"`

	// Hosts is no field of the object. The server takes it only with Validate set to false.
	Hosts    []string `json:"binding:host_id,omitempty"`
	Statuses []string `json:"status,omitempty"`
	Validate *bool    `json:"validate_filters,omitempty"`

	Projects   []string `json:"project_id,omitempty"`
	Resources  []string `json:"resource_id,omitempty"`
	Targets    []string `json:"target_id,omitempty"`
	FixedPorts []string `json:"fixed_port_id,omitempty"`
}

// ownVersion asks for objects as the server has them, with no conversion.
type ownVersion struct{}

func (ownVersion) MarshalJSON() ([]byte, error) { return []byte("null"), nil }

type pullArgs struct {
	Type    string     `json:"resource_type"`
	Version ownVersion `json:"version"`
	Filter  filter     `json:"filter_kwargs"`
}

func (s *Source) bulkPull(ctx context.Context, args pullArgs) (objects []json.RawMessage, err error) {
	if err := s.call(ctx, oslo.Target{Topic: pluginTopic, Version: "1.1"}, pullMethod, args, &objects); err != nil {
		return nil, err
	}
	if objects == nil {
		// Taking null for an empty list would unbind every port asked for.
		s.bus.Drop(pullMethod, errNoResult)
		return nil, errNoResult
	}
	if len(objects) > 0 {
		s.mu.Lock()
		s.returnedTypes.Add(args.Type)
		s.mu.Unlock()
	}
	for i, raw := range objects {
		// All have the same version, but only a group that has rules shows theirs.
		if i == 0 || args.Type == groupType.name {
			s.noteVersions(raw)
		}
	}
	return objects, nil
}

func (p *pull) args() pullArgs {
	t, f := portType, filter{IDs: p.ids}
	switch p.kind {
	case needMembers:
		f = filter{Groups: p.ids}
	case needGroup:
		t = groupType
	case needAddressGroup:
		t = addressGroupType
	case needMACOwner:
		f = macFilter(p.ids)
	}
	return pullArgs{Type: t.name, Filter: f}
}

// pulled is the answer to a pull. Only the list for its kind is set.
type pulled struct {
	ports         []decoded[*port]
	groups        []decoded[groupContent]
	addressGroups []decoded[[]netip.Prefix]
}

func (s *Source) nextPull(a *alarm) job {
	s.cache.needTentative(a)
	p := s.cache.needs.next()
	if p == nil {
		return nil
	}
	if p.kind >= needNetwork {
		return func(ctx context.Context) { s.pullRelated(ctx, p) }
	}
	return func(ctx context.Context) {
		objects, err := s.bulkPull(ctx, p.args())
		if err != nil {
			s.pullFailed(p, p.args().Type, err)
			return
		}
		var result pulled
		switch p.kind {
		case needPort, needMembers, needMACOwner:
			result.ports = decodeAll(s, portType, objects, s.decodePort)
		case needGroup:
			result.groups = decodeAll(s, groupType, objects, decodeGroup)
		case needAddressGroup:
			result.addressGroups = decodeAll(s, addressGroupType, objects, decodeAddressGroup)
		}
		s.updateFor(p.requests, func() { s.cache.applyPull(p, result) })
	}
}

func (s *Source) decodePort(raw json.RawMessage) decoded[*port] { return decodePort(raw, s.cfg.Host) }

// overtaken reports whether we may have missed news that is later than the answer to a pull.
func (c *cache) overtaken(began stamp) bool {
	return max(c.resynced, c.tombstones.forgotten, c.deleted.forgotten) > began
}

// applyPull takes the answer to a pull.
func (c *cache) applyPull(p *pull, result pulled) {
	c.needs.end(p)
	if c.overtaken(p.began) {
		return
	}
	if p.kind == needMACOwner {
		c.applyMACOwners(p, result.ports)
		return
	}
	listed := set.Of[string]()
	for _, d := range result.ports {
		listed.Add(d.ID)
		c.putPort(d, p.began)
	}
	for _, d := range result.groups {
		listed.Add(d.ID)
		if !c.needs.openedSince(needGroup, d.ID, p.began) {
			c.putGroup(d, p.began)
		}
	}
	for _, d := range result.addressGroups {
		listed.Add(d.ID)
		if !c.needs.openedSince(needAddressGroup, d.ID, p.began) {
			c.putAddressGroup(d, p.began)
		}
	}
	// An object with no readable id may be any of those asked for.
	unsure := listed.Has("")
	for _, id := range p.ids {
		if c.needs.openedSince(p.kind, id, p.began) {
			continue
		}
		switch {
		case p.kind == needMembers:
			c.membersPulled(id, listed)
		case listed.Has(id):
		case p.kind == needPort && unsure:
			c.setAbsent(id, "the server's answer about the port cannot be read; see the agent's log")
		case p.kind == needPort:
			c.portNotFound(id, p.began)
		case p.kind == needGroup && unsure:
			c.putGroup(decoded[groupContent]{identity: identity{ID: id}, err: errNoResult}, p.began)
		case p.kind == needGroup:
			c.clearGroup(id)
		case unsure:
			c.putAddressGroup(decoded[[]netip.Prefix]{identity: identity{ID: id}, err: errNoResult}, p.began)
		default:
			c.setPrefixes(id, nil)
		}
		c.needs.met(p.kind, id, p.began)
	}
}
