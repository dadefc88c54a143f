package neutron

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/source/scope"
	"github.com/l2agent/l2agent/rpc/resource"
)

// item is one related resource. Of its values, only the one for its query's kind is set.
type item struct {
	// query is the key of the query that returns the item. It never changes.
	query needKey

	network networkFacts
	subnet  resource.Subnet
	policy  resource.QoSPolicy
	// log is the zero value for one that is disabled, or not about security groups.
	log     resource.Log
	localIP resource.LocalIP
}

type networkFacts struct {
	mtu    int
	policy string
}

// query holds the server's answer to one question, such as "this subnet" or "this port's local IPs".
type query struct {
	items  map[string]decoded[item]
	loaded bool
	// asOf is when the query was made or last changed. A pull that began earlier is out of date.
	asOf  stamp
	users set.Set[string]
}

// relatedCache is the part of the cache that holds the resources which extensions have subscribed to.
//
// Pushes come in no certain order, some have no revision, and a policy's may lag behind its rules. So a
// push is believed only if its revision is higher than the one held. Any other that differs from what is
// held, and any deletion, makes its query be pulled again.
type relatedCache struct {
	kinds   []resource.Kind
	queries map[needKey]*query
	// used holds the queries of each local port.
	used map[string][]needKey
	// lacking holds the types that the server does not have, until the next resync; warned holds them for good.
	lacking, warned set.Set[string]
}

func newRelatedCache(kinds ...resource.Kind) relatedCache {
	return relatedCache{
		kinds: kinds, queries: map[needKey]*query{}, used: map[string][]needKey{},
		lacking: set.Of[string](), warned: set.Of[string](),
	}
}

func (r *relatedCache) follows(kind resource.Kind) bool { return slices.Contains(r.kinds, kind) }

func (r *relatedCache) followsNetworks() bool {
	return r.follows(resource.Subnets) || r.follows(resource.QoSPolicies)
}

// policyOf returns the id of the policy that holds for a port. The port's own word on its network's
// policy is not kept up by pushes, and serves only to fetch the policy along with the network.
func (r *relatedCache) policyOf(p *port) string {
	if p.policy != "" || !scope.TakesNetworkPolicy(p.DeviceOwner) {
		return p.policy
	}
	if s := r.queries[needKey{needNetwork, p.NetworkID}]; s != nil && s.loaded {
		return s.items[p.NetworkID].value.network.policy
	}
	return p.networkPolicy
}

