package access

import (
	"math"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
)

const (
	registerBits = 32
	// tagBits are those of vlan_tci that are not its priority.
	tagBits = 0x1fff
)

// rewrite is the verdict on a change to the packet. One that is made before the filters is judged by them.
func (at place) rewrite() string {
	if at.filtered {
		return rewrites
	}
	return ""
}

func (at place) writeBits(dst flow.Subfield) string {
	end := uint(dst.Offset) + uint(dst.Width)
	if dst.Width == 0 {
		end = 128
	}
	below, upTo := lowBits(uint(dst.Offset)), lowBits(end)
	return at.write(dst.Field, flow.Value{Hi: upTo.Hi &^ below.Hi, Lo: upTo.Lo &^ below.Lo})
}

func lowBits(n uint) flow.Value {
	if n <= 64 {
		return flow.Value{Lo: 1<<n - 1}
	}
	return flow.Value{Hi: 1<<(n-64) - 1, Lo: math.MaxUint64}
}

// write is the verdict on a write to some bits of a field, or with a zero mask to all of it.
func (at place) write(field flow.Field, mask flow.Value) string {
	if mask == (flow.Value{}) {
		mask = lowBits(128)
	}
	if first, count := registersOf(field); count > 0 {
		return at.writeRegisters(first, count, mask)
	}
	switch field {
	case flow.FieldInPort, flow.FieldInPort16:
		return misleads
	case flow.FieldDSCP, flow.FieldTOS, flow.FieldECN, flow.FieldTTL, flow.FieldIPv6Label, flow.FieldVLANPCP,
		flow.FieldPacketMark, flow.FieldMetadata, flow.FieldCTMark, flow.FieldCTLabel:
		return ""
	case flow.FieldVLANTCI:
		if mask.Lo&tagBits == 0 {
			return ""
		}
	}
	return at.rewrite()
}

// registersOf returns the registers that a field overlays, if any.
func registersOf(f flow.Field) (first, count int) {
	switch {
	case f >= flow.FieldReg0 && f <= flow.FieldReg15:
		return int(f - flow.FieldReg0), 1
	case f >= flow.FieldXReg0 && f <= flow.FieldXReg7:
		return 2 * int(f-flow.FieldXReg0), 2
	case f >= flow.FieldXXReg0 && f <= flow.FieldXXReg3:
		return 4 * int(f-flow.FieldXXReg0), 4
	}
	return 0, 0
}

func (at place) writeRegisters(first, count int, mask flow.Value) string {
	words := [...]uint32{uint32(mask.Lo), uint32(mask.Lo >> registerBits), uint32(mask.Hi), uint32(mask.Hi >> registerBits)}
	for i := range count {
		// The first register is the most significant part of a wide one.
		if words[count-1-i]&at.closedBits(first+i) != 0 {
			return misleads
		}
	}
	return ""
}

// closedBits returns the core's bits of a register. An observer may use those with which it asks for a group's
// verdict, as the firewall sets them afresh before it reads them.
func (at place) closedBits(register int) uint32 {
	switch {
	case register < pipeline.RegPort || register > pipeline.RegStages:
		return 0
	case at.observes && (register == pipeline.RegGroup || register == pipeline.RegGroup+1):
		return 0
	case at.observes && register == pipeline.RegFirewallFlags:
		return math.MaxUint32 &^ (1 << pipeline.FirewallAllowedBit)
	}
	return math.MaxUint32
}
