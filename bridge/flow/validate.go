package flow

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// messageOverhead is the fixed part of a flow mod, and of the bundle message
// around it. A flow's entry in a dump has as much.
const messageOverhead = 48 + 16

const (
	maxMeter = 0xffff0000
	maxGroup = 0xffffff00
)

var scratch = sync.Pool{New: func() any { return new([]byte) }}

// Validate reports what the switch would refuse in f, as far as that can be
// known without asking it, and what it would take but not honour. It also
// refuses opaque fields and actions, as nobody can tell what they do.
func (f Flow) Validate() error {
	var k key
	if err := k.fill(f.Match); err != nil {
		return err
	}
	known := k.facts()
	if err := k.check(f.Match, known); err != nil {
		return err
	}
	return f.checkWith(&k, known)
}

var connectionAddresses = []Field{FieldCTIPv4Src, FieldCTIPv4Dst, FieldCTIPv6Src, FieldCTIPv6Dst}

var errARPOp = errors.New("arp_op is out of range; the switch keeps only 0 to 255")

// check validates the match m, from which k was filled.
func (k *key) check(m Match, known facts) error {
	for i := range m {
		switch c := &m[i]; {
		case c.field == fieldOpaque:
			return fmt.Errorf("%s is not supported; remove it", *c)
		case c.mask.isZero() && c.field.known() && !known.meet(fields[c.field].needs):
			// It is not in k, yet whoever writes nw_src=0.0.0.0/0 means IPv4 alone.
			return known.require(c.field.matchName(), fields[c.field].needs)
		}
	}
	for f := k.next(0); f != 0; f = k.next(f) {
		if p := fields[f].needs; p != needNothing && !known.meet(p) {
			return known.require(f.matchName(), p)
		}
	}
	vlan, frag := &k.slots[FieldVLANID], &k.slots[FieldIPFrag]
	written := OFPort(k.low(FieldActionSetOutput))
	switch port := OFPort(k.low(FieldInPort)); {
	case !port.exists():
		return badPort(port)
	case k.has(FieldDPHash) || k.has(FieldRecircID):
		return errors.New("the switch keeps matches on dp_hash and recirc_id for itself; remove them")
	case known.header != HeaderEthernet && slices.ContainsFunc(connectionAddresses, k.has):
		return known.require("a match on a connection's addresses", needEthernet)
	case (k.has(FieldCTIPv4Src) || k.has(FieldCTIPv4Dst)) && known.ether != etherIPv4:
		return known.require("ct_nw_src or ct_nw_dst", needIPv4)
	case (k.has(FieldCTIPv6Src) || k.has(FieldCTIPv6Dst)) && known.ether != etherIPv6:
		return known.require("ct_ipv6_src or ct_ipv6_dst", needIPv6)
	case k.low(FieldNSHTTL) > maxNSHTTL:
		return errNSHTTL
	case k.has(FieldNSHMDType) && !validMDType(k.low(FieldNSHMDType)):
		return errors.New("nsh_mdtype is out of range; use 1 or 2")
	case k.has(FieldERSPANVersion) || k.has(FieldERSPANDirection) || k.has(FieldERSPANHardwareID):
		// The switch takes the value for the mask too.
		return errors.New("a match on tun_erspan_ver, tun_erspan_dir or tun_erspan_hwid is not supported; move the field to a register, and match that")
	case written != PortUnset && !written.exists():
		return badPort(written)
	case k.low(FieldARPOp) > 255:
		return errARPOp
	case k.slots[FieldTCPFlags].value.Lo > 0xfff:
		return errors.New("tcp_flags is out of range; the most is 0xfff")
	case frag.value.Lo == fragLater, frag.value.Lo == 0 && frag.mask.Lo == 1: // no name has these bits
		return errors.New("ip_frag has bad bits; use no, yes, first, later or not_later")
	case vlan.value.Lo != 0 && !known.tagged() && vlan.mask.Lo&tagPresent != 0:
		return errors.New("a VLAN ID without bit 0x1000 matches no packet; add the bit, or use dl_vlan")
	case k.low(FieldCTProto) == 0 && (k.has(FieldCTProto) || k.has(FieldCTSrcPort) || k.has(FieldCTDstPort)):
		// The switch would leave these out of its dumps, and ovs-ofctl out of the flow.
		return errors.New("ct_nw_proto must not be 0, and ct_tp_src and ct_tp_dst need it; add ct_nw_proto")
	}
	return nil
}

