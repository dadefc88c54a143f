package flow

import (
	"strings"
	"testing"
)

// The constants are public, so a field that is added must not move any of these.
func TestFieldsKeepTheirNumbers(t *testing.T) {
	const numbered = `
		dp_hash recirc_id conj_id in_port_oxm eth_src eth_dst eth_type vlan_vid vlan_pcp ip_src ip_dst ipv6_src ipv6_dst
		ip_frag ip_dscp ip_ecn nw_ttl ipv6_label ip_proto tcp_src tcp_dst tcp_flags udp_src udp_dst sctp_src sctp_dst
		icmp_type icmp_code icmpv6_type icmpv6_code nd_target nd_sll nd_tll arp_op arp_spa arp_tpa arp_sha arp_tha tun_id
		tun_flags tun_src tun_dst tun_ipv6_src tun_ipv6_dst tun_gbp_id tun_gbp_flags reg0 reg1 reg2 reg3 reg4 reg5 reg6 reg7
		reg8 reg9 reg10 reg11 reg12 reg13 reg14 reg15 pkt_mark ct_state ct_zone ct_mark ct_label ct_nw_src ct_ipv6_src
		ct_nw_dst ct_ipv6_dst ct_nw_proto ct_tp_src ct_tp_dst metadata in_port vlan_tci nw_tos xreg0 xreg1 xreg2 xreg3 xreg4
		xreg5 xreg6 xreg7 xxreg0 xxreg1 xxreg2 xxreg3 packet_type actset_output mpls_tc mpls_bos mpls_ttl mpls_label
		tun_erspan_idx tun_erspan_ver tun_erspan_dir tun_erspan_hwid nsh_flags nsh_ttl nsh_mdtype nsh_np nsh_spi nsh_si
		nsh_c1 nsh_c2 nsh_c3 nsh_c4`
	for i, name := range strings.Fields(numbered) {
		if got := Field(i + 1).String(); got != name {
			t.Fatalf("field %d is %s, and was %s", i+1, got, name)
		}
	}
}

func TestRegField(t *testing.T) {
	for n, want := range map[int]string{0: "load:0x1->NXM_NX_REG0[0]", 15: "load:0x1->NXM_NX_REG15[0]", -1: "", 16: "", 256: ""} {
		f := Flow{Actions: Actions{Load(1, RegField(n).Bits(0, 0))}}
		if err := f.Validate(); want == "" {
			if err == nil {
				t.Errorf("register %d gives %s", n, f)
			}
		} else if same, _ := Parse("priority=0,actions=" + want); err != nil || f.String() != same.String() {
			t.Errorf("register %d gives %s: %v", n, f, err)
		}
	}
}
