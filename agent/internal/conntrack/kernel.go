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

// Flush walks the table once. It does not ask the kernel to filter, as many kernels ignore the zone and some
// invert the test of an IPv6 address.
func (Kernel) Flush(ctx context.Context, targets Targets) error {
	socket, err := nl.Subscribe(unix.NETLINK_NETFILTER)
	if err != nil {
		return fmt.Errorf("opening a netlink socket: %w", err)
	}
	defer socket.Close()
	sockets := map[int]*nl.SocketHandle{unix.NETLINK_NETFILTER: {Socket: socket}}

	var deleteErr error
	dumpErr := request(nl.IPCTNL_MSG_CT_GET, unix.NLM_F_DUMP).ExecuteIter(unix.NETLINK_NETFILTER, 0, func(entry []byte) bool {
		if targets.pick(entry[nl.SizeofNfgenmsg:]) {
			deleteErr = deleteEntry(sockets, entry)
		}
		return deleteErr == nil && ctx.Err() == nil
	})
	return errors.Join(dumpErr, deleteErr, ctx.Err())
}

func request(message, flags int) *nl.NetlinkRequest {
	r := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|message, flags)
	r.AddData(&nl.Nfgenmsg{NfgenFamily: unix.AF_UNSPEC})
	return r
}

// deleteEntry names a connection by handing back what the kernel said of it, which works for every protocol.
func deleteEntry(sockets map[int]*nl.SocketHandle, entry []byte) error {
	r := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|nl.IPCTNL_MSG_CT_DELETE, unix.NLM_F_ACK)
	r.Sockets = sockets
	r.AddRawData(entry)
	_, err := r.Execute(unix.NETLINK_NETFILTER, 0)
	if errors.Is(err, unix.ENOENT) {
		return nil // It has just expired.
	}
	return err
}

// pick reports whether an entry's attributes describe a connection of one of the targets.
func (targets Targets) pick(entry []byte) bool {
	all := attributes(entry)
	zone := find(all, nl.CTA_ZONE)
	if len(zone) != 2 {
		return false // The host's own connections have none.
	}
	target := Target{Zone: binary.BigEndian.Uint16(zone)}
	if targets[target] {
		return true
	}
	// After NAT, a port's address may be in the reply's tuple alone.
	for _, direction := range []uint16{nl.CTA_TUPLE_ORIG, nl.CTA_TUPLE_REPLY} {
		tuple := attributes(find(all, direction))
		for _, address := range attributes(find(tuple, nl.CTA_TUPLE_IP)) {
			target.Addr, _ = netip.AddrFromSlice(address.Value)
			if targets[target] {
				return true
			}
		}
	}
	return false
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
