package switching

import (
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// OperatorPort is an interface that the operator has added, with the VLAN settings of its Port row.
type OperatorPort struct {
	OFPort flow.OFPort
	Mode   string
	Tag    int
	Trunks []int
}

// mode applies Open vSwitch's default.
func (o OperatorPort) mode() string {
	switch {
	case o.Mode != "":
		return o.Mode
	case o.Tag != 0:
		return "access"
	}
	return "trunk"
}

// native returns the VLAN of the port's untagged frames, which on a trunk is none.
func (o OperatorPort) native() flow.VLAN {
	if o.mode() == "trunk" {
		return 0
	}
	return flow.VLAN(o.Tag)
}

func (o OperatorPort) trunking() bool { return o.mode() != "access" && o.mode() != "dot1q-tunnel" }

// Carries reports whether the port is on a VLAN.
func (o OperatorPort) Carries(vlan flow.VLAN) bool {
	if o.mode() != "trunk" && (vlan == o.native() || vlan == 0) {
		return vlan == o.native()
	}
	return o.trunking() && (len(o.Trunks) == 0 || slices.Contains(o.Trunks, int(vlan)))
}

// flows does what the switch would make of the port's VLAN settings.
func (o OperatorPort) flows(firewall flow.Actions) []flow.Flow {
	from, isIt, native := flow.InPort(o.OFPort), isPort(o.OFPort), o.native()
	out := flow.Output{Port: o.OFPort}
	flows := []flow.Flow{
		dropOthers(o.OFPort),
		dropHairpin(o.OFPort),
		entry(pipeline.Located, priorityPort, match(isIt), to(pipeline.Receive)),
		entry(pipeline.Receive, priorityDrop, match(isIt)),
	}
	next := flow.Actions{to(pipeline.Switch)}
	if firewall != nil {
		next = firewall
		flows = append(flows, entry(pipeline.Transient, priorityOperator, match(from), to(pipeline.Arrival)))
	}
	if o.Carries(native) {
		outputs := flow.Actions{out}
		if o.mode() == "native-tagged" && native != 0 {
			outputs = tagged(out)
		}
		in := access(o.OFPort, native, next...)
		if o.mode() == "dot1q-tunnel" {
			in.Match = match(from) // Its frames keep their own tags.
		}
		flows = append(flows, in, entry(pipeline.Receive, priorityPort, match(isIt, inNetwork(native)), outputs...))
	}
	if !o.trunking() {
		return flows
	}
	if len(o.Trunks) == 0 {
		if native != 0 {
			flows = append(flows, entry(pipeline.Receive, priorityPort, match(isIt, inNetwork(0))))
		}
		return append(flows,
			entry(pipeline.Arrival, priorityNetwork, match(from, flow.AnyVLAN()), untag(next...)...),
			entry(pipeline.Receive, priorityNetwork, match(isIt), tagged(out)...))
	}
	for _, trunk := range slices.Concat(o.Trunks, []int{int(native)}) {
		if vlan := flow.VLAN(trunk); vlan != 0 {
			flows = append(flows,
				entry(pipeline.Arrival, priorityNetwork, match(from, flow.VLANID(vlan)), untag(next...)...),
				entry(pipeline.Receive, priorityNetwork, match(isIt, inNetwork(vlan)), tagged(out)...))
		}
	}
	return flows
}

// learningFlows learns the addresses behind the port, on each VLAN that it carries.
func (o OperatorPort) learningFlows(limit uint32) []flow.Flow {
	from := flow.InPort(o.OFPort)
	note := func(priority uint16, vlan flow.LearnSpec, tag ...flow.Condition) flow.Flow {
		return entry(pipeline.LearnSource, priority, with(tag, from), learn(vlan, o.OFPort, limit))
	}
	var flows []flow.Flow
	if o.Carries(o.native()) {
		flows = append(flows, note(priorityPort, onVLAN(o.native()), flow.NoVLAN()))
	}
	switch {
	case !o.trunking():
	case len(o.Trunks) == 0:
		flows = append(flows, note(priorityPort, flow.LearnSpec{Src: vlanID(), Dst: networkID()}, flow.AnyVLAN()))
	default:
		for _, trunk := range o.Trunks {
			flows = append(flows, note(priorityPort, onVLAN(flow.VLAN(trunk)), flow.VLANID(flow.VLAN(trunk))))
		}
	}
	return flows
}
