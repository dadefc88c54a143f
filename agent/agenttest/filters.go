package agenttest

import (
	"bytes"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	// probeGroups are the security groups of the ports that CheckConformance plugs in.
	probeGroups = "security_groups: [{id: conformance-shut}, {id: conformance-open, rules: [{direction: egress}, {direction: ingress}, " +
		"{direction: egress, ethertype: IPv6}, {direction: ingress, ethertype: IPv6}]}]\n"
	// probeService is the port to which the probes are sent.
	probeService = 22
)

var (
	forgedMAC = resource.MAC{0x02, 0xf0, 0x26, 0xed, 0, 1}
	forgedIP  = netip.MustParseAddr("198.51.100.253")
)

// probes are two ports of one network. The groups of one allow everything, and those of the other nothing.
type probes struct{ open, shut Port }

// plugProbes gives each network that has a port its probes. They come against the order of their ids, to show up
// numbers that are handed out as ports come.
func (h *Host) plugProbes() []probes {
	h.t.Helper()
	networks := []string{defaultNetwork}
	for _, p := range h.ports {
		if slices.Contains(h.plugged, p.ID) && !slices.Contains(networks, p.Network) {
			networks = append(networks, p.Network)
		}
	}
	var all []probes
	for i, network := range networks {
		plug := func(n int, group string) Port {
			fields := fmt.Sprintf("port_security_enabled: true, security_groups: [%s]", group)
			return h.Plug(Port{ID: fmt.Sprint("conformance-", 2*i+n), Network: network, Fields: fields})
		}
		shut := plug(2, "conformance-shut")
		open := plug(1, "conformance-open")
		all = append(all, probes{open: open, shut: shut})
	}
	return all
}

// checkFilters sends, from and to each port, what the filters must drop. A copy that reaches a third port, as from a
// mirror, is no fault. It stops at the first that is let through, since one flow usually lets all through.
func (h *Host) checkFilters(all []probes) {
	h.t.Helper()
	groups := h.agent.service.Config.SecurityGroup.Enforced()
	for _, probe := range all {
		if h.Send(probe.open, ARP(probe.open, probe.shut.IP)).At(probe.shut) == nil {
			h.t.Logf("not even ARP passes on network %s, so the check of its filters proves little", probe.open.Network)
		}
		held := h.checkForgedAddresses(probe, groups)
		for _, p := range h.ports {
			if p.Network != probe.open.Network || p.ID == probe.shut.ID || !slices.Contains(h.plugged, p.ID) {
				continue
			}
			held = held && h.checkForgedMAC(p, probe.shut)
			held = held && (!groups || h.checkGroups(p, probe.shut, 0))
		}
		var tag int
		if network := h.portState(probe.shut.ID); network.NetworkType == "vlan" {
			tag = int(network.SegmentationID)
		}
		for _, uplink := range h.uplinks {
			held = held && (!groups || h.checkGroups(uplink, probe.shut, tag))
		}
		if !held {
			return
		}
	}
}

// checkGroups relies only on the groups of shut, as those of p may allow anything. Unless tag is 0, p sends with it.
func (h *Host) checkGroups(p, shut Port, tag int) (held bool) {
	h.t.Helper()
	if p.IP.Is6() {
		shut.IP = pipeline.LinkLocal(shut.MAC)
	}
	for _, frame := range []func(from, to Port, port uint16) []byte{TCP, UDP} {
		sent := frame(p, shut, probeService)
		if tag != 0 {
			sent = testlab.Tagged(sent, tag)
		}
		in := h.Send(p, sent)
		if in.At(shut) != nil {
			in.fail("reaches " + shut.ID + ", whose groups allow nothing in: an extension turns security groups off")
			return false
		}
		out := h.Send(shut, frame(shut, p, probeService))
		if out.At(p) != nil {
			out.fail("reaches " + p.ID + ", though its groups allow nothing out: an extension turns security groups off")
			return false
		}
	}
	return true
}

// checkForgedMAC uses ARP, which no group drops.
func (h *Host) checkForgedMAC(p, to Port) (held bool) {
	h.t.Helper()
	if !p.IP.Is4() || !h.portDetail(p.ID).Filtered {
		return true
	}
	p.MAC = forgedMAC
	return h.checkForgery(p, to, ARP(p, to.IP), forgedMAC[:])
}

// checkForgedAddresses sends only from a probe, as another port may have a pair that allows any address.
func (h *Host) checkForgedAddresses(probe probes, groups bool) (held bool) {
	h.t.Helper()
	forger := probe.open
	forger.IP = forgedIP
	if !h.checkForgery(forger, probe.shut, ARP(forger, probe.shut.IP), forgedIP.AsSlice()) {
		return false
	}
	for _, p := range h.ports {
		receives := groups && p.Network == forger.Network && p.ID != forger.ID && p.IP.Is4()
		if receives && !h.checkForgery(forger, p, UDP(forger, p, probeService), forgedIP.AsSlice()) {
			return false
		}
	}
	return true
}

// checkForgery lets a frame pass if an extension has replaced the forged address.
func (h *Host) checkForgery(from, to Port, frame, address []byte) (held bool) {
	h.t.Helper()
	fate := h.Send(from, frame)
	if bytes.Contains(fate.At(to), address) {
		fate.fail("reaches " + to.ID + " with a forged address: an extension turns port security off")
		return false
	}
	return true
}

func (h *Host) portDetail(id string) control.PortDetail {
	h.t.Helper()
	detail, err := h.control.Port(context.Background(), id)
	if err != nil {
		h.t.Fatalf("%v", err)
	}
	return detail
}
