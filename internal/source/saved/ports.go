package saved

import (
	"reflect"
	"slices"

	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// takePorts reads what a port depends on too, as no Change tells of a group that is new to the live Source.
func (s *Source) takePorts(u *update, ids []string) {
	for _, id := range ids {
		if !s.plugged.Has(id) && !s.ports.has(id) {
			continue
		}
		b := s.live.Port(id)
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
	s.setPort(u, id, portOf(b))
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

// dropPort lets go of a port that is not plugged in.
func (s *Source) dropPort(u *update, id string) {
	s.live.Forget(id)
	u.sweep = s.ports.set(u, id) || u.sweep
	u.shows = append(u.shows, func() {
		delete(s.answers, id)
		delete(s.unanswered, id)
	})
}
