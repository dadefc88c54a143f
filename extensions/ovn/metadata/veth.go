package metadata

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// vethNames returns the names that the Python agent gives to the two ends.
func vethNames(network string) (outer, inner string) {
	stem := "tap" + network[:min(len(network), 10)]
	return stem + "0", stem + "1"
}

// findLink returns nil if the thread's namespace has no such device.
func findLink(name string) (netlink.Link, error) {
	link, err := netlink.LinkByName(name)
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
		return nil, nil
	}
	if err == nil && link.Type() != "veth" {
		return nil, fmt.Errorf("the device %s is not a veth; rename or remove it", name)
	}
	return link, err
}

// removeVeth takes both ends with it.
func removeVeth(name string) error {
	link, err := findLink(name)
	if link == nil {
		return err
	}
	return ignore(netlink.LinkDel(link), unix.ENODEV)
}

// ensureVeth keeps a pair that leads from the host into ns, and returns the index of its inner end.
// Before it makes a new one, it calls release with the outer name.
func ensureVeth(ns namespace, network string, p plan, release func(string) error) (index int, err error) {
	outerName, innerName := vethNames(network)
	var outer, inner netlink.Link
	find := func() (err error) {
		outer, err = findLink(outerName)
		if err != nil {
			return err
		}
		return ns.do(func() (err error) {
			inner, err = findLink(innerName)
			return err
		})
	}
	if err := find(); err != nil {
		return 0, err
	}
	if outer == nil || inner == nil || inner.Attrs().ParentIndex != outer.Attrs().Index {
		if err := errors.Join(release(outerName), removeVeth(outerName), ns.do(func() error { return removeVeth(innerName) })); err != nil {
			return 0, err
		}
		pair := netlink.NewVeth(netlink.NewLinkAttrs())
		pair.Name = outerName
		pair.PeerName = innerName
		pair.PeerNamespace = netlink.NsFd(ns.Fd())
		pair.PeerHardwareAddr = p.mac[:]
		// By default a pair has two queues for each processor.
		pair.NumTxQueues, pair.NumRxQueues = 1, 1
		if err := netlink.LinkAdd(pair); err != nil {
			return 0, fmt.Errorf("adding %s: %w", outerName, err)
		}
		if err := find(); err != nil || outer == nil || inner == nil {
			return 0, errors.Join(fmt.Errorf("%s went as soon as it was made", outerName), err)
		}
	}
	if err := setMTU(outer, p.mtu); err != nil {
		return 0, err
	}
	// With the userspace datapath the host's own stack hears this end, and must not offer guests an address.
	if err := errors.Join(sysctl("ipv6/conf/"+outerName+"/disable_ipv6", "1"), setUp(outer)); err != nil {
		return 0, err
	}
	return inner.Attrs().Index, ns.do(func() error { return configureInner(inner, p) })
}

func configureInner(link netlink.Link, p plan) error {
	name := link.Attrs().Name
	if !bytes.Equal(link.Attrs().HardwareAddr, p.mac[:]) {
		if err := netlink.LinkSetHardwareAddr(link, p.mac[:]); err != nil {
			return fmt.Errorf("setting the MAC of %s: %w", name, err)
		}
	}
	v4 := "ipv4/conf/" + name
	v6 := "ipv6/conf/" + name
	return errors.Join(
		setMTU(link, p.mtu), computeChecksums(name),
		// Guests have no say in the routes, and every host has the same addresses.
		sysctl("ipv4/ip_forward", "0"), sysctl(v4+"/accept_redirects", "0"), sysctl("ipv4/conf/all/accept_redirects", "0"),
		sysctl(v6+"/accept_ra", "0"), sysctl(v6+"/accept_redirects", "0"), sysctl(v6+"/accept_dad", "0"), sysctl(v6+"/disable_ipv6", "0"),
		setUp(link), setAddresses(link, p.addresses))
}

func setMTU(link netlink.Link, mtu int) error {
	if mtu == 0 || link.Attrs().MTU == mtu {
		return nil
	}
	if err := netlink.LinkSetMTU(link, mtu); err != nil {
		return fmt.Errorf("setting the MTU of %s to %d: %w", link.Attrs().Name, mtu, err)
	}
	return nil
}

