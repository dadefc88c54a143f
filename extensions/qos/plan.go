package qos

import (
	"math"
	"slices"
	"strings"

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
	meterReceivedBits
	metersPerPort
)

// stage is a hook and a table to follow it, as a flow can have only one meter.
type stage struct {
	extensions.Hook
	second flow.Table
}

// planner holds what is the same for every port. Its methods are pure.
type planner struct {
	egress, ingress stage
	id              func(number uint32) uint32
	userspace       bool
	// meterBandwidth is nil unless the operator has chosen.
	meterBandwidth *bool
}

// plan is all that a port needs for its policy.
type plan struct {
	flows  flow.List
	meters []bridge.Meter
	rows   extensions.PortQoS
	// unenforced describes the rules that are not enforced.
	unenforced []string
}

func (p *plan) add(table flow.Table, priority uint16, match flow.Match, actions ...flow.Action) {
	p.flows = append(p.flows, flow.Flow{Table: table, Priority: priority, Match: match, Actions: actions})
}

// meters reports whether a port's bandwidth is limited by meters. The userspace datapath sends to all
// kernel devices through one socket, which a backlog in one port's queue fills, and then every port loses
// packets. Vhost-user ports, which Neutron names "vhu...", have policers of their own. A trunk's ports
// are patch ports, which no datapath polices or queues.
func (pl planner) meters(p extensions.Port) bool {
	if pl.meterBandwidth != nil {
		return *pl.meterBandwidth
	}
	trunked := strings.HasPrefix(p.Interface, "tpi-") || strings.HasPrefix(p.Interface, "spi-")
	return trunked || pl.userspace && !strings.HasPrefix(p.Interface, "vhu")
}

func (pl planner) plan(p extensions.Port, policy resource.QoSPolicy) plan {
	var want plan
	pl.planEgress(&want, p, policy)
	pl.planIngress(&want, p, policy.Ingress)
	return want
}

// withoutMeters is the plan for a datapath that has none.
func (pl planner) withoutMeters(p extensions.Port, policy resource.QoSPolicy) plan {
	pl.meterBandwidth = new(false)
	policy.Ingress.MaxKpps, policy.Egress.MaxKpps = 0, 0
	return pl.plan(p, policy)
}

func (pl planner) planEgress(want *plan, p extensions.Port, policy resource.QoSPolicy) {
	rules := policy.Egress
	var actions flow.Actions
	if limit := dropLimit(rules); limit.Kbps > 0 && pl.meters(p) {
		actions = append(actions, pl.meter(want, p, meterSentBits, limit.Kbps, limit.BurstKb))
	} else {
		want.rows.Policing = limit
	}
	switch {
	case rules.MinKbps == 0:
	case pl.userspace:
		want.unenforced = append(want.unenforced, "a minimum bandwidth is not enforced on the userspace datapath, which cannot choose a queue; only Placement heeds it")
	case p.Segment.PhysicalNetwork == "":
		want.unenforced = append(want.unenforced, "a minimum bandwidth is enforced on flat and VLAN networks only")
	default:
		want.rows.UplinkMinKbps = capped(rules.MinKbps)
		actions = append(actions, p.UplinkQueue())
	}

	table, from := pl.egress.Table, flow.Match{p.From()}
	if rules.MaxKpps > 0 {
		want.add(table, priorityPort, from, pl.packetMeter(want, p, meterSentPackets, rules), flow.Resubmit{Table: pl.egress.second})
		table = pl.egress.second
	}
	if len(actions) > 0 || rules.MaxKpps > 0 {
		want.add(table, priorityPort, from, slices.Concat(actions, flow.Actions{pl.egress.Next()})...)
	}
	if policy.DSCP.Set {
		mark := flow.SetField{Field: flow.FieldDSCP, Value: flow.Uint(uint64(policy.DSCP.Value))}
		for _, ip := range []flow.Condition{flow.IPv4(), flow.IPv6()} {
			want.add(table, priorityMark, flow.Match{p.From(), ip}, slices.Concat(actions, flow.Actions{mark, pl.egress.Next()})...)
		}
	}
}

func (pl planner) planIngress(want *plan, p extensions.Port, rules resource.QoSRules) {
	var meters flow.Actions
	if rules.MaxKpps > 0 {
		meters = append(meters, pl.packetMeter(want, p, meterReceivedPackets, rules))
	}
	if limit := dropLimit(rules); limit.Kbps > 0 && pl.meters(p) {
		meters = append(meters, pl.meter(want, p, meterReceivedBits, limit.Kbps, limit.BurstKb))
	} else {
		want.rows.Shaping = extensions.Limit{Kbps: capped(rules.MaxKbps), BurstKb: capped(rules.MaxBurstKb)}
	}
	switch len(meters) {
	case 1:
		want.add(pl.ingress.Table, priorityPort, p.To(), meters[0], pl.ingress.Next())
	case 2:
		want.add(pl.ingress.Table, priorityPort, p.To(), meters[0], flow.Resubmit{Table: pl.ingress.second})
		want.add(pl.ingress.second, priorityPort, p.To(), meters[1], pl.ingress.Next())
	}

	// Several ports may hold such an address, and flows cannot tell which of them a packet will go to.
	if len(meters) > 0 && slices.ContainsFunc(p.AllowedAddressPairs, func(pair resource.AddressPair) bool { return pair.MAC != p.MAC }) {
		want.unenforced = append(want.unenforced, "ingress meters do not count the packets for the other MAC addresses of allowed address pairs")
	}
	if rules.MinKbps > 0 {
		want.unenforced = append(want.unenforced, "a minimum bandwidth towards the guest is not enforced; only Placement heeds it")
	}
}

func (pl planner) meter(want *plan, p extensions.Port, number uint32, rate, burst uint64) flow.Action {
	id := pl.id(uint32(p.OFPort)*metersPerPort + number)
	want.meters = append(want.meters, bridge.Meter{
		ID: id, Rate: uint32(capped(rate)), Burst: uint32(capped(burst)), Packets: number == meterSentPackets || number == meterReceivedPackets,
	})
	return flow.Meter{ID: id}
}

func (pl planner) packetMeter(want *plan, p extensions.Port, number uint32, r resource.QoSRules) flow.Action {
	return pl.meter(want, p, number, capped(r.MaxKpps)*1000, capped(r.MaxBurstKp)*1000)
}

// dropLimit is a bandwidth limit for what drops rather than queues. It has Neutron's default burst, 80% of
// the rate: with much less, TCP stays far below the limit.
func dropLimit(r resource.QoSRules) extensions.Limit {
	limit := extensions.Limit{Kbps: capped(r.MaxKbps), BurstKb: capped(r.MaxBurstKb)}
	if limit.BurstKb == 0 || limit.Kbps == 0 {
		limit.BurstKb = limit.Kbps * 4 / 5
	}
	return limit
}

// capped fits an amount to the switch, which takes far more than any link carries.
func capped(n uint64) uint64 { return min(n, math.MaxUint32) }
