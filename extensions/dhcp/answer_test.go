package dhcp

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket/layers"
	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv6"
	"github.com/insomniacslk/dhcp/iana"

	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/rpc/resource"
)

var (
	ip, prefix = netip.MustParseAddr, netip.MustParsePrefix
	guestMAC   = resource.MAC{0xfa, 0x16, 0x3e, 0, 0, 1}
)

func newSettings() *settings {
	return &settings{ipv6: true, duration: 800, domain: "example.org", servers: prefix("198.51.100.0/30"), metadata: ip("198.51.100.254")}
}

func newPort(extra ...resource.DHCPOption) extensions.Port {
	return extensions.Port{
		Port: resource.Port{ID: "p", MAC: guestMAC, DHCPOptions: extra, FixedIPs: []resource.FixedIP{
			{Addr: ip("2001:db8::5")}, {Addr: ip("192.0.2.5")}, {Addr: ip("192.0.2.6")}, {Addr: ip("2001:db8::6")},
		}},
		Related: resource.Related{Subnets: []resource.Subnet{
			{Prefix: prefix("192.0.2.0/24"), Gateway: ip("192.0.2.1"), EnableDHCP: true},
			{Prefix: prefix("2001:db8::/64"), EnableDHCP: true, DNSNameservers: []netip.Addr{ip("2001:db8::53")}},
		}},
	}
}

func frame4(kind dhcpv4.MessageType, more ...dhcpv4.Modifier) []byte {
	m, _ := dhcpv4.New(append([]dhcpv4.Modifier{dhcpv4.WithHwAddr(guestMAC[:]), dhcpv4.WithMessageType(kind)}, more...)...)
	return udpFrame(broadcastMAC, netip.MustParseAddrPort("0.0.0.0:68"), netip.AddrPortFrom(broadcastIP, 67), m.ToBytes())
}

func frame6(kind dhcpv6.MessageType, options ...dhcpv6.Option) []byte {
	m := &dhcpv6.Message{MessageType: kind}
	m.Options.Options = append(options, dhcpv6.OptClientID(&dhcpv6.DUIDLL{HWType: iana.HWTypeEthernet, LinkLayerAddr: guestMAC[:]}))
	return udpFrame(broadcastMAC, netip.MustParseAddrPort("[fe80::1]:546"), netip.MustParseAddrPort("[ff02::1:2]:547"), m.ToBytes())
}

func ask4(p extensions.Port, frame []byte) *dhcpv4.DHCPv4 {
	_, payload, _ := readUDP(newSettings().answer(p, frame))
	m, _ := dhcpv4.FromBytes(payload)
	return m
}

