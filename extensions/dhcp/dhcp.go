// Package dhcp is the extension that answers each port's DHCPv4 (RFC 2131) and DHCPv6 (RFC 8415) on its own host.
//
// It keeps no leases: an answer follows from the port that the request came in by, and from nothing that
// the request claims.
package dhcp

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/gopacket/gopacket/layers"
	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv6"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	// packetRate is each port's allowance, a second and at once. A boot takes about ten packets.
	packetRate = 50
	priority   = 10
	// maxFaults bounds what is said about one port.
	maxFaults = 5
)

type extension struct {
	settings
	api               *extensions.API
	br                *bridge.Bridge
	answered, ignored extensions.Counter
}

var (
	_ extensions.APIConsumer   = (*extension)(nil)
	_ extensions.Configurable  = (*extension)(nil)
	_ extensions.Declarer      = (*extension)(nil)
	_ extensions.PacketHandler = (*extension)(nil)
)

// New makes the extension. It is an [extensions.Definition].
func New() extensions.Extension { return &extension{} }

func (*extension) Name() string { return "dhcp" }

func (*extension) Needs() extensions.Needs {
	return extensions.Needs{
		Stages: []extensions.Stage{extensions.Egress}, Resources: []resource.Kind{resource.Subnets},
		PacketRate: packetRate, PacketBurst: packetRate, ServiceOnly: true,
	}
}

func (e *extension) ConsumeAPI(api *extensions.API) {
	e.api, e.br = api, api.RequestIntBr()
	e.answered = api.Counter("answers", "Requests that were answered.")
	e.ignored = api.Counter("unanswered", "Packets that were malformed, another client's or server's, or called for no answer.")
}

func (e *extension) Initialize(context.Context) error {
	e.api.SetProblem(e.checkTimes())
	return nil
}

func (*extension) DeletePort(context.Context, extensions.Port) error { return nil }

func (e *extension) HandlePort(ctx context.Context, p extensions.Port) error {
	leases4, faults4 := e.leases4(p)
	lease6, faults6 := e.lease6(p)
	e.api.SetPortProblem(p, summary(append(faults4, faults6...)))

	var wanted []flow.Match
	if len(leases4) > 0 {
		wanted = append(wanted,
			flow.Match{flow.IPv4(), flow.UDP(), flow.UDPSrc(dhcpv4.ClientPort), flow.UDPDst(dhcpv4.ServerPort)},
			flow.Match{flow.ARP(), flow.ARPOp(layers.ARPRequest), flow.ARPTPA(e.serverFor(p))})
	}
	if lease6 != nil {
		wanted = append(wanted, flow.Match{flow.IPv6(), flow.UDP(), flow.UDPSrc(dhcpv6.DefaultClientPort), flow.UDPDst(dhcpv6.DefaultServerPort)})
	}
	if len(wanted) == 0 {
		return e.br.SetFlows(ctx, p.Scope())
	}
	punt, err := e.api.Punt(ctx, p, "")
	if err != nil {
		return err
	}
	var flows flow.List
	for _, m := range wanted {
		// Other MAC addresses behind the port, such as a nested guest's, must not be given its lease.
		m = append(m, p.From(), flow.EthSrc(p.MAC), flow.NoVLAN())
		flows = append(flows, flow.Flow{Table: e.api.Hook(extensions.Egress).Table, Priority: priority, Match: m, Actions: flow.Actions{punt}})
	}
	return e.br.SetFlows(ctx, p.Scope(), flows)
}

func (e *extension) HandlePacket(ctx context.Context, p extensions.Packet) {
	answer := e.answer(p.Port, p.Frame)
	if answer == nil {
		e.ignored.Add(1)
		return
	}
	if err := e.br.SendPacket(ctx, answer, flow.Output{Port: p.Port.OFPort}); err != nil {
		// The guest asks again, and the agent reports a lost switch itself.
		e.api.Log().WithField("port", p.Port.ID).WithError(err).Debug("a DHCP answer was not sent")
		return
	}
	e.answered.Add(1)
}

// answer returns the frame that answers one from p, or nil.
func (s *settings) answer(p extensions.Port, frame []byte) []byte {
	if reply := answerARP(frame, p.MAC, s.serverFor(p)); reply != nil {
		return reply
	}
	switch source, payload, ok := readUDP(frame); {
	case !ok:
		return nil
	case source.Is4():
		return s.answer4(p, payload)
	default:
		return s.answer6(p, source, payload)
	}
}

// served returns the port's fixed addresses of one family that DHCP is on for, with their subnets.
func served(p extensions.Port, ipv6 bool) []address {
	if strings.HasPrefix(p.DeviceOwner, "network:") {
		return nil
	}
	var all []address
	for _, ip := range p.FixedIPs {
		for _, subnet := range p.Related.Subnets {
			if ip.Addr.Is6() == ipv6 && subnet.Prefix.Contains(ip.Addr) && subnet.EnableDHCP && subnet.IPv6AddressMode != "slaac" {
				all = append(all, address{ip.Addr, subnet})
				break
			}
		}
	}
	return all
}

// summary joins the distinct faults on one line.
func summary(faults []error) error {
	var texts []string
	seen := map[string]bool{}
	for _, err := range faults {
		if text := err.Error(); !seen[text] {
			seen[text] = true
			texts = append(texts, text)
		}
	}
	if len(texts) == 0 {
		return nil
	}
	if len(texts) > maxFaults {
		texts = append(texts[:maxFaults], fmt.Sprintf("and %d more", len(texts)-maxFaults))
	}
	return errors.New(strings.Join(texts, "; "))
}
