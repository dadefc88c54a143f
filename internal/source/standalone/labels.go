package standalone

import (
	"slices"

	"github.com/l2agent/l2agent/internal/source"
)

// Label implements source.Labeller.
func (s *Source) Label(portID string) source.Label {
	v, _ := s.current()
	return v.labels[portID]
}

// Unplugged implements source.Labeller.
func (s *Source) Unplugged() (ids []string) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for id := range s.view.ports {
		if !s.followed.Has(id) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}