func TestAnswers4(t *testing.T) {
	wants := func(s string) dhcpv4.Modifier { return dhcpv4.WithOption(dhcpv4.OptRequestedIPAddress(net.ParseIP(s))) }
	holds := func(s string) dhcpv4.Modifier { return dhcpv4.WithClientIP(net.ParseIP(s)) }
	const discover, request = dhcpv4.MessageTypeDiscover, dhcpv4.MessageTypeRequest
	for name, c := range map[string]struct {
		frame []byte
		want  string
	}{
		"first address":    {frame4(discover), "OFFER 192.0.2.5 13m20s"},
		"second address":   {frame4(request, wants("192.0.2.6")), "ACK 192.0.2.6 13m20s"},
		"another's, held":  {frame4(request, holds("192.0.2.7")), "NAK 0.0.0.0 0s"},
		"no address":       {frame4(request), "NAK 0.0.0.0 0s"},
		"inform":           {frame4(dhcpv4.MessageTypeInform, holds("192.0.2.5")), "ACK 0.0.0.0 0s"},
		"release":          {frame4(dhcpv4.MessageTypeRelease, holds("192.0.2.5")), ""},
		"another's chaddr": {frame4(discover, dhcpv4.WithHwAddr(net.HardwareAddr{2, 0, 0, 0, 0, 9})), ""},
		"relayed":          {frame4(discover, dhcpv4.WithGatewayIP(net.IP{192, 0, 2, 9})), ""},
		"another server":   {frame4(request, wants("192.0.2.5"), dhcpv4.WithOption(dhcpv4.OptServerIdentifier(net.IP{192, 0, 2, 2}))), ""},
	} {
		got := ""
		if m := ask4(newPort(), c.frame); m != nil {
			got = fmt.Sprintf("%s %s %s", m.MessageType(), m.YourIPAddr, m.IPAddressLeaseTime(0))
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestRouterAndRoutesAgree(t *testing.T) {
	via := func(gateway string) string { return "198.51.100.254/32>" + gateway + " 0.0.0.0/0>" + gateway }
	for want, change := range map[string]func(*extensions.Port){
		"[192.0.2.9] " + via("192.0.2.9"): func(p *extensions.Port) { p.DHCPOptions = []resource.DHCPOption{{Name: "router", Value: "192.0.2.9"}} },
		"[]":                              func(p *extensions.Port) { p.DHCPOptions = []resource.DHCPOption{{Name: "3"}} },
		"[192.0.2.8] " + via("192.0.2.8"): func(p *extensions.Port) {
			p.Related.Subnets[0].HostRoutes = []resource.Route{{Destination: prefix("0.0.0.0/0"), NextHop: ip("192.0.2.8")}}
		},
		"[203.0.113.1] 203.0.113.1/32>0.0.0.0 " + via("203.0.113.1"): func(p *extensions.Port) { p.Related.Subnets[0].Gateway = ip("203.0.113.1") },
		"[192.0.2.1] 203.0.113.0/25>192.0.2.7": func(p *extensions.Port) {
			p.DHCPOptions = []resource.DHCPOption{{Name: "classless-static-route", Value: "203.0.113.0/25, 192.0.2.7"}}
		},
	} {
		p := newPort()
		change(&p)
		m := ask4(p, frame4(dhcpv4.MessageTypeDiscover))
		got := fmt.Sprint(m.Router())
		for _, r := range m.ClasslessStaticRoute()[1:] {
			got += fmt.Sprintf(" %s>%s", r.Dest, r.Router)
		}
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestLargeOptions(t *testing.T) {
	p := newPort(resource.DHCPOption{Name: "200", Value: strings.Repeat("x", 900)}, resource.DHCPOption{Name: "201", Value: strings.Repeat("x", 900)})
	if _, faults := newSettings().leases4(p); !strings.Contains(fmt.Sprint(summary(faults)), "option 201 is left out") {
		t.Errorf("got %v", faults)
	}
	for code, want := range map[uint8]int{200: 900, optRouter: 0} {
		m := ask4(p, frame4(dhcpv4.MessageTypeDiscover, dhcpv4.WithRequestedOptions(dhcpv4.GenericOptionCode(code))))
		if len(m.Options[200]) != want || m.Options[201] != nil || m.Options[optLeaseTime] == nil {
			t.Errorf("asked for %d, got %s", code, m.Summary())
		}
	}
}

func claim(addrs ...string) dhcpv6.Option {
	ia := &dhcpv6.OptIANA{}
	for _, addr := range addrs {
		ia.Options.Add(&dhcpv6.OptIAAddress{IPv6Addr: net.ParseIP(addr)})
	}
	return ia
}

func TestAnswers6(t *testing.T) {
	const own, dns = " 2001:db8::5/13m20s 2001:db8::6/13m20s", " [2001:db8::53]"
	us, other := dhcpv6.OptServerID(serverDUID), dhcpv6.OptServerID(&dhcpv6.DUIDLL{HWType: iana.HWTypeEthernet, LinkLayerAddr: guestMAC[:]})
	for i, c := range []struct {
		mode  string
		frame []byte
		want  string
	}{
		{"", frame6(dhcpv6.MessageTypeSolicit, claim(), claim()), "ADVERTISE" + own + " NoAddrsAvail" + dns},
		{"", frame6(dhcpv6.MessageTypeSolicit, claim(), &dhcpv6.OptionGeneric{OptionCode: dhcpv6.OptionRapidCommit}), "REPLY" + own + dns},
		{"", frame6(dhcpv6.MessageTypeRequest, us, claim("2001:db8::7")), "REPLY" + own + dns},
		{"", frame6(dhcpv6.MessageTypeRequest, other, claim()), ""},
		{"", frame6(dhcpv6.MessageTypeRebind, claim("2001:db8::7")), "REPLY" + own + " 2001:db8::7/0s" + dns},
		{"", frame6(dhcpv6.MessageTypeConfirm, claim("2001:db8::7")), "REPLY NotOnLink []"},
		{"", frame6(dhcpv6.MessageTypeConfirm, claim("2001:db8::5")), "REPLY Success []"},
		{"", frame6(dhcpv6.MessageTypeRelease, us, claim("2001:db8::5")), "REPLY Success []"},
		{"dhcpv6-stateless", frame6(dhcpv6.MessageTypeInformationRequest), "REPLY" + dns},
		{"dhcpv6-stateless", frame6(dhcpv6.MessageTypeSolicit, claim()), "ADVERTISE NoAddrsAvail" + dns},
		{"slaac", frame6(dhcpv6.MessageTypeInformationRequest), ""},
	} {
		p := newPort()
		p.Related.Subnets[1].IPv6AddressMode = c.mode
		_, payload, _ := readUDP(newSettings().answer(p, c.frame))
		got := ""
		if m, err := dhcpv6.MessageFromBytes(payload); err == nil {
			got = m.MessageType.String()
			verdict := m.Options.Status()
			for _, ia := range m.Options.IANA() {
				for _, a := range ia.Options.Addresses() {
					got += fmt.Sprintf(" %s/%s", a.IPv6Addr, a.ValidLifetime)
				}
				verdict = ia.Options.Status()
			}
			if verdict != nil {
				got += " " + verdict.StatusCode.String()
			}
			got += fmt.Sprint(" ", m.Options.DNS())
		}
		if got != c.want {
			t.Errorf("case %d: got %q, want %q", i, got, c.want)
		}
	}
	if lease, _ := new(settings).lease6(newPort()); lease != nil {
		t.Error("DHCPv6 is served with enable_ipv6 off")
	}
}

// FuzzAnswer holds that no frame draws an answer with a lease on an address that is not the port's.
func FuzzAnswer(f *testing.F) {
	for _, frame := range [][]byte{
		frame4(dhcpv4.MessageTypeDiscover), frame4(dhcpv4.MessageTypeRequest, dhcpv4.WithClientIP(net.IP{192, 0, 2, 5})),
		frame6(dhcpv6.MessageTypeSolicit, claim(), &dhcpv6.OptIAPD{}), frame6(dhcpv6.MessageTypeRebind, claim("2001:db8::7")),
	} {
		f.Add(frame)
		f.Add(frame[:50])
	}
	s, p := newSettings(), newPort()
	own := func(addr net.IP) bool {
		return slices.ContainsFunc(p.FixedIPs, func(f resource.FixedIP) bool { return addr.Equal(f.Addr.AsSlice()) })
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		testlab.BoundAllocations(t, len(frame))
		answer := s.answer(p, frame)
		if answer == nil || layers.EthernetType(be.Uint16(answer[12:])) == layers.EthernetTypeARP {
			return
		}
		source, payload, _ := readUDP(answer)
		if source.Is4() {
			if m, err := dhcpv4.FromBytes(payload); err != nil || !m.YourIPAddr.IsUnspecified() && !own(m.YourIPAddr) {
				t.Fatalf("got %v, %v", m, err)
			}
			return
		}
		m, err := dhcpv6.MessageFromBytes(payload)
		if err != nil {
			t.Fatal(err)
		}
		for _, ia := range m.Options.IANA() {
			for _, a := range ia.Options.Addresses() {
				if a.ValidLifetime > 0 && !own(a.IPv6Addr) {
					t.Fatalf("got %s", m.Summary())
				}
			}
		}
	})
}
