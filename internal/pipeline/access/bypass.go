package access

import (
	"errors"
	"fmt"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// ErrBypassesFilters is the refusal of an action that needs the declaration. The caller adds how to make that.
var ErrBypassesFilters = errors.New("can lead a port's traffic round the firewall or port security")

// The ways round the filters, as an error gives them.
const (
	outputs      = "it outputs the packet itself"
	jumps        = "it leaves the way through the filters"
	foreignGroup = "the group's buckets cannot be checked"
	rewrites     = "it changes a packet that the filters have passed"
	misleads     = "the filters rely on that field"
	commits      = "it may record a connection in a zone of the firewall"
	unknown      = "the agent cannot tell what it does"
)

// CheckBypass refuses a flow that can lead traffic round the filters. The flow must have passed CheckTables.
func (r Rules) CheckBypass(f flow.Flow) error {
	at, _ := r.place(f.Table)
	return r.checkActions(at, f.Actions)
}

// CheckBucket is CheckBypass for a bucket of one of the extension's groups.
func (r Rules) CheckBucket(actions flow.Actions) error { return r.checkActions(r.further, actions) }

func (r Rules) checkActions(at place, actions flow.Actions) error {
	// The filters are on the integration bridge, and judge whatever another bridge hands to it.
	if r.role != pipeline.Integration {
		return nil
	}
	action, way := r.firstBypass(at, actions)
	if way == "" {
		return nil
	}
	return fmt.Errorf("%.200s %w, as %s", flow.Actions{action}.String(), ErrBypassesFilters, way)
}

func (r Rules) firstBypass(at place, actions flow.Actions) (flow.Action, string) {
	for _, action := range actions {
		if way := r.bypass(at, action); way != "" {
			return action, way
		}
	}
	return nil, ""
}

// bypass returns the way in which an action can get round the filters, or "" if it cannot.
func (r Rules) bypass(at place, action flow.Action) string {
	switch a := action.(type) {
	case flow.Meter, flow.SetQueue, flow.PopQueue, flow.Controller, flow.Note, flow.Conjunction,
		flow.DecTTL, flow.Push, flow.WriteMetadata, flow.CTClear:
		return ""
	case flow.Output:
		return r.output(at, a.Port)
	case flow.OutputField:
		return outputs
	case flow.GotoTable:
		return r.jump(at, a.Table)
	case flow.Resubmit:
		return r.resubmit(at, a)
	case flow.Group:
		return r.group(at, a.ID)
	case flow.Clone:
		_, way := r.firstBypass(at, a.Actions)
		return way
	case flow.CT:
		return r.conntrack(at, a)
	case flow.Learn:
		return r.learn(at, a)
	case flow.SetField:
		return at.write(a.Field, a.Mask)
	case flow.Move:
		return at.writeBits(a.Dst)
	case flow.Pop:
		return at.writeBits(a.Dst)
	case flow.Multipath:
		return at.writeBits(a.Dst)
	case flow.CheckPacketLarger:
		return at.writeBits(a.Dst)
	case flow.PushVLAN, flow.PopVLAN, flow.NAT:
		return at.rewrite()
	default:
		return unknown
	}
}

// output lets an answer go back to the sender, who learns nothing from it. One that goes back to another bridge
// meets its receiver's filter as any packet from there does.
func (r Rules) output(at place, port flow.OFPort) string {
	// The reserved ports also go by their 16-bit numbers.
	const wide = 0xffff0000
	switch port {
	case flow.PortIn, flow.PortIn &^ wide, flow.PortController, flow.PortController &^ wide:
		return ""
	case flow.PortTable, flow.PortTable &^ wide:
		return r.jump(at, pipeline.Entry)
	default:
		return outputs
	}
}

func (r Rules) resubmit(at place, a flow.Resubmit) string {
	table := a.Table
	if table == flow.SameTable {
		table = at.table
	}
	if table == pipeline.Entry && a.Port != 0 && a.Port != flow.PortIn {
		return jumps // It would take another port's entry flow.
	}
	return r.jump(at, table)
}

func (r Rules) jump(from place, table flow.Table) string {
	if stage, isNext := r.next[table]; isNext {
		if from.shared || from.stage != "" && from.stage != stage {
			return jumps
		}
		return ""
	}
	// These only set a flag, which is how an observer asks for a group's verdict.
	if from.observes && (table == pipeline.FirewallRules || table == pipeline.FirewallRemoteRules) {
		return ""
	}
	to, open := r.place(table)
	if !open {
		return jumps
	}
	return r.enter(from, to)
}

// enter refuses to bring a packet to flows that were judged on the assumption that none like it would come.
func (r Rules) enter(from, to place) string {
	skipsEntry := from.shared && !to.shared && r.onPath
	mayRewrite := from.filtered && !to.filtered
	if skipsEntry || mayRewrite {
		return jumps
	}
	return ""
}

// group relies on the flow manager, which refuses the groups of other owners.
func (r Rules) group(at place, id uint32) string {
	if _, ours := cookie.ObjectOwner(id); !ours {
		return foreignGroup
	}
	return r.enter(at, r.further)
}

func (r Rules) conntrack(at place, a flow.CT) string {
	// The firewall's zones are the local VLANs.
	mayBeFirewalls := a.ZoneField != flow.Subfield{} || a.Zone != 0 && a.Zone <= uint16(pipeline.DeadVLAN)
	if a.Commit && mayBeFirewalls {
		return commits
	}
	if _, way := r.firstBypass(at, a.Exec); way != "" {
		return way
	}
	if a.Table == 0 && !a.Recirculate {
		return ""
	}
	return r.jump(at, a.Table)
}

// learn judges the learned flow's actions by the table that it will be in.
func (r Rules) learn(at place, a flow.Learn) string {
	learned, _ := r.place(a.Table)
	for _, spec := range a.Specs {
		if spec.Kind == flow.LearnOutput {
			return outputs
		}
		if spec.Kind != flow.LearnLoad {
			continue
		}
		if way := learned.writeBits(spec.Dst); way != "" {
			return way
		}
	}
	if a.Result == (flow.Subfield{}) {
		return ""
	}
	return at.writeBits(a.Result)
}
