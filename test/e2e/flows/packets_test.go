// Package flows proves with packets that flows which change a packet's headers or length work in an extension.
package flows

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/agent/agenttest"
	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/testlab"
)

// reflector is an extension whose flows change what a port sends, and mostly send it back there.
type reflector struct {
	api   *extensions.API
	flows func(site) []bridge.Flow
}

// site is what one port's flows have to go by.
type site struct {
	port     extensions.Port
	hook     flow.Table
	tables   []flow.Table
	register flow.Field
}

func (*reflector) Name() string                                      { return "reflector" }
func (e *reflector) ConsumeAPI(api *extensions.API)                  { e.api = api }
func (*reflector) Initialize(context.Context) error                  { return nil }
func (*reflector) DeletePort(context.Context, extensions.Port) error { return nil }

func (*reflector) Needs() extensions.Needs {
	return extensions.Needs{Stages: []extensions.Stage{extensions.Egress}, Tables: 2, Registers: 1, BypassesFilters: true}
}

func (e *reflector) HandlePort(ctx context.Context, p extensions.Port) error {
	s := site{port: p, hook: e.api.Hook(extensions.Egress).Table, tables: e.api.Tables(), register: flow.RegField(e.api.Registers()[0])}
	return e.api.RequestIntBr().SetFlows(ctx, p.Scope(), e.flows(s)...)
}

var back = flow.Output{Port: flow.PortIn}

func (s site) flow(table flow.Table, match flow.Match, actions ...flow.Action) flow.Flow {
	return flow.Flow{Table: table, Priority: 1, Match: append(match, s.port.From()), Actions: actions}
}

// lab is a host with a reflector, and two guests.
type lab struct {
	*agenttest.Host
	t    *testing.T
	a, b agenttest.Port
}

// prove runs check at first and after a restart of the agent. It also fails the test if a restart writes a flow.
func prove(t *testing.T, flows func(site) []bridge.Flow, check func(lab)) {
	h := agenttest.Start(t, agenttest.Options{}, func() extensions.Extension { return &reflector{flows: flows} })
	l := lab{Host: h, t: t, a: h.Plug(agenttest.Port{ID: "a", MAC: outerSrc}), b: h.Plug(agenttest.Port{ID: "b"})}
	check(l)
	h.Restart()
	check(l)
	h.CheckConformance()
}

func (l lab) expectBack(what string, sent, want []byte) {
	l.t.Helper()
	fate := l.Send(l.a, sent)
	fate.ExpectDelivered(l.a)
	if got := fate.At(l.a); !bytes.Equal(got, want) {
		l.t.Errorf("%s:\ngot  %x\nwant %x", what, got, want)
	}
}

// labelled returns an IPv4 frame with one MPLS label.
func labelled(frame []byte, label, class, ttl uint32) []byte {
	const bottom = 1 << 8
	shim := binary.BigEndian.AppendUint32([]byte{0x88, 0x47}, label<<12|class<<9|bottom|ttl)
	return slices.Concat(frame[:12], shim, frame[14:])
}

func TestPacketsGainAndLoseLabels(t *testing.T) {
	prove(t, func(s site) []bridge.Flow {
		return []bridge.Flow{
			s.flow(s.hook, flow.Match{flow.IPv4(), flow.UDP(), flow.UDPDst(1)},
				flow.PushMPLS{}, flow.SetMPLSLabel(100), flow.SetMPLSTC(5), flow.SetMPLSTTL(9), back),
			s.flow(s.hook, flow.Match{flow.MPLS(), flow.MPLSLabel(100), flow.MPLSTC(5)},
				flow.SetMPLSLabel(200), flow.DecMPLSTTL{}, back),
			s.flow(s.hook, flow.Match{flow.MPLS(), flow.MPLSLabel(200), flow.MPLSBottom(true), flow.MPLSTTL(8)},
				flow.PopMPLS{EtherType: 0x0800}, back),
			s.flow(s.hook, flow.Match{flow.MPLS(), flow.MPLSLabel(300)}),
		}
	}, func(l lab) {
		plain := agenttest.UDP(l.a, l.b, 1)
		l.expectBack("push", plain, labelled(plain, 100, 5, 9))
		l.expectBack("swap", labelled(plain, 100, 5, 9), labelled(plain, 200, 5, 8))
		l.expectBack("pop", labelled(plain, 200, 5, 8), plain)
		l.Send(l.a, labelled(plain, 300, 5, 8)).ExpectDropped()
		l.Send(l.a, agenttest.UDP(l.a, l.b, 2)).ExpectDelivered(l.b)
	})
}

var (
	outerDst = [6]byte{2, 0, 0, 0, 0, 2}
	outerSrc = [6]byte{2, 0, 0, 0, 0, 1} // that of guest a, or port security would drop its frames
)

// onPath returns a frame inside Ethernet and NSH, as RFC 8300 lays that out.
func onPath(frame []byte, ttl, mdType, path, index uint32, metadata []byte) []byte {
	const nextIsEthernet = 3
	words := uint32(2 + len(metadata)/4)
	header := binary.BigEndian.AppendUint32([]byte{0x89, 0x4f}, ttl<<22|words<<16|mdType<<8|nextIsEthernet)
	header = binary.BigEndian.AppendUint32(header, path<<8|index)
	return slices.Concat(outerDst[:], outerSrc[:], header, metadata, frame)
}