// wants lists the queries that a port needs.
func (r *relatedCache) wants(p *port) (keys []needKey) {
	if p == nil || p.unbound != "" && !p.rebinding {
		return nil
	}
	want := func(kind needKind, id string) {
		if key := (needKey{kind, id}); id != "" && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	if r.followsNetworks() {
		want(needNetwork, p.NetworkID)
	}
	if r.follows(resource.Subnets) {
		for _, ip := range p.FixedIPs {
			want(needSubnet, ip.SubnetID)
		}
	}
	if r.follows(resource.QoSPolicies) {
		want(needPolicy, r.policyOf(p))
	}
	if r.follows(resource.Logs) {
		want(needPortLogs, p.ID)
		want(needProjectLogs, p.project)
		for _, id := range p.groups {
			want(needGroupLogs, id)
		}
	}
	if r.follows(resource.LocalIPs) {
		want(needLocalIPs, p.ID)
	}
	return keys
}

// linkRelated starts to track what these ports need, and lets go of what no port needs any more.
func (c *cache) linkRelated(ports set.Set[string]) {
	r := &c.related
	if len(r.kinds) == 0 {
		return
	}
	var left []needKey
	for id := range ports {
		for _, key := range r.used[id] {
			delete(r.queries[key].users, id)
		}
		left = append(left, r.used[id]...)
		r.used[id] = r.wants(c.local[id])
		if r.used[id] == nil {
			delete(r.used, id)
		}
		for _, key := range r.used[id] {
			if r.queries[key] == nil {
				lacking := r.lacking.Has(relatedType(key.kind).name)
				r.queries[key] = &query{asOf: c.tick(), loaded: lacking, users: set.Of[string]()}
				if !lacking {
					c.needs.add(key.kind, key.id, true)
				}
			}
			r.queries[key].users.Add(id)
		}
	}
	for _, key := range left {
		if s := r.queries[key]; s != nil && len(s.users) == 0 {
			delete(r.queries, key)
			c.needs.remove(key.kind, key.id)
		}
	}
}

// read gathers what bears on a port, and reports whether that is all. A port that has been given
// another policy keeps its last until the new one is known.
func (r *relatedCache) read(p *port, last resource.Related) (rel resource.Related, complete bool) {
	rel.Network.ID = p.NetworkID
	if r.follows(resource.Profiles) {
		rel.Profile = p.profile
	}
	if r.follows(resource.Projects) {
		rel.ProjectID = p.project
	}
	complete = true
	for _, key := range r.used[p.ID] {
		s := r.queries[key]
		complete = complete && s.loaded
		if key.kind == needPolicy && !s.loaded {
			rel.QoSPolicy = last.QoSPolicy
		}
		for _, d := range s.items {
			switch it := d.value; key.kind {
			case needNetwork:
				rel.Network.MTU = it.network.mtu
			case needSubnet:
				rel.Subnets = append(rel.Subnets, it.subnet)
			case needPolicy:
				rel.QoSPolicy = new(it.policy)
			case needLocalIPs:
				// The server keeps an association when the port gives up its address.
				if slices.ContainsFunc(p.FixedIPs, func(ip resource.FixedIP) bool { return ip.Addr == it.localIP.FixedIP }) {
					rel.LocalIPs = append(rel.LocalIPs, it.localIP)
				}
			default:
				if it.log.ID != "" {
					rel.Logs = append(rel.Logs, it.log)
				}
			}
		}
	}
	slices.SortFunc(rel.Subnets, func(a, b resource.Subnet) int { return strings.Compare(a.ID, b.ID) })
	slices.SortFunc(rel.Logs, func(a, b resource.Log) int { return strings.Compare(a.ID, b.ID) })
	slices.SortFunc(rel.LocalIPs, func(a, b resource.LocalIP) int { return cmp.Or(a.Addr.Compare(b.Addr), strings.Compare(a.ID, b.ID)) })
	return rel, complete
}

// fill is the one place where a query's content changes.
func (c *cache) fill(s *query, items map[string]decoded[item], asOf stamp) {
	same := s.loaded && maps.EqualFunc(s.items, items, func(a, b decoded[item]) bool { return reflect.DeepEqual(a.value, b.value) })
	s.items = items
	s.loaded = true
	s.asOf = asOf
	if !same {
		for id := range s.users {
			c.dirtyPorts.Add(id)
		}
	}
}

// putItem takes a pushed resource.
func (c *cache) putItem(d decoded[item]) {
	key := d.value.query
	s := c.related.queries[key]
	if s == nil {
		return
	}
	held, known := s.items[d.ID]
	unsure := true
	switch {
	case d.err != nil || !known:
	case d.Revision > held.Revision:
		items := maps.Clone(s.items)
		items[d.ID] = d
		c.fill(s, items, c.tick())
		unsure = false
	default:
		unsure = !reflect.DeepEqual(d.value, held.value)
	}
	// A pull that is under way may have read something older.
	if unsure || c.needs.open[key] != nil {
		c.needs.add(key.kind, key.id, true)
	}
}

// deleteItem takes a pushed deletion. A network, subnet or policy comes with only its id, and the others whole.
func (c *cache) deleteItem(key needKey) {
	if c.related.queries[key] != nil {
		c.needs.add(key.kind, key.id, true)
	}
}

// applyRelated takes the answer to a pull. What cannot be read keeps its last good value.
func (c *cache) applyRelated(p *pull, answer []decoded[item]) {
	c.needs.end(p)
	unsure := slices.ContainsFunc(answer, func(d decoded[item]) bool { return d.ID == "" })
	for _, id := range p.ids {
		key := needKey{p.kind, id}
		s := c.related.queries[key]
		if s == nil || s.asOf > p.began {
			continue
		}
		items := map[string]decoded[item]{}
		if unsure {
			maps.Copy(items, s.items)
		}
		for _, d := range answer {
			if held, known := s.items[d.ID]; d.err != nil && known {
				items[d.ID] = held
			} else if d.err == nil && d.value.query == key {
				items[d.ID] = d
			}
		}
		c.fill(s, items, p.began)
		c.needs.met(p.kind, id, p.began)
	}
}

// lackType ends a pull for a type that the server does not have, and stops ports from waiting for it.
func (c *cache) lackType(p *pull, reason error) {
	c.needs.end(p)
	r, name := &c.related, relatedType(p.kind).name
	if !r.warned.Has(name) {
		c.log.WithError(reason).WithField("resource", name).
			Warn("the server lacks a resource that an extension needs; add its plugin to service_plugins, or remove the extension")
	}
	r.lacking.Add(name)
	r.warned.Add(name)
	for key, s := range r.queries {
		if relatedType(key.kind).name == name {
			c.fill(s, nil, c.tick())
			c.needs.remove(key.kind, key.id)
		}
	}
}

func (c *cache) resyncRelated() {
	clear(c.related.lacking)
	for key := range c.related.queries {
		c.needs.add(key.kind, key.id, false)
	}
}
