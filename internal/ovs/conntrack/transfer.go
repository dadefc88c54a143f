package conntrack

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"os"
	"syscall"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// A Transfer takes the connections of one zone to another, so that a different firewall knows who opened them.
type Transfer struct {
	// To is the other zone, or 0 for none.
	To uint16
	// Relabel returns the ct_label, low word first, for a connection from src. old is nil unless the other zone has it already.
	Relabel func(src netip.Addr, old *[4]uint32) [4]uint32
}

// The bits of a connection's status, and the parts of its TCP state.
const (
	statusSeenReply = 1 << 1
	statusAssured   = 1 << 2
	statusConfirmed = 1 << 3
	statusNAT       = 1<<4 | 1<<5

	tcpBeLiberal = 0x08
)

// Copy carries out the transfers, each from the zone that is its key, and returns how many connections that added.
// It takes at most half of the table's free room, as the kernel drops new connections when there is none.
func (Kernel) Copy(ctx context.Context, transfers map[uint16]Transfer) (added int, err error) {
	return transfer(ctx, transfers, false, (setting("nf_conntrack_max")-setting("nf_conntrack_count"))/2)
}

// Move is Copy, and empties the zones. It needs no free room.
func (Kernel) Move(ctx context.Context, transfers map[uint16]Transfer) (added int, err error) {
	return transfer(ctx, transfers, true, math.MaxInt)
}

func setting(name string) (n int) {
	text, _ := os.ReadFile("/proc/sys/net/netfilter/" + name) // Without them, nothing is tracked.
	_, _ = fmt.Sscan(string(text), &n)
	return n
}

// transfer carries on after a failure, and returns the first.
func transfer(ctx context.Context, transfers map[uint16]Transfer, remove bool, limit int) (added int, failure error) {
	if len(transfers) == 0 {
		return 0, nil
	}
	s, err := openSocket()
	if err != nil {
		return 0, err
	}
	defer s.close()

	err = walk(ctx, func(entry []byte) {
		c := connection{family: entry[0], attributes: attributes(entry[nl.SizeofNfgenmsg:])}
		t, listed := transfers[zoneOf(c.attributes)]
		if !listed {
			return
		}
		if remove {
			failure = cmp.Or(failure, s.delete(entry))
		}
		if t.To == 0 || added >= limit || !c.worthKeeping() {
			return
		}
		isNew, err := s.put(c, t)
		if err != nil {
			failure = cmp.Or(failure, fmt.Errorf("adding a connection to conntrack zone %d: %w", t.To, err))
		} else if isNew {
			added++
		}
	})
	return added, cmp.Or(err, failure)
}

// put adds a connection to the transfer's zone, or relabels the one that is there.
func (s socket) put(c connection, t Transfer) (isNew bool, err error) {
	src := addressesOf(c.attributes)[0]
	found, err := s.execute(c.request(nl.IPCTNL_MSG_CT_GET, 0, t.To))
	if err != nil {
		return false, err
	}
	if len(found) == 0 {
		_, err = s.execute(c.creation(t.To, t.Relabel(src, nil)))
		if errors.Is(err, unix.EEXIST) {
			return false, nil // A packet has just made it.
		}
		return err == nil, err
	}

	var old [4]uint32
	_, _ = binary.Decode(find(attributes(found[0][nl.SizeofNfgenmsg:]), nl.CTA_LABELS), binary.NativeEndian, &old) // The kernel leaves out a label of zero.
	if label := t.Relabel(src, &old); label != old {
		update := c.request(nl.IPCTNL_MSG_CT_NEW, 0, t.To)
		update.AddData(labelAttribute(label))
		_, err = s.execute(update)
	}
	return false, err
}

func labelAttribute(words [4]uint32) *nl.RtAttr {
	data, _ := binary.Append(nil, binary.NativeEndian, words) // Its size is fixed.
	return nl.NewRtAttr(nl.CTA_LABELS, data)
}

// connection is an entry of the kernel's table.
type connection struct {
	family     uint8
	attributes []syscall.NetlinkRouteAttr
}

func (c connection) status() uint32 {
	return binary.BigEndian.Uint32(find(c.attributes, nl.CTA_STATUS))
}

// tcpState is empty for other protocols.
func (c connection) tcpState() []byte {
	tcp := find(attributes(find(c.attributes, nl.CTA_PROTOINFO)), nl.CTA_PROTOINFO_TCP)
	return find(attributes(tcp), nl.CTA_PROTOINFO_TCP_STATE)
}

// worthKeeping is false for a connection that has ended, or that the host itself translates.
func (c connection) worthKeeping() bool {
	state := c.tcpState()
	ended := len(state) == 1 && (state[0] == nl.TCP_CONNTRACK_TIME_WAIT || state[0] == nl.TCP_CONNTRACK_CLOSE)
	return !ended && c.status()&statusNAT == 0
}

// request begins one about the same connection in another zone.
func (c connection) request(message, flags int, zone uint16) *nl.NetlinkRequest {
	r := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|message, unix.NLM_F_ACK|flags)
	r.AddData(&nl.Nfgenmsg{NfgenFamily: c.family})
	r.AddData(nl.NewRtAttr(nl.CTA_ZONE, nl.BEUint16Attr(zone)))
	r.AddData(c.nested(nl.CTA_TUPLE_ORIG))
	return r
}

// creation returns the request that adds it there.
func (c connection) creation(zone uint16, label [4]uint32) *nl.NetlinkRequest {
	r := c.request(nl.IPCTNL_MSG_CT_NEW, unix.NLM_F_CREATE|unix.NLM_F_EXCL, zone)
	r.AddData(c.nested(nl.CTA_TUPLE_REPLY))
	r.AddData(nl.NewRtAttr(nl.CTA_TIMEOUT, find(c.attributes, nl.CTA_TIMEOUT)))
	r.AddData(nl.NewRtAttr(nl.CTA_STATUS, nl.BEUint32Attr(c.status()&(statusSeenReply|statusAssured|statusConfirmed))))
	r.AddData(c.protocolState())
	r.AddData(labelAttribute(label))
	return r
}

func (c connection) nested(kind uint16) *nl.RtAttr {
	return nl.NewRtAttr(unix.NLA_F_NESTED|int(kind), find(c.attributes, kind))
}

// protocolState turns off the check of TCP's windows, as the kernel does not give out the sequence numbers.
func (c connection) protocolState() *nl.RtAttr {
	state := c.tcpState()
	if state == nil {
		return c.nested(nl.CTA_PROTOINFO)
	}
	info := nl.NewRtAttr(unix.NLA_F_NESTED|nl.CTA_PROTOINFO, nil)
	tcp := info.AddRtAttr(unix.NLA_F_NESTED|nl.CTA_PROTOINFO_TCP, nil)
	tcp.AddRtAttr(nl.CTA_PROTOINFO_TCP_STATE, state)
	flagsAndMask := []byte{tcpBeLiberal, tcpBeLiberal}
	tcp.AddRtAttr(nl.CTA_PROTOINFO_TCP_FLAGS_ORIGINAL, flagsAndMask)
	tcp.AddRtAttr(nl.CTA_PROTOINFO_TCP_FLAGS_REPLY, flagsAndMask)
	return info
}
