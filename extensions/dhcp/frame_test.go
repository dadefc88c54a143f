package dhcp

import (
	"bytes"
	"encoding/hex"
	"net/netip"
	"slices"
	"testing"
)

// patched returns a copy of frame with other bytes at an offset.
func patched(frame []byte, offset int, b ...byte) []byte {
	frame = slices.Clone(frame)
	copy(frame[offset:], b)
	return frame
}

func TestOnlyWholeDatagramsAreRead(t *testing.T) {
	const ipAt, udp4At = 14, 34
	datagram := func(addrPort string, size int) []byte {
		end := netip.MustParseAddrPort(addrPort)
		return udpFrame(guestMAC, end, end, make([]byte, size))
	}
	v4, v6 := datagram("192.0.2.5:68", 100), datagram("[fe80::1]:546", 100)
	for _, frame := range [][]byte{v4, v6, append(slices.Clone(v4), 1, 2)} {
		if _, payload, ok := readUDP(frame); !ok || len(payload) != 100 {
			t.Errorf("got %d bytes of %x", len(payload), frame)
		}
	}
	for name, frame := range map[string][]byte{
		"IPv4 cut short":      v4[:len(v4)-1],
		"IPv6 cut short":      v6[:len(v6)-1],
		"too large":           datagram("192.0.2.5:68", maxPacket-ipv4Size-udpSize+1),
		"short IPv4 header":   patched(v4, ipAt, 0x44),
		"no IPv4 length":      patched(v4, ipAt+2, 0, 0),
		"first fragment":      patched(v4, ipAt+6, 0x20),
		"later fragment":      patched(v4, ipAt+7, 1),
		"TCP":                 patched(v4, ipAt+9, 6),
		"no IPv6 length":      patched(v6, ipAt+4, 0, 0),
		"an extension header": patched(v6, ipAt+6, 0),
		"no UDP length":       patched(v4, udp4At+4, 0, 0),
		"short UDP length":    patched(v4, udp4At+4, 0, 7),
		"long UDP length":     patched(v4, udp4At+4, 0, 109),
	} {
		if _, _, ok := readUDP(frame); ok {
			t.Errorf("%s: the datagram was read", name)
		}
	}
}

func TestARPIsAnsweredOnlyForTheServer(t *testing.T) {
	const guest, server = "fa163e000001" + "c0000205", "fa163e000000" + "c6336401"
	request, _ := hex.DecodeString("ffffffffffff" + "fa163e000001" + "0806" + "0001080006040001" + guest + "000000000000c6336401")
	reply, _ := hex.DecodeString("fa163e000001" + "fa163e000000" + "0806" + "0001080006040002" + server + guest)
	if got := answerARP(request, guestMAC, ip("198.51.100.1")); !bytes.HasPrefix(got, reply) {
		t.Errorf("got %x, want %x", got, reply)
	}
	for name, frame := range map[string][]byte{
		"cut short":        request[:len(request)-1],
		"other hardware":   patched(request, 15, 6),
		"another protocol": patched(request, 16, 0x86, 0xdd),
		"other sizes":      patched(request, 18, 255, 255),
		"a reply":          patched(request, 21, 2),
		"another target":   patched(request, 41, 2),
	} {
		if got := answerARP(frame, guestMAC, ip("198.51.100.1")); got != nil {
			t.Errorf("%s: got %x", name, got)
		}
	}
}
