package firewall

import (
	"testing"

	"github.com/l2agent/l2agent/internal/source"
)

// The source's answers can be ahead of the changes that it has delivered.
func TestSourceAheadOfItsChanges(t *testing.T) {
	t.Parallel()
	for _, group := range []string{"web", "stateless-web"} {
		h := newHost(t, Options{})
		h.setGroup(group, from("admin", tcpIn(22)))
		h.setMembers("admin", end4(20))
		port := guest(1, group)
		h.wire(port)
		expect := func(when string, open, shut uint16) {
			t.Helper()
			h.passes(when, h.open(end4(20), end4(1), protoTCP, open))
			h.blocked(when, h.open(end4(20), end4(1), protoTCP, shut))
		}
		expect("at first", 22, 23)

		delete(h.groups, group)
		delete(h.members, "admin")
		written := h.apply(source.Change{SecurityGroups: []string{group}, Members: []string{"admin"}})
		written += h.apply(source.Change{All: true}) + h.wire(port)
		if written > 0 {
			t.Errorf("%s: %d flows written for a group that the port still has", group, written)
		}
		expect("with the group forgotten", 22, 23)

		h.setGroup(group, tcpIn(23))
		h.apply(source.Change{})
		expect("with the group back", 23, 22)

		delete(h.groups, group)
		h.apply(source.Change{All: true})
		h.setGroup("next", tcpIn(24))
		h.wire(guest(1, "next"))
		expect("after the port's change", 24, 23)
		if d := h.driver; len(d.lastKnown) != 1 || len(d.missing)+len(d.remotes)+len(d.dirtyRemotes) > 0 {
			t.Errorf("the driver still has %v, %v and %v", d.lastKnown, d.missing, d.remotes)
		}
	}
}

func TestForgottenRemoteIsNotAnEmptyOne(t *testing.T) {
	t.Parallel()
	h := newHost(t, Options{})
	h.setGroup("web", from("old", tcpIn(22)))
	h.setMembers("old", end4(20))
	h.setMembers("new", end4(20))
	h.wire(guest(1, "web"))

	change := h.setGroup("web", from("new", tcpIn(22)))
	h.apply(h.setMembers("old"))
	h.passes("before the rule's change", h.open(end4(20), end4(1), protoTCP, 22))
	h.apply(change)
	h.passes("after it", h.open(end4(20), end4(1), protoTCP, 22))
	h.apply(h.setMembers("new"))
	h.blocked("after the last member has left", h.open(end4(20), end4(1), protoTCP, 22))
}
