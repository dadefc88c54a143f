package firewall

import (
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

// conjunctions hands out ids. An id is the low half of its remote's name unless that is taken, so only
// after a collision does it depend on history, and the anchors record it for the next run.
type conjunctions struct {
	owner map[conjunction]name
	// adopted ids stay taken for the whole run, as their old flows may still be installed.
	adopted map[name]conjunction
}

func (c *conjunctions) adopt(anchors []flow.Flow) {
	for _, f := range anchors {
		high, ok := f.Match.Exact(flow.RegField(pipeline.RegGroup))
		low, _ := f.Match.Exact(flow.RegField(pipeline.RegGroup + 1))
		id, _ := f.Match.Exact(flow.RegField(pipeline.RegAllowedBy))
		if n := name(high<<32 | low); ok && id != 0 {
			c.owner[conjunction(id)], c.adopted[n] = n, conjunction(id)
		}
	}
}

func (c *conjunctions) take(n name) conjunction {
	if id, ok := c.adopted[n]; ok {
		return id
	}
	for id := conjunction(n); ; id++ {
		if _, taken := c.owner[id]; !taken && id != 0 {
			c.owner[id] = n
			return id
		}
	}
}

func (c *conjunctions) release(id conjunction) {
	if c.adopted[c.owner[id]] != id {
		delete(c.owner, id)
	}
}

// maxHolders is how many local ports of a network can receive for one MAC address. It is a power of two.
const maxHolders = 16

type station struct {
	vlan flow.VLAN
	mac  resource.MAC
}

// holding is a port's place among those that have a MAC address in an allowed address pair.
type holding struct {
	station
	slot int
}

type holder struct {
	port flow.OFPort
	// live is false for a holder that is known only from the installed flows.
	live bool
}

type holders map[station]*[maxHolders]holder

func (h holders) slots(s station) *[maxHolders]holder {
	if h[s] == nil {
		h[s] = new([maxHolders]holder)
	}
	return h[s]
}

func (h holders) adopt(flows []flow.Flow) {
	for _, f := range flows {
		vlan, _ := f.Match.Exact(flow.RegField(pipeline.RegNetwork))
		mac, _, _ := f.Match.Lookup(flow.FieldEthDst)
		slot, _, ok := f.Match.Lookup(flow.RegField(pipeline.RegFirewallFlags))
		for _, a := range f.Actions {
			if set, isSet := a.(flow.SetField); ok && isSet && f.Priority == priorityHolder && set.Field == flow.RegField(pipeline.RegPort) {
				h.slots(station{flow.VLAN(vlan), mac.MAC()})[flags(slot.Lo)&slotBits>>slotShift] = holder{port: flow.OFPort(set.Value.Lo)}
			}
		}
	}
}

// take returns the slot that the port had in the last run, or else an empty one, or else one whose old
// holder has not come back.
func (h holders) take(s station, port flow.OFPort) (holding, bool) {
	slots := h.slots(s)
	slot := slices.Index(slots[:], holder{port: port})
	if slot < 0 {
		slot = slices.Index(slots[:], holder{})
	}
	if slot < 0 {
		slot = slices.IndexFunc(slots[:], func(h holder) bool { return !h.live })
	}
	if slot < 0 {
		return holding{}, false
	}
	slots[slot] = holder{port, true}
	return holding{s, slot}, true
}

func (h holders) release(held holding) {
	slots := h[held.station]
	slots[held.slot] = holder{}
	if *slots == [maxHolders]holder{} {
		delete(h, held.station)
	}
}
