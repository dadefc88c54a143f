package sfc

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	// linkPriority is above the agent's own flows in table 0.
	linkPriority = 100
	// A group's number is its port's, and so many bits that count the port's groups.
	groupBits, portBits = 4, 15
)

// plan is what one port has on the switch.
type plan struct {
	place
	port               extensions.Port
	flows, tunnelFlows flow.List
	groups             []bridge.Group
	// refused holds the ids of the rules that have problems.
	refused  map[string]bool
	problems []error
}

func (at place) plan(port extensions.Port, rules []rule) *plan {
	p := &plan{place: at, port: port, refused: map[string]bool{}}
	for _, r := range rules {
		if err := r.unsupported(); err != nil {
			p.refuse(r, err)
			continue
		}
		in, out := r.ports()
		if in == port.ID {
			p.receive(r)
		}
		if out == port.ID {
			p.send(r)
		}
	}
	return p
}

func (p *plan) refuse(r rule, err error) {
	p.refused[r.ID] = true
	p.problems = append(p.problems, fmt.Errorf("chain %d: %w", r.Path, err))
}

// add keeps the first of two flows with one match, as where two chains both take all fragments.
func (p *plan) add(table flow.Table, priority uint16, match flow.Match, actions ...flow.Action) {
	same := func(f flow.Flow) bool {
		return f.Table == table && f.Priority == priority && slices.Equal(f.Match, match)
	}
	if !slices.ContainsFunc(p.flows, same) {
		p.flows = append(p.flows, flow.Flow{Table: table, Priority: priority, Match: match, Actions: actions})
	}
}

// receive hands the function the packets that bear its place in the chain, from this host or from another.
func (p *plan) receive(r rule) {
	header, network := r.bears(r.Index+1), p.port.Network()
	output := flow.Output{Port: p.port.OFPort}
	actions := flow.Actions{output}
	if r.Understood == "" {
		actions = p.unwrapThen(r, arriving, nil, flow.SetEthDst(p.port.MAC), output)
		// A packet from this host that has no header needs none. The kernel could not put NSH on and take it off in one go.
		p.add(p.wrap, 2, append(p.port.To(), flow.IPv4(), flow.Reg(p.path, r.label(r.Index+1))), output)
	}
	p.add(p.deliver, 2, slices.Concat(p.port.To(), header), actions...)

	toPort := append(flow.Match{flow.EthDst(p.port.MAC)}, header...)
	p.tunnelFlows = append(p.tunnelFlows, flow.Flow{
		Table: p.arrivals.Table, Priority: 1, Match: slices.Concat(network.Arriving(), flow.Match{flow.NoVLAN()}, toPort),
		Actions: flow.Actions{flow.PushVLAN{}, flow.SetVLAN(network.LocalVLAN), flow.Output{Port: p.tunToInt}},
	})
	fromTunnel := append(flow.Match{flow.InPort(p.intToTun), flow.VLANID(network.LocalVLAN)}, toPort...)
	p.add(0, linkPriority, fromTunnel, append(flow.Actions{flow.PopVLAN{}}, actions...)...)
}

// The reasons to take a header off. With a port's number, they name a flow of the table unwrapped.
const arriving, leaving = 1 << 16, 2 << 16

// unwrapThen goes by a further table, as the switch lets no flow rewrite the frame that it has taken out of NSH.
func (p *plan) unwrapThen(r rule, reason uint32, inner flow.Match, then ...flow.Action) flow.Actions {
	name := reason | uint32(p.port.OFPort)
	p.add(p.unwrapped, 1, append(flow.Match{flow.Reg(p.path, name), flow.IPv4()}, inner...), then...)
	return append(r.unwrap(), flow.SetReg(p.path, name), flow.Resubmit{Table: p.unwrapped})
}

