package extensions

import (
	"fmt"
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

// MaxVerdicts is how many groups [WithVerdicts] can ask at once.
const MaxVerdicts = 32

// Heading matches, in Accepted and Dropped, the packets that were judged on their way to a guest
// (resource.Ingress) or from it (resource.Egress).
func Heading(d resource.Direction) flow.Condition {
	return firewallFlag(pipeline.FirewallToGuest, d == resource.Ingress)
}

// WithVerdicts returns flows to use in the place of f, which is a flow of the Accepted stage. Ahead of f's
// actions they set bit i of a register, one of [API.Registers], to whether the rules of groups[i] allow the
// packet, and clear its other bits. The groups must be those of the port that f matches. Each is asked
// afresh, so a packet that two of them allow has both bits.
func WithVerdicts(f flow.Flow, into int, groups ...string) ([]flow.Flow, error) {
	if len(groups) > MaxVerdicts {
		return nil, fmt.Errorf("a register has room for the verdicts of %d groups, not %d", MaxVerdicts, len(groups))
	}
	allowed := flow.RegField(pipeline.RegFirewallFlags).Bits(pipeline.FirewallAllowedBit, pipeline.FirewallAllowedBit)
	var flows []flow.Flow
	// A group's rules go by another name on a stateless port.
	for _, stateless := range []bool{false, true} {
		ask := flow.Actions{flow.SetReg(into, 0)}
		for i, id := range groups {
			name := pipeline.GroupName(id, stateless)
			ask = append(ask, flow.Load(0, allowed),
				flow.SetReg(pipeline.RegGroup, uint32(name>>32)), flow.SetReg(pipeline.RegGroup+1, uint32(name)),
				flow.Resubmit{Table: pipeline.FirewallRules}, flow.Resubmit{Table: pipeline.FirewallRemoteRules},
				flow.Move{Src: allowed, Dst: flow.RegField(into).Bits(uint8(i), uint8(i))})
		}
		variant := f
		variant.Match = append(slices.Clip(f.Match), firewallFlag(pipeline.FirewallStateless, stateless))
		variant.Actions = append(ask, f.Actions...)
		flows = append(flows, variant)
	}
	return flows, nil
}

func firewallFlag(flag uint32, set bool) flow.Condition {
	value := flag
	if !set {
		value = 0
	}
	return flow.Reg(pipeline.RegFirewallFlags, value).Masked(uint64(flag))
}
