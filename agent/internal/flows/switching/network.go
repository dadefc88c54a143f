package switching

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	// MaxPorts is how many ports a network can have on one host, which is what fits in one flow.
	MaxPorts = 2000
	// maxHolders is how many ports get a copy of a frame for a pair's MAC address. With the most groups
	// each, they use nearly all of the 4,096 lookups that a packet may have.
	maxHolders = 16

	learnedSeconds = 300
	// maxLearned keeps learning cheap. To hold a limit, the switch counts the flows each time that it learns.
	maxLearned = 2048
)

var tagTypes = []uint16{0x8100, 0x88a8}

// network is the wired ports of one local VLAN.
type network struct {
	id      string
	segment resource.Segment
	vlan    flow.VLAN
	// ports is in the order of their numbers.
	ports []*pipeline.Port
}

func (n *network) find(number flow.OFPort) (int, bool) {
	return slices.BinarySearchFunc(n.ports, number, func(p *pipeline.Port, number flow.OFPort) int { return cmp.Compare(p.OFPort, number) })
}

func (n *network) numbers(which func(*pipeline.Port) bool) []flow.OFPort {
	var numbers []flow.OFPort
	for _, p := range n.ports {
		if which(p) {
			numbers = append(numbers, p.OFPort)
		}
	}
	return numbers
}

// networkFlows returns the flows that name several of a network's ports, or its uplink.
func (pl *Planner) networkFlows(n *network, uplink flow.OFPort) []flow.Flow {
	here := match(inNetwork(n.vlan))
	everyone := forEachPort(pipeline.Receive, n.numbers(func(*pipeline.Port) bool { return true })...)
	flows := []flow.Flow{
		uplinkFlow(n, uplink),
		entry(pipeline.Members, priorityNetwork, here, append(everyone, onward()...)...),
		// A second tag would hide a packet from the filters, and on a flat network be the only tag on the wire.
		entry(pipeline.Switch, priorityFirst, with(here, flow.AnyVLAN())),
	}
	for _, tag := range tagTypes {
		flows = append(flows, entry(pipeline.Switch, priorityFirst, with(here, flow.EthType(tag))))
	}

	unlocated := here
	if pl.opts.EgressDirect && uplink != 0 {
		unlocated = with(here, arrivedTagged())
		flows = append(flows, entry(pipeline.Located, priorityDrop, here, to(pipeline.Uplink)))
	}
	unknownMACPorts := forEachPort(pipeline.Receive, n.numbers((*pipeline.Port).HasUnknownMACs)...)
	if len(unknownMACPorts) > 0 || len(unlocated) > len(here) {
		flows = append(flows, entry(pipeline.Located, priorityNetwork, unlocated, append(unknownMACPorts, onward()...)...))
	}
	return flows
}

func uplinkFlow(n *network, uplink flow.OFPort) flow.Flow {
	f := entry(pipeline.Uplink, priorityNetwork, match(inNetwork(n.vlan)))
	if uplink != 0 {
		f.Actions = flow.Actions{flow.PushVLAN{}, flow.SetVLAN(n.vlan), flow.Output{Port: uplink}, flow.PopVLAN{}}
	}
	return f
}

// holderFlows returns the flows for the MAC addresses of allowed address pairs, and says which ports are left out.
func (pl *Planner) holderFlows(n *network) (flows []flow.Flow, problems []string) {
	holders := map[resource.MAC][]*pipeline.Port{}
	for _, p := range n.ports {
		for _, mac := range source.PairMACs(p.Port) {
			if !p.HasUnknownMACs() {
				holders[mac] = append(holders[mac], p)
			}
		}
	}
	if len(holders) == 0 {
		return nil, nil
	}
	owners := map[resource.MAC]*pipeline.Port{}
	for _, p := range n.ports {
		owners[p.MAC] = p
	}
	for _, mac := range slices.SortedFunc(maps.Keys(holders), func(a, b resource.MAC) int { return slices.Compare(a[:], b[:]) }) {
		owner := owners[mac]
		var numbers []flow.OFPort
		for _, p := range holders[mac] {
			numbers = append(numbers, p.OFPort)
			// Other hosts would learn from such a frame that the address has moved here.
			if owner == nil && slices.Contains(p.TakenMACs, mac) || owner != nil && (owner.MayBeRemote() || strings.HasPrefix(owner.DeviceOwner, "network:")) {
				flows = append(flows, entry(pipeline.Uplink, priorityAddress, match(flow.InPort(p.OFPort), flow.EthSrc(mac))))
			}
		}
		if owner != nil {
			continue
		}
		if len(numbers) > maxHolders {
			problems = append(problems, fmt.Sprintf(
				"%d ports of network %s have %s in an allowed address pair, and only %d can receive for it; move some to other hosts",
				len(numbers), n.id, mac, maxHolders))
			numbers = numbers[:maxHolders]
		}
		flows = append(flows, entry(pipeline.Switch, priorityPort, match(inNetwork(n.vlan), flow.EthDst(mac)), append(forEachPort(pipeline.Pairs, numbers...), locate()...)...))
	}
	return flows, problems
}

// learningFlows notes which addresses are on other hosts, on a network where they could also be here.
func (pl *Planner) learningFlows(n *network, uplink flow.OFPort) []flow.Flow {
	var flows []flow.Flow
	note := func(priority uint16, where flow.OFPort, limit uint32, m flow.Match) {
		flows = append(flows, entry(pipeline.LearnSource, priority, m, learn(onVLAN(n.vlan), where, limit)))
	}
	if uplink == 0 {
		return nil
	}
	outside := match(flow.InPort(uplink), flow.VLANID(n.vlan))
	for _, p := range n.ports {
		// These have no limit, which would keep an address from moving once it is reached.
		if p.MayBeRemote() {
			note(priorityAddress, p.OFPort, 0, match(flow.InPort(p.OFPort), flow.EthSrc(p.MAC)))
			note(priorityAddress, elsewhere, 0, with(outside, flow.EthSrc(p.MAC)))
		}
	}
	if slices.ContainsFunc(n.ports, (*pipeline.Port).HasUnknownMACs) || pl.operatorCarries(n.vlan) {
		note(priorityPort, elsewhere, pl.opts.MACLimit, outside)
	}
	if len(flows) == 0 {
		return nil
	}
	return append(flows, entry(pipeline.Anchors, 0, match(inNetwork(n.vlan))))
}

func onVLAN(vlan flow.VLAN) flow.LearnSpec {
	return flow.LearnSpec{Dst: networkID(), Value: flow.Uint(uint64(vlan))}
}

// learn makes a flow that only names a place. Located checks that, so one that outlives its port does no harm.
func learn(vlan flow.LearnSpec, where flow.OFPort, limit uint32) flow.Action {
	return flow.Learn{
		Table: pipeline.Learned, Priority: priorityAddress, HardTimeout: learnedSeconds, Limit: limit,
		Specs: []flow.LearnSpec{
			vlan,
			{Src: flow.FieldEthSrc.All(), Dst: flow.FieldEthDst.All()},
			{Kind: flow.LearnLoad, Dst: flow.RegField(pipeline.RegPort).All(), Value: flow.Uint(uint64(where))},
		},
	}
}
