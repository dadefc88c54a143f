package neutron

import (
	"slices"

	"github.com/l2agent/l2agent/internal/source"
)

// Label implements source.Labeller.
func (s *Source) Label(portID string) source.Label {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.cache.local[portID]; p != nil {
		return source.Label{Name: p.name, ProjectID: p.project}
	}
	return source.Label{}
}

// Unplugged implements source.Labeller, for the ports that the server has told of since the start.
func (s *Source) Unplugged() (ids []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, p := range s.cache.local {
		if followed := s.cache.followed[id]; p.boundToOVS && (followed == nil || followed.unplugged) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}
