package openflow

import (
	"encoding/binary"
	"errors"
	"fmt"
)

var be = binary.BigEndian

const (
	version    = 5 // OpenFlow 1.4
	headerSize = 8
	maxMessage = 65535
	nicira     = 0x00002320
	// anyID as a port, group or buffer means "no filter" or "none".
	anyID = 0xffffffff
)

// Message types.
const (
	typeHello            = 0
	typeError            = 1
	typeEchoRequest      = 2
	typeEchoReply        = 3
	typeExperimenter     = 4
	typeFeaturesRequest  = 5
	typeFeaturesReply    = 6
	typeFlowMod          = 14
	typeMultipartRequest = 18
	typeMultipartReply   = 19
	typeBarrierRequest   = 20
	typeBarrierReply     = 21
	typeBundleControl    = 33
	typeBundleAdd        = 34
)

var zeros [8]byte

func malformed(what string) error { return fmt.Errorf("the switch sent a message with a bad %s", what) }

func appendHeader(b []byte, kind uint8, size int, xid uint32) []byte {
	return be.AppendUint32(append(b, version, kind, byte(size>>8), byte(size)), xid)
}

func padded(n int) int { return (n + 7) &^ 7 }

// appendMatch wraps OXM TLVs in an ofp_match.
func appendMatch(b []byte, tlvs string) []byte {
	n := 4 + len(tlvs)
	return append(append(append(b, 0, 1, byte(n>>8), byte(n)), tlvs...), zeros[:padded(n)-n]...)
}

// cutMatch splits an ofp_match off b, and returns its TLVs.
func cutMatch(b []byte) (tlvs, rest []byte, ok bool) {
	if len(b) < 8 {
		return nil, nil, false
	}
	n := int(be.Uint16(b[2:]))
	if n < 4 || padded(n) > len(b) {
		return nil, nil, false
	}
	return b[4:n:n], b[padded(n):], true
}

const helloVersions = 1

// hello offers 1.4 alone: the switch would choose 1.5, which encodes flows differently.
func hello() []byte {
	return be.AppendUint32(append(appendHeader(nil, typeHello, 16, 0), 0, helloVersions, 0, 8), 1<<version)
}

func checkHello(msg []byte) error {
	if msg[1] != typeHello {
		return errors.New("the peer did not greet in OpenFlow")
	}
	offered := msg[0] >= version
	for rest := msg[headerSize:]; len(rest) >= 8; {
		n := padded(int(be.Uint16(rest[2:])))
		if be.Uint16(rest) == helloVersions {
			offered = be.Uint32(rest[4:])&(1<<version) != 0
		}
		rest = rest[min(max(n, 8), len(rest)):]
	}
	if !offered {
		return ErrVersion
	}
	return nil
}

// LegacyNoVLAN returns match with NXM vlan_tci=0 in place of OXM vlan_vid=0, if
// it has that. A flow written with the former dumps with the latter, but only
// the former deletes it.
func LegacyNoVLAN(match string) (string, bool) {
	const oxmNoVLAN, nxmNoVLAN = "\x80\x00\x0c\x02\x00\x00", "\x00\x00\x08\x02\x00\x00"
	for i := 0; i+len(oxmNoVLAN) <= len(match); i += 4 + int(match[i+3]) {
		if end := i + len(oxmNoVLAN); match[i:end] == oxmNoVLAN {
			return match[:i] + nxmNoVLAN + match[end:], true
		}
	}
	return "", false
}