func setUp(link netlink.Link) error {
	if link.Attrs().Flags&net.FlagUp != 0 {
		return nil
	}
	return netlink.LinkSetUp(link)
}

// sysctl sets a key below /proc/sys/net. The key is absent without IPv6, and read-only in some containers;
// the service works without any of them.
func sysctl(key, value string) error {
	path := "/proc/sys/net/" + key
	if old, err := os.ReadFile(path); err != nil || string(bytes.TrimSpace(old)) == value {
		return ignore(err, fs.ErrNotExist)
	}
	return ignore(os.WriteFile(path, []byte(value), 0), unix.EROFS)
}

func hostHasIPv6() bool {
	_, err := os.Stat("/proc/sys/net/ipv6")
	return err == nil
}

// computeChecksums turns their offload off, as the userspace datapath would pass them on unfinished.
func computeChecksums(device string) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	type ethtoolValue struct{ command, value uint32 }
	request := struct { // struct ifreq
		name [unix.IFNAMSIZ]byte
		data *ethtoolValue
		_    [24]byte
	}{data: &ethtoolValue{command: unix.ETHTOOL_STXCSUM, value: 0}}
	copy(request.name[:], device)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return fmt.Errorf("turning off checksum offload on %s: %w", device, errno)
	}
	return nil
}

func setAddresses(link netlink.Link, wanted []netip.Prefix) error {
	present, err := netlink.AddrList(link, netlink.FAMILY_ALL)
	if err != nil {
		return err
	}
	var kept []netip.Prefix
	removed := false
	for _, a := range present {
		address, _ := netip.AddrFromSlice(a.IP)
		bits, _ := a.Mask.Size()
		if prefix := netip.PrefixFrom(address.Unmap(), bits); slices.Contains(wanted, prefix) && a.Flags&unix.IFA_F_DADFAILED == 0 {
			kept = append(kept, prefix)
			continue
		}
		if err := ignore(netlink.AddrDel(link, &a), unix.EADDRNOTAVAIL); err != nil {
			return fmt.Errorf("removing the address %s: %w", a.IPNet, err)
		}
		removed = true
	}
	var errs []error
	for _, prefix := range wanted {
		// Removing an address takes the later ones of its subnet along.
		if slices.Contains(kept, prefix) && !removed {
			continue
		}
		a := &netlink.Addr{IPNet: &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}}
		if prefix.Addr().Is6() {
			a.Flags = unix.IFA_F_NODAD
		}
		if err := netlink.AddrReplace(link, a); err != nil {
			errs = append(errs, inFamily(prefix.Addr(), fmt.Errorf("adding the address %s: %w", prefix, err)))
		}
	}
	return errors.Join(errs...)
}

// pins says which MAC gets the packets for an address, whatever ARP and neighbour discovery claim. So a
// guest that takes another's address cannot even open a connection.
type pins map[netip.Addr]mac

// setPins makes these the only permanent neighbours of a device in the thread's namespace.
func setPins(index int, wanted pins) error {
	present, err := netlink.NeighList(index, netlink.FAMILY_ALL)
	if err != nil {
		return err
	}
	missing := maps.Clone(wanted)
	for _, n := range present {
		address, _ := netip.AddrFromSlice(n.IP)
		switch m, ok := wanted[address.Unmap()]; {
		case n.State != netlink.NUD_PERMANENT:
		case ok:
			if bytes.Equal(n.HardwareAddr, m[:]) {
				delete(missing, address.Unmap())
			}
		default:
			if err := ignore(netlink.NeighDel(&n), unix.ENOENT); err != nil {
				return fmt.Errorf("removing the neighbour %s: %w", n.IP, err)
			}
		}
	}
	for address, m := range missing {
		if err := netlink.NeighSet(&netlink.Neigh{LinkIndex: index, State: netlink.NUD_PERMANENT, IP: address.AsSlice(), HardwareAddr: m[:]}); err != nil {
			return fmt.Errorf("adding the neighbour %s: %w", address, err)
		}
	}
	return nil
}
