package metadatapath

import (
	"net/netip"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	// priority is above the agent's own flows in table 0.
	priority             = 100
	arpRequest, arpReply = 1, 2
)

func setField(f flow.Field, n uint64) flow.Action {
	return flow.SetField{Field: f, Value: flow.Uint(n)}
}

// answerARP turns a request into the reply that its target has mac.
func answerARP(mac resource.MAC) flow.Actions {
	whole := func(f flow.Field, bits uint8) flow.Subfield { return f.Bits(0, bits-1) }
	return flow.Actions{
		flow.Move{Src: whole(flow.FieldEthSrc, 48), Dst: whole(flow.FieldEthDst, 48)}, flow.SetEthSrc(mac),
		setField(flow.FieldARPOp, arpReply),
		flow.Move{Src: whole(flow.FieldARPSHA, 48), Dst: whole(flow.FieldARPTHA, 48)}, flow.SetField{Field: flow.FieldARPSHA, Value: flow.MACValue(mac)},
		flow.Push{Src: whole(flow.FieldARPTPA, 32)},
		flow.Move{Src: whole(flow.FieldARPSPA, 32), Dst: whole(flow.FieldARPTPA, 32)},
		flow.Pop{Dst: whole(flow.FieldARPSPA, 32)},
		flow.Output{Port: flow.PortIn},
	}
}

// deviceFlows join the host's device to the link, and keep both from the rest of their bridge.
func (e *extension) deviceFlows(link, host flow.OFPort) flow.List {
	fromHost := flow.InPort(host)
	return flow.List{
		{Priority: priority, Match: flow.Match{flow.InPort(link)}, Actions: flow.Actions{flow.Output{Port: host}}},
		{Priority: priority + 1, Match: flow.Match{fromHost, flow.IPv4(), flow.TCP()}, Actions: flow.Actions{flow.Output{Port: link}}},
		{Priority: priority + 1, Match: flow.Match{fromHost, flow.ARP(), flow.ARPOp(arpRequest), flow.ARPTPANet(e.prefix)}, Actions: answerARP(e.mac)},
		{Priority: priority, Match: flow.Match{fromHost}},
	}
}

// portFlows translate between a guest's own address and its alias on the host.
func (e *extension) portFlows(p extensions.Port, own, alias netip.Addr) flow.List {
	table, host := e.api.Hook(extensions.Egress).Table, e.listenAddress()
	sent := func(more ...flow.Condition) flow.Match {
		return append(flow.Match{p.From(), flow.NoVLAN(), flow.EthSrc(p.MAC)}, more...)
	}
	return flow.List{{
		Table: table, Priority: priority, Match: sent(flow.ARP(), flow.ARPOp(arpRequest), flow.ARPTPA(e.address)), Actions: answerARP(serviceMAC),
	}, {
		Table: table, Priority: priority, Match: sent(flow.IPv4(), flow.IPSrc(own), flow.IPDst(e.address), flow.TCP(), flow.TCPDst(guestPort)),
		Actions: flow.Actions{
			flow.SetEthSrc(e.mac), flow.SetEthDst(hostMAC), flow.SetIPSrc(alias), flow.SetIPDst(host.Addr()),
			setField(flow.FieldTCPDst, uint64(host.Port())), flow.Output{Port: e.link},
		},
	}, {
		Priority: priority, Match: flow.Match{flow.InPort(e.link), flow.IPv4(), flow.IPSrc(host.Addr()), flow.IPDst(alias), flow.TCP(), flow.TCPSrc(host.Port())},
		Actions: flow.Actions{
			flow.SetEthSrc(serviceMAC), flow.SetEthDst(p.MAC), flow.SetIPSrc(e.address), flow.SetIPDst(own),
			setField(flow.FieldTCPSrc, guestPort), flow.Output{Port: p.OFPort},
		},
	}}
}