// checkWith validates all of f but its match, which k holds.
func (f *Flow) checkWith(k *key, known facts) error {
	if err := checkTable(f.Table); err != nil {
		return err
	}
	// Encoding finds the malformed actions, so the checks below meet none.
	buf, _ := scratch.Get().(*[]byte)
	b, err := f.Actions.AppendBinary((*buf)[:0])
	size := messageOverhead + len(b)
	if size > maxMessage-2048 { // no match is as large as that margin
		size += (4 + len(k.encode(nil)) + 7) &^ 7
	}
	*buf = b
	scratch.Put(buf)
	switch {
	case err != nil:
		return err
	case size > maxMessage:
		return errTooLarge
	}
	return f.Actions.check(known, f.Table, inFlow)
}

func checkTable(t Table) error {
	if t > MaxTable {
		return fmt.Errorf("table %d is reserved; use 0 to %d", t, MaxTable)
	}
	return nil
}

func badPort(p OFPort) error {
	return fmt.Errorf("%s is not a usable port; use 1 to 65279, or a reserved port such as LOCAL", p.format(nil))
}

// place is where a list of actions stands.
type place uint8

const (
	inFlow  place = iota
	inClone       // or in write_actions
	inCT
)

func (a Actions) check(known facts, table Table, where place) error {
	var conjunctions, others bool
	for i := 0; i < len(a); {
		act, set, isSet, after := a.next(i)
		i = after
		var err error
		if isSet {
			err = cmp.Or(set.check(), known.checkWrite(set.Field, where))
			if err == nil && set.Field == FieldVLANID {
				err = known.require("setting the VLAN ID", needTag)
			}
			known = known.afterSet(set)
		} else {
			err = known.checkAction(act, table, where)
			known = known.after(act)
		}
		if err != nil {
			return err
		}
		switch act.(type) {
		case Conjunction:
			conjunctions = true
		case Note:
		default:
			others = true
		}
	}
	if conjunctions && (others || where != inFlow) {
		return errors.New("conjunction cannot be mixed with or nested in other actions; put those in a flow that matches conj_id")
	}
	return nil
}

var errExec = errors.New("ct's exec takes only nat and writes to ct_mark and ct_label; move the other actions out")

func (f facts) checkWrite(field Field, where place) error {
	switch ofConnection := field == FieldCTMark || field == FieldCTLabel; {
	case ofConnection && where != inCT:
		return fmt.Errorf("%s can be written only in ct(commit,exec(...)); move the action there", field)
	case !ofConnection && where == inCT:
		return errExec
	}
	return f.canWrite(field)
}

func (f facts) checkAction(act Action, table Table, where place) error {
	switch a := act.(type) {
	case Opaque:
		return fmt.Errorf("%s is not supported; remove it", clip(string(a.format(nil, 0))))
	case Move:
		return cmp.Or(f.canRead(a.Src.Field), f.checkWrite(a.Dst.Field, where))
	case NAT:
		return f.checkNAT(a, where)
	}
	if where == inCT {
		return errExec
	}
	switch a := act.(type) {
	case Output:
		if a.Port == 0 || !a.Port.exists() {
			return badPort(a.Port)
		}
		if a.MaxLen != 0 && a.Port.wide() == PortIn {
			return errors.New("output to IN_PORT with max_len is not supported, as the switch would send nothing; remove max_len")
		}
	case OutputField:
		return f.canRead(a.Src.Field)
	case Resubmit:
		if a.CT && !f.meet(needCT) {
			return f.require("resubmit with ct", needCT)
		}
		return a.check()
	case GotoTable:
		if a.Table <= table {
			return fmt.Errorf("goto_table:%d does not go forward from table %d; use resubmit(,%d)", a.Table, table, a.Table)
		}
		return checkTable(a.Table)
	case Push:
		return f.canRead(a.Src.Field)
	case Pop:
		return f.checkWrite(a.Dst.Field, where)
	case Multipath:
		return f.checkWrite(a.Dst.Field, where)
	case PushVLAN:
		if f.tags&2 != 0 {
			return errors.New("push_vlan would make a third VLAN tag; the switch handles two")
		}
		return f.require("push_vlan", needEthernet)
	case PopVLAN:
		return f.require("pop_vlan", needTag)
	case DecTTL:
		return f.require("dec_ttl", needIP)
	case PushMPLS:
		return f.require("push_mpls", needEthernet)
	case PopMPLS:
		return cmp.Or(f.require("pop_mpls", needEthernet), f.require("pop_mpls", needMPLS), a.check())
	case DecMPLSTTL:
		return f.require("dec_mpls_ttl", needMPLS)
	case DecNSHTTL:
		return f.require("dec_nsh_ttl", needNSH)
	case CheckPacketLarger:
		return f.checkWrite(a.Dst.Field, where)
	case Bundle:
		if a.loads() {
			return f.checkWrite(a.Dst.Field, where)
		}
	case DeleteField:
		return a.check()
	case WriteActions:
		return cmp.Or(a.check(), a.Actions.check(f, table, inClone))
	case Meter:
		return checkID("meter", a.ID, 1, maxMeter)
	case Controller:
		return checkID("meter_id", a.MeterID, 0, maxMeter)
	case Group:
		return checkID("group", a.ID, 0, maxGroup)
	case Clone:
		return a.Actions.check(f, table, inClone)
	case CT:
		return f.checkCT(a, table)
	case Learn:
		return f.checkLearn(a)
	}
	return nil
}

