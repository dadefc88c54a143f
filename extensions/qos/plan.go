package qos

import (
	"math"
	"slices"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	priorityPort = 10
	priorityMark = 20
)

// A port's meters are numbered from its ofport, so they are the same after a restart.
const (
	meterSentPackets = iota
	meterSentBits
	meterReceivedPackets

	metersPerPort = 4
)

// planner holds what is the same for every port. Its methods are pure.
type planner struct {
	egress, ingress extensions.Hook
	// second follows the egress hook's table, as a flow can have only one meter.
	second flow.Table
	id     func(number uint32) uint32

	userspace, meterBandwidth bool
}

// plan is all that a port needs for its policy.
type plan struct {
	flows  flow.List
	meters []bridge.Meter
	rows   extensions.PortQoS
	// gaps describes the rules that are not enforced.
	gaps []string
}

func (pl planner) plan(p extensions.Port, policy resource.QoSPolicy) plan {
	var want plan
	meter := func(number uint32, rate, burst uint64, packets bool) flow.Action {
		id := pl.id(uint32(p.OFPort)*metersPerPort + number)
		want.meters = append(want.meters, bridge.Meter{ID: id, Rate: uint32(capped(rate)), Burst: uint32(capped(burst)), Packets: packets})
		return flow.Meter{ID: id}
	}
	packetMeter := func(number uint32, r resource.QoSRules) flow.Action {
		return meter(number, capped(r.MaxKpps)*1000, capped(r.MaxBurstKp)*1000, true)
	}
	add := func(table flow.Table, priority uint16, match flow.Match, actions ...flow.Action) {
		want.flows = append(want.flows, flow.Flow{Table: table, Priority: priority, Match: match, Actions: actions})
	}

	in, out := policy.Ingress, policy.Egress
	want.rows.Shaping = extensions.Limit{Kbps: capped(in.MaxKbps), BurstKb: capped(in.MaxBurstKb)}
	if in.MaxKpps > 0 {
		add(pl.ingress.Table, priorityPort, p.To(), packetMeter(meterReceivedPackets, in), pl.ingress.Next())
	}
	if in.MinKbps > 0 {
		want.gaps = append(want.gaps, "a minimum bandwidth towards the guest is not enforced; only Placement heeds it")
	}

	var sent flow.Actions
	if limit := sendLimit(out); limit.Kbps > 0 && pl.meterBandwidth {
		sent = append(sent, meter(meterSentBits, limit.Kbps, limit.BurstKb, false))
	} else {
		want.rows.Policing = limit
	}
	switch {
	case out.MinKbps == 0:
	case pl.userspace:
		want.gaps = append(want.gaps, "a minimum bandwidth is not enforced on the userspace datapath, which cannot choose a queue; only Placement heeds it")
	case p.Segment.PhysicalNetwork == "":
		want.gaps = append(want.gaps, "a minimum bandwidth is enforced on flat and VLAN networks only")
	default:
		want.rows.UplinkMinKbps, sent = capped(out.MinKbps), append(sent, p.UplinkQueue())
	}

	table, from := pl.egress.Table, flow.Match{p.From()}
	if out.MaxKpps > 0 {
		add(table, priorityPort, from, packetMeter(meterSentPackets, out), flow.Resubmit{Table: pl.second})
		table = pl.second
	}
	if len(sent) > 0 || table == pl.second {
		add(table, priorityPort, from, slices.Concat(sent, flow.Actions{pl.egress.Next()})...)
	}
	if policy.DSCP.Set {
		mark := flow.SetField{Field: flow.FieldDSCP, Value: flow.Uint(uint64(policy.DSCP.Value))}
		for _, ip := range []flow.Condition{flow.IPv4(), flow.IPv6()} {
			add(table, priorityMark, flow.Match{p.From(), ip}, slices.Concat(sent, flow.Actions{mark, pl.egress.Next()})...)
		}
	}
	return want
}

// withoutMeters is the plan for a datapath that has none.
func (pl planner) withoutMeters(p extensions.Port, policy resource.QoSPolicy) plan {
	pl.meterBandwidth, policy.Ingress.MaxKpps, policy.Egress.MaxKpps = false, 0, 0
	return pl.plan(p, policy)
}

// sendLimit has Neutron's default burst, 80% of the rate. With much less, TCP stays far below the limit.
func sendLimit(r resource.QoSRules) extensions.Limit {
	limit := extensions.Limit{Kbps: capped(r.MaxKbps), BurstKb: capped(r.MaxBurstKb)}
	if limit.BurstKb == 0 || limit.Kbps == 0 {
		limit.BurstKb = limit.Kbps * 4 / 5
	}
	return limit
}

// capped fits an amount to the switch, which takes far more than any link carries.
func capped(n uint64) uint64 { return min(n, math.MaxUint32) }
