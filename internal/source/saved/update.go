package saved

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// update is one step from a state to the next. It is saved whole or not at all.
type update struct {
	edits []edit
	// shows holds what else changes for the agent, and tell what it is to hear of.
	shows []func()
	tell  source.Change
	// taken holds what has been read from the live Source already.
	taken used
	// sweep is set if something may no longer be used.
	sweep bool
}

// used holds the ids of what ports depend on.
type used struct{ groups, members, addressGroups, networks set.Set[string] }

func nothingUsed() used {
	return used{set.Of[string](), set.Of[string](), set.Of[string](), set.Of[string]()}
}

// update has take read the live Source, saves the result, and then lets the agent read it.
func (s *Source) update(take func(*update)) {
	s.turn.Lock()
	defer s.turn.Unlock()
	u := &update{taken: nothingUsed()}
	wasReady, wasAnswered := s.ready, len(s.unanswered) == 0
	take(u)
	if u.sweep {
		s.sweep(u)
	}
	s.journal.save(u.edits)

	s.mu.Lock()
	for _, e := range u.edits {
		e.show()
	}
	for _, show := range u.shows {
		show()
	}
	s.mu.Unlock()

	if s.ready != wasReady || !reflect.ValueOf(u.tell).IsZero() {
		s.notify(u.tell)
	}
	if s.ready && len(s.unanswered) == 0 && (!wasReady || !wasAnswered) {
		s.caughtUp()
	}
}

func (s *Source) caughtUp() {
	if s.inUse {
		s.opts.Log.Info("the source has answered for every port, so none runs on saved state")
	}
	s.journal.confirm()
}

// takeNews reads what the live Source has said is worth it.
func (s *Source) takeNews(u *update) {
	c := s.inbox.Take()
	// Ready comes first, as what it promises has to be read after it.
	becameReady := !s.ready && s.Live.Health().Ready
	if becameReady {
		u.shows = append(u.shows, func() { s.ready = true })
	}
	// The agent reads a table that is not complete from the live Source.
	u.tell = source.Change{All: c.All, Remotes: c.Remotes, Peers: c.Peers}
	s.server.takeNews(u)
	if becameReady || c.All {
		s.takeEverything(u)
		return
	}
	s.takePorts(u, c.Ports)
	takeUsed := func(ids []string, used set.Set[string], take func(*update, string)) {
		for _, id := range ids {
			if used.Has(id) {
				take(u, id)
			}
		}
	}
	takeUsed(c.SecurityGroups, s.used.groups, s.takeGroup)
	takeUsed(c.Members, s.used.members, s.takeMembers)
	takeUsed(c.AddressGroups, s.used.addressGroups, s.takeAddressGroup)
	takeUsed(c.Remotes, s.used.networks, s.takeRemotes)
	if c.Peers {
		s.takePeers(u)
	}
}

func (s *Source) takeEverything(u *update) {
	ids := maps.Clone(s.plugged)
	ids.Add(slices.Collect(maps.Keys(s.ports.next))...)
	s.takePorts(u, set.Sorted(ids))
	s.takePeers(u)
}

// takePorts reads what a port depends on too, as no Change tells of a group that is new to the live Source.
func (s *Source) takePorts(u *update, ids []string) {
	for _, id := range ids {
		if !s.plugged.Has(id) && !s.ports.has(id) {
			continue
		}
		b := s.Live.Port(id)
		switch {
		case b.State == source.Pending:
			s.takePartial(u, id, b.Partial)
			continue
		case b.State == source.Unbound && !s.plugged.Has(id):
			s.dropPort(u, id)
			continue
		case b.State == source.Unbound:
			u.sweep = s.ports.set(u, id) || u.sweep
		default:
			s.takeBound(u, id, b)
		}
		if !reflect.DeepEqual(b, s.answers[id]) {
			u.tell.Ports = append(u.tell.Ports, id)
			u.shows = append(u.shows, func() {
				s.answers[id] = b
				delete(s.unanswered, id)
			})
		}
	}
}

