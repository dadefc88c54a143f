package standalone_test

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
)

const (
	dhcpSettings = "[DEFAULT]\ndhcp_lease_duration = 600\ndns_domain = example.org\n" +
		"[dhcp]\nmetadata_address = 192.0.2.254\nserver_prefix = 192.0.2.64/30\n"
	dhcpNetworks = `networks:
  - {id: a, network_type: local, mtu: 1450}
  - {id: b, network_type: local, mtu: 1400}
subnets:
  - {id: a4, network_id: a, cidr: 203.0.113.0/24, gateway_ip: 203.0.113.254, dns_nameservers: [203.0.113.53]}
  - {id: b4, network_id: b, cidr: 203.0.113.0/24}
ports:
`
)

func dhcpHost(t *testing.T, firewall, network string) host {
	return newHost(t, dhcpSettings+"[agent]\nextensions = dhcp\n[securitygroup]\nfirewall_driver = "+firewall+"\n", network)
}

// dhcpFrame returns a message from a guest that has no address yet, unless the message says that it has.
func dhcpFrame(from, to testlab.Endpoint, kind dhcpv4.MessageType, more ...dhcpv4.Modifier) ([]byte, dhcpv4.TransactionID) {
	m, err := dhcpv4.New(append([]dhcpv4.Modifier{dhcpv4.WithHwAddr(from.MAC[:]), dhcpv4.WithMessageType(kind)}, more...)...)
	if err != nil {
		panic(err)
	}
	ip := &layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolUDP, SrcIP: m.ClientIPAddr.To4(), DstIP: to.IP.AsSlice()}
	udp := &layers.UDP{SrcPort: dhcpv4.ClientPort, DstPort: dhcpv4.ServerPort}
	return testlab.Frame(testlab.Ethernet(from, to, layers.EthernetTypeIPv4), ip, udp, gopacket.Payload(m.ToBytes())), m.TransactionID
}

var dhcpAnyServer = testlab.Endpoint{MAC: testlab.Everyone.MAC, IP: netip.MustParseAddr("255.255.255.255")}

// dhcpAsk sends a message and returns its answer.
func (h host) dhcpAsk(from, to testlab.Endpoint, kind dhcpv4.MessageType, more ...dhcpv4.Modifier) (answer *dhcpv4.DHCPv4) {
	h.t.Helper()
	frame, id := dhcpFrame(from, to, kind, more...)
	h.Send(from.Name, frame)
	testlab.Eventually(h.t, "an answer to "+kind.String(), func() bool {
		return slices.ContainsFunc(h.Received(from.Name), func(f []byte) bool {
			udp := testlab.Layer[*layers.UDP](f)
			if udp == nil {
				return false
			}
			answer, _ = dhcpv4.FromBytes(udp.Payload)
			return answer != nil && answer.TransactionID == id
		})
	})
	return answer
}

