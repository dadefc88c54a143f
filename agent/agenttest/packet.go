package agenttest

import (
	"encoding/hex"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/testlab"
)

func (p Port) end() testlab.Endpoint { return testlab.Endpoint{MAC: p.MAC, IP: p.IP} }

// TCP returns a frame that opens a connection to a port, over IPv4 or IPv6 as the addresses are.
func TCP(from, to Port, port uint16) []byte { return testlab.TCP(from.end(), to.end(), port) }

// UDP returns a frame with a datagram to a port, over IPv4 or IPv6 as the addresses are.
func UDP(from, to Port, port uint16) []byte { return testlab.UDP(from.end(), to.end(), port) }

// ARP returns a broadcast request for an IPv4 address.
func ARP(from Port, target netip.Addr) []byte { return testlab.ARP(from.end(), target) }

// Fate is what became of a frame. It lists the copies that came out of ports and uplinks, which are known
// by the frame's last 24 bytes, so headers may have changed: an answer that flows make out of the frame is
// a copy too. One that went into a tunnel is seen only if it came out on the other host of a pair.
type Fate struct {
	h      *Host
	from   Port
	frame  []byte
	copies map[string][][]byte
}

// Send makes an Ethernet frame arrive from a port, and returns once the switch has finished with it.
func (h *Host) Send(from Port, frame []byte) Fate {
	h.t.Helper()
	h.collect() // What came out before is no copy, though it may look like one.
	h.sw.Send(from.ID, frame)
	h.carry()
	fate := Fate{h: h, from: from, frame: frame, copies: map[string][][]byte{}}
	for _, host := range h.hosts {
		fate.gather(host)
	}
	return fate
}

func (f Fate) gather(h *Host) {
	h.t.Helper()
	for _, id := range h.plugged {
		for _, got := range h.sw.Received(id) {
			if testlab.Find([][]byte{got}, f.frame) != nil {
				f.copies[id] = append(f.copies[id], got)
			} else {
				h.inbox[id] = append(h.inbox[id], got)
			}
		}
	}
}

// Receive waits for the next frame to a port that is in no [Fate], such as one from Bridge.SendPacket.
func (h *Host) Receive(at Port) []byte {
	h.t.Helper()
	testlab.Eventually(h.t, "a frame to "+at.ID, func() bool { h.collect(); return len(h.inbox[at.ID]) > 0 })
	frame := h.inbox[at.ID][0]
	h.inbox[at.ID] = h.inbox[at.ID][1:]
	return frame
}

func (h *Host) collect() {
	h.t.Helper()
	h.carry()
	for _, host := range h.hosts {
		for _, id := range host.plugged {
			host.inbox[id] = append(host.inbox[id], host.sw.Received(id)...)
		}
	}
}

// At returns the frame as a port got it, or nil if it did not.
func (f Fate) At(p Port) []byte {
	if copies := f.copies[p.ID]; len(copies) > 0 {
		return copies[len(copies)-1]
	}
	return nil
}

// Count returns how many copies a port got.
func (f Fate) Count(p Port) int { return len(f.copies[p.ID]) }

// ExpectDelivered fails the test unless each of these ports got the frame. The test goes on.
func (f Fate) ExpectDelivered(to Port, others ...Port) {
	f.h.t.Helper()
	for _, p := range append([]Port{to}, others...) {
		if f.At(p) == nil {
			f.fail("does not reach " + p.ID)
		}
	}
}

// ExpectDropped fails the test if any port got the frame. The test goes on.
func (f Fate) ExpectDropped() {
	f.h.t.Helper()
	if got := slices.Sorted(maps.Keys(f.copies)); len(got) > 0 {
		f.fail("is not dropped, and reaches " + strings.Join(got, ", "))
	}
}

func (f Fate) fail(what string) {
	f.h.t.Helper()
	bridge, _ := f.h.sw.TryVsctl("iface-to-br", f.from.ID) // Without it the trace fails, and says so.
	trace, err := f.h.sw.TryAppctl("ofproto/trace", bridge, "in_port="+f.from.ID, hex.EncodeToString(f.frame))
	if err != nil {
		trace = err.Error()
	}
	if problems := f.h.Problems(); len(problems) > 0 {
		what += fmt.Sprintf("; the agent's problems are %q", problems)
	}
	f.h.t.Errorf("the frame from %s %s. Its way through the switch:\n%s", f.from.ID, what, trace)
}