func (s *Source) takeBound(u *update, id string, b source.Binding) {
	s.setPort(u, id, port{b.Port, b.Related, b.Migrating, b.TakenMACs})
	for _, group := range b.Port.SecurityGroups {
		s.takeGroup(u, group)
	}
	if b.Port.Segment.Type.Tunneled() {
		s.takeRemotes(u, b.Port.NetworkID)
	}
}

// takePartial lets the server's word on a saved port win before its groups are known. What would need those is not added.
func (s *Source) takePartial(u *update, id string, details *resource.Port) {
	if details == nil || !s.unanswered.Has(id) || !s.ports.has(id) {
		return
	}
	p := s.ports.next[id][0]
	saved := p.Port
	p.Port = *details
	p.Port.PortSecurity = details.PortSecurity || saved.PortSecurity
	p.Port.SecurityGroups = common(details.SecurityGroups, saved.SecurityGroups)
	p.Port.AllowedAddressPairs = common(details.AllowedAddressPairs, saved.AllowedAddressPairs)
	changed := s.setPort(u, id, p)
	if changed {
		u.tell.Ports = append(u.tell.Ports, id)
	}
}

func common[T comparable](a, b []T) []T {
	return slices.DeleteFunc(slices.Clone(a), func(item T) bool { return !slices.Contains(b, item) })
}

func (s *Source) setPort(u *update, id string, p port) (changed bool) {
	for _, old := range s.ports.next[id] {
		u.sweep = u.sweep || old.Port.NetworkID != p.Port.NetworkID || !slices.Equal(old.Port.SecurityGroups, p.Port.SecurityGroups)
	}
	return s.ports.set(u, id, p)
}

// dropUnconfirmed removes what is left of the last run's state, so that it cannot pass for new. That is the unplugged ports
// on which the server fails, and the l2population entries of networks that have only unplugged ports to ask with.
func (s *Source) dropUnconfirmed(u *update) {
	if !s.isCurrent() {
		return
	}
	for id := range s.unanswered {
		s.dropPort(u, id)
	}
	for network := range s.formerRemotes {
		delete(s.formerRemotes, network)
		s.takeRemotes(u, network)
	}
}

// dropPort lets go of a port that is not plugged in.
func (s *Source) dropPort(u *update, id string) {
	s.Live.Forget(id)
	u.sweep = s.ports.set(u, id) || u.sweep
	u.shows = append(u.shows, func() {
		delete(s.answers, id)
		delete(s.unanswered, id)
	})
}

// firstTime notes that something is in use, and reports whether an update has yet to read it.
func firstTime(id string, taken, used set.Set[string]) bool {
	first := !taken.Has(id)
	taken.Add(id)
	used.Add(id)
	return first
}

func (s *Source) takeGroup(u *update, id string) {
	if !firstTime(id, u.taken.groups, s.used.groups) {
		return
	}
	g, known := s.Live.SecurityGroup(id)
	if !known {
		return
	}
	had := s.groups.has(id)
	changed := s.groups.set(u, id, group{g.Name, g.Stateful, g.Unreadable})
	changed = s.rules.set(u, id, g.Rules...) || changed
	if changed {
		u.tell.SecurityGroups = append(u.tell.SecurityGroups, id)
		u.sweep = u.sweep || had
	}
	for _, rule := range g.Rules {
		if rule.RemoteGroupID != "" {
			s.takeMembers(u, rule.RemoteGroupID)
		}
		if rule.RemoteAddressGroupID != "" {
			s.takeAddressGroup(u, rule.RemoteAddressGroupID)
		}
	}
}

func (s *Source) takeMembers(u *update, id string) {
	if !firstTime(id, u.taken.members, s.used.members) || !s.Live.Loaded(id) {
		return
	}
	changed := s.members.set(u, id, s.Live.Members(id)...)
	if changed {
		u.tell.Members = append(u.tell.Members, id)
	}
}

