package standalone_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
)

// The TCP ports on which a signer does more than sign.
const egressDrops, ingressDrops, echoed = 7001, 7002, 7003

// signer is an extension that uses most of the API. In each stage it shifts its digit into the TCP source
// port, so a delivered packet shows who saw it, and in what order.
type signer struct {
	name  string
	digit uint64
	api   *extensions.API
}

var (
	_ extensions.Declarer      = (*signer)(nil)
	_ extensions.PacketHandler = (*signer)(nil)
)

func signerNamed(name string, digit uint64) extensions.Definition {
	return func() extensions.Extension { return &signer{name: name, digit: digit} }
}

func (s *signer) Name() string                                    { return s.name }
func (s *signer) ConsumeAPI(api *extensions.API)                  { s.api = api }
func (*signer) DeletePort(context.Context, extensions.Port) error { return nil }

func (*signer) Needs() extensions.Needs {
	return extensions.Needs{
		Stages: []extensions.Stage{extensions.Egress, extensions.Ingress}, Tables: 1, Registers: 1, PacketRate: 1, PacketBurst: 5,
		BypassesFilters: true, // It signs after the filters too.
	}
}

func (s *signer) Initialize(ctx context.Context) error {
	register := flow.RegField(s.api.Registers()[0])
	sign := flow.Flow{Table: s.api.Tables()[0], Match: flow.Match{flow.IPv4(), flow.TCP()}, Actions: flow.Actions{
		flow.Move{Src: flow.FieldTCPSrc.Bits(0, 11), Dst: register.Bits(4, 15)}, flow.Load(s.digit, register.Bits(0, 3)),
		flow.Move{Src: register.Bits(0, 15), Dst: flow.FieldTCPSrc.All()},
	}}
	err := s.api.RequestIntBr().AddFlow(ctx, sign)
	if physical, phyErr := s.api.RequestPhyBr("physnet1"); phyErr == nil {
		err = errors.Join(err, physical.DeleteFlows(ctx, nil), physical.AddFlow(ctx, flow.Flow{Table: 9, Priority: uint16(s.digit)}))
	}
	return err
}

func (s *signer) HandlePort(ctx context.Context, p extensions.Port) error {
	br, out, in := s.api.RequestIntBr(), s.api.Hook(extensions.Egress), s.api.Hook(extensions.Ingress)
	punt, err := s.api.Punt(ctx, p, "tag of "+s.name)
	if err != nil {
		return err
	}
	tcp := func(port uint16, more ...flow.Condition) flow.Match {
		return append(more, flow.IPv4(), flow.TCP(), flow.TCPDst(port))
	}
	sign, meter := flow.Resubmit{Table: s.api.Tables()[0]}, br.ID(uint32(p.OFPort))
	s.api.Gauge("networks", "Networks on this host.").Set(float64(len(s.api.Networks())))
	if known, ok := s.api.Port(p.ID); !ok || known.OFPort != p.OFPort || p.DeviceOwner == "trouble" {
		s.api.SetPortProblem(p, errors.New("cannot help this port"))
	}
	return errors.Join(br.SetMeters(ctx, p.Scope(), bridge.Meter{ID: meter, Rate: 1_000_000}), br.SetFlows(ctx, p.Scope(), flow.List{
		{Table: out.Table, Priority: 1, Match: tcp(80, p.From()), Actions: flow.Actions{flow.Meter{ID: meter}, sign, out.Next()}},
		{Table: in.Table, Priority: 1, Match: tcp(80, p.To()...), Actions: flow.Actions{sign, in.Next()}},
		{Table: out.Table, Priority: 1, Match: tcp(egressDrops, p.From())},
		{Table: in.Table, Priority: 1, Match: tcp(ingressDrops, p.To()...)},
		{Table: out.Table, Priority: 1, Match: tcp(echoed, p.From()), Actions: flow.Actions{punt}},
	}))
}

func (s *signer) HandlePacket(ctx context.Context, p extensions.Packet) {
	from, _ := p.Metadata.InPort()
	err := s.api.RequestIntBr().SendPacket(ctx, p.Frame, flow.Output{Port: p.Port.OFPort})
	s.api.Log().WithFields(logrus.Fields{"port": p.Port.ID, "tag": p.Tag, "right": from == p.Port.OFPort && err == nil}).Info("signer packet")
}

// signature sends a packet and returns its source port on arrival, in hexadecimal.
func (h host) signature(from, to string, frame []byte) string {
	h.Send(from, frame)
	got := testlab.Find(h.Received(to), frame)
	h.check(got != nil, "the packet from %s did not reach %s", from, to)
	at := 14 + 20
	if testlab.VLANOf(got) != 0 {
		at += 4
	}
	return fmt.Sprintf("%x", got[at:at+2])
}

