package neutron

import (
	"testing"

	"github.com/l2agent/l2agent/internal/source"
)

func TestAPairsMACIsTakenWhileItsPortIsBound(t *testing.T) {
	b := newBench()
	owner, holder := guest("owner", 2, "there"), guest("holder", 1, "here")
	holder.pairMAC = owner.mac()
	b.db.ports[owner.id], b.db.ports[holder.id] = owner, holder
	b.follow(holder.id)
	first := b.startPull()
	b.answer(first, b.db.pull(first.args()))
	equal(t, b.binding(holder.id).State, source.Pending)
	b.drain()
	equal(t, len(b.binding(holder.id).TakenMACs), 1)

	for _, step := range []struct {
		bindings []modelBinding
		taken    int
	}{{nil, 0}, {boundTo("there"), 1}} {
		owner.revision++
		owner.bindings = step.bindings
		b.db.ports[owner.id] = owner
		b.putPort(decodePort(owner.object(), "here"), pushed)
		b.drain()
		equal(t, len(b.binding(holder.id).TakenMACs), step.taken)
	}
	delete(b.db.ports, owner.id)
	b.deletePort(owner.id)
	b.drain()
	equal(t, len(b.binding(holder.id).TakenMACs), 0)

	b.deletePort(holder.id)
	b.drain()
	equal(t, len(b.macOwners), 0)
}
