package metadatapath

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/extensions/nova"
	"github.com/l2agent/l2agent/rpc/resource"
)

type settings struct {
	nova nova.Settings
	// address is the one that guests ask.
	address netip.Addr
	// On the host, each guest has an address in prefix, and all have mac.
	prefix     netip.Prefix
	mac        resource.MAC
	listenPort int
}

func (s *settings) Options() []extensions.Option {
	const section = "metadata"
	return append(s.nova.Options(section),
		extensions.Option{Section: section, Name: "listen_address", Default: "169.254.169.254", Help: "The IPv4 address that guests ask.", Set: s.setAddress},
		extensions.Option{Section: section, Name: "provider_cidr", Default: "240.0.0.0/16", Help: "The guests' addresses on the host.", Set: s.setPrefix},
		extensions.Option{Section: section, Name: "provider_base_mac", Default: "fa:16:ee:00:00:00", Help: "Their MAC address there.", Set: s.setMAC},
		extensions.Option{Section: section, Name: "host_proxy_listen_port", Default: "80", Help: "The port that the host listens on.", Set: extensions.Int(&s.listenPort, 1, 65535)},
		extensions.Option{
			Section: section, Name: "provider_vlan_id", Help: "The VLAN of the host's device.", Set: extensions.Int(new(int), 1, 4094),
			Idle: func(extensions.Host) string { return "The device has a link of its own, and needs no VLAN." },
		})
}

func (s *settings) setAddress(value string) (err error) {
	s.address, err = netip.ParseAddr(value)
	if err != nil || !s.address.Is4() {
		return fmt.Errorf("%q is not an IPv4 address", value)
	}
	return nil
}

func (s *settings) setPrefix(value string) error {
	prefix, err := netip.ParsePrefix(value)
	if err != nil || !prefix.Addr().Is4() || prefix.Bits() < 8 || prefix.Bits() > 29 {
		return fmt.Errorf("%q is not an IPv4 prefix from /8 to /29", value)
	}
	s.prefix = prefix.Masked()
	return nil
}

func (s *settings) setMAC(value string) error {
	mac, err := net.ParseMAC(value)
	if err != nil || len(mac) != len(s.mac) || mac[0]&1 != 0 || resource.MAC(mac) == hostMAC {
		return fmt.Errorf("%q is not a unicast MAC address other than the host's, %s", value, hostMAC)
	}
	s.mac = resource.MAC(mac)
	return nil
}

// hostAddress is the first of the prefix.
func (s *settings) hostAddress() netip.Addr { return s.prefix.Addr().Next() }

// addressOf follows from the port's number, so that an address means the same port in the flows of any run.
func (s *settings) addressOf(port flow.OFPort) (netip.Addr, error) {
	first := s.hostAddress().As4()
	address := netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, binary.BigEndian.Uint32(first[:])+uint32(port))))
	if !s.prefix.Contains(address.Next()) {
		return address, fmt.Errorf("[metadata] provider_cidr has no address for OpenFlow port %d; make it a /16", port)
	}
	return address, nil
}