func (s *Source) takeAddressGroup(u *update, id string) {
	if !firstTime(id, u.taken.addressGroups, s.used.addressGroups) || !s.Live.Loaded(id) {
		return
	}
	changed := s.addressGroups.set(u, id, s.Live.AddressGroup(id)...)
	if changed {
		u.tell.AddressGroups = append(u.tell.AddressGroups, id)
	}
}

func (s *Source) takeRemotes(u *update, network string) {
	if !firstTime(network, u.taken.networks, s.used.networks) {
		return
	}
	r := s.Live.Remotes(network)
	if r.Complete {
		delete(s.formerRemotes, network)
	}
	if former, ok := s.formerRemotes[network]; ok {
		r = withFormer(r, former)
	}
	changed := s.flood.set(u, network, r.Flood...)
	changed = s.fdb.set(u, network, r.FDB...) || changed
	if changed || r.Complete != s.completeRemotes.Has(network) {
		u.tell.Remotes = append(u.tell.Remotes, network)
		u.shows = append(u.shows, func() { include(s.completeRemotes, network, r.Complete) })
	}
}

// withFormer adds the former entries whose addresses the live table does not have yet.
func withFormer(live, former source.Remotes) source.Remotes {
	macs, ips := set.Of[resource.MAC](), set.Of[netip.Addr]()
	for _, e := range live.FDB {
		macs.Add(e.MAC)
		ips.Add(e.IP)
	}
	fdb := slices.Clone(live.FDB)
	for _, e := range former.FDB {
		if !macs.Has(e.MAC) && (!e.IP.IsValid() || !ips.Has(e.IP)) {
			fdb = append(fdb, e)
		}
	}
	slices.SortFunc(fdb, source.CompareEntries)
	flood := slices.Concat(live.Flood, former.Flood)
	slices.SortFunc(flood, netip.Addr.Compare)
	return source.Remotes{Flood: slices.Compact(flood), FDB: fdb}
}

func (s *Source) takePeers(u *update) {
	for _, t := range s.opts.TunnelTypes {
		peers, complete := s.Live.Peers(t)
		if !complete {
			continue
		}
		changed := s.peers.set(u, string(t), peers...)
		if changed || !s.completePeers.Has(t) {
			u.tell.Peers = true
			u.shows = append(u.shows, func() { s.completePeers.Add(t) })
		}
	}
	s.server.takeDVRMACs(u)
}

// findUsed works out anew what the ports depend on.
func (s *Source) findUsed() {
	s.used = nothingUsed()
	for _, p := range s.ports.next {
		s.used.groups.Add(p[0].Port.SecurityGroups...)
		s.used.networks.Add(p[0].Port.NetworkID)
	}
	for id := range s.used.groups {
		for _, rule := range s.rules.next[id] {
			s.used.members.Add(rule.RemoteGroupID)
			s.used.addressGroups.Add(rule.RemoteAddressGroupID)
		}
	}
}

// sweep removes what no port depends on.
func (s *Source) sweep(u *update) {
	s.findUsed()
	s.groups.keepOnly(u, s.used.groups.Has)
	s.rules.keepOnly(u, s.used.groups.Has)
	s.members.keepOnly(u, s.used.members.Has)
	s.addressGroups.keepOnly(u, s.used.addressGroups.Has)
	s.flood.keepOnly(u, s.used.networks.Has)
	s.fdb.keepOnly(u, s.used.networks.Has)
	s.server.sweep(u)
	maps.DeleteFunc(s.formerRemotes, func(id string, _ source.Remotes) bool { return !s.used.networks.Has(id) })
	u.shows = append(u.shows, func() {
		maps.DeleteFunc(s.completeRemotes, func(id string, _ struct{}) bool { return !s.used.networks.Has(id) })
	})
}

func include(s set.Set[string], id string, in bool) {
	if in {
		s.Add(id)
	} else {
		delete(s, id)
	}
}
