package conntrack

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// A Transfer takes the connections of one zone to another, so that a different firewall knows who opened them.
type Transfer struct {
	// To is the other zone, or 0 for none.
	To uint16
	// Label returns the ct_label for a connection from an address, low word first. If the other zone has the
	// connection already, only the word at index own is written.
	Label func(src netip.Addr) (words [4]uint32, own int)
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
func (Kernel) Copy(ctx context.Context, transfers map[uint16]Transfer) (added int, err error) {
	return transfer(ctx, transfers, false)
}

// Move is Copy, and empties the zones. It needs no free room in the table.
func (Kernel) Move(ctx context.Context, transfers map[uint16]Transfer) (added int, err error) {
	return transfer(ctx, transfers, true)
}

// transfer carries on after a failure, and returns the first.
func transfer(ctx context.Context, transfers map[uint16]Transfer, remove bool) (added int, failure error) {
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
		if t.To == 0 || !c.worthKeeping() {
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

// put adds a connection to the transfer's zone, or labels the one that is there.
func (s socket) put(c connection, t Transfer) (isNew bool, err error) {
	words, own := t.Label(addressesOf(c.attributes)[0])
	create := c.request(unix.NLM_F_CREATE|unix.NLM_F_EXCL, t.To)
	create.AddData(c.nested(nl.CTA_TUPLE_REPLY))
	create.AddData(nl.NewRtAttr(nl.CTA_TIMEOUT, find(c.attributes, nl.CTA_TIMEOUT)))
	create.AddData(nl.NewRtAttr(nl.CTA_STATUS, nl.BEUint32Attr(c.status()&(statusSeenReply|statusAssured|statusConfirmed))))
	create.AddData(c.protocolState())
	create.AddData(labelAttribute(nl.CTA_LABELS, words))
	err = s.execute(create)
	if !errors.Is(err, unix.EEXIST) {
		return err == nil, err
	}

	var value, mask [4]uint32
	value[own] = words[own]
	mask[own] = ^uint32(0)
	update := c.request(0, t.To)
	update.AddData(labelAttribute(nl.CTA_LABELS, value))
	update.AddData(labelAttribute(nl.CTA_LABELS_MASK, mask))
	return false, s.execute(update)
}

func labelAttribute(kind int, words [4]uint32) *nl.RtAttr {
	var data []byte
	for _, word := range words {
		data = binary.NativeEndian.AppendUint32(data, word)
	}
	return nl.NewRtAttr(kind, data)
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

// request begins one that adds or changes the connection in another zone.
func (c connection) request(flags int, zone uint16) *nl.NetlinkRequest {
	r := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|nl.IPCTNL_MSG_CT_NEW, unix.NLM_F_ACK|flags)
	r.AddData(&nl.Nfgenmsg{NfgenFamily: c.family})
	r.AddData(nl.NewRtAttr(nl.CTA_ZONE, nl.BEUint16Attr(zone)))
	r.AddData(c.nested(nl.CTA_TUPLE_ORIG))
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