func TestPacketsEnterAndLeaveServicePaths(t *testing.T) {
	send := flow.Actions{flow.Encap{Header: flow.HeaderEthernet}, flow.SetEthDst(outerDst), flow.SetEthSrc(outerSrc), back}
	fixed := flow.Actions{flow.Encap{Header: flow.HeaderNSH, MDType: 1}, flow.SetNSHSPI(7), flow.Load(0xab, flow.FieldNSHC1.Bits(8, 15))}
	variable := flow.Actions{
		flow.Encap{Header: flow.HeaderNSH, MDType: 2, TLVs: []flow.NSHTLV{{Class: 0xfff6, Type: 3, Data: "abcd"}}}, flow.SetNSHSPI(8),
	}
	prove(t, func(s site) []bridge.Flow {
		return []bridge.Flow{
			s.flow(s.hook, flow.Match{flow.IPv4(), flow.UDP(), flow.UDPDst(1)}, slices.Concat(fixed, send)...),
			s.flow(s.hook, flow.Match{flow.IPv4(), flow.UDP(), flow.UDPDst(2)}, slices.Concat(variable, send)...),
			s.flow(s.hook, flow.Match{flow.NSH(), flow.NSHSPI(7), flow.NSHSI(255)}, flow.SetNSHSI(254), flow.DecNSHTTL{}, back),
			s.flow(s.hook, flow.Match{flow.NSH(), flow.NSHSI(254)}, flow.Decap{}, flow.Resubmit{Table: s.tables[0]}),
			s.flow(s.tables[0], flow.Match{flow.PacketType(flow.HeaderNSH), flow.NSHSPI(7)}, flow.Decap{}, back),
		}
	}, func(l lab) {
		plain, other := agenttest.UDP(l.a, l.b, 1), agenttest.UDP(l.a, l.b, 2)
		metadata := []byte{2: 0xab, 15: 0}
		l.expectBack("encap", plain, onPath(plain, 63, 1, 7, 255, metadata))
		l.expectBack("encap with a TLV", other, onPath(other, 63, 2, 8, 255, []byte("\xff\xf6\x03\x04abcd")))
		l.expectBack("a hop", onPath(plain, 63, 1, 7, 255, metadata), onPath(plain, 62, 1, 7, 254, metadata))
		l.expectBack("decap", onPath(plain, 62, 1, 7, 254, metadata), plain)
		l.Send(l.a, onPath(plain, 62, 1, 9, 254, metadata)).ExpectDropped()
	})
}

// sized returns a UDP frame of so many bytes.
func sized(from, to agenttest.Port, size int) []byte {
	build := func(payload int) []byte {
		return testlab.IPFrame(testlab.Endpoint{MAC: from.MAC, IP: from.IP}, testlab.Endpoint{MAC: to.MAC, IP: to.IP},
			layers.IPProtocolUDP, &layers.UDP{SrcPort: 1, DstPort: 1}, make(gopacket.Payload, payload))
	}
	return build(size - len(build(0)))
}

func TestLargePacketsAreCut(t *testing.T) {
	prove(t, func(s site) []bridge.Flow {
		measure := fmt.Sprintf("table=%d,%s,udp,tp_dst=1", s.hook, s.port.From())
		deliver := fmt.Sprintf("table=%d,dl_dst=%s", s.tables[0], s.port.MAC)
		return []bridge.Flow{
			flow.Text(fmt.Sprintf("%s,actions=check_pkt_larger(1400)->%s[0],resubmit(,%d)", measure, s.register, s.tables[0])),
			flow.Text(fmt.Sprintf("%s,%s[0]=1,actions=output(port=%d,max_len=128)", deliver, s.register, s.port.OFPort)),
			flow.Text(fmt.Sprintf("%s,%s[0]=0,actions=output:%d", deliver, s.register, s.port.OFPort)),
		}
	}, func(l lab) {
		fitting, large := sized(l.a, l.b, 1400), sized(l.a, l.b, 1401)
		if got := l.Send(l.a, fitting).At(l.b); !bytes.Equal(got, fitting) {
			l.t.Errorf("of 1,400 bytes, these arrived: %x", got)
		}
		l.Send(l.a, large).ExpectDropped() // no whole copy comes out
		if got := l.Receive(l.b); !bytes.Equal(got, large[:128]) {
			l.t.Errorf("of 1,401 bytes, these arrived: %x", got)
		}
	})
}

func TestResubmitSeesTheOriginalDirection(t *testing.T) {
	prove(t, func(s site) []bridge.Flow {
		track := flow.CT{Commit: true, Zone: 60000, Table: s.tables[0]}
		valid := flow.CTState(flow.StateTracked, flow.StateInvalid)
		return []bridge.Flow{
			s.flow(s.hook, flow.Match{flow.IPv4(), flow.UDP()}, track),
			s.flow(s.tables[0], flow.Match{flow.IPv4(), valid}, flow.Resubmit{Table: s.tables[1], CT: true}),
			s.flow(s.tables[1], flow.Match{flow.IPv4(), flow.UDP(), flow.UDPDst(53)}, back),
		}
	}, func(l lab) {
		const ports = 14 + 20
		answer := func(port uint16) []byte {
			frame := agenttest.UDP(l.b, l.a, port)
			copy(frame[ports:], slices.Concat(frame[ports+2:ports+4], frame[ports:ports+2]))
			return frame
		}
		l.Send(l.a, agenttest.UDP(l.a, l.b, 53)).ExpectDelivered(l.a)
		l.Send(l.b, answer(53)).ExpectDelivered(l.b)
		l.Send(l.a, agenttest.UDP(l.a, l.b, 54)).ExpectDropped()
		l.Send(l.b, answer(54)).ExpectDropped()
	})
}
