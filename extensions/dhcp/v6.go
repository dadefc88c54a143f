package dhcp

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv6"
	"github.com/insomniacslk/dhcp/iana"

	"github.com/l2agent/l2agent/extensions"
)

const (
	optDNS6, optSearch6 = 23, 24

	maxAddresses6, addressSize6 = 16, 28
	// maxClaims bounds the associations, and the addresses in one, that an answer refuses by name.
	maxClaims = 4
	// overhead6 is room for the headers, both ids, and the refusals.
	overhead6  = 450
	minPacket6 = 1280
	maxDUID    = 130
)

// serverDUID is the same on every host, so a guest that has migrated renews as before.
var serverDUID = &dhcpv6.DUIDLL{HWType: iana.HWTypeEthernet, LinkLayerAddr: serverMAC[:]}

// lease6 is all that a port is told by DHCPv6. On stateless subnets it has no addresses.
type lease6 struct {
	addrs []netip.Addr
	*optionSet
}

// lease6 returns nil for a port that DHCPv6 is not for.
func (s *settings) lease6(p extensions.Port) (*lease6, []error) {
	addresses := served(p, true)
	if !s.ipv6 || len(addresses) == 0 {
		return nil, nil
	}
	extra, faults := readOptions(p.DHCPOptions, true)
	var addrs, dns []netip.Addr
	for _, a := range addresses {
		if a.subnet.IPv6AddressMode != "dhcpv6-stateless" {
			addrs = append(addrs, a.addr)
		}
		for _, server := range a.subnet.DNSNameservers {
			if !slices.Contains(dns, server) {
				dns = append(dns, server)
			}
		}
	}
	if len(addrs) > maxAddresses6 {
		addrs = addrs[:maxAddresses6]
		faults = append(faults, fmt.Errorf("only its first %d IPv6 addresses are leased", maxAddresses6))
	}
	size := max(min(cmp.Or(p.Related.Network.MTU, maxPacket), maxPacket), minPacket6)
	o := newOptionSet(size - overhead6 - addressSize6*len(addrs))
	o.set(optDNS6, packAddrs(dns, true))
	if s.domain != "" {
		search, _ := domains([]string{s.domain}) // It was checked when it was set.
		o.set(optSearch6, search)
	}
	for _, x := range extra {
		o.set(x.code, x.data)
	}
	return &lease6{addrs, o}, append(faults, o.faults...)
}

// forUs applies the checks of RFC 8415, section 16.
func forUs(request *dhcpv6.Message) bool {
	client, server := request.Options.ClientID(), request.Options.ServerID()
	if client != nil && len(client.ToBytes()) > maxDUID || server != nil && !serverDUID.Equal(server) {
		return false
	}
	switch request.MessageType {
	case dhcpv6.MessageTypeSolicit, dhcpv6.MessageTypeConfirm, dhcpv6.MessageTypeRebind:
		return client != nil && server == nil
	case dhcpv6.MessageTypeRequest, dhcpv6.MessageTypeRenew, dhcpv6.MessageTypeRelease, dhcpv6.MessageTypeDecline:
		return client != nil && server != nil
	default:
		return request.MessageType == dhcpv6.MessageTypeInformationRequest
	}
}

func status(code iana.StatusCode) dhcpv6.Option { return &dhcpv6.OptStatusCode{StatusCode: code} }

