package standalone_test

import (
	"bytes"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
)

var (
	cache, cache2 = testlab.NewEndpoint("cache", 10), testlab.NewEndpoint("cache2", 11)
	// origin has the local address as its own, on the provider network.
	origin = testlab.NewEndpoint("origin", 100)
)

// localIPNetwork lets the members of a group reach each other's port 80 and ping, by their real addresses.
func localIPNetwork(backend testlab.Endpoint) string {
	const in = "security_groups: [g]"
	return providers + a1.On("a", in) + cache.On("a", in) + cache2.On("a", in) + b1.On("b", "port_security_enabled: false") + `security_groups:
  - id: g
    rules:
      - {direction: egress, remote_group_id: g}
      - {direction: egress, protocol: tcp, port_range_min: 443, port_range_max: 443}
      - {direction: ingress, protocol: tcp, port_range_min: 80, port_range_max: 80, remote_group_id: g}
      - {direction: ingress, protocol: udp, port_range_min: 80, port_range_max: 80, remote_group_id: g}
      - {direction: ingress, protocol: icmp, remote_group_id: g}
` + fmt.Sprintf("local_ips:\n  - {id: l, local_ip_address: %s, associations: [{fixed_port_id: %s}]}\n", origin.IP, backend.Name)
}

// localIPFrame returns the request or the reply of a conversation with port 80, which the client's port tells from others.
func localIPFrame(protocol layers.IPProtocol, from, to testlab.Endpoint, client uint16, reply bool) []byte {
	src, dst, echo, ack := client, uint16(80), uint8(layers.ICMPv4TypeEchoRequest), uint32(0)
	if reply {
		src, dst, echo, ack = dst, src, layers.ICMPv4TypeEchoReply, 1
	}
	switch protocol {
	case layers.IPProtocolTCP:
		tcp := &layers.TCP{SrcPort: layers.TCPPort(src), DstPort: layers.TCPPort(dst), SYN: true, ACK: reply, Ack: ack, Window: 1024}
		return testlab.IPFrame(from, to, protocol, tcp)
	case layers.IPProtocolUDP:
		udp := &layers.UDP{SrcPort: layers.UDPPort(src), DstPort: layers.UDPPort(dst)}
		return testlab.IPFrame(from, to, protocol, udp)
	default:
		return testlab.IPFrame(from, to, protocol, &layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(echo, 0), Id: client})
	}
}

// expectAddressed sends a frame, and checks the addresses with which it arrives.
func (h host) expectAddressed(from, to testlab.Endpoint, frame []byte, src netip.Addr) {
	h.t.Helper()
	h.Send(from.Name, frame)
	got := testlab.Find(h.Received(to.Name), frame)
	packet := testlab.Decode(got)
	h.check(got != nil && bytes.HasPrefix(got, to.MAC[:]) && packet.NetworkLayer().NetworkFlow().String() == fmt.Sprint(src, "->", to.IP),
		"%s should get a packet from %s, and got %v", to.Name, src, packet)
}

// expectConversation has a1 send to one endpoint, and the backend answer in that one's name.
func (h host) expectConversation(protocol layers.IPProtocol, dialled, backend testlab.Endpoint, client uint16) {
	h.t.Helper()
	h.expectAddressed(a1, backend, localIPFrame(protocol, a1, dialled, client, false), a1.IP)
	h.expectAddressed(backend, a1, localIPFrame(protocol, backend, a1, client, true), dialled.IP)
}

// answersFor returns the MAC address that the host gives a guest for the local address, if any.
func (h host) answersFor(g testlab.Endpoint) string {
	h.t.Helper()
	request := testlab.ARP(g, origin.IP)
	h.Send(g.Name, request)
	arp := testlab.Layer[*layers.ARP](testlab.Find(h.Received(g.Name), request))
	if arp == nil {
		return ""
	}
	h.check(arp.Operation == layers.ARPReply && bytes.Equal(arp.SourceProtAddress, origin.IP.AsSlice()) &&
		bytes.Equal(arp.DstHwAddress, g.MAC[:]) && bytes.Equal(arp.DstProtAddress, g.IP.AsSlice()), "the answer is %+v", arp)
	return fmt.Sprintf("%x", arp.SourceHwAddress)
}

func TestLocalIP(t *testing.T) {
	t.Parallel()
	for _, driver := range []string{"noop", "openvswitch"} {
		for static, flows := range map[bool]int{false: 11, true: 14} {
			t.Run(fmt.Sprint(driver, ", static_nat ", static), func(t *testing.T) {
				config := fmt.Sprintf("[agent]\nextensions = local_ip\n[securitygroup]\nfirewall_driver = %s\n[local_ip]\nstatic_nat = %t\n", driver, static)
				h := newHost(t, mappings+config, localIPNetwork(cache)).addUplinks().wire(a1, cache, cache2, b1)
				got := h.awaitExtension("local_ip", control.Ready).Flows
				h.check(got == flows, "an association has %d flows", got)
				h.localIPStory(driver == "openvswitch")
			})
		}
	}
}

