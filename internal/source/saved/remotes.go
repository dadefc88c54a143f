package saved

import (
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

func (s *Source) takeRemotes(u *update, network string) {
	if !firstTime(network, u.taken.networks, s.used.networks) {
		return
	}
	r := s.live.Remotes(network)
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
		peers, complete := s.live.Peers(t)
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

func include(s set.Set[string], id string, in bool) {
	if in {
		s.Add(id)
	} else {
		delete(s, id)
	}
}