func TestDHCPGivesEachPortItsOwnLease(t *testing.T) {
	for _, firewall := range []string{"noop", "openvswitch"} {
		t.Run(firewall, func(t *testing.T) {
			extra := "extra_dhcp_opts: [{opt_name: bootfile-name, opt_value: boot.efi}, {opt_name: mtu, opt_value: large}]"
			h := dhcpHost(t, firewall, dhcpNetworks+a1.On("a", extra)+a2.On("a")+b1.On("b")).wire(a1, a2, b1)
			h.awaitExtension("dhcp", control.Degraded, "port a1", `"mtu" is left out`, `"large"`)
			wants := func(g testlab.Endpoint) dhcpv4.Modifier {
				return dhcpv4.WithOption(dhcpv4.OptRequestedIPAddress(g.IP.AsSlice()))
			}
			expect := func(m *dhcpv4.DHCPv4, want string) {
				t.Helper()
				got := fmt.Sprint(m.MessageType(), " ", m.YourIPAddr, m.Router(), m.DNS(), m.IPAddressLeaseTime(0), " ", m.DomainName(), fmt.Sprintf("%d", m.Options[26]), m.BootFileName)
				h.check(got == want, "got %s, want %s", got, want)
			}
			const lease = " 203.0.113.1 [203.0.113.254] [203.0.113.53] 10m0s example.org[5 170]boot.efi"
			offer := h.dhcpAsk(a1, dhcpAnyServer, dhcpv4.MessageTypeDiscover, wants(a2))
			expect(offer, "OFFER"+lease)
			expect(h.dhcpAsk(a1, dhcpAnyServer, dhcpv4.MessageTypeRequest, wants(a1)), "ACK"+lease)
			expect(h.dhcpAsk(a1, dhcpAnyServer, dhcpv4.MessageTypeRequest, wants(a2)), "NAK 0.0.0.0 [] [] 0s []")
			routes := offer.ClasslessStaticRoute()
			h.check(len(routes) == 3 && routes[1].Dest.String() == "192.0.2.254/32" && routes[2].Dest.String() == "0.0.0.0/0", "routes: %v", routes)

			// A renewal goes to the server's address, which the guest must be able to find.
			server := testlab.Endpoint{IP: netip.AddrFrom4([4]byte(offer.ServerIdentifier().To4()))}
			h.Send(a1.Name, testlab.ARP(a1, server.IP))
			testlab.Eventually(t, "the server's ARP reply", func() bool {
				return slices.ContainsFunc(h.Received(a1.Name), func(f []byte) bool {
					arp := testlab.Layer[*layers.ARP](f)
					if arp == nil {
						return false
					}
					copy(server.MAC[:], arp.SourceHwAddress)
					return arp.Operation == layers.ARPReply && bytes.Equal(arp.SourceProtAddress, server.IP.AsSlice())
				})
			})
			expect(h.dhcpAsk(a1, server, dhcpv4.MessageTypeRequest, dhcpv4.WithClientIP(a1.IP.AsSlice())), "ACK"+lease)
			h.check(len(h.Received(a2.Name)) == 0, "a neighbour saw the exchange")

			// E5.
			offer = h.dhcpAsk(b1, dhcpAnyServer, dhcpv4.MessageTypeDiscover)
			expect(offer, "OFFER 203.0.113.3 [] [] 10m0s example.org[5 120]")
			routes = offer.ClasslessStaticRoute()
			h.check(len(routes) == 1 && routes[0].Dest.IP.Equal(offer.ServerIdentifier()) && routes[0].Router.Equal(net.IPv4zero), "routes: %v", routes)

			h.Agent.Stop()
			h.Start()
			expect(h.dhcpAsk(a1, dhcpAnyServer, dhcpv4.MessageTypeRequest, wants(a1)), "ACK"+lease)
			h.expectWritten(0, 0)

			h.Write("network.yaml", dhcpNetworks+a1.On("a")+a2.On("a")+b1.On("b"))
			h.awaitExtension("dhcp", control.Ready)
			expect(h.dhcpAsk(a1, dhcpAnyServer, dhcpv4.MessageTypeDiscover), "OFFER"+strings.TrimSuffix(lease, "boot.efi"))
		})
	}
}

func TestDHCPLeavesOthersAlone(t *testing.T) {
	ports := a1.On("a", "port_security_enabled: false") + a2.On("a", `device_owner: "network:router_interface"`)
	h := dhcpHost(t, "openvswitch", dhcpNetworks+ports).wire(a1, a2)
	passes := func(from, to testlab.Endpoint) bool {
		frame, _ := dhcpFrame(from, dhcpAnyServer, dhcpv4.MessageTypeDiscover)
		return h.Delivered(from.Name, to.Name, frame)
	}
	h.check(!passes(a1, a2), "a guest's request left its port")
	h.check(passes(a2, a1), "a router's request was taken")
	h.check(passes(testlab.NewEndpoint(a1.Name, 77), a2), "a nested guest's request was taken")

	h.Write("network.yaml", strings.Replace(dhcpNetworks, "id: a4,", "id: a4, enable_dhcp: false,", 1)+ports)
	testlab.Eventually(t, "requests to pass once DHCP is off", func() bool { return passes(a1, a2) })
}

func TestDHCPOutlastsAFlood(t *testing.T) {
	h := dhcpHost(t, "openvswitch", dhcpNetworks+a1.On("a")+a2.On("a")).wire(a1, a2)
	good, _ := dhcpFrame(a1, dhcpAnyServer, dhcpv4.MessageTypeDiscover)
	bad := slices.Concat(good[:42], bytes.Repeat([]byte{0xee}, len(good)-42))
	h.flood(a1.Name, 1000, good, bad)
	// The neighbour asks only once.
	offer := h.dhcpAsk(a2, dhcpAnyServer, dhcpv4.MessageTypeDiscover)
	h.check(offer.YourIPAddr.Equal(a2.IP.AsSlice()), "the neighbour was offered %s", offer.YourIPAddr)
	testlab.Eventually(t, "the flooder to get answers too", func() bool { return len(h.Received(a1.Name)) > 0 })
	ext := h.awaitExtension("dhcp", control.Ready)
	h.check(ext.Failures == 0, "%d callbacks failed", ext.Failures)
}