// send picks the port's packets that belong to the chain, and leads them on.
func (p *plan) send(r rule) {
	if !r.isSource() && !p.maySendForOthers() {
		p.refuse(r, errors.New("a function sends others' packets; turn this port's security off, or give it the address pair 0.0.0.0/0"))
		return
	}
	hook, actions := p.senders, p.onward(r)
	if r.isSource() {
		hook = p.sources // The guest's own groups have had their say.
		actions = append(flow.Actions{extensions.KeepConnection()}, actions...)
	}
	sent := flow.Match{p.port.From()}
	if !r.isSource() {
		sent = append(sent, p.ownMAC()...)
	}
	for _, match := range p.picks(r) {
		p.add(hook.Table, 1, slices.Concat(sent, match), actions...)
	}
}

// maySendForOthers and ownMAC stand in for port security, which a function's packets do not meet.
func (p *plan) maySendForOthers() bool {
	return !p.filtersAddresses || !p.port.PortSecurity || slices.ContainsFunc(p.port.AllowedAddressPairs, func(pair resource.AddressPair) bool {
		return pair.Prefix.Addr().Is4() && pair.Prefix.Bits() == 0 && pair.MAC == p.port.MAC
	})
}

func (p *plan) ownMAC() flow.Match {
	if !p.port.PortSecurity {
		return nil
	}
	return flow.Match{flow.EthSrc(p.port.MAC)}
}

func (p *plan) picks(r rule) (all []flow.Match) {
	if r.Understood != "" {
		return []flow.Match{r.bears(r.Index)}
	}
	for _, c := range r.Classifiers {
		if !r.Forward {
			c = c.reversed()
		}
		matches, err := c.matches()
		if err != nil {
			p.refuse(r, err)
		}
		all = append(all, matches...)
	}
	return all
}

// onward returns no action if no function of the next group can be reached: what is to pass one must not go round it.
func (p *plan) onward(r rule) flow.Actions {
	network := p.port.Network()
	switch {
	case r.NextGroup == 0 && r.Understood != "":
		return p.unwrapThen(r, leaving, p.ownMAC(), network.Forward())
	case r.NextGroup == 0:
		return flow.Actions{network.Forward()}
	case len(p.groups) == 1<<groupBits:
		p.refuse(r, fmt.Errorf("a port can send into %d chains", 1<<groupBits))
		return nil
	}

	label := r.label(r.Index)
	number := uint32(p.port.OFPort)%(1<<portBits)<<groupBits | uint32(len(p.groups))
	group := bridge.Group{ID: p.groupID(number), Type: bridge.GroupSelect}
	for _, next := range r.NextHops {
		mac, err := r.addressOf(next)
		if err == nil && next.NetworkID != p.port.NetworkID {
			err = fmt.Errorf("the next function's port %s is on another network; put both on one", mac)
		}
		if err != nil {
			p.refuse(r, err)
			continue
		}
		group.Buckets = append(group.Buckets, bridge.Bucket{Weight: uint16(min(next.Weight, math.MaxUint16)), Actions: flow.Actions{flow.SetEthDst(mac), flow.Resubmit{Table: p.wrap}}})
		match := flow.Match{p.port.From(), flow.Reg(p.path, label), flow.EthDst(mac)}
		var wrap flow.Actions
		if r.Understood == "" {
			match = append(match, flow.IPv4())
			wrap = append(r.wrap(), flow.SetEthDst(mac))
		}
		if r.Understood == "" && r.Header == nsh {
			wrap = append(wrap, flow.SetEthSrc(p.port.MAC))
		}
		p.add(p.wrap, 1, match, append(wrap, flow.Resubmit{Table: p.deliver})...)
	}
	if len(group.Buckets) == 0 {
		p.refuse(r, errors.New("no port pair of the next group is bound, so its packets are dropped; add one"))
		return nil
	}
	p.groups = append(p.groups, group)
	p.add(p.deliver, 1, flow.Match{p.port.InNetwork()}, network.ToUplink())
	return flow.Actions{flow.SetReg(p.path, label), flow.Group{ID: group.ID}}
}

// addressOf returns that of the port by which packets enter a next hop.
func (r rule) addressOf(next hop) (resource.MAC, error) {
	text := next.IngressMAC
	if !r.Forward {
		text = next.EgressMAC
	}
	return resource.ParseMAC(text)
}