func (s *settings) answer6(p extensions.Port, source netip.Addr, payload []byte) []byte {
	request, err := dhcpv6.MessageFromBytes(payload)
	if err != nil || source.IsUnspecified() || source.IsMulticast() || !forUs(request) {
		return nil
	}
	lease, _ := s.lease6(p)
	if lease == nil {
		return nil
	}
	reply := &dhcpv6.Message{MessageType: dhcpv6.MessageTypeReply, TransactionID: request.TransactionID}
	reply.AddOption(dhcpv6.OptServerID(serverDUID))
	if client := request.Options.ClientID(); client != nil {
		reply.AddOption(dhcpv6.OptClientID(client))
	}
	switch request.MessageType {
	case dhcpv6.MessageTypeRelease, dhcpv6.MessageTypeDecline:
		reply.AddOption(status(iana.StatusSuccess))
	case dhcpv6.MessageTypeConfirm:
		claims, verdict := 0, iana.StatusSuccess
		for _, ia := range request.Options.IANA() {
			claims += len(ia.Options.Addresses())
			if len(lease.foreign(ia)) > 0 {
				verdict = iana.StatusNotOnLink
			}
		}
		if claims == 0 {
			return nil
		}
		reply.AddOption(status(verdict))
	case dhcpv6.MessageTypeInformationRequest:
		lease.inform(reply)
	case dhcpv6.MessageTypeSolicit:
		if request.GetOneOption(dhcpv6.OptionRapidCommit) != nil && len(lease.addrs) > 0 {
			reply.AddOption(&dhcpv6.OptionGeneric{OptionCode: dhcpv6.OptionRapidCommit})
		} else {
			// The highest preference spares the client its wait for other servers, which never hear it.
			reply.MessageType = dhcpv6.MessageTypeAdvertise
			reply.AddOption(&dhcpv6.OptionGeneric{OptionCode: dhcpv6.OptionPreference, OptionData: []byte{255}})
		}
		fallthrough
	default:
		s.assign(reply, request, lease)
		lease.inform(reply)
	}
	return udpFrame(p.MAC, netip.AddrPortFrom(serverLinkLocal, dhcpv6.DefaultServerPort), netip.AddrPortFrom(source, dhcpv6.DefaultClientPort), reply.ToBytes())
}

func (l *lease6) inform(reply *dhcpv6.Message) {
	for _, code := range slices.Sorted(maps.Keys(l.data)) {
		reply.AddOption(&dhcpv6.OptionGeneric{OptionCode: dhcpv6.OptionCode(code), OptionData: l.data[code]})
	}
}

// foreign returns the addresses in an association that are not the port's.
func (l *lease6) foreign(ia *dhcpv6.OptIANA) []netip.Addr {
	var foreign []netip.Addr
	for _, claim := range ia.Options.Addresses() {
		if addr, _ := netip.AddrFromSlice(claim.IPv6Addr); !slices.Contains(l.addrs, addr) {
			foreign = append(foreign, addr)
		}
	}
	return foreign
}

// assign gives all of the port's addresses to the client's first association, and nothing to any other.
func (s *settings) assign(reply, request *dhcpv6.Message, l *lease6) {
	seconds := func(n uint32) time.Duration { return time.Duration(n) * time.Second }
	lifetime, renew, rebind := s.times()
	asked := request.Options.IANA()
	for i, claim := range asked[:min(len(asked), maxClaims)] {
		ia := &dhcpv6.OptIANA{IaId: claim.IaId}
		if i > 0 || len(l.addrs) == 0 {
			ia.Options.Add(status(iana.StatusNoAddrsAvail))
		} else {
			ia.T1, ia.T2 = seconds(renew), seconds(rebind)
			for _, addr := range l.addrs {
				ia.Options.Add(&dhcpv6.OptIAAddress{IPv6Addr: addr.AsSlice(), PreferredLifetime: seconds(lifetime), ValidLifetime: seconds(lifetime)})
			}
		}
		// A lifetime of zero takes back an address that the port no longer has.
		if kind := request.MessageType; i == 0 && (kind == dhcpv6.MessageTypeRenew || kind == dhcpv6.MessageTypeRebind) {
			foreign := l.foreign(claim)
			for _, addr := range foreign[:min(len(foreign), maxClaims)] {
				ia.Options.Add(&dhcpv6.OptIAAddress{IPv6Addr: addr.AsSlice()})
			}
		}
		reply.AddOption(ia)
	}
	if prefixes := request.Options.OneIAPD(); prefixes != nil {
		refusal := &dhcpv6.OptIAPD{IaId: prefixes.IaId}
		refusal.Options.Add(status(iana.StatusNoPrefixAvail))
		reply.AddOption(refusal)
	}
}