func TestStagesRunInConfiguredOrder(t *testing.T) {
	const open = "security_groups:\n  - {id: open, rules: [{direction: egress}, {direction: ingress}]}\n"
	for name, firewall := range map[string]string{
		"noop": "noop", "openvswitch": "openvswitch", "direct": "openvswitch\n[agent]\nexplicitly_egress_direct = true",
	} {
		t.Run(name, func(t *testing.T) {
			config := mappings + "[securitygroup]\nfirewall_driver = " + firewall + "\n[agent]\nextensions = "
			bare := testlab.NewEndpoint("bare", 5)
			h := newHost(t, config+"one,two\n", providers+a1.On("a", "security_groups: [open]")+a2.On("a", "security_groups: [open]")+
				bare.On("a", "port_security_enabled: false")+open).addUplinks().wire(a1, a2, bare)
			// The source port is 0x9c40 to begin with.
			expect := func(local, half string) {
				t.Helper()
				for _, to := range []testlab.Endpoint{a2, bare} {
					h.check(h.signature(a1.Name, to.Name, testlab.TCP(a1, to, 80)) == local, "wrong hooks on the way to %s", to.Name)
					h.check(h.signature("up1", to.Name, testlab.Tagged(testlab.TCP(outsider, to, 80), 210)) == half, "wrong hooks from outside to %s", to.Name)
					h.check(h.drops(a1, to, egressDrops) && h.drops(a1, to, ingressDrops) && !h.drops(a1, to, 81), "hooks do not drop, or do not pass")
				}
				h.check(h.signature(a1.Name, "up1", testlab.TCP(a1, outsider, 80)) == half, "wrong hooks on the way out")
			}
			expect("1212", "4012")
			h.awaitFlows(2, "br-phys1", "table=9")
			out, _, _ := h.agentctl("dump-flows", "--table", "two/ingress", "--owner", "two")
			h.check(testlab.CountLines(out, "two/ingress") == 6, "the hook's table has no name:\n%s", out)

			h.Agent.Kill()
			h.Start()
			h.expectWritten(0, 0)

			// Another order changes only the jumps between the hooks.
			own := h.Flows("br-int", "cookie=0x4c32000400000000/0xffffffff00000000")
			h.Agent.Stop()
			h.Configure(config + "two,one\n")
			h.Start()
			expect("2121", "4021")
			h.check(own != "" && own == h.Flows("br-int", "cookie=0x4c32000400000000/0xffffffff00000000"), "the extension's flows changed")

			h.Agent.Stop()
			h.Configure(config + "\n")
			h.Start()
			h.check(h.signature(a1.Name, a2.Name, testlab.TCP(a1, a2, 80)) == "9c40", "a hook is left")
			h.check(!strings.Contains(h.Ofctl("dump-meters", "br-int")+h.Flows("br-phys1"), "meter="), "a meter is left")
			h.awaitFlows(0, "br-phys1", "table=9")
		})
	}
}

func TestPacketsGoToTheirOwnerAtEachPortsRate(t *testing.T) {
	h := newHost(t, "[agent]\nextensions = two,one\n", twoLocal+a1.On("a")+a2.On("a")+b1.On("b", "device_owner: trouble")).wire(a1, a2, b1)
	const flood = 200
	h.flood(a1.Name, flood, testlab.TCP(a1, a2, echoed))
	quiet := testlab.TCP(a2, a1, echoed)
	h.Send(a2.Name, quiet)
	testlab.Eventually(t, "the quiet port's packet to come back", func() bool { return testlab.Find(h.Received(a2.Name), quiet) != nil })
	h.AwaitLog("signer packet", "extension=two", "port=a2", "right=true", "tag of two")
	log := h.Agent.Log()
	got := testlab.CountLines(log, "signer packet", "port=a1")
	h.check(got >= 1 && got < flood/4, "%d packets of a flood of %d were handled", got, flood)
	h.check(testlab.CountLines(log, "signer packet", "extension=one") == 0, "another extension got the packets")

	ext := h.awaitExtension("two", control.Degraded, "port b1: cannot help")
	metric := func(name string) float64 {
		return ext.Metrics[slices.IndexFunc(ext.Metrics, func(m control.Metric) bool { return m.Name == name })].Value
	}
	h.check(metric("networks") == 2 && metric("packets_handled") >= 2, "metrics: %+v", ext.Metrics)
	h.check(metric("packets_refused") < flood/4, "the switch did not hold the flood back: %+v", ext.Metrics)

	for _, g := range []testlab.Endpoint{a1, a2, b1} {
		h.Unplug(g.Name)
	}
	h.awaitExtension("two", control.Ready)
	testlab.Eventually(t, "the meters to go", func() bool { return !strings.Contains(h.Ofctl("dump-meters", "br-int"), "meter=") })
}
