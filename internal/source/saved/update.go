package saved

import (
	"maps"
	"reflect"
	"slices"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/source"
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
	becameReady := !s.ready && s.live.Health().Ready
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

// firstTime notes that something is in use, and reports whether an update has yet to read it.
func firstTime(id string, taken, used set.Set[string]) bool {
	first := !taken.Has(id)
	taken.Add(id)
	used.Add(id)
	return first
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