func (h host) localIPStory(filtered bool) {
	local := testlab.Endpoint{MAC: cache.MAC, IP: origin.IP}
	h.check(h.answersFor(a1) == fmt.Sprintf("%x", cache.MAC[:]), "the host does not answer ARP")
	h.check(h.answersFor(b1) == "" && h.answersFor(cache) == "", "the host answers another network, or the associated port")
	for _, protocol := range []layers.IPProtocol{layers.IPProtocolTCP, layers.IPProtocolUDP, layers.IPProtocolICMPv4} {
		h.expectConversation(protocol, cache, cache, 1000)
		h.expectConversation(protocol, local, cache, 1001)
	}
	h.expectConversation(layers.IPProtocolTCP, cache, cache, 1002)
	h.expectConversation(layers.IPProtocolTCP, origin, cache, 1003)
	h.check(h.drops(a1, cache, 81) == filtered && h.Delivered(a1.Name, cache.Name, testlab.TCP(a1, local, 82)) != filtered, "the groups do not decide")

	// Other networks, other hosts and the associated port still have the address's own port.
	untranslated := func(from, to string, frame, want []byte) {
		h.t.Helper()
		h.Send(from, frame)
		h.check(bytes.Equal(testlab.Find(h.Received(to), frame), want), "a frame from %s does not reach %s as it was sent", from, to)
	}
	frame := testlab.TCP(b1, origin, 443)
	untranslated(b1.Name, "up2", frame, frame)
	frame = testlab.TCP(cache, origin, 443)
	untranslated(cache.Name, "up1", frame, testlab.Tagged(frame, 210))
	frame = testlab.TCP(outsider, local, 80)
	if !filtered {
		untranslated("up1", cache.Name, testlab.Tagged(frame, 210), frame)
	}

	claim := func(from testlab.Endpoint, target netip.Addr, to testlab.Endpoint) bool {
		return h.Delivered("up1", to.Name, testlab.Tagged(testlab.ARP(from, target), 210))
	}
	h.check(claim(outsider, outsider.IP, a1) && !claim(origin, origin.IP, a1), "only a gratuitous ARP for the local address should be dropped")
	h.check(claim(origin, cache.IP, cache) && !claim(origin, cache.IP, a1), "only the associated port should hear the address's own port")

	h.Agent.Kill()
	h.Start()
	h.expectWritten(0, 0)
	h.expectAddressed(cache, a1, localIPFrame(layers.IPProtocolUDP, cache, a1, 1001, true), origin.IP)

	// The same conversation follows the association to another port.
	h.Write("network.yaml", localIPNetwork(cache2))
	h.awaitFlows(1, "br-int", "arp_tpa="+cache2.IP.String())
	h.awaitFlows(0, "br-int", "arp_tpa="+cache.IP.String()+" ")
	h.awaitFlows(1, "br-int", cache2.MAC.String(), "IN_PORT")
	h.Appctl("revalidator/purge")
	h.expectConversation(layers.IPProtocolUDP, local, cache2, 1001)

	without, _, _ := strings.Cut(localIPNetwork(cache2), "local_ips:")
	h.Write("network.yaml", without)
	h.awaitFlows(0, "br-int", origin.IP.String())
	h.Appctl("revalidator/purge")
	frame = testlab.TCP(a1, origin, 443)
	untranslated(a1.Name, "up1", frame, testlab.Tagged(frame, 210))
	h.check(h.answersFor(a1) == "" && claim(origin, origin.IP, a1), "the address is still held")
}

func TestLocalIPReportsIPv6(t *testing.T) {
	ports := strings.Replace(a1.On("a"), "]", `, "2001:db8::1"]`, 1) + a2.On("a")
	h := newHost(t, "[agent]\nextensions = local_ip\n", twoLocal+ports+`local_ips:
  - {id: six, local_ip_address: "2001:db8::100", associations: [{fixed_port_id: a1}]}
  - {id: four, local_ip_address: 203.0.113.100, associations: [{fixed_port_id: a1}]}
`).wire(a1, a2)
	h.awaitExtension("local_ip", control.Degraded, "2001:db8::100", "only IPv4")
	h.check(h.answersFor(a2) != "", "the port's other association is not in force")
}

// A port without a filter gets its packets by another way than a filtered one.
func TestLocalIPWithOneEndUnfiltered(t *testing.T) {
	t.Parallel()
	for _, open := range []testlab.Endpoint{a1, cache} {
		for _, static := range []bool{false, true} {
			t.Run(fmt.Sprint(open.Name, ", static_nat ", static), func(t *testing.T) {
				network := strings.ReplaceAll(localIPNetwork(cache), ", remote_group_id: g", "")
				network = strings.Replace(network, open.On("a", "security_groups: [g]"), open.On("a", "port_security_enabled: false"), 1)
				config := fmt.Sprintf("[agent]\nextensions = local_ip\n[local_ip]\nstatic_nat = %t\n", static)
				h := newHost(t, mappings+withFirewall+config, network).addUplinks().wire(a1, cache)
				h.expectConversation(layers.IPProtocolTCP, origin, cache, 1000)
				h.expectConversation(layers.IPProtocolTCP, cache, cache, 1001)
			})
		}
	}
}
