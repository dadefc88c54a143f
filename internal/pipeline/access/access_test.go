package access_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/pipeline/access"
)

var hooks = map[string]pipeline.Hook{
	pipeline.StageEgress: {Table: 130, Next: 131}, pipeline.StageIngress: {Table: 132, Next: 133}, pipeline.StageAccepted: {Table: 134, Next: 135},
}

// withHooks also gives the extension table 140.
func withHooks(stages ...string) access.Rules {
	own := map[string]pipeline.Hook{}
	for _, stage := range stages {
		own[stage] = hooks[stage]
	}
	return access.For(pipeline.Integration, own, []flow.Table{140})
}

// ownGroup is in the range that the flow manager holds to its owner.
const ownGroup = "group:3224371201"

func TestVerdicts(t *testing.T) {
	for name, c := range map[string]struct {
		rules                      access.Rules
		allowed, foreign, bypasses []string
	}{
		"no needs": {
			rules: access.For(pipeline.Integration, nil, nil),
			allowed: []string{
				"actions=drop", "table=200,actions=goto_table:253", "actions=meter:1,controller(id=7)", "actions=output:65533", "arp,actions=in_port",
				"ip,metadata=0,actions=mod_nw_tos:104,set_field:1->metadata,resubmit(,0)", "actions=set_field:1->reg4,set_field:1->xreg7",
				"actions=check_pkt_larger(1400)->NXM_NX_REG3[0]",
				"actions=load:1->OXM_OF_PKT_REG2[32]", "actions=load:1->NXM_NX_XXREG1[96..127]", "actions=load:1->NXM_NX_XXREG3[0..95]",
				"ip,actions=ct(commit,zone=4096,table=200)", "ip,actions=ct(zone=1,table=0)", "actions=" + ownGroup, "actions=resubmit(3,200)",
				"actions=learn(table=0,priority=11,NXM_OF_ETH_SRC[])", "actions=learn(table=200,priority=1,NXM_OF_ETH_SRC[],load:1->NXM_NX_REG0[])",
			},
			foreign: []string{
				"table=1,actions=drop", "table=50,actions=drop", "table=113,actions=drop", "table=130,actions=drop", "table=199,actions=drop",
				"actions=learn(table=99,NXM_OF_ETH_SRC[])", "actions=normal,clone(learn(table=130,NXM_OF_ETH_SRC[]))",
				"actions=learn(table=0,priority=10,NXM_OF_IN_PORT[])", "actions=learn(table=0,priority=65535,NXM_OF_IN_PORT[])",
			},
			bypasses: []string{
				"actions=check_pkt_larger(1400)->NXM_NX_REG10[0]", "actions=output(port=7,max_len=128)", "actions=write_actions(output:3)",
				"actions=bundle(eth_src,0,hrw,ofport,members:3,4)", "ip,actions=push_mpls:0x8847",
				"priority=20,in_port=3,actions=normal", "actions=output:3", "actions=flood", "actions=all", "actions=local",
				"table=200,actions=output:NXM_NX_REG0[0..15]", "actions=clone(clone(normal))", "actions=group:7",
				"actions=goto_table:60", "actions=resubmit(,124)", "actions=resubmit(,131)", "actions=resubmit(3,0)", "actions=resubmit:3",
				"actions=resubmit(,111)", "ip,actions=ct(table=116)", "ip,actions=ct(commit,zone=1)", "ip,actions=ct(commit,zone=NXM_NX_REG0[0..15])",
				"actions=learn(table=200,NXM_OF_ETH_DST[]=NXM_OF_ETH_SRC[],output:NXM_OF_IN_PORT[])",
				"actions=learn(table=200,load:1->NXM_NX_REG5[])", "actions=learn(table=200,result_dst=NXM_NX_REG10[3])",
				"actions=set_field:1->reg5", "actions=load:1->NXM_NX_REG12[0]", "actions=set_field:1->xreg2", "actions=load:1->OXM_OF_PKT_REG2[31]",
				"actions=load:1->NXM_NX_XXREG1[95..96]", "actions=load:1->NXM_NX_XXREG3[96]", "actions=pop:NXM_NX_REG6[]", "actions=set_field:1->reg8",
				"actions=move:NXM_NX_REG0[]->NXM_NX_REG11[]", "actions=multipath(eth_src,0,hrw,2,0,NXM_NX_REG5[])", "actions=load:3->NXM_OF_IN_PORT[]",
			},
		},
		"egress": {
			rules: withHooks(pipeline.StageEgress),
			allowed: []string{
				"table=130,ip,actions=mod_nw_dst:192.0.2.1,resubmit(,131)", "table=130,actions=goto_table:140", "table=130,ip,actions=ct(zone=5000,table=131,nat)",
				"table=140,ip,actions=mod_nw_dst:192.0.2.1,resubmit(,131)", "table=130,actions=resubmit(,200),resubmit(,131)", "table=130,actions=" + ownGroup,
			},
			foreign: []string{"table=131,actions=drop", "table=132,actions=drop", "table=130,actions=learn(table=131)"},
			bypasses: []string{
				"table=130,actions=normal", "table=140,actions=output:3", "table=130,actions=resubmit(,60)", "table=130,actions=resubmit(,133)",
				"actions=resubmit(,130)", "actions=resubmit(,131)", "table=200,actions=resubmit(,140)", "actions=" + ownGroup,
			},
		},
		"both ways": {
			rules: withHooks(pipeline.StageEgress, pipeline.StageIngress),
			allowed: []string{
				"table=132,ip,actions=meter:1,mod_nw_tos:104,dec_ttl,set_queue:1,set_field:1->pkt_mark,resubmit(,133)", "table=132,actions=resubmit(,140)",
				"table=132,dl_vlan=1,actions=mod_vlan_pcp:5,load:5->NXM_OF_VLAN_TCI[13..15],resubmit(,133)",
				"table=140,actions=resubmit(,131)", "table=140,actions=resubmit(,133)", "table=132,ip,actions=ct(commit,zone=5000,exec(set_field:1->ct_mark))",
			},
			bypasses: []string{
				"table=132,actions=output:3", "table=132,tcp,actions=mod_tp_dst:22,resubmit(,133)", "table=140,actions=mod_dl_dst:02:00:00:00:00:01",
				"table=132,dl_vlan=1,actions=mod_vlan_vid:2", "table=132,dl_vlan=1,actions=strip_vlan", "table=132,ip,actions=ct(zone=5000,table=133,nat)",
				"table=130,actions=learn(table=132,load:1->NXM_OF_ETH_DST[])", "table=132,actions=resubmit(,200),resubmit(,133)",
				"table=132,actions=resubmit(,130)", "table=130,actions=resubmit(,133)",
			},
		},
		"observer": {
			rules: withHooks(pipeline.StageAccepted),
			allowed: []string{
				"table=134,actions=load:0->NXM_NX_REG10[3],set_field:1->reg8,set_field:1->reg9,resubmit(,111),resubmit(,112),resubmit(,135)",
				"table=140,actions=resubmit(,111)", "actions=resubmit(,140)",
			},
			bypasses: []string{"table=134,actions=output:3", "table=134,actions=resubmit(,114)", "table=134,actions=load:0->NXM_NX_REG10[2..3]"},
		},
		"tunnel bridge": {
			rules:   access.For(pipeline.Tunnel, hooks, []flow.Table{150}),
			allowed: []string{"actions=output:3", "actions=resubmit(,2)", "table=150,actions=set_field:1->reg5,normal"},
			foreign: []string{"table=1,actions=drop", "table=20,actions=drop", "table=120,actions=drop", "table=151,actions=drop", "actions=learn(table=20)", "actions=learn(table=0,priority=1)"},
		},
		"physical bridge": {
			rules:   access.For(pipeline.Physical, nil, nil),
			allowed: []string{"actions=normal", "table=4,actions=drop"},
			foreign: []string{"table=3,actions=drop"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			for want, texts := range map[error][]string{nil: c.allowed, access.ErrForeignTable: c.foreign, access.ErrBypassesFilters: c.bypasses} {
				for _, text := range texts {
					f, err := flow.Parse(text)
					if err != nil {
						t.Errorf("%s: %v", text, err)
						continue
					}
					err = c.rules.CheckTables(f)
					if err == nil {
						err = c.rules.CheckBypass(f)
					}
					if !errors.Is(err, want) {
						t.Errorf("%s: got %v, want %v", text, err, want)
					}
				}
			}
		})
	}
}

func TestAnUnknownActionNeedsTheDeclaration(t *testing.T) {
	err := withHooks().CheckBucket(flow.Actions{flow.Opaque{}})
	if !errors.Is(err, access.ErrBypassesFilters) || !strings.Contains(err.Error(), "cannot tell") {
		t.Errorf("got %v", err)
	}
}
