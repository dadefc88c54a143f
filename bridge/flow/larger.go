package flow

import (
	"errors"
	"fmt"
	"strings"
)

// CheckPacketLarger sets one bit to whether the packet has more than Length
// bytes. The Ethernet header counts, but a VLAN tag does not.
type CheckPacketLarger struct {
	Length uint16
	Dst    Subfield
}

const checkLargerName = "check_pkt_larger"

func (a CheckPacketLarger) encode(b []byte, _ int) ([]byte, error) {
	if !a.Dst.valid() || a.Dst.width() != 1 {
		return b, fmt.Errorf("check_pkt_larger cannot put its result in %s; name one bit", a.Dst)
	}
	start := len(b)
	b, raw := open(b, codeCheckLarger, 14)
	be.PutUint16(raw[10:], a.Length)
	be.PutUint16(raw[12:], uint16(a.Dst.Offset))
	return seal(a.Dst.appendHeader(b), start), nil
}

func (a CheckPacketLarger) format(b []byte, _ int) []byte {
	b = appendNumber(b, checkLargerName+"(", a.Length)
	return a.Dst.format(append(b, ")->"...))
}

func parseCheckLarger(arg string, _ scope) (Action, error) {
	var a CheckPacketLarger
	length, dst, err := cutArrow(arg)
	if err != nil {
		return nil, errors.New("write check_pkt_larger(length)->field[bit]")
	}
	err = setNumber(&a.Length, strings.TrimSuffix(length, ")"))
	if err != nil {
		return nil, err
	}
	a.Dst, err = parseSubfield(dst)
	return a, err
}

func decodeCheckLarger(raw []byte, _ int) Action {
	f, _ := cutHeader(raw[14:])
	return encodable(CheckPacketLarger{Length: be.Uint16(raw[10:]), Dst: subfieldAt(f, raw[12:], 1)})
}
