package flow

import (
	"cmp"
	"errors"
)

// MPLS matches unicast MPLS packets.
func MPLS() Condition { return EthType(etherMPLS) }

// MPLSLabel matches the outer label, of 20 bits.
func MPLSLabel(n uint32) Condition { return is(FieldMPLSLabel, n) }

// MPLSTC matches the outer label's traffic class, 0 to 7.
func MPLSTC(n uint8) Condition { return is(FieldMPLSTC, n) }

// MPLSTTL matches the outer label's TTL.
func MPLSTTL(n uint8) Condition { return is(FieldMPLSTTL, n) }

// MPLSBottom matches by whether the outer label is the bottom of the stack.
func MPLSBottom(bottom bool) Condition { return is(FieldMPLSBottom, flagBits(bottom)) }

// SetMPLSLabel sets the outer label, which the match or a PushMPLS has provided.
func SetMPLSLabel(n uint32) Action { return Load(uint64(n), FieldMPLSLabel.All()) }

// SetMPLSTC sets the outer label's traffic class, 0 to 7.
func SetMPLSTC(n uint8) Action { return Load(uint64(n), FieldMPLSTC.All()) }

// SetMPLSTTL sets the outer label's TTL.
func SetMPLSTTL(n uint8) Action { return Load(uint64(n), FieldMPLSTTL.All()) }

// PushMPLS adds a label after the Ethernet header, which SetMPLSLabel then sets.
type PushMPLS struct {
	// EtherType is 0x8847, or 0x8848 for multicast; 0 means the former.
	EtherType uint16
}

var errLabelType = errors.New("push_mpls takes the Ethernet type 0x8847 or 0x8848; set the label after it")

func (a PushMPLS) etherType() uint16 { return cmp.Or(a.EtherType, etherMPLS) }

func (a PushMPLS) encode(b []byte, _ int) ([]byte, error) {
	if newPushMPLS(a.etherType()) == nil {
		return b, errLabelType
	}
	b, raw := open(b, codePushMPLS, 8)
	be.PutUint16(raw[4:], a.etherType())
	return b, nil
}

func (a PushMPLS) format(b []byte, _ int) []byte {
	return appendHex(append(b, "push_mpls:"...), uint64(a.etherType()))
}

func newPushMPLS(ether uint16) Action {
	switch ether {
	case etherMPLS:
		return PushMPLS{}
	case etherMPLSMulticast:
		return PushMPLS{ether}
	}
	return nil
}

func parsePushMPLS(arg string, _ scope) (Action, error) {
	ether, err := parseNumber[uint16](arg)
	if err != nil || newPushMPLS(ether) == nil {
		return nil, errLabelType
	}
	return newPushMPLS(ether), nil
}

func decodePushMPLS(raw []byte, _ int) Action { return newPushMPLS(be.Uint16(raw[4:])) }

// PopMPLS removes the outer label.
type PopMPLS struct {
	// EtherType is that of what follows the label, such as 0x0800, or 0x8847 for another label.
	EtherType uint16
}

func (a PopMPLS) check() error {
	if a.EtherType == 0 {
		return errors.New("pop_mpls has no Ethernet type; give that of what follows the label, such as 0x0800")
	}
	return nil
}

func (a PopMPLS) encode(b []byte, _ int) ([]byte, error) {
	b, raw := open(b, codePopMPLS, 8)
	be.PutUint16(raw[4:], a.EtherType)
	return b, nil
}

func (a PopMPLS) format(b []byte, _ int) []byte {
	return appendHex(append(b, "pop_mpls:"...), uint64(a.EtherType))
}

func newPopMPLS(ether uint16) Action         { return PopMPLS{ether} }
func decodePopMPLS(raw []byte, _ int) Action { return PopMPLS{be.Uint16(raw[4:])} }

// DecMPLSTTL lowers the outer label's TTL by one.
type DecMPLSTTL struct{}

func (DecMPLSTTL) encode(b []byte, _ int) ([]byte, error) { return begin(b, codeDecMPLSTTL, 8), nil }
func (DecMPLSTTL) format(b []byte, _ int) []byte          { return append(b, "dec_mpls_ttl"...) }
