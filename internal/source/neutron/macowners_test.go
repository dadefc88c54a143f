package neutron

import (
	"testing"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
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

func TestAnOwnersChangeTouchesOnlyTheHoldersOfItsMAC(t *testing.T) {
	b := newBench()
	holder, other := guest("holder", 1, "here"), guest("other", 2, "here")
	holder.pairMAC, other.pairMAC = "02:00:00:00:00:01", "02:00:00:00:00:02"
	b.plug(holder)
	b.plug(other)
	b.setMACOwner(macKey("net", must(resource.ParseMAC(holder.pairMAC))), "owner")
	equal(t, b.settle(), set.Of("holder"))
	equal(t, len(b.binding("holder").TakenMACs), 1)
	equal(t, len(b.binding("other").TakenMACs), 0)
}

func TestAMulticastPairHasNoOwnerToWaitFor(t *testing.T) {
	b := newBench()
	holder := guest("holder", 1, "here")
	holder.pairMAC = "03:bf:00:00:00:01"
	b.plug(holder)
	equal(t, b.binding("holder").State, source.Bound)
	equal(t, len(b.macOwners), 0)
}