func checkID(what string, id, least, most uint32) error {
	if id < least || id > most {
		return fmt.Errorf("%s %d is out of range; use %d to %d", what, id, least, most)
	}
	return nil
}

func (a Resubmit) check() error {
	switch {
	case !a.port().exists():
		return badPort(a.Port)
	case a.Table != SameTable:
		return checkTable(a.Table)
	case a.port() == PortIn:
		return errors.New("resubmit with neither port nor table would loop; give one")
	}
	return nil
}

func (f facts) checkCT(a CT, table Table) error {
	switch {
	case a.Force && !a.Commit:
		return errors.New("ct's force needs commit; add it")
	case a.Commit && f.state&StateInvalid != 0:
		return errors.New("ct cannot commit a packet with ct_state=+inv; remove one of them")
	case a.ALG == ALGFTP && f.proto != protoTCP, a.ALG == ALGTFTP && f.proto != protoUDP,
		a.ALG != 0 && a.ALG != ALGFTP && a.ALG != ALGTFTP:
		return errors.New("ct's alg does not suit the match; use ftp with tcp, or tftp with udp")
	}
	for _, act := range a.Exec {
		if nat, ok := act.(NAT); !a.Commit && (!ok || nat != NAT{}) {
			return errors.New("ct needs commit for exec, and for nat with arguments; add it")
		}
	}
	if a.ZoneField.Field != 0 {
		if err := f.canRead(a.ZoneField.Field); err != nil {
			return err
		}
	}
	return cmp.Or(f.require("ct", needIP), checkTable(a.Table), a.Exec.check(f, table, inCT))
}

func (f facts) checkNAT(a NAT, where place) error {
	switch {
	case where != inCT:
		return errors.New("nat belongs inside ct; write ct(nat(...))")
	case a.Addr.Is4():
		return f.require("nat to an IPv4 address", needIPv4)
	case a.Addr.Is6():
		return f.require("nat to an IPv6 address", needIPv6)
	}
	return nil
}

// checkLearn holds each source to the facts of the learning flow, and each
// destination to the constants that the learned match has before it.
func (f facts) checkLearn(a Learn) error {
	err := checkTable(a.Table)
	if err == nil && a.Result.Field != 0 {
		err = f.checkWrite(a.Result.Field, inFlow)
	}
	var learned key
	for i := 0; err == nil && i < len(a.Specs); i++ {
		s := &a.Specs[i]
		if !s.immediate() {
			err = f.canRead(s.Src.Field)
			if err != nil {
				break
			}
		}
		switch s.Kind {
		case LearnMatch:
			err = learned.facts().canRead(s.Dst.Field)
			if err == nil && s.immediate() {
				err = s.checkConstant()
				learned.assume(s.Dst, s.Value)
			}
		case LearnLoad:
			err = learned.facts().checkWrite(s.Dst.Field, inFlow)
		case LearnOutput:
		}
		if err != nil {
			err = fmt.Errorf("the learned flow's %w", err)
		}
	}
	if err != nil {
		return fmt.Errorf("learn: %w", err)
	}
	return nil
}

// checkConstant refuses to match a whole field with a value that no packet has,
// and that ovs-ofctl could not read back.
func (s *LearnSpec) checkConstant() error {
	f := s.Dst.Field
	if s.Dst.width() == uint(fields[f].bits) && (!s.Value.within(fields[f].exact) ||
		f == FieldIPFrag && s.Value.Lo == fragLater || f == FieldInPort && s.Value.Lo > 0xffff && s.Value.Lo < 0xffffff00) {
		return fmt.Errorf("%s is never %s; give a value that a packet can have", f, appendWideHex(nil, s.Value))
	}
	return nil
}

// assume overwrites some bits of k, for the sake of its facts alone.
func (k *key) assume(dst Subfield, v Value) {
	f, mask := dst.Field, ones(dst.width()).shl(uint(dst.Offset))
	if f == FieldVLANTCI {
		f, mask = FieldVLANID, mask.and(ones(13))
	}
	if !f.isView() {
		s := &k.slots[f]
		s.value, s.mask = s.value.clear(mask).or(v.shl(uint(dst.Offset)).and(mask)), s.mask.or(mask)
	}
}
