package standalone_test

import (
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/internal/testlab"
)

const (
	withFirewall = "[securitygroup]\nfirewall_driver = openvswitch\n"
	inWeb        = "security_groups: [web]"
	webGroup     = "security_groups:\n  - id: web\n    rules:\n      - {direction: egress}\n" +
		"      - {direction: ingress, protocol: tcp, port_range_min: 80, port_range_max: 80}\n"
)

// hearers sends a frame, and returns those of the interfaces that get it.
func (h host) hearers(from string, frame []byte, among ...string) []string {
	h.Send(from, frame)
	return slices.DeleteFunc(slices.Clone(among), func(name string) bool { return testlab.Find(h.Received(name), frame) == nil })
}

// S7
func TestExplicitlyEgressDirect(t *testing.T) {
	const open = "port_security_enabled: false"
	bystander := testlab.NewEndpoint("bystander", 5)
	ports := a1.On("a", inWeb) + a2.On("a", inWeb) + b1.On("a", open) + bystander.On("a", open) + b2.On("b", inWeb)
	h := newHost(t, mappings+withFirewall, providers+ports+webGroup).addUplinks().wire(a1, a2, b1, b2, bystander)
	everyone := []string{a1.Name, a2.Name, b1.Name, b2.Name, bystander.Name, "up1", "up2"}
	heard := h.hearers(a1.Name, testlab.TCP(a1, outsider, 80), everyone...)
	h.check(slices.Contains(heard, bystander.Name), "without the option, unknown unicast should be flooded, and only %q heard it", heard)

	h.Agent.Stop()
	h.Configure(mappings + withFirewall + "[agent]\nexplicitly_egress_direct = true\n")
	h.Start()
	h.AwaitActive(everyone[:5]...)
	h.Appctl("revalidator/purge")
	only := func(want, from string, frame []byte) {
		t.Helper()
		heard := h.hearers(from, frame, everyone...)
		h.check(slices.Equal(heard, []string{want}), "a frame from %s to %s was heard by %q", from, want, heard)
	}
	for _, pair := range [][2]testlab.Endpoint{{a1, a2}, {a2, a1}, {a1, b1}, {b1, a1}, {b1, bystander}} {
		only(pair[1].Name, pair[0].Name, testlab.TCP(pair[0], pair[1], 80))
	}
	for _, g := range []testlab.Endpoint{a1, b1} {
		only("up1", g.Name, testlab.TCP(g, outsider, 80))
		only(g.Name, "up1", testlab.Tagged(testlab.TCP(outsider, g, 80), 210))
	}
	only("up2", b2.Name, testlab.TCP(b2, outsider, 80))
	h.expectUplink(a1, "up1", 210)
	h.expectUplink(b2, "up2", 0)
	heard = h.hearers(b1.Name, testlab.TCP(b1, a1, 81), everyone...)
	h.check(len(heard) == 0, "%q heard a forbidden frame", heard)
}

func TestPermittedEthertypes(t *testing.T) {
	h := newHost(t, mappings+withFirewall+"permitted_ethertypes = 0x4008, 0x0800\n", providers+a1.On("a", inWeb)+a2.On("a", inWeb)+webGroup)
	h.addUplinks().wire(a1, a2)
	for kind, want := range map[layers.EthernetType]bool{0x4008: true, 0x4009: false} {
		frame := func(from, to testlab.Endpoint) []byte {
			// The padding keeps the frame's mark at its end.
			return testlab.Frame(testlab.Ethernet(from, to, kind), gopacket.Payload(make([]byte, 64)))
		}
		got := []bool{
			h.Delivered(a1.Name, a2.Name, frame(a1, a2)), h.Delivered(a1.Name, "up1", frame(a1, outsider)),
			h.Delivered("up1", a1.Name, testlab.Tagged(frame(outsider, a1), 210)),
		}
		h.check(!slices.Contains(got, !want), "ethertype %#x passes locally, outwards and inwards: %v", uint16(kind), got)
		h.check(!h.Delivered(a1.Name, a2.Name, frame(outsider, a2)), "ethertype %#x passes from a forged MAC", uint16(kind))
	}
	h.AwaitLog("permitted_ethertypes cannot exempt")
	h.check(h.drops(a1, a2, 81) && !h.drops(a1, a2, 80), "the rules do not decide on IPv4")
}

func TestSecurityGroupsOffAndOn(t *testing.T) {
	h := newHost(t, withFirewall, twoLocal+a1.On("a", inWeb)+a2.On("a", inWeb)+webGroup).wire(a1, a2)
	before := h.Flows("br-int")
	for _, setting := range []string{"false", "true"} {
		h.Agent.Stop()
		h.Configure(withFirewall + "enable_security_group = " + setting + "\n")
		h.Start()
		h.AwaitActive(a1.Name, a2.Name)
		h.Appctl("revalidator/purge")
		on := setting == "true"
		h.check(h.drops(a1, a2, 81) == on && !h.drops(a1, a2, 80), "with %s, the wrong packets pass", setting)
		forged := testlab.Endpoint{Name: a1.Name, MAC: outsider.MAC, IP: a1.IP}
		h.check(h.drops(forged, a2, 80), "with %s, a forged MAC passes", setting)
		h.check(testlab.CountLines(h.Flows("br-int"), "ct(") > 0 == on, "with %s, the flows are:\n%s", setting, h.Flows("br-int"))
	}
	h.check(h.Flows("br-int") == before, "the flows are not as they were")
}
