package saved

func (s *Source) takeGroup(u *update, id string) {
	if !firstTime(id, u.taken.groups, s.used.groups) {
		return
	}
	g, known := s.live.SecurityGroup(id)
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
	if !firstTime(id, u.taken.members, s.used.members) || !s.live.Loaded(id) {
		return
	}
	changed := s.members.set(u, id, s.live.Members(id)...)
	if changed {
		u.tell.Members = append(u.tell.Members, id)
	}
}

func (s *Source) takeAddressGroup(u *update, id string) {
	if !firstTime(id, u.taken.addressGroups, s.used.addressGroups) || !s.live.Loaded(id) {
		return
	}
	changed := s.addressGroups.set(u, id, s.live.AddressGroup(id)...)
	if changed {
		u.tell.AddressGroups = append(u.tell.AddressGroups, id)
	}
}
