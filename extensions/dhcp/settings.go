package dhcp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"net/netip"
	"strings"

	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/rpc/resource"
)

// forever is an infinite time in both protocols.
const forever = math.MaxUint32

type settings struct {
	ipv6                         bool
	duration, renewal, rebinding int
	domain                       string
	servers                      netip.Prefix
	metadata                     netip.Addr
}

type address struct {
	addr   netip.Addr
	subnet resource.Subnet
}

// Options implements extensions.Configurable.
func (s *settings) Options() []extensions.Option {
	return []extensions.Option{
		{Section: "DEFAULT", Name: "dhcp_lease_duration", Default: "86400", Help: "A lease's length in seconds; -1 means no end.", Set: s.setDuration},
		{Section: "DEFAULT", Name: "dns_domain", Default: "openstacklocal", Help: "The guests' domain; empty for none.", Set: s.setDomain},
		{Name: "enable_ipv6", Default: "true", Help: "Answer DHCPv6 too.", Set: extensions.Bool(&s.ipv6)},
		{Name: "dhcp_renewal_time", Default: "0", Help: "Seconds until a guest renews; 0 means half the lease.", Set: extensions.Int(&s.renewal, 0, math.MaxInt32)},
		{Name: "dhcp_rebinding_time", Default: "0", Help: "Seconds until a guest asks any server; 0 means seven eighths of the lease.", Set: extensions.Int(&s.rebinding, 0, math.MaxInt32)},
		{Name: "metadata_address", Default: "169.254.169.254", Help: "Guests get a route to it by their gateway; empty for none.", Set: s.setMetadata},
		{Name: "server_prefix", Default: "169.254.255.0/24", Help: "Unused addresses, at one of which each guest finds its DHCPv4 server.", Set: s.setServers},
	}
}

func (s *settings) setDuration(value string) error {
	if err := extensions.Int(&s.duration, -1, math.MaxInt32)(value); err != nil || s.duration == 0 {
		return fmt.Errorf("%q is neither a number of seconds from 1 to %d, nor -1 for no end", value, math.MaxInt32)
	}
	return nil
}

func (s *settings) setDomain(value string) error {
	s.domain = strings.TrimSuffix(strings.TrimSpace(value), ".")
	if s.domain == "" {
		return nil
	}
	_, err := domains([]string{s.domain})
	return err
}

func (s *settings) setMetadata(value string) (err error) {
	s.metadata = netip.Addr{}
	value = strings.TrimSpace(value)
	if value != "" {
		s.metadata, err = parseAddr(value, false)
	}
	return err
}

func (s *settings) setServers(value string) error {
	prefix, err := netip.ParsePrefix(strings.TrimSpace(value))
	if err != nil || !prefix.Addr().Is4() || prefix.Bits() < 8 || prefix.Bits() > 30 {
		return errors.New("it must be an IPv4 prefix of 8 to 30 bits, like 169.254.255.0/24")
	}
	s.servers = prefix.Masked()
	return nil
}

// serverFor returns the address of a port's DHCPv4 server. The gateway's would not do, as a subnet may
// have none, or no router behind it to answer ARP. It differs between ports so that a guest with several
// sends each renewal by the right one.
func (s *settings) serverFor(p extensions.Port) netip.Addr {
	hosts := uint32(1)<<(32-s.servers.Bits()) - 2
	n := binary.BigEndian.Uint32(s.servers.Addr().AsSlice()) + 1 + crc32.ChecksumIEEE([]byte(p.ID))%hosts
	return netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, n)))
}

// times returns a lease's length, T1 and T2 in seconds. Clients refuse times that are out of order, so a
// setting that is gives way to the default.
func (s *settings) times() (lease, renew, rebind uint32) {
	lease, renew, rebind = forever, forever, forever
	if s.duration > 0 {
		lease = uint32(s.duration)
		renew, rebind = lease/2, lease-lease/8
	}
	if s.rebinding > 0 && uint32(s.rebinding) < lease {
		rebind = uint32(s.rebinding)
	} else if t := uint32(s.renewal); t >= rebind && t < lease {
		rebind = t + (lease-t+1)/2
	}
	if s.renewal > 0 && uint32(s.renewal) < rebind {
		renew = uint32(s.renewal)
	} else if renew >= rebind && rebind != forever {
		renew = rebind / 2
	}
	return lease, renew, rebind
}

var _ extensions.ConfigChecker = (*settings)(nil)

// CheckConfig implements extensions.ConfigChecker.
func (s *settings) CheckConfig(extensions.Host) error { return s.checkTimes() }

// checkTimes reports a setting that times has had to pass over.
func (s *settings) checkTimes() error {
	lease, renew, rebind := s.times()
	if s.renewal > 0 && uint32(s.renewal) != renew || s.rebinding > 0 && uint32(s.rebinding) != rebind {
		return fmt.Errorf("[dhcp] dhcp_renewal_time, dhcp_rebinding_time and [DEFAULT] dhcp_lease_duration must rise in that order; "+
			"guests are told %d, %d and %d", renew, rebind, lease)
	}
	return nil
}

// hostName is the name that Neutron gives the holder of an address.
func (s *settings) hostName(addr netip.Addr) string {
	return strings.TrimSuffix("host-"+strings.ReplaceAll(addr.String(), ".", "-")+"."+s.domain, ".")
}
