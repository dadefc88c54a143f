package firewall

import (
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// Conntrack reassembles fragments. The kernel's datapath then goes on with the whole packet. The userspace one
// hands back the fragments, of which only the first shows ports, and it hands those that it has held to whichever
// packet comes through conntrack next, on any network. So:
//
//   - A fragment bears, in its packet mark, the filter that it is in and the step that it has reached. One that turns
//     up anywhere else is dropped.
//   - After a filter's verdict, the fragments are reassembled once more. The later ones get past that only together
//     with their first.
//   - No action follows conntrack, unless that runs on a copy, or the datapath is the kernel's.

// The steps of a fragment's way through one filter.
const (
	// separated is a copy for one of several ports, reassembled apart from the other copies.
	separated flags = (iota + 1) << stepShift
	lookedUp
	passed
)

// onCopy runs actions on a copy of the packet. The switch makes one only if conntrack is among the actions
// themselves, and not in a table that they lead to.
func onCopy(actions ...flow.Action) flow.Action { return flow.Clone{Actions: actions} }

// markedBits lists the bits of the registers that a fragment's packet mark repeats.
func markedBits() []flow.Subfield {
	return []flow.Subfield{
		flow.RegField(pipeline.RegPort).Bits(0, 15),
		toGuest.bit(),
		flow.RegField(pipeline.RegFirewallFlags).Bits(stepShift, stepShift+1),
	}
}

// reassemble takes fragments through conntrack, and on to FirewallReassembled.
func reassemble(step flags, zone flow.Subfield) flow.Actions {
	actions := flow.Actions{assign(stepBits|fragmented, step|fragmented), flow.Push{Src: flow.FieldPacketMark.All()}}
	var at uint8
	for _, bits := range markedBits() {
		actions = append(actions, flow.Move{Src: bits, Dst: flow.Subfield{Field: flow.FieldPacketMark, Offset: at, Width: bits.Width}})
		at += bits.Width
	}
	// A fragment that conntrack gives up on comes back with the state that it went in with.
	return append(actions, flow.CTClear{}, flow.CT{ZoneField: zone, Table: pipeline.FirewallReassembled})
}

func fragmentFlows() []flow.Flow {
	const table = pipeline.FirewallReassembled
	valid := flow.CTState(flow.StateTracked, flow.StateInvalid)
	unmark := flow.Pop{Dst: flow.FieldPacketMark.All()}
	flows := append(wrongMarkFlows(),
		entry(table, 10, match(when(separated, stepBits), flow.CTState(flow.StateTracked, 0)), unmark, to(pipeline.FirewallTrack)),
		entry(table, 10, match(when(lookedUp, stepBits), flow.CTState(flow.StateTracked, 0)), unmark, to(pipeline.FirewallTuple), to(pipeline.FirewallOrigin)),
		entry(table, 10, match(when(passed, stepBits), valid), unmark, to(pipeline.FirewallPass)),
		entry(table, 0, nil))

	// A port's own zone is above those of the networks, and only keeps its fragments apart.
	ownZone := scratch().Bits(0, 15)
	apart := flow.Actions{
		assign(copied, 0), flow.Move{Src: flow.RegField(pipeline.RegPort).All(), Dst: scratch().All()}, flow.Load(1, scratch().Bits(15, 15)),
	}
	for _, ip := range match(flow.IPv4(), flow.IPv6()) {
		fragment := match(ip, flow.IPFrag(flow.FragmentYes))
		flows = append(flows,
			entry(pipeline.FirewallTrack, 50, with(fragment, when(copied, 0)), onCopy(slices.Concat(apart, reassemble(separated, ownZone))...)),
			entry(pipeline.FirewallTrack, 45, with(fragment, when(tracked, 0)), to(pipeline.FirewallTuple), to(pipeline.FirewallOrigin)),
			// Even a stateless port's fragments are reassembled, as nothing else shows their ports.
			entry(pipeline.FirewallTrack, 30, fragment, append(flow.Actions{setFlag(tracked)}, reassemble(lookedUp, zone())...)...),
			entry(pipeline.FirewallOrigin, 50, with(fragment, when(0, fragmented))),
			entry(pipeline.FirewallState, 85, match(ip, flow.IPFrag(flow.FragmentLater), valid), setFlag(allowed), to(pipeline.FirewallVerdict)))
		for _, step := range []flags{0, lookedUp} {
			flows = append(flows, entry(pipeline.FirewallPass, 20, with(fragment, when(step, stepBits), valid), reassemble(passed, zone())...))
		}
	}
	return flows
}

// wrongMarkFlows drops a fragment whose mark differs from the registers. The switch can only compare them bit by bit.
func wrongMarkFlows() []flow.Flow {
	var flows []flow.Flow
	mark := uint64(1)
	for _, bits := range markedBits() {
		for i := range bits.Width {
			bit := uint64(1) << (bits.Offset + i)
			flows = append(flows,
				entry(pipeline.FirewallReassembled, 20, match(flow.Is(bits.Field, flow.Uint(bit)).Masked(bit), flow.PacketMark(0).Masked(mark))),
				entry(pipeline.FirewallReassembled, 20, match(flow.Is(bits.Field, flow.Uint(0)).Masked(bit), flow.PacketMark(uint32(mark)).Masked(mark))))
			mark <<= 1
		}
	}
	return flows
}
