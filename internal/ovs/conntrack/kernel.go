package conntrack

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/l2agent/l2agent/internal/base/set"
)

// Kernel is the table of the kernel's datapath, reached by netlink. Asked for the same, ovs-vswitchd would stop
// all its other work for several walks, and leave ICMP and SCTP connections behind.
//
// It reads the table as a stream, because guests decide its size. The libraries' own calls hold all of it in memory.
type Kernel struct{}

// Check says why this process cannot use the table, if it cannot. That takes CAP_NET_ADMIN.
func (Kernel) Check() error {
	const getStats = 5 // IPCTNL_MSG_CT_GET_STATS
	return request(getStats, unix.NLM_F_ACK).ExecuteIter(unix.NETLINK_NETFILTER, 0, func([]byte) bool { return true })
}

// StallsSwitch is false.
func (Kernel) StallsSwitch() bool { return false }

// Flush walks the table once. It does not ask the kernel to filter, as many kernels ignore the zone and some
// invert the test of an IPv6 address.
func (Kernel) Flush(ctx context.Context, targets set.Set[Target]) Failures {
	s, err := openSocket()
	if err != nil {
		return failAll(targets, err)
	}
	defer s.close()

	failed := Failures{}
	err = walk(ctx, func(entry []byte) {
		matched := matching(targets, entry)
		if len(matched) == 0 {
			return
		}
		err := s.delete(entry)
		if err != nil {
			for _, t := range matched {
				failed[t] = fmt.Errorf("deleting a connection of conntrack zone %d: %w", t.Zone, err)
			}
		}
	})
	if err != nil {
		return failAll(targets, err)
	}
	return failed
}

// List walks the table once.
func (Kernel) List(ctx context.Context, each func(Target)) error {
	return walk(ctx, func(entry []byte) {
		all := attributes(entry[nl.SizeofNfgenmsg:])
		if zone := zoneOf(all); zone != 0 {
			for _, addr := range addressesOf(all) {
				each(Target{zone, addr})
			}
		}
	})
}

func walk(ctx context.Context, each func(entry []byte)) error {
	err := request(nl.IPCTNL_MSG_CT_GET, unix.NLM_F_DUMP).ExecuteIter(unix.NETLINK_NETFILTER, 0, func(entry []byte) bool {
		each(entry)
		return ctx.Err() == nil
	})
	if err != nil {
		return fmt.Errorf("reading the kernel's connections: %w", err)
	}
	return ctx.Err()
}

func failAll(targets set.Set[Target], err error) Failures {
	failed := Failures{}
	for t := range targets {
		failed[t] = err
	}
	return failed
}

func request(message, flags int) *nl.NetlinkRequest {
	r := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|message, flags)
	r.AddData(&nl.Nfgenmsg{NfgenFamily: unix.AF_UNSPEC})
	return r
}

// socket serves the requests that are made during a walk.
type socket struct{ handle *nl.SocketHandle }

func openSocket() (socket, error) {
	s, err := nl.Subscribe(unix.NETLINK_NETFILTER)
	if err != nil {
		return socket{}, fmt.Errorf("opening a netlink socket: %w", err)
	}
	return socket{&nl.SocketHandle{Socket: s}}, nil
}

func (s socket) close() { s.handle.Close() }

// execute returns no reply and no error if the connection does not exist, as it may expire at any moment.
func (s socket) execute(r *nl.NetlinkRequest) (replies [][]byte, err error) {
	r.Sockets = map[int]*nl.SocketHandle{unix.NETLINK_NETFILTER: s.handle}
	replies, err = r.Execute(unix.NETLINK_NETFILTER, 0)
	if errors.Is(err, unix.ENOENT) {
		return nil, nil
	}
	return replies, err
}

// delete names a connection by handing back what the kernel said of it, which works for every protocol.
func (s socket) delete(entry []byte) error {
	r := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|nl.IPCTNL_MSG_CT_DELETE, unix.NLM_F_ACK)
	r.AddRawData(entry)
	_, err := s.execute(r)
	return err
}

// matching returns the targets that an entry's connection belongs to.
func matching(targets set.Set[Target], entry []byte) (matched []Target) {
	all := attributes(entry[nl.SizeofNfgenmsg:])
	zone := zoneOf(all)
	if zone == 0 {
		return nil
	}
	for _, addr := range append(addressesOf(all), netip.Addr{}) {
		if t := (Target{zone, addr}); targets.Has(t) {
			matched = append(matched, t)
		}
	}
	return matched
}

// zoneOf returns 0 for the host's own connections.
func zoneOf(entry []syscall.NetlinkRouteAttr) uint16 {
	zone := find(entry, nl.CTA_ZONE)
	if len(zone) != 2 {
		return 0
	}
	return binary.BigEndian.Uint16(zone)
}

// addressesOf reads both tuples. After NAT, a port's address may be in the reply's alone.
func addressesOf(entry []syscall.NetlinkRouteAttr) (addresses []netip.Addr) {
	for _, direction := range []uint16{nl.CTA_TUPLE_ORIG, nl.CTA_TUPLE_REPLY} {
		tuple := attributes(find(entry, direction))
		for _, address := range attributes(find(tuple, nl.CTA_TUPLE_IP)) {
			addr, _ := netip.AddrFromSlice(address.Value)
			addresses = append(addresses, addr)
		}
	}
	return addresses
}

func attributes(b []byte) []syscall.NetlinkRouteAttr {
	list, _ := nl.ParseRouteAttr(b) // The kernel's are well formed.
	return list
}

func find(list []syscall.NetlinkRouteAttr, kind uint16) []byte {
	for _, a := range list {
		if a.Attr.Type&nl.NLA_TYPE_MASK == kind {
			return a.Value
		}
	}
	return nil
}
