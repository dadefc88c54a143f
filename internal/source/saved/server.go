package saved

import (
	"sync"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// server adds to a Source what only a server has: trunks and DVR MACs. Its unexported methods do nothing if it is nil.
type server struct {
	*Source
	liveServer source.Server
	// notifyTrunk is nil unless trunks are watched.
	notifyTrunk func(parentID string)
	// pluggedTrunks is guarded by turn.
	pluggedTrunks set.Set[string]

	newsMu sync.Mutex
	// news holds the trunks that are worth reading again.
	news set.Set[string]
}

var _ source.Server = (*server)(nil)

func newServer(s *Source, live source.Server) *server {
	return &server{Source: s, liveServer: live, pluggedTrunks: set.Of[string](), news: set.Of[string]()}
}

// WatchTrunks implements source.TrunkSource.
func (s *server) WatchTrunks(notify func(parentID string)) {
	s.notifyTrunk = notify
	s.liveServer.WatchTrunks(func(parentID string) {
		s.newsMu.Lock()
		s.news.Add(parentID)
		s.newsMu.Unlock()
		s.inbox.Bell.Ring()
		notify(parentID)
	})
}

// FollowTrunk implements source.TrunkSource.
func (s *server) FollowTrunk(parentID string) {
	s.turn.Lock()
	defer s.turn.Unlock()
	s.pluggedTrunks.Add(parentID)
	s.liveServer.FollowTrunk(parentID)
}

// ForgetTrunk implements source.TrunkSource. A saved trunk is followed for as long as its parent is kept.
func (s *server) ForgetTrunk(parentID string) {
	s.update(func(u *update) {
		delete(s.pluggedTrunks, parentID)
		s.liveServer.ForgetTrunk(parentID)
		if s.trunks.has(parentID) {
			s.liveServer.FollowTrunk(parentID)
		}
		u.sweep = true
	})
}

// Trunk implements source.TrunkSource. The subports of a saved trunk are Pending, and so it has no status to report.
func (s *server) Trunk(parentID string) (t source.Trunk, known bool) {
	s.update(func(u *update) {
		s.takePorts(u, []string{parentID})
		t, known = s.takeTrunk(u, parentID)
		if !known && s.inUse && s.trunks.has(parentID) {
			t, known = s.savedTrunk(parentID), true
		}
		for i, sub := range t.Subports {
			if s.inUse && sub.MAC == (resource.MAC{}) && s.ports.has(sub.PortID) {
				t.Subports[i].MAC = s.ports.next[sub.PortID][0].Port.MAC
			}
		}
	})
	return t, known
}

func (s *server) savedTrunk(parentID string) source.Trunk {
	saved := s.trunks.next[parentID][0]
	t := source.Trunk{ID: saved.ID, ParentID: parentID}
	for _, sub := range saved.Subports {
		t.Subports = append(t.Subports, source.Subport{PortID: sub.PortID, SegmentationType: sub.SegmentationType, SegmentationID: sub.SegmentationID})
	}
	return t
}

// ReportTrunk implements source.TrunkSource. A saved trunk has no Generation.
func (s *server) ReportTrunk(t source.Trunk, status source.TrunkStatus) {
	if t.Generation != 0 {
		s.liveServer.ReportTrunk(t, status)
	}
}

// DVRMACs implements source.Server.
func (s *server) DVRMACs() (own resource.MAC, others []resource.MAC) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if list := s.dvrMACs.shown[ownMAC]; len(list) > 0 {
		own = list[0]
	}
	return own, s.dvrMACs.shown[otherMACs]
}

func (s *server) takeNews(u *update) {
	if s == nil {
		return
	}
	s.newsMu.Lock()
	news := s.news.Take()
	s.newsMu.Unlock()
	for parentID := range news {
		s.takeTrunk(u, parentID)
	}
}

func (s *server) takeTrunk(u *update, parentID string) (t source.Trunk, known bool) {
	t, known = s.liveServer.Trunk(parentID)
	if !known {
		return t, false
	}
	// A port that is the parent of no trunk is saved as that, and so it stays followed.
	saved := trunk{ID: t.ID}
	for _, sub := range t.Subports {
		saved.Subports = append(saved.Subports, subport{sub.PortID, sub.SegmentationType, sub.SegmentationID})
	}
	s.trunks.set(u, parentID, saved)
	return t, true
}

func (s *server) takeDVRMACs(u *update) {
	if s == nil {
		return
	}
	own, others := s.liveServer.DVRMACs()
	if own == (resource.MAC{}) {
		return
	}
	changed := s.dvrMACs.set(u, ownMAC, own)
	changed = s.dvrMACs.set(u, otherMACs, others...) || changed
	u.tell.Peers = u.tell.Peers || changed
}

// followSaved has the live Source keep the saved trunks current.
func (s *server) followSaved() {
	if s == nil {
		return
	}
	for parentID := range s.trunks.next {
		s.liveServer.FollowTrunk(parentID)
	}
}

// tellSaved has the saved trunks read again.
func (s *server) tellSaved() {
	if s == nil {
		return
	}
	for parentID := range s.trunks.next {
		s.notifyTrunk(parentID)
	}
}

func (s *server) sweep(u *update) {
	if s == nil {
		return
	}
	for parentID := range s.trunks.next {
		if !s.pluggedTrunks.Has(parentID) && !s.ports.has(parentID) {
			s.liveServer.ForgetTrunk(parentID)
			s.trunks.set(u, parentID)
		}
	}
}

// TakeRequests implements source.Server.
func (s *server) TakeRequests(kind, id string) []string { return s.liveServer.TakeRequests(kind, id) }
